"""DuckDB straight on the Parquet files of Tarn's compacted table, which need no merging."""

import json
from functools import cached_property

import duckdb
import pyarrow as pa

from oracle import connect
from peer import Peer
from steps import LIVE_FILES


class DuckDBOnTarn(Peer):
    @cached_property
    def db(self) -> duckdb.DuckDBPyConnection:
        listing = self.path / LIVE_FILES
        if not listing.is_file():
            raise FileNotFoundError("Tarn's table is not compacted; run run_tarn.py up to C1")
        db = connect()
        db.read_parquet(json.loads(listing.read_text())).create_view("policies")
        return db

    def create(self, stitched: bool) -> None:
        raise NotImplementedError("only reads")

    def upsert(self, rows: pa.Table) -> None:
        raise NotImplementedError("only reads")

    def stitch(self, group: str, rows: pa.Table) -> None:
        raise NotImplementedError("only reads")

    def sql(self, text: str) -> pa.Table:
        return self.db.sql(text).to_arrow_table()

    def add_agents(self, agents: pa.Table) -> None:
        self.db.from_arrow(agents).create("agents")
