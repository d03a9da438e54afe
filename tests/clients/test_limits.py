"""Queues, rates, time, memory, width and nesting, and the server's end."""

import base64
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pyarrow.flight
import pytest
import requests

from jobs import SUMS
from server import ENDLESS
from tools import eventually, listens


def test_overload_queues_then_refuses_and_spares_look_ups(serve):
    server = serve("--max-queries", "1", "--max-queued", "1")
    server.sql("CREATE TABLE t (id INT PRIMARY KEY, v STRING)")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(server.refusal, ENDLESS, 409)
        server.running(1)
        second = pool.submit(server.sql, "SELECT 2")
        running, queued = server.running(2)
        assert (running["state"], running["principal"], queued["state"]) == ("running", "admin", "queued")
        refused = server.call("POST", "sql", 503, json={"sql": "SELECT 3"})
        assert "1 queries are running, and 1 more" in refused.text and refused.headers["Retry-After"]

        server.refusal("INSERT INTO t VALUES (1, 'a'); SELECT 4", 409)
        assert server.sql("SELECT v FROM t WHERE id = 1") == [["a"]]
        assert server.sql("SELECT id FROM sys.queries WHERE statement = $1", parameters=[ENDLESS]) == [
            [running["id"]]
        ]
        server.sql(f"CALL sys.cancel_query({running['id']})")
        assert "cancelled" in first.result() and second.result() == [[2]]


def test_a_user_past_the_request_rate_is_refused_on_every_port(secure):
    root = secure("--max-request-rate", "1")
    root.sql(f"CREATE TABLE t {SUMS}; CREATE USER bob PASSWORD 'bob-secret'")
    statuses = []

    def refusal(method, path, **request):
        """Calls come in threes, so that they are close together on a slow machine too."""
        with ThreadPoolExecutor() as pool:
            answers = list(pool.map(lambda _: root.call(method, path, None, **request), range(3)))
        statuses.extend(answer.status_code for answer in answers if method == "POST")
        return [answer for answer in answers if answer.status_code == 429]

    own = eventually(lambda: refusal("POST", "sql", json={"sql": "INSERT INTO t VALUES (1, 1)"}))[0]
    assert own.json()["error"]["message"] == "root is past the limit of 1 requests a second"
    assert root.login("bob").sql("SELECT 1") == [[1]]
    root.call("GET", "/healthz")
    rest = eventually(lambda: refusal("GET", "/v1/config"))[0]
    assert (own.headers["Retry-After"], rest.headers["Retry-After"], rest.json()["code"]) == ("1", "1", 429)

    with root.connect() as connection, pytest.raises(psycopg.errors.ConfigurationLimitExceeded):
        eventually(lambda: not connection.execute("SELECT 1"))
    login = pyarrow.flight.FlightCallOptions(
        headers=[(b"authorization", b"Basic " + base64.b64encode(b"root:root-secret"))]
    )
    with pyarrow.flight.connect(root.flight) as client, pytest.raises(Exception, match="past the limit"):
        eventually(lambda: not list(client.list_actions(login)))

    count = {"sql": "SELECT coalesce(sum(n), 0) FROM t"}
    later = eventually(lambda: root.call("POST", "sql", None, json=count).json().get("rows"))
    assert later == [[statuses.count(200)]]


def test_a_query_ends_with_its_time_or_its_client(serve):
    server = serve("--query-timeout", "2s")
    assert "time limit of 2s" in server.refusal(ENDLESS, 409)
    assert "time limit of 50ms" in server.refusal(ENDLESS, 409, timeout_ms=50)
    server.kill()

    server = serve()
    with pytest.raises(requests.Timeout):
        requests.post(f"{server.url}/api/v1/sql", json={"sql": ENDLESS}, timeout=1)
    server.running(0)


def test_a_cancelled_load_takes_its_new_table_back(server):
    with ThreadPoolExecutor() as pool:
        load = pool.submit(server.refusal, f"CREATE TABLE t (n BIGINT) AS {ENDLESS}", 409)
        server.events(1)
        server.call("DELETE", f"queries/{server.running(1)[0]['id']}", 204)
        assert "cancelled" in load.result()
    assert [event["type"] for event in server.events(2)] == ["table_created", "table_dropped"]


def test_a_query_keeps_to_its_memory(serve):
    server = serve("--query-memory-limit", "2MB")
    message = server.refusal("SELECT cardinality(array_agg(value)) FROM generate_series(1, 3000000)")
    assert "--query-memory-limit of 2 MB" in message
    assert server.sql("SELECT cardinality(array_agg(value)) FROM generate_series(1, 1000)") == [[1000]]


def doubling(n):
    steps = (f", c{i + 1} AS (SELECT a FROM c{i} UNION ALL SELECT a FROM c{i})" for i in range(min(n, 30)))
    return f"WITH c0 AS (SELECT a FROM t) {''.join(steps)} SELECT count(*) FROM c{min(n, 30)}"


