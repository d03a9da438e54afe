//! Finds the work that rewrites no rows: tags, expiry, manifests and orphans.

use super::writers::is_ours;
use super::{Chore, ChoreKind, Survey};
use crate::definition::Stored;
use crate::metadata::LiveFiles;
use crate::{Result, Table};

/// Holds the time of the last search for orphans.
pub(super) const ORPHANS_SOUGHT: &str = "_tarn/orphans-sought";
/// Each expiry reads the files of the oldest snapshot that stays, so it waits for this many, or for a minute.
const SNAPSHOTS_AT_ONCE: i64 = 32;
/// No writer that expires snapshots itself lets so many wait.
const NEGLECTED_SNAPSHOTS: i64 = 200;
const DAY_MILLIS: i64 = 86_400_000;

impl Survey<'_> {
    fn add(&mut self, kind: ChoreKind, value: f64, reason: String) {
        self.health.chores.push(Chore::housekeeping(kind, reason, value));
    }

    pub(super) async fn find_housekeeping(&mut self, live: &LiveFiles) -> Result<()> {
        let table = self.table;
        let manifests = table.manifests(Some(&self.latest)).await?;
        self.health.manifests = manifests.len();
        self.find_expiry().await?;

        if table.is_view_behind(&self.latest).await? {
            self.add(ChoreKind::Iceberg, 100.0, "its Iceberg view is behind the newest snapshot".into());
        }
        if self.is_left_to_writer {
            return Ok(());
        }
        if let Some((name, _)) = table.due_tag().await? {
            self.add(ChoreKind::CreateTag, 100.0, format!("the period of tag '{name}' has ended"));
        }
        let tags = table.tags().await?;
        if !tags.is_empty()
            && let count @ 1.. = tags.into_iter().filter(table.tag_expiry(None).await?).count()
        {
            self.add(ChoreKind::ExpireTags, 4.0, format!("{count} tags are past their retention"));
        }
        if let count @ 1.. = table.partitions_due(live)? {
            self.add(
                ChoreKind::Partitions,
                16.0,
                format!("{count} partitions are past 'partition.expiration-time'"),
            );
        }
        // Commits merge manifests as they go, so these are other engines' leftovers, or those of a large deletion.
        let options = &table.layout.options;
        let small = manifests
            .iter()
            .filter(|manifest| (manifest.size as usize) < options.manifest_target_bytes / 4)
            .count();
        let dead = 2 * manifests.iter().map(|manifest| manifest.deleted_files).sum::<u64>();
        if small >= 2 * options.manifest_merge_count + self.health.files / 1000
            || dead >= 2000.max(4 * self.health.files as u64)
        {
            let reason = format!("{} manifests hold {dead} entries of files that are gone", manifests.len());
            self.add(ChoreKind::Manifests, manifests.len() as f64 / 4.0, reason);
        }
        if let Some(age) = self.policy.orphan_age_millis
            && table.runtime.now_millis() - table.orphans_sought_millis().await? >= age.min(DAY_MILLIS)
        {
            self.add(
                ChoreKind::Orphans,
                0.01,
                "it is time to look for files that failed writers left".into(),
            );
        }
        Ok(())
    }

    async fn find_expiry(&mut self) -> Result<()> {
        let (table, now_millis) = (self.table, self.table.runtime.now_millis());
        let earliest = table.earliest_snapshot_id().await?.unwrap_or(self.latest.id);
        let (overdue, since) = table.overdue_snapshots(earliest, self.latest.id).await?;
        (self.health.snapshots, self.health.overdue_snapshots) = (self.latest.id.0 - earliest.0 + 1, overdue);
        let mut free = overdue;
        if overdue > 0 {
            let (mut consumers, lapsed) = (table.consumers().await?, table.lapsed_consumers().await?);
            consumers.retain(|(name, _)| !lapsed.contains(name));
            if let Some((name, next)) = consumers.into_iter().min_by_key(|(_, next)| *next)
                && next.0 - earliest.0 < overdue
            {
                free = (next.0 - earliest.0).max(0);
                self.health.remarks.push(format!(
                    "consumer '{name}' keeps {} snapshots past their retention",
                    overdue - free
                ));
            }
        }
        let patience = (table.layout.options.snapshot_retention_millis / 10).min(60_000);
        let is_due = match self.is_left_to_writer && !is_ours(&self.latest) {
            true => free >= NEGLECTED_SNAPSHOTS,
            false => free >= SNAPSHOTS_AT_ONCE || free > 0 && now_millis - since >= patience,
        };
        if is_due {
            self.add(
                ChoreKind::Snapshots,
                free as f64 / 8.0,
                format!("{free} snapshots are past their retention"),
            );
        } else if table.retired_lists().await?.iter().any(|(due, _)| *due <= now_millis) {
            self.add(
                ChoreKind::Snapshots,
                1.0,
                "the files of expired snapshots and tags are past their grace period".into(),
            );
        }
        Ok(())
    }
}

impl Table {
    /// Those that have not moved for `consumer.expiration-time`. A job's own guards its position, and never lapses.
    pub(super) async fn lapsed_consumers(&self) -> Result<Vec<String>> {
        let Some(age) = Stored(&self.schema().options).duration("consumer.expiration-time")? else {
            return Ok(Vec::new());
        };
        let (cutoff, times) =
            (self.runtime.now_millis().saturating_sub(age), self.storage.write_times("consumer").await?);
        let names = times
            .iter()
            .filter(|(_, moved)| **moved < cutoff)
            .filter_map(|(file, _)| file.strip_prefix("consumer-"));
        Ok(names.filter(|name| !name.starts_with("tarn-")).map(Into::into).collect())
    }

    /// Or when the table was made.
    async fn orphans_sought_millis(&self) -> Result<i64> {
        let stamp = self.storage.read_if_present(&self.storage.path(ORPHANS_SOUGHT)?).await?;
        match stamp.and_then(|bytes| str::from_utf8(&bytes).ok()?.parse().ok()) {
            Some(millis) => Ok(millis),
            None => Ok(self.outline().first_schema().await?.time_millis),
        }
    }
}
