"""Continuous upserts to many tables, with queries, while the table service keeps them in shape.

Usage: python upkeep.py WORK_DIR --tarn PATH [--minutes N] [--off-minutes N] [--steps on off ...]
Appends to WORK_DIR/results.jsonl, and draws WORK_DIR/upkeep.svg.
"""

import argparse
import itertools
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import servers
import time_chart
import upkeep_data as data
from measure import Failed, Figures
from results import Log, verdict
from run_java import compile_into
from steps import positive, scratch_folder
from tarn_cli import add_tarn_argument

STEPS = "on off never java tiny".split()
TABLES, WRITERS, COMMIT_EVERY_S, QUERY_EVERY_S = 50, 10, 2, 0.25
# By default snapshots are kept for longer than a run. These tables show their expiry.
BRIEF = range(1, TABLES, 2)
QUERIES = {
    "scan": "SELECT status, count(*), sum(amount) FROM {table} GROUP BY status",
    "lookup": "SELECT amount, note FROM {table} WHERE id = {key}",
}


class Client(servers.Client):
    def totals(self, metric: str, labels: str = "") -> list[float]:
        """Of the tables on defaults, and of those with brief retention."""
        totals, pattern = [0.0, 0.0], rf'(?m)^{metric}{{{labels}table="default.t(\d+)"}} (\S+)$'
        for table, value in re.findall(pattern, self.call("/metrics").decode()):
            totals[int(table) in BRIEF] += float(value)
        return totals


