"""Change 1% of a table's rows with MERGE, and with Hive's full join and overwrite; compare the CPU.

Usage: python merge_vs_overwrite.py WORK_DIR --tarn PATH [--rows N] [--runs N]
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import oracle
from measure import BEST_OF_RUNS, Figures, disk_mb
from oracle import quoted
from peer import paimon_ddl, paimon_options
from results import Results
from tarn_cli import Cli, add_tarn_argument
from workload import COLUMNS, KEY

# These columns have no nulls, so every chosen row really changes.
NEW_VALUES = {
    "policy_event_time": "policy_event_time + INTERVAL 1 DAY",
    "policy_status": "'renewed'",
    "policy_premium": "(policy_premium + 1)::DECIMAL(18,2)",
}
SAME_KEY = " AND ".join(f"t.{name} = c.{name}" for name in KEY)


def write_changes(base: str, changes: str, count: int) -> None:
    """Keys are picked by hash, so they spread evenly over buckets and files."""
    values = ", ".join(f"{value} AS {name}" for name, value in NEW_VALUES.items())
    picked = f"SELECT {', '.join(KEY)}, {values} FROM {base} ORDER BY hash(policy_no) LIMIT {count}"
    with oracle.connect() as db:
        db.execute(f"COPY ({picked}) TO {changes}")


def merge_sql(changes: str) -> str:
    assignments = ", ".join(f"{name} = c.{name}" for name in NEW_VALUES)
    return f"""MERGE INTO policies t USING {changes} c ON {SAME_KEY}
        WHEN MATCHED THEN UPDATE SET {assignments}"""


def joined_sql(table: str, changes: str) -> str:
    columns = ", ".join(
        f"coalesce(c.{name}, t.{name}) AS {name}" if name in {*KEY, *NEW_VALUES} else f"t.{name}"
        for name in (column.name for column in COLUMNS)
    )
    return f"SELECT {columns} FROM {table} t FULL JOIN {changes} c ON {SAME_KEY}"


def run_on_copy(tarn: Path, loaded: Path, copy: Path, sql: str) -> Figures:
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(loaded, copy)
    _, figures = Cli(tarn, copy).sql(sql)
    return figures | {"added_mb": round(disk_mb(copy) - disk_mb(loaded), 1)}


def verify(base: str, changes: str, merged: str, overwritten: str, rows: int) -> None:
    """With equal row counts, an empty difference in one direction means identical rows."""
    expected = f"({joined_sql(base, changes)})"
    checks = [
        ("rows after MERGE", f"FROM {merged}", rows),
        ("rows after the overwrite", f"FROM {overwritten}", rows),
        ("rows that differ between the ways", f"FROM {merged} EXCEPT ALL FROM {overwritten}", 0),
        ("rows that differ from DuckDB's", f"FROM {merged} EXCEPT ALL FROM {expected}", 0),
        ("changed rows", f"FROM {merged} EXCEPT ALL FROM {base}", rows // 100),
    ]
    with oracle.connect() as db:
        for what, sql, want in checks:
            [(got,)] = db.sql(f"SELECT count(*) FROM ({sql})").fetchall()
            if got != want:
                raise SystemExit(f"{what}: {got}, expected {want}")


def compare(tarn: Path, data: Path, scratch: Path, rows: int, runs: int) -> dict[str, Figures]:
    base, changes = quoted(data / "base" / "*.parquet"), quoted(scratch / "changes.parquet")
    write_changes(base, changes, rows // 100)
    loaded = scratch / "loaded"
    Cli(tarn, loaded).sql(paimon_ddl(paimon_options(stitched=False)))
    Cli(tarn, loaded).sql(f"INSERT INTO policies SELECT * FROM {base}")

    ways = {
        "merge": merge_sql(changes),
        "overwrite": f"INSERT OVERWRITE policies {joined_sql('policies', changes)}",
    }
    exports = {way: quoted(scratch / f"{way}.parquet") for way in ways}
    best = {}
    for way, sql in ways.items():
        tries = [run_on_copy(tarn, loaded, scratch / way, sql) for _ in range(runs)]
        best[way] = min(tries, key=lambda figures: figures["cpu_s"])
        Cli(tarn, scratch / way).sql(f"COPY policies TO {exports[way]}")
    verify(base, changes, exports["merge"], exports["overwrite"], rows)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    add_tarn_argument(parser)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=BEST_OF_RUNS, help="the least CPU counts")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    results = Results(args.work.resolve(), args.rows, "tarn")
    results.require_data()

    with tempfile.TemporaryDirectory(dir=results.work) as scratch:
        best = compare(args.tarn, results.data, Path(scratch), args.rows, args.runs)
    ratio = round(best["overwrite"]["cpu_s"] / best["merge"]["cpu_s"], 1)
    print(json.dumps({"rows": args.rows, "changed": args.rows // 100, **best, "cpu_ratio": ratio}))


if __name__ == "__main__":
    main()
