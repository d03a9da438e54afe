"""Jobs that copy PostgreSQL, MySQL and MariaDB, and follow their logs."""

import contextlib
import random
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import psycopg
import pymysql
import pytest

from databases import Mariadb, Postgres
from jobs import ROWS, SUMS, becomes, feed, job, logged, sync, trouble, up_to_date
from tools import eventually

CHUNK = "scan.incremental.snapshot.chunk.size"
LAKE = "SELECT * FROM lake.t ORDER BY id"
DOUBLES = "[1e100, 1e15, 100000000000000.0, 1234567890123456.8, 0.00000015, 1e-16, 0.0]"


@pytest.fixture(params=["postgres", "mysql", "mariadb"])
def database(request):
    return request.getfixturevalue(request.param).new_database()


@pytest.fixture(params=["mysql", "mariadb"])
def my_database(request):
    return request.getfixturevalue(request.param).new_database()


def copies(server, name="lake"):
    return up_to_date(server).sql(
        f"SELECT count(*) FROM sys.job_log WHERE job = '{name}' AND message LIKE 'Copying%again%'"
    )[0][0]


def is_paused(server, table, cause):
    paused = f"SELECT table_name FROM sys.job_tables WHERE paused_because LIKE '%{cause}%'"
    becomes(server, paused, [[f"lake.{table}"]])


def matches(server, database, table, order="id"):
    columns = (
        "SELECT column_name FROM information_schema.columns WHERE "
        "table_name = '{}' AND table_schema IN ('public', '{}')"
    )
    names = ", ".join(sorted(name for [name] in database.run(columns.format(table, database.name))))
    becomes(
        server,
        f"SELECT {names} FROM lake.{table} ORDER BY {order}",
        sorted(
            database.run(f"SELECT {names} FROM {table}"), key=lambda row: row[names.split(", ").index(order)]
        ),
    )
    eventually(lambda: sorted(row[0] for row in server.sql(f"DESCRIBE lake.{table}")) == names.split(", "))


def test_columns_follow_and_plain_changes_need_no_copy(server, database):
    database.run(
        "CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9) DEFAULT '5')", "INSERT INTO t VALUES (1, 'x')"
    )
    sync(server, database.source())
    becomes(server, LAKE, [[1, "x"]])
    database.run("ALTER TABLE t RENAME COLUMN a TO b", "INSERT INTO t VALUES (2, 'y'), (3, NULL)")
    becomes(server, "SELECT b FROM lake.t ORDER BY id", [["x"], ["y"], [None]])
    database.run("ALTER TABLE t ADD n INT", "UPDATE t SET id = 4, n = 1 WHERE id = 3")
    becomes(server, LAKE, [[1, "x", None], [2, "y", None], [4, None, 1]])
    assert copies(server) == 0
    widen = "ALTER COLUMN n TYPE BIGINT" if database.is_postgres else "MODIFY n BIGINT"
    database.run(
        "ALTER TABLE t DROP b",
        "ALTER TABLE t ADD b VARCHAR(9)",
        f"ALTER TABLE t {widen}",
        f"UPDATE t SET n = {2**40}",
    )
    database.run(
        "ALTER TABLE t ADD c INT DEFAULT 3",
        "CREATE TABLE later (id INT PRIMARY KEY)",
        "INSERT INTO later VALUES (7)",
    )
    becomes(server, "SELECT DISTINCT b, n, c FROM lake.t", [[None, 2**40, 3]])
    becomes(server, "SELECT * FROM lake.later", [[7]])
    database.run("TRUNCATE t")
    becomes(server, LAKE, [])


def test_an_incompatible_change_pauses_one_table(server, database):
    for table in ["t", "other"]:
        database.run(
            f"CREATE TABLE {table} (id INT PRIMARY KEY, v VARCHAR(9))", f"INSERT INTO {table} VALUES (1, '1')"
        )
    sync(server, database.source())
    job(server, "lake", phase="live", applied=2)
    retype = "ALTER COLUMN v TYPE INT USING v::INT" if database.is_postgres else "MODIFY v INT"
    database.run(
        f"ALTER TABLE t {retype}", "INSERT INTO t VALUES (2, 2)", "INSERT INTO other VALUES (2, '2')"
    )
    becomes(server, "SELECT count(*) FROM lake.other", [[2]])
    assert "lake.t is paused: column v is now INT at the source" in trouble(server, "lake")
    assert server.sql(LAKE) == [[1, "1"]]
    database.run("DELETE FROM t WHERE id = 1")
    server.sql("ALTER TABLE lake.t DROP COLUMN v; START JOB lake")
    becomes(server, LAKE, [[2, 2]])