@dataclass
class Run:
    server: servers.Server
    warehouse: Path
    minutes: int
    started: float = field(default_factory=time.monotonic)
    # By what was timed: the minute in which it was due, and its milliseconds.
    times: dict[str, list[tuple[int, float]]] = field(default_factory=dict)

    @property
    def commits(self) -> int:
        return self.minutes * 60 // COMMIT_EVERY_S

    def wait_until(self, second: float) -> None:
        time.sleep(max(0, self.started + second - time.monotonic()))

    def note(self, what: str, second: float, began: float) -> None:
        took = 1000 * (time.monotonic() - began)
        self.times.setdefault(what, []).append((int(second // 60), took))

    def percentile(self, what: str, rank: int, minutes: range) -> float:
        millis = [took for minute, took in self.times[what] if minute in minutes]
        return round(float(np.percentile(millis, rank)), 2)

    def write(self, writer: int) -> None:
        """A commit is timed from when it was due, so one that holds up the next counts twice."""
        with closing(Client(self.server)) as client:
            for commit in range(1, self.commits + 1):
                lines = data.json_lines(commit)
                for table in range(writer, TABLES, WRITERS):
                    self.wait_until(
                        due := COMMIT_EVERY_S * (commit - 1 + (table + 1) / (TABLES + 1))
                    )
                    client.call(f"/api/v1/tables/default/t{table}/rows", lines)
                    self.note("commit", due, self.started + due)

    def read(self) -> None:
        """Each query also runs on the table's twin, which is fully compacted and as seldom read."""
        chance = np.random.default_rng(1)
        with closing(Client(self.server)) as client:
            for turn in range(int(self.minutes * 60 / QUERY_EVERY_S)):
                self.wait_until(due := QUERY_EVERY_S * (turn + chance.random() / 2))
                table, key = chance.integers(TABLES), chance.integers(data.ROWS)
                pair = [("", f"t{table}"), ("_compacted", f"c{table}")][:: 1 if turn % 2 else -1]
                for (name, sql), (suffix, source) in itertools.product(QUERIES.items(), pair):
                    began = time.monotonic()
                    if not client.sql(sql.format(table=source, key=key)):
                        raise Failed(f"{name} gave no rows")
                    self.note(name + suffix, due, began)

    def watch(self) -> list[Figures]:
        """Counts are for a table, and disk is that of one of each kind."""
        samples, half = [], TABLES / 2
        for minute in range(1, self.minutes + 1):
            self.wait_until(60 * minute)
            with closing(Client(self.server)) as client:
                files, snapshots = map(client.totals, ["tarn_table_files", "tarn_table_snapshots"])
            disk = [data.disk_mb(self.warehouse / f"default.db/t{table}") for table in (0, 1)]
            samples.append(
                {
                    "files": sum(files) / TABLES,
                    "snapshots": snapshots[0] / half,
                    "snapshots_brief": snapshots[1] / half,
                    "disk_mb": disk[0],
                    "disk_brief_mb": disk[1],
                    "memory_mb": self.server.memory_mb("VmRSS"),
                }
            )
        return samples


def prepare(client: Client, scratch: Path, options: list[str]) -> None:
    (base := scratch / "base.csv").write_text(data.HEADER + data.csv_lines(0))
    for kind, table in itertools.product("tc", range(TABLES)):
        name = f"{kind}{table}"
        own = options + ["'snapshot.time-retained' = '5 min'"] * (table in BRIEF)
        client.sql(
            f"CREATE TABLE {name} ({data.COLUMNS})" + f" WITH ({', '.join(own)})" * bool(own)
        )
        client.sql(f"INSERT INTO {name} SELECT * FROM '{base}'; CALL sys.compact('{name}')")


def measure(binary: Path, scratch: Path, step: str, minutes: int) -> Figures:
    """With the service off, writers compact and expire; in `never`, nobody does."""
    flags, warehouse = ["--maintenance", "off"] * (step != "on"), scratch / "warehouse"
    with servers.tarn(binary, warehouse, *flags) as server, closing(Client(server)) as client:

        def written_mb() -> list[float]:
            kinds = (f'kind="{kind}",' for kind in ("append", "compact"))
            return [
                sum(client.totals("tarn_written_bytes_total", kind)) / TABLES / 1e6
                for kind in kinds
            ]

        prepare(client, scratch, ["'write-only' = 'true'"] * (step == "never"))
        servers.run("sync")
        before, cpu_s, run = written_mb(), server.cpu_s(), Run(server, warehouse, minutes)
        with ThreadPoolExecutor(WRITERS + 1) as pool:
            work = [pool.submit(run.read), *(pool.submit(run.write, n) for n in range(WRITERS))]
            samples = run.watch()
            for part in work:
                part.result()
        figures: Figures = {
            "minutes": minutes,
            "cores": round((server.cpu_s() - cpu_s) / 60 / minutes, 2),
        }
        for what, rank in itertools.product(run.times, (50, 99)):
            figures[f"{what}_p{rank}_ms"] = run.percentile(what, rank, range(minutes))
            for minute, sample in enumerate(samples):
                sample[f"{what}_p{rank}_ms"] = run.percentile(what, rank, range(minute, minute + 1))
        figures |= amplification(
            *(now - then for now, then in zip(written_mb(), before, strict=True))
        )
        figures["alerts"] = len(client.sql("SELECT id FROM sys.alerts"))
        figures["failed_tasks"] = len(
            client.sql("SELECT id FROM sys.tasks WHERE error IS NOT NULL")
        )
        got = [client.sql(data.DIGEST.format(table=f"t{table}"))[0] for table in range(TABLES)]
        return figures | verdict(got, [data.digest(run.commits)] * TABLES) | {"samples": samples}


def amplification(appended_mb: float, compacted_mb: float) -> Figures:
    return {
        "appended_mb": round(appended_mb, 1),
        "compacted_mb": round(compacted_mb, 1),
        "amplification": round(1 + compacted_mb / appended_mb, 2),
    }


def in_java(work: Path, scratch: Path, minutes: int) -> Figures:
    """The commits of one table, without the pauses."""
    commits = minutes * 60 // COMMIT_EVERY_S
    (rows := scratch / "commits.csv").write_text("".join(map(data.csv_lines, range(commits + 1))))
    command = ["java", "-cp", compile_into(work / "classes"), "Amplification"]
    appended, compacted, *digest = servers.run(*command, rows, scratch / "java").split()
    figures = amplification(int(appended) / 1e6, int(compacted) / 1e6)
    return {"minutes": minutes} | figures | verdict([digest], [data.digest(commits)])


def tiny_commits(binary: Path, scratch: Path) -> Figures:
    """Of one row each, as fast as one client can."""
    with servers.tarn(binary, scratch) as server, closing(Client(server)) as client:
        client.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
        millis = []
        for n in range(10_000):
            began = time.monotonic()
            client.sql(f"INSERT INTO t VALUES ({n % 1000}, {n})")
            millis.append(1000 * (time.monotonic() - began))
        first, *_, last = np.median(np.reshape(millis, (10, -1)), axis=1).round(2).tolist()
        counts = ["files", "manifests", "snapshots"]
        [health] = client.sql(f"SELECT {', '.join(counts)} FROM sys.table_health")
        figures: Figures = {"first_p50_ms": first, "last_p50_ms": last}
        figures |= dict(zip(counts, map(int, health), strict=True))
        figures["alerts"] = len(client.sql("SELECT id FROM sys.alerts"))
        want = [["1000", str(sum(range(9000, 10_000)))]]
        return figures | verdict(client.sql("SELECT count(*), sum(n) FROM t"), want)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    add_tarn_argument(parser)
    parser.add_argument("--minutes", type=positive, default=30)
    parser.add_argument("--off-minutes", type=positive, help="of off and never [default: the same]")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    args = parser.parse_args()
    log = Log(work := args.work.resolve())
    for step in args.steps:
        peer, name = ("java", "upkeep") if step == "java" else ("tarn", f"upkeep-{step}")
        minutes = args.minutes if step in ("on", "java") else args.off_minutes or args.minutes
        with scratch_folder(work) as scratch, log.attempt(peer, data.ROWS, name):
            if step == "java":
                figures = in_java(work, scratch, minutes)
            elif step == "tiny":
                figures = tiny_commits(args.tarn, scratch)
            else:
                figures = measure(args.tarn, scratch, step, minutes)
            log.add(peer, data.ROWS, name, figures)
            if step == "on":
                (work / "upkeep.svg").write_text(time_chart.svg(figures["samples"]))
    log.finish()


if __name__ == "__main__":
    main()
