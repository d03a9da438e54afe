"""Tables that feed tables, in a server: jobs that read and look up tables, and materialized ones."""

import json
import random
import time

import pytest

from alerts import firing, resolves, watch
from jobs import QUICK, ROWS, SUMS, arrive, becomes, feed, files, job, logged, spelt, sync, trouble
from tools import eventually

FAST = "FRESHNESS = '100 ms'"


def follow(server, table, query, name="t"):
    server.sql(
        f"CREATE TABLE {name} {table}; CREATE JOB {name} WITH {spelt(QUICK)} AS INSERT INTO {name} {query}"
    )


def test_updates_and_deletes_reach_sums_once_over_kills(server, seed):
    chance = random.Random(seed)
    server.sql("CREATE TABLE s (id INT PRIMARY KEY, k INT, n BIGINT); INSERT INTO s VALUES (0, 0, 5)")
    follow(server, SUMS, "SELECT k, n FROM s WHERE n > 0")
    server.sql(
        f"CREATE MATERIALIZED TABLE m {FAST} AS SELECT k, sum(n) AS n, max(n) AS most FROM s GROUP BY k;"
        f"CREATE MATERIALIZED TABLE top {FAST} AS SELECT sum(n) AS n, min(most) AS least FROM m"
    )
    for turn in range(40):
        rows = ", ".join(
            f"({chance.randrange(20)}, {chance.randrange(4)}, {chance.randrange(-2, 9)})" for _ in range(3)
        )
        server.sql(f"INSERT INTO s VALUES {rows}; DELETE FROM s WHERE id = {chance.randrange(20)}")
        if turn % 10 == 9:
            time.sleep(chance.random() / 5)
            server.kill()
            server.start()
    totals = server.sql("SELECT k, sum(n) FROM s WHERE n > 0 GROUP BY k ORDER BY k")
    becomes(server, "SELECT * FROM t WHERE n <> 0 ORDER BY id", totals)
    query = "SELECT sum(n), min(most) FROM (SELECT sum(n) AS n, max(n) AS most FROM s GROUP BY k)"
    becomes(server, "SELECT * FROM top", server.sql(query))
    job(server, "default.top", state="running", kind="materialized")


def test_a_key_that_passes_between_rows_is_kept(server):
    server.sql("CREATE TABLE s (id INT PRIMARY KEY, k INT, is_current BOOLEAN)")
    server.sql("INSERT INTO s SELECT value, value, true FROM generate_series(1, 20)")
    follow(server, "(id INT PRIMARY KEY, source_id INT)", "SELECT k, id FROM s WHERE is_current")
    becomes(server, "SELECT count(*) FROM t", [[20]])
    server.sql("INSERT INTO s SELECT id, k, false FROM s UNION ALL SELECT id + 100, k, true FROM s")
    becomes(server, ROWS, [[k, k + 100] for k in range(1, 21)])


def test_an_update_that_keeps_its_key_leaves_the_other_streams_columns(server):
    server.sql("CREATE TABLE s (id INT, day INT, n INT, PRIMARY KEY (id, day))")
    server.sql("INSERT INTO s VALUES (1, 1, 1)")
    table = "(id INT PRIMARY KEY, n INT, other STRING) WITH ('merge-engine' = 'partial-update')"
    follow(server, table, "(id, n) SELECT id, n FROM s")
    server.sql("INSERT INTO t (id, other) VALUES (1, 'kept')")
    becomes(server, ROWS, [[1, 1, "kept"]])
    server.sql("UPDATE s SET n = 2")
    becomes(server, ROWS, [[1, 2, "kept"]])
    job(server, "t", state="running", quarantined=0)