def test_keys_of_any_case_that_change_during_a_resumed_copy(server, database):
    collation = "" if database.is_postgres else "COLLATE utf8mb4_general_ci"
    keys = [f"{letter}{number}''\\\\" for letter in "aBcD" for number in range(60)]
    database.run(f"CREATE TABLE t (id VARCHAR(9) {collation}, part BIGINT, n INT, PRIMARY KEY (id, part))")
    database.run(
        "INSERT INTO t VALUES "
        + ", ".join(f"('{key}', {2**60 + part}, 0)" for key in keys for part in [0, 1])
    )
    sync(server, database.source(**{CHUNK: 7}))
    logged(server, "Created table", "lake")
    for statement in [
        "UPDATE t SET n = n + 1",
        "UPDATE t SET id = upper(id) WHERE part % 2 = 0",
        "DELETE FROM t WHERE id LIKE 'c1%'",
    ]:
        database.run(statement)
        server.kill()
        server.start()
    becomes(server, "SELECT * FROM lake.t ORDER BY id, part", sorted(database.run("SELECT * FROM t")))
    assert copies(server) == 0


def test_a_sum_gets_each_change_once_across_the_copy(server, database):
    database.run("CREATE TABLE events (id INT PRIMARY KEY, n BIGINT)")
    if database.is_postgres:
        database.run("ALTER TABLE events REPLICA IDENTITY FULL")
    writer = threading.Thread(
        target=database.run, args=[f"INSERT INTO events VALUES ({id}, 1)" for id in range(1500)]
    )
    writer.start()
    feed(
        server,
        "id INT, n BIGINT",
        database.source(**{"table-name": "events"}),
        SUMS,
        "SELECT id % 2, n FROM {}",
    )
    writer.join()
    database.run("UPDATE events SET n = 3 WHERE id = 0", "DELETE FROM events WHERE id = 1")
    becomes(server, ROWS, [[0, 752], [1, 749]])
    database.run("ALTER TABLE events DROP n")
    assert "has no column n" in job(server, state="failed")["last_error"]


def meddle(database, chance, steps):
    """Random changes to rows, columns and tables. Those that the database refuses are left out."""
    with database.engine.connect(database.name) as connection, connection.cursor() as cursor:
        for _ in range(steps):
            table, column, other = chance.choice(["a", "b", "c"]), *chance.sample(["c1", "c2", "c3", "c4"], 2)
            id, value = chance.randrange(40), chance.choice([chance.randrange(100), "NULL"])
            widen = (
                f"ALTER COLUMN {column} TYPE BIGINT" if database.is_postgres else f"MODIFY {column} BIGINT"
            )
            choices = [
                (12, [f"INSERT INTO {table} (id, {column}) VALUES ({id}, {value})"]),
                (6, [f"UPDATE {table} SET {column} = {value} WHERE id % 5 = {id % 5}"]),
                (3, [f"UPDATE {table} SET id = {chance.randrange(40)} WHERE id = {id}"]),
                (3, [f"DELETE FROM {table} WHERE id = {id}"]),
                (
                    2,
                    [
                        "BEGIN",
                        f"DELETE FROM {table} WHERE id > {id}",
                        f"INSERT INTO {table} (id) VALUES (40)",
                        chance.choice(["COMMIT", "ROLLBACK"]),
                    ],
                ),
                (1, [f"ALTER TABLE {table} ADD {column} INT DEFAULT {value}"]),
                (0.4, [f"ALTER TABLE {table} DROP {column}"]),
                (0.6, [f"ALTER TABLE {table} RENAME COLUMN {column} TO {other}"]),
                (0.3, [f"ALTER TABLE {table} {widen}"]),
                (0.1, [f"TRUNCATE {table}"]),
                (0.1, [f"DROP TABLE {table}", f"CREATE TABLE {table} (id INT PRIMARY KEY, c1 INT, c2 INT)"]),
            ]
            [statements] = chance.choices(
                [choice for _, choice in choices], [weight for weight, _ in choices]
            )
            for statement in statements:
                with contextlib.suppress(psycopg.DatabaseError, pymysql.DatabaseError):
                    cursor.execute(statement)
            time.sleep(0.003)


def test_random_changes_with_kills_and_a_restart_of_the_source(server, database, seed):
    chance = random.Random(seed)
    database.run(*(f"CREATE TABLE {table} (id INT PRIMARY KEY, c1 INT, c2 INT)" for table in "abc"))
    meddle(database, chance, 100)
    sync(server, database.source(**{CHUNK: 5}))
    for round in range(6):
        meddle(database, chance, 120)
        if round == 2:
            database.engine.restart()
        else:
            server.kill()
            server.start()
    for table in "abc":
        matches(server, database, table)
    found = job(up_to_date(server), "lake", phase="live")
    assert found["quarantined"] == 0 and server.sql("SELECT count(paused_because) FROM sys.job_tables") == [
        [0]
    ]


