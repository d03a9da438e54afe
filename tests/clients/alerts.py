"""Declares alert rules, and waits for their alerts."""

from jobs import becomes
from tools import eventually


def call(server, procedure, status=200, **arguments):
    given = ", ".join(
        f"{name} => '" + str(value).replace("'", "''") + "'" for name, value in arguments.items()
    )
    sql = f"CALL sys.{procedure}({given})"
    return server.sql(sql) if status == 200 else server.refusal(sql, status)


def watch(server, rule, **settings):
    call(server, "alter_alert_rule", name=rule, **{"every": "1 s", "hold": "0 s"} | settings)


def firing(server, rule):
    query = f"SELECT * FROM sys.alerts WHERE rule = '{rule}' AND state = 'firing'"
    [alert] = eventually(lambda: server.dicts(query))
    return alert


def resolves(server, rule):
    becomes(server, f"SELECT DISTINCT state FROM sys.alerts WHERE rule = '{rule}'", [["resolved"]])
