//! Writing rows: check and buffer them, flush them as sorted files, commit those at once.
//!
//! Past the memory budget a writer spills by flushing early. The files are ordinary level-0 files,
//! which nobody sees until the commit, so spilled work is not done twice.

mod edit;
mod flush;
mod prepare;
mod route;
pub(crate) mod sequence;

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use tarn_format::{CommitKind, ManifestEntry, SnapshotId};

pub use edit::TableEditor;

use crate::commit::{Change, Origin, Removal, Replacement};
use crate::file::{DataWriter, Staging};
use crate::merge::Chunk;
use crate::metadata::BucketId;
use crate::runtime::Reservation;
use crate::{Error, Overwrite, Result, Retention, RowKind, Table};

/// What sorting and routing take for each buffered row.
const ROW_OVERHEAD_BYTES: usize = 96;

/// Collects rows for one atomic commit. A writer that is dropped leaves its spilled files behind,
/// unreferenced; [`TableWriter::abort`] deletes them.
pub struct TableWriter {
    staging: Staging,
    buffer: Vec<Chunk>,
    reservation: Reservation,
    /// The flushed files, oldest first.
    entries: Vec<ManifestEntry>,
    /// A flush failed, so rows that were accepted are missing.
    broken: bool,
    replacement: Option<Replacement>,
    timeless_rows: usize,
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Committed {
    /// `None` if there were no rows, or if this commit had already been made.
    pub snapshot: Option<SnapshotId>,
    /// Why the compaction or expiry after the commit failed. The rows are stored all the same.
    pub maintenance_error: Option<Error>,
    timeless_rows: usize,
}

impl Committed {
    /// What to tell the user, though the commit succeeded.
    pub fn warnings(&self) -> Vec<String> {
        let timeless = (self.timeless_rows > 0).then(|| {
            format!("{} of the rows had values for a sequence group but no event time for it; those values were ignored", self.timeless_rows)
        });
        let maintenance = self
            .maintenance_error
            .as_ref()
            .map(|error| format!("the rows are stored, but compaction or expiry failed: {error}"));
        timeless.into_iter().chain(maintenance).collect()
    }
}

impl Table {
    pub fn writer(&self) -> Result<TableWriter> {
        self.check_writable()?;
        let reservation = Reservation::new(self.runtime.memory.clone());
        Ok(TableWriter {
            staging: Staging::new(self),
            buffer: Vec::new(),
            reservation,
            entries: Vec::new(),
            broken: false,
            replacement: None,
            timeless_rows: 0,
        })
    }

    /// A writer whose commit also removes the rows in `scope`. Replaced partitions take the bucket count
    /// that the options give now.
    ///
    /// Set `reads_table` if the rows will be computed from this table: the commit then fails with a
    /// conflict, rather than lose a write that is made to the scope from now on.
    pub async fn overwriter(&self, scope: Overwrite, reads_table: bool) -> Result<TableWriter> {
        if let Overwrite::Matching(filter) = &scope {
            self.check_partition_filter(filter)?;
        }
        let base = if reads_table { Some(self.latest_snapshot().await?) } else { None };
        Ok(TableWriter {
            replacement: Some(Replacement { removal: Removal::Partitions(scope), base, lock: None }),
            ..self.writer()?
        })
    }

    /// Whether an overwrite that names no partition replaces only those it writes to.
    pub fn overwrites_written_partitions(&self) -> bool {
        self.layout.options.overwrites_written_partitions && !self.layout.partition.is_empty()
    }
}

impl TableWriter {
    /// Inserts or upserts rows. Columns match by name; those left out are null, and cost nothing.
    /// A refused batch leaves the writer as it was, and [`Error::row`] gives the row at fault.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.accept(batch, None).await
    }

    /// As [`TableWriter::write`], with a kind for each row. Later rows are the later writes.
    pub async fn write_changes(&mut self, batch: RecordBatch, kinds: Vec<RowKind>) -> Result<()> {
        if kinds.len() != batch.num_rows() {
            return Err(Error::invalid(format!(
                "{} row kinds were given for {} rows",
                kinds.len(),
                batch.num_rows()
            )));
        }
        self.accept(batch, Some(kinds)).await
    }

    async fn accept(&mut self, batch: RecordBatch, kinds: Option<Vec<RowKind>>) -> Result<()> {
        let table = self.staging.table.clone();
        let layout = table.layout.clone();
        let prepared = table.runtime.compute(move || prepare::prepare(&layout, &batch, kinds));
        let (chunk, timeless_rows) = prepared.await?;
        self.timeless_rows += timeless_rows;
        if chunk.rows == 0 {
            return Ok(());
        }
        let over_budget =
            self.reservation.grow(chunk.bytes() + ROW_OVERHEAD_BYTES * chunk.rows + 64 * chunk.columns.len());
        self.buffer.push(chunk);
        // Without sorting, a larger buffer gains nothing once it fills a few files.
        let enough = if table.layout.has_key() { usize::MAX } else { 8 * DataWriter::target_bytes(&table) };
        if over_budget
            || self.reservation.bytes() >= table.layout.options.write_buffer_bytes.unwrap_or(enough)
        {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.broken, true) {
            return Err(Error::invalid("an earlier write failed").with_help("start again with a new writer"));
        }
        if !self.buffer.is_empty() {
            let earlier = self.entries.last().map(|entry| entry.file.max_sequence);
            self.entries.extend(
                flush::flush(
                    &self.staging,
                    std::mem::take(&mut self.buffer),
                    earlier,
                    self.replacement
                        .as_ref()
                        .is_some_and(|replacement| matches!(replacement.removal, Removal::Partitions(_))),
                )
                .await?,
            );
            self.reservation.release();
        }
        self.broken = false;
        Ok(())
    }

    /// Publishes all rows at once, synced, and then compacts and expires as needed.
    pub async fn commit(self) -> Result<Committed> {
        self.commit_from(None).await
    }

    /// As [`TableWriter::commit`], but does nothing if a retained snapshot has this `user` and an
    /// identifier as high. So a commit whose outcome is unknown can be replayed, and applies once.
    pub async fn commit_once(self, user: &str, identifier: i64) -> Result<Committed> {
        self.commit_from(Some(Origin { user: user.into(), identifier })).await
    }

    async fn commit_from(mut self, origin: Option<Origin>) -> Result<Committed> {
        if let Err(error) = self.flush().await {
            self.abort().await;
            return Err(error);
        }
        let table = &self.staging.table;
        let touched: BTreeSet<BucketId> = self.entries.iter().map(BucketId::of).collect();
        let kind = match self.replacement.as_ref().map(|replacement| &replacement.removal) {
            Some(Removal::Files(entries)) if entries.is_empty() => CommitKind::Append,
            Some(_) => CommitKind::Overwrite,
            None => CommitKind::Append,
        };
        let change = Change { kind, entries: self.entries, origin, replacement: self.replacement };
        let Some(snapshot) = change.commit(&self.staging).await? else { return Ok(Committed::default()) };
        let maintenance = async {
            let table = table.reopen_if_altered().await?;
            if table.layout.options.write_only {
                return Ok(());
            }
            let compacted = table.compact_as_needed(&snapshot, &touched).await;
            table.expire(&Retention::default()).await.and(compacted)
        };
        Ok(Committed {
            maintenance_error: maintenance.await.err(),
            snapshot: Some(snapshot.id),
            timeless_rows: self.timeless_rows,
        })
    }

    pub async fn abort(self) {
        self.staging.discard().await;
    }
}
