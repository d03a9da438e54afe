"""The table service."""

import json
import os
import random
import re
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from jobs import ROWS, SUMS, arrive, becomes, feed, files, job, spelt
from server import ENDLESS
from tools import TARN, eventually, installed, java

KEYED = "(id INT PRIMARY KEY, v INT) WITH ('bucket' = '1'{})"
HEALTH = "SELECT {} FROM sys.table_health WHERE table_name = 't'"
TEND_HUGE = "ALTER TABLE huge SET ('tarn.maintenance' = 'reads', 'num-sorted-run.compaction-trigger' = '2')"


def pile_up(server, commits, table="t"):
    server.sql(";".join(f"INSERT INTO {table} VALUES ({n % 3}, {n})" for n in range(commits)))


def plan(server, table="t"):
    return server.dicts(f"CALL sys.maintenance_plan('{table}')")[0]


def waits(server, why, table="t"):
    eventually(lambda: why in (plan(server, table)["waiting"] or ""))


def configured(serve, tmp_path, text, *flags):
    (tmp_path / "tarn.toml").write_text(text)
    return serve(*flags)


def test_tiny_commits_leave_few_files_and_raise_no_alert(server):
    for rule in ["compaction_backlog", "small_files", "expiry_backlog", "snapshots", "failing_maintenance"]:
        server.sql(f"CALL sys.alter_alert_rule('{rule}', every => '1 s')")
    retention = "'snapshot.time-retained' = '1 s', 'tarn.maintenance.reader-grace' = '1 s'"
    server.sql(f"CREATE TABLE t {KEYED.format(', ' + retention)}; CREATE TABLE log (id INT, v INT)")
    for table in ["t", "log"]:
        pile_up(server, 150, table)
    becomes(server, "SELECT count(*) FROM sys.table_health WHERE files < 8 AND score = 100", [[2]])
    becomes(server, HEALTH.format("snapshots"), [[10]])
    eventually(lambda: len(list(Path(server.warehouse).glob("default.db/t/bucket-0/*"))) < 30)
    assert server.sql(ROWS) == [[0, 147], [1, 148], [2, 149]]
    assert server.sql("SELECT count(*), count(DISTINCT v) FROM log") == [[150, 150]]
    task = server.dicts("SELECT * FROM sys.tasks WHERE task = 'minor_compaction' ORDER BY id")[0]
    assert (task["state"], task["attempts"], task["queue"]) == ("succeeded", 1, "default")
    assert task["bytes_read"] > task["bytes_written"] > 0 and "files became 1" in task["log"]
    assert server.get("tasks", state="failed") == {"tasks": []}
    assert server.get("alerts") == {"alerts": []}
    assert "warning" not in server.log.read_text()


def test_tags_consumers_manifests_and_orphans_go_when_they_are_due(server):
    options = {
        "manifest.merge-min-count": "1000",
        "snapshot.time-retained": "1 s",
        "consumer.expiration-time": "1 h",
    }
    server.sql(f"CREATE TABLE t (id INT, v INT) WITH {spelt(options)}; INSERT INTO t VALUES (9, 9)")
    server.sql("CALL sys.reset_consumer('t', 'gone', 1); CALL sys.reset_consumer('t', 'slow', 1)")
    server.sql("CALL sys.create_tag('t', 'kept')")
    pile_up(server, 70)
    folder, long_ago = Path(server.warehouse, "default.db/t"), (time.time() - 7200,) * 2
    old, young = (folder / f"bucket-0/data-{name}-0.parquet" for name in ["old", "young"])
    old.touch()
    young.touch()
    for path in [old, folder / "consumer/consumer-gone"]:
        os.utime(path, long_ago)
    # A search for orphans is due once the table is as old as one must be.
    stamp = next(folder.glob("schema/schema-0"))
    stamp.write_text(json.dumps(json.loads(stamp.read_text()) | {"timeMillis": int(long_ago[0] * 1000)}))
    server.kill()
    server.start()
    server.sql("CALL sys.create_tag('t', 'brief', time_retained => '1 s')")
    server.sql("ALTER TABLE t SET ('manifest.merge-min-count' = '30', 'tarn.maintenance.orphan-age' = '1 h')")
    done = (
        "SELECT DISTINCT task FROM sys.tasks WHERE state = 'succeeded' AND task NOT LIKE '%small%' ORDER BY 1"
    )
    eventually(lambda: {"expire_tags", "remove_orphan_files"} <= {task for [task] in server.sql(done)})
    becomes(server, HEALTH.format("manifests < 30"), [[True]])
    assert server.sql("SELECT tag_name FROM `t$tags`") == [["kept"]]
    assert (old.exists(), young.exists()) == (False, True)
    assert server.sql("SELECT min(snapshot_id) FROM `t$snapshots`") == [[1]]
    server.sql("CALL sys.reset_consumer('t', 'slow', 40)")
    becomes(server, "SELECT min(snapshot_id) FROM `t$snapshots`", [[40]])
    assert server.sql("SELECT consumer_id FROM `t$consumers`") == [["slow"]]
    assert server.sql("SELECT count(*) FROM t UNION ALL SELECT v FROM t VERSION AS OF 'kept' ORDER BY 1") == [
        [9],
        [71],
    ]


