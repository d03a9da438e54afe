"""What the harness asks of a peer. One instance is one table."""

from abc import ABC, abstractmethod
from pathlib import Path

import pyarrow as pa

from oracle import SCAN_SQL, lookup_sql
from workload import GROUPS, KEY, SQL_COLUMNS, group_columns


class Peer(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def create(self, stitched: bool) -> None:
        """Create the empty table; `stitched` tables merge by column group."""

    @abstractmethod
    def upsert(self, rows: pa.Table) -> None:
        """Commit full rows."""

    def load(self, rows: pa.Table) -> None:
        """Commit full rows into the empty table."""
        self.upsert(rows)

    @abstractmethod
    def stitch(self, group: str, rows: pa.Table) -> None:
        """Commit key + one column group; a row with an older event time loses."""

    @abstractmethod
    def sql(self, text: str) -> pa.Table:
        """Query the tables `policies` and, after `add_agents`, `agents`."""

    @abstractmethod
    def add_agents(self, agents: pa.Table) -> None: ...

    def scan(self) -> pa.Table:
        return self.sql(SCAN_SQL)

    def aggregate(self, text: str, columns: list[str]) -> pa.Table:
        """Run a query that reads only `columns` of `policies`."""
        return self.sql(text)

    def lookup(self, company: str, policy_no: int) -> pa.Table:
        return self.sql(lookup_sql(company, policy_no))

    def finish(self) -> None:
        """Complete deferred work at the end of a write step (timed)."""

    def compact(self) -> None:
        raise NotImplementedError("no compaction")


def paimon_options(stitched: bool) -> dict[str, str]:
    options = {
        "bucket": "4",
        "file.format": "parquet",
        "file.compression": "zstd",
        "file.compression.zstd-level": "1",
    }
    if stitched:
        options["merge-engine"] = "partial-update"
        for group in GROUPS:
            time, *others = group_columns(group)
            options[f"fields.{time}.sequence-group"] = ",".join(others)
    return options


def table_ddl(name: str, columns: str, options: dict[str, str], partition: str = "") -> str:
    settings = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    partitioned = f" PARTITIONED BY ({partition})" if partition else ""
    return f"CREATE TABLE {name} ({columns}){partitioned}" + (
        f" WITH ({settings})" if options else ""
    )


def paimon_ddl(options: dict[str, str]) -> str:
    return table_ddl("policies", f"{SQL_COLUMNS}, PRIMARY KEY ({', '.join(KEY)})", options)


def widen(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Fill the columns a source does not carry with nulls."""
    have = set(rows.column_names)
    columns = [rows[f.name] if f.name in have else pa.nulls(len(rows), f.type) for f in schema]
    return pa.table(columns, schema=schema)
