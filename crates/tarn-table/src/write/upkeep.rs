//! What a writer does for its table after a commit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tarn_format::{Snapshot, SnapshotId};

use crate::metadata::BucketId;
use crate::{Result, Retention, Table};

impl Table {
    /// Returns how long a table service held the writer back. A step that fails does not keep the later ones from running.
    pub(super) async fn maintain(
        &self,
        snapshot: &Snapshot,
        touched: &BTreeSet<BucketId>,
        took: Duration,
    ) -> Result<Duration> {
        let table = self.reopen_if_altered().await?;
        let (write_only, mode) = (table.layout.options.write_only, &table.layout.mode);
        if let Some(tender) = table.tender()
            && let Some(held_back) = tender.take_over(&table, took).await
        {
            // Copy-on-write promises its full compaction by the time that the write is acknowledged.
            if mode.full_compaction_commits.is_some() && !write_only {
                table.compact_as_needed(snapshot, &BTreeSet::new()).await?;
            }
            return Ok(held_back);
        }
        if write_only {
            return Ok(Duration::ZERO);
        }
        let compacted = table.compact_as_needed(snapshot, touched).await;
        let partitions = table.expire_partitions_if_due(snapshot).await;
        if table.layout.options.automatic_tags.is_some() {
            // The snapshot to tag must not expire first.
            table.create_automatic_tag().await?;
        }
        // Tags are read for each expiry anyway, and only then does one that has run out hold files back.
        if table.expire(&Retention::default()).await? > 0 {
            table.expire_tags(None).await?;
            table.delete_retired(table.runtime.now_millis()).await?;
        }
        compacted.and(partitions).map(|()| Duration::ZERO)
    }

    /// The first commit in each `partition.expiration-check-interval` does it.
    async fn expire_partitions_if_due(&self, snapshot: &Snapshot) -> Result<()> {
        let Some(policy) =
            self.layout.options.partition_expiry.as_ref().filter(|_| !self.layout.partition.is_empty())
        else {
            return Ok(());
        };
        let parent = self.snapshot(SnapshotId(snapshot.id.0 - 1)).await?;
        if parent.is_some_and(|parent| {
            parent.time_millis / policy.check_millis < snapshot.time_millis / policy.check_millis
        }) {
            self.expire_partitions(&BTreeMap::new()).await?;
        }
        Ok(())
    }
}
