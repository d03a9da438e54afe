"""Jobs and alerts, in the console."""

import re

from playwright.sync_api import expect

from jobs import ROWS, arrive, becomes, feed, files, job
from server import ENDLESS


def test_a_job_from_kafka_is_made_from_the_form_stopped_reset_and_dropped(server, browse, kafka):
    topic = kafka.topic()
    changes = [{"op": "c", "before": None, "after": {"id": id, "code": "7", "noise": 1}} for id in [1, 2]]
    kafka.send(topic, *changes, b"{broken", {"op": "d", "before": {"id": 1}, "after": None})
    console = browse(server, "/jobs")
    console.follow("New job")
    console.fill({"Brokers": kafka.address, "Topic": topic, "Format": "debezium-json"})
    console.press("Preview rows")
    console.shows("1 of 4 records cannot be decoded")
    expect(console.card("2. Decoded rows").get_by_role("cell", name=re.compile("^[+-]"))).to_have_text(
        ["+I", "+I", "-D"]
    )
    console.fill(
        {"Include noise": False, "Type of code": "INT", "Job name": "claims", "Target table": "dw.t"}
    )
    console.shows("codeINT", console.card("2. Decoded rows"))
    console.press("Create job")
    console.shows("has no primary key")
    assert server.sql("SHOW DATABASES") == [["default"]]
    console.fill({"id is in the key": True})
    console.check_accessibility()
    console.look("new-job")
    console.press("Create job")
    console.shows("Live")
    becomes(server, "SELECT * FROM dw.t", [[2, 7]])

    console.follow("Log")
    console.main.get_by_role("searchbox").fill("bad RECORDS")
    expect(console.card("Log").get_by_role("row")).to_have_count(2)
    console.follow("Jobs")
    for search, count in [(topic, 1), ("elsewhere", 0), ("dw.t", 1)]:
        console.main.get_by_role("searchbox").fill(search)
        console.page.wait_for_url(f"**?q={search}")
        expect(console.row("claims")).to_have_count(count)
    console.press("Stop")
    console.confirm("Stop")
    job(server, "claims", state="stopped")
    console.press("Start")
    job(server, "claims", state="running")

    server.sql("DELETE FROM dw.t")
    console.follow("claims")
    console.press("Reset")
    console.confirm("Reset", {"Type claims to confirm": "claims"})
    becomes(server, "SELECT * FROM dw.t", [[2, 7]])
    console.press("Drop")
    console.confirm("Drop", {"Type claims to confirm": "claims"})
    console.shows("There are no jobs to show")


def test_the_form_takes_files_tables_and_databases(server, browse, inbox, postgres):
    (inbox / "a.csv").write_text("编号,name\n007,泰康\n")
    database = postgres.new_database()
    database.run("CREATE TABLE people (id int PRIMARY KEY, name text); INSERT INTO people VALUES (1, 'Ann')")
    server.sql("CREATE TABLE copy (name STRING)")
    console = browse(server)
    login = {
        "Host": "127.0.0.1",
        "Port": str(postgres.port),
        "User": postgres.user,
        "Password": postgres.password,
    }
    for source, shown, destination in [
        ({"Read from": "Files that arrive in a folder", "Folder": str(inbox)}, "007", {"Target table": "t"}),
        (
            {"Read from": "A table of this warehouse", "Name": "t"},
            "泰康",
            {"Write to": "A table that exists", "Target table": "copy", "Include 编号": False},
        ),
        ({"Read from": "PostgreSQL", "Database": database.name} | login, "Ann", {"Target database": "ods"}),
    ]:
        console.open("/jobs/new").fill(source)
        console.press("Preview rows")
        console.shows(shown, console.card("2. Decoded rows"))
        console.fill(destination | {"Job name": f"job_{shown}"})
        expect(console.main).not_to_contain_text(postgres.password)
        console.press("Create job")
        console.shows("Live")
        becomes(server, "SELECT * FROM t", [["007", "泰康"]])
    console.shows("ods.people", console.card("Tables"))
    becomes(server, "SELECT copy.name, people.name FROM copy, ods.people", [["泰康", "Ann"]])
    console.press("Edit")
    console.allow(400)
    console.press("Run")
    console.shows("'password' holds the mask")
    server.sql("DROP JOB job_Ann")


def test_a_failed_run_shows_on_the_overview_and_is_run_again(server, browse):
    server.sql("CREATE TABLE t (id INT); CREATE TABLE divisor AS SELECT 0 AS n")
    console = browse(server, "/jobs", timezone_id="Asia/Shanghai")
    console.press("Schedule SQL")
    console.confirm(
        "Create job", {"Name": "nightly", "Statements": "INSERT INTO t SELECT 6 / n FROM divisor -- so"}
    )
    console.press("Run now")
    console.confirm("Run", {"From": "2026-03-01"})
    console.shows("Divide by zero", console.row("2026-03-01 02:00:00"))
    console.follow("Overview")
    console.shows("Divide by zero", console.card("Needs attention"))
    console.look("overview-in-trouble")
    server.sql("UPDATE divisor SET n = 2")
    console.follow("Job nightly")
    console.press("Rerun")
    console.shows("Succeeded", console.row("2026-03-01 02:00:00"))
    assert server.sql(ROWS) == [[3]]


def test_rules_channels_and_silences_are_managed(server, browse, receiver):
    console = browse(server, "/monitoring/rules")
    console.press("New channel")
    console.confirm("Save", {"Name": "ops", "URL": receiver.url})
    console.press("Send a test")
    receiver.wait(1)
    console.press("New rule")
    console.confirm("Save", {"Name": "always", "Query": "SELECT 'a,b=c' AS part, 'It is so' AS message"})
    console.press("Edit", console.row("small_files"))
    console.confirm("Save", {"Threshold": "5", "Severity": "Critical"})
    console.press("Disable", console.row("stale_table"))
    changed = (
        "SELECT name, enabled, threshold, severity FROM sys.alert_rules WHERE name LIKE 's%l%' ORDER BY 1"
    )
    becomes(server, changed, [["small_files", True, 5, "critical"], ["stale_table", False, None, "warning"]])

    console.follow("Alerts")
    console.press("Silence", console.row("It is so"))
    console.confirm("Silence", {"Reason": "known"})
    console.shows("Silenced", console.row("It is so"))
    console.follow("Overview")
    console.shows("Nothing needs attention")
    console.follow("Monitoring", "Silences")
    console.press("End now", console.row("known"))
    console.follow("Overview")
    console.shows("It is so")
    console.follow("Monitoring", "Rules and channels")
    for name in ["always", "ops"]:
        console.press("Drop", console.row(name).filter(has=console.page.get_by_text(name, exact=True)))
        console.confirm("Drop")
    console.shows("Nobody is told of alerts")
    becomes(server, "SELECT state FROM sys.alerts", [["resolved"]])


def test_a_full_server_still_shows_its_jobs_and_lets_a_query_be_cancelled(serve, browse, inbox):
    server = serve("--max-queries", "1", "--max-queued", "0")
    feed(server, "id INT", files(inbox))
    arrive(inbox, "a", {"id": 1})
    becomes(server, ROWS, [[1]])
    analyst = browse(server, "/sql")
    analyst.allow(409)
    analyst.run(ENDLESS)
    server.running(1)
    server.refusal(ROWS, 503)
    operator = browse(server, "/jobs")
    operator.shows("Running", operator.row("default.t_source"))
    operator.follow("Monitoring", "Running queries")
    expect(operator.row("console")).to_have_count(1)
    operator.press("Cancel")
    operator.confirm("Cancel the query")
    analyst.shows("the statement was cancelled")
