"""Generate the deterministic "policies" workload as Parquet files.

Usage: python workload.py DATA_DIR [--rows 2000000]

Files in one folder sort in commit order. No key repeats within a file.
  base/     W1: `rows` rows in shuffled key order (8 files, one commit)
  upsert/   W2: 20 commits of rows/40 full rows, 80% existing keys, 20% new
  stitch/   W3: NN-<group>.parquet, 5 commits per source, rows/4 rows per source
  small/    W4: 200 commits of 100 full rows, for an empty table
  lookups.parquet, agents.parquet, schema.tsv (name, SQL type, group)
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

KEY = ["company", "policy_no"]
GROUPS = ["policy", "care", "dental"]
AGENTS = 100_000
DAY_US = 86_400_000_000
START_US = 1_735_689_600_000_000  # 2025-01-01

# kind -> (SQL type, Arrow type)
TYPES = {
    "enum": ("STRING", pa.string()),  # `size` distinct words, skewed
    "name": ("STRING", pa.string()),  # two words out of `size` each
    "code": ("STRING", pa.string()),  # prefix + a number below `size`
    "money": ("DECIMAL(18,2)", pa.decimal128(18, 2)),
    "int": ("INT", pa.int32()),
    "long": ("BIGINT", pa.int64()),
    "date": ("DATE", pa.date32()),
    "time": ("TIMESTAMP(6)", pa.timestamp("us")),
    "event": ("TIMESTAMP(6)", pa.timestamp("us")),
}


@dataclass(frozen=True)
class Column:
    name: str
    group: str
    kind: str
    size: int = 0
    nulls: float = 0.0


Spec = tuple[Any, ...]  # a Column's fields, without the group


def _cover(group: str) -> list[Column]:
    """The 21 columns of a supplementary cover."""
    specs: list[Spec] = [
        ("event_time", "event"), ("status", "enum", 6), ("plan", "enum", 40),
        ("tier", "enum", 4), ("network", "enum", 12), ("region", "enum", 300),
        ("end_reason", "enum", 15, 0.7), ("provider", "name", 200),
        ("last_claim_ref", "code", 10**9, 0.4), ("premium", "money", 30_000),
        ("deductible", "money", 20), ("claimed", "money", 2_000_000, 0.4),
        ("paid", "money", 1_500_000, 0.4), ("claims", "int", 40), ("members", "int", 7),
        ("wait_days", "int", 365), ("provider_id", "long", 50_000),
        ("start_date", "date", 7_000), ("end_date", "date", 7_000, 0.7),
        ("last_claim_date", "date", 1_500, 0.4), ("reviewed_at", "time", 10**8, 0.5),
    ]  # fmt: skip
    return [Column(f"{group}_{name}", group, *rest) for name, *rest in specs]


_POLICY: list[Spec] = [
    ("event_time", "event"), ("status", "enum", 8), ("product", "enum", 120),
    ("channel", "enum", 9), ("currency", "enum", 3), ("pay_mode", "enum", 5),
    ("branch", "enum", 900), ("city", "enum", 2_500), ("holder_name", "name", 3_000),
    ("holder_ref", "code", 10**11), ("holder_phone", "code", 10**9, 0.1),
    ("premium", "money", 500_000), ("sum_insured", "money", 400),
    ("commission", "money", 50_000), ("balance", "money", 5_000_000, 0.3),
    ("term_years", "int", 40), ("holder_age", "int", 90), ("risk_score", "int", 1_000),
    ("renewals", "int", 25), ("agent_id", "long", AGENTS), ("customer_id", "long", 10**8),
    ("start_date", "date", 7_000), ("end_date", "date", 14_000),
    ("birth_date", "date", 25_000), ("created_at", "time", 3 * 10**8),
    ("paid_at", "time", 3 * 10**7, 0.2),
]  # fmt: skip

COLUMNS = [
    Column("company", "key", "enum", 36),
    Column("policy_no", "key", "long"),
    *(Column(f"policy_{name}", "policy", *rest) for name, *rest in _POLICY),
    *_cover("care"),
    *_cover("dental"),
]
SCHEMA = pa.schema(pa.field(c.name, TYPES[c.kind][1], c.name not in KEY) for c in COLUMNS)
SQL_COLUMNS = ", ".join(f"{c.name} {TYPES[c.kind][0]}" for c in COLUMNS)


def group_columns(group: str) -> list[str]:
    """A group's column names; the first is its event time."""
    return [c.name for c in COLUMNS if c.group == group]


def files(data: Path, folder: str) -> list[Path]:
    """A folder's files in commit order."""
    return sorted((data / folder).glob("*.parquet"))