def same_from_copy_and_log(server, database, columns, expected):
    """`columns` has each one's type and value."""
    names = [f"c{number}" for number in range(len(columns))]
    declared = ", ".join(f"{name} {kind}" for name, (kind, _) in zip(names, columns, strict=True))
    values = ", ".join(value for _, value in columns)
    lenient = [] if database.is_postgres else ["SET sql_mode = ''"]
    database.run(
        *lenient, f"CREATE TABLE t (id INT PRIMARY KEY, {declared})", f"INSERT INTO t VALUES (1, {values})"
    )
    sync(server, database.source())
    job(server, "lake", phase="live")
    database.run(*lenient, f"INSERT INTO t VALUES (2, {values})", "INSERT INTO t (id) VALUES (3)")
    becomes(server, "SELECT * FROM lake.t WHERE id < 3 ORDER BY id", [[1, *expected], [2, *expected]])
    job(server, "lake", applied=3, quarantined=0)


def test_postgres_values(serve, postgres):
    cases = [
        ("BOOLEAN", "true", True),
        ("NUMERIC(9, 2)", "12.34", "12.34"),
        ("NUMERIC", "1e40", "1" + "0" * 40),
        ("REAL", "0.1", 0.1),
        ("FLOAT8", "0.1::FLOAT8 + 0.2::FLOAT8", 0.30000000000000004),
        ("CHAR(3)", "'泰'", "泰  "),
        ("TEXT", "''", ""),
        ("BYTEA", "'\\x00ff'", "00ff"),
        ("DATE", "'1970-01-01'", "1970-01-01"),
        ("TIMESTAMP", "'2024-03-02 07:00:00.000001'", "2024-03-02 07:00:00.000001"),
        ("TIMESTAMPTZ", "'2024-03-02 07:00'", "2024-03-01 23:00:00+00:00"),
        ("TIME", "'07:00:00.123456'", "07:00:00.123456"),
        ("JSONB", """'{"b": [1], "a": null}'""", '{"a": null, "b": [1]}'),
        ("TEXT[]", """ARRAY['a,"b"', NULL, 'NULL', '']""", ['a,"b"', None, "NULL", ""]),
        ("INT[]", "'{}'", []),
        ("BOX[]", "'{(1,1),(0,0);(2,2),(0,0)}'", "{(1,1),(0,0);(2,2),(0,0)}"),
        ("INT2VECTOR", "'1 2'", "1 2"),
        ("INET", "'10.0.0.1'", "10.0.0.1"),
    ]
    server = serve(variables={"TZ": "America/New_York"})
    same_from_copy_and_log(
        server, postgres.new_database(), [case[:2] for case in cases], [case[2] for case in cases]
    )


def test_mysql_values(serve, my_database):
    cases = [
        ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
        ("MEDIUMINT", "-5", -5),
        ("INT UNSIGNED", "4294967295", 4294967295),
        ("TINYINT(1)", "7", 7),
        ("DECIMAL(9, 2)", "-12.34", "-12.34"),
        ("FLOAT", "1.2345678", 1.2345678),
        ("BIT(9)", "b'100000001'", "257"),
        ("YEAR", "2024", 2024),
        ("DATE", "'0000-00-00'", None),
        ("DATE", "'1970-01-01'", "1970-01-01"),
        ("DATETIME(6)", "'2024-03-02 07:00:00.000001'", "2024-03-02 07:00:00.000001"),
        ("TIMESTAMP NULL", "'2024-03-02 07:00'", "2024-03-01 23:00:00+00:00"),
        ("TIME(3)", "'07:00:00.5'", "07:00:00.500"),
        ("VARCHAR(9) CHARSET gbk", "'泰康'", "泰康"),
        ("CHAR(9) CHARSET gbk", "X'41CCA9AAA13F'", "A泰\ue000?"),
        ("TEXT CHARSET sjis", "X'8160B1817C'", "\u301c\uff71\u2212"),
        ("DECIMAL(50, 2) ZEROFILL", "0.5", "0.50"),
        ("TEXT CHARSET latin1", "'é€'", "é€"),
        ("CHAR(99)", "'😀 '", "😀"),
        ("BINARY(3)", "X'ff'", "ff0000"),
        ("ENUM('a', 'it''s')", "'it''s'", "it's"),
        ("SET('a', 'b', 'c')", "'a,c'", "a,c"),
        ("JSON", """'{"b": [1, 2.5], "aa": "泰"}'""", '{"b": [1, 2.5], "aa": "泰"}'),
        ("JSON", f"'{DOUBLES}'", DOUBLES),
    ]
    if not isinstance(my_database.engine, Mariadb):
        cases.append(("TEXT CHARSET gb18030", "'泰😀a'", "泰😀a"))
    server = serve(variables={"TZ": "America/New_York"})
    same_from_copy_and_log(server, my_database, [case[:2] for case in cases], [case[2] for case in cases])
    job(server, "lake", zero_dates=2)


