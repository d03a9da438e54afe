"""Column grants, row filters and masks hold by every way to the rows."""

import pyarrow as pa
import pytest
from adbc_driver_flightsql.dbapi import Error as FlightError
from psycopg.errors import InsufficientPrivilege

from jobs import arrive, becomes, files, job, spelt
from tools import eventually
from users import by_flight, flight, refused, user

POLICIES = """
CREATE DATABASE dw;
CREATE TABLE dw.policy (id INT PRIMARY KEY, region STRING, holder STRING, amount INT, illness STRING);
INSERT INTO dw.policy
VALUES (1, 'north', 'Ada Hidden', 10, 'gout'), (2, 'south', 'Bob Hidden', 4242, 'mumps');
INSERT INTO dw.policy
VALUES (3, 'north', 'Cyd Hidden', 30, 'gout'), (4, 'south', 'Dag Hidden', 4242, 'mumps');
CALL sys.create_tag('dw.policy', 'march');
CALL sys.create_branch('dw.policy', 'fix', 'march');
CALL sys.compact('dw.policy');
CREATE VIEW dw.everything AS SELECT * FROM dw.policy;
"""
CLERK = """
CREATE ROW FILTER north ON dw.policy TO ann USING (region = 'north');
CREATE MASK initial ON dw.policy (holder) TO ann USING (left(holder, 1) || '.')
"""
HIDDEN = ["Hidden", "4242", "south", "gout", "mumps"]
SEEN = [[1, "A.", 10], [3, "C.", 30]]
STITCHED = """
CREATE TABLE wide (id INT PRIMARY KEY, status STRING, policy_ts INT, tooth STRING, dental_ts INT)
WITH ('merge-engine' = 'partial-update', 'fields.policy_ts.sequence-group' = 'status',
      'fields.dental_ts.sequence-group' = 'tooth');
INSERT INTO wide VALUES (1, 'open', 1, 'none', 1)
"""


@pytest.fixture
def ann(root):
    root.sql(POLICIES)
    ann = user(root, "ann", "SELECT (id, region, holder, amount) ON dw.policy", "SELECT ON dw.everything")
    root.sql(CLERK)
    return ann


def test_every_way_to_the_rows_gives_the_same_part(root, ann):
    for rows in [
        "dw.policy",
        "dw.everything",
        "dw.policy VERSION AS OF 2",
        "dw.policy VERSION AS OF 'march'",
        "dw.`policy$branch_fix`",
        "dw.`policy$ro`",
        "dw.`policy$audit_log`",
        "(SELECT * FROM dw.policy UNION ALL SELECT * FROM dw.policy WHERE false)",
    ]:
        assert ann.sql(f"SELECT id, holder, amount FROM {rows} ORDER BY id") == SEEN, rows
        assert "column illness" in refused(ann, f"SELECT illness FROM {rows}")
    assert ann.sql("SELECT id, holder, amount FROM changes('dw.policy', 1, 2)") == SEEN[1:]
    assert ann.sql("SELECT count(*), max(amount) FROM dw.policy") == [[2, 30]]
    assert ann.sql("SELECT count(*) FROM dw.policy") == [[2]]
    with ann.connect() as postgres, flight(ann) as arrow:
        assert postgres.execute("SELECT holder FROM dw.policy WHERE id = %s", [1]).fetchall() == [("A.",)]
        assert by_flight(arrow, "SELECT holder FROM dw.policy WHERE id = 2") == []
    assert ann.get("tables/dw/policy/row", id=1, **{"$columns": "holder,amount"}) == {
        "holder": "A.",
        "amount": 10,
    }
    ann.call("GET", "tables/dw/policy/row?id=2&$columns=holder", 404)
    ann.call("GET", "tables/dw/policy/row?id=1", 403)
    assert len(root.sql("SELECT * FROM dw.policy WHERE holder LIKE '%Hidden'")) == 4


