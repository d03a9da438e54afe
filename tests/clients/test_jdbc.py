"""Copies by query: from PostgreSQL, from MariaDB, and through PostgreSQL's ODBC driver."""

import pytest

from jobs import ROWS, becomes, feed, job, trouble


@pytest.fixture(params=["postgres", "mariadb", "odbc"])
def reached(request):
    engine = request.getfixturevalue("mariadb" if request.param == "mariadb" else "postgres")
    database = engine.new_database()
    url = {
        "postgres": f"jdbc:postgresql://127.0.0.1:{engine.port}/{database.name}",
        "mariadb": f"jdbc:mysql://127.0.0.1:{engine.port}/{database.name}?useSSL=false",
        "odbc": (
            f"odbc:Driver={{PostgreSQL Unicode}};Server=127.0.0.1;Port={engine.port};Database={database.name}"
        ),
    }[request.param]
    return database, {"connector": "jdbc", "url": url, "username": engine.user}


def test_once_at_an_interval_and_by_a_rising_column(server, reached):
    (database, source), long = reached, "泰" * 9000
    database.run("CREATE TABLE s (id INT, v TEXT, amount DECIMAL(20, 2), at TIMESTAMP(3))")
    database.run(
        f"INSERT INTO s VALUES (1, '{long}', 123456789012345678.91, "
        "'2024-03-02 07:00:00.5'), (2, NULL, 0, '2024-03-02 07:00:00.5')"
    )
    feed(
        server,
        "ID INT, v STRING, amount DECIMAL(20, 2)",
        source | {"query": "SELECT * FROM s WHERE id = 1;"},
        name="once",
    )
    feed(server, "id INT", source | {"table-name": "s", "scan.interval": "300 ms"}, name="again")
    rising = {"table-name": "s", "scan.incremental.column": "at", "scan.interval": "50 ms"}
    feed(server, "id INT, at TIMESTAMP(3)", source | rising, "(id INT)", "SELECT id FROM {}")
    feed(server, "other INT", source | {"table-name": "s"}, name="wrong")
    job(server, "once", state="finished")
    becomes(server, ROWS, [[1], [2]])
    assert "gives no column other" in trouble(server, "wrong")
    server.kill()
    database.run(
        "DELETE FROM s WHERE id = 1",
        "INSERT INTO s (id, at) VALUES (3, '2024-03-02 07:00:00.5'), (4, '2024-03-03')",
    )
    becomes(server.start(), ROWS, [[1], [2], [3], [4]])
    becomes(server, "SELECT * FROM again ORDER BY id", [[2], [3], [4]])
    database.run("INSERT INTO s (id, at) VALUES (5, '2024-03-03')")
    becomes(server, ROWS, [[1], [2], [3], [4], [5]])
    assert server.sql("SELECT * FROM once") == [[1, long, "123456789012345678.91"]]


def test_a_copy_that_would_add_its_rows_again_is_refused(server, postgres):
    database = postgres.new_database()
    database.run("CREATE TABLE s (id INT)", "INSERT INTO s VALUES (1)")
    source = {"connector": "jdbc", "url": database.url, "table-name": "s", "scan.interval": "50 ms"}
    feed(server, "id INT", source, **{"on-truncate": "stop", "commit-interval": "0 ms"})
    assert "adds rows up" in job(server, state="failed")["last_error"]
    assert server.sql(ROWS) == [[1]]
