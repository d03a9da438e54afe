//! Expires old snapshots, and deletes the files that only they used.
//!
//! All garbage is worked out first, so anything unreadable stops the pass before it deletes. Then the
//! snapshots go, oldest first, and only then their files: a crash leaves unreferenced files, never a
//! snapshot with a hole in it.

mod orphans;
mod partitions;
mod retired;
mod still_read;

use std::collections::{BTreeMap, BTreeSet};

use object_store::path::Path;
use tarn_format::{EntryKind, ManifestEntry, Snapshot, SnapshotId};

pub(crate) use orphans::may_be_orphan;
pub(crate) use partitions::PartitionExpiry;

use crate::metadata::{BucketId, Entry, Hint};
use crate::storage::absent_as_none;
use crate::{Error, Result, Table};

/// How the commit user starts that drops expired partitions, which is no sign of a writer.
pub(crate) const PARTITION_EXPIRY: &str = "tarn-expire";

/// What one expiry uses in place of the table's `snapshot.*` options.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Retention {
    pub min_snapshots: Option<i64>,
    pub max_snapshots: Option<i64>,
    /// Milliseconds since 1970.
    pub older_than_millis: Option<i64>,
    /// The most snapshots to expire.
    pub limit: Option<i64>,
}

impl Table {
    /// Returns how many snapshots expired. Whatever a tag, a branch, a consumer or a running scan needs is kept.
    pub async fn expire_snapshots(&self, retention: &Retention) -> Result<usize> {
        let table = self.reopen_if_altered().await?;
        let expired = table.expire(retention).await?;
        table.expire_tags(None).await?;
        table.delete_retired(table.runtime.now_millis()).await.map(|_| expired)
    }

    pub(crate) async fn expire(&self, retention: &Retention) -> Result<usize> {
        self.check_writable()?;
        let counts = [retention.min_snapshots, retention.max_snapshots, retention.limit];
        if counts.into_iter().flatten().any(|count| count < 1)
            || counts[0].zip(counts[1]).is_some_and(|(min, max)| min > max)
        {
            return Err(Error::invalid(
                "counts of snapshots must be at least 1, and the minimum no more than the maximum",
            ));
        }
        // Most calls find nothing to do, and should not queue for the lock to learn that.
        if self.expirable(&Retention { limit: Some(1), ..retention.clone() }).await?.is_none() {
            return Ok(0);
        }
        let lock = self.storage.lock().await?;
        let Some((mut expiring, latest)) = self.expirable(retention).await? else {
            return Ok(0);
        };
        if let Some(needed) = self.consumers().await?.into_iter().map(|(_, next)| next).min() {
            expiring.truncate(expiring.partition_point(|snapshot| snapshot.id <= needed));
        }
        for (position, snapshot) in expiring.iter().enumerate() {
            if self.is_being_read(snapshot).await {
                expiring.truncate(position + 1);
                break;
            }
        }
        let mut garbage = self.garbage(&expiring, &latest).await?;
        self.remember_outside_writer(&expiring).await?;
        let mut expired = 0;
        for snapshot in &expiring[..expiring.len().saturating_sub(1)] {
            let path = self.storage.snapshot_path(snapshot.id)?;
            let stored = self.storage.read(&path).await?;
            self.storage.delete(&path).await?;
            if self.is_being_read(snapshot).await {
                self.storage.write(&path, stored).await?;
                garbage = self.garbage(&expiring[..=expired], &latest).await?;
                break;
            }
            expired += 1;
        }
        if expired > 0 {
            self.storage.write_hint(Hint::Earliest, expiring[expired].id).await;
        }
        // It lists folders, which is too much for every commit.
        if expired > 0 && expiring[0].id.0 / 64 != expiring[expired].id.0 / 64 {
            self.prune_progress(expiring[expired].id).await?;
        }
        let garbage = self.retire(garbage, expiring.get(expired).map_or(0, |kept| kept.time_millis)).await?;
        // The table service expires many snapshots at once, and writers need not wait while their files go.
        let _lock = (self.grace_millis == 0).then_some(lock);
        self.storage.discard(garbage).await;
        Ok(expired)
    }

    /// How many snapshots are past their retention, and since when the oldest of them is. Consumers may hold them back.
    pub(crate) async fn overdue_snapshots(
        &self,
        earliest: SnapshotId,
        latest: SnapshotId,
    ) -> Result<(i64, i64)> {
        let (options, now_millis) = (&self.layout.options, self.runtime.now_millis());
        let (retention, count) = (options.snapshot_retention_millis, latest.0 - earliest.0 + 1);
        let spare = count - options.min_snapshots.min(options.max_snapshots);
        let Some(second) = self.snapshot(earliest.next()).await?.filter(|_| spare > 0) else {
            return Ok((0, now_millis));
        };
        let by_time = match second.time_millis.saturating_add(retention) <= now_millis {
            true => self.newest_id_at(now_millis.saturating_sub(retention)).await?.0 - earliest.0,
            false => 0,
        };
        let since =
            if count > options.max_snapshots { 0 } else { second.time_millis.saturating_add(retention) };
        Ok((by_time.max(count - options.max_snapshots).clamp(0, spare), since))
    }

    async fn is_being_read(&self, snapshot: &Snapshot) -> bool {
        self.storage.committer.is_pinned(&snapshot.base_manifest_list).await
    }