def test_large_values_that_an_update_leaves_alone_are_kept(server, postgres):
    database = postgres.new_database()
    database.run("CREATE TABLE t (id INT PRIMARY KEY, n INT, doc TEXT, tree JSONB, raw BYTEA, list INT[])")
    database.run(
        *(f"ALTER TABLE t ALTER {column} SET STORAGE EXTERNAL" for column in ["doc", "tree", "raw", "list"])
    )
    sync(server, database.source())
    job(server, "lake", phase="live")
    large = (
        "repeat('d', 9000), to_jsonb(repeat('j', 9000)), repeat('b', 9000)::BYTEA, array_fill(1, ARRAY[9000])"
    )
    sizes = (
        "SELECT id, n, length(doc), length(tree), length(encode(raw, 'hex')), cardinality(list) FROM lake.t"
    )
    database.run(f"BEGIN; INSERT INTO t VALUES (1, 1, {large}); UPDATE t SET n = 2; COMMIT")
    becomes(server, sizes, [[1, 2, 9000, 9002, 18000, 9000]])
    database.run("UPDATE t SET n = 3, id = 2, doc = NULL")
    becomes(server, sizes, [[2, 3, None, 9002, 18000, 9000]])


def test_a_job_that_is_stopped_while_it_reads_the_catalog_commits_its_rows(server, postgres):
    database = postgres.new_database()
    database.run("CREATE TABLE t (id INT PRIMARY KEY)")
    feed(server, "id INT PRIMARY KEY", database.source(**{"table-name": "t"}), **{"commit-interval": "1 h"})
    job(server, phase="live")
    [[written]] = database.run("INSERT INTO t VALUES (1)", "SELECT pg_current_wal_lsn()")
    sent = f"SELECT max(sent_lsn) >= '{written}' FROM pg_stat_replication"
    eventually(lambda: database.run(sent) == [[True]])
    waiting = "SELECT 1 FROM pg_locks WHERE relation = 'pg_enum'::regclass AND NOT granted"
    with postgres.connect(database.name) as holder:
        # Between two looks at the catalog, it has read what was sent.
        for stops in [False, True]:
            with holder.transaction():
                holder.execute("LOCK pg_enum")
                eventually(lambda: holder.execute(waiting).fetchall())
                if stops:
                    server.sql("STOP JOB t")
    assert server.sql(ROWS) == [[1]]


def test_the_slot_follows_what_is_stored_and_goes_with_the_job(server, postgres):
    database = postgres.new_database()
    database.run("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE busy (filler TEXT)")
    feed(server, "id INT PRIMARY KEY", database.source(**{"table-name": "t"}), **{"commit-interval": "1 h"})
    job(server, phase="live")
    slot = f"FROM pg_replication_slots WHERE database = '{database.name}'"
    [[written]] = database.run(
        "INSERT INTO busy SELECT repeat('x', 900) FROM generate_series(1, 20000)",
        "SELECT pg_current_wal_lsn()",
    )
    server.sql("STOP JOB t; START JOB t")
    eventually(lambda: database.run(f"SELECT confirmed_flush_lsn >= '{written}' {slot}") == [[True]])
    assert server.sql("SELECT count(*) FROM `t$snapshots`") == [[0]]

    [[unstored]] = database.run("INSERT INTO t VALUES (1)", "SELECT pg_current_wal_lsn()")
    replied = "SELECT max(reply_time) FROM pg_stat_replication"
    eventually(
        lambda: database.run(f"SELECT max(sent_lsn) >= '{unstored}' FROM pg_stat_replication") == [[True]]
    )
    then = database.run(replied)
    eventually(lambda: database.run(replied) != then)
    assert database.run(f"SELECT confirmed_flush_lsn < '{unstored}' {slot}") == [[True]]
    server.kill()
    server.start().sql("ALTER JOB t RESET ('commit-interval')")
    becomes(server, ROWS, [[1]])

    server.sql("STOP JOB t")
    eventually(lambda: database.run(f"SELECT active {slot}") == [[False]])
    database.run(f"SELECT pg_drop_replication_slot(slot_name) {slot}", "UPDATE t SET id = 2")
    server.sql("START JOB t")
    becomes(server, ROWS, [[2]])
    server.sql("DROP JOB t")
    assert database.run(f"SELECT count(*), (SELECT count(*) FROM pg_publication) {slot}") == [[0, 0]]


