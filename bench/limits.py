"""Tarn at the extremes: many commits, rows, files and partitions.

Usage: python limits.py WORK_DIR --tarn PATH [--driver PATH] [--cases commits ...] [--shrink N]
Appends to WORK_DIR/results.jsonl, where `rows` is the case's size.
"""

import argparse
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import oracle
import phantom_files
from measure import Figures, disk_mb, from_outside
from oracle import quoted
from peer import table_ddl
from results import Log, verdict
from steps import positive, scratch_folder
from tarn_cli import Cli, add_tarn_argument, as_answer
from tarn_driver import Driver, add_driver_argument, find_driver, write

COLUMNS = "part BIGINT, id BIGINT, v BIGINT"
TABLE_KINDS = {"key": f"{COLUMNS}, PRIMARY KEY (part, id)", "append": COLUMNS}
CHECKSUM_SQL = """SELECT count(*) AS n, sum(id) AS ids, sum(v) AS v,
    sum(id % 1009 * (v % 1013 + part)) AS tied FROM t"""
TINY_COMMIT_ROWS = 10
ROWS_PER_PARTITION = 5_000
SMALL_FILE_PARTITIONS = 50
SMALL_FILE_ROWS = 20

# The name and figures of each step of a case.
Steps = Iterator[tuple[str, Figures]]


@dataclass(frozen=True)
class Bench:
    cli: Cli
    driver: Driver

    def check(self, source: str) -> Figures:
        """Compare `t` with the rows of a query in DuckDB."""
        want = oracle.answer(oracle.query(f"WITH t AS ({source}) {CHECKSUM_SQL}"))
        return verdict(self.cli.answer(CHECKSUM_SQL), want)

    def inputs(self, ids: np.ndarray, partitions: int) -> tuple[list[list[Path]], str]:
        """A file for each row of `ids`, with its number as `v`; and their glob in SQL."""
        folder = self.cli.warehouse.with_name("input")
        folder.mkdir()
        paths = [folder / f"{number}.parquet" for number in range(len(ids))]
        for number, (path, keys) in enumerate(zip(paths, ids, strict=True)):
            columns = {"part": keys % partitions, "id": keys, "v": np.full(len(keys), number)}
            pq.write_table(pa.table(columns), path)
        return [[path] for path in paths], quoted(folder / "*.parquet")


