"""Materialized tables, scheduled jobs and reconciliation, in a server.

Usage: python pipelines.py WORK_DIR --tarn PATH [--rows N] [--steps refresh layers ...]
Appends to WORK_DIR/results.jsonl.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

import servers
from measure import Failed, Figures
from results import Log, verdict
from servers import Client
from steps import positive, scratch_folder
from tarn_cli import Cli, add_tarn_argument

AGENTS, ROUNDS, JOBS = 100_000, 7, 1_200
SALES = (
    "SELECT team, status, count(*) AS policies, sum(premium) AS premium "
    "FROM policies JOIN agents USING (agent_id) GROUP BY team, status"
)


def policies(ids: str, turn: int) -> str:
    """Each turn gives a policy another agent, status and premium."""
    return (
        f"SELECT id, CAST((id * 7919 + {turn}) % {AGENTS} AS INT), CAST((id + {turn}) % 3 AS INT), "
        f"(id * 31 + {turn}) % 100000, 'policy number ' || id FROM ({ids})"
    )


def scattered(rows: int, count: int, turn: int) -> str:
    return f"SELECT DISTINCT (value * 2654435761 + {turn}) % {rows} AS id FROM range({count})"


def load(client: Client, rows: int) -> None:
    client.sql(
        "CREATE TABLE policies (id BIGINT PRIMARY KEY, agent_id INT, status INT NOT NULL, "
        "premium BIGINT, note STRING);"
        "CREATE TABLE agents (agent_id INT PRIMARY KEY, team STRING NOT NULL);"
        f"INSERT INTO agents SELECT value, 'team ' || (value % 1000) FROM range({AGENTS});"
        f"INSERT INTO policies {policies(f'SELECT value AS id FROM range({rows})', 0)};"
        "CALL sys.compact('policies')"
    )


def millis(client: Client, sql: str) -> float:
    began = time.perf_counter()
    client.sql(sql)
    return 1000 * (time.perf_counter() - began)


def median(values: list[float]) -> float:
    return round(float(np.median(values)), 1)


def is_fresh(client: Client, table: str, query: str) -> Figures:
    return verdict(sorted(client.sql(f"SELECT * FROM {table}")), sorted(client.sql(query)))


def refresh(client: Client, rows: int) -> Figures:
    """Two tables of one query, so that each is refreshed in one way only."""
    for table in ("followed", "recomputed"):
        client.sql(f"CREATE MATERIALIZED TABLE {table} AS {SALES}")
        client.sql(f"ALTER MATERIALIZED TABLE {table} SUSPEND")
    followed, recomputed = [], []
    for turn in range(1, ROUNDS + 1):
        client.sql(f"INSERT INTO policies {policies(scattered(rows, rows // 1000, turn), turn)}")
        followed.append(millis(client, "REFRESH MATERIALIZED TABLE followed"))
        recomputed.append(millis(client, "REFRESH MATERIALIZED TABLE recomputed FULL"))
    figures: Figures = {"first_ms": round(followed[0], 1), "incremental_ms": median(followed[1:])}
    figures |= {"full_ms": median(recomputed[1:])}
    figures["ratio"] = round(median(followed[1:]) / median(recomputed[1:]), 3)
    return figures | is_fresh(client, "followed", SALES)


def layers(client: Client, rows: int) -> Figures:
    """Each commit changes 1,000 scattered rows, and adds one that the top layer counts."""
    queries = {
        "joined": "SELECT id, team, status, premium FROM policies JOIN agents USING (agent_id)",
        "teams": "SELECT team, status, count(*) AS n, sum(premium) AS p FROM joined GROUP BY 1, 2",
        "totals": "SELECT status, sum(n) AS n, sum(p) AS p FROM teams GROUP BY status",
    }
    for table, query in queries.items():
        client.sql(f"CREATE MATERIALIZED TABLE {table} FRESHNESS = INTERVAL '1' SECOND AS {query}")
    acknowledged: list[float] = []
    delays: list[float] = []
    began = time.perf_counter()
    while len(delays) < 60:
        if len(acknowledged) < min(60, 2 * (time.perf_counter() - began)):
            turn = 100 + len(acknowledged)
            ids = f"{scattered(rows, 1000, turn)} UNION ALL SELECT {rows + turn}"
            client.sql(f"INSERT INTO policies {policies(ids, turn)}")
            acknowledged.append(time.perf_counter())
        [[count]] = client.sql("SELECT sum(n) FROM totals")
        delays += [time.perf_counter() - at for at in acknowledged[len(delays) : int(count) - rows]]
        if time.perf_counter() - began > 300:
            raise Failed("the top layer does not follow")
        time.sleep(0.05)
    figures: Figures = {"p50_s": round(float(np.median(delays)), 2), "max_s": round(max(delays), 2)}
    query = "SELECT status, count(*), sum(premium) FROM policies GROUP BY status"
    figures |= is_fresh(client, "totals", query)
    client.sql(";".join(f"DROP TABLE {table}" for table in reversed(queries)))
    return figures


def schedule(client: Client, _: int) -> Figures:
    """Each job adds a row to one table, and all but the first wait for up to three earlier ones."""
    chance, began = np.random.default_rng(1), time.perf_counter()
    client.sql("CREATE TABLE ran (job INT)")
    awaited = [sorted(set(chance.integers(0, job, 3))) if job else [] for job in range(JOBS)]
    for job, others in enumerate(awaited):
        when = "AFTER " + ", ".join(f"j{n}" for n in others) if job else "SCHEDULE '0 0 1 1 *'"
        client.sql(f"CREATE JOB j{job} {when} AS INSERT INTO ran VALUES ({job})")
    created = time.perf_counter()
    client.sql("RUN JOB j0")
    while client.sql("SELECT count(*) FROM ran") != [[str(JOBS)]]:
        if time.perf_counter() - created > 900:
            raise Failed("the jobs do not all run")
        time.sleep(0.5)
    figures: Figures = {"create_s": round(created - began, 1)}
    figures["run_s"] = round(time.perf_counter() - created, 1)
    place = {int(job): n for n, [job] in enumerate(client.sql("SELECT job FROM ran"))}
    early = [
        [str(job)] for job in place if any(place[other] > place[job] for other in awaited[job])
    ]
    return figures | verdict([*early, [str(len(place))]], [[str(JOBS)]])


def reconcile(cli: Cli, rows: int) -> Figures:
    """Three rows are spoilt in a copy: one goes, one comes and one changes."""
    cli.sql(
        "CREATE TABLE copy WITH ('primary-key' = 'id') AS SELECT * FROM policies",
        "DELETE FROM copy WHERE id = 7",
        f"UPDATE copy SET premium = -1 WHERE id = {rows // 2}",
        "INSERT INTO copy VALUES (-1, 0, 0, 0, '')",
        "CALL sys.create_tag('copy', 'spoilt')",
    )
    found, figures = cli.sql("CALL sys.diff('copy', 'policies', repair => true)")
    left, _ = cli.sql("CALL sys.diff('copy', 'policies')")
    mended = cli.answer("SELECT DISTINCT id FROM changes('copy', 'spoilt')")
    want = sorted([str(key)] for key in (-1, 7, rows // 2))
    got = sorted([str(row["key"]).removeprefix("id=")] for row in found + left)
    return figures | verdict(got + mended, want + want)


IN_SERVER: dict[str, Callable[[Client, int], Figures]] = {
    "refresh": refresh,
    "layers": layers,
    "schedule": schedule,
}


def main() -> None:
    parser, steps = argparse.ArgumentParser(description=__doc__), [*IN_SERVER, "diff"]
    parser.add_argument("work", type=Path)
    add_tarn_argument(parser)
    parser.add_argument("--rows", type=positive, default=10_000_000)
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    args = parser.parse_args()
    log = Log(work := args.work.resolve())
    with scratch_folder(work) as scratch:
        with servers.tarn(args.tarn, scratch) as server, closing(Client(server)) as client:
            load(client, args.rows)
            for step in filter(IN_SERVER.__contains__, args.steps):
                with log.attempt("tarn", args.rows, step):
                    log.add("tarn", args.rows, step, IN_SERVER[step](client, args.rows))
        if "diff" in args.steps:
            with log.attempt("tarn", args.rows, "diff"):
                cli = Cli(args.tarn, scratch, "1GB")
                log.add("tarn", args.rows, "diff", reconcile(cli, args.rows))
    log.finish()


if __name__ == "__main__":
    main()
