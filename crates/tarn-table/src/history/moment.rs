//! A table at one snapshot, for readers that follow it: they store a [`Mark`], and later ask what has changed since.

use std::collections::HashSet;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tarn_format::{CommitKind, EntryKind, Snapshot, SnapshotId};

use super::changes::{Chunks, State};
use crate::definition::Changelog;
use crate::metadata::{Entry, Vectors};
use crate::scan::Pin;
use crate::storage::absent_as_none;
use crate::{ErrorKind, Result, RowKind, Table};

/// Names a snapshot so that no other is taken for it: a rollback uses ids again, and an erasure rewrites snapshots.
/// It is stored, so later releases must read it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// 0 is the empty table.
    snapshot: i64,
    manifests: String,
}

impl Mark {
    fn of(snapshot: Option<&Snapshot>) -> Self {
        snapshot.map_or_else(Self::default, |snapshot| Self {
            snapshot: snapshot.id.0,
            manifests: format!("{} {}", snapshot.base_manifest_list, snapshot.delta_manifest_list),
        })
    }

    pub fn snapshot(&self) -> SnapshotId {
        SnapshotId(self.snapshot)
    }
}

/// Its rows are read with the table's present columns, and do not expire while it is held.
#[derive(Clone)]
pub struct Moment {
    table: Table,
    snapshot: Option<Snapshot>,
    pin: Pin,
}

/// Some columns of changed rows, and what happened to each.
pub type Changes = BoxStream<'static, Result<(RecordBatch, Vec<RowKind>)>>;

impl Table {
    pub async fn newest_mark(&self) -> Result<Mark> {
        Ok(Mark::of(self.latest_snapshot().await?.as_ref()))
    }

    pub async fn now(&self) -> Result<Moment> {
        self.with_latest(|snapshot| self.moment_of(snapshot)).await
    }

    /// `None` if that very snapshot has expired, or was undone or rewritten.
    pub async fn moment(&self, mark: &Mark) -> Result<Option<Moment>> {
        Ok(self.moment_at(mark.snapshot()).await?.filter(|moment| moment.mark() == *mark))
    }

    /// `None` if there is no such snapshot.
    pub async fn moment_at(&self, id: SnapshotId) -> Result<Option<Moment>> {
        match self.snapshot(id).await? {
            None if id.0 != 0 => Ok(None),
            snapshot => absent_as_none(self.moment_of(snapshot).await),
        }
    }

    /// The last one before these milliseconds since 1970.
    pub async fn moment_before(&self, millis: i64) -> Result<Option<Moment>> {
        self.moment_at(self.newest_id_at(millis - 1).await?).await
    }

    async fn moment_of(&self, snapshot: Option<Snapshot>) -> Result<Moment> {
        Ok(Moment { pin: self.pin(snapshot.as_ref()).await?, table: self.clone(), snapshot })
    }

    /// Undoes [`Moment::keep_for`].
    pub async fn release(&self, consumer: &str) -> Result<()> {
        match self.reset_consumer(consumer, None).await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported) => Ok(()),
            outcome => outcome,
        }
    }
}

impl Moment {
    pub fn mark(&self) -> Mark {
        Mark::of(self.snapshot.as_ref())
    }

    /// A handle that scans these rows. `None` before the first commit.
    pub fn table(&self) -> Option<Table> {
        self.snapshot.clone().map(|snapshot| self.table.frozen_at(snapshot))
    }

    /// Keeps it and all later snapshots from any engine's expiry, unless Tarn may not write the table.
    pub async fn keep_for(&self, consumer: &str) -> Result<()> {
        match self.table.reset_consumer(consumer, Some(self.mark().snapshot().max(SnapshotId::FIRST))).await {
            // The reader finds out about a rollback when it next looks.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported) => Ok(()),
            outcome => outcome,
        }
    }

    /// The net change of these columns: `+I`, `-D`, or `-U` just before its `+U`. Where an append table has lost rows, all
    /// rows of the files that went are deleted, and all rows of those that came are inserted.
    pub async fn changes_since(&self, earlier: &Moment, columns: &[usize]) -> Result<Changes> {
        let (table, from, to) = (&self.table, earlier.snapshot.as_ref(), self.snapshot.as_ref());
        let read = if columns.is_empty() {
            vec![table.layout.key.first().copied().unwrap_or(0)]
        } else {
            columns.to_vec()
        };
        let chunks = if from.is_none() {
            return self.as_inserts(columns).await;
        } else if table.layout.has_key() {
            table.differences(from, to, table.snapshots_between(from, to).await?, read).await?
        } else if let Some(entries) = self.appended_since(earlier).await? {
            table.rows_of(entries, read, Vectors::default())
        } else {
            let (before, after) = (table.state(from).await?, table.state(to).await?);
            let only_in = |these: &State, those| {
                table.rows_of(these.files_unlike(those), read.clone(), these.vectors.clone())
            };
            only_in(&before, &after)
                .map_ok(|chunk| chunk.with_kind(RowKind::Delete))
                .chain(only_in(&after, &before))
                .boxed()
        };
        Ok(earlier.pin.clone().hold_for(self.project(chunks, columns)?))
    }