def test_a_job_starts_where_it_is_told_and_keeps_its_consumer(server):
    server.sql("CREATE TABLE s (id INT PRIMARY KEY, n INT)")
    for n in range(1, 4):
        server.sql(f"INSERT INTO s VALUES ({n}, {n})")
    server.sql("CALL sys.reset_consumer('s', 'flink', 3)")
    table = "(id INT PRIMARY KEY, n INT)"
    follow(server, table, "SELECT * FROM s /*+ OPTIONS('consumer-id' = 'flink') */")
    follow(server, table, "SELECT * FROM s /*+ OPTIONS('scan.mode' = 'latest') */", "later")
    follow(server, "(kind STRING, id INT)", "SELECT rowkind, id FROM `s$audit_log` VERSION AS OF 3", "log")
    job(server, "later", phase="live", position=4)
    server.sql("UPDATE s SET n = 9 WHERE id = 1; DELETE FROM s WHERE id = 1; INSERT INTO s VALUES (4, 4)")
    becomes(server, ROWS, [[3, 3], [4, 4]])
    becomes(server, "SELECT * FROM later", [[4, 4]])
    becomes(server, "SELECT * FROM log", [["+I", 3], ["-U", 1], ["+U", 1], ["-D", 1], ["+I", 4]])
    becomes(server, "SELECT next_snapshot_id > 6 FROM `s$consumers` WHERE consumer_id = 'flink'", [[True]])
    server.sql("RESET JOB later TO EARLIEST")
    becomes(server, "SELECT id FROM later ORDER BY id", [[2], [3], [4]])
    server.sql("DROP JOB t; DROP JOB later; DROP JOB log")
    assert server.sql("SELECT consumer_id FROM `s$consumers`") == [["flink"]]


def test_a_rollback_takes_the_writer_back_and_has_readers_rebuild(server, inbox):
    """Case C12."""
    feed(server, "id INT, n BIGINT", files(inbox), SUMS, name="s")
    follow(server, SUMS, "SELECT id % 2, n FROM s")
    server.sql(f"CREATE MATERIALIZED TABLE m {FAST} AS SELECT sum(n) AS n FROM s")
    arrive(inbox, "a", {"id": 1, "n": 1})
    becomes(server, ROWS, [[1, 1]])
    arrive(inbox, "b", {"id": 3, "n": 10})
    server.sql("INSERT INTO s VALUES (2, 100)")
    becomes(server, ROWS, [[0, 100], [1, 11]])
    becomes(server, "SELECT * FROM m", [[111]])
    server.sql("CALL sys.rollback_to(table => 's', snapshot_id => 1)")
    becomes(server, ROWS, [[1, 11]])
    becomes(server, "SELECT * FROM m", [[11]])
    logged(server, "rolled back")
    logged(server, "rolled back", "default.m")
    [[writer]] = {(row["job"],) for row in server.dicts("CALL sys.explain_key('s', '3')") if row["version"]}
    assert writer == "s"


def test_an_append_source_that_loses_rows_is_copied_again(server):
    server.sql("CREATE TABLE s (id INT); INSERT INTO s VALUES (1), (1), (2)")
    follow(server, "(id INT)", "SELECT * FROM s")
    server.sql("INSERT INTO s VALUES (3); CALL sys.compact('s')")
    becomes(server, ROWS, [[1], [1], [2], [3]])
    server.sql("DELETE FROM s WHERE id = 2")
    becomes(server, ROWS, [[1], [1], [3]])


