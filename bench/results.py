"""Check answers, keep results, print them.

Usage: python results.py RESULTS_JSONL    (prints the fastest run of each step as Markdown)
"""

import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path

from measure import Figures

FIELDS = "rows peer step wall_s cpu_s peak_mb disk_mb n p50_ms p99_ms load correct error".split()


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
        line: Figures = {"peer": self.peer, "rows": self.rows, "step": step} | figures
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
        print(json.dumps(line), flush=True)
        with (self.work / "results.jsonl").open("a") as out:
            out.write(json.dumps(line) + "\n")


def markdown(lines: list[Figures]) -> str:
    """A wrong answer always shows, even if another run was faster."""
    runs: dict[tuple[int, str, str], list[Figures]] = {}
    for line in lines:
        runs.setdefault((line["rows"], line["peer"], line["step"]), []).append(line)
    table = [FIELDS, ["---"] * len(FIELDS)]
    for key in sorted(runs, key=lambda k: (-k[0], k[1])):
        best = min(runs[key], key=lambda r: (r.get("correct", True), r.get("wall_s", math.inf)))
        table.append([" ".join(str(best.get(field, "")).split()) for field in FIELDS])
    return "\n".join(f"| {' | '.join(row)} |" for row in table)


if __name__ == "__main__":
    print(markdown([json.loads(text) for text in Path(sys.argv[1]).read_text().splitlines()]))
