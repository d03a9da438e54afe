//! Compaction: fewer, larger files that give the same rows.
//!
//! [`plan`] makes a task for a bucket, [`rewrite`] runs it, and all tasks are committed together.
//! Writers never wait for it or conflict with it; two compactions of one bucket conflict, and the
//! later one gives way.

mod plan;
mod rewrite;

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use tarn_format::{CommitKind, EntryKind, Snapshot, SnapshotId};

use crate::commit::Change;
use crate::file::Staging;
use crate::metadata::{BucketId, LiveFiles};
use crate::scan::partition_matches;
use crate::{Error, ErrorKind, Predicate, Result, Table};
use plan::{Extent, Task};

/// A requested compaction starts again this often if others keep beating it.
const MAX_ATTEMPTS: usize = 20;

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Compacted {
    /// `None` if there was nothing to do.
    pub snapshot: Option<SnapshotId>,
    pub files_removed: usize,
    pub files_added: usize,
}

impl Table {
    /// Compacts every bucket fully, in the partitions that match.
    pub async fn compact(&self, partitions: Option<&Predicate>) -> Result<Compacted> {
        self.compact_partitions(partitions, Extent::Full).await
    }

    /// Compacts only as far as a writer would: the newer runs of buckets that have too many.
    pub async fn compact_minor(&self, partitions: Option<&Predicate>) -> Result<Compacted> {
        self.compact_partitions(partitions, Extent::AsNeeded).await
    }

    async fn compact_partitions(&self, partitions: Option<&Predicate>, extent: Extent) -> Result<Compacted> {
        self.check_writable()?;
        partitions.map_or(Ok(()), |filter| self.check_partition_filter(filter))?;
        let mut attempt = 1;
        loop {
            let table = &self.reopen_if_altered().await?;
            // The filter's positions are those of this handle's schema.
            let wanted =
                |entry: &_| partitions.is_none_or(|filter| partition_matches(&self.layout, filter, entry));
            let live = self
                .with_latest(|snapshot| async move {
                    self.live_files(snapshot.as_ref(), partitions, wanted).await
                })
                .await?;
            match table.compact_buckets(live, extent).await {
                Err(error) if lost_race(&error) && attempt < MAX_ATTEMPTS => attempt += 1,
                outcome => return outcome,
            }
        }
    }

    /// What a writer does after committing `snapshot` to the `touched` buckets.
    pub(crate) async fn compact_as_needed(
        &self,
        snapshot: &Snapshot,
        touched: &BTreeSet<BucketId>,
    ) -> Result<()> {
        let compaction = async {
            let mut live = self
                .live_files_of(
                    Some(snapshot),
                    &touched.iter().map(|bucket| bucket.partition.clone()).collect(),
                )
                .await?;
            live.retain(|bucket, _| touched.contains(bucket));
            self.compact_buckets(live, Extent::AsNeeded).await
        };
        match compaction.await {
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(()),
            Err(error)
                if lost_race(&error)
                    && self.latest_snapshot().await?.is_some_and(|latest| latest.id > snapshot.id) =>
            {
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    async fn compact_buckets(&self, live: LiveFiles, extent: Extent) -> Result<Compacted> {
        let tasks: Vec<Task> =
            live.into_iter().flat_map(|(bucket, files)| Task::plan(self, bucket, files, extent)).collect();
        if tasks.is_empty() {
            return Ok(Compacted::default());
        }
        let staging = Staging::new(self);
        let runs_each =
            tasks.iter().map(|task| task.inputs.len()).max().unwrap_or(1).clamp(1, rewrite::fan_in(self));
        let at_once = (self.runtime.memory.open_runs(self.layout.width()) / runs_each)
            .clamp(1, 2 * self.runtime.threads());
        let runs: Vec<_> = tasks.into_iter().map(|task| task.run(&staging)).collect();
        let entries = match stream::iter(runs).buffer_unordered(at_once).try_concat().await {
            Ok(entries) => entries,
            Err(error) => {
                staging.discard().await;
                return Err(error);
            }
        };
        let files_added = entries.iter().filter(|entry| entry.kind == EntryKind::Add).count();
        let files_removed = entries.len() - files_added;
        let snapshot = Change { kind: CommitKind::Compact, entries, origin: None, replacement: None }
            .commit(&staging)
            .await?;
        Ok(Compacted { snapshot: snapshot.map(|snapshot| snapshot.id), files_removed, files_added })
    }
}

/// Another compaction replaced the input, and expiry may even have deleted it.
fn lost_race(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Conflict | ErrorKind::NotFound)
}
