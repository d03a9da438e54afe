"""Print the targets as a Markdown table, and draw the chart, from the last run of each step.

Usage: python report.py RESULTS_JSONL [CHART_SVG] [--rows N] [--json]
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

import chart
from chart import number
from results import failed, markdown_table, read_lines
from targets import Figure, Latest, Target, targets

HEADER = ["Step", "Tarn", "Against", "Ratio", "Target", "Met"]


def cells(target: Target) -> list[str]:
    def shown(figure: Figure) -> str:
        return figure.problem if figure.value is None else f"{number(figure.value)} {target.unit}"

    return [
        target.name,
        shown(target.tarn),
        f"{shown(target.reference)} ({target.reference.source})",
        "" if target.ratio is None else number(target.ratio),
        f"{'<' if target.strict else '≤'} {number(target.limit)}",
        {True: "yes", False: "**no**", None: "unknown"}[target.met],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path, nargs="?")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--json", action="store_true", help="a JSON line for each target")
    args = parser.parse_args()
    if not args.results.is_file():
        parser.error(f"no results at {args.results}")
    latest = Latest(read_lines(args.results))

    if args.chart:
        args.chart.write_text(chart.svg(latest, args.rows))
    if args.json:
        for target in targets(latest, args.rows):
            print(json.dumps(asdict(target) | {"ratio": target.ratio, "met": target.met}))
        return
    print(markdown_table(HEADER, [cells(target) for target in targets(latest, args.rows)]))
    failures = [key for key, line in latest.lines.items() if failed(line)]
    if failures:
        named = (f"{peer} {step} at {rows:,}" for peer, rows, step in failures)
        print(f"\nFailed or gave a wrong answer: {'; '.join(named)}.")


if __name__ == "__main__":
    main()