def test_a_purged_binlog_or_a_rolled_back_table_is_copied_again(server, my_database):
    my_database.run(
        "CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)", "CREATE TABLE keyless (n INT)"
    )
    sync(server, my_database.source())
    job(server, "lake", phase="live")
    my_database.run(
        "FLUSH BINARY LOGS",
        "INSERT INTO t VALUES (2)",
        "INSERT INTO keyless VALUES (1), (1), (2)",
        "DELETE FROM keyless WHERE n = 2",
    )
    becomes(server, "SELECT * FROM lake.keyless", [[1], [1]])
    becomes(server, LAKE, [[1], [2]])
    server.sql("CALL sys.rollback_to('lake.t', snapshot_id => 1)")
    logged(server, "rolled back", "lake")
    becomes(server, LAKE, [[1], [2]])
    server.sql("STOP JOB lake")
    my_database.run("DELETE FROM t WHERE id = 1", "FLUSH BINARY LOGS")
    newest = my_database.run("SHOW BINARY LOGS")[-1][0]
    eventually(
        lambda: (
            len(my_database.run("FLUSH ENGINE LOGS", f"PURGE BINARY LOGS TO '{newest}'", "SHOW BINARY LOGS"))
            == 1
        )
    )
    server.sql("START JOB lake")
    becomes(server, LAKE, [[2]])
    logged(server, "no longer has its log", "lake")


def test_set_up_mistakes_name_the_setting(server, postgres, mariadb):
    def refusal(source):
        feed(server, "id INT PRIMARY KEY", source | {"table-name": "t"})
        error = trouble(server)
        server.call("POST", "sql", None, json={"sql": "DROP JOB t; DROP TABLE t_source"})
        return error

    database = mariadb.new_database()
    assert "no table" in refusal(database.source())
    database.run(
        "CREATE TABLE t (id INT PRIMARY KEY)",
        "CREATE USER weak@localhost",
        "GRANT SELECT ON t TO weak@localhost",
    )
    assert "GRANT REPLICATION" in refusal(database.source(username="weak"))
    for name, wrong, right in [("binlog_format", "MIXED", "ROW"), ("binlog_row_image", "MINIMAL", "FULL")]:
        database.run(f"SET GLOBAL {name} = {wrong}")
        error = refusal(database.source())
        database.run(f"SET GLOBAL {name} = {right}")
        assert f"set {name} = '{right}'" in error
    sync(server, database.source())
    job(server, "lake", phase="live")
    database.run(
        f"CHANGE MASTER TO master_host = '127.0.0.1', master_port = {mariadb.port}", "START SLAVE SQL_THREAD"
    )
    try:
        assert "log_slave_updates = ON" in refusal(database.source())
        # A job that has a position is only warned.
        server.sql("STOP JOB lake; START JOB lake")
        logged(server, "is a replica that does not log", "lake")
        database.run("INSERT INTO t VALUES (1)")
        becomes(server, LAKE, [[1]])
        server.sql("DROP JOB lake")
    finally:
        database.run("STOP SLAVE", "RESET SLAVE ALL")
    database.run("CREATE DATABASE unlogged", "CREATE TABLE unlogged.t (id INT PRIMARY KEY)")
    assert "binlog-ignore-db" in refusal(database.source(**{"database-name": "unlogged"}))

    database = postgres.new_database()
    database.run(
        "CREATE TABLE t (id INT)", "CREATE USER weak", f"GRANT CREATE ON DATABASE {database.name} TO weak"
    )
    assert "REPLICA IDENTITY FULL" in refusal(database.source())
    assert 'ALTER ROLE "weak" REPLICATION' in refusal(database.source(username="weak"))
    server.kill()
    database.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
    postgres.restart("--wal_level=replica")
    server.start()
    error = refusal(database.source())
    postgres.restart()
    assert "set wal_level = logical" in error


def test_a_job_that_may_not_replace_rows_gets_new_columns_values(server, postgres):
    database = postgres.new_database()
    database.run("CREATE TABLE t (id INT PRIMARY KEY, a INT)", "INSERT INTO t VALUES (1, 1)")
    sync(server, database.source())
    job(server, "lake", applied=1)
    server.sql("STOP JOB lake; ALTER JOB lake SET ('on-truncate' = 'ignore')")
    database.run("ALTER TABLE t ADD c INT", "UPDATE t SET c = 2")
    server.sql("START JOB lake")
    becomes(server, LAKE, [[1, 1, 2]])