def test_rows_are_looked_up_taken_apart_and_set_aside(server, inbox):
    server.sql(
        "CREATE TABLE agents (id BIGINT PRIMARY KEY, name STRING, grade INT);"
        "INSERT INTO agents VALUES (1, 'ann', 1), (2, 'bob', 0)"
    )
    query = (
        "SELECT s.id, tag, a.name FROM {} s LEFT JOIN agents FOR SYSTEM_TIME AS OF s.proc_time a "
        "ON a.id = s.agent AND a.grade > 0 CROSS JOIN UNNEST(split(s.tags, ',')) AS u (tag)"
    )
    columns = "id INT, agent INT, tags STRING, proc_time AS PROCTIME()"
    feed(server, columns, files(inbox), "(id INT, tag STRING, name STRING)", query)
    arrive(inbox, "a", {"id": 1, "agent": 1, "tags": "x,y"}, {"id": 2, "agent": 2, "tags": "z"}, {"id": 3})
    becomes(server, "SELECT * FROM t ORDER BY tag", [[1, "x", "ann"], [1, "y", "ann"], [2, "z", None]])

    server.sql("CREATE TABLE s (id INT PRIMARY KEY, agent INT, n STRING)")
    look_up = "JOIN agents FOR SYSTEM_TIME AS OF PROCTIME() a ON a.id = agent"
    query = f"SELECT s.id, name, CAST(n AS INT) FROM s {look_up}"
    follow(server, "(id INT PRIMARY KEY, name STRING, n INT)", query, "named")
    server.sql("INSERT INTO s VALUES (1, 1, '1'), (2, 2, '2'), (3, 9, '3'), (4, 1, 'four')")
    becomes(server, "SELECT * FROM named ORDER BY id", [[1, "ann", 1], [2, "bob", 2]])
    server.sql(
        "DELETE FROM agents WHERE id = 2; DELETE FROM s WHERE id = 2; UPDATE s SET agent = 1 WHERE id = 3"
    )
    becomes(server, "SELECT * FROM named ORDER BY id", [[1, "ann", 1], [3, "ann", 3]])
    server.sql(f"ALTER JOB named AS INSERT INTO named {query.replace('CAST(n AS INT)', 'length(n)')}")
    server.sql("CALL sys.replay_quarantine('named')")
    becomes(server, "SELECT n FROM named WHERE id = 4", [[4]])
    assert (
        "whole key"
        in server.call(
            "POST",
            "sql",
            400,
            json={"sql": f"CREATE JOB j AS INSERT INTO named {query.replace('a.id', 'grade')}"},
        ).text
    )


def test_history_is_the_same_in_any_order_of_arrival(server, inbox, seed):
    source = files(inbox, format="debezium-json")
    server.sql(
        "CREATE TABLE s (id INT, status STRING, at TIMESTAMP_LTZ(3) METADATA FROM 'value.source.timestamp')"
        f" WITH {spelt(source)};"
        f"CREATE HISTORY TABLE h (PRIMARY KEY (id)) VERSIONED BY (at) {FAST} AS SELECT * FROM s"
    )
    rows = [None, {"id": 1, "status": "a"}, {"id": 1, "status": "b"}, None, {"id": 1, "status": "c"}]
    rows.append({"id": 2, "status": "c"})
    changes = [
        {"op": "ucd"[(not old) + 2 * (not new)], "before": old, "after": new, "source": {"ts_ms": 1000 * at}}
        for at, (old, new) in enumerate(zip(rows, rows[1:], strict=False), 1)
    ]
    random.Random(seed).shuffle(changes)
    for number, change in enumerate(changes):
        arrive(inbox, str(number), change)
        time.sleep(0.2)
    becomes(
        server,
        "SELECT id, status, to_unixtime(valid_from), to_unixtime(valid_to) FROM h ORDER BY 3",
        [[1, "a", 1, 2], [1, "b", 2, 3], [1, "c", 4, 5], [2, "c", 5, None]],
    )


def test_a_materialized_table_is_suspended_resumed_and_says_why_it_fails(server):
    server.sql(
        "CREATE TABLE s (id INT PRIMARY KEY, n INT); INSERT INTO s VALUES (1, 1);"
        f"CREATE MATERIALIZED TABLE t {FAST} AS SELECT id, 6 / n AS n FROM s;"
        "ALTER MATERIALIZED TABLE t SUSPEND; INSERT INTO s VALUES (2, 2)"
    )
    job(server, "default.t", state="stopped")
    assert server.sql(ROWS) == [[1, 6]]
    server.beside("REFRESH MATERIALIZED TABLE t")
    assert server.sql(ROWS) == [[1, 6], [2, 3]]
    server.sql("ALTER MATERIALIZED TABLE t RESUME; INSERT INTO s VALUES (3, 0)")
    assert "zero" in trouble(server, "default.t")
    server.sql("UPDATE s SET n = 3 WHERE id = 3; ALTER MATERIALIZED TABLE t RESUME")
    becomes(server, ROWS, [[1, 6], [2, 3], [3, 2]])
    assert "materialized" in json.dumps(server.push("t", [{"id": 9, "n": 9}], status=400))
    [[statement]] = server.sql("SHOW CREATE TABLE t")
    server.sql(f"DROP TABLE t; {statement}")
    assert server.sql("SHOW MATERIALIZED TABLES")[0][2] == "FRESHNESS = INTERVAL '100' MILLISECOND"


