"""Real Spark and Trino. They are large and slow, so pytest runs this file only when it is named."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

import pytest
import requests

from server import Server, environment
from tools import HERE, eventually, free_port, paimon, running, tool

WIDE = """
CREATE TABLE policy (company STRING, no BIGINT, status STRING, premium DECIMAL(12, 2), policy_ts TIMESTAMP(3),
    teeth ARRAY<INT>, dental_ts TIMESTAMP(6), PRIMARY KEY (company, no)) PARTITIONED BY (company)
WITH ('merge-engine' = 'partial-update', 'fields.policy_ts.sequence-group' = 'status,premium',
    'fields.dental_ts.sequence-group' = 'teeth', 'metadata.iceberg.storage' = '{storage}');
INSERT INTO policy (company, no, status, premium, policy_ts)
VALUES ('t k', 1, 'open', 1.5, '2026-03-02 08:00:00.123'), ('泰康', 2, 'open', -2.25, '2026-03-01');
CALL sys.compact('policy'); CALL sys.create_tag('policy', 'first');
ALTER TABLE policy RENAME COLUMN status TO state;
INSERT INTO policy (company, no, state, policy_ts, teeth, dental_ts)
VALUES ('t k', 1, 'late', '2026-03-01', [11, 12], '2026-03-03');
CALL sys.compact('policy')"""
STITCHED = [["t k", 1, "open", "1.50", [11, 12]], ["泰康", 2, "open", "-2.25", None]]


def spark(folder, statements, **settings):
    """Each statement's rows."""
    home = tool("spark")
    ran = subprocess.run(
        [home / "bin/python", HERE / "spark_sql.py"],
        input=json.dumps({"statements": statements, "settings": settings}),
        capture_output=True,
        text=True,
        cwd=folder,
        env=environment({"SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC", "LC_ALL": "C.UTF-8"}),
    )
    assert ran.returncode == 0, re.sub(r"\n\tat .*", "", ran.stderr)[-3000:]
    return json.loads(ran.stdout.splitlines()[-1])


def test_hive_tables_that_spark_wrote_are_migrated(tmp_path):
    columns = "id INT, paid DECIMAL(12, 2), at TIMESTAMP, tags ARRAY<STRING>"
    values = """(1, 1.5, TIMESTAMP '9999-12-31 00:00:00', array('a', NULL), 'x', 'a/b:c'),
        (2, -2, TIMESTAMP '2026-03-01 08:00:00.123456', NULL, NULL, NULL),
        (3, NULL, NULL, array(), 'wxyz', '')"""
    kinds = {"hive_parquet": "STORED AS PARQUET", "hive_orc": "STORED AS ORC"}
    kinds |= {"spark_parquet": "USING PARQUET", "spark_orc": "USING ORC"}
    statements = ["CREATE DATABASE dw", "SET spark.sql.hive.convertMetastoreParquet = false"]
    statements += ["SET spark.sql.hive.convertMetastoreOrc = false"]
    for name, kind in kinds.items():
        code = "CHAR(4)" if name.startswith("hive") else "STRING"
        statements += [
            f"CREATE TABLE dw.{name} ({columns}, code {code}, org STRING) {kind} PARTITIONED BY (org)",
            f"INSERT INTO dw.{name} VALUES {values}",
            f"ALTER TABLE dw.{name} ADD PARTITION (org = 'empty')",
            f"ALTER TABLE dw.{name} ADD COLUMNS (added BIGINT)",
            f"INSERT INTO dw.{name} (id, added, org) VALUES (4, 7, 'new')",
        ]
    query = "SELECT id, CAST(paid AS STRING), date_format(at, 'yyyy-MM-dd HH:mm:ss.SSSSSS'), tags,"
    # Through Hive's own readers, Spark shows a null partition by its folder's name.
    query += " trim(code), added, nullif(org, '__HIVE_DEFAULT_PARTITION__')"
    queries = [f"{query} FROM dw.{name} ORDER BY id" for name in kinds]
    expected = dict(zip(kinds, spark(tmp_path, statements + queries)[-len(kinds) :], strict=True))

    lake = Server(tmp_path).start()
    try:
        reports = lake.dicts(f"CALL sys.migrate_database('folder', '{tmp_path}/spark-warehouse/dw.db')")
        assert [report["table_name"] for report in reports if report["rewritten_files"]] == ["dw.hive_orc"]
        for name, rows in expected.items():
            own = (
                "id, CAST(paid AS STRING), to_char(at, '%Y-%m-%d %H:%M:%S%.6f'), tags, trim(code), added, org"
            )
            assert len(rows) == 4 and lake.sql(f"SELECT {own} FROM dw.{name} ORDER BY id") == rows, name
            [java] = paimon(Path(lake.warehouse) / "dw.db" / name, {"op": "read"})
            java = sorted(([*row.values()] for row in java["rows"]), key=lambda row: row[0])
            assert [[*row[:4], row[4] and row[4].strip(), *row[5:]] for row in java] == rows, name
    finally:
        lake.kill()
    assert spark(tmp_path, queries) == list(expected.values())


