"""A table's Iceberg view, as pyiceberg and ClickHouse read it, and as Java Paimon carries it on."""

import json
import os
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import chdb
import pytest
from pyiceberg.table import StaticTable

from server import Server
from tools import eventually, paimon

VIEW = "'metadata.iceberg.storage' = 'table-location'"
IN_CATALOG = "'metadata.iceberg.storage' = 'hadoop-catalog'"


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    """ClickHouse reads only below it."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def lake(tmp_path):
    return Server(tmp_path)


def folder(lake, table="t"):
    return Path(lake.warehouse) / "default.db" / table


def view(location, **properties):
    return StaticTable.from_metadata(str(location), properties)


def rows(location, *, properties=None, **scan):
    found = view(location, **(properties or {})).scan(**scan).to_arrow().to_pylist()
    return sorted((tuple(row.values()) for row in found), key=lambda row: row[0])


def clickhouse(location, select="*", where="true"):
    query = f"SELECT {select} FROM icebergLocal('{location}') WHERE {where} ORDER BY 1"
    return [tuple(row) for row in json.loads(chdb.query(query, "JSONCompact").bytes())["data"]]


def assert_shows(location, expected):
    assert rows(location) == expected
    assert clickhouse(location) == expected


def test_every_type_is_read_and_filtered(lake):
    lake.beside(f"""
        CREATE TABLE t (id INT NOT NULL, tiny TINYINT, big BIGINT, ok BOOLEAN, f FLOAT, d DOUBLE,
            small DECIMAL(5, 2), wide DECIMAL(30, 4), name STRING COMMENT '姓名', raw BYTES, day DATE,
            at3 TIMESTAMP(3), at6 TIMESTAMP(6), instant TIMESTAMP_LTZ(6), tags ARRAY<ARRAY<INT>>,
            counts MAP<STRING, INT>, place ROW<city STRING, codes ARRAY<INT>>) WITH ({VIEW});
        INSERT INTO t VALUES (1, -3, 9000000000, true, 1.5, 2.25, -1.29, 12345678901234567890.5,
            'a name that is longer than its bounds', X'00ff', '9999-12-31', '1969-12-31 23:59:59.5',
            '2026-03-01 08:00:00.000001', '2026-03-01 08:00:00Z', [[1, NULL]], MAP {{'a': 1}},
            named_struct('city', '上海', 'codes', [2]));
        INSERT INTO t (id) VALUES (2)""")
    full = (1, -3, 9_000_000_000, True, 1.5, 2.25, Decimal("-1.29"), Decimal("12345678901234567890.5"))
    full += ("a name that is longer than its bounds", b"\x00\xff", date(9999, 12, 31))
    full += (datetime(1969, 12, 31, 23, 59, 59, 500000), datetime(2026, 3, 1, 8, 0, 0, 1))
    full += (datetime(2026, 3, 1, 8, tzinfo=UTC), [[1, None]], [("a", 1)], {"city": "上海", "codes": [2]})
    table = view(folder(lake))
    assert rows(folder(lake), row_filter="id = 1") == [full]
    assert table.schema().find_field("name").doc == "姓名"
    for hit, miss in [
        ("tiny = -3", "tiny < -3"),
        ("big = 9000000000", "big > 9000000000"),
        ("small = -1.29", "small > -1.29"),
        ("wide = 12345678901234567890.5000", "wide < 0.0000"),
        ("name = 'a name that is longer than its bounds'", "name = 'b'"),
        ("day = '9999-12-31'", "day < '9999-12-31'"),
        ("at3 = '1969-12-31T23:59:59.500'", "at3 > '1969-12-31T23:59:59.500'"),
        ("at6 = '2026-03-01T08:00:00.000001'", "at6 = '2026-03-01T08:00:00'"),
    ]:
        assert [len(table.scan(test).plan_files()) for test in (hit, miss)] == [1, 0], hit
    chosen = "id, toString(wide), toString(at3), tags, place.city"
    assert clickhouse(folder(lake), chosen, "small = -1.29") == [
        (1, "12345678901234567890.5", "1969-12-31 23:59:59.500000", [[1, None]], "上海")
    ]


def test_it_follows_writes_partitions_columns_tags_and_rollbacks(lake):
    lake.beside(
        f"""CREATE TABLE t (id INT, v STRING, `分 区` STRING, day DATE)
        PARTITIONED BY (`分 区`, day) WITH ({VIEW})"""
    )
    assert rows(t := folder(lake)) == []
    lake.beside(
        """INSERT INTO t VALUES (1, 'a', 'x/y 50%', '2026-03-01'), (2, 'b', NULL, NULL);
        CALL sys.create_tag('t', 'one')"""
    )
    first = [(1, "a", "x/y 50%", date(2026, 3, 1)), (2, "b", None, None)]
    assert rows(t) == first
    assert clickhouse(t, "id, `分 区`", "day = '2026-03-01' OR day IS NULL") == [(1, "x/y 50%"), (2, None)]
    assert [len(view(t).scan(test).plan_files()) for test in ("day IS NULL", "day > '2026-03-01'")] == [1, 0]

    lake.beside("""ALTER TABLE t RENAME COLUMN v TO w; ALTER TABLE t ALTER COLUMN id TYPE BIGINT;
        ALTER TABLE t ADD COLUMN v INT""")
    assert [field.name for field in view(t).schema().fields] == ["id", "w", "分 区", "day", "v"]
    lake.beside("INSERT INTO t VALUES (5000000000, 'c', 'z', NULL, 7); DELETE FROM t WHERE id = 2")
    now = [(1, "a", None), (5_000_000_000, "c", 7)]
    assert rows(t, selected_fields=("id", "w", "v")) == now == clickhouse(t, "id, w, v")
    assert rows(t, snapshot_id=view(t).snapshot_by_name("one").snapshot_id) == first

    lake.beside("CALL sys.rollback_to('t', 'one')")
    assert clickhouse(t, "id, w") == [(1, "a"), (2, "b")]
    lake.beside("INSERT OVERWRITE t VALUES (3, 'd', NULL, NULL, 1); CALL sys.delete_tag('t', 'one')")
    assert rows(t, selected_fields=("id", "w")) == [(1, "a"), (3, "d")] == clickhouse(t, "id, w")
    assert list(view(t).refs()) == ["main"]


def test_a_long_history_keeps_few_files_and_every_tag(lake):
    lake.beside(f"""CREATE TABLE t (id INT, v STRING)
            WITH ('snapshot.num-retained.min' = '3', 'snapshot.num-retained.max' = '3');
        INSERT INTO t VALUES (0, 'a'); CALL sys.create_tag('t', 'early'); INSERT INTO t VALUES (1, 'a');
        ALTER TABLE t SET ({VIEW}); ALTER TABLE t RENAME COLUMN v TO w""")
    written = set((metadata := folder(lake) / "metadata").glob("*.avro"))
    for path in written:
        os.utime(path, (0, 0))
    lake.beside("".join(f"INSERT INTO t VALUES ({n}, 'b');" for n in range(2, 34)))
    assert_shows(folder(lake), [(n, "b" if n > 1 else "a") for n in range(34)])
    table = view(folder(lake))
    assert len(table.snapshots()) <= 5 and len(list(metadata.glob("*.json"))) == 3
    assert rows(folder(lake), snapshot_id=table.snapshot_by_name("early").snapshot_id) == [(0, "a")]
    assert sum(path.exists() for path in written) == 2, "only the tag's list and manifest stay"


@pytest.mark.parametrize(
    "options",
    [
        "'sequence.field' = 'at'",
        "'sequence.field' = 'at', 'changelog-producer' = 'lookup'",
        "'deletion-vectors.enabled' = 'true'",
        "'merge-engine' = 'partial-update', 'fields.at.sequence-group' = 'v'",
    ],
)
def test_the_service_keeps_a_key_table_fresh(server, options):
    server.sql(f"""CREATE TABLE t (id INT PRIMARY KEY, v STRING, at INT)
        WITH ({VIEW}, 'tarn.iceberg.freshness' = '1 s', {options})""")
    for change, expected in [
        (
            "INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 1), (3, 'c', 1)",
            [(1, "a", 1), (2, "b", 1), (3, "c", 1)],
        ),
        ("INSERT INTO t VALUES (1, 'd', 2)", [(1, "d", 2), (2, "b", 1), (3, "c", 1)]),
        ("DELETE FROM t WHERE id = 2", [(1, "d", 2), (3, "c", 1)]),
    ]:
        server.sql(change)
        eventually(lambda expected=expected: rows(folder(server)) == expected)
    assert clickhouse(folder(server)) == expected
    eventually(lambda: not server.sql("SELECT * FROM sys.tasks WHERE state != 'succeeded'"))


def test_a_full_compaction_shows_a_delete_that_came_alone(lake):
    lake.beside(f"""CREATE TABLE t (id INT PRIMARY KEY, at INT)
            WITH ({VIEW}, 'sequence.field' = 'at', 'changelog-producer' = 'lookup');
        INSERT INTO t VALUES (1, 1), (2, 1); DELETE FROM t WHERE id = 1""")
    assert rows(folder(lake)) == [(1, 1), (2, 1)]
    lake.beside("CALL sys.compact('t')")
    assert_shows(folder(lake), [(2, 1)])


def test_an_overwrite_and_a_rescale_of_a_key_table_show_at_once(lake):
    lake.beside(f"CREATE TABLE t (id INT PRIMARY KEY) WITH ({VIEW}); INSERT OVERWRITE t VALUES (1), (2)")
    assert rows(folder(lake)) == [(1,), (2,)]
    lake.beside("CALL sys.rescale('t', 3)")
    assert rows(folder(lake)) == [(1,), (2,)]
    assert "keys twice" in refusal(lake, "ALTER TABLE t SET ('num-levels' = '3')")


def test_a_branch_brings_its_rows_and_options_unless_iceberg_cannot_read_them(lake):
    lake.beside(f"""CREATE TABLE t (id INT, v INT) WITH ({VIEW}); INSERT INTO t VALUES (1, 1);
        CALL sys.create_tag('t', 'one'); CALL sys.create_branch('t', 'bad', 'one');
        CALL sys.create_branch('t', 'good', 'one');
        INSERT INTO t VALUES (2, 2); ALTER TABLE `t$branch_bad` ALTER COLUMN v TYPE STRING;
        ALTER TABLE `t$branch_good` SET ({IN_CATALOG}); INSERT INTO `t$branch_good` VALUES (3, 3)""")
    assert "stored as INT" in refusal(lake, "CALL sys.fast_forward('t', 'bad')")
    assert rows(folder(lake)) == [(1, 1), (2, 2)]
    lake.beside("CALL sys.fast_forward('t', 'good')")
    assert rows(f"{lake.warehouse}/iceberg/default/t") == [(1, 1), (3, 3)]
    assert not (folder(lake) / "metadata").exists()


def test_a_failure_costs_no_commit_and_the_service_mends_it(server):
    server.sql(f"CREATE TABLE t (id INT) WITH ({VIEW})")
    shutil.rmtree(metadata := folder(server) / "metadata")
    metadata.write_text("in the way")
    server.sql("INSERT INTO t VALUES (1)")
    assert "the Iceberg view of default.t" in server.refusal("CALL sys.publish_iceberg('t')", None)
    eventually(lambda: server.sql("SELECT * FROM sys.tasks WHERE error LIKE '%Iceberg view%'"))
    metadata.unlink()
    eventually((metadata / "version-hint.text").exists)
    assert_shows(folder(server), [(1,)])
    assert server.sql("CALL sys.publish_iceberg('t')") == [[f"{metadata}/v1.metadata.json"]]


def test_erased_values_leave_the_view(lake):
    lake.beside(f"""CREATE TABLE t (id INT, name STRING) WITH ({VIEW});
        INSERT INTO t VALUES (1, 'ann'), (2, 'zed');
        CALL sys.create_tag('t', 'old'); INSERT INTO t VALUES (3, 'bob')""")
    before = set((metadata := folder(lake) / "metadata").glob("*.avro"))
    assert "not Paimon's" not in lake.beside("CALL sys.erase('t', 'id = 2')").stdout
    assert not before & set(metadata.iterdir())
    assert_shows(folder(lake), [(1, "ann"), (3, "bob")])
    assert rows(folder(lake), snapshot_id=view(folder(lake)).snapshot_by_name("old").snapshot_id) == [
        (1, "ann")
    ]


def test_it_moves_and_goes_with_its_table(lake):
    catalog = Path(lake.warehouse) / "iceberg/default"
    lake.beside(
        f"CREATE TABLE t (id INT) WITH ({IN_CATALOG}); INSERT INTO t VALUES (1); ALTER TABLE t RENAME TO u"
    )
    assert rows(catalog / "u") == [(1,)] and not (catalog / "t").exists()
    lake.beside(f"ALTER TABLE u SET ({VIEW}); ALTER TABLE u RENAME TO t")
    assert_shows(folder(lake), [(1,)])
    assert not (catalog / "u").exists()
    lake.beside(f"ALTER TABLE t SET ({IN_CATALOG})")
    assert not (folder(lake) / "metadata").exists()
    lake.beside("DROP TABLE t")
    assert not list(catalog.iterdir())

    (theirs := catalog / "t/metadata/00001-a.metadata.json").parent.mkdir(parents=True)
    theirs.write_text("{}")
    assert "holds another Iceberg table" in refusal(lake, f"CREATE TABLE t (id INT) WITH ({IN_CATALOG})")
    assert theirs.exists()


def refusal(lake, sql):
    return lake.beside(sql, 1).stderr


def test_what_its_readers_would_get_wrong_is_refused(lake):
    for definition, cause in [
        (f"(at TIMESTAMP(9)) WITH ({VIEW})", "TIMESTAMP(9) in column at"),
        (f"(clocks ARRAY<TIME>) WITH ({VIEW})", "in column clocks"),
        (f"(id INT, at TIMESTAMP(3)) PARTITIONED BY (at) WITH ({VIEW})", "its partitions must be"),
        (f"(id INT) WITH ({VIEW}, 'deletion-vectors.enabled' = 'true')", "would see deleted rows"),
        (f"(id INT) WITH ({VIEW}, 'metadata.iceberg.format-version' = '3')", "format-version"),
        ("(id INT) WITH ('metadata.iceberg.storage' = 'hive-catalog')", "hive-catalog"),
        (f"(id INT) WITH ({VIEW}, 'tarn.iceberg.freshness' = 'soon')", "a duration"),
    ]:
        assert cause in refusal(lake, f"CREATE TABLE t {definition}")
    lake.beside(f"CREATE TABLE t (id INT, v INT) WITH ({VIEW}); INSERT INTO t VALUES (1, 2)")
    assert "stored as INT, as STRING" in refusal(lake, "ALTER TABLE t ALTER COLUMN v TYPE STRING")
    lake.beside("ALTER TABLE t RESET ('metadata.iceberg.storage'); ALTER TABLE t ALTER COLUMN v TYPE STRING")
    assert "INSERT OVERWRITE" in refusal(lake, f"ALTER TABLE t SET ({VIEW})")
    lake.beside(f"INSERT OVERWRITE t SELECT * FROM t; ALTER TABLE t SET ({VIEW})")
    assert "stored as INT" in refusal(lake, "CALL sys.rollback_to('t', snapshot_id => 1)")
    assert_shows(folder(lake), [(1, "2")])


def test_java_paimon_and_tarn_take_turns(lake):
    lake.beside(f"""CREATE TABLE t (id INT, p STRING, v STRING, PRIMARY KEY (id, p)) PARTITIONED BY (p)
        WITH ({VIEW}, 'bucket' = '1'); INSERT INTO t VALUES (1, 'x', 'a'), (2, 'y', 'b');
        CALL sys.compact('t')""")
    uuid = view(t := folder(lake)).metadata.table_uuid
    paimon(t, {"op": "write", "rows": [{"id": 1, "p": "x", "v": "java"}]}, {"op": "compact"})
    assert rows(t) == [(1, "x", "java"), (2, "y", "b")]
    lake.beside("INSERT INTO t VALUES (2, 'y', 'tarn'); CALL sys.compact('t')")
    assert_shows(t, [(1, "x", "java"), (2, "y", "tarn")])
    assert view(t).metadata.table_uuid == uuid


def test_it_is_read_from_a_bucket(tmp_path, minio):
    lake = Server(tmp_path, warehouse=f"s3://{minio.new_bucket()}/wh", variables=minio.variables())
    lake.beside(
        f"""CREATE TABLE t (id INT, p STRING) PARTITIONED BY (p) WITH ({IN_CATALOG});
        INSERT INTO t VALUES (1, 'a:b')"""
    )
    keys = {"s3.access-key-id": "testkey", "s3.secret-access-key": "testsecret", "s3.region": "us-east-1"}
    keys |= {"s3.endpoint": f"http://127.0.0.1:{minio.port}", "s3.resolve-region": "false"}
    assert rows(f"{lake.warehouse}/iceberg/default/t", properties=keys) == [(1, "a:b")]
    lake.beside("DROP TABLE t")
    assert minio.keys(f"{lake.warehouse[5:]}/iceberg") == []