def test_the_manuals_statements_run_as_written(serve, receiver):
    receiver.answer = {"errcode": 0}
    server = serve(variables={"ROBOT_URL": receiver.url, "ROBOT_SECRET": "secret"})
    server.sql("CREATE DATABASE dw; CREATE DATABASE archive; CREATE TABLE dw.policy (id INT PRIMARY KEY)")
    for page in ["maintenance", "monitoring"]:
        text = (Path(__file__).parents[2] / f"docs/{page}.md").read_text()
        examples = re.findall(r"```sql\n(.*?)```", text, re.DOTALL)
        assert len(examples) > 1
        for example in examples:
            if example.startswith("CALL sys.cancel_task"):
                for call in example.splitlines():
                    assert "there is no task 7" in server.refusal(call, 404)
                continue
            # Each silence has an id of its own.
            script, _, rest = example.partition("CALL sys.unsilence_alert(")
            server.sql(script)
            if rest:
                [[silence]] = server.sql("SELECT id FROM sys.alert_silences")
                server.sql(f"CALL sys.unsilence_alert({silence})")


def test_eight_writers_lose_nothing_to_compaction_and_clustering(server):
    server.sql(f"CREATE TABLE t {SUMS}")
    server.sql("CREATE TABLE log (id INT, n INT) WITH ('clustering.columns' = 'n')")
    # Every file counts as large here, so it is clustered and not merged.
    server.sql(
        "CREATE TABLE large (id INT, n INT) WITH ('clustering.columns' = 'n', 'target-file-size' = '256 b')"
    )

    def write(writer):
        for n in range(50):
            server.sql(f"INSERT INTO t VALUES ({n}, 1)")
            server.sql(";".join(f"INSERT INTO {name} VALUES ({writer}, {n})" for name in ("log", "large")))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(8)))
    assert server.sql(ROWS) == [[n, 8] for n in range(50)]
    done = (
        "SELECT DISTINCT task FROM sys.tasks WHERE snapshot_id > 0 AND task <> 'merge_manifests' ORDER BY 1"
    )
    becomes(server, done, [["cluster"], ["merge_small_files"], ["minor_compaction"]])
    health = "SELECT {} FROM sys.table_health WHERE table_name = '{}'"
    becomes(server, health.format("unclustered_bytes < bytes", "log"), [[True]])
    becomes(server, health.format("unclustered_bytes", "large"), [[0]])
    for name in ("log", "large"):
        assert server.sql(f"SELECT count(*), count(DISTINCT id * 50 + n) FROM {name}") == [[400, 400]]


def test_the_plan_says_why_a_table_waits_and_each_level_of_policy_counts(serve, tmp_path):
    hour = (time.gmtime().tm_hour + 3) % 24
    window = f'[serve.table-defaults]\n"tarn.maintenance.window" = "{hour:02}:00-{hour + 1:02}:00"'
    server = configured(serve, tmp_path, window + "\n[serve.queues.held]\ntasks = 0")
    server.sql("CREATE TABLE t " + KEYED.format(", 'write-only' = 'true'"))
    pile_up(server, 3)
    assert "3 sorted runs, and they are merged at 8" in plan(server)["reason"]
    server.sql("SELECT * FROM t;" * 11)
    assert server.sql(HEALTH.format("recent_scans")) == [[11]]
    pile_up(server, 7)
    waits(server, f"outside the table's window, {hour:02}:00")
    assert (plan(server)["task"], plan(server)["files"]) == ("minor_compaction", 10)
    server.sql(
        "ALTER DATABASE default SET ('tarn.maintenance.window' = 'always', 'tarn.maintenance.queue' = 'x')"
    )
    waits(server, "no queue 'x'")
    server.sql("ALTER TABLE t SET ('tarn.maintenance.queue' = 'held')")
    waits(server, "at its quota of 0")
    assert "only a server runs tasks" in server.beside("CALL sys.maintenance_plan('t')").stdout
    server.sql("ALTER TABLE t SET ('tarn.maintenance' = 'off')")
    assert plan(server)["reason"] == "'tarn.maintenance' is off"
    becomes(server, "SELECT count(*) FROM sys.tasks", [[0]])
    assert server.sql("CALL sys.maintain('default.*')") == []
    assert server.sql(HEALTH.format("sorted_runs, policy")) == [[10, "off"]]
    server.sql("ALTER DATABASE default RESET ('tarn.maintenance.queue')")
    server.sql("ALTER TABLE t RESET ('tarn.maintenance', 'tarn.maintenance.queue')")
    becomes(server, HEALTH.format("sorted_runs, policy, score"), [[1, "balance", 100]])
    assert "cannot be 'night'" in server.refusal(
        "ALTER DATABASE default SET ('tarn.maintenance.window' = 'night')"
    )
    assert "balance" in server.command("serve", "--maintenance", "fast", code=2).stderr