def test_conditions_order_errors_and_plans_tell_nothing_of_the_rest(root, ann):
    for sql in [
        "SELECT * FROM dw.policy",
        "SELECT id FROM dw.policy WHERE illness = 'gout'",
        "SELECT id FROM dw.policy WHERE id = 1 AND illness IS NULL",
        "SELECT id FROM dw.policy ORDER BY illness",
        "SELECT count(*) FROM dw.policy GROUP BY illness",
        "SELECT a.id FROM dw.policy a JOIN dw.policy b USING (illness)",
        "SELECT 1 WHERE EXISTS (SELECT 1 FROM dw.policy WHERE illness LIKE 'g%')",
        *(
            f"SELECT * FROM dw.`policy${name}`"
            for name in "files manifests partitions buckets snapshots tags".split()
        ),
        "CALL sys.explain_key('dw.policy', '2')",
        "CALL sys.diff('dw.policy', 'SELECT 2 AS id')",
    ]:
        refused(ann, sql)
    assert ann.sql("SELECT id FROM dw.policy WHERE holder = 'Ada Hidden' OR holder LIKE '%Hid%'") == []
    assert ann.sql("SELECT id FROM dw.policy WHERE holder = 'A.'") == [[1]]
    assert len(ann.sql("SELECT id FROM dw.policy WHERE 100000 / (amount - 4242) < 0")) == 2
    told = [
        ann.refusal(f"SELECT id FROM dw.policy WHERE CAST({name} AS INT) = 1")
        for name in ["holder", "region"]
    ]
    told += [
        str(ann.sql(f"EXPLAIN {how} SELECT holder FROM dw.policy")) for how in ["", "ANALYZE", "VERBOSE"]
    ]
    told += [ann.call("GET", path).text for path in ["tables/dw/policy", "events", "tables"]]
    assert not [
        text for text in told if any(word in text for word in [*HIDDEN[:1], *HIDDEN[2:], "left(", "files="])
    ]
    assert ann.get("tables/dw/policy")["snapshot"] is None and ann.get("events")["events"] == []
    assert ann.sql("SELECT table_name, record_count FROM sys.tables") == [["policy", None]]
    for path in ["files", "partitions", "timeline"]:
        ann.call("GET", f"tables/dw/policy/{path}", 403)
    ann.call("POST", "/v1/tarn/databases/dw/tables/policy/auth", 403)
    root.sql(
        "CREATE OR REPLACE MASK initial ON dw.policy (holder) USING (CAST(CAST(holder AS INT) AS STRING))"
    )
    assert "Hidden" not in ann.refusal("SELECT holder FROM dw.policy")


def test_copies_diffs_and_jobs_get_only_the_owners_part(root, ann):
    root.sql("CREATE DATABASE own; GRANT ALL ON own.* TO ann; GRANT SELECT ON dw.policy TO ann")
    query = "SELECT id, holder, amount FROM dw.policy"
    ann.sql(f"CREATE TABLE own.copy AS {query}; CREATE MATERIALIZED TABLE own.fresh AS {query}")
    ann.sql(f"CREATE JOB nightly SCHEDULE '0 2 * * *' AS CREATE TABLE own.nightly AS {query}")
    root.sql("RUN JOB nightly; REFRESH MATERIALIZED TABLE own.fresh FULL")
    for table in ["copy", "fresh", "nightly"]:
        becomes(root, f"SELECT * FROM own.{table} ORDER BY id", SEEN)
    assert ann.sql("CALL sys.diff('own.copy', 'dw.policy', 'id')") == []
    refused(ann, f"CREATE JOB stream AS INSERT INTO own.copy {query}")
    root.sql("GRANT ALL ON dw.* TO ann")
    for sql in [
        "UPDATE dw.policy SET amount = 0",
        "DELETE FROM dw.policy",
        "INSERT INTO dw.policy (id) VALUES (2)",
        "TRUNCATE TABLE dw.policy",
        "ALTER TABLE dw.`policy$branch_fix` RENAME COLUMN holder TO bare",
        "ALTER TABLE dw.policy RENAME TO own.policy",
        "CALL sys.erase('dw.policy', 'amount = 4242', true)",
    ]:
        refused(ann, sql)
    assert root.sql("SELECT sum(amount) FROM dw.policy") == [[8524]]


