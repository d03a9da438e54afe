"""Tables and their maintenance, in the console."""

import datetime
import json
import shutil
import sys
import time
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import expect

from jobs import ROWS, becomes
from tools import TARN
from users import refused, user

OFF = "'tarn.maintenance' = 'off', 'bucket' = '1'"
NASTY = "<img src=x onerror=alert(1)> '\"&%41#?{id}"


def test_a_table_is_tagged_compacted_and_rolled_back_after_a_preview(server, browse):
    server.sql(
        f"CREATE TABLE t (id INT PRIMARY KEY, v STRING) WITH ({OFF}); INSERT INTO t VALUES (1, 'a'), (2, 'b')"
    )
    time.sleep(1.1)
    shanghai = datetime.timezone(datetime.timedelta(hours=8))
    between = datetime.datetime.now(shanghai).strftime("%Y-%m-%dT%H:%M:%S").removesuffix(":00")
    server.sql("INSERT INTO t VALUES (2, 'changed'), (3, 'new'), (4, 'new'); DELETE FROM t WHERE id = 1")
    later = server.sql(ROWS)
    console = browse(server, "/tables/default.t/files", timezone_id="Asia/Shanghai")
    console.allow("ERR_ABORTED")
    expect(console.main.locator(".blocks i")).to_have_count(3)

    console.press("Tag")
    console.confirm("Create tag", {"Name": "it's"})
    console.press("Compact")
    console.shows("3 files in 1 bucket", console.dialog)
    console.confirm("Compact")
    console.shows("Level 5")

    console.press("Roll back")
    console.fill({"Time": "2001-01-01T00:00"}, console.dialog)
    console.shows("no such snapshot", console.dialog)
    console.fill({"Time": between}, console.dialog)
    console.shows("2 removed, 1 changed back, 1 brought back", console.dialog)
    expect(console.dialog.get_by_role("button", name="Roll back")).to_be_disabled()
    console.check_accessibility()
    console.look("roll-back")
    assert server.sql(ROWS) == later
    console.confirm("Roll back", {"Type default.t to confirm": "default.t"})
    assert server.sql(ROWS) == [[1, "a"], [2, "b"]]

    console.follow("Tags and consumers")
    console.press("Roll back", console.row("it's"))
    console.confirm("Roll back", {"Type default.t to confirm": "default.t"})
    assert server.sql(ROWS) == later

    console.follow("Timeline")
    console.press("Roll back", console.row("+2 stored rows").last)
    console.fill({"Keep the later history, so that this can be undone": False}, console.dialog)
    console.shows("Tags deletedit's", console.dialog)
    console.confirm("Roll back", {"Type default.t to confirm": "default.t"})
    assert server.sql("SELECT max(snapshot_id) FROM `t$snapshots`") == [[1]]
    console.shows("Rollback")
    expect(console.row("Undone").first.get_by_role("button")).to_have_count(0)
    console.shows("Undone")

    server.sql("CALL sys.create_tag('t', 'old'); CALL sys.reset_consumer('t', 'reader', 1)")
    console.follow("Tags and consumers")
    for verb, name in [("Delete", "old"), ("Forget", "reader")]:
        console.press(verb, console.row(name).last)
        console.confirm(verb)
    expect(console.main.get_by_role("button", name="Delete")).to_have_count(0)
    console.shows("restored-in-snapshot")
    console.shows("Nothing reads the table's changes")


def test_users_text_stays_text(server, browse):
    name, text = f"`{NASTY}`", "'" + (NASTY + "\\").replace("'", "''") + "'"
    server.sql(
        f"CREATE TABLE {name} ({name} STRING COMMENT {text}, p STRING, n ARRAY<ROW<a INT>>, "
        f"PRIMARY KEY ({name}, p)) COMMENT {text} PARTITIONED BY (p);"
        f"INSERT INTO {name} VALUES ({text}, {text}, NULL);"
        f"CREATE JOB {name} SCHEDULE '0 2 * * *' AS DELETE FROM {name}"
    )
    console = browse(server, "/tables")
    console.main.get_by_role("searchbox").fill(NASTY + "\\")
    console.page.wait_for_url("**/tables?q=*")
    console.follow(f"default.{NASTY}")
    console.shows("ARRAY<ROW<a INT>>")
    for tab in ["Columns", "Rows", "Options", "Lineage"]:
        console.follow(tab)
        console.shows(NASTY, console.main.get_by_role("region").last)
    console.follow("Partitions")
    console.card("Partitions").get_by_role("link").click()
    console.shows("1 file")
    console.follow("A key's history")
    console.fill({NASTY: NASTY + "\\", "p": NASTY + "\\"})
    console.press("Explain")
    console.shows("Won")
    console.press("Query")
    console.press("Run")
    console.shows(NASTY, console.card("Result"))
    console.open(f"/jobs/job/{quote(NASTY, safe='')}").press("Stop")
    console.confirm("Stop")
    console.shows("Stopped")
    expect(console.main.locator("img")).to_have_count(0)