    /// As [`Moment::changes_since`] the snapshot just before, but each write by itself if the table has logged them.
    pub async fn writes_since(&self, previous: &Moment, columns: &[usize]) -> Result<Changes> {
        let logs_input = self.table.layout.mode.changelog == Changelog::Input;
        let Some(snapshot) = self
            .snapshot
            .as_ref()
            .filter(|snapshot| logs_input && snapshot.changelog_manifest_list.is_some())
        else {
            return self.changes_since(previous, columns).await;
        };
        let entries = self.table.entries(&self.table.changelog_manifests(snapshot).await?, |_| true).await?;
        self.project(
            self.table.rows_of(entries, [columns, &self.table.layout.key].concat(), Vectors::default()),
            columns,
        )
    }

    /// True only if its rows are surely those of `earlier`.
    pub async fn has_only_been_compacted_since(&self, earlier: &Moment) -> Result<bool> {
        let between = self.table.snapshots_between(earlier.snapshot.as_ref(), self.snapshot.as_ref()).await?;
        let only_compacts = between.is_some_and(|between| {
            between.iter().all(|snapshot| snapshot.commit_kind == CommitKind::Compact)
        });
        Ok(only_compacts
            && !self.table.layout.mode.hides_level_0
            && !self.table.layout.rounds_on_compaction()
            && !self.has_replaced_rows_since(earlier).await?)
    }

    /// Whether it has no key, and may have lost rows.
    pub async fn has_replaced_rows_since(&self, earlier: &Moment) -> Result<bool> {
        Ok(!self.table.layout.has_key()
            && earlier.snapshot.is_some()
            && self.appended_since(earlier).await?.is_none())
    }

    async fn as_inserts(&self, columns: &[usize]) -> Result<Changes> {
        let Some(table) = self.table() else { return Ok(futures::stream::empty().boxed()) };
        let batches = table.scan().project(columns.to_vec()).stream().await?;
        Ok(batches
            .map_ok(|rows| (vec![RowKind::Insert; rows.num_rows()], rows))
            .map_ok(|(kinds, rows)| (rows, kinds))
            .boxed())
    }

    /// An append table's new files, if they are all that has changed.
    async fn appended_since(&self, earlier: &Moment) -> Result<Option<Vec<Entry>>> {
        let (table, from, to) = (&self.table, earlier.snapshot.as_ref(), self.snapshot.as_ref());
        let Some(between) = table.snapshots_between(from, to).await? else { return Ok(None) };
        let mut entries = Vec::new();
        for snapshot in between {
            match snapshot.commit_kind {
                CommitKind::Append => {
                    entries.extend(table.entries(&table.delta_manifests(&snapshot).await?, |_| true).await?)
                }
                // Some releases of Spark's connector delete rows in a compaction.
                CommitKind::Compact | CommitKind::Analyze
                    if snapshot.delta_record_count.unwrap_or(0) == 0 => {}
                _ => return Ok(None),
            }
        }
        let only_adds = entries.iter().all(|entry| entry.kind == EntryKind::Add)
            && table.vectors(from).await? == table.vectors(to).await?;
        Ok(only_adds.then_some(entries))
    }

    fn project(&self, chunks: Chunks, columns: &[usize]) -> Result<Changes> {
        let (layout, columns) = (self.table.layout.clone(), columns.to_vec());
        let fields = columns.iter().map(|column| layout.arrow.field(*column).clone().with_nullable(true));
        let schema = std::sync::Arc::new(Schema::new(Vec::from_iter(fields)));
        let changes = chunks.map(move |chunk| {
            let chunk = chunk?;
            let arrays = columns.iter().map(|column| chunk.array(&layout, *column)).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(chunk.rows));
            Ok((
                RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?,
                (0..chunk.rows).map(|row| chunk.kind(row)).collect(),
            ))
        });
        Ok(self.pin.clone().hold_for(changes.boxed()))
    }
}

impl State {
    /// Those that the other lacks, or has with other rows deleted.
    pub(super) fn files_unlike(&self, other: &Self) -> Vec<Entry> {
        let shared: HashSet<&String> = other.live.values().flatten().map(|entry| &entry.file.name).collect();
        let differs = |entry: &&Entry| {
            !shared.contains(&entry.file.name)
                || self.vectors.get(&entry.file.name) != other.vectors.get(&entry.file.name)
        };
        self.live.values().flatten().filter(differs).cloned().collect()
    }
}