def test_rules_follow_columns_and_tables_through_renames(root, ann):
    root.sql(
        "ALTER TABLE dw.policy RENAME COLUMN illness TO note;"
        "ALTER TABLE dw.policy RENAME COLUMN amount TO illness"
    )
    assert ann.sql("SELECT illness FROM dw.policy ORDER BY id") == [[10], [30]]
    refused(ann, "SELECT note FROM dw.policy")
    refused(ann, "SELECT illness FROM dw.policy VERSION AS OF 1")
    root.sql("ALTER TABLE dw.policy RENAME TO cover")
    assert ann.sql("SELECT id, holder, illness FROM dw.cover ORDER BY id") == SEEN
    root.sql("ALTER TABLE dw.cover RENAME COLUMN region TO area")
    assert "uses column region" in refused(ann, "SELECT id FROM dw.cover")
    root.sql("DROP TABLE dw.cover; CREATE TABLE dw.cover AS SELECT 'north' AS region, 'Eve Hidden' AS holder")
    refused(ann, "SELECT holder FROM dw.cover")
    root.sql("GRANT SELECT ON DATABASE dw TO ann")
    assert ann.sql("SELECT holder FROM dw.cover") == [["E."]]


def test_a_mask_stays_on_its_column_when_tables_are_swapped(root, ann):
    root.sql("""
        CREATE TABLE dw.next AS SELECT 'Eve Hidden' AS holder, 'north' AS region, 'plain' AS third;
        ALTER TABLE dw.policy RENAME TO old; ALTER TABLE dw.next RENAME TO policy;
        ALTER TABLE dw.policy ADD COLUMN more INT; GRANT SELECT ON dw.policy TO ann""")
    assert ann.sql("SELECT holder, third FROM dw.policy") == [["E.", "plain"]]


def test_a_job_lends_nobody_more_than_they_have(root):
    root.sql("CREATE TABLE a (id INT); CREATE TABLE b (id INT); CREATE TABLE other (id INT)")
    root.sql("CREATE JOB j SCHEDULE '0 2 * * *' AS BEGIN INSERT INTO b VALUES (1); TRUNCATE other; END")
    ann = user(root, "ann", "SELECT ON a", "INSERT, JOBS ON b")
    assert "JOBS on default.other" in refused(ann, "RUN JOB j")
    stream = "CREATE JOB k AS INSERT INTO b SELECT * FROM a /*+ OPTIONS('consumer-id' = '{}') */"
    assert "MAINTAIN" in refused(ann, stream.format("flink"))
    assert "a hint cannot hold" in root.refusal(stream.format("${env:HOME}"))
    root.sql("GRANT CREATE ON default.* TO ann")
    for _ in range(2):
        ann.sql("DROP TABLE IF EXISTS scratch; CREATE TABLE scratch AS SELECT * FROM a")


def test_filters_add_up_and_can_consult_a_table(root, ann):
    root.sql("""
        CREATE TABLE dw.desks (clerk STRING, policy INT); INSERT INTO dw.desks VALUES ('ann', 2), ('bo', 4);
        CREATE ROLE clerks; CREATE ROLE staff; GRANT clerks TO staff; GRANT ROLE staff TO ann;
        CREATE ROW FILTER desk ON dw.policy TO clerks
        USING (id IN (SELECT policy FROM desks WHERE clerk = current_user))""")
    assert ann.sql("SELECT id FROM dw.policy ORDER BY id") == [[1], [2], [3]]
    refused(ann, "SELECT * FROM dw.desks")
    assert "holds for clerks" in root.refusal("DROP ROLE clerks")
    root.sql("CREATE MASK none ON dw.policy (amount) EXCEPT staff USING (NULL)")
    assert ann.sql("SELECT amount FROM dw.policy WHERE id = 1") == [[10]]
    root.sql("REVOKE staff FROM ann")
    assert ann.sql("SELECT id, amount FROM dw.policy ORDER BY id") == [[1, None], [3, None]]
    for policy, cause in [
        ("ROW FILTER f ON dw.policy USING (regoin = 'x')", "regoin"),
        ("ROW FILTER f ON dw.policy USING (amount)", "in the row filter"),
        ("MASK m ON dw.policy (amount) USING ('***')", "column amount is INT"),
    ]:
        assert cause in root.refusal(f"CREATE {policy}")


