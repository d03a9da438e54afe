//! Does a chore, on the table as it is by then.

use std::collections::BTreeMap;

use super::housekeeping::ORPHANS_SOUGHT;
use super::{Chore, ChoreKind, Method};
use crate::compact::{COPY_ON_WRITE, Extent};
use crate::{CommitKind, Compacted, Policy, Result, Retention, SnapshotId, Table};

/// Writers wait while a batch of snapshots is worked out, so one that is in use gets small batches.
const SNAPSHOTS_AT_ONCE: (i64, i64) = (64, 512);

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Done {
    /// `None` if it changed nothing.
    pub summary: Option<String>,
    pub snapshot_id: Option<i64>,
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// It left as many files as it took, and nearly as many bytes.
    merged_nothing: bool,
}

impl Done {
    /// Whether small files came out as many again, as when their indexes limit their size. The next survey will want the same.
    pub fn is_futile(&self, chore: &Chore) -> bool {
        self.summary.is_some()
            && self.merged_nothing
            // An urgent full compaction is for readers of the top level, and may only have to move files there.
 && (chore.kind == ChoreKind::SmallFiles || chore.kind == ChoreKind::Full && !chore.is_urgent)
    }

    /// `counts` are things, and what became of them.
    fn of(counts: &[(usize, &str)]) -> Self {
        let parts = Vec::from_iter(
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")),
        );
        Self { summary: (!parts.is_empty()).then(|| parts.join(", ")), ..Self::default() }
    }
}

impl From<Compacted> for Done {
    fn from(compacted: Compacted) -> Self {
        let Compacted { snapshot, files_removed, files_added, bytes_read, bytes_written } = compacted;
        let summary = snapshot.map(|_| format!("{files_removed} files became {files_added}"));
        Self {
            summary,
            snapshot_id: snapshot.map(|id| id.0),
            bytes_read,
            bytes_written,
            merged_nothing: files_added >= files_removed && 20 * bytes_written >= 19 * bytes_read,
        }
    }
}

impl Table {
    /// It fails with a conflict if another's commit gets in its way, and can then be tried again.
    pub async fn perform(&self, chore: &Chore, policy: &Policy) -> Result<Done> {
        self.check_writable()?;
        let mut holding_lock = self.in_foreground();
        holding_lock.grace_millis = policy.grace_millis;
        if chore.kind.rewrites() {
            let table = if self.layout.mode.looks_up { &holding_lock } else { self };
            Box::pin(table.rewrite(chore)).await.map(Done::from)
        } else {
            Box::pin(holding_lock.keep_house(chore.kind, policy)).await
        }
    }

    /// What the compactions since a snapshot have done, whoever made them.
    pub async fn compactions_after(&self, before: Option<SnapshotId>) -> Result<Done> {
        let (mut entries, mut snapshot) = (Vec::new(), None);
        for found in self.snapshots_where(&|id| Some(id) > before).await? {
            if found.commit_kind == CommitKind::Compact {
                let delta = self.entries(&self.delta_manifests(&found).await?, |_| true).await?;
                entries.extend(delta.into_iter().map(std::sync::Arc::unwrap_or_clone));
                snapshot = Some(found.id);
            }
        }
        Ok(Done::from(Compacted { snapshot, ..Compacted::of(&entries) }))
    }

    async fn rewrite(&self, chore: &Chore) -> Result<Compacted> {
        let (extent, author) = match (chore.method, chore.buckets.first()) {
            (Method::Grow(count), Some(bucket)) if self.objection_to_growth().await?.is_none() => {
                return self.grow_buckets(&bucket.partition, count).await;
            }
            (Method::Grow(_), _) => return Ok(Compacted::default()),
            (Method::Merge(trigger), _) => (Extent::AsNeeded(trigger), "tarn"),
            (Method::CopyOnWrite, _) => (Extent::Unsettled, COPY_ON_WRITE),
            (Method::Plain, _) => (Extent::Full, "tarn"),
        };
        let (mut lock, mut promoted) = (None, Compacted::default());
        if self.layout.mode.looks_up {
            let partitions = chore.buckets.iter().map(|bucket| bucket.partition.clone()).collect();
            promoted = self.promote_level_0(Some(&partitions), &mut lock).await?;
            if chore.kind == ChoreKind::Minor {
                return Ok(promoted);
            }
        }
        let latest = self.latest_snapshot().await?;
        let compacted = self.compact_some(latest.as_ref(), &chore.buckets, extent, author, &mut lock).await?;
        Ok(if compacted.snapshot.is_some() { compacted } else { promoted })
    }

    async fn keep_house(&self, kind: ChoreKind, policy: &Policy) -> Result<Done> {
        let now_millis = self.runtime.now_millis();
        Ok(match kind {
            ChoreKind::Manifests => {
                let merged = self.manifests(self.latest_snapshot().await?.as_ref()).await?.len();
                let snapshot_id = self.compact_manifests().await?.map(|id| id.0);
                Done { snapshot_id, ..Done::of(&[(merged, "manifests merged")]) }
            }
            ChoreKind::Partitions => {
                let (dropped, _) = self.expire_partitions(&BTreeMap::new()).await?;
                Done::of(&[(dropped.len(), &format!("partitions dropped: {}", dropped.join(" ")))])
            }
            ChoreKind::ExpireTags => {
                let deleted = self.expire_tags(None).await?;
                Done::of(&[(deleted.len(), &format!("tags deleted: {}", deleted.join(", ")))])
            }
            ChoreKind::CreateTag => Done {
                summary: self.create_automatic_tag().await?.map(|name| format!("tag '{name}' created")),
                ..Done::default()
            },
            ChoreKind::Iceberg => Done {
                summary: self.publish_iceberg().await?.map(|url| format!("{url} published")),
                ..Done::default()
            },
            ChoreKind::Orphans => {
                let Some(age) = policy.orphan_age_millis else { return Ok(Done::default()) };
                let orphans = self.remove_orphan_files(Some(now_millis.saturating_sub(age)), false).await?;
                let _lock = self.lock_history().await?;
                self.storage.write(&self.storage.path(ORPHANS_SOUGHT)?, now_millis.to_string()).await?;
                Done { summary: Some(format!("{} orphan files deleted", orphans.len())), ..Done::default() }
            }
            _ => {
                // The snapshot to tag must not expire first.
                if self.layout.options.automatic_tags.is_some() {
                    self.create_automatic_tag().await?;
                }
                let lapsed = self.lapsed_consumers().await?;
                for name in &lapsed {
                    self.reset_consumer(name, None).await?;
                }
                let is_in_use = self.latest_snapshot().await?.is_some_and(|latest| {
                    latest.commit_kind != CommitKind::Compact && now_millis - latest.time_millis < 10_000
                });
                let limit = Some(if is_in_use { SNAPSHOTS_AT_ONCE.0 } else { SNAPSHOTS_AT_ONCE.1 });
                let expired = self.expire(&Retention { limit, ..Retention::default() }).await?;
                Done::of(&[
                    (expired, "snapshots expired"),
                    (lapsed.len(), "consumers lapsed"),
                    (self.delete_retired(now_millis).await?, "files deleted after their grace period"),
                ])
            }
        })
    }
}
