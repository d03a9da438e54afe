"""paimon-rust through its Python binding: Arrow writer, DataFusion SQL reader."""

from functools import cached_property

import pyarrow as pa
from pypaimon_rust.datafusion import PaimonCatalog, SQLContext, Table

from peer import Peer, paimon_ddl, paimon_options, widen
from workload import SCHEMA

# Lets a load write one sorted run per bucket.
LARGE_BUFFER = {"write.parquet-buffer-size": "1 gb"}


class PaimonRust(Peer):
    @cached_property
    def context(self) -> SQLContext:
        context = SQLContext()
        context.register_catalog("paimon", {"warehouse": str(self.path)})
        return context

    @cached_property
    def table(self) -> Table:
        return PaimonCatalog({"warehouse": str(self.path)}).get_table("default.policies")

    def create(self, stitched: bool) -> None:
        self.context.sql(paimon_ddl(paimon_options(stitched) | LARGE_BUFFER))

    def upsert(self, rows: pa.Table) -> None:
        builder = self.table.new_batch_write_builder()
        writer = builder.new_write()
        for batch in rows.to_batches():
            writer.write_arrow(batch)
        builder.new_commit().commit(writer.prepare_commit())
        writer.close()

    def stitch(self, group: str, rows: pa.Table) -> None:
        self.upsert(widen(rows, SCHEMA))

    def sql(self, text: str) -> pa.Table:
        return pa.Table.from_batches(self.context.sql(text))

    def add_agents(self, agents: pa.Table) -> None:
        self.context.register_batch("agents", agents.combine_chunks().to_batches()[0])

    def compact(self) -> None:
        """There is no compaction; overwriting the table with itself is the nearest thing."""
        self.context.sql("INSERT OVERWRITE policies SELECT * FROM policies")