CHAINS = {
    "sum": (lambda n: "SELECT 0" + " + 1" * n, 1000),
    "or": (lambda n: "SELECT 1 FROM t WHERE a = 0" + "".join(f" OR a = {i}" for i in range(n)), 499),
    "cast": (lambda n: "SELECT 1" + "::INT" * n, 1000),
    "brackets": (lambda n: "SELECT " + "(" * n + "1" + ")" * n, 40),
    "union": (lambda n: "SELECT 1, 2" + " UNION ALL SELECT 1, 2" * n, 200),
    "comma": (lambda n: "SELECT 1 FROM t" + "".join(f", t t{i}" for i in range(n)), 20),
    "interval": (lambda n: "SELECT " + "INTERVAL " * n + "'1 day'", 1),
    "struct": (lambda n: "SELECT CAST(NULL AS " + "STRUCT<a INT, b " * n + "INT" + ">" * n + ")", 1),
    "pipe": (lambda n: "SELECT 1 AS x" + " |> SELECT x, x AS y" * n, 5),
    "with": (doubling, 3),
    "update": (lambda n: "UPDATE t SET a = a" + " + 1" * n, 100),
    "argument": (lambda n: "CALL sys.erase('t', 'a = 0" + " + 1" * n + "')", 100),
    "catalog": (lambda n: "SELECT 0" + " + 1" * n + " FROM pg_class", 0),
}


def test_a_server_takes_huge_pages_only_if_asked(serve):
    def takes_them(process):
        return "THP_enabled:\t1" in Path(f"/proc/{process}/status").read_text()

    plain = serve()
    assert not takes_them(plain.process.pid)
    plain.kill()
    asked = serve(variables={"MIMALLOC_ALLOW_THP": "2"})
    assert takes_them(asked.process.pid) == takes_them("self")


def test_deep_statements_work_or_are_refused(server):
    server.sql("CREATE TABLE t (a INT)")
    with server.connect() as connection:
        for name, (sql, allowed) in CHAINS.items():
            connection.execute(sql(allowed))
            with pytest.raises(Exception, match="the statement has more than") as refusal:
                connection.execute(sql(50_000))
            assert refusal.value.sqlstate == "54000", name
    wide = ", ".join(f"extract(day FROM now()) IS DISTINCT FROM {i} AS c{i}" for i in range(300))
    assert len(server.sql(f"SELECT {wide} WHERE 1 IN ({', '.join(map(str, range(1200)))})")[0]) == 300


def test_wide_and_deep_tables_and_json_are_refused(serve):
    server = serve("--memory-limit", "64MB", "--maintenance", "off")
    members = ", ".join(f"c{i} INT" for i in range(9999))
    server.sql(f"CREATE TABLE wide (r ROW<{members}>)")
    assert "the limit is 10000" in server.refusal("ALTER TABLE wide ADD COLUMN one_more INT", 413)
    assert "the limit is 10000" in server.refusal(f"CREATE TABLE wider ({members}, a INT, b INT)", 413)

    def create_nested(depth, status):
        kind = "INT"
        for _ in range(depth):
            kind = {"type": "ARRAY", "element": kind}
        schema = {"fields": [{"id": 0, "name": "a", "type": kind}], "partitionKeys": [], "primaryKeys": []}
        table = {"identifier": {"database": "default", "object": f"d{depth}"}, "schema": schema}
        return server.call("POST", "/v1/tarn/databases/default/tables", status, json=table).text

    create_nested(32, 200)
    assert "nested more than 32 deep" in create_nested(33, 413)
    assert "recursion limit" in create_nested(130, 400)

    server.sql("CREATE TABLE t (a STRING)")
    for depth, status in [(100, 200), (100_000, 400)]:
        row = '{"a": ' + "[" * depth + "]" * depth + "}\n"
        server.call("POST", "tables/default/t/rows", status, data=row)


def test_sigterm_lets_running_work_finish(serve):
    server = serve("--drain-time", "5min")
    server.sql("CREATE TABLE t (a INT)")
    idle = server.connect()

    def slow_rows():
        yield b'{"a": 1}\n'
        server.running(1)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: not listens(int(server.url.rsplit(":")[-1])))
        yield b'{"a": 2}\n'

    assert server.call("POST", "tables/default/t/rows", data=slow_rows()).json()["rows"] == 2
    assert server.process.wait(60) == 0
    with pytest.raises(Exception, match="the server is stopping|closed the connection"):
        idle.execute("SELECT 1")
    assert server.beside("SELECT sum(a) AS s FROM t").stdout == "s\n3\n"


def test_sigterm_cancels_what_outlasts_the_drain_time(serve):
    server = serve("--drain-time", "200ms")
    with ThreadPoolExecutor() as pool:
        query = pool.submit(server.refusal, ENDLESS, 409)
        server.running(1)
        server.process.send_signal(signal.SIGTERM)
        assert "the server is stopping" in query.result()
    assert server.process.wait(60) == 0


def test_wrong_settings_name_their_cause(server):
    taken = server.url.removeprefix("http://")
    assert "--http" in server.command("serve", "-w", "other", "--http", taken, code=1).stderr
    assert "with its unit" in server.command("serve", "--query-timeout", "30", code=2).stderr
    assert "--store" in server.command("serve", "--store", "redis://127.0.0.1", code=1).stderr
    assert "only a server" in server.beside("CALL sys.repair()", code=1).stderr
