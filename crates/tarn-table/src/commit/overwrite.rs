//! Which live files an overwrite replaces.

use std::collections::BTreeSet;

use tarn_format::{BinaryRow, CommitKind, EntryKind, ManifestEntry, Snapshot, SnapshotId};

use crate::scan::partition_matches;
use crate::{Error, ErrorKind, Predicate, Result, Table};

/// The partitions whose rows a commit replaces. An unpartitioned table is one partition.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Overwrite {
    All,
    /// A filter on partition columns.
    Matching(Predicate),
    /// Those that the new rows fall in.
    Written,
}

pub(crate) struct Replacement {
    pub(crate) scope: Overwrite,
    /// If the new rows are computed from the table itself: its newest snapshot beforehand, if it had one.
    pub(crate) base: Option<Option<Snapshot>>,
}

impl Replacement {
    /// A delete entry for each live file in the scope. `written` are the new files' partitions.
    pub(super) async fn removals(
        &self,
        table: &Table,
        latest: Option<&Snapshot>,
        written: &BTreeSet<BinaryRow>,
    ) -> Result<Vec<ManifestEntry>> {
        let in_scope = |entry: &ManifestEntry| match &self.scope {
            Overwrite::All => true,
            Overwrite::Matching(filter) => partition_matches(&table.layout, filter, entry),
            Overwrite::Written => written.contains(&entry.partition),
        };
        if let Some(base) = &self.base
            && changed_since(table, base.as_ref(), latest, in_scope).await?
        {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("{} was written while its replacement was computed from it", table.name()),
            )
            .with_help("run it again"));
        }
        let live = table.live_files(latest, None, in_scope).await?;
        // A partition that cannot be decoded passes every filter.
        live.keys().try_for_each(|bucket| {
            table.layout.decode(&bucket.partition, &table.layout.partition).map(drop)
        })?;
        Ok(live
            .into_values()
            .flatten()
            .map(|entry| ManifestEntry { kind: EntryKind::Delete, ..(*entry).clone() })
            .collect())
    }
}

/// Whether rows in the scope may have changed since `base`.
async fn changed_since(
    table: &Table,
    base: Option<&Snapshot>,
    latest: Option<&Snapshot>,
    in_scope: impl Fn(&ManifestEntry) -> bool,
) -> Result<bool> {
    // A rollback removes the base, and may give its id to another commit.
    if let Some(base) = base
        && table.snapshot(base.id).await?.as_ref() != Some(base)
    {
        return Ok(true);
    }
    let id = |snapshot: Option<&Snapshot>| snapshot.map_or(0, |snapshot| snapshot.id.0);
    for id in id(base) + 1..=id(latest) {
        let Some(snapshot) = table.snapshot(SnapshotId(id)).await? else { return Ok(true) };
        if snapshot.commit_kind != CommitKind::Compact
            && !table.entries(&table.delta_manifests(&snapshot).await?, &in_scope).await?.is_empty()
        {
            return Ok(true);
        }
    }
    Ok(false)
}
