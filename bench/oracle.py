"""The queries, and DuckDB's answers to them computed from the input files alone.

Usage: python oracle.py DATA_DIR    (writes DATA_DIR/expected.json)
"""

import json
import sys
from pathlib import Path

import duckdb
import pyarrow as pa

from workload import GROUPS

Answer = list[list[str]]

SCAN_SQL = "SELECT * FROM policies"
GROUP_COLUMNS = ["company", "policy_status", "policy_premium"]
GROUP_SQL = """SELECT company, policy_status, count(*) AS n, sum(policy_premium) AS total
    FROM policies GROUP BY company, policy_status"""
JOIN_COLUMNS = ["policy_premium", "policy_agent_id"]
JOIN_SQL = """SELECT region, count(*) AS n, sum(policy_premium) AS total
    FROM policies JOIN agents ON policy_agent_id = agent_id GROUP BY region"""
LOOKUP_CHECKED = ["policy_no", "policy_premium"]
CHECKSUM_SQL = """SELECT count(*) AS n, sum(policy_no), sum(policy_premium),
    sum(length(policy_holder_name)), sum(care_claimed), count(care_claimed), sum(dental_claims),
    sum(epoch_us(dental_event_time) % 1000003) FROM policies"""


def lookup_sql(company: str, policy_no: int) -> str:
    return f"{SCAN_SQL} WHERE company = '{company}' AND policy_no = {policy_no}"


def connect(path: str = ":memory:") -> duckdb.DuckDBPyConnection:
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(path, config={**offline, "threads": 2})
    connection.execute("SET enable_progress_bar = false")
    return connection


def answer(table: pa.Table) -> Answer:
    """An order-independent form of a small result."""
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return sorted([str(value) for value in row] for row in rows)


def query(sql: str, **tables: pa.Table) -> pa.Table:
    """Run SQL in DuckDB over Arrow tables."""
    with connect() as connection:
        for name, table in tables.items():
            connection.register(name, table)
        return connection.sql(sql).to_arrow_table()


def checksum(table: pa.Table) -> Answer:
    return answer(query(CHECKSUM_SQL, policies=table))


def quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def fingerprint(db: duckdb.DuckDBPyConnection, source: str | pa.Table) -> Answer:
    """The row count, and a hash of every value that does not depend on the order of the rows."""
    rows = db.sql(f"FROM {source}") if isinstance(source, str) else db.from_arrow(source)
    totals = f"count(*), sum(hash({', '.join(rows.columns)}))"
    return answer(rows.aggregate(totals).to_arrow_table())


def newest(data: Path, patterns: list[str], order: str = "filename") -> str:
    """A subquery for the last row of each policy in these files."""
    return f"""(SELECT * EXCLUDE (filename)
        FROM read_parquet([{", ".join(quoted(data / p) for p in patterns)}], filename = true)
        QUALIFY row_number() OVER (PARTITION BY company, policy_no ORDER BY {order} DESC) = 1)"""


def expected(data: Path) -> dict[str, Answer]:
    db = connect()

    def ask(source: str, sql: str = CHECKSUM_SQL) -> Answer:
        return answer(db.sql(f"WITH policies AS (FROM {source}) {sql}").to_arrow_table())

    db.execute(f"CREATE VIEW agents AS FROM '{data / 'agents.parquet'}'")
    merged = newest(data, ["base/*.parquet", "upsert/*.parquet"])
    stitched = newest(data, [f"stitch/*-{GROUPS[0]}.parquet"], f"{GROUPS[0]}_event_time")
    for group in GROUPS[1:]:
        source = newest(data, [f"stitch/*-{group}.parquet"], f"{group}_event_time")
        stitched += f" FULL JOIN {source} USING (company, policy_no)"
    lookups = f"""SELECT {", ".join(LOOKUP_CHECKED)} FROM policies
        JOIN '{data / "lookups.parquet"}' USING (company, policy_no)"""
    return {
        "base": ask(f"'{data / 'base/*.parquet'}'"),
        "R1": ask(merged),
        "R2": ask(merged, GROUP_SQL),
        "R3": ask(merged, lookups),
        "R4": ask(merged, JOIN_SQL),
        "W3read": ask(stitched),
        "W4": ask(newest(data, ["small/*.parquet"])),
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "expected.json").write_text(json.dumps(expected(folder)))