def test_a_file_of_all_kinds_is_applied(server, tmp_path):
    script = f"""
        CREATE TABLE s (id INT PRIMARY KEY, day STRING);
        CREATE TABLE days (n BIGINT, day STRING) PARTITIONED BY (day);
        CREATE TABLE t (id INT PRIMARY KEY);
        CREATE JOB t AS INSERT INTO t SELECT id FROM s;
        CREATE MATERIALIZED TABLE m {FAST} AS SELECT count(*) AS n FROM t;
        CREATE JOB a SCHEDULE '0 2 * * *' AS BEGIN
          INSERT OVERWRITE days SELECT count(*), day FROM s WHERE day = '${{logical_date}}' GROUP BY day;
          CALL sys.mark_partition_done('days', 'day=${{logical_date}}');
        END;
        CREATE JOB b AFTER PARTITION days (day = '${{logical_date}}') AS SELECT * FROM days;
    """
    (tmp_path / "lake.sql").write_text(script)
    for action in ["create", "none"]:
        applied = server.command("apply", "--url", server.url, "--format", "json", "lake.sql").stdout
        assert {step["action"] for step in json.loads(applied)} == {action}
    server.sql("INSERT INTO s VALUES (1, '2026-03-01')")
    server.command("jobs", "--url", server.url, "run", "a", "--for", "2026-03-01")
    becomes(server, "SELECT * FROM m", [[1]])
    becomes(
        server, "SELECT logical_date, state FROM sys.job_runs WHERE job = 'b'", [["2026-03-01", "succeeded"]]
    )


@pytest.mark.parametrize("vendor", ["postgres", "mysql"])
def test_a_table_is_compared_with_its_database(server, vendor, request):
    database = request.getfixturevalue(vendor).new_database()
    database.run(
        "CREATE TABLE t (id INT PRIMARY KEY, amount DECIMAL(9, 2), day DATE, note VARCHAR(9))",
        "INSERT INTO t VALUES (1, 1.10, '2026-03-01', '湖'), (2, NULL, NULL, ''), (3, 3, NULL, NULL)",
    )
    sync(server, database.source())
    feed(
        server,
        "id INT, note STRING",
        database.source(),
        "(id INT PRIMARY KEY, n INT)",
        "SELECT id, length(note) FROM {}",
    )
    becomes(server, "SELECT (SELECT count(*) FROM lake.t), (SELECT count(*) FROM t)", [[3, 3]])
    assert server.sql("CALL sys.diff('lake.t')") == server.sql("CALL sys.diff('t')") == []

    watch(server, "failing_job")
    server.sql("UPDATE lake.t SET amount = 9 WHERE id = 1")
    server.sql("CREATE JOB recon SCHEDULE '0 2 * * *' AS CALL sys.diff('lake.t'); RUN JOB recon")
    assert "1 differing (amount: 1)" in json.dumps(firing(server, "failing_job"))
    found = server.command("diff", "--url", server.url, "lake.t", "--format", "csv", code=1)
    assert found.stdout.splitlines()[1:] == ["differing,id=1,amount,9.00,1.10"]
    server.command("diff", "--url", server.url, "lake.t", "--repair")
    server.sql("RERUN JOB recon")
    resolves(server, "failing_job")
    eventually(lambda: server.get("jobs/recon")["state"] == "scheduled")