    /// The files that nothing needs once all but the last of `expiring` are gone.
    async fn garbage(&self, expiring: &[Snapshot], latest: &Snapshot) -> Result<Vec<Path>> {
        let Some((first_kept, expired)) = expiring.split_last().filter(|(_, expired)| !expired.is_empty())
        else {
            return Ok(Vec::new());
        };
        let mut kept = self.pinned_snapshots().await?;
        kept.extend([first_kept.clone(), latest.clone()]);
        let mut garbage = self.unused_data_files(&expiring[1..], &kept).await?;
        let (used, still_used) = futures::try_join!(self.own_files(expired), self.own_files(&kept))?;
        garbage.extend(used.difference(&still_used).cloned());
        Ok(garbage)
    }

    /// The snapshots past their retention, followed by the first that stays; and the newest.
    async fn expirable(&self, retention: &Retention) -> Result<Option<(Vec<Snapshot>, Snapshot)>> {
        let options = &self.layout.options;
        let (Some(earliest), Some(latest)) =
            futures::try_join!(self.earliest_snapshot_id(), self.latest_snapshot())?
        else {
            return Ok(None);
        };
        let max_snapshots = retention.max_snapshots.unwrap_or(options.max_snapshots);
        let min_snapshots = retention.min_snapshots.unwrap_or(options.min_snapshots.min(max_snapshots));
        let last_candidate = (latest.id.0 - min_snapshots)
            .min(earliest.0.saturating_add(retention.limit.unwrap_or(options.expire_limit) - 1));
        let cutoff = retention
            .older_than_millis
            .unwrap_or(self.runtime.now_millis().saturating_sub(options.snapshot_retention_millis));
        let mut successors = Vec::new();
        for id in earliest.0..=last_candidate {
            // A reader may have started on a snapshot at any time until its successor appeared.
            match self.snapshot(SnapshotId(id + 1)).await? {
                Some(successor) if successor.time_millis <= cutoff || latest.id.0 - id >= max_snapshots => {
                    successors.push(successor)
                }
                _ => break,
            }
        }
        if successors.is_empty() {
            return Ok(None);
        }
        Ok(self
            .snapshot(earliest)
            .await?
            .map(|earliest| ([earliest].into_iter().chain(successors).collect(), latest)))
    }

    /// The files that `deleting` snapshots removed and no `kept` snapshot holds, at any level.
    async fn unused_data_files(&self, deleting: &[Snapshot], kept: &[Snapshot]) -> Result<Vec<Path>> {
        let identify = |entry: &Entry| (BucketId::of(entry), entry.file.name.clone());
        let mut unused = BTreeMap::new();
        for snapshot in deleting {
            let mut manifests = self.delta_manifests(snapshot).await?.to_vec();
            manifests.retain(|manifest| manifest.deleted_files > 0);
            let removed = self.entries(&manifests, |entry| entry.kind == EntryKind::Delete).await?;
            unused.extend(removed.into_iter().map(|entry| (identify(&entry), entry)));
        }
        for snapshot in kept {
            if unused.is_empty() {
                break;
            }
            let partitions = unused.keys().map(|(bucket, _)| bucket.partition.clone()).collect();
            for entry in self.live_files_of(Some(snapshot), &partitions).await?.values().flatten() {
                unused.remove(&identify(entry));
            }
        }
        Ok(unused.values().map(|entry| self.paths_of(entry)).collect::<Result<Vec<_>>>()?.concat())
    }

    /// All that these snapshots name, apart from their data files: lists, manifests, indexes and changelogs.
    async fn own_files(&self, snapshots: &[Snapshot]) -> Result<BTreeSet<Path>> {
        let (mut paths, mut metadata) = (BTreeSet::new(), BTreeSet::new());
        for snapshot in snapshots {
            metadata.extend(self.manifests(Some(snapshot)).await?.into_iter().map(|manifest| manifest.name));
            metadata.extend(
                [&snapshot.base_manifest_list, &snapshot.delta_manifest_list]
                    .into_iter()
                    .chain(&snapshot.changelog_manifest_list)
                    .cloned(),
            );
            if snapshot.index_manifest.as_ref().is_some_and(|name| metadata.insert(name.clone())) {
                for file in &self.indexes(Some(snapshot)).await?.files {
                    paths.insert(self.index_path(&file.name)?);
                }
            }
            // Java Paimon does not keep a tag's changelog.
            let changelog = absent_as_none(self.changelog_manifests(snapshot).await)?.unwrap_or_default();
            metadata.extend(changelog.iter().map(|manifest| manifest.name.clone()));
            for entry in self.entries(&changelog, |_| true).await? {
                paths.extend(self.paths_of(&entry)?);
            }
        }
        for name in metadata {
            paths.insert(self.manifest_path(&name)?);
        }
        Ok(paths)
    }

    /// A file and its extra files, unless it lies outside the table.
    pub(crate) fn paths_of(&self, entry: &ManifestEntry) -> Result<Vec<Path>> {
        let names = entry
            .file
            .extra_files
            .iter()
            .chain([&entry.file.name])
            .filter(|_| entry.file.external_path.is_none());
        names.map(|name| self.bucket_path(&BucketId::of(entry), name)).collect()
    }
}
