"""Migrating a Hive table's folder, against rewriting its rows.

Usage: python migration.py WORK_DIR --tarn PATH [--files N] [--rows N]
Appends to WORK_DIR/results.jsonl.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from results import Log
from steps import positive, scratch_folder
from tarn_cli import Cli, add_tarn_argument

PARTITIONS = 100


def write_folder(folder: Path, files: int, rows: int) -> int:
    """Returns the sum of `id * day`."""
    random, total = np.random.default_rng(1), 0
    for number in range(files):
        ids, day = np.arange(number * rows, (number + 1) * rows), number % PARTITIONS
        columns = {"id": pa.array(ids)}
        for column in range(3):
            columns[f"count{column}"] = pa.array(random.integers(0, 1000, rows, dtype=np.int32))
            columns[f"amount{column}"] = pa.array(random.random(rows).round(4))
            columns[f"code{column}"] = pa.array(random.integers(0, 10**9, rows)).cast(pa.string())
        (path := folder / f"day={day}/{number:06}_0.parquet").parent.mkdir(
            parents=True, exist_ok=True
        )
        pq.write_table(pa.table(columns), path)
        total += int(ids.sum()) * day
    os.sync()
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    add_tarn_argument(parser)
    parser.add_argument("--files", type=positive, default=10_000)
    parser.add_argument("--rows", type=positive, default=2000, help="in each file")
    args = parser.parse_args()
    log = Log(work := args.work.resolve())
    with scratch_folder(work) as scratch:
        total = write_folder(source := scratch / "hive", args.files, args.rows)
        tarn = Cli(args.tarn, scratch / "warehouse")
        quoted = str(source).replace("'", "''")
        [report], migrated = tarn.sql(f"CALL sys.migrate_table('folder', '{quoted}', 'migrate')")
        tarn.sql(f"CREATE TABLE rewrite ({report['columns']}) PARTITIONED BY (day)")
        _, rewritten = tarn.run("ingest", "rewrite", source)
        for step, figures in [("migrate", migrated), ("rewrite", rewritten)]:
            answer = tarn.answer(f"SELECT count(*), sum(id * day) FROM {step}")
            if answer != [[str(args.files * args.rows), str(total)]]:
                raise SystemExit(f"after {step}, the table's count and sum are {answer}")
            log.add("tarn", args.files, step, figures)
    log.finish()


if __name__ == "__main__":
    main()
