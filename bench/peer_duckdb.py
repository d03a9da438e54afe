"""DuckDB in its own file format (not a lake format). No index, as its docs advise for speed."""

from functools import cached_property

import duckdb
import pyarrow as pa

from oracle import connect
from peer import Peer
from workload import COLUMNS, KEY, SQL_COLUMNS, group_columns

SAME_KEY = " AND ".join(f"t.{k} = s.{k}" for k in KEY)


class DuckDB(Peer):
    @cached_property
    def db(self) -> duckdb.DuckDBPyConnection:
        return connect(str(self.path / "table.duckdb"))

    def _run(self, text: str, rows: pa.Table) -> None:
        self.db.register("s", rows)
        self.db.execute(text)
        self.db.unregister("s")

    def create(self, stitched: bool) -> None:
        self.db.execute(f"CREATE TABLE policies ({SQL_COLUMNS})")

    def load(self, rows: pa.Table) -> None:
        self._run("INSERT INTO policies FROM s", rows)

    def upsert(self, rows: pa.Table) -> None:
        # Delete + insert in one transaction avoids updating 68 columns in place.
        delete = f"DELETE FROM policies t USING s WHERE {SAME_KEY}"
        self._run(f"BEGIN; {delete}; INSERT INTO policies FROM s; COMMIT", rows)

    def stitch(self, group: str, rows: pa.Table) -> None:
        # MERGE ... THEN UPDATE ran for minutes at full scale, so replace whole rows instead.
        time = group_columns(group)[0]
        wide = ", ".join(f"{'s' if c.group in ('key', group) else 't'}.{c.name}" for c in COLUMNS)
        self._run(
            f"""BEGIN;
            CREATE TEMP TABLE winners AS SELECT {wide} FROM s LEFT JOIN policies t ON {SAME_KEY}
                WHERE t.{time} IS NULL OR s.{time} >= t.{time};
            DELETE FROM policies t USING winners s WHERE {SAME_KEY};
            INSERT INTO policies FROM winners;
            DROP TABLE winners;
            COMMIT""",
            rows,
        )

    def finish(self) -> None:
        self.db.execute("CHECKPOINT")

    def sql(self, text: str) -> pa.Table:
        return self.db.sql(text).to_arrow_table()

    def add_agents(self, agents: pa.Table) -> None:
        self._run("CREATE TEMP TABLE agents AS FROM s", agents)

    def compact(self) -> None:
        order = ", ".join(KEY)
        self.db.execute(f"CREATE OR REPLACE TABLE policies AS FROM policies ORDER BY {order}")
