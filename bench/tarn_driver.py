"""Requests to tarn-bench, which runs one piece of work on Tarn and times itself."""

import argparse
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from measure import BEST_OF_BUDGET_S, BEST_OF_RUNS, Figures, timed_process
from steps import LOOKUP_BUDGET_S

Json = dict[str, Any]


def write(table: str, commits: list[list[Path]]) -> Json:
    return {"kind": "write", "table": table, "commits": commits}


def query(sql: str, runs: int = BEST_OF_RUNS) -> Json:
    return {"kind": "query", "sql": sql, "runs": runs, "budget_s": BEST_OF_BUDGET_S}


def lookups(warm_up: str, queries: list[str]) -> Json:
    return {"kind": "lookups", "warm_up": warm_up, "queries": queries, "budget_s": LOOKUP_BUDGET_S}


@dataclass(frozen=True)
class Driver:
    binary: Path
    timeout: int = 3_600

    def run(self, warehouse: Path, work: Json, **fields: object) -> Figures:
        """The driver's own report, for `from_outside`. `fields` are the rest of the request."""
        request = json.dumps({"warehouse": warehouse, "work": work, **fields}, default=str)
        report: Figures = json.loads(timed_process([str(self.binary)], self.timeout, request)[0])
        return report

    def ask(self, warehouse: Path, work: Json, **fields: object) -> tuple[pa.Table, Figures]:
        """As `run`, with the rows of the work or of its `check`."""
        # A scan's answer is over a gigabyte, so it does not go in a /tmp that may be RAM.
        with tempfile.TemporaryDirectory(dir=warehouse.parent) as scratch:
            answer = Path(scratch) / "answer.arrow"
            report = self.run(warehouse, work, answer=answer, **fields)
            with pa.memory_map(str(answer)) as file:
                rows = pa.ipc.open_file(file).read_all()
        plain = (f.with_type(pa.string()) if f.type == pa.string_view() else f for f in rows.schema)
        return rows.cast(pa.schema(plain)), report


def add_driver_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--driver", type=Path, help="default: cargo's release build of tarn-bench")


def find_driver(given: Path | None) -> Path:
    if not given:
        command = ["cargo", "metadata", "--no-deps", "--format-version", "1"]
        metadata = json.loads(subprocess.check_output(command, cwd=Path(__file__).parent))
        given = Path(metadata["target_directory"]) / "release" / "tarn-bench"
    if not given.is_file():
        raise SystemExit(f"no driver at {given}; run cargo build --release -p tarn-bench")
    return given.resolve()
