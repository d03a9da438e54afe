"""Every page of the console, as `tarn demo --serve` fills it."""

import re

import pytest
from playwright.sync_api import expect

from console import NARROW, WIDE
from jobs import becomes
from server import Server
from tools import CHECKOUT

DEMO = ["demo", "--serve", "--policies", "400"]
FILES = CHECKOUT / "crates/tarn-server/console"
POLICY, DENTAL = "/tables/demo.policy", "/jobs/job/demo_dental"
# Each with something that it must show.
PAGES = {
    "/": "growing_quarantine",
    "/tables": "demo.by_company",
    POLICY: "护理等级",
    f"{POLICY}/rows": "Alder Life",
    f"{POLICY}/timeline": re.compile(r"\+\d+"),
    f"{POLICY}/files": "KiB",
    f"{POLICY}/tags": "first-load",
    f"{POLICY}/key?key.company=Alder+Life&key.policy_no=100004": "customer-4",
    f"{POLICY}/lineage": "demo.dental_claims",
    f"{POLICY}/options": "partial-update",
    "/tables/demo.hourly/partitions": re.compile(r"\d{4}-\d\d-\d\d-\d\d"),
    "/jobs": "demo_trend",
    "/jobs/lineage": "demo.trend",
    "/jobs/new": "Kafka",
    DENTAL: "INSERT INTO policy",
    f"{DENTAL}/log": "policy_quarantine",
    f"{DENTAL}/quarantine": '"dental_claim":"1,',
    "/jobs/job/demo_hourly": re.compile(r"\d\d:\d\d:00"),
    "/maintenance": "sorted runs",
    "/monitoring": "POST /api/v1/sql",
    "/monitoring/queries": "",
    "/monitoring/alerts": "demo_dental",
    "/monitoring/rules": "kafka_retention",
    "/monitoring/silences": "",
    "/sql": "demo.policy",
    "/access": "demo_analysts",
    "/access/grants": "demo.by_company",
    "/access/tokens": "",
    "/access/audit": "GRANT SELECT",
}
CHARTS = {"/": 2, DENTAL: 2, "/maintenance": 2, "/monitoring": 4}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("demo")).start(DEMO)
    yield server
    server.kill()


@pytest.mark.parametrize(
    "name, settings",
    [
        ("wide", {"viewport": WIDE, "color_scheme": "light"}),
        ("narrow", {"viewport": NARROW, "color_scheme": "dark", "locale": "zh-CN"}),
    ],
)
def test_every_page_shows_something_real_and_is_accessible(demo, browse, name, settings):
    becomes(demo, "SELECT count(*) FROM sys.alerts WHERE state = 'firing'", [[1]])
    console = browse(demo, **settings)
    for path, text in PAGES.items():
        console.page.evaluate("path => import('/console/files/lib/router.js').then(({go}) => go(path))", path)
        console.settle().shows(text)
        expect(console.main.locator(".plot svg")).to_have_count(CHARTS.get(path, 0))
        expect(console.main.get_by_role("alert")).to_have_count(0)
        console.check_accessibility()
        console.look(name + re.sub(r"\W", "-", path.split("?")[0]))


def test_the_keyboard_reaches_pages_searches_and_charts(demo, browse):
    console = browse(demo)
    page, keys = console.page, console.page.keyboard
    legend = console.card("Storage").locator(".legend time")
    newest = legend.inner_text()
    console.card("Storage").get_by_role("img").focus()
    for _ in range(100):
        keys.press("ArrowLeft")
    assert legend.inner_text() != newest
    console.open("/")
    for key in ["Tab", "Tab", "Tab", "Enter"]:
        keys.press(key)
    expect(page.get_by_role("heading", name="Tables")).to_be_focused()
    keys.type("/by_comp")
    expect(console.row("demo.")).to_have_count(1)
    link = console.row("demo.").get_by_role("link")
    link.focus()
    # A refresh must not take the focus away.
    with page.expect_response("**/console/list"):
        pass
    page.wait_for_timeout(300)
    keys.press("Enter")
    console.shows("premiums", console.card("Columns"))
    page.go_back()
    expect(console.main.get_by_role("searchbox")).to_have_value("by_comp")


def test_language_and_theme_are_kept(demo, browse):
    console = browse(demo, "/jobs")
    console.fill({"Theme": "Dark", "Language": "简体中文"}, console.page)
    expect(console.page.get_by_role("heading", level=1)).to_have_text("作业")
    expect(console.page.locator("html")).to_have_attribute("lang", "zh-CN")
    expect(console.page.locator("body")).to_have_css("background-color", "rgb(15, 21, 24)")


def test_an_operator_follows_the_alert_mends_the_job_and_replays(demo, browse):
    console = browse(demo)
    console.follow("Alert growing_quarantine · demo_dental")
    console.shows("Cannot cast", console.card("Quarantine"))
    console.press("Edit")
    editor = console.main.get_by_label("SQL editor")
    expect(editor).to_have_value(re.compile("CREATE OR REPLACE JOB"))
    console.run(editor.input_value().replace("CAST(dental_claim", "CAST(replace(dental_claim, ',', '')"))
    console.shows("Created job", console.card("Result"))
    console.page.go_back()
    console.press("Replay")
    console.confirm("Replay")
    console.shows("No record is in quarantine")
    assert demo.sql("SELECT count(*) FROM demo.policy_quarantine") == [[0]]


def test_the_demo_runs_again_and_spares_what_is_not_its_own(demo):
    demo.sql("DROP JOB demo_trend; DROP TABLE demo.trend; CREATE TABLE demo.trend AS SELECT 7 AS mine")
    demo.process.terminate()
    assert demo.process.wait() == 0
    assert "0 differences" in demo.command("demo", "-w", demo.warehouse, "--policies", "100").stdout
    left = demo.beside("SHOW TABLES IN demo; SHOW JOBS; SELECT * FROM demo.trend").stdout
    assert re.findall(r"(?m)^\w+$", left) == ["table_name", "policy", "trend", "mine", "7"]
    assert "demo_" not in left


def test_every_text_has_its_chinese_and_every_file_is_served(server):
    literal = r'"((?:[^"\\]|\\.)*)"'
    used = {
        text for file in FILES.rglob("*.js") for text in re.findall(rf"\bt\(\s*{literal}", file.read_text())
    }
    pairs = re.findall(rf"(?:{literal}|(\w+)):\s+{literal},\n", (FILES / "lib/chinese.js").read_text())
    chinese = {quoted or bare: text for quoted, bare, text in pairs}
    assert used == set(chinese)
    for english, text in chinese.items():
        assert set(re.findall(r"{(\w+)}", english)) == set(re.findall(r"{(\w+)}", text)), english
    for file in {*FILES.glob("*/*.*"), *FILES.glob("*/*/*.*"), FILES / "main.js"}:
        assert server.call("GET", f"/console/files/{file.relative_to(FILES)}").content == file.read_bytes()
