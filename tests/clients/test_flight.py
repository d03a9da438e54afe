import datetime as dt
from decimal import Decimal

import adbc_driver_flightsql.dbapi as adbc
import pyarrow as pa
import pytest

ROWS = pa.table(
    {
        "Id": pa.array([1, 2], pa.int64()),
        "name": ["泰康", None],
        "amount": pa.array([Decimal("12.50"), None], pa.decimal128(10, 2)),
        "at": pa.array([dt.datetime(2026, 3, 1, 8), None], pa.timestamp("us")),
        "tags": [["a", "b"], None],
        "bytes": [b"\x00", None],
    }
)


@pytest.fixture
def cursor(server):
    with adbc.connect(server.flight, autocommit=True) as connection, connection.cursor() as cursor:
        yield cursor


def ask(cursor, sql, *values):
    cursor.execute(sql, values or None)
    return cursor.fetch_arrow_table()


def test_ingested_rows_come_back(cursor):
    assert cursor.adbc_ingest("t", ROWS) == 2
    assert ask(cursor, "SELECT * FROM t ORDER BY id").to_pylist() == ROWS.to_pylist()
    with pytest.raises(adbc.Error, match="already exists"):
        cursor.adbc_ingest("t", ROWS)
    cursor.adbc_ingest("t", ROWS, mode="append")
    assert ask(cursor, "SELECT * FROM t").num_rows == 4
    cursor.adbc_ingest("t", ROWS.slice(1), mode="replace")
    assert ask(cursor, "SELECT id FROM t").to_pylist() == [{"Id": 2}]
    with pytest.raises(adbc.Error, match="does not exist"):
        cursor.adbc_ingest("missing", ROWS, mode="append")


def test_an_ingest_is_one_commit_or_none(server, cursor):
    server.sql("CREATE DATABASE dw; CREATE TABLE dw.t (id BIGINT PRIMARY KEY)")
    batches = [pa.record_batch({"id": range(start, start + 50_000)}) for start in range(0, 200_000, 50_000)]
    bad = pa.record_batch({"id": [0, None]})

    with pytest.raises(adbc.Error, match="row 200002"):
        cursor.adbc_ingest("t", pa.Table.from_batches([*batches, bad]), "append", db_schema_name="dw")

    def cancelled():
        yield from batches
        server.running(1)
        other.adbc_cancel()
        raise OSError("the source failed")

    with adbc.connect(server.flight, autocommit=True) as connection, connection.cursor() as other:
        with pytest.raises(Exception, match="source failed|(?i:cancel)"):
            rows = pa.RecordBatchReader.from_batches(bad.schema, cancelled())
            other.adbc_ingest("t", rows, "append", db_schema_name="dw")
    server.running(0)
    cursor.adbc_ingest("t", pa.Table.from_batches(batches), "append", db_schema_name="dw")
    assert server.sql("SELECT total_record_count FROM dw.`t$snapshots`") == [[200_000]]
    assert ask(cursor, "SELECT * FROM dw.t").num_rows == 200_000


def test_statements_take_parameters(cursor):
    cursor.execute("CREATE TABLE t (id INT PRIMARY KEY, name STRING, day DATE)")
    cursor.executemany("INSERT INTO t VALUES (?, ?, ?)", [(1, "it's", dt.date(2026, 3, 1)), (2, None, None)])
    assert cursor.rowcount == 2
    for id, name in [(1, "it's"), (2, None)]:
        assert ask(cursor, "SELECT name FROM t WHERE id = $1", id).to_pylist() == [{"name": name}]
    assert ask(cursor, "SELECT id FROM t WHERE day = ?", dt.date(2026, 3, 1)).to_pylist() == [{"id": 1}]
    assert cursor.adbc_execute_schema("SELECT name FROM t") == pa.schema({"name": pa.string()})
    for sql, cause in [("SELECT * FROM nope", "does not exist"), ("USE default", "no sessions")]:
        with pytest.raises(adbc.Error, match=cause):
            cursor.execute(sql)
    with pytest.raises(Exception, match="zero"):
        ask(cursor, "SELECT 1 / (300000 - value) FROM generate_series(1, 400000)")


def test_the_catalog_is_listed(server):
    server.sql(
        "CREATE DATABASE dw; CREATE TABLE dw.t (id INT, name STRING); CREATE VIEW dw.v AS SELECT id FROM t"
    )
    options = {"username": "ann", "password": "any", "adbc.flight.sql.rpc.call_header.database": "dw"}
    with adbc.connect(server.flight, options, autocommit=True) as connection:
        assert connection.adbc_get_info()["vendor_name"] == "Tarn"
        assert connection.adbc_get_table_schema("t", db_schema_filter="dw").names == ["id", "name"]
        [catalog] = connection.adbc_get_objects(db_schema_filter="dw").read_all().to_pylist()
        tables = catalog["catalog_db_schemas"][0]["db_schema_tables"]
        assert [(one["table_name"], one["table_type"], len(one["table_columns"])) for one in tables] == [
            ("t", "TABLE", 2),
            ("v", "VIEW", 1),
        ]
        with connection.cursor() as cursor:
            assert ask(cursor, "SELECT * FROM v").num_rows == 0
