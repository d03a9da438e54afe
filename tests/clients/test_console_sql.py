"""The console's SQL page."""

import csv

from playwright.sync_api import expect

from server import ENDLESS


def downloaded(console):
    with console.page.expect_download() as download:
        console.press("Download CSV")
    return download.value.path().read_bytes().decode()


def test_a_session_its_history_and_its_plans(server, browse):
    console = browse(server, "/sql")
    result, history = console.card("Result"), console.card("History")
    console.run("CREATE DATABASE dw; USE dw; CREATE TABLE t AS SELECT value AS id FROM generate_series(1, 5)")
    console.shows("Created table dw.t")
    console.shows("In database dw")
    console.follow("Overview", "SQL")
    editor = console.main.get_by_label("SQL editor")
    editor.fill("DROP TABLE t;\nSELECT sum(id) AS total FROM t")
    editor.press("Shift+Home")
    editor.press("Control+Enter")
    expect(result.get_by_role("cell")).to_have_text(["15"])
    console.check_accessibility()

    console.run("SELECT sum(id) FROM t WHERE id > 2", "Plan")
    console.shows("TableScan", result)
    console.press("Run and measure")
    console.shows("files read: 1", result)
    console.check_accessibility()
    console.look("plan")
    console.run("SELECT 1; DROP TABLE t", "Plan")
    console.shows("Only one query can be planned", console.page.locator("body"))

    console.allow(404)
    console.run("SELECT * FROM tt")
    console.shows("does not exist", result)
    console.run("SELECT 1 / (50000 - value) FROM generate_series(1, 60000)")
    console.shows("Divide by zero", result)
    console.run("SELECT 'password = hunter2' WHERE FALSE")
    console.shows("0 rows", result)
    console.page.reload()
    expect(history.get_by_role("listitem")).to_have_count(5)
    assert "hunter2" not in console.page.evaluate("JSON.stringify(localStorage)")
    history.get_by_role("button", name="AS total").click()
    expect(editor).to_have_value("SELECT sum(id) AS total FROM t")
    console.press("Clear")
    console.shows("is kept in this browser", history)


def test_a_lost_session_does_not_run_a_statement_in_another_database(server, browse):
    server.sql("CREATE TABLE t AS SELECT 1 AS id; CREATE DATABASE dw; CREATE TABLE dw.t AS SELECT 2 AS id")
    console = browse(server, "/sql")
    console.allow(404)
    with console.page.expect_response("**/sessions") as opened:
        console.run("USE dw; SELECT * FROM t")
    console.shows("USE and SET hold")
    server.call("DELETE", f"sessions/{opened.value.json()['id']}", 204)
    console.run("DELETE FROM t")
    console.shows("the session has ended")
    assert server.sql("SELECT * FROM t") == [[1]]


def test_cancelling_ends_a_write_and_the_rest_of_its_script(server, browse):
    server.sql("CREATE TABLE t (id BIGINT)")
    console = browse(server, "/sql")
    console.allow(409)
    console.run(f"INSERT INTO t {ENDLESS}; DROP TABLE t")
    server.running(1)
    console.main.get_by_role("button", name="Cancel").click()
    console.shows("the statement was cancelled")
    server.running(0)
    console.run("SELECT count(*) FROM t")
    expect(console.card("Result").get_by_role("cell")).to_have_text(["0"])


def test_a_large_result_is_drawn_in_part_and_downloaded_whole(server, browse):
    console = browse(server, "/sql")
    console.allow("ERR_ABORTED")
    console.run("SELECT value AS n, '第' || value AS text FROM generate_series(1, 130000) ORDER BY 1")
    console.shows("Only the first 100,000 rows")
    grid = console.card("Result").get_by_role("group", name="Rows")
    grid.press("End")
    expect(grid.get_by_role("cell", name="第100000")).to_be_in_viewport()
    assert grid.get_by_role("row").count() < 100
    console.look("result")
    console.press("Row 100,000")
    console.shows("第100000", console.dialog)
    console.page.keyboard.press("Escape")
    assert downloaded(console).split("\r\n") == [
        "\ufeffn,text",
        *(f"{n},第{n}" for n in range(1, 130001)),
        "",
    ]


def test_values_are_exact_and_text_never_becomes_a_formula(server, browse):
    console = browse(server, "/sql")
    console.run(
        "SELECT 9223372036854775807 AS `=name`, -1.50 AS b, -7 AS c, "
        "array('],\"', NULL) AS d, '' AS e, NULL AS f"
    )
    cells = ["9223372036854775807", "-1.50", "-7", '["],\\"",null]', "", "NULL"]
    expect(console.card("Result").get_by_role("cell")).to_have_text(cells)
    assert (
        downloaded(console)
        == '\ufeff\'=name,b,c,d,e,f\r\n9223372036854775807,-1.50,-7,"[""],\\"""",null]","",\r\n'
    )

    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "＝1", "a;=1", "a\n=1", "a=1", 'a,"b"']
    console.run(
        "VALUES "
        + ", ".join(f"({n}, '{text}')" for n, text in enumerate(texts)).replace("\r", "' || chr(13) || '")
    )
    console.shows("12 rows")
    text = downloaded(console)
    for delimiter in ",;\t":
        found = [
            cell for row in csv.reader(text.splitlines(keepends=True), delimiter=delimiter) for cell in row
        ]
        assert not [cell for cell in found if cell.lstrip().startswith(tuple("=+-@＝"))]
    kept = [row[1].replace("'", "") for row in csv.reader(text.splitlines(keepends=True))]
    assert kept[1:] == texts and "\r\n10,a=1\r\n" in text
