"""A job's life, with a folder as its source."""

import json
import signal

from jobs import ROWS, SUMS, arrive, becomes, feed, files, job, logged, spelt, trouble
from server import Server
from tools import eventually


def test_a_query_filters_casts_and_computes(server, inbox):
    columns = (
        "id STRING, n INT, file STRING METADATA FROM 'file.name', "
        "twice AS n * 2, seen AS PROCTIME(), WATERMARK FOR seen AS seen"
    )
    query = (
        "SELECT CAST(id AS INT), twice + 1, upper(file), seen > TIMESTAMP '2020-01-01' FROM {} WHERE n > 0"
    )
    feed(server, columns, files(inbox), "(id INT PRIMARY KEY, n INT, file STRING, is_new BOOLEAN)", query)
    arrive(inbox, "a", {"id": "1", "n": 5}, {"id": "2", "n": -1}, {"id": "x", "n": 1}, {"id": "y", "n": 0})
    becomes(server, ROWS, [[1, 11, "A.JSONL", True]])
    [[position, cause]] = server.sql("SELECT position, cause FROM t_quarantine")
    assert position.endswith("a.jsonl, line 3") and "'x'" in cause
    job(server, state="running", phase="live", applied=3, quarantined=1, position="a.jsonl")


def test_what_a_job_cannot_do_is_refused_when_it_is_created(server, inbox):
    server.sql(
        f"CREATE TABLE s (id INT, n INT) WITH {spelt(files(inbox))};"
        " CREATE TABLE t (id INT PRIMARY KEY, n INT)"
    )
    for statement, cause in [
        ("CREATE JOB j AS INSERT INTO t SELECT id, sum(n) FROM s GROUP BY id", "an aggregate"),
        ("CREATE JOB j AS INSERT INTO t SELECT s.* FROM s JOIN t USING (id)", "a join"),
        ("CREATE JOB j AS INSERT INTO t SELECT * FROM t", "read the rows that it writes"),
        ("CREATE JOB j AS INSERT INTO t SELECT id FROM s", "the query gives 1"),
        ("CREATE JOB j AS INSERT INTO t (n) SELECT n FROM s", "primary key"),
        ("CREATE JOB j WITH ('comit-interval' = '1 s') AS INSERT INTO t SELECT * FROM s", "commit-interval"),
        ("CREATE JOB `../j` AS INSERT INTO t SELECT * FROM s", "name"),
        (
            "CREATE TABLE k (id INT) WITH ('connector' = 'kafka', 'topc' = 'a', 'format' = 'json')",
            "'topic' is missing",
        ),
        ("CREATE TABLE k (id INT) WITH ('connector' = 'pulsar')", "not supported"),
        ("SELECT * FROM s", "only a job reads"),
    ]:
        assert cause in server.call("POST", "sql", None, json={"sql": statement}).text, statement
    assert server.sql("SHOW JOBS") == []


def test_a_job_is_stopped_started_altered_reset_and_dropped(server, inbox):
    def jobs(*arguments):
        return server.command("jobs", "--url", server.url, "--format", "csv", *arguments).stdout

    feed(server, "id INT, n BIGINT", files(inbox), SUMS)
    arrive(inbox, "a", {"id": 1, "n": 1})
    becomes(server, ROWS, [[1, 1]])
    assert "t,running" in jobs("--table", "T") and "running" not in jobs("--table", "other") + jobs(
        "--topic", "t"
    )
    assert "job t reads" in server.refusal("DROP TABLE t_source")

    jobs("stop", "t")
    assert server.get("jobs/t")["state"] == "stopped"
    arrive(inbox, "b", {"id": 1, "n": 10})
    server.sql("ALTER TABLE t ADD COLUMN note STRING")
    server.kill()
    assert server.start().get("jobs/t")["state"] == "stopped" and server.sql(ROWS) == [[1, 1, None]]
    assert server.call("POST", "jobs/t/start").json()["state"] == "running"
    becomes(server, ROWS, [[1, 11, None]])

    server.sql("ALTER JOB t AS INSERT INTO t SELECT id, n * 100, 'new' FROM t_source")
    arrive(inbox, "c", {"id": 2, "n": 1})
    becomes(server, ROWS, [[1, 11, None], [2, 100, "new"]])
    jobs("reset", "t", "--to", "earliest")
    becomes(server, ROWS, [[1, 1111, "new"], [2, 200, "new"]])
    assert "Stopped" in jobs("log", "t") and "n * 100" in server.sql("SHOW CREATE JOB t")[0][0]

    server.sql("DROP JOB t; DROP JOB IF EXISTS t; DROP TABLE t_source")
    server.call("GET", "jobs/t", 404)
    assert list((server.folder / "warehouse/default.db/t").glob("_tarn/progress/*/*")) == []