def test_postgres_partitions_and_keys_that_the_log_cannot_follow(server, postgres):
    database, paused = postgres.new_database(), "SELECT table_name FROM sys.job_tables WHERE paused_because"
    database.run(
        "CREATE TABLE t (id INT PRIMARY KEY) PARTITION BY LIST (id)",
        "CREATE TABLE made (a INT, b INT, c INT GENERATED ALWAYS AS (-b) STORED, PRIMARY KEY (a, c))",
        "CREATE TABLE loose (id INT) PARTITION BY LIST (id); ALTER TABLE loose REPLICA IDENTITY FULL",
        "CREATE TABLE loose_1 PARTITION OF loose DEFAULT",
        "CREATE SCHEMA staging; CREATE TABLE staging.p2 (id INT PRIMARY KEY)",
    )
    sync(server, database.source())
    becomes(server, f"{paused} LIKE '%generated column%'", [["lake.made"]])
    becomes(server, f"{paused} LIKE '%ALTER TABLE loose_1 REPLICA%'", [["lake.loose"]])
    database.run("CREATE TABLE p1 PARTITION OF t FOR VALUES IN (1)", "INSERT INTO t VALUES (1)")
    becomes(server, LAKE, [[1]])
    database.run("INSERT INTO staging.p2 VALUES (2)", "ALTER TABLE t ATTACH PARTITION staging.p2 DEFAULT")
    becomes(server, LAKE, [[1], [2]])
    job(server, "lake", phase="live")
    assert copies(server) == 1

    database.run("ALTER TABLE t DROP CONSTRAINT t_pkey")
    becomes(server, f"{paused} LIKE '%p2 has no primary key%'", [["lake.t"]])
    database.run("DELETE FROM t WHERE id = 1", "ALTER TABLE t ADD PRIMARY KEY (id)")
    server.sql("START JOB lake")
    becomes(server, LAKE, [[2]])


def test_mysql_columns_that_move_while_the_job_is_away_and_a_source_that_is_pointed_elsewhere(server, mysql):
    database = mysql.new_database()
    database.run("CREATE TABLE t (id INT PRIMARY KEY, b INT)", "INSERT INTO t VALUES (1, 1)")
    sync(server, database.source(**{"table-name": "t"}))
    job(server, "lake", applied=1)
    server.sql("STOP JOB lake")
    database.run(
        "ALTER TABLE t ADD x INT AFTER id",
        "INSERT INTO t (id, b, x) VALUES (2, 2, 9)",
        "ALTER TABLE t MODIFY x INT AFTER b",
    )
    server.sql("START JOB lake")
    becomes(server, "SELECT id, b, x FROM lake.t ORDER BY id", [[1, 1, None], [2, 2, 9]])

    database.run("CREATE TABLE u (id INT PRIMARY KEY)", "INSERT INTO u VALUES (7)")
    feed(server, "id INT PRIMARY KEY", database.source(**{"table-name": "t"}))
    becomes(server, ROWS, [[1], [2]])
    server.sql("ALTER TABLE t_source SET ('table-name' = 'u')")
    becomes(server, ROWS, [[7]])


def test_postgres_changes_that_the_log_leaves_out(server, postgres):
    database = postgres.new_database()
    parted = (
        "CREATE TABLE {0} (id INT PRIMARY KEY, n INT NOT NULL) PARTITION BY LIST (id); "
        "CREATE TABLE {0}_1 PARTITION OF {0} DEFAULT; INSERT INTO {0} VALUES (1, 1)"
    )
    database.run(
        *map(parted.format, ["filled", "rewritten", "unlogged", "rekeyed"]),
        "ALTER TABLE unlogged_1 SET UNLOGGED",
        "CREATE UNIQUE INDEX by_n ON rekeyed_1 (n); ALTER TABLE rekeyed_1 REPLICA IDENTITY USING INDEX by_n",
        "CREATE TYPE mood AS ENUM ('a'); CREATE TABLE labelled (id INT PRIMARY KEY, v mood)",
        *(f"CREATE TABLE {table} (id INT PRIMARY KEY, n INT)" for table in ["t", "filtered", "narrowed"]),
        "INSERT INTO labelled VALUES (1, 'a')",
        "CREATE PUBLICATION p FOR TABLE t, filled, rewritten, unlogged, rekeyed, labelled, "
        "filtered WHERE (id > 1), narrowed (id) WITH (publish_via_partition_root)",
    )
    sync(server, database.source(**{"publication.name": "p"}))
    job(server, "lake", phase="live")
    database.run(
        "ALTER TABLE filled ADD c INT DEFAULT 5; ALTER TABLE filled ALTER c DROP DEFAULT",
        "ALTER TABLE rewritten ALTER n TYPE INT USING n * 100",
        "ALTER TYPE mood RENAME VALUE 'a' TO 'b'",
        "BEGIN; ALTER PUBLICATION p DROP TABLE t; INSERT INTO t VALUES (1, 1)",
        "ALTER PUBLICATION p ADD TABLE t; COMMIT",
    )
    for table, row in {"filled": [1, 1, 5], "rewritten": [1, 100], "labelled": [1, "b"], "t": [1, 1]}.items():
        becomes(server, f"SELECT * FROM lake.{table}", [row])
    is_paused(server, "unlogged", "SET LOGGED")
    is_paused(server, "rekeyed", "lacks the key")
    is_paused(server, "filtered", "with no WHERE")
    is_paused(server, "narrowed", "leaves out column n")


