"""The `tarn` command line, measured from outside as a whole process."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import Figures, timed_process
from oracle import Answer

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Cli:
    binary: Path
    warehouse: Path
    memory_limit: str | None = None
    timeout: int = 3_600

    def run(self, *arguments: str | Path) -> tuple[str, Figures]:
        limit = ["--memory-limit", self.memory_limit] if self.memory_limit else []
        command = [self.binary, "--warehouse", self.warehouse, *limit, *arguments]
        output, figures = timed_process([str(word) for word in command], self.timeout)
        return output, figures | ({"memory_limit": self.memory_limit} if limit else {})

    def sql(self, *statements: str) -> tuple[Rows, Figures]:
        """Run the statements in one process; the rows are those of all their results."""
        commands = (word for statement in statements for word in ("-c", statement))
        output, figures = self.run("sql", "--format", "jsonl", *commands)
        return [json.loads(line) for line in output.splitlines()], figures

    def answer(self, sql: str) -> Answer:
        return as_answer(self.sql(sql)[0])

    def count(self, table: str) -> int:
        [row], _ = self.sql(f"SELECT count(*) AS n FROM `{table}`")
        return int(row["n"])


def as_answer(rows: Rows) -> Answer:
    """The form of `oracle.answer`, for whole numbers, decimals and text."""
    return sorted([str(value) for value in row.values()] for row in rows)


def binary(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"no binary at {text}; run cargo build --release")
    return Path(text).resolve()


def add_tarn_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tarn", type=binary, required=True, help="a release build of tarn")
