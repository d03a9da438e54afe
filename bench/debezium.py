"""A Debezium JSON file into a Tarn key table, against DuckDB turning it into Parquet.

Usage: python debezium.py WORK_DIR --tarn PATH [--rows N] [--runs N]
Appends to WORK_DIR/results.jsonl.
"""

import argparse
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

import oracle
from measure import BEST_OF_RUNS, Figures, disk_mb, timed_process
from oracle import quoted
from peer import paimon_ddl, paimon_options
from results import Log, verdict
from steps import positive, scratch_folder
from tarn_cli import Cli, add_tarn_argument
from workload import COLUMNS, TYPES, base_parts

STEP = "debezium"
# SQL type -> its type in a message, and DuckDB's expressions for a value to there and back.
# This is what Debezium sends with no schema block and `decimal.handling.mode=string`.
ENCODINGS = {
    "STRING": ("VARCHAR", "{}", "{}"),
    "INT": ("INT", "{}", "{}"),
    "BIGINT": ("BIGINT", "{}", "{}"),
    "DECIMAL(18,2)": ("DECIMAL(18,2)", "{}::VARCHAR", "{}"),
    "DATE": ("INT", "{} - DATE '1970-01-01'", "DATE '1970-01-01' + {}"),
    "TIMESTAMP(6)": ("BIGINT", "epoch_us({})", "make_timestamp({})"),
}
FIELDS = {column.name: ENCODINGS[TYPES[column.kind][0]] for column in COLUMNS}
# Imports nothing but DuckDB, as the process's start is inside the clock.
DUCKDB_PROGRAM = """import sys, duckdb
config = {"threads": 2, "preserve_insertion_order": False, "autoinstall_known_extensions": False}
duckdb.connect(config=config).execute(sys.argv[1])"""


def write_messages(path: Path, rows: int) -> oracle.Answer:
    """One insert for each base row. Returns the rows' fingerprint."""
    after = ", ".join(f"{name}: {encode.format(name)}" for name, (_, encode, _) in FIELDS.items())
    messages = f"""SELECT NULL AS before, {{{after}}} AS after,
        {{connector: 'mysql', db: 'insurer', "table": 'policies', pos: policy_no}} AS source,
        'c' AS op, epoch_ms(policy_event_time) AS ts_ms FROM policies"""
    with oracle.connect() as db:
        db.register("policies", pa.concat_tables(base_parts(rows)))
        db.execute(f"COPY ({messages}) TO {quoted(path)} (FORMAT json)")
        return oracle.fingerprint(db, "policies")


def run_duckdb(messages: Path, output: Path) -> Figures:
    after = ", ".join(f"{name} {sent_as}" for name, (sent_as, _, _) in FIELDS.items())
    columns = ", ".join(
        f"{decode.format(f'after.{name}')} AS {name}" for name, (_, _, decode) in FIELDS.items()
    )
    sql = f"""COPY (SELECT {columns} FROM read_json({quoted(messages)},
        format = 'newline_delimited', columns = {{after: 'STRUCT({after})'}}))
        TO {quoted(output)} (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1)"""
    output.unlink(missing_ok=True)
    _, figures = timed_process([sys.executable, "-c", DUCKDB_PROGRAM, sql], 3_600)
    return figures | {"disk_mb": round(output.stat().st_size / 1e6, 1)}


def run_tarn(cli: Cli, messages: Path, output: Path) -> Figures:
    shutil.rmtree(cli.warehouse, ignore_errors=True)
    cli.sql(paimon_ddl(paimon_options(stitched=False)))
    _, figures = cli.run("ingest", "default.policies", messages, "--format", "debezium-json")
    cli.sql(f"COPY policies TO {quoted(output)}")
    return figures | {"disk_mb": disk_mb(cli.warehouse)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    add_tarn_argument(parser)
    parser.add_argument("--rows", type=positive, default=500_000)
    parser.add_argument("--runs", type=positive, default=BEST_OF_RUNS, help="the fastest counts")
    args = parser.parse_args()
    log = Log(args.work)

    with scratch_folder(args.work) as scratch:
        messages, cli = scratch / "changes.jsonl", Cli(args.tarn, scratch / "warehouse")
        want = write_messages(messages, args.rows)
        facts = {"runs": args.runs, "input_mb": round(messages.stat().st_size / 1e6, 1)}
        peers: dict[str, Callable[[Path], Figures]] = {
            "tarn": lambda output: run_tarn(cli, messages, output),
            "duckdb": lambda output: run_duckdb(messages, output),
        }
        for peer, run in peers.items():
            with log.attempt(peer, args.rows, STEP), oracle.connect() as db:
                output = scratch / f"{peer}.parquet"
                best = min((run(output) for _ in range(args.runs)), key=lambda f: f["wall_s"])
                got = oracle.fingerprint(db, quoted(output))
                log.add(peer, args.rows, STEP, best | facts | verdict(got, want))
    log.finish()


if __name__ == "__main__":
    main()