def test_a_command_is_retried_survives_a_crash_and_gets_names_as_they_are(serve, tmp_path):
    """The command is Tarn's own command line, where `spark-sql` would stand."""
    script = """if True:
        import os, subprocess, sys, time
        print("asked for", sys.argv[1], flush=True)
        mode = open("mode").read()
        while mode == "hang" and open("mode").read() == "hang":
            open("hanging", "w").close()
            time.sleep(0.05)
        sys.exit(3 if mode != "work" else subprocess.call(sys.argv[2:]))"""
    command = [sys.executable, "-c", script, "{table}", str(TARN), "sql", "-w", "{warehouse}", "-c", "{sql}"]
    (tmp_path / "mode").write_text("fail")
    server = configured(serve, tmp_path, f"[serve.queues.spark]\ncommand = {json.dumps(command)}")
    name = "it's {task}; x"
    server.sql(f"CREATE TABLE `{name}` " + KEYED.format(", 'tarn.maintenance.queue' = 'spark'"))
    pile_up(server, 8, f"`{name}`")
    becomes(server, "SELECT state, error LIKE '%exit status: 3' FROM sys.tasks", [["retrying", True]])
    (tmp_path / "mode").write_text("hang")
    eventually((tmp_path / "hanging").exists)
    # An attempt is shown, and may begin, before it is stored.
    [[attempt]] = server.sql("SELECT attempts FROM sys.tasks WHERE state = 'running'")
    stored = "SELECT 1 FROM tarn_records WHERE kind = 'task' AND json_extract(record, '$.attempts') = ?"
    with closing(sqlite3.connect(f"{server.warehouse}/_tarn/metadata.db")) as store:
        eventually(lambda: store.execute(stored, [attempt]).fetchall())
    server.kill()
    (tmp_path / "mode").write_text("work")
    becomes(
        server.start(),
        "SELECT id, state, attempts >= 3, queue FROM sys.tasks",
        [[1, "succeeded", True, "spark"]],
    )
    [task] = server.get("tasks")["tasks"]
    assert f"| asked for {name}" in task["log"] and "interrupted" in task["log"] and task["bytes_written"] > 0
    assert server.sql(f"SELECT count(*) FROM `{name}$files`") == [[1]]


def load_huge(server):
    """Three runs of 20 MB, which nothing merges until `TEND_HUGE`."""
    huge = Path(server.folder / "huge.csv")
    huge.write_text("id,v\n" + "".join(f"{n},{os.urandom(2000).hex()}\n" for n in range(5000)))
    options = "'bucket' = '1', 'write-only' = 'true', 'file.compression' = 'none'"
    server.sql(
        f"CREATE TABLE huge (id INT PRIMARY KEY, v STRING) WITH ({options}, 'tarn.maintenance' = 'off')"
    )
    server.sql(f"INSERT INTO huge SELECT * FROM '{huge}';" * 3)


def test_a_heavy_task_gives_way_to_queries(serve):
    server = serve(variables={"RAYON_NUM_THREADS": "1"})
    load_huge(server)
    state = "SELECT state FROM sys.tasks WHERE table_name = 'huge'"
    with ThreadPoolExecutor() as pool:
        for _ in range(2):
            pool.submit(server.refusal, ENDLESS, 409)
        queries = server.running(2)
        try:
            # The load is an average over some seconds.
            time.sleep(6)
            server.sql(TEND_HUGE)
            waits(server, "queries and ingestion are using the cores", "huge")
            assert server.sql(state) == [["queued"]]
        finally:
            for query in queries:
                server.sql(f"CALL sys.cancel_query({query['id']})")
    becomes(server, state, [["succeeded"]])


