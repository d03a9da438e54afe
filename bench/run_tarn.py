"""Run the workloads on Tarn, each step in a fresh tarn-bench process that times itself.

Usage: python run_tarn.py WORK_DIR [--rows N] [--steps W1 W2 ...] [--table-of PEER] [--driver PATH]
Appends to WORK_DIR/results.jsonl.
"""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa

import oracle
import steps
from measure import BEST_OF_BUDGET_S, BEST_OF_RUNS, Figures, disk_mb, from_outside
from peer import paimon_ddl, paimon_options

Json = dict[str, Any]


def default_driver() -> Path:
    command = ["cargo", "metadata", "--no-deps", "--format-version", "1"]
    metadata = json.loads(subprocess.check_output(command, cwd=Path(__file__).parent))
    return Path(metadata["target_directory"]) / "release" / "tarn-bench"


def query(sql: str, runs: int = BEST_OF_RUNS) -> Json:
    return {"kind": "query", "sql": sql, "runs": runs, "budget_s": BEST_OF_BUDGET_S}


def timed_work(step: str, data: Path) -> Json:
    if step in steps.INPUT_FOLDERS:
        return {"kind": "write", "table": "policies", "commits": steps.commits(step, data)}
    if step in steps.LOOKING_UP:
        queries = [oracle.lookup_sql(*key) for key in steps.lookup_keys(data)]
        budget = steps.LOOKUP_BUDGET_S
        return {"kind": "lookups", "warm_up": queries[-1], "queries": queries, "budget_s": budget}
    if step in steps.SCANNING:
        return query(oracle.SCAN_SQL)
    if step == "C1":
        return query("CALL sys.compact(table => 'default.policies')", runs=1)
    return query(oracle.JOIN_SQL if step == "R4" else oracle.GROUP_SQL)


def request(step: str, data: Path, warehouse: Path, answer: Path | None) -> Json:
    create = paimon_ddl(paimon_options(steps.stitches(step)))
    return {
        "warehouse": warehouse,
        "setup": [create] if step in steps.CREATING else [],
        "memory_tables": {"agents": data / "agents.parquet"} if step == "R4" else {},
        "work": timed_work(step, data),
        "check": oracle.SCAN_SQL if step == "W4" else None,
        "answer": answer,
    }


def read_answer(step: str, path: Path) -> oracle.Answer:
    with pa.memory_map(str(path)) as file:
        rows = pa.ipc.open_file(file).read_all()
        plain = (f.with_type(pa.string()) if f.type == pa.string_view() else f for f in rows.schema)
        rows = rows.cast(pa.schema(plain))
        if step in steps.LOOKING_UP:
            return oracle.answer(rows.select(oracle.LOOKUP_CHECKED))
        if step in steps.SCANNING or step == "W4":
            return oracle.checksum(rows)
        return oracle.answer(rows)


def run_step(
    driver: Path, step: str, data: Path, warehouse: Path, timeout: int
) -> tuple[oracle.Answer | None, Figures]:
    # A scan's answer is over a gigabyte, so it goes beside the data, not in a /tmp that may be RAM.
    with tempfile.TemporaryDirectory(dir=data.parent) as scratch:
        checked = step == "W4" or step not in steps.WRITING
        answer = Path(scratch) / "answer.arrow" if checked else None
        text = json.dumps(request(step, data, warehouse, answer), default=str)
        try:
            done = subprocess.run(
                [driver], input=text, capture_output=True, text=True, timeout=timeout, check=True
            )
        except subprocess.TimeoutExpired:
            return None, {"error": f"timed out after {timeout} s"}
        except subprocess.CalledProcessError as error:
            return None, {"error": f"exit status {error.returncode}: {error.stderr.strip()}"[:400]}
        figures = from_outside(json.loads(done.stdout))
        if step in steps.WRITING:
            figures["disk_mb"] = disk_mb(warehouse)
        return read_answer(step, answer) if answer else None, figures


def main() -> None:
    parser = steps.argument_parser(__doc__)
    parser.add_argument("--driver", type=Path, help="default: cargo's release build of tarn-bench")
    args = parser.parse_args()
    results = steps.open_results(args, "tarn")
    driver = (args.driver or default_driver()).resolve()
    if not driver.is_file():
        parser.error(f"no driver at {driver}; run cargo build --release -p tarn-bench")

    for step in steps.chosen(args, steps.STEPS):
        warehouse = steps.prepare_folder(step, results.tables(args.table_of or "tarn"))
        answer, figures = run_step(driver, step, results.data, warehouse, args.timeout)
        results.record(step, figures, answer)


if __name__ == "__main__":
    main()
