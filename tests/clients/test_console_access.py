"""Logging in to the console, and users, grants, tokens and the audit trail in it."""

import requests
from playwright.sync_api import expect

from jobs import becomes
from tools import certificate
from users import refused, user

SQL = {"sql": "SELECT DISTINCT principal FROM sys.queries"}


def test_an_open_server_gets_users_grants_and_tokens(server, browse):
    server.sql("CREATE TABLE t AS SELECT 1 AS id, 'private' AS note; CREATE TABLE hidden (id INT)")
    console = browse(server, "/access")
    # A list that is refreshed between the first user and its login is refused.
    console.allow(401)
    console.press("Create the first administrator")
    console.fill({"Name": "root", "Password": "root-secret"}, console.dialog)
    console.shows("PASSWORD '****' ADMIN", console.dialog)
    console.confirm("Create user")
    console.shows("Administrator", console.row("root"))
    root, ann = server.login("root"), server.login("ann", " it's mine ")

    console.press("New user")
    console.confirm("Create user", {"Name": "ann", "Password": "first"})
    console.press("Change password", console.row("ann"))
    console.confirm("Save", {"New password": ann.password})
    console.press("New role")
    console.confirm("Create role", {"Name": "clerks"})
    console.press("Members")
    console.confirm("Save", {"User or role": "ann"})
    console.shows("clerks", console.card("Users"))
    console.look("users")
    console.follow("Grants")
    console.press("New grant")
    console.confirm("Grant privilege", {"User or role": "clerks", "Scope": "default.t", "Columns": "id"})
    assert ann.sql("SELECT id FROM t") == [[1]]

    clerk = browse(server, "/tables/default.t/rows")
    clerk.allow(401, 403)
    clerk.check_accessibility()
    clerk.fill({"User": "ann", "Password or token": "first"})
    clerk.press("Log in")
    clerk.shows("name or password is wrong")
    clerk.look("login")
    clerk.log_in("ann", ann.password)
    expect(clerk.main.get_by_role("cell")).to_have_text(["1"])
    clerk.press("Compact")
    clerk.shows("There is no preview", clerk.dialog)
    clerk.press("Compact", clerk.dialog)
    clerk.shows("ann lacks MAINTAIN", clerk.dialog)
    root.sql("GRANT MAINTAIN ON t TO ann")
    clerk.confirm("Compact")
    root.sql("REVOKE MAINTAIN ON t FROM ann")
    for path, text in {
        "/": "Alerts and tasks are left out",
        "/maintenance": "needs the MONITOR privilege",
        "/access/audit": "needs the AUDIT privilege",
        "/tables": "All1",
    }.items():
        clerk.open(path).shows(text)
    assert ann.sql("SELECT name, state, files FROM sys.table_status") == [["default.t", "unknown", None]]

    console.press("Revoke")
    console.confirm("Revoke")
    refused(ann, "SELECT id FROM t")
    clerk.shows("There are no tables to show")

    console.follow("Tokens")
    console.press("New token")
    console.confirm("Create token", {"Name": "etl", "User": "ann"})
    program = server.login("ann", console.dialog.get_by_label("Token", exact=True).input_value())
    assert program.sql(**SQL) == [["ann"]]
    console.page.keyboard.press("Escape")
    console.press("Drop")
    console.confirm("Drop")
    program.refusal(SQL["sql"], 401)

    console.follow("Users and roles")
    console.press("Drop", console.card("Users"))
    console.confirm("Drop", {"Type ann to confirm": "ann"})
    expect(clerk.page.get_by_role("heading", name="Log in")).to_be_visible()
    becomes(
        root,
        "SELECT user_name, protocol FROM sys.audit WHERE detail LIKE 'DROP USER%' AND event = 'statement'",
        [["root", "console"]],
    )
    console.follow("Audit trail")
    console.look("audit")
    console.main.get_by_role("button", name="Refusal").click()
    console.main.get_by_role("searchbox").fill("ann $buckets")
    expect(console.row("permission denied")).to_have_count(1)
    assert root.sql(
        "SELECT count(*) FROM sys.audit WHERE detail LIKE '%count(*) OVER ()' || ' AS total%'"
    ) == [[0]]

    console.press("Log out", console.page)
    expect(console.page.get_by_role("heading", name="Log in")).to_be_visible()
    assert console.context.cookies() == []