def test_a_huge_rewrite_keeps_no_small_table_waiting(serve):
    server = serve("--maintenance-io", "1MB")
    load_huge(server)
    names = [f"t{n}" for n in range(50)]
    server.sql("CREATE DATABASE small WITH ('tarn.maintenance' = 'off')")
    eager = ", 'write-only' = 'true', 'num-sorted-run.compaction-trigger' = '2'"
    for name in names:
        server.sql(f"CREATE TABLE small.{name} {KEYED.format(eager)}")
        pile_up(server, 3, f"small.{name}")
    server.sql(TEND_HUGE)
    state = "SELECT state FROM sys.tasks WHERE table_name = 'huge'"
    becomes(server, state, [["running"]])
    server.sql("ALTER DATABASE small RESET ('tarn.maintenance')")
    becomes(
        server, "SELECT count(*) FROM sys.tasks WHERE database_name = 'small' AND snapshot_id > 0", [[50]]
    )
    assert server.sql(state) == [["running"]]
    server.process.terminate()
    assert server.process.wait() == 0
    assert len(list(Path(server.warehouse).glob("default.db/huge/bucket-0/*"))) == 3


def test_buckets_grow_under_a_running_job(server, inbox, seed):
    feed(server, "id INT, n BIGINT", files(inbox), SUMS.replace("WITH (", "WITH ('bucket' = '2', "))
    sums, chance = dict.fromkeys(range(10_000), 1), random.Random(seed)
    arrive(inbox, "all", *({"id": id, "n": 1} for id in sums))
    becomes(server, "SELECT count(*) FROM t", [[10_000]])
    buckets, after = "SELECT count(DISTINCT bucket) FROM `t$files`", 0
    for round in range(1000):
        changes = [{"id": id, "n": round} for id in chance.sample(range(10_000), 200)]
        arrive(inbox, f"f{round}", *changes)
        sums |= {row["id"]: sums[row["id"]] + round for row in changes}
        server.sql("INSERT INTO t VALUES (0, 1)")
        sums[0] += 1
        if round == 3:
            server.sql("ALTER TABLE t SET ('tarn.maintenance.bucket-size' = '1 kb')")
        if (after := after + (server.sql(buckets) == [[8]])) == 5:
            break
    becomes(server, ROWS, [list(pair) for pair in sums.items()])
    assert server.sql(buckets) == [[8]]
    assert server.sql("SELECT n FROM t WHERE id = 77") == [[sums[77]]]
    assert job(server, state="running")["restarts"] == 0


def test_writers_are_slowed_only_when_far_behind_and_say_so(serve, tmp_path):
    server = configured(serve, tmp_path, "[serve.queues.default]\ntasks = 0")
    server.sql("CREATE TABLE t " + KEYED.format(", 'num-sorted-run.stop-trigger' = '12'"))

    def warnings():
        return server.call("POST", "sql", json={"sql": "INSERT INTO t VALUES (1, 1)"}).json().get("warnings")

    assert not any(warnings() for _ in range(11))
    assert "was slowed" in eventually(warnings)[0]
    assert "writers are slowed" in server.log.read_text()
    assert server.sql("SELECT value > 0 FROM sys.metrics WHERE name LIKE '%slowed%'") == [[True]]


def test_a_table_that_another_engine_neglected_raises_an_alert_and_is_mended(server, receiver):
    commits = int(os.environ.get("TARN_NEGLECTED_COMMITS", 600))
    server.sql(f"CALL sys.create_alert_channel('ops', 'webhook', '{receiver.url}')")
    server.sql("CALL sys.alter_alert_rule('compaction_backlog', every => '1 s')")
    server.kill()
    java(installed("java-paimon.sh", "2.1.0"), "Neglect.java", server.warehouse, str(commits))
    digest = "SELECT count(*), sum(id), sum(v) FROM t"
    expected = [[100, sum(range(100)), sum(range(commits - 100, commits))]]
    server.start()
    while len(receiver.posts) < 2 or server.sql(HEALTH.format("score")) != [[100]]:
        assert server.sql(digest) == expected
    assert [(post.json["state"], post.json["rule"], post.json["labels"]) for post in receiver.posts][0] == (
        "firing",
        "compaction_backlog",
        {"table": "default.t"},
    )
    becomes(server, "SELECT DISTINCT state FROM sys.alerts", [["resolved"]])
    becomes(server, HEALTH.format("sorted_runs, snapshots"), [[1, 10]])
    assert server.sql(digest) == expected
