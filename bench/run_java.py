"""Run the workloads on Java Paimon in one JVM, after a warm-up on the 100,000-row data.

Usage: python run_java.py WORK_DIR [--rows N] [--steps W1 W2 ...] [--write-only]
Appends to WORK_DIR/results.jsonl.
"""

import argparse
import json
import subprocess
from pathlib import Path

from measure import disk_mb, from_outside
from results import Results
from steps import JOINING, WRITING, table_of

PAIMON_VERSION = "2.1.0"
# R3 is a filtered scan; R3q uses LocalTableQuery. c: after compaction.
STEPS = "W1 W2 R1 R2 R3 R3q R4 C1 R1c R2c R3c R3qc R4c W3 W3read W4 W4read".split()
WARM_UP_ROWS = 100_000
HERE = Path(__file__).resolve().parent


def compile_into(classes: Path) -> str:
    """Returns the class path."""
    script = HERE.parent / "scripts" / "java-paimon.sh"
    paimon = subprocess.check_output([script, PAIMON_VERSION], text=True).strip()
    sources = sorted((HERE / "java").glob("*.java"))
    subprocess.run(["javac", "-proc:none", "-cp", paimon, "-d", classes, *sources], check=True)
    return f"{classes}:{paimon}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--write-only", action="store_true", help="no compaction in the writer")
    args = parser.parse_args()
    work = args.work.resolve()
    results = Results(work, args.rows, "java-write-only" if args.write_only else "java")
    results.require_data()
    tables = results.tables(results.peer)

    classpath = compile_into(work / "classes")
    # PaimonBench has one name for the join, whether it comes before C1 or after.
    joins = (step for step in args.steps if step in JOINING)
    names = ["R4" if step in JOINING else step for step in args.steps]
    command = [
        "java", "-Xms8g", "-Xmx8g", "-XX:+UseParallelGC", "-cp", classpath, "PaimonBench",
        work / f"data-{WARM_UP_ROWS}", results.data, tables, str(args.write_only), *names,
    ]  # fmt: skip
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as java:
        for text in java.stdout or ():
            figures = from_outside(json.loads(text))
            step, answer = figures.pop("step"), figures.pop("answer")
            if step in JOINING:
                step = next(joins)
            if step in WRITING:
                figures["disk_mb"] = disk_mb(tables / table_of(step))
            results.record(step, figures, answer)
    raise SystemExit(java.returncode)


if __name__ == "__main__":
    main()
