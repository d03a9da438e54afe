//! Whether engines other than Tarn write a table. Every commit user of Tarn's starts with `tarn-`.

use tarn_format::{CommitKind, Snapshot, SnapshotId};

use crate::{Result, Table};

/// It outlasts the other engine's snapshots.
const MARK: &str = "_tarn/written-outside";
/// How many compactions in a row are looked through for the last write.
const LOOK_BACK: i64 = 64;

pub(super) fn is_ours(snapshot: &Snapshot) -> bool {
    snapshot.commit_user.starts_with("tarn-")
}

impl Table {
    /// When it was, and whether by another engine.
    pub(super) async fn last_write(&self, latest: &Snapshot) -> Result<(Option<i64>, bool)> {
        let mut oldest = latest.clone();
        for _ in 0..LOOK_BACK {
            if !matches!(oldest.commit_kind, CommitKind::Compact | CommitKind::Analyze) {
                return Ok((Some(oldest.time_millis), !is_ours(&oldest)));
            }
            let Some(earlier) = self.snapshot(SnapshotId(oldest.id.0 - 1)).await? else { break };
            oldest = earlier;
        }
        Ok((Some(oldest.time_millis), !is_ours(&oldest) || self.is_marked_as_shared().await?))
    }

    async fn is_marked_as_shared(&self) -> Result<bool> {
        self.storage.exists(&self.storage.path(MARK)?).await
    }

    /// Before these snapshots expire. The lock must be held.
    pub(crate) async fn remember_outside_writer(&self, snapshots: &[Snapshot]) -> Result<()> {
        if snapshots.iter().all(is_ours) || self.is_marked_as_shared().await? {
            return Ok(());
        }
        self.storage.write(&self.storage.path(MARK)?, "").await
    }

    /// Why the number of buckets must stay as it is.
    pub(super) async fn objection_to_growth(&self) -> Result<Option<&'static str>> {
        Ok(if self.layout.options.write_only {
            Some("it is 'write-only', as tables are that other engines write")
        } else if self.consumers().await?.iter().any(|(name, _)| !name.starts_with("tarn-")) {
            Some("a consumer reads it bucket by bucket")
        } else if self.is_marked_as_shared().await? || !self.snapshots().await?.iter().all(is_ours) {
            Some("another engine has written it")
        } else {
            None
        })
    }
}