def test_a_delete_that_lacks_its_amount_is_a_bad_record_for_a_sum(server, postgres):
    database = postgres.new_database()
    database.run(
        "CREATE TABLE plain (id INT PRIMARY KEY, n BIGINT)",
        "CREATE TABLE parted (id INT PRIMARY KEY, n BIGINT) PARTITION BY LIST (id)",
        "CREATE TABLE part PARTITION OF parted DEFAULT; ALTER TABLE parted REPLICA IDENTITY FULL",
    )
    for name in ["plain", "parted"]:
        feed(server, "id INT, n BIGINT", database.source(**{"table-name": name}), SUMS, name=name)
        job(server, name, phase="live")
        database.run(f"INSERT INTO {name} VALUES (1, 5)", f"DELETE FROM {name}")
        logged(server, "the delete does not give the old row", name)


def test_mysql_xa_compression_and_statements(server, my_database):
    def prepared(id):
        return [f"XA START 'x{id}'", f"INSERT INTO t VALUES ({id})", f"XA END 'x{id}'", f"XA PREPARE 'x{id}'"]

    database, is_mariadb = my_database, isinstance(my_database.engine, Mariadb)
    database.run(*(f"CREATE TABLE {table} (id INT PRIMARY KEY)" for table in ["t", "T", "保单"]))
    database.run("INSERT INTO 保单 VALUES (1)", *prepared(1))
    try:
        sync(server, database.source(**{"table-name": "(?-i:t)|保单"}))
        assert "still open" in trouble(server, "lake")
    finally:
        database.run("XA COMMIT 'x1'")
    job(server, "lake", phase="live")
    with database.engine.connect(database.name) as connection:
        connection.set_character_set("gbk")
        connection.query("TRUNCATE 保单")
    compress = [] if is_mariadb else ["SET binlog_transaction_compression = ON"]
    database.run(*compress, *prepared(2), "XA COMMIT 'x2'", "TRUNCATE T", "INSERT INTO t VALUES (3)")
    becomes(server, LAKE, [[1], [2], [3]])
    becomes(server, "SELECT * FROM lake.`保单`", [])
    assert copies(server) == 0
    database.run(*prepared(4), "XA ROLLBACK 'x4'", "INSERT INTO t VALUES (5)")
    becomes(server, LAKE, [[1], [2], [3], [5]])


def test_mariadb_tables_that_are_not_as_they_seem(server, mariadb):
    database = mariadb.new_database()
    database.run(
        "CREATE TABLE heap (n INT) ENGINE = MyISAM",
        "CREATE TABLE named (id VARCHAR(9) CHARSET gbk PRIMARY KEY)",
        "INSERT INTO named VALUES ('a'), ('B'), (X'AAA1'), (X'AAA2'), ('泰')",
        "CREATE TABLE t (id INT PRIMARY KEY, v TEXT UNIQUE)",
        "CREATE TABLE versioned (id INT PRIMARY KEY) WITH SYSTEM VERSIONING",
        "CREATE TABLE packed (id INT PRIMARY KEY, v TEXT COMPRESSED)",
        "CREATE TABLE later (id INT PRIMARY KEY)",
    )
    is_copied, written = threading.Event(), []

    def write():
        with mariadb.connect(database.name) as connection:
            while not is_copied.wait(0.005):
                written.append(connection.query("INSERT INTO heap VALUES (1)"))

    (writer := threading.Thread(target=write)).start()
    try:
        database.run("SET GLOBAL sql_select_limit = 1")
        sync(server, database.source(**{CHUNK: 2}))
        job(server, "lake", phase="live")
    finally:
        is_copied.set()
        writer.join()
        database.run("SET GLOBAL sql_select_limit = DEFAULT")
    database.run("ALTER TABLE later ADD address INET4", "INSERT INTO t VALUES (1, 'a')")
    becomes(server, LAKE, [[1, "a"]])
    becomes(server, "SELECT count(*) FROM lake.heap", [[len(written)]])
    becomes(server, "SELECT * FROM lake.named ORDER BY id", [["B"], ["a"], ["泰"], ["\ue000"], ["\ue001"]])
    assert copies(server) == 0
    is_paused(server, "versioned", "system-versioned")
    is_paused(server, "packed", "COMPRESSED")
    is_paused(server, "later", "inet4")