def test_spark_reads_the_iceberg_view(tmp_path):
    (lake := Server(tmp_path)).beside(WIDE.format(storage="hadoop-catalog"))
    settings = {"spark.jars": ",".join(map(str, tool("spark-iceberg").glob("*.jar")))}
    settings |= {"spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog"}
    settings |= {
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": f"{lake.warehouse}/iceberg",
    }
    queries = [
        "SELECT company, no, state, CAST(premium AS STRING), teeth FROM lake.default.policy ORDER BY no",
        "SELECT CAST(policy_ts AS STRING) FROM lake.default.policy WHERE premium > 0 AND company = 't k'",
        "SELECT status, teeth FROM lake.default.policy VERSION AS OF 'first' WHERE no = 1",
    ]
    assert spark(tmp_path, queries, **settings) == [STITCHED, [["2026-03-02 08:00:00.123"]], [["open", None]]]


@pytest.fixture
def trino(tmp_path):
    home, port = tool("trino") / "opt/trino-server", free_port()
    (tmp_path / "etc/catalog").mkdir(parents=True)
    (tmp_path / "plugin").mkdir()
    (tmp_path / "plugin/iceberg").symlink_to(home / "plugin/iceberg")
    config = "node.environment=test node.bind-ip=127.0.0.1 node.internal-address=127.0.0.1"
    config += (
        f" http-server.http.port={port} discovery.uri=http://127.0.0.1:{port} plugin.dir={tmp_path}/plugin"
    )
    catalog = "connector.name=iceberg iceberg.catalog.type=TESTING_FILE_METASTORE"
    catalog += (
        f" hive.metastore.catalog.dir=file://{tmp_path}/meta iceberg.register-table-procedure.enabled=true"
    )
    (tmp_path / "etc/config.properties").write_text(config.replace(" ", "\n"))
    (tmp_path / "etc/catalog/ice.properties").write_text(catalog.replace(" ", "\n"))
    command = (
        "java -Xmx2g -XX:TieredStopAtLevel=1 -Djdk.attach.allowAttachSelf=true -Dconfig=etc/config.properties"
    )
    url, headers = f"http://127.0.0.1:{port}/v1", {"X-Trino-User": "test", "X-Trino-Catalog": "ice"}

    def query(sql):
        answer, rows = requests.post(f"{url}/statement", sql.encode(), headers=headers).json(), []
        while "nextUri" in answer:
            answer = requests.get(answer["nextUri"], headers=headers).json()
            rows += answer.get("data", [])
        assert "error" not in answer, answer["error"]["message"]
        return rows

    def is_ready():
        """It answers some seconds before it has found its own node."""
        with contextlib.suppress(AssertionError, requests.RequestException):
            return query("SELECT count(*) FROM system.runtime.nodes") == [[1]]

    start = [*command.split(), "-cp", f"{home}/lib/*", "io.trino.server.TrinoServer"]
    with running(start, cwd=tmp_path, env=environment({"LC_ALL": "C.UTF-8"})):
        eventually(is_ready, 300)
        yield query


def test_trino_reads_the_iceberg_view(tmp_path, trino):
    (lake := Server(tmp_path)).beside(WIDE.format(storage="table-location"))
    trino("CREATE SCHEMA dw")
    trino(f"CALL system.register_table('dw', 'policy', '{lake.warehouse}/default.db/policy')")
    assert trino("SELECT company, no, state, premium, teeth FROM dw.policy ORDER BY no") == STITCHED
    recent = "policy_ts > TIMESTAMP '2026-03-02 08:00:00.122' AND company = 't k'"
    assert trino(f"SELECT no, CAST(policy_ts AS VARCHAR) FROM dw.policy WHERE {recent}") == [
        [1, "2026-03-02 08:00:00.123000"]
    ]
