"""Wall time, CPU time, peak memory and latency figures (Linux)."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
Figures = dict[str, Any]

BEST_OF_RUNS = 3
BEST_OF_BUDGET_S = 6


class Failed(Exception):
    """A measured process failed or ran out of time."""


def _status_mb(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) // 1024 for line in lines if line.startswith(field))


def _load() -> float:
    return round(os.getloadavg()[0], 1)


def timed(work: Callable[[], T]) -> tuple[T, Figures]:
    """`peak_mb` includes `start_mb`, which holds any input already in memory."""
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak RSS
    start_mb, wall, cpu = _status_mb("VmRSS"), time.perf_counter(), time.process_time()
    result = work()
    return result, {
        "wall_s": round(time.perf_counter() - wall, 3),
        "cpu_s": round(time.process_time() - cpu, 3),
        "start_mb": start_mb,
        "peak_mb": _status_mb("VmHWM"),
        "load": _load(),
    }


def timed_process(command: list[str], timeout_s: int, stdin: str = "") -> tuple[str, Figures]:
    """The standard output and figures of a whole process, from its start to its exit."""
    with tempfile.NamedTemporaryFile("r") as report:
        launcher = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launch.py"))]
        launch = [*launcher, report.name, str(timeout_s), *command]
        done = subprocess.run(launch, input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise Failed(f"exit status {done.returncode}: {done.stderr.strip()[-400:]}")
        return done.stdout, from_outside(json.load(report))


def best_of(work: Callable[[], T]) -> tuple[T, Figures]:
    """The fastest of a few runs; no run starts once the time budget is spent."""
    tries: list[Figures] = []
    while True:
        result, figures = timed(work)
        tries.append(figures)
        if len(tries) == BEST_OF_RUNS or sum(t["wall_s"] for t in tries) > BEST_OF_BUDGET_S:
            best = min(tries, key=lambda t: t["wall_s"])
            memory = {key: tries[0][key] for key in ("start_mb", "peak_mb")}
            return result, best | memory | {"runs": len(tries)}
        del result


def latencies(seconds: list[float]) -> Figures:
    p50, p99 = np.percentile(seconds, [50, 99]) * 1000
    return {"n": len(seconds), "p50_ms": round(p50, 3), "p99_ms": round(p99, 3)}


def from_outside(report: Figures) -> Figures:
    """The figures of a process that timed itself, in the form that `timed` and `latencies` give."""
    figures = report | {key: round(report[key], 3) for key in ("wall_s", "cpu_s")}
    seconds = figures.pop("seconds", None)
    return figures | {"load": _load()} | (latencies(seconds) if seconds else {})


def disk_mb(path: Path) -> float:
    """Everything under `path`, old versions included."""
    return round(sum(f.stat().st_size for f in path.rglob("*") if f.is_file()) / 1e6, 1)