def test_a_job_made_beside_the_server_runs_and_an_idle_one_makes_no_commits(server, inbox):
    source = (
        "CREATE TABLE s (id INT) WITH "
        f"{spelt(files('in', **{'source.settle-time': 0}))}; CREATE TABLE t (id INT)"
    )
    server.beside(f"{source}; CREATE JOB t AS INSERT INTO t SELECT * FROM s")
    arrive(inbox, "a", {"id": 1})
    becomes(server, ROWS, [[1]])
    arrive(inbox, "empty")
    job(server, position="empty.jsonl")
    assert "t,running,live" in server.beside("SHOW JOBS").stdout
    assert server.sql("SELECT count(*) FROM `t$snapshots`") == [[1]]


def test_positions_go_back_with_a_rollback_and_survive_expiry(server, inbox):
    feed(server, "id INT, n BIGINT", files(inbox), SUMS)
    for count in [1, 2, 3]:
        arrive(inbox, count, {"id": 1, "n": 1})
        becomes(server, ROWS, [[1, count]])
    server.sql("CALL sys.rollback_to('t', snapshot_id => 1)")
    logged(server, "rolled back")
    becomes(server, ROWS, [[1, 3]])
    server.kill()
    server.beside(
        "INSERT INTO t VALUES (2, 1); INSERT INTO t VALUES (2, 1); CALL sys.expire_snapshots('t', 1, 1)"
    )
    arrive(inbox, 4, {"id": 1, "n": 1})
    becomes(server.start(), ROWS, [[1, 4], [2, 2]])


def test_a_second_server_takes_over_and_the_first_is_fenced(server, inbox, tmp_path):
    feed(server, "id INT, n BIGINT", files(inbox), SUMS)
    arrive(inbox, "a", {"id": 1, "n": 1})
    job(server, applied=1)
    (tmp_path / "second").mkdir()
    second = Server(tmp_path / "second", "--store", "sqlite:own.db", warehouse=server.warehouse)
    server.process.send_signal(signal.SIGSTOP)
    try:
        # As if the lease's time had passed.
        board = tmp_path / "warehouse/_tarn/jobs/board.json"
        board.write_text(json.dumps(json.loads(board.read_text()) | {"renewed_millis": 1}))
        arrive(inbox, "b", {"id": 1, "n": 10})
        becomes(second.start(), ROWS, [[1, 11]])
        server.process.send_signal(signal.SIGCONT)
        eventually(lambda: "takes over if it stops" in server.log.read_text())
        arrive(inbox, "c", {"id": 1, "n": 100})
        job(second, position="c.jsonl")
        assert second.sql(ROWS) == [[1, 111]]
    finally:
        second.kill()


def test_bad_records_are_replayed_after_a_fix_and_too_many_stop_the_job(server, inbox):
    feed(server, "id INT, n INT", files(inbox), "(id INT, n BIGINT)")
    arrive(inbox, "a", {"id": 1, "n": 1}, {"id": 2, "n": 2**40}, {"id": "three"})
    job(server, applied=1, quarantined=2)
    assert server.sql("SELECT CAST(record AS STRING) FROM t_quarantine ORDER BY id")[1] == ['{"id": "three"}']
    server.sql("ALTER TABLE t_source MODIFY n BIGINT; CALL sys.replay_quarantine('t')")
    becomes(server, ROWS, [[1, 1], [2, 2**40]])
    becomes(server, "SELECT count(*) FROM t_quarantine", [[1]])

    arrive(inbox, "b", *[{"id": "bad"}] * 150, {"id": 4})
    assert "150 of the last" in job(server, state="failed")["last_error"]
    server.sql("ALTER JOB t SET ('max-bad-share' = '1')")
    becomes(server, "SELECT (SELECT count(*) FROM t), count(*) FROM t_quarantine", [[3, 151]])


def test_a_load_can_quarantine_too(server):
    (server.folder / "a.csv").write_text("id,n\n1,1\n2,two\n3,3,3\n4,4\n")
    server.sql("CREATE TABLE t (id INT, n INT)")
    for where in [["-w", server.warehouse], ["--url", server.url]]:
        assert (
            "t_quarantine"
            in server.command("ingest", *where, "t", "a.csv", "--on-error", "quarantine").stderr
        )
    assert server.sql("SELECT id, count(*) FROM t GROUP BY id ORDER BY id") == [[1, 2], [4, 2]]
    assert server.sql("SELECT DISTINCT position FROM t_quarantine ORDER BY 1") == [
        ["a.csv, line 3"],
        ["a.csv, line 4"],
    ]


