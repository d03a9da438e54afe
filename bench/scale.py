"""Copies of the policies, loaded and queried through the command line under a memory limit.

Usage: python scale.py WORK_DIR --tarn PATH [--copies N] [--rows N] [--steps load scan ...]
Appends to WORK_DIR/results.jsonl. The table stays, so later steps can run without a new load.
"""

import argparse
import shutil
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

import oracle
from measure import Figures, disk_mb
from oracle import quoted
from peer import paimon_ddl, paimon_options
from results import Log, Results, verdict
from steps import positive
from tarn_cli import Cli, add_tarn_argument, as_answer
from workload import COLUMNS, TYPES, files

STEPS = "load upsert scan compact column point join".split()
# A number that takes a column's values to compute, and that both engines write alike.
SUMMED = {
    "STRING": "length({})",
    "DATE": "CAST(extract(day FROM {}) AS BIGINT)",
    "TIMESTAMP(6)": "CAST(extract(minute FROM {}) AS BIGINT)",
}
POINT_CHECKED = [c.name for c in COLUMNS if c.kind not in ("time", "event")]
WRITE_CHECKED = ["policy_no", "policy_premium", "policy_holder_name", "dental_claims"]


def sums_sql(names: list[str]) -> str:
    sums = ", ".join(
        f"sum({SUMMED.get(TYPES[c.kind][0], '{}').format(c.name)}) AS {c.name}"
        for c in COLUMNS
        if c.name in names
    )
    return f"SELECT count(*) AS n, {sums} FROM policies"


QUERIES = {
    "scan": sums_sql([column.name for column in COLUMNS]),
    "column": oracle.GROUP_SQL,
    "join": oracle.JOIN_SQL,
}


@dataclass(frozen=True)
class Scale:
    cli: Cli
    data: Path
    copies: int
    rows: int  # of one copy

    @property
    def stride(self) -> int:
        """Policy numbers step by 7, and upserts add a tenth more keys, so copies never overlap."""
        return self.rows * 10

    @property
    def upserted(self) -> Path:
        """Exists once the table holds the upserts."""
        return self.cli.warehouse.with_name("upserted")

    def columns(self) -> str:
        shifted = f"policy_no + copy_no * {self.stride} AS policy_no"
        return ", ".join(shifted if c.name == "policy_no" else c.name for c in COLUMNS)

    def insert_sql(self, name: str, paths: list[Path]) -> str:
        """Links in `copy_no=N` folders make each copy cost its own reading of the Parquet files."""
        links = self.cli.warehouse.with_name("links") / name
        shutil.rmtree(links, ignore_errors=True)
        for copy in range(self.copies):
            folder = links / f"copy_no={copy}"
            folder.mkdir(parents=True)
            for path in paths:
                (folder / path.name).symlink_to(path)
        return f"INSERT INTO policies SELECT {self.columns()} FROM {quoted(links)}"

    def expected(self, sql: str) -> oracle.Answer:
        one = quoted(self.data / "base" / "*.parquet")
        if self.upserted.exists():
            one = oracle.newest(self.data, ["base/*.parquet", "upsert/*.parquet"])
        with oracle.connect() as db:
            db.execute(f"CREATE VIEW agents AS FROM {quoted(self.data / 'agents.parquet')}")
            db.execute(f"""CREATE VIEW policies AS
                SELECT {self.columns()} FROM {one}, range({self.copies}) copies(copy_no)""")
            return oracle.answer(db.sql(sql).to_arrow_table())

    def write(self, step: str) -> Figures:
        if step == "load":
            shutil.rmtree(self.cli.warehouse.parent, ignore_errors=True)
            agents = f"CREATE TABLE agents AS SELECT * FROM {quoted(self.data / 'agents.parquet')}"
            self.cli.sql(paimon_ddl(paimon_options(stitched=False)), agents)
            _, figures = self.cli.sql(self.insert_sql("base", files(self.data, "base")))
        elif step == "upsert":
            paths = files(self.data, "upsert")
            _, figures = self.cli.sql(*(self.insert_sql(path.stem, [path]) for path in paths))
            self.upserted.touch()
        else:
            _, figures = self.cli.sql("CALL sys.compact(table => 'default.policies')")
        figures |= {"files": self.cli.count("policies$files")}
        figures |= {"disk_mb": disk_mb(self.cli.warehouse)}
        check = sums_sql(WRITE_CHECKED)
        return figures | verdict(self.cli.answer(check), self.expected(check))

    def point(self) -> Figures:
        """One full row of the last copy."""
        key = pq.read_table(files(self.data, "base")[0], columns=["company", "policy_no"])
        company, policy_no = (column[0].as_py() for column in key.columns)
        sql = oracle.lookup_sql(company, policy_no + (self.copies - 1) * self.stride)
        rows, figures = self.cli.sql(sql)
        got = as_answer([{name: row[name] for name in POINT_CHECKED} for row in rows])
        want = self.expected(f"SELECT {', '.join(POINT_CHECKED)} FROM ({sql})")
        return figures | verdict(got, want)

    def run(self, step: str) -> Figures:
        if step == "point":
            figures = self.point()
        elif step in QUERIES:
            rows, figures = self.cli.sql(QUERIES[step])
            figures |= verdict(as_answer(rows), self.expected(QUERIES[step]))
        else:
            figures = self.write(step)
        inputs = files(self.data, "upsert" if step == "upsert" else "base")
        handled = self.copies * sum(pq.read_metadata(path).num_rows for path in inputs)
        return figures | {"ns_per_row": round(figures["wall_s"] / handled * 1e9, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    add_tarn_argument(parser)
    parser.add_argument("--copies", type=positive, default=1)
    parser.add_argument("--rows", type=positive, default=2_000_000, help="rows of one copy")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--memory-limit", default="1GB")
    parser.add_argument("--timeout", type=positive, default=7_200, help="seconds per step")
    args = parser.parse_args()
    results = Results(args.work.resolve(), args.rows, "tarn")
    results.require_data()
    warehouse = results.tables(f"scale-{args.copies}x") / "warehouse"
    cli = Cli(args.tarn, warehouse, args.memory_limit, args.timeout)
    scale, log = Scale(cli, results.data, args.copies, args.rows), Log(results.work)

    total = args.rows * args.copies
    for step in args.steps:
        with log.attempt("tarn", total, f"scale-{step}"):
            log.add("tarn", total, f"scale-{step}", {"copies": args.copies} | scale.run(step))
    log.finish()


if __name__ == "__main__":
    main()
