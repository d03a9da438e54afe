"""Point filters on either of two columns of an append table, before and after sorting it.

Usage: python clustering.py WORK_DIR --tarn PATH [--driver PATH] [--rows N] [--strategies S ...]
Appends to WORK_DIR/results.jsonl.
"""

import argparse
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb

import oracle
from measure import disk_mb, from_outside
from oracle import quoted
from results import Log, verdict
from steps import positive, scratch_folder
from tarn_cli import Cli, add_tarn_argument
from tarn_driver import Driver, add_driver_argument, find_driver, lookups

FILTERED = ["a", "b"]
CURVES = ["zorder", "hilbert"]
QUERIES = 40
DDL = "CREATE TABLE t (id BIGINT, a INT, b BIGINT, amount DECIMAL(18,2), note STRING)"
# Hashes of different numbers, so that `a` and `b` are independent of each other and of the order.
ROWS_SQL = """SELECT range AS id, (hash(range * 3) % 100000)::INT AS a,
    (hash(range * 3 + 1) % 1000000000000)::BIGINT AS b,
    (hash(range * 3 + 2) % 10000000 * 0.01)::DECIMAL(18,2) AS amount,
    md5(range::VARCHAR)[:12] AS note FROM range({rows})"""
# The products tie each column to its row.
CHECKSUM_SQL = """SELECT count(*) AS n, sum(id) AS ids, sum(id % 1009 * a) AS a,
    sum(id % 1009 * (b % 1000003)) AS b, sum(id % 1009 * CAST(amount * 100 AS BIGINT)) AS amount,
    sum(id % 1009 * ascii(note)) AS note FROM t"""


@dataclass(frozen=True)
class Bench:
    log: Log
    driver: Driver
    db: duckdb.DuckDBPyConnection  # has the input as `t`
    rows: int

    def values(self, column: str) -> list[int]:
        """Distinct values that occur, from rows spread over the table."""
        sql = f"""SELECT {column} FROM t WHERE id % {max(1, self.rows // (4 * QUERIES))} = 0
            GROUP BY {column} ORDER BY hash({column}) LIMIT {QUERIES + 1}"""
        return [value for (value,) in self.db.sql(sql).fetchall()]

    def filter(self, warehouse: Path, layout: str) -> None:
        for column in FILTERED:
            step, values = f"{layout}-filter-{column}", self.values(column)
            *queries, warm_up = (f"SELECT * FROM t WHERE {column} = {value}" for value in values)
            with self.log.attempt("tarn", self.rows, step):
                found, report = self.driver.ask(warehouse, lookups(warm_up, queries))
                figures = from_outside(report)
                asked = ", ".join(map(str, values[: figures["n"]]))
                want = oracle.fingerprint(self.db, f"t WHERE {column} IN ({asked})")
                got = oracle.fingerprint(self.db, found)
                self.log.add("tarn", self.rows, step, figures | verdict(got, want))

    def change(self, cli: Cli, step: str, sql: str) -> None:
        _, figures = cli.sql(sql)
        figures |= {"files": cli.count("t$files"), "disk_mb": disk_mb(cli.warehouse)}
        want = oracle.answer(self.db.sql(CHECKSUM_SQL).to_arrow_table())
        self.log.add("tarn", self.rows, step, figures | verdict(cli.answer(CHECKSUM_SQL), want))

    def sort_and_filter(self, loaded: Cli, strategy: str) -> None:
        cli = replace(loaded, warehouse=loaded.warehouse.with_name(strategy))
        shutil.copytree(loaded.warehouse, cli.warehouse)
        sort = f"""CALL sys.compact(table => 'default.t', order_strategy => '{strategy}',
            order_by => '{",".join(FILTERED)}')"""
        with self.log.attempt("tarn", self.rows, f"{strategy}-sort"):
            self.change(cli, f"{strategy}-sort", sort)
            self.filter(cli.warehouse, strategy)
        shutil.rmtree(cli.warehouse)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    add_tarn_argument(parser)
    add_driver_argument(parser)
    parser.add_argument("--rows", type=positive, default=20_000_000)
    parser.add_argument("--strategies", nargs="+", choices=[*CURVES, "order"], default=CURVES)
    parser.add_argument("--memory-limit", default="1GB", help="of the load and the sorts")
    args = parser.parse_args()
    log, driver = Log(args.work), Driver(find_driver(args.driver))

    with scratch_folder(args.work) as scratch, oracle.connect() as db:
        source = quoted(scratch / "input.parquet")
        db.execute(f"COPY ({ROWS_SQL.format(rows=args.rows)}) TO {source}")
        db.execute(f"CREATE VIEW t AS FROM {source}")
        bench = Bench(log, driver, db, args.rows)
        loaded = Cli(args.tarn, scratch / "unsorted", args.memory_limit)
        with log.attempt("tarn", args.rows, "unsorted-load"):
            loaded.sql(DDL)
            bench.change(loaded, "unsorted-load", f"INSERT INTO t SELECT * FROM {source}")
            bench.filter(loaded.warehouse, "unsorted")
            for strategy in args.strategies:
                bench.sort_and_filter(loaded, strategy)
    log.finish()


if __name__ == "__main__":
    main()
