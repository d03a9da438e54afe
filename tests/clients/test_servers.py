"""Several servers on one store and one warehouse."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from jobs import SUMS, arrive, becomes, feed, files, job
from relay import Relay
from server import Server
from tools import eventually

JOBS = ["a", "b", "c", "d"]


@pytest.fixture
def join(tmp_path):
    servers = []

    def start(store, warehouse=str(tmp_path / "warehouse"), variables=None, waits=True):
        (folder := tmp_path / f"server-{len(servers)}").mkdir()
        servers.append(
            Server(folder, "--store", store, "--lease", "4s", warehouse=warehouse, variables=variables)
        )
        return servers[-1].start() if waits else servers[-1]

    yield start
    for server in servers:
        server.kill()


def holdings(server):
    """By process, its jobs."""
    return {
        process: jobs.split(",") if jobs else []
        for process, jobs in server.sql("SELECT process, jobs FROM sys.servers")
    }


def shares(server, *counts):
    eventually(lambda: sorted(map(len, holdings(server).values())) == list(counts))


def has_lapsed(server):
    log = server.log.read_text()
    return log.count("leases have lapsed") > log.count("holds leases again")


def unlock(minio, warehouse):
    """As if the time of its holder's locks had passed."""
    folder = warehouse.removeprefix("s3://")
    for key in minio.keys(folder):
        if key.endswith("commit.lock"):
            minio.files.delete_file(f"{folder}/{key}")


def test_jobs_spread_and_sum_exactly_over_kills_and_pauses(join, postgres, minio, inbox):
    lake = (postgres.new_database().url, f"s3://{minio.new_bucket()}/lake", minio.variables())
    first, sent, is_over = join(*lake), [0], threading.Event()
    for name in JOBS:
        feed(first, "id INT, n BIGINT", files(inbox), SUMS, name=name, **{"commit-interval": "300 ms"})

    def produce():
        while not is_over.wait(0.2):
            arrive(inbox, f"{sent[0]:05}", {"id": 1, "n": 1})
            sent[0] += 1

    def totals(server):
        return [
            total
            for [total] in server.sql(
                " UNION ALL ".join(f"SELECT coalesce(sum(n), 0) FROM {name}" for name in JOBS)
            )
        ]

    def flows(server):
        due = sent[0]
        eventually(lambda: min(totals(server)) > due)

    with ThreadPoolExecutor() as pool:
        pool.submit(produce)
        try:
            second = join(*lake)
            shares(second, 2, 2)
            flows(first)
            first.process.send_signal(signal.SIGSTOP)
            shares(second, 4)
            flows(second)
            first.process.send_signal(signal.SIGCONT)
            shares(second, 2, 2)
            flows(second)
            second.kill()
            shares(first, 4)
            flows(first)
        finally:
            is_over.set()
    for name in JOBS:
        job(first, name, position=f"{sent[0] - 1:05}.jsonl")
    assert totals(first) == [sent[0]] * 4
    told = [
        event["snapshot_id"] for event in first.get("events", table="default.a", limit=1000)["events"][1:]
    ]
    assert told == list(range(1, len(told) + 1))


@pytest.mark.parametrize("moment", ["/snapshot/snapshot-", "/_tarn/progress/"])
def test_a_commit_that_was_on_its_way_when_its_server_paused_is_not_applied(
    join, postgres, minio, inbox, moment
):
    store, warehouse = postgres.new_database().url, f"s3://{minio.new_bucket()}/lake"
    with Relay(minio.port) as relay:
        first, is_paused, goes_on = (
            join(store, warehouse, minio.variables(relay.server_port)),
            *(threading.Event() for _ in "ab"),
        )
        feed(first, "id INT, n BIGINT", files(inbox), SUMS)
        arrive(inbox, "a", {"id": 1, "n": 1})
        job(first, applied=1)
        second = join(store, warehouse, minio.variables())

        def pause(method, path):
            if method == "PUT" and moment in path and not is_paused.is_set():
                first.process.send_signal(signal.SIGSTOP)
                is_paused.set()
                goes_on.wait()

        relay.before = pause
        arrive(inbox, "b", {"id": 1, "n": 10})
        assert is_paused.wait(60)
        # The new owner takes the position, and has nothing to commit yet. Once it is live, it has taken it.
        (inbox / "b.jsonl").rename(inbox / ".b")
        unlock(minio, warehouse)
        shares(second, 1)
        job(second, phase="live")
        goes_on.set()
        first.process.send_signal(signal.SIGCONT)
        shares(second, 0, 1)
        assert second.sql("SELECT n FROM t") == [[1]]
        (inbox / ".b").rename(inbox / "b.jsonl")
        job(second, position="b.jsonl")
        second.process.terminate()
        arrive(inbox, "c", {"id": 1, "n": 100})
        job(first, position="c.jsonl")
        assert first.sql("SELECT n FROM t") == [[111]]
        first.kill()
        relay.shutdown()


