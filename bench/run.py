"""Run the workloads on one Python-driven peer, each step in a fresh process.

Usage: python run.py WORK_DIR PEER [--rows N] [--steps W1 W2 ...] [--table-of PEER]
Appends to WORK_DIR/results.jsonl. Input is decoded to Arrow before the clock starts.
"""

import argparse
import importlib
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import oracle
import steps
from measure import Figures, best_of, disk_mb, latencies, timed
from peer import Peer

PEERS = {
    "floor": ("peer_floor", "Floor"),
    "paimon-rust": ("peer_paimon_rust", "PaimonRust"),
    "pypaimon": ("peer_pypaimon", "PyPaimon"),
    "delta": ("peer_delta", "Delta"),
    "duckdb": ("peer_duckdb", "DuckDB"),
    "duckdb-on-tarn": ("peer_duckdb_on_tarn", "DuckDBOnTarn"),
}
# The floor cannot merge, so it reads the base rows, before W2.
FLOOR_STEPS = "W1 R1 R2 R3 R4 W2 W3 W4".split()
ON_TARN_STEPS = ["R2c", "R4c"]


def open_peer(name: str, step: str, tables: Path) -> Peer:
    module, cls = PEERS[name]
    peer: Peer = getattr(importlib.import_module(module), cls)(steps.prepare_folder(step, tables))
    if step in steps.CREATING:
        peer.create(steps.stitches(step))
    return peer


def write(peer: Peer, step: str, data: Path) -> Figures:
    inputs = [
        (paths[0].stem, pa.concat_tables(pq.read_table(path) for path in paths))
        for paths in steps.commits(step, data)
    ]
    seconds: list[float] = []

    def commit_all() -> None:
        for name, rows in inputs:
            start = time.perf_counter()
            if step == "W1":
                peer.load(rows)
            elif step == "W3":
                peer.stitch(name.split("-")[1], rows)
            else:
                peer.upsert(rows)
            seconds.append(time.perf_counter() - start)
        peer.finish()

    return timed(commit_all)[1] | latencies(seconds) | {"disk_mb": disk_mb(peer.path)}


def look_up(peer: Peer, data: Path) -> tuple[oracle.Answer, Figures]:
    """Up to 200 lookups; a slow peer stops at the time budget and reports its `n`."""
    keys = steps.lookup_keys(data)
    peer.lookup(*keys[-1])
    seconds: list[float] = []
    found: oracle.Answer = []

    def look_up_all() -> None:
        for key in keys:
            start = time.perf_counter()
            row = peer.lookup(*key)
            seconds.append(time.perf_counter() - start)
            found.extend(oracle.answer(row.select(oracle.LOOKUP_CHECKED)))
            if sum(seconds) > steps.LOOKUP_BUDGET_S:
                break

    return found, timed(look_up_all)[1] | latencies(seconds)


def compact(peer: Peer) -> None:
    peer.compact()
    peer.finish()


def run_step(peer: Peer, step: str, data: Path) -> tuple[oracle.Answer | None, Figures]:
    if step in ("W1", "W2", "W3"):
        return None, write(peer, step, data)
    if step == "W4":
        figures = write(peer, step, data)
        return oracle.checksum(peer.scan()), figures
    if step == "C1":
        figures = timed(lambda: compact(peer))[1]
        return None, figures | {"disk_mb": disk_mb(peer.path)}
    if step in steps.SCANNING:
        rows, figures = best_of(peer.scan)
        return oracle.checksum(rows), figures
    if step in steps.LOOKING_UP:
        return look_up(peer, data)
    peer.add_agents(pq.read_table(data / "agents.parquet"))
    if step in steps.JOINING:
        rows, figures = best_of(lambda: peer.aggregate(oracle.JOIN_SQL, oracle.JOIN_COLUMNS))
    else:
        rows, figures = best_of(lambda: peer.aggregate(oracle.GROUP_SQL, oracle.GROUP_COLUMNS))
    return oracle.answer(rows), figures


def main() -> None:
    parser = steps.argument_parser(__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("--child", choices=steps.STEPS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    results = steps.open_results(args, args.peer)
    owner, default = args.peer, FLOOR_STEPS if args.peer == "floor" else steps.STEPS
    if args.peer == "duckdb-on-tarn":
        owner, default = "tarn", ON_TARN_STEPS
        if not set(args.steps or ()).issubset(default):
            parser.error(f"{args.peer} runs only {' and '.join(default)}")

    if step := args.child:
        try:
            peer = open_peer(args.peer, step, results.tables(args.table_of or owner))
            answer, figures = run_step(peer, step, results.data)
        except Exception as error:  # what a peer refuses is a result
            answer, figures = None, {"error": f"{type(error).__name__}: {error}"[:400]}
        results.record(step, figures, None if args.peer == "floor" else answer)
        return

    for step in steps.chosen(args, default):
        try:
            command = [sys.executable, *sys.argv, "--child", step]
            subprocess.run(command, timeout=args.timeout, check=True)
        except subprocess.TimeoutExpired:
            results.record(step, {"error": f"timed out after {args.timeout} s"}, None)
        except subprocess.CalledProcessError as error:
            results.record(step, {"error": f"exit status {error.returncode}"}, None)


if __name__ == "__main__":
    main()