def commits(bench: Bench, count: int) -> Steps:
    rng = np.random.default_rng(1)
    keys = count * TINY_COMMIT_ROWS
    ids = np.array([rng.choice(keys, TINY_COMMIT_ROWS, replace=False) for _ in range(count)])
    inputs, glob = bench.inputs(ids, partitions=1)
    ddl = table_ddl("t", f"{COLUMNS}, PRIMARY KEY (id)", {})
    report = bench.driver.run(bench.cli.warehouse, write("t", inputs), setup=[ddl])
    tenth = max(1, count // 10)
    at_end = {
        "first_p50_ms": round(statistics.median(report["seconds"][:tenth]) * 1000, 3),
        "last_p50_ms": round(statistics.median(report["seconds"][-tenth:]) * 1000, 3),
        "files": bench.cli.count("t$files"),
        "manifests": bench.cli.count("t$manifests"),
        "snapshots": bench.cli.count("t$snapshots"),
        "files_on_disk": sum(path.is_file() for path in bench.cli.warehouse.rglob("*")),
        "disk_mb": disk_mb(bench.cli.warehouse),
    }
    newest = f"SELECT part, id, max(v) AS v FROM {glob} GROUP BY ALL"
    yield "commits", from_outside(report) | at_end | bench.check(newest)


def series(rows: int, partitions: int) -> str:
    """The same rows in both engines. Consecutive rows go to different partitions."""
    return f"""SELECT value % {partitions} AS part, value AS id, value * 7919 % 1000003 AS v
        FROM generate_series(0, {rows - 1}) s(value)"""


def upsert_one(bench: Bench, rows: int) -> Steps:
    source, key = series(rows, partitions=1), rows // 2
    bench.cli.sql(table_ddl("t", f"{COLUMNS}, PRIMARY KEY (id)", {}))
    _, figures = bench.cli.sql(f"INSERT INTO t {source}")
    yield "upsert-one-load", figures | bench.check(source)
    _, figures = bench.cli.sql(f"INSERT INTO t VALUES (0, {key}, 2000000)")
    changed = f"SELECT part, id, if(id = {key}, 2000000, v) AS v FROM ({source})"
    yield "upsert-one", figures | bench.check(changed)


def plan(bench: Bench, files: int) -> Steps:
    phantom_files.create(bench.cli, files)
    rows = files * phantom_files.ROWS_PER_FILE
    for step, where, want in ("plan", "", files), ("plan-point", f"WHERE id = {rows // 2}", 1):
        explained, figures = bench.cli.sql(f"EXPLAIN SELECT * FROM t {where}")
        planned = re.findall(r"\bfiles=(\d+)", str(explained))
        yield step, figures | verdict([planned], [[str(want)]])
    counted, figures = bench.cli.sql("SELECT count(*) FROM t")
    yield "plan-count", figures | verdict(as_answer(counted), [[str(rows)]])


def partitions(kind: str) -> Callable[[Bench, int], Steps]:
    def case(bench: Bench, count: int) -> Steps:
        source = series(count * ROWS_PER_PARTITION, count)
        bench.cli.sql(table_ddl("t", TABLE_KINDS[kind], {}, "part"))
        _, figures = bench.cli.sql(f"INSERT INTO t {source}")
        figures |= {"partitions": bench.cli.count("t$partitions")}
        figures |= {"files": bench.cli.count("t$files")}
        yield f"partitions-{kind}", figures | bench.check(source)

    return case


def small_files(kind: str) -> Callable[[Bench, int], Steps]:
    def case(bench: Bench, files: int) -> Steps:
        """Each commit adds a file to every partition. In a key table, these all overlap."""
        count = max(1, files // SMALL_FILE_PARTITIONS)
        rounds = np.random.default_rng(1).permutation(count * SMALL_FILE_ROWS).reshape(count, -1, 1)
        ids = (rounds * SMALL_FILE_PARTITIONS + np.arange(SMALL_FILE_PARTITIONS)).reshape(count, -1)
        inputs, glob = bench.inputs(ids, SMALL_FILE_PARTITIONS)
        ddl = table_ddl("t", TABLE_KINDS[kind], {"write-only": "true"}, "part")
        bench.driver.run(bench.cli.warehouse, write("t", inputs), setup=[ddl])
        before = bench.cli.count("t$files")
        _, figures = bench.cli.sql("CALL sys.compact(table => 'default.t')")
        figures |= {"files_before": before, "files": bench.cli.count("t$files")}
        yield f"small-files-{kind}", figures | bench.check(f"FROM {glob}")

    return case


CASES: dict[str, tuple[Callable[[Bench, int], Steps], int]] = {
    "commits": (commits, 10_000),
    "upsert-one": (upsert_one, 100_000_000),
    "plan": (plan, 500_000),
    **{f"partitions-{kind}": (partitions(kind), 2_000) for kind in TABLE_KINDS},
    **{f"small-files-{kind}": (small_files(kind), 50_000) for kind in TABLE_KINDS},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    add_tarn_argument(parser)
    add_driver_argument(parser)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--shrink", type=positive, default=1, help="divides every case's size")
    parser.add_argument("--memory-limit", default="512MB")
    args = parser.parse_args()
    log, driver = Log(args.work), Driver(find_driver(args.driver))

    for name in args.cases:
        case, full_size = CASES[name]
        size = max(1, full_size // args.shrink)
        with scratch_folder(args.work) as scratch, log.attempt("tarn", size, name):
            bench = Bench(Cli(args.tarn, scratch / "warehouse", args.memory_limit), driver)
            for step, figures in case(bench, size):
                log.add("tarn", size, step, figures)
    log.finish()


if __name__ == "__main__":
    main()