def test_a_job_is_pending_from_when_its_server_is_struck_off_until_the_next_one_reports(
    join, postgres, minio, inbox
):
    store, warehouse = postgres.new_database().url, f"s3://{minio.new_bucket()}/lake"
    with Relay(minio.port) as relay:
        first, may_report = join(store, warehouse, minio.variables()), threading.Event()
        feed(first, "id INT, n BIGINT", files(inbox), SUMS)
        arrive(inbox, "a", {"id": 1, "n": 1})
        job(first, applied=1)
        second = join(store, warehouse, minio.variables(relay.server_port))
        shares(second, 0, 1)
        job(second, phase="live")
        relay.before = lambda method, path: method == "PUT" and "/boards/" in path and may_report.wait(60)
        first.process.send_signal(signal.SIGSTOP)
        eventually(lambda: len(holdings(second)) == 1)
        assert second.sql("SELECT state, phase FROM sys.jobs") == [["pending", None]]
        may_report.set()
        job(second, state="running", phase="live", applied=1)
        second.kill()
        relay.shutdown()


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_servers_act_as_one(join, request, kind, receiver):
    store = request.getfixturevalue(kind).new_database().url
    first, second = servers = join(store), join(store)
    becomes(second, "SELECT table_groups FROM sys.servers", [[32], [32]])
    second.call(
        "POST", "webhooks", 201, json={"name": "all", "url": receiver.url, "types": ["table_created"]}
    )
    tables = [f"t{number}" for number in range(6)]
    for number, name in enumerate(tables):
        writer, reader = servers[number % 2], servers[1 - number % 2]
        writer.sql(f"CREATE TABLE {name} {SUMS[:-1]}, 'num-sorted-run.compaction-trigger' = '3')")
        for count in range(1, 5):
            writer.push(name, [{"id": 1, "n": 1}])
            assert reader.sql(f"SELECT n FROM {name} WHERE id = 1") == [[count]]

    def push(server, key):
        lines, headers = '{"id": 2, "n": 1}', {"Idempotency-Key": str(key)}
        eventually(
            lambda: server.call("POST", "tables/default/t0/rows", None, data=lines, headers=headers).ok
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(push, servers * 10, [key // 2 for key in range(20)]))
    assert first.sql("SELECT n FROM t0 WHERE id = 2") == [[10]]

    tended = (
        "SELECT count(DISTINCT table_name), count(DISTINCT id % 100) FROM sys.tasks WHERE state = 'succeeded'"
    )
    for server in servers:
        becomes(server, tended, [[6, 2]])
    second.sql("CALL sys.create_alert_rule('mine', 'SELECT 1 AS one')")
    becomes(second, "SELECT state FROM sys.alerts WHERE rule = 'mine'", [["firing"]])
    [[alert]] = first.sql("SELECT id FROM sys.alerts WHERE rule = 'mine'")
    eventually(lambda: len(receiver.posts) == 6)

    second.sql("CREATE JOB tick SCHEDULE '0 2 * * *' AS INSERT INTO t1 VALUES (3, 1); RUN JOB tick")
    eventually(lambda: first.sql("SELECT n FROM t1 WHERE id = 3"))
    first.kill()
    becomes(second, "SELECT leads, jobs, table_groups FROM sys.servers", [[True, "(scheduled)", 64]])
    second.sql("CREATE TABLE last (id INT)")
    eventually(lambda: sorted({post.json["table"] for post in receiver.posts}) == ["last", *tables])
    assert second.sql("SELECT id FROM sys.alerts WHERE rule = 'mine'") == [[alert]]


def test_an_outage_of_the_store_pauses_jobs_and_loses_nothing(join, postgres, inbox):
    store = postgres.new_database().url
    first, second = join(store), join(store)
    for name in JOBS[:2]:
        feed(first, "id INT, n BIGINT", files(inbox), SUMS, name=name)
    arrive(inbox, "1", {"id": 1, "n": 1})
    both, (place, name) = "SELECT a.n, b.n FROM a, b", store.rsplit("/", 1)
    becomes(second, both, [[1, 1]])
    with psycopg.connect(f"{place}/postgres", autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
        eventually(lambda: has_lapsed(first) and has_lapsed(second))
        arrive(inbox, "2", {"id": 1, "n": 10})
        second.sql("INSERT INTO a VALUES (1, 100)")
        time.sleep(1)
        assert first.sql(both) == [[101, 1]]
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    becomes(first, both, [[111, 11]])
    eventually(
        lambda: [event["type"] for event in second.events() if event["table"] == "a"].count("committed") == 3
    )


def test_where_storage_takes_one_writer_the_second_server_stands_by(join, postgres, minio):
    lake = (postgres.new_database().url, f"oss://{minio.new_bucket()}/lake", minio.variables())
    first, second = join(*lake), join(*lake, waits=False)
    first.sql("CREATE TABLE t AS SELECT 1 AS id")
    with ThreadPoolExecutor() as pool:
        started = pool.submit(second.start)
        eventually(lambda: second.log.exists() and "Standing by" in second.log.read_text())
        first.process.terminate()
        assert started.result().sql("INSERT INTO t VALUES (2); SELECT sum(id) FROM t") == [[3]]