def test_names_that_are_not_granted_are_neither_listed_nor_suggested(root, ann):
    root.sql("CREATE DATABASE private; CREATE TABLE dw.police (secret_column INT)")
    assert ann.sql("SHOW DATABASES") == [["default"], ["dw"]] and ann.sql("SHOW TABLES IN dw") == [["policy"]]
    there, missing = (refused(ann, f"SELECT * FROM dw.{name}") for name in ["police", "polish"])
    assert there.replace("police", "polish") == missing
    with ann.connect() as postgres, flight(ann) as arrow:
        listed = postgres.execute(
            "SELECT table_schema, table_name, column_name FROM information_schema.columns"
        )
        told = str([listed.fetchall(), arrow.adbc_get_objects().read_all().to_pylist()])
    told += ann.call("GET", "/v1/tarn/tables").text + str(
        ann.sql("CALL sys.dry_run('DESCRIBE dw.police')")[0][2:]
    )
    assert "holder" in told and "secret_column" not in told and "private" not in told
    assert "READ FILES" in ann.sql("CALL sys.dry_run('SELECT * FROM ''server.log'' ')")[0][2]


def test_a_quarantine_is_as_closed_as_its_table(root, ann):
    loader = user(root, "loader", "INSERT ON dw.policy")
    bad = '{"id": 5, "holder": "Eve Hidden", "amount": "much"}\n' + '{"id": 6}\n' * 30
    assert (
        loader.call("POST", "tables/dw/policy/rows?on_error=quarantine", data=bad).json()["quarantined"] == 1
    )
    root.sql("GRANT SELECT ON dw.* TO ann; GRANT CREATE ON dw.* TO loader")
    for caller in [loader, ann]:
        refused(caller, "SELECT * FROM dw.policy_quarantine")
    refused(loader, "CREATE TABLE dw.other_quarantine (id INT)")
    assert b"Eve Hidden".hex() in str(root.sql("SELECT * FROM dw.policy_quarantine"))


def test_a_writer_is_held_to_its_column_group(root, inbox):
    root.sql(STITCHED)
    dental = user(root, "dental", "INSERT (tooth, dental_ts) ON wide", "JOBS ON wide")
    dental.sql("INSERT INTO wide (id, tooth, dental_ts) VALUES (1, 'molar', 2)")
    dental.push("wide", [{"id": 1, "tooth": "canine", "dental_ts": 3, "status": None}])
    assert "column status" in refused(dental, "INSERT INTO wide (id, status, policy_ts) VALUES (1, 'x', 9)")
    dental.push("wide", [{"id": 1, "policy_ts": 9}], status=403)
    for table in ["wide", "`wide$branch_main`"]:
        refused(dental, f"INSERT INTO {table} (id, policy_ts) VALUES (1, 9)")
        refused(dental, f"INSERT OVERWRITE {table} (id, tooth, dental_ts) VALUES (1, 'x', 9)")
    with flight(dental) as arrow, arrow.cursor() as cursor, pytest.raises(FlightError, match="column status"):
        cursor.adbc_ingest("wide", pa.table({"id": [1], "status": ["x"], "policy_ts": [9]}), mode="append")
    root.sql(f"CREATE TABLE feed (id INT, v STRING, ts INT) WITH {spelt(files(inbox, format='jsonl'))}")
    root.sql("GRANT SELECT ON feed TO dental")
    refused(dental, "CREATE JOB wrong AS INSERT INTO wide (id, status, policy_ts) SELECT * FROM feed")
    dental.sql("CREATE JOB dental AS INSERT INTO wide (id, tooth, dental_ts) SELECT * FROM feed")
    arrive(inbox, "one", {"id": 1, "v": "incisor", "ts": 4})
    becomes(root, "SELECT * FROM wide", [[1, "open", 1, "incisor", 4]])
    # In these, a row replaces the whole of an older one, and a delete removes it.
    root.sql("CREATE TABLE plain (id INT PRIMARY KEY, a INT, b INT); GRANT INSERT (a) ON plain TO dental")
    assert "column b" in refused(dental, "INSERT INTO plain (id, a) VALUES (1, 1)")
    root.sql("GRANT INSERT ON plain TO dental")
    delete = '{"op": "d", "before": {"id": 1}}'
    assert (
        "DELETE"
        in dental.call("POST", "tables/default/plain/rows?format=debezium-json", 403, data=delete).text
    )


