"""One long run with everything on. `scripts/soak.sh` runs it.

A quarter of it has kills, and the rest one process, whose memory is judged. Keys are written again and
again, which would soon mend a lost change, so tables are compared after every few kills and then each minute.
"""

import os
import random
import time

import footprint
import pytest
from comparison import settle
from lake import Lake
from traffic import Traffic
from victim import Victim

MINUTES = float(os.environ.get("TARN_SOAK_MINUTES", 60))
RATE = float(os.environ.get("TARN_SOAK_RATE", 100))
CALM_SHARE = 0.75
# The cache is small, so that it is full before memory is judged.
FLAGS = ["--memory-limit", "2GB", "--cache-size", "8MB"]
TROUBLE = [
    "SELECT name, state, last_error FROM sys.jobs WHERE state IN ('failed', 'stopped', 'finished')",
    "SELECT name, quarantined FROM sys.jobs WHERE quarantined > 0",
    "SELECT * FROM sys.job_tables WHERE paused_because IS NOT NULL",
    # A kill may leave a slot held for a moment, or cut a scheduled run short, which then starts again
    # and skips what it had committed.
    "SELECT * FROM sys.job_log WHERE level <> 'info' AND message NOT LIKE '%replication slot % is active%' "
    "AND message NOT LIKE '%Interrupted, since the server stopped' "
    "AND message NOT LIKE '%an earlier attempt has committed its rows'",
    # A new copy would hide what had been lost.
    "SELECT * FROM sys.job_log WHERE message LIKE 'Copying % again%'",
    "SELECT * FROM sys.job_runs WHERE state IN ('failed', 'skipped')",
    "SELECT * FROM sys.tasks WHERE state = 'failed'",
    "SELECT table_name, problem FROM sys.table_health WHERE problem IS NOT NULL",
]


class Soak:
    def __init__(self, server, lake, seed):
        self.server, self.lake, self.victim = server, lake, Victim(server)
        self.chance, self.traffic = random.Random(seed), Traffic(lake, self.victim, seed, RATE)
        self.waits, self.readings = [], []

    def compare(self):
        with self.traffic.held():
            expected = self.lake.expected()
            try:
                self.waits.append(settle(self.server, expected))
            except AssertionError as error:
                jobs = self.server.sql("SELECT name, state, phase, lag, lag_unit, last_commit FROM sys.jobs")
                error.add_note("\n".join(map(str, jobs)))
                raise
            finally:
                # Either would explain a difference.
                self.traffic.check()
                for query in TROUBLE:
                    assert not (rows := self.server.sql(query)), f"{query} gave {rows}"
        return expected

    def run_with_kills(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            # Later kills of a round meet the recovery from the one before.
            for longest in [15, 4, 1][: self.chance.randint(1, 3)]:
                self.traffic.flow(self.chance.uniform(0.2, 1) * longest)
                self.victim.kill()
                time.sleep(self.chance.uniform(0, 2))
                self.victim.start()
            self.compare()

    def run_calmly(self, seconds):
        deadline = time.monotonic() + seconds
        with (self.server.folder / "footprint.csv").open("w", buffering=1) as file:
            print(*footprint.SLACK, sep=",", file=file)
            while time.monotonic() < deadline:
                self.traffic.flow(1)
                self.readings.append(footprint.measure(self.server.process.pid))
                print(*self.readings[-1].values(), sep=",", file=file)
                if len(self.readings) % 60 == 0:
                    self.compare()

    def check_maintenance(self):
        tasks = dict(
            self.server.sql("SELECT task, count(*) FROM sys.tasks WHERE state = 'succeeded' GROUP BY 1")
        )
        tell("last tasks", ", ".join(f"{count:,} {task}" for task, count in sorted(tasks.items())))
        assert "expire_snapshots" in tasks and any(task.endswith("_compaction") for task in tasks), tasks
        [[files, snapshots]] = self.server.sql("SELECT sum(files), max(snapshots) FROM sys.table_health")
        tell("tables", f"{files:,} live files; at most {snapshots:,} snapshots in one")

    def check_files(self, compared):
        tables = {
            f"{db}.{name}"
            for db, name in self.server.sql("SELECT database_name, table_name FROM sys.table_health")
        }
        for table in tables - compared:
            assert table.endswith("_quarantine"), f"{table} is not compared"
            assert self.server.sql(f"SELECT * FROM {table} LIMIT 3") == []
        self.victim.kill()
        for table in tables:
            self.server.command("check", "-w", self.server.warehouse, table)
        self.victim.start()
        tell("tarn check", f"{len(tables)} tables are sound; nothing is in quarantine")

    def tell_figures(self):
        readers = self.traffic.readers
        answers, cut_off = sum(each.answers for each in readers), sum(each.cut_off for each in readers)
        tell("changes", ", ".join(f"{feed.changes:,} {feed.name}" for feed in self.lake.feeds))
        tell("kills", self.victim.kills)
        tell("queries", f"{answers:,} answered; {cut_off} connections cut by a kill")
        tell("comparisons", f"{len(self.waits)} agreed, each within {max(self.waits, default=0):.1f} s")
        if len(self.readings) >= 3:
            for name, (middle, last, allowed) in footprint.trends(self.readings).items():
                tell(name, f"{middle:.0f} in the middle third, {last:.0f} in the last; {allowed:.0f} allowed")


def tell(label, text):
    print(f"{label:<14}{text}", flush=True)


# ADBC closes a cursor a second time if a kill made the first fail.
@pytest.mark.filterwarnings("ignore:Exception ignored.*Cursor.__del__")
def test_a_long_run_ends_with_the_sources_rows_and_flat_memory(serve, kafka, postgres, mysql, inbox, seed):
    server, lake = serve(*FLAGS), Lake(seed, kafka, postgres, mysql, inbox)
    print(f"\nSeed {seed}: {MINUTES:g} minutes at {RATE:g} changes a second for each source")
    tell("files", server.folder)
    lake.declare(server)
    soak = Soak(server, lake, seed)
    try:
        with soak.traffic:
            soak.run_with_kills(60 * MINUTES * (1 - CALM_SHARE))
            soak.run_calmly(60 * MINUTES * CALM_SHARE)
        expected = soak.compare()
    finally:
        soak.tell_figures()
    assert all(reader.answers for reader in soak.traffic.readers)
    tell(
        "rows", f"{sum(len(rows) for _, rows in expected.values()):,} in {len(expected)} tables, as expected"
    )
    soak.check_maintenance()
    soak.check_files(expected.keys())

    expected = soak.compare()
    settle(server, expected, damaged := lake.damage(server))
    tell("control", f"one row's damage is found in each of {len(damaged)} tables, and in no other")

    if MINUTES * CALM_SHARE < footprint.LEAST_MINUTES:
        needed = footprint.LEAST_MINUTES / CALM_SHARE
        pytest.skip(f"the rows agree, but MEMORY WAS NOT JUDGED: that takes a run of {needed:g} minutes")
    assert not (grown := footprint.growing(soak.readings)), f"{grown} grew: see {server.folder}/footprint.csv"
    tell("memory", "flat, as are handles and threads")
