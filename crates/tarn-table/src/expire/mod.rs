//! Expires old snapshots, and deletes the files that only they used.
//!
//! All garbage is worked out first, so anything unreadable stops the pass before it deletes. Then the
//! snapshots go, oldest first, and only then their files: a crash leaves unreferenced files, never a
//! snapshot with a hole in it.

mod orphans;

use std::collections::{BTreeMap, BTreeSet};

use object_store::path::Path;
use tarn_format::{EntryKind, Snapshot, SnapshotId};

use crate::metadata::{BucketId, Entry, Hint};
use crate::{Error, Result, Table};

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
    /// Returns how many snapshots expired. Whatever a tag, a branch or a consumer needs is kept.
    pub async fn expire_snapshots(&self, retention: &Retention) -> Result<usize> {
        self.reopen_if_altered().await?.expire(retention).await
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
        let _lock = self.storage.lock().await?;
        let Some((mut expiring, latest)) = self.expirable(retention).await? else {
            return Ok(0);
        };
        if let Some(needed) = self.consumers().await?.into_iter().map(|(_, next)| next).min() {
            expiring.truncate(expiring.partition_point(|snapshot| snapshot.id <= needed));
        }
        let Some((first_kept, expired)) = expiring.split_last().filter(|(_, expired)| !expired.is_empty())
        else {
            return Ok(0);
        };

        let mut kept = self.pinned_snapshots().await?;
        kept.extend([first_kept.clone(), latest]);
        let mut garbage = self.unused_data_files(&expiring[1..], &kept).await?;
        garbage.extend(self.unused_manifests(expired, &kept).await?);

        for snapshot in expired {
            self.storage.delete(&self.storage.snapshot_path(snapshot.id)?).await?;
        }
        self.storage.write_hint(Hint::Earliest, first_kept.id).await;
        self.storage.discard(garbage).await;
        Ok(expired.len())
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
            let removed = self
                .entries(&manifests, |entry| {
                    entry.kind == EntryKind::Delete && entry.file.external_path.is_none()
                })
                .await?;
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
        let names = unused.iter().flat_map(|((bucket, name), entry)| {
            entry.file.extra_files.iter().chain([name]).map(move |name| (bucket, name))
        });
        names.map(|(bucket, name)| self.bucket_path(bucket, name)).collect()
    }

    async fn unused_manifests(&self, expired: &[Snapshot], kept: &[Snapshot]) -> Result<Vec<Path>> {
        let (used, still_used) = futures::try_join!(self.manifest_names(expired), self.manifest_names(kept))?;
        used.difference(&still_used).map(|name| self.manifest_path(name)).collect()
    }

    async fn manifest_names(&self, snapshots: &[Snapshot]) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for snapshot in snapshots {
            names.extend(self.manifests(Some(snapshot)).await?.into_iter().map(|manifest| manifest.name));
            names.extend([snapshot.base_manifest_list.clone(), snapshot.delta_manifest_list.clone()]);
        }
        Ok(names)
    }
}
