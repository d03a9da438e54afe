"""Check answers, keep results, print them.

Usage: python results.py RESULTS_JSONL    (prints the fastest run of each step as Markdown)
"""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from measure import Failed, Figures

FIELDS = "rows peer step wall_s cpu_s peak_mb disk_mb n p50_ms p99_ms load correct error".split()


def verdict(got: list[list[str]], want: list[list[str]]) -> Figures:
    if got == want:
        return {"correct": True}
    return {"correct": False, "got": got[:2], "want": want[:2]}


def failed(line: Figures) -> bool:
    return "error" in line or not line.get("correct", True)


@dataclass
class Log:
    """Prints results as JSON lines, and appends them to the work directory's results.jsonl."""

    work: Path
    failures: int = 0

    def add(self, peer: str, rows: int, step: str, figures: Figures) -> None:
        line = {"peer": peer, "rows": rows, "step": step} | figures
        self.failures += failed(line)
        print(json.dumps(line), flush=True)
        with (self.work / "results.jsonl").open("a") as out:
            out.write(json.dumps(line) + "\n")

    @contextmanager
    def attempt(self, peer: str, rows: int, step: str) -> Iterator[None]:
        """A process that fails within is the step's result, and the script goes on."""
        try:
            yield
        except Failed as error:
            self.add(peer, rows, step, {"error": str(error)})

    def finish(self) -> None:
        if self.failures:
            raise SystemExit(f"steps that failed or gave a wrong answer: {self.failures}")


@dataclass(frozen=True)
class Results:
    work: Path
    rows: int
    peer: str

    @property
    def data(self) -> Path:
        return self.work / f"data-{self.rows}"

    def require_data(self) -> None:
        if not (self.data / "expected.json").is_file():
            raise SystemExit(f"no data in {self.data}; run setup.sh {self.work} {self.rows}")

    def tables(self, peer: str) -> Path:
        return self.work / "tables" / f"{peer}-{self.rows}"

    def record(self, step: str, figures: Figures, answer: list[list[str]] | None) -> None:
        line = dict(figures)
        if answer is not None:
            answers = json.loads((self.data / "expected.json").read_text())
            want = answers.get(step) or answers[step[:2]]
            if step.startswith("R3"):  # a slow peer answers only the first n keys
                distinct = {tuple(row) for row in answer if row in want}
                line["correct"] = len(answer) == len(distinct) == figures["n"]
            else:
                line["correct"] = sorted(answer) == want
            if not line["correct"]:
                line |= {"got": sorted(answer)[:2], "want": want[:2]}
        Log(self.work).add(self.peer, self.rows, step, line)


def read_lines(path: Path) -> list[Figures]:
    return [json.loads(text) for text in path.read_text().splitlines()]


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def markdown(lines: list[Figures]) -> str:
    """A wrong answer always shows, even if another run was faster."""
    runs: dict[tuple[int, str, str], list[Figures]] = {}
    for line in lines:
        runs.setdefault((line["rows"], line["peer"], line["step"]), []).append(line)
    table = []
    for key in sorted(runs, key=lambda k: (-k[0], k[1])):
        best = min(runs[key], key=lambda r: (r.get("correct", True), r.get("wall_s", math.inf)))
        table.append([" ".join(str(best.get(field, "")).split()) for field in FIELDS])
    return markdown_table(FIELDS, table)


if __name__ == "__main__":
    print(markdown(read_lines(Path(sys.argv[1]))))
