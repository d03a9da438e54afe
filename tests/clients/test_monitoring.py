"""Metrics, logs, and alert rules."""

import json
import subprocess
import time

from alerts import call, firing, resolves, watch
from jobs import arrive, becomes, feed, files, job
from tools import eventually, tool


def test_metrics_pass_promtool_and_count_what_happened(serve, inbox):
    server = serve("--log-format", "json", "--log-level", "debug")
    feed(server, "id INT PRIMARY KEY", files(inbox))
    arrive(inbox, "a", {"id": 1}, {"id": 2})
    job(server, applied=2)
    server.sql('CREATE TABLE `a"b` (n INT);' + 'INSERT INTO `a"b` VALUES (1);' * 8)
    becomes(server, "SELECT state FROM sys.tasks", [["succeeded"]])
    for path in ["tables/default/x", "tables/default/y", "/nowhere"]:
        server.call("GET", path, 404)
    server.connect().execute("SELECT * FROM t WHERE id = 1")
    files_of = "SELECT value FROM sys.metrics WHERE name = 'tarn_table_files'"
    becomes(server, f"{files_of} AND labels LIKE '%default.a%'", [[1]])
    text = server.call("GET", "/metrics").text
    checked = subprocess.run(
        [tool("prometheus") / "usr/bin/promtool", "check", "metrics"],
        input=text,
        text=True,
        capture_output=True,
    )
    assert checked.returncode == 0, checked.stderr
    for line in [
        'tarn_http_requests_total{method="GET",route="/api/v1/tables/{database}/{table}",status="404"} 2',
        'tarn_http_requests_total{method="GET",route="other",status="404"} 1',
        'tarn_statements_total{protocol="postgres",result="succeeded"} 1',
        'tarn_commits_total{kind="append",table="default.a\\"b"} 8',
        'tarn_commits_total{kind="compact",table="default.a\\"b"} 1',
        'tarn_task_attempts_total{result="succeeded",task="merge_small_files"} 1',
        'tarn_job_applied_records_total{job_name="t"} 2',
        'tarn_job_lag_files{job_name="t"} 0',
        'tarn_alerts_firing{rule="failing_job"} 0',
    ]:
        assert line in text.splitlines()
    assert server.sql("SELECT min(value) > 1e6 FROM sys.metric_history WHERE name LIKE '%resident%'") == [
        [True]
    ]

    def statements():
        counted = 'tarn_statements_total{protocol="http",result="succeeded"} '
        return int(server.call("GET", "/metrics").text.split(counted)[1].split()[0])

    before = statements()
    server.get("tables/default/t/row", id=1)
    assert statements() == before + 1
    server.sql("DROP JOB t; DROP TABLE t")
    eventually(lambda: '"default.t"' not in server.call("GET", "/metrics").text)
    server.kill()
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert all(line["timestamp"] and line["level"] for line in lines)
    assert [line["table"] for line in lines if "task" in line] == ['default.a"b']
    assert sum(line.get("status") == 404 for line in lines) == 3


def test_a_query_rule_holds_fires_runs_its_remedy_and_resolves(server, receiver):
    name = "it's'); --"
    server.sql(f"CREATE TABLE `{name}` (n INT);" + f"INSERT INTO `{name}` VALUES (1);" * 3)
    call(server, "create_alert_channel", name="ops", type="webhook", url=receiver.url)
    query = "SELECT database_name, table_name, files FROM sys.table_health WHERE files > 2"
    remedy = "CALL sys.compact('{database_name}.{table_name}')"
    call(
        server,
        "create_alert_rule",
        name="r",
        query=query,
        every="1 s",
        hold="1 h",
        owner="ann",
        remedy=remedy,
    )
    labels = {"database_name": "default", "table_name": name}
    becomes(server, "SELECT state, value FROM sys.alerts", [["pending", 3]])
    [[silence]] = call(server, "silence_alert", duration="1 h", labels=f"table_name={name}", reason="known")
    watch(server, "r")
    alert = firing(server, "r")
    assert (alert["silenced"], alert["remedy"], json.loads(alert["labels"])) == (True, None, labels)
    server.kill()
    assert server.start().sql("SELECT id, reason FROM sys.alert_silences") == [[silence, "known"]]
    assert not receiver.posts
    call(server, "unsilence_alert", id=silence)
    told = [post.json for post in receiver.wait(2)]
    assert [(one["state"], one["owner"], one["labels"], one["value"]) for one in told] == [
        (state, "ann", labels, 3) for state in ["firing", "resolved"]
    ]
    becomes(server, "SELECT state, remedy FROM sys.alerts", [["resolved", "done"]])


def test_a_rule_that_breaks_keeps_its_alerts_and_is_reported(server):
    server.sql("CREATE TABLE t (what STRING); INSERT INTO t VALUES ('x')")
    call(server, "create_alert_rule", name="r", query="SELECT what FROM t", every="1 s")
    watch(server, "failing_alerting")
    assert firing(server, "r")["message"] == "what = x"
    server.sql("ALTER TABLE t RENAME COLUMN what TO other")
    assert "rule r fails" in firing(server, "failing_alerting")["message"]
    firing(server, "r")
    call(server, "alter_alert_rule", name="r", enabled="false")
    resolves(server, "r")
    resolves(server, "failing_alerting")


