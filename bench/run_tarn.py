"""Run the workloads on Tarn, each step in a fresh tarn-bench process that times itself.

Usage: python run_tarn.py WORK_DIR [--rows N] [--steps W1 W2 ...] [--write-only]
                          [--table-of PEER] [--driver PATH]
Appends to WORK_DIR/results.jsonl.
"""

import json
from pathlib import Path

import oracle
import steps
from measure import Failed, Figures, disk_mb, from_outside
from peer import paimon_ddl, paimon_options
from tarn_driver import Driver, Json, add_driver_argument, find_driver, lookups, query, write

LIVE_FILES_SQL = "SELECT file_path FROM `policies$files`"


def timed_work(step: str, data: Path) -> Json:
    if step in steps.INPUT_FOLDERS:
        return write("policies", steps.commits(step, data))
    if step in steps.LOOKING_UP:
        queries = [oracle.lookup_sql(*key) for key in steps.lookup_keys(data)]
        return lookups(queries[-1], queries)
    if step in steps.SCANNING:
        return query(oracle.SCAN_SQL)
    if step == "C1":
        return query("CALL sys.compact(table => 'default.policies')", runs=1)
    return query(oracle.JOIN_SQL if step in steps.JOINING else oracle.GROUP_SQL)


def run_write(
    driver: Driver, step: str, data: Path, warehouse: Path, write_only: bool
) -> tuple[oracle.Answer | None, Figures]:
    options = paimon_options(steps.stitches(step)) | ({"write-only": "true"} if write_only else {})
    setup = [paimon_ddl(options)] if step in steps.CREATING else []
    work, answer = timed_work(step, data), None
    if step == "W4":
        rows, report = driver.ask(warehouse, work, setup=setup, check=oracle.SCAN_SQL)
        answer = oracle.checksum(rows)
    elif step == "C1":
        rows, report = driver.ask(warehouse, work, check=LIVE_FILES_SQL)
        (warehouse / steps.LIVE_FILES).write_text(json.dumps(rows["file_path"].to_pylist()))
    else:
        report = driver.run(warehouse, work, setup=setup)
    return answer, from_outside(report) | {"disk_mb": disk_mb(warehouse)}


def run_read(
    driver: Driver, step: str, data: Path, warehouse: Path
) -> tuple[oracle.Answer, Figures]:
    tables = {"agents": data / "agents.parquet"} if step in steps.JOINING else {}
    rows, report = driver.ask(warehouse, timed_work(step, data), memory_tables=tables)
    if step in steps.LOOKING_UP:
        rows = rows.select(oracle.LOOKUP_CHECKED)
    answer = oracle.checksum(rows) if step in steps.SCANNING else oracle.answer(rows)
    return answer, from_outside(report)


def main() -> None:
    parser = steps.argument_parser(__doc__)
    add_driver_argument(parser)
    parser.add_argument("--write-only", action="store_true", help="no compaction in the writer")
    args = parser.parse_args()
    peer = "tarn-write-only" if args.write_only else "tarn"
    results = steps.open_results(args, peer)
    driver = Driver(find_driver(args.driver), args.timeout)

    for step in steps.chosen(args, steps.STEPS):
        warehouse = steps.prepare_folder(step, results.tables(args.table_of or peer))
        try:
            if step in steps.WRITING:
                answer, figures = run_write(driver, step, results.data, warehouse, args.write_only)
            else:
                answer, figures = run_read(driver, step, results.data, warehouse)
        except Failed as error:
            answer, figures = None, {"error": str(error)}
        results.record(step, figures, answer)


if __name__ == "__main__":
    main()
