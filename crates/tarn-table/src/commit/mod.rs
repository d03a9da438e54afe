//! Publishes written files as the table's next snapshot.
//!
//! Manifests go first. Creating `snapshot-N`, only if absent, is the commit point; a crash before it
//! leaves only unreferenced files. Writers take turns under the table's lock, so a retry is needed
//! only when an engine that does not know the lock takes the id first.
//!
//! A failed request may still have landed, so the snapshot is looked for before an error is returned,
//! and files are deleted only when it is certain that no snapshot names them.

mod conflict;
mod manifests;
mod overwrite;
mod renumber;

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};

use tarn_format::{CommitKind, EntryKind, ManifestEntry, Snapshot, SnapshotId};

pub use overwrite::Overwrite;
pub(crate) use overwrite::{Removal, Replacement};

use crate::file::Staging;
use crate::metadata::{BucketId, Hint};
use crate::{Error, ErrorKind, Result, Table};

const MAX_ATTEMPTS: usize = 1000;

/// Names a commit so that it can be recognised when it is replayed.
pub(crate) struct Origin {
    pub(crate) user: String,
    pub(crate) identifier: i64,
}

pub(crate) struct Change {
    pub(crate) kind: CommitKind,
    pub(crate) entries: Vec<ManifestEntry>,
    pub(crate) origin: Option<Origin>,
    pub(crate) replacement: Option<Replacement>,
}

/// A failure, and whether the snapshot may exist in spite of it.
struct Failure {
    error: Error,
    may_have_landed: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, may_have_landed: false }
    }
}

impl Change {
    /// Returns the new snapshot, or `None` if there was nothing left to commit. Deletes the staged
    /// files that end up unused.
    pub(crate) async fn commit(mut self, staging: &Staging) -> Result<Option<Snapshot>> {
        let outcome = self.commit_in_turn(staging).await;
        let kept: HashSet<&str> = match &outcome {
            Ok(Some(_)) | Err(Failure { may_have_landed: true, .. }) => {
                self.known_entries().map(|entry| entry.file.name.as_str()).collect()
            }
            _ => HashSet::new(),
        };
        staging.discard_except(|name| kept.contains(name)).await;
        outcome.map_err(|failure| failure.error)
    }