def test_a_login_needs_its_cookie_and_its_key(secure, tmp_path):
    root = secure(
        "--tls-cert", certificate(tmp_path), "--tls-key", "key.pem", authority=tmp_path / "certificate.pem"
    )
    ann = user(root, "ann")
    browser = ann.login("none")
    browser.password, form = None, {"user": "ann", "password": "ann-secret"}

    def send(method, path, status, key=None, cookie=None, origin=None, body=SQL):
        headers = {"Tarn-Console": key, "Cookie": cookie, "Origin": origin}
        return browser.call(method, path, status, json=body, headers={k: v for k, v in headers.items() if v})

    def log_in():
        answer = send("POST", "/console/login", 200, "none", body=form)
        cookie, *attributes = answer.headers["Set-Cookie"].split("; ")
        assert {"HttpOnly", "SameSite=Strict", "Secure"} <= set(attributes)
        return answer.json()["key"], cookie

    assert send("GET", "/console/login", 200).json() == {
        "has_users": True,
        "takes_kerberos": False,
        "user": None,
    }
    send("POST", "/console/login", 403, body=form)
    send("POST", "/console/login", 403, "none", origin="https://other.example", body=form)
    (key, cookie), (other_key, other_cookie) = log_in(), log_in()
    assert send("POST", "sql", 200, key, f"theirs=\xe9; {cookie}").json()["rows"] == [["ann"]]
    send("POST", "sql", 401, cookie=cookie)
    assert "WWW-Authenticate" not in send("POST", "sql", 401, key).headers
    send("POST", "sql", 401, other_key, cookie)
    send("POST", "sql", 403, key, cookie, "https://other.example")
    send("DELETE", "/console/login", 200, key, cookie)
    send("POST", "sql", 401, key, cookie)
    send("POST", "sql", 200, other_key, other_cookie)
    ann.sql("ALTER USER ann PASSWORD 'new'")
    send("POST", "sql", 401, other_key, other_cookie)


def test_the_policy_lets_no_markup_or_foreign_script_in(server, browse):
    console = browse(server)
    console.allowed += [".*requires 'Trusted"]
    for attempt in [
        "document.body.innerHTML = '<b>'",
        "document.createElement('script').src = '/elsewhere.js'",
    ]:
        assert console.page.evaluate(f"try {{ {attempt} }} catch (error) {{ error.name }}") == "TypeError"
    page = requests.get(f"{server.url}/jobs/job/x", timeout=60)
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(
        page.headers["Content-Security-Policy"].split("; ")
    )
    server.call("GET", "/", 304, headers={"If-None-Match": page.headers["ETag"]})
    server.call("GET", "/console/files/package.json", 404)
    server.call("GET", "/console/login", 403, headers={"Host": "other.example"})


def test_lists_read_nothing_but_the_servers_state(server):
    for wanted in [
        {"table": "audit"},
        {"table": "jobs, t"},
        {"table": "jobs", "order": ["name`, (SELECT 1) --"]},
        {"table": "jobs", "searched": ["name"], "search": "a " * 200},
    ]:
        server.call("POST", "/console/list", 400, json=wanted)
    odd = {"table": "jobs", "among": {"name": ["') OR (''='", "\\"]}}
    server.sql("CREATE JOB j SCHEDULE '0 2 * * *' AS SELECT 1")
    assert server.call("POST", "/console/list", json=odd).json() == {"total": 0, "rows": []}