def test_wrong_rules_are_refused_with_their_cause(server):
    good = {"name": "r", "query": "SELECT 'x' AS what"}
    for wrong, status, cause in [
        ({"query": "DROP TABLE t"}, 400, "must be a SELECT"),
        ({"query": "SELECT 1; SELECT 2"}, 400, "one statement"),
        ({"query": "SELECT * FROM sys.table_healht"}, 404, "does not exist"),
        ({"remedy": "DELETE FROM t"}, 400, "must be a CALL"),
        ({"remedy": "CALL sys.compact('{table}')"}, 400, "needs the label {table}"),
        ({"remedy": "CALL sys.erase('t', 'id = {what}')"}, 400, "where cannot take a label"),
        ({"channels": "pager"}, 404, "channel pager does not exist"),
        ({"every": "5"}, 400, "from 1 s"),
        ({"severity": "bad"}, 400, "critical"),
        ({"name": "snapshots"}, 409, "already exists"),
        ({"name": "a b"}, 400, "cannot be named"),
    ]:
        assert cause in call(server, "create_alert_rule", status, **good | wrong)
    assert "no threshold" in call(server, "alter_alert_rule", 400, name="failing_job", threshold=1)
    assert "no query" in call(server, "alter_alert_rule", 400, name="snapshots", query="SELECT 1")
    assert "only a server" in server.beside("SELECT * FROM sys.alerts", code=1).stderr
    call(server, "create_alert_rule", name="r", query="SELECT * FROM generate_series(1, 1001)")
    becomes(
        server,
        "SELECT last_error LIKE '%more than 1000 rows%' FROM sys.alert_rules WHERE name = 'r'",
        [[True]],
    )


def test_the_rules_on_tables(server):
    held = "'tarn.maintenance' = 'off', 'write-only' = 'true', 'snapshot.time-retained' = '1 ms'"
    server.sql(
        f"CREATE TABLE t (n INT) WITH ({held}, 'tarn.stale-after' = '1 s');"
        + "INSERT INTO t VALUES (1);" * 20
    )
    server.sql("CREATE TABLE broken (n INT); INSERT INTO broken VALUES (1)")
    manifests = server.folder / "warehouse/default.db/broken/manifest"
    server.kill()
    manifests.rename(server.folder / "aside")
    server.start()
    rules = {"snapshots": 19, "small_files": 3, "expiry_backlog": 9}
    for rule, threshold in rules.items():
        watch(server, rule, threshold=threshold)
    for rule in ["stale_table", "failing_maintenance"]:
        watch(server, rule)
    assert [firing(server, rule)["value"] for rule in rules] == [20, 4, 10]
    assert "default.t has not been written" in firing(server, "stale_table")["message"]
    assert "default.broken" in firing(server, "failing_maintenance")["message"]
    server.sql("ALTER TABLE t SET ('tarn.stale-after' = '1 h'); CALL sys.maintain('t'); DROP TABLE broken")
    becomes(server, "SELECT state, count(*) FROM sys.alerts GROUP BY 1", [["resolved", 5]])
    call(server, "drop_alert_rule", name="snapshots")
    assert server.sql("SELECT threshold FROM sys.alert_rules WHERE name = 'snapshots'") == [[100_000]]


def test_the_rules_on_jobs(server, inbox):
    watch(server, "growing_quarantine", threshold=1)
    watch(server, "failing_job")
    feed(server, "id INT PRIMARY KEY", files(inbox))
    arrive(inbox, "a", {"id": 1}, {"id": "x"}, {"id": "y"})
    assert firing(server, "growing_quarantine")["message"] == "job t has set 2 more records aside"
    feed(server, "id INT PRIMARY KEY", files("${env:TARN_TEST_UNSET}"), name="u")
    assert "job u has failed" in firing(server, "failing_job")["message"]
    server.sql("STOP JOB u")
    resolves(server, "failing_job")


def test_a_stopped_job_nears_the_retention_of_its_topic(server, kafka):
    hour = 3_600_000
    topic, now = kafka.topic(config={"retention.ms": 10 * hour}), int(1000 * time.time())
    kafka.send(topic, {"id": 1}, timestamp=now - 9 * hour)
    feed(server, "id INT PRIMARY KEY", kafka.source(topic))
    job(server, applied=1)
    server.sql("STOP JOB t")
    kafka.send(topic, {"id": 2}, timestamp=now - 7 * hour)
    kafka.send(topic, {"id": 3}, timestamp=now)
    watch(server, "kafka_retention")
    assert 0.69 < firing(server, "kafka_retention")["value"] < 0.71
    server.sql("START JOB t")
    resolves(server, "kafka_retention")


def test_a_stopped_job_makes_its_replication_slot_grow(server, postgres):
    database = postgres.new_database()
    database.run("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE other (n INT)")
    feed(server, "id INT PRIMARY KEY", database.source(**{"table-name": "t", "password": "${file:secret}"}))
    (server.folder / "secret").write_text("hidden")
    server.sql("START JOB t")
    job(server, phase="live")
    server.sql("STOP JOB t")
    database.run("INSERT INTO other SELECT generate_series(1, 50000)")
    watch(server, "replication_slot", threshold=2_000_000)
    assert 2e6 < firing(server, "replication_slot")["value"] < 1e8
    (server.folder / "secret").unlink()
    [[slot]] = database.run("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")
    assert slot in server.call("DELETE", "jobs/t").json()["warnings"][0]
    resolves(server, "replication_slot")
    database.run(f"SELECT pg_drop_replication_slot('{slot}')")