def test_empty_missing_and_unreachable_say_what_to_do(server, browse):
    console = browse(server)
    console.shows("Nothing needs attention")
    console.look("empty-overview")
    console.follow("Tables")
    console.shows("There are no tables to show")
    console.press("New table")
    console.press("Run")
    console.shows("Created table default.claims")
    for tab, text in {"rows": "no rows", "files": "no files", "lineage": "No job links"}.items():
        console.open(f"/tables/default.claims/{tab}").shows(text)
    console.allow(404, "ERR_CONNECTION")
    console.open("/tables/default.claim").shows("does not exist")
    console.open("/jobs/job/none").shows("There is no job none")
    console.open("/tables").shows("default.claims")
    server.kill()
    console.shows("The server does not answer")
    console.shows("default.claims")
    console.check_accessibility()
    console.look("unreachable")


def test_long_lists_are_paged_searched_and_sorted_by_the_server(serve, browse):
    def prepare(server):
        server.beside("CREATE TABLE t (id INT); CREATE TABLE full AS SELECT 1 AS id")
        folder = Path(server.warehouse, "default.db")
        for number in range(118):
            shutil.copytree(folder / "t", folder / f"t{number:03}")

    server = serve(prepare=prepare)
    becomes(server, "SELECT count(*) FROM sys.table_status WHERE state = 'healthy'", [[120]])
    console = browse(server, "/tables")
    expect(console.row("default.")).to_have_count(50)
    for shown in ["51–100 of 120", "101–120 of 120"]:
        console.press("Next")
        console.shows(shown)
    console.page.reload()
    expect(console.row("default.")).to_have_count(20)
    console.press("Size")
    console.shows("default.full", console.row("default.").first)
    console.main.get_by_role("searchbox").fill("DEFAULT t11")
    expect(console.row("default.")).to_have_count(8)
    console.open("/tables?page=9&sort=nonsense").shows("1–50 of 120")


def test_a_task_is_cancelled_and_retried(secure, browse, tmp_path):
    script = """if True:
        import subprocess, sys, time
        while (mode := open("mode").read()) == "hang":
            time.sleep(0.05)
        sys.exit(3 if mode != "work" else subprocess.call(sys.argv[1:]))"""
    command = [sys.executable, "-c", script, str(TARN), "sql", "-w", "{warehouse}", "-c", "{sql}"]
    (tmp_path / "tarn.toml").write_text(f"[serve.queues.outside]\ncommand = {json.dumps(command)}")
    (tmp_path / "mode").write_text("hang")
    root, states = secure(), "SELECT state FROM sys.tasks ORDER BY id"
    root.sql(
        "CREATE TABLE t (id INT PRIMARY KEY) WITH ('bucket' = '1', 'tarn.maintenance.queue' = 'outside')"
    )
    root.sql("INSERT INTO t VALUES (1);" * 8)
    becomes(root, states, [["running"]])
    assert "MAINTAIN on default.t" in refused(user(root, "ann", "MONITOR"), "CALL sys.cancel_task(1)")
    assert "'running'" in root.refusal("CALL sys.retry_task(1)", 409)

    console = browse(root, "/maintenance").log_in("root")
    console.shows("8 sorted runs", console.card("Running and queued"))
    console.press("Cancel")
    console.confirm("Cancel the task")
    console.shows("Cancelled", console.card("Finished").get_by_role("table"))
    assert "cancelled" in root.dicts("CALL sys.maintenance_plan('t')")[0]["waiting"]

    (tmp_path / "mode").write_text("fail")
    console.press("Retry")
    console.shows("exit status: 3", console.card("Running and queued"))
    console.press("Details")
    console.shows("attempt 1", console.dialog)
    console.look("task")
    console.page.keyboard.press("Escape")
    console.follow("Overview")
    console.shows("Task 2 on default.t")
    becomes(root, "SELECT state FROM sys.tasks WHERE id = 2 AND attempts >= 3", [["retrying"]])
    root.sql("CALL sys.cancel_task(2)")
    becomes(root, states, [["cancelled"], ["cancelled"]])

    (tmp_path / "mode").write_text("work")
    root.sql("CALL sys.retry_task(2)")
    becomes(root, states, [["cancelled"], ["cancelled"], ["succeeded"]])
    assert root.sql("SELECT count(*) FROM `t$files`") == [[1]]
