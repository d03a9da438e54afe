"""PREVIEW SOURCE."""

import pyarrow
import pyarrow.parquet

from jobs import files, spelt
from tools import eventually


def preview(server, source, columns=""):
    answer = server.call("POST", "sql", json={"sql": f"PREVIEW SOURCE {columns} WITH {spelt(source)}"}).json()
    return (
        [f"{own['name']} {own['type']}" for own in answer["columns"][1:]],
        answer["rows"],
        answer.get("warnings", []),
    )


def test_a_folder_gives_its_newest_file(server, inbox):
    assert preview(server, files(inbox)) == ([], [], ["the folder has no file to load yet"])
    (inbox / "day=2026-03-01").mkdir()
    (inbox / "day=2026-03-01/1.csv").write_bytes("\ufeffid;name\r\n1;泰康\r\nx;b\r\n".encode())
    columns, rows, _ = preview(server, files(inbox))
    assert columns == ["id STRING", "name STRING", "day DATE"] and rows[0] == [
        "+I",
        "1",
        "泰康",
        "2026-03-01",
    ]
    _, rows, warnings = preview(server, files(inbox), "(id INT, file STRING METADATA FROM 'file.name')")
    assert rows == [["+I", 1, "1.csv"]]
    assert "1 of 2 records" in warnings[0] and "1.csv, line 3" in warnings[1]
    assert preview(server, files(inbox, format="raw"), "(text STRING)")[1][0][1].endswith("x;b\r\n")
    pyarrow.parquet.write_table(pyarrow.table({"id": range(100)}), inbox / "z.parquet")
    assert preview(server, files(inbox)) == (["id BIGINT"], [["+I", n] for n in range(20)], [])
    server.sql(f"CREATE TABLE s (id INT NOT NULL, other STRING) WITH {spelt(files(inbox))}")
    assert server.sql("PREVIEW SOURCE s")[1] == ["+I", 1, None]
    assert "does not exist" in server.refusal("PREVIEW SOURCE t", 404)


def test_a_topic_gives_its_last_messages_and_keeps_no_offset(server, kafka):
    topic = kafka.topic(partitions=2)
    assert preview(server, kafka.source(topic))[2] == ["the source has no records yet"]
    kafka.send(topic, *({"id": n} for n in range(300)), partition=1)
    columns, rows, warnings = preview(server, kafka.source(topic, **{"properties.group.id": topic}))
    assert (columns, rows, warnings) == (["id BIGINT"], [["+I", n] for n in range(100, 120)], [])
    assert topic not in [group.group_id for group in kafka.admin.list_consumer_groups().result().valid]
    assert "no such topic" in server.refusal(f"PREVIEW SOURCE WITH {spelt(kafka.source('none'))}", 404)


def test_a_database_gives_its_first_table_and_its_password_is_not_shown(root, postgres):
    database = postgres.new_database()
    database.run(
        "CREATE TABLE a (n numeric(5, 2) PRIMARY KEY); CREATE TABLE b (id int); INSERT INTO a VALUES (1.5)"
    )
    assert preview(root, database.source(password=postgres.password)) == (
        ["n DECIMAL(5, 2)"],
        [["+I", "1.50"]],
        ["these are rows of a, the first of 2 tables"],
    )
    assert database.run("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()") == [
        [0]
    ]
    [[detail]] = eventually(lambda: root.sql("SELECT detail FROM sys.audit WHERE detail LIKE 'PREVIEW%'"))
    assert postgres.password not in detail
