"""The requests behind the console's pages, in a warehouse of many tables and jobs.

Usage: python console.py WORK_DIR --tarn PATH [--tables N] [--jobs N]
Appends to WORK_DIR/results.jsonl.
"""

import argparse
import json
import shutil
import statistics
import time
from contextlib import closing
from pathlib import Path

import servers
from measure import Figures
from results import Log
from servers import Client
from steps import positive, scratch_folder
from tarn_cli import add_tarn_argument

STREAMS, TURNS, YEARLY = 100, 15, "SCHEDULE '0 2 1 1 *'"
PAGE = {"order": ["name"], "limit": 50}
LISTS: dict[str, dict[str, object]] = {
    "tables": {"table": "table_status", "offset": 1000, **PAGE},
    "tables-search": {"table": "table_status", "search": "t19", "searched": ["name"], **PAGE},
    "tables-totals": {"table": "table_status", "groups": ["state"], "sums": ["bytes"]},
    "jobs": {"table": "jobs", "offset": 1000, **PAGE},
    "jobs-search": {"table": "jobs", "search": "t12", "searched": ["name", "statement"], **PAGE},
    "one-job": {"table": "jobs", "among": {"name": ["j500"]}},
    "lineage": {"table": "lineage"},
}


def prepare(tarn: Path, warehouse: Path, tables: int, jobs: int) -> None:
    """Each job fills a table from the one before: a hundred as streams, the rest by cron."""
    run = [str(tarn), "sql", "-w", str(warehouse)]
    servers.run(*run, "-c", "CREATE TABLE t0 (id INT PRIMARY KEY); INSERT INTO t0 VALUES (1)")
    for number in range(1, tables):
        shutil.copytree(warehouse / "default.db/t0", warehouse / f"default.db/t{number}")
    script = warehouse / "jobs.sql"
    script.write_text(
        "".join(
            f"CREATE JOB j{n} {'' if n < STREAMS else YEARLY} "
            f"AS INSERT INTO t{n + 1} SELECT * FROM t{n};"
            for n in range(jobs)
        )
    )
    servers.run(*run, "-f", script)


def timed(client: Client, path: str, body: dict[str, object]) -> Figures:
    millis = []
    for _ in range(TURNS):
        started = time.perf_counter()
        answer = client.call(path, json.dumps(body))
        millis.append(1000 * (time.perf_counter() - started))
    return {"p50_ms": round(statistics.median(millis), 1), "bytes": len(answer)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    add_tarn_argument(parser)
    parser.add_argument("--tables", type=positive, default=2000)
    parser.add_argument("--jobs", type=positive, default=1300)
    args = parser.parse_args()
    log = Log(work := args.work.resolve())
    with scratch_folder(work) as scratch:
        prepare(args.tarn, scratch, args.tables, args.jobs)
        with servers.tarn(args.tarn, scratch) as server, closing(Client(server)) as client:
            surveyed = "SELECT count(score) FROM sys.table_status"
            while int(client.sql(surveyed)[0][0]) < args.tables:
                time.sleep(2)
            for step, body in LISTS.items():
                log.add("tarn", args.tables, step, timed(client, "/console/list", body))
            chart: dict[str, object] = {"name": "tarn_table_size_bytes", "seconds": 600}
            log.add("tarn", args.tables, "chart", timed(client, "/console/chart", chart))
    log.finish()


if __name__ == "__main__":
    main()