def test_a_revoke_reaches_sessions_prepared_statements_and_jobs(root, receiver):
    root.sql(
        "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE u (id INT PRIMARY KEY); INSERT INTO t VALUES (1)"
    )
    ann = user(root, "ann", "SELECT ON t", "INSERT, JOBS ON u", "CONNECT")
    ann.sql("CREATE JOB copy AS INSERT INTO u SELECT * FROM t")
    becomes(root, "SELECT * FROM u", [[1]])
    ann.call(
        "POST", "webhooks", 201, json={"name": "h", "url": receiver.url, "after": 0, "types": ["committed"]}
    )
    receiver.wait(1)
    session, sql = ann.call("POST", "sessions").json()["id"], "SELECT id FROM t WHERE id = 1"
    with ann.connect() as postgres, flight(ann) as arrow, arrow.cursor() as cursor:
        assert postgres.execute(sql, prepare=True).fetchall() == [(1,)]
        cursor.execute(sql)
        assert cursor.fetchall() == [(1,)]
        root.beside("REVOKE SELECT ON t FROM ann")
        ann.refusal(sql, 403, session=session)
        with pytest.raises(InsufficientPrivilege):
            postgres.execute(sql, prepare=True)
        with pytest.raises(FlightError, match="permission denied"):
            cursor.execute(sql)
    assert "ann lacks SELECT" in job(root, "copy", state="retrying")["last_error"]
    root.sql("INSERT INTO t VALUES (2)")
    cursor_at = root.events(5)[-1]["id"]
    assert root.sql("SELECT * FROM u") == [[1]]
    eventually(lambda: root.get("webhooks")["webhooks"][0]["cursor"] >= cursor_at)
    assert [post.json["table"] for post in receiver.posts] == ["t"]
    root.sql("GRANT SELECT ON t TO ann")
    becomes(root, "SELECT * FROM u ORDER BY id", [[1], [2]])
    dropped = root.call("POST", "sql", json={"sql": "DROP USER ann"}).json()
    assert "OWNER TO" in dropped["warnings"][0]
    user(root, "ann", "ALL ON *.*")
    job(root, "copy", state="retrying")
    root.sql("ALTER JOB copy OWNER TO ann")
    job(root, "copy", state="running", owner="ann")


def test_a_revoke_that_changes_nothing_says_so(root, ann):
    root.sql("GRANT SELECT ON dw.* TO PUBLIC")
    warnings = root.call("POST", "sql", json={"sql": "REVOKE SELECT ON dw.policy FROM ann"}).json()[
        "warnings"
    ]
    assert warnings == ["ann still has SELECT by a grant to public on dw.*"]
    assert ann.sql("SHOW GRANTS") == [
        ["ann", "SELECT", "dw.everything", None],
        ["public", "SELECT", "dw.*", None],
    ]
    root.refusal("GRANT SELECT ON dw.polcy TO ann", 404)
    root.refusal("GRANT SELECT ON dw.policy TO an", 404)


def test_no_name_leads_outside_its_folder(root):
    root.sql("CREATE DATABASE own")
    ann = user(root, "ann", "ALL ON own.*")
    ann.sql(
        "CREATE TABLE own.t (id INT, p STRING) PARTITIONED BY (p);"
        "INSERT INTO own.t VALUES (1, '../../../out')"
    )
    for name in ["..", "../out", "../../../../out", "/out", "..\\out"]:
        for sql in [
            f"CREATE TABLE own.`{name}` (id INT)",
            f"CREATE VIEW own.`{name}` AS SELECT 1",
            f"ALTER TABLE own.t RENAME TO `{name}`",
            f"CALL sys.create_tag('own.t', '{name}/x')",
            f"CALL sys.create_branch('own.t', '{name}/x')",
            f"CALL sys.reset_consumer('own.t', '{name}/x', 1)",
            f"ALTER TABLE own.t SET ('data-file.prefix' = '{name}/x')",
        ]:
            ann.refusal(sql)
        root.refusal(f"CREATE DATABASE `{name}`")
    ann.call("POST", "tables/own/..%2F..%2Fout/rows", 400, data="{}")
    assert [path.parent.name for path in root.folder.rglob("*out*")] == ["t"]
    (root.folder / "app/schema").mkdir(parents=True)
    assert "is not empty" in root.refusal("CREATE TABLE far (id INT) LOCATION 'app'")