def test_a_start_at_a_time_takes_its_second_and_all_that_follows(server, mariadb):
    database, start = mariadb.new_database(), 2**31 - 9
    database.run("CREATE TABLE t (id INT PRIMARY KEY)")
    for id, seconds in enumerate([start - 1, start + 0.7, start - 1]):
        database.run(f"SET timestamp = {seconds}", f"INSERT INTO t VALUES ({id})")
    mode = {"scan.startup.mode": "timestamp", "scan.startup.timestamp-millis": start * 1000 + 500}
    sync(server, database.source(**mode))
    becomes(server, LAKE, [[1], [2]])


def test_an_encrypted_binlog(server, mysql):
    database = mysql.new_database()
    database.run("CREATE TABLE t (id INT PRIMARY KEY)", "SET GLOBAL binlog_encryption = ON")
    try:
        assert database.run("INSERT INTO t VALUES (1)", "SHOW BINARY LOGS")[-1][2] == "Yes"
        sync(server, database.source())
        job(server, "lake", phase="live")
        database.run("INSERT INTO t VALUES (2)", "FLUSH BINARY LOGS", "INSERT INTO t VALUES (3)")
        becomes(server, LAKE, [[1], [2], [3]])
    finally:
        database.run("SET GLOBAL binlog_encryption = OFF")


@pytest.fixture(params=[Postgres, Mariadb])
def own_engine(request):
    with tempfile.TemporaryDirectory() as folder:
        engine = request.param(Path(folder))
        yield engine
        engine.stop()


def test_tls_verifies_the_server(server, own_engine):
    folder = own_engine.folder
    for name in ["right", "wrong"]:
        make = (
            f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
        )
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        subprocess.run(f"{make} {extensions}".split(), check=True, capture_output=True, **own_engine.options)
    if isinstance(own_engine, Postgres):
        own_engine.start(
            "--ssl=on", f"--ssl_cert_file={folder}/right.pem", f"--ssl_key_file={folder}/right.key"
        )
    else:
        own_engine.start(f"--ssl-cert={folder}/right.pem", f"--ssl-key={folder}/right.key")
    database = own_engine.new_database()
    database.run("CREATE TABLE t (id INT PRIMARY KEY)")
    for name in ["right", "wrong"]:
        tls = {"ssl-mode": "verify-full", "ssl-ca": folder / f"{name}.pem"}
        sync(server, database.source(**tls), f"{name}_ca")
    job(server, "right_ca", phase="live")
    database.run("INSERT INTO t VALUES (1)")
    becomes(server, "SELECT * FROM right_ca.t", [[1]])
    assert "certificate" in trouble(server, "wrong_ca")


def test_a_restored_database_fails_the_job_until_it_is_reset(server, own_engine):
    database, data = own_engine.start().new_database(), own_engine.folder / "data"
    database.run("CREATE TABLE t (id INT PRIMARY KEY)")
    for name in ["lake", "late"]:
        sync(server, database.source(), name)
        job(server, name, phase="live")
    server.sql("STOP JOB lake; STOP JOB late")
    own_engine.stop()
    subprocess.run(["cp", "-a", data, f"{data}.old"], check=True)
    own_engine.start()
    started = time.time()
    database.run(*(f"INSERT INTO t VALUES ({id})" for id in range(100)))
    server.sql("START JOB lake; START JOB late")
    for name in ["lake", "late"]:
        job(server, name, applied=100)
    server.sql("STOP JOB lake; STOP JOB late")
    own_engine.stop()
    shutil.rmtree(data)
    shutil.move(f"{data}.old", data)
    # A binary log's files are told apart by the second in which they were made.
    eventually(lambda: int(time.time()) > int(started))
    own_engine.start()
    # The job `late` first sees the log when that has grown past its position.
    for names in [["lake"], ["lake", "late"]]:
        for name in names:
            server.sql(f"START JOB {name}")
            assert "restored" in job(server, name, state="failed")["last_error"]
        database.run("DELETE FROM t", *(f"INSERT INTO t VALUES ({-id})" for id in range(1, 301)))
    server.sql("RESET JOB lake TO EARLIEST")
    becomes(server, "SELECT count(*), max(id) FROM lake.t", [[300, -1]])
