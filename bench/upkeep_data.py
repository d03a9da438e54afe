"""The rows of the upkeep workload. Commit 0 loads every key, and later ones change random keys."""

import functools
import subprocess
from pathlib import Path

import numpy as np

ROWS, ROWS_A_COMMIT = 200_000, 200
COLUMNS = "id BIGINT PRIMARY KEY, version BIGINT, status STRING, amount BIGINT, note STRING"
HEADER = "id,version,status,amount,note\n"
DIGEST = "SELECT count(*), sum(version), sum(amount) FROM {table}"

Row = tuple[int, int, str, int, str]


def rows(commit: int) -> list[Row]:
    chance = np.random.default_rng(commit)
    ids = np.arange(ROWS) if commit == 0 else chance.choice(ROWS, ROWS_A_COMMIT, replace=False)
    noise = chance.integers(1 << 62, size=len(ids)).tolist()
    pairs = zip(ids.tolist(), noise, strict=True)
    return [(key, commit, f"s{n % 7}", n % 100_000, f"{n:016x}") for key, n in pairs]


def csv_lines(commit: int) -> str:
    return "".join("{},{},{},{},{}\n".format(*row) for row in rows(commit))


@functools.lru_cache(4)
def json_lines(commit: int) -> str:
    line = '{{"id":{},"version":{},"status":"{}","amount":{},"note":"{}"}}\n'
    return "".join(line.format(*row) for row in rows(commit))


def digest(commits: int) -> list[str]:
    """What DIGEST must give after so many commits."""
    latest = {row[0]: row for commit in range(commits + 1) for row in rows(commit)}.values()
    return [
        str(n) for n in (len(latest), sum(row[1] for row in latest), sum(row[3] for row in latest))
    ]


def disk_mb(table: Path) -> float:
    """In whole blocks. `du` complains of files that go meanwhile, and gives a total anyway."""
    counted = subprocess.run(["du", "-sk", table], capture_output=True, text=True, check=False)
    return round(int(counted.stdout.split()[0]) * 1024 / 1e6, 1)
