"""Write and read key tables of other shapes than the policies', on Tarn and on paimon-rust.

Usage: python shapes.py WORK_DIR [--rows N] [--shapes narrow ...] [--driver PATH]
Appends to WORK_DIR/results.jsonl.
"""

import argparse
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import pyarrow.parquet as pq

import oracle
from measure import Failed, Figures, best_of, disk_mb, from_outside, timed
from peer_paimon_rust import LARGE_BUFFER, PaimonRust
from results import Log, verdict
from shape_data import SHAPES, Shape
from steps import positive, scratch_folder
from tarn_driver import Driver, add_driver_argument, find_driver, query, write

T = TypeVar("T")
# The figures of the write and of the read, and the fingerprint of what was read.
Outcome = tuple[Figures, Figures, oracle.Answer]


def run_tarn(driver: Driver, shape: Shape, commits: list[Path], warehouse: Path) -> Outcome:
    work = write("policies", [[path] for path in commits])
    written = driver.run(warehouse, work, setup=[shape.ddl({})])
    rows, read = driver.ask(warehouse, query(oracle.SCAN_SQL))
    with oracle.connect() as db:
        return from_outside(written), from_outside(read), oracle.fingerprint(db, rows)


def paimon_rust_write(shape: Shape, commits: list[Path], warehouse: Path) -> Figures:
    peer = PaimonRust(warehouse)
    peer.context.sql(shape.ddl(LARGE_BUFFER))
    inputs = [pq.read_table(path) for path in commits]

    def commit_all() -> None:
        for rows in inputs:
            peer.upsert(rows)

    return timed(commit_all)[1]


def paimon_rust_read(warehouse: Path) -> tuple[Figures, oracle.Answer]:
    peer = PaimonRust(warehouse)
    peer.sql("SELECT 1")  # the driver, too, opens its session before the clock starts
    rows, figures = best_of(peer.scan)
    with oracle.connect() as db:
        return figures, oracle.fingerprint(db, rows)


def in_fresh_process(work: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(work, *arguments).result()
        except Exception as error:  # what a peer refuses is a result
            raise Failed(f"{type(error).__name__}: {error}"[:400]) from error


def run_paimon_rust(shape: Shape, commits: list[Path], warehouse: Path) -> Outcome:
    written = in_fresh_process(paimon_rust_write, shape, commits, warehouse)
    return written, *in_fresh_process(paimon_rust_read, warehouse)


def compare(log: Log, driver: Driver, name: str, rows: int, scratch: Path) -> None:
    shape = SHAPES[name]
    commits = shape.write_commits(scratch, rows)
    want = shape.expected(commits)
    for peer in ("tarn", "paimon-rust"):
        warehouse = scratch / peer
        warehouse.mkdir()
        try:
            if peer == "tarn":
                written, read, got = run_tarn(driver, shape, commits, warehouse)
            else:
                written, read, got = run_paimon_rust(shape, commits, warehouse)
            written |= {"disk_mb": disk_mb(warehouse)} | verdict(got, want)
            read |= verdict(got, want)
        except Failed as error:
            written = read = {"error": str(error)}
        log.add(peer, rows, f"{name}-write", written)
        log.add(peer, rows, f"{name}-read", read)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", type=positive, default=1_000_000, help="rows of each load")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    add_driver_argument(parser)
    args = parser.parse_args()
    log, driver = Log(args.work), Driver(find_driver(args.driver))
    for name in args.shapes:
        with scratch_folder(args.work) as scratch:
            compare(log, driver, name, args.rows * SHAPES[name].scale, scratch)
    log.finish()


if __name__ == "__main__":
    main()
