"""Makes users, and asks as one by each protocol."""

import adbc_driver_flightsql.dbapi as adbc
import psycopg
import pytest


def user(root, name, *grants):
    root.sql(f"CREATE USER {name} PASSWORD '{name}-secret'")
    for grant in grants:
        root.sql(f"GRANT {grant} TO {name}")
    return root.login(name)


def flight(caller, **options):
    login = {"username": caller.user, "password": caller.password} if caller.password else {}
    return adbc.connect(caller.flight, autocommit=True, db_kwargs=login | options)


def by_flight(connection, sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return [list(row) for row in cursor.fetchall()]


def refused(caller, sql):
    """The message, which must be of a missing privilege."""
    message = caller.refusal(sql, 403)
    assert "permission denied" in message
    return message


def refused_on_other_ports(postgres, arrow, sql):
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        postgres.execute(sql)
    with pytest.raises(adbc.Error, match="UNAUTHORIZED.*permission denied"):
        by_flight(arrow, sql)