    async fn commit_in_turn(&mut self, staging: &Staging) -> std::result::Result<Option<Snapshot>, Failure> {
        let replaces_partitions = self
            .replacement
            .as_ref()
            .is_some_and(|replacement| matches!(replacement.removal, Removal::Partitions(_)));
        if self.known_entries().next().is_none() && !replaces_partitions {
            return Ok(None);
        }
        let table = &staging.table;
        let _lock = match self.replacement.as_mut().and_then(|replacement| replacement.lock.take()) {
            Some(held) => held,
            None => table.storage.lock().await?,
        };
        let ((), newest) = futures::try_join!(table.check_not_dropped(), table.reopen_if_altered())?;
        // New rows are read through the schema they were written with, but a rewrite with an old schema
        // would lose the values of new columns.
        newest.check_writable()?;
        if let Some(setting) = table.layout.differs_in_meaning(&newest.layout, |_| true) {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("{setting} of {} changed during the write", table.name()),
            )
            .with_help("run it again")
            .into());
        }
        let rewrites = self.kind == CommitKind::Compact
            || self.replacement.as_ref().is_some_and(|replacement| replacement.base.is_some());
        if rewrites && newest.schema().id != table.schema().id {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("{} was altered while its rows were rewritten", table.name()),
            )
            .into());
        }
        self.check_files_remain(table).await?;
        for _ in 0..MAX_ATTEMPTS {
            let latest = table.latest_snapshot().await?;
            if self.is_replay(table, latest.as_ref()).await? {
                return Ok(None);
            }
            let partitions = self.known_entries().map(|entry| entry.partition.clone()).collect();
            let mut live = table.live_files_of(latest.as_ref(), &partitions).await?;
            let mut delta = Vec::new();
            if let Some(replacement) = &self.replacement {
                delta = replacement.entries(table, latest.as_ref(), &partitions, &mut live).await?;
            }
            conflict::check(table, &live, &self.entries)?;
            if self.kind != CommitKind::Compact {
                renumber::renumber(staging, &live, &mut self.entries).await?;
            }
            delta.extend_from_slice(&self.entries);
            if delta.is_empty() {
                return Ok(None);
            }
            let lists = manifests::write(table, latest.as_ref(), &delta).await?;
            let snapshot = self.snapshot(&newest, latest, &delta, &lists);
            if publish(table, &snapshot).await? {
                if snapshot.id == SnapshotId::FIRST {
                    table.storage.write_hint(Hint::Earliest, snapshot.id).await;
                }
                table.storage.write_hint(Hint::Latest, snapshot.id).await;
                return Ok(Some(snapshot));
            }
            table.storage.discard(lists.paths).await;
        }
        Err(Error::new(
            ErrorKind::Conflict,
            format!("other engines committed to {} first, {MAX_ATTEMPTS} times", table.name()),
        )
        .with_help("try again")
        .into())
    }

    /// All but the removals of an overwrite, which depend on the newest snapshot.
    fn known_entries(&self) -> impl Iterator<Item = &ManifestEntry> {
        self.replacement.iter().flat_map(Replacement::rewrites).chain(&self.entries)
    }

    /// Orphan cleaning may have taken the files of a slow writer.
    async fn check_files_remain(&self, table: &Table) -> Result<()> {
        let added = self.known_entries().filter(|entry| entry.kind == EntryKind::Add);
        let paths = added
            .map(|entry| table.data_path(&BucketId::of(entry), &entry.file))
            .collect::<Result<Vec<_>>>()?;
        let check = |path| async move {
            let gone = || {
                Error::new(ErrorKind::Conflict, format!("/{path} was deleted before it could be committed"))
                    .with_help("run it again")
            };
            table.storage.exists(&path).await?.then_some(()).ok_or_else(gone)
        };
        stream::iter(paths).map(Ok).try_for_each_concurrent(16, check).await
    }

    /// Whether the origin's newest retained commit already covers this one.
    async fn is_replay(&self, table: &Table, latest: Option<&Snapshot>) -> Result<bool> {
        let Some(origin) = &self.origin else { return Ok(false) };
        let mut next = latest.cloned();
        while let Some(snapshot) = next {
            if snapshot.commit_user == origin.user {
                return Ok(snapshot.commit_identifier >= origin.identifier);
            }
            next = table.snapshot(SnapshotId(snapshot.id.0 - 1)).await?;
        }
        Ok(false)
    }

    fn snapshot(
        &self,
        table: &Table,
        parent: Option<Snapshot>,
        entries: &[ManifestEntry],
        lists: &manifests::Lists,
    ) -> Snapshot {
        let signed = |entry: &ManifestEntry| {
            entry.file.row_count as i64 * if entry.kind == EntryKind::Add { 1 } else { -1 }
        };
        let delta: i64 = entries.iter().map(signed).sum();
        let parent = parent.as_ref();
        Snapshot {
            version: Snapshot::VERSION,
            id: parent.map_or(SnapshotId::FIRST, |parent| parent.id.next()),
            schema_id: parent.map_or(table.schema().id, |parent| parent.schema_id.max(table.schema().id)),
            base_manifest_list: lists.base.0.clone(),
            base_manifest_list_size: Some(lists.base.1),
            delta_manifest_list: lists.delta.0.clone(),
            delta_manifest_list_size: Some(lists.delta.1),
            changelog_manifest_list: None,
            index_manifest: parent.and_then(|parent| parent.index_manifest.clone()),
            commit_user: self
                .origin
                .as_ref()
                .map_or_else(|| format!("tarn-{}", table.runtime.new_id()), |origin| origin.user.clone()),
            commit_identifier: self
                .origin
                .as_ref()
                .map_or(Snapshot::BATCH_IDENTIFIER, |origin| origin.identifier),
            commit_kind: self.kind,
            // Time travel searches by time, so it must not run backwards with the clock.
            time_millis: table.runtime.now_millis().max(parent.map_or(i64::MIN, |parent| parent.time_millis)),
            total_record_count: Some(
                parent.and_then(|parent| parent.total_record_count).unwrap_or(0) + delta,
            ),
            delta_record_count: Some(delta),
            changelog_record_count: None,
            watermark: parent.and_then(|parent| parent.watermark),
            statistics: parent
                .filter(|parent| parent.schema_id >= table.schema().id)
                .and_then(|parent| parent.statistics.clone()),
            next_row_id: parent.and_then(|parent| parent.next_row_id),
        }
    }
}

/// False if another snapshot has the id.
async fn publish(table: &Table, snapshot: &Snapshot) -> std::result::Result<bool, Failure> {
    let storage = &table.storage;
    let outcome = storage.committer.publish(storage, snapshot).await;
    if matches!(outcome, Ok(true)) {
        return Ok(true);
    }
    // Even "it exists" may be about our own snapshot, if the store retried the request.
    let uncertain = |error: Error| Failure {
        error: error.with_help("the commit may have been made; look at the table's snapshots"),
        may_have_landed: true,
    };
    match (table.snapshot(snapshot.id).await, outcome) {
        (Ok(Some(found)), _) if found == *snapshot => {
            // It may have appeared without being synced.
            storage
                .write(&storage.snapshot_path(snapshot.id)?, snapshot.encode())
                .await
                .map_err(uncertain)?;
            Ok(true)
        }
        (Ok(Some(_)), _) | (Ok(None), Ok(_)) => Ok(false),
        (_, Err(error)) | (Err(error), _) => Err(uncertain(error)),
    }
}