def test_apply_makes_jobs_match_a_file(server, inbox):
    def apply(text, *flags, code=0):
        (server.folder / "jobs.sql").write_text(text)
        ran = server.command("apply", "jobs.sql", "--url", server.url, "--format", "csv", *flags, code=code)
        return (
            [line for line in ran.stdout.splitlines()[1:] if not line.endswith("none")]
            if code == 0
            else ran.stderr
        )

    tables = (
        "CREATE DATABASE dw; USE dw; CREATE TABLE t (id INT);"
        f"\nCREATE TABLE s (id INT) WITH {spelt(files(inbox))};\n"
    )
    first = tables + "CREATE JOB j AS INSERT INTO t SELECT id FROM s; -- it's the only one"
    assert "jobs.sql, line 3" in apply(first.replace("SELECT id", "SELECT nothing"), code=1)
    created = ["database,dw,create", "table,dw.t,create", "source,dw.s,create", "job,j,create"]
    assert apply(first, "--dry-run") == created and server.sql("SHOW DATABASES") == [["default"]]
    assert apply(first) == created and apply(first) == []
    arrive(inbox, "a", {"id": 1})
    becomes(server, "SELECT * FROM dw.t", [[1]])
    assert apply(tables) == ["job,j,stop"] and apply(tables) == []
    arrive(inbox, "b", {"id": 2})
    assert apply(first.replace("SELECT id", "SELECT -id").replace("50 ms", "60 ms")) == [
        "source,dw.s,update",
        "job,j,update",
    ]
    becomes(server, "SELECT * FROM dw.t ORDER BY id", [[-2], [1]])
    assert (
        apply(tables.replace("50 ms", "60 ms"), "--prune") == ["job,j,drop"] and server.sql("SHOW JOBS") == []
    )


def test_secrets_are_never_shown(serve, tmp_path, postgres):
    server, database = serve(variables={"WHO": "variable-secret"}), postgres.new_database()
    (tmp_path / "secret").write_text("file-secret\n")
    source = database.source(username="${env:WHO}", password="literal-secret") | {
        "database-name": "${file:secret}"
    }
    feed(server, "id INT PRIMARY KEY", source)
    statement = f"CREATE JOB all AS SYNC DATABASE lake FROM {spelt(source)}"
    assert "stored as it is" in server.call("POST", "sql", json={"sql": statement}).text
    assert 'role "****" does not exist' in trouble(server) and trouble(server, "all")
    asked = ["SHOW CREATE TABLE t_source", "SHOW TBLPROPERTIES t_source", "SHOW CREATE JOB all"]
    asked += [f"SELECT * FROM sys.{name}" for name in ["jobs", "job_log", "queries"]]
    shown = str([server.sql(sql) for sql in asked]) + server.log.read_text()
    assert "-secret" not in shown and "${env:WHO}" in shown


def test_jobs_run_in_a_bucket_from_a_bucket(serve, minio):
    bucket = minio.new_bucket()
    server = serve(warehouse=f"s3://{bucket}/lake", variables=minio.variables())
    feed(server, "id INT, n BIGINT", files(f"s3://{bucket}/in"), SUMS)
    for count in [1, 2]:
        with minio.files.open_output_stream(f"{bucket}/in/{9 - count}.csv") as file:
            file.write(b"id,n\n1,1")
        becomes(server, ROWS, [[1, count]])
        server.process.terminate()
        server.process.wait()
        server.start()
    job(server, phase="live", applied=2)
    assert server.sql(ROWS) == [[1, 2]]


def test_a_rollback_undoes_a_reset_and_a_replay_and_repeats_neither(server, inbox):
    feed(server, "id INT, n STRING", files(inbox), SUMS, "SELECT id, CAST(n AS BIGINT) FROM {}")
    arrive(inbox, "a", {"id": 1, "n": "1"}, {"id": 1, "n": "1,000"})
    job(server, applied=1, quarantined=1)
    server.sql("RESET JOB t TO EARLIEST")
    becomes(server, ROWS, [[1, 2]])
    job(server, applied=2)
    server.sql("CALL sys.rollback_to('t', snapshot_id => 1)")
    job(server, applied=1, quarantined=1, phase="live")

    def replay(n):
        server.sql(f"ALTER JOB t AS INSERT INTO t SELECT id, CAST({n} AS BIGINT) FROM t_source")
        server.sql("CALL sys.replay_quarantine('t')")
        becomes(server, "SELECT count(*) FROM t_quarantine", [[0]])

    replay("split_part(n, ',', 1)")
    assert server.sql(ROWS) == [[1, 2]]
    server.sql("CALL sys.rollback_to('t', snapshot_id => 1)")
    arrive(inbox, "b", {"id": 2, "n": "5"})
    becomes(server, ROWS, [[1, 1], [2, 5]])
    becomes(server, "SELECT count(*) FROM t_quarantine", [[1]])
    replay("replace(n, ',', '')")
    assert server.sql(ROWS) == [[1, 1001], [2, 5]]
