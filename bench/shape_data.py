"""The tables of shapes.py: their definitions, their input and their right contents."""

from dataclasses import dataclass
from pathlib import Path

import oracle
from oracle import quoted
from peer import paimon_options, table_ddl

UPSERTS = 3

# Column -> its type and its value. `k` numbers a row's key, and `n` the row among all commits.
Columns = dict[str, tuple[str, str]]
ID: Columns = {"id": ("BIGINT", "k")}
VERSION: Columns = {"version": ("BIGINT", "n")}
VALUES: Columns = VERSION | {
    "quantity": ("INT", "hash(n, 1) % 1000"),
    "amount": ("DECIMAL(18,2)", "hash(n, 2) % 10000000 * 0.01"),
    "day": ("DATE", "DATE '2020-01-01' + (hash(n, 3) % 2000)::INT"),
    "status": ("STRING", "'status-' || hash(n, 4) % 12"),
    "note": ("STRING", "md5(n::VARCHAR)[:20]"),
}
TEXT_ID: Columns = {"id": ("STRING", "sha256(k::VARCHAR) || md5(k::VARCHAR)")}
PART: Columns = {"part": ("INT", "k % 1000")}


@dataclass(frozen=True)
class Shape:
    key: Columns
    values: Columns
    buckets: int = 4
    partition: str = ""
    hot_percent: int = 0  # of every commit's rows, which all have one key
    scale: int = 1  # times the rows, where a run would be too short to time

    def ddl(self, extra_options: dict[str, str]) -> str:
        columns = ", ".join(
            f"{name} {kind}" for name, (kind, _) in (self.key | self.values).items()
        )
        options = paimon_options(stitched=False) | {"bucket": str(self.buckets)} | extra_options
        key = f"PRIMARY KEY ({', '.join(self.key)})"
        return table_ddl("policies", f"{columns}, {key}", options, self.partition)

    def write_commits(self, folder: Path, rows: int) -> list[Path]:
        """A shuffled load, then upserts of a tenth as many rows each, 80% to loaded keys."""
        columns = ", ".join(
            f"({value})::{kind} AS {name}"
            for name, (kind, value) in (self.key | self.values).items()
        )
        paths = [folder / f"{commit}.parquet" for commit in range(1 + UPSERTS)]
        with oracle.connect() as db:
            for commit, path in enumerate(paths):
                keys, count = (rows * 5 // 4, rows // 10) if commit else (rows, rows)
                place = f"row_number() OVER (ORDER BY hash(range * {len(paths)} + {commit}))"
                picked = f"""SELECT range AS key, {commit * rows} + {place} AS n
                    FROM range({keys}) ORDER BY n LIMIT {count}"""
                numbered = f"SELECT n, if(hash(n) % 100 < {self.hot_percent}, 0, key) AS k"
                made = f"SELECT {columns} FROM ({numbered} FROM ({picked})) ORDER BY n"
                db.execute(f"COPY ({made}) TO {quoted(path)}")
        return paths

    def expected(self, commits: list[Path]) -> oracle.Answer:
        """`version` rises in the order of writing, but the tables do not order by it."""
        merged = f"""(FROM read_parquet([{", ".join(map(quoted, commits))}]) QUALIFY
            row_number() OVER (PARTITION BY {", ".join(self.key)} ORDER BY version DESC) = 1)"""
        with oracle.connect() as db:
            return oracle.fingerprint(db, merged)


SHAPES = {
    "narrow": Shape(ID, VERSION, scale=4),
    "text-keys": Shape(TEXT_ID, VALUES),
    "hot-key": Shape(ID, VALUES, hot_percent=50),
    "one-bucket": Shape(ID, VALUES, buckets=1),
    "partitions": Shape(PART | ID, VALUES, buckets=1, partition="part"),
}