def _words(count: int) -> pa.Array:
    """Distinct pronounceable words of 6 or 8 letters."""
    parts = [c + v for c in "bdfgklmnprstvz" for v in "aeiou"]
    numbers = (np.arange(count) * 104_729 + 11) % len(parts) ** 3
    return pa.array(
        "".join(parts[n // len(parts) ** p % len(parts)] for p in range(3)) + "ne" * (n % 2)
        for n in numbers.tolist()
    )


def _skewed(uniform: np.ndarray, size: int) -> np.ndarray:
    return np.asarray(uniform**2 * size, dtype=np.int64)


def _keys(ids: np.ndarray) -> dict[str, pa.Array]:
    """Map key ids to primary keys, the same way in every file."""
    uniform = (ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(11)) / 2**53
    return {
        "company": _words(36).take(_skewed(uniform, 36)),
        "policy_no": pa.array(1_000_000_000 + ids.astype(np.int64) * 7),
    }


def _values(column: Column, rng: np.random.Generator, day: np.ndarray) -> pa.Array:
    count, size, kind = len(day), column.size, column.kind
    arrow_type = TYPES[kind][1]
    if kind == "event":
        return pa.array(START_US + day * DAY_US + rng.integers(0, DAY_US, count), arrow_type)
    numbers = rng.integers(0, size, count)
    if kind == "enum":
        values = _words(size).take(_skewed(rng.random(count), size))
    elif kind == "name":
        words = _words(size)
        second = words.take(rng.integers(0, size, count))
        values = pc.binary_join_element_wise(words.take(numbers), second, " ")
    elif kind == "code":
        values = pc.binary_join_element_wise("REF", pa.array(numbers + size).cast(arrow_type), "-")
    elif kind == "money":
        cents = numbers * (5_000 if size < 1_000 else 1)  # few values means round amounts
        pairs = np.column_stack([cents, np.zeros_like(cents)])
        values = pa.Array.from_buffers(arrow_type, count, [None, pa.py_buffer(pairs)])
    elif kind == "date":
        values = pa.array((20_000 - numbers).astype(np.int32), arrow_type)
    elif kind == "time":
        values = pa.array(START_US - numbers * 1_000_000, arrow_type)
    else:
        values = pa.array(numbers, arrow_type)
    if column.nulls:
        values = pc.if_else(rng.random(count) < column.nulls, pa.scalar(None, arrow_type), values)
    return values


def _rows(
    rng: np.random.Generator, ids: np.ndarray, day: int | np.ndarray, groups: list[str]
) -> pa.Table:
    days = np.broadcast_to(day, len(ids))
    arrays = _keys(ids) | {c.name: _values(c, rng, days) for c in COLUMNS if c.group in groups}
    return pa.table(arrays, schema=pa.schema(SCHEMA.field(name) for name in arrays))


def base_parts(rows: int) -> Iterator[pa.Table]:
    """The rows of `base/`, a file at a time."""
    rng = np.random.default_rng(1)
    for ids in np.array_split(rng.permutation(rows), 8):
        yield _rows(rng, ids, 0, GROUPS)


def stream_parts(group: str, changes: int) -> Iterator[pa.Table]:
    """One source's changes, about two for each key, with event times in no order."""
    rng = np.random.default_rng([5, GROUPS.index(group)])
    for ids in np.array_split(rng.integers(0, changes // 2, changes), 8):
        yield _rows(rng, ids, 0, [group])


def _save(table: pa.Table, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        table, path, compression="zstd", compression_level=1, store_decimal_as_integer=True
    )


def _stitch(data: Path, rows: int) -> None:
    """Per source: 80% first sightings, 10% newer updates, 10% late rows that must lose."""
    size = rows // 20
    repeat = size // 8
    for number, group in enumerate(GROUPS):
        rng = np.random.default_rng([3, number])
        order = rng.permutation(size * 9 // 2)
        seen = 0
        for commit in range(5):
            again = rng.choice(order[:seen], 2 * repeat, replace=False) if commit else order[:0]
            fresh = order[seen : seen + size - len(again)]
            seen += len(fresh)
            day = np.full(size, commit)
            day[: len(again) // 2] = -commit
            mix = rng.permutation(size)
            table = _rows(rng, np.concatenate([again, fresh])[mix], day[mix], [group])
            _save(table, data / "stitch" / f"{commit * 3 + number:02}-{group}.parquet")


def generate(data: Path, rows: int) -> None:
    for part, table in enumerate(base_parts(rows)):
        _save(table, data / "base" / f"{part:02}.parquet")

    rng = np.random.default_rng(2)
    known, size = rows, rows // 40
    for commit in range(20):
        new = np.arange(known, known + size // 5)
        old = rng.choice(known, size - len(new), replace=False)
        known += len(new)
        table = _rows(rng, rng.permutation(np.concatenate([old, new])), commit + 1, GROUPS)
        _save(table, data / "upsert" / f"{commit:02}.parquet")
    _save(pa.table(_keys(rng.choice(known, 200, replace=False))), data / "lookups.parquet")

    _stitch(data, rows)

    rng = np.random.default_rng(4)
    pool = _rows(
        rng, np.concatenate([rng.choice(50_000, 100, replace=False) for _ in range(200)]),
        np.repeat(np.arange(200), 100), GROUPS,
    )  # fmt: skip
    for commit in range(200):
        _save(pool.slice(commit * 100, 100), data / "small" / f"{commit:03}.parquet")

    agents = {"agent_id": np.arange(AGENTS), "region": _words(50).take(rng.integers(0, 50, AGENTS))}
    _save(pa.table(agents), data / "agents.parquet")
    lines = (f"{c.name}\t{TYPES[c.kind][0]}\t{c.group}\n" for c in COLUMNS)
    (data / "schema.tsv").write_text("".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000)
    args = parser.parse_args()
    generate(args.data, args.rows)
