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
    /// If the new rows were computed from the table itself: the first snapshot that they do not reflect.
    pub(crate) unseen: Option<SnapshotId>,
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
        for id in self.unseen.into_iter().flat_map(|unseen| unseen.0..=latest.map_or(0, |latest| latest.id.0))
        {
            let changed = match table.snapshot(SnapshotId(id)).await? {
                Some(snapshot) if snapshot.commit_kind == CommitKind::Compact => false,
                Some(snapshot) => {
                    !table.entries(&table.delta_manifests(&snapshot).await?, in_scope).await?.is_empty()
                }
                None => true,
            };
            if changed {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    format!("{} was written while its replacement was computed from it", table.name()),
                )
                .with_help("run it again"));
            }
        }
        let live = table.live_files(latest, None, in_scope).await?;
        Ok(live
            .into_values()
            .flatten()
            .map(|entry| ManifestEntry { kind: EntryKind::Delete, ..(*entry).clone() })
            .collect())
    }
}
