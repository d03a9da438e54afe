//! Which live files an overwrite or an edit replaces.

use std::collections::{BTreeSet, HashSet};

use tarn_format::{BinaryRow, CommitKind, EntryKind, ManifestEntry, Snapshot, SnapshotId};

use crate::metadata::LiveFiles;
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

pub(crate) enum Removal {
    Partitions(Overwrite),
    /// Entries that swap files for rewritten ones.
    Files(Vec<ManifestEntry>),
}

pub(crate) struct Replacement {
    pub(crate) removal: Removal,
    /// If the new rows are computed from the table itself: its newest snapshot beforehand, if it had one.
    pub(crate) base: Option<Option<Snapshot>>,
}

impl Replacement {
    pub(crate) fn covers(&self, table: &Table, touched: &BTreeSet<BinaryRow>, partition: &BinaryRow) -> bool {
        match &self.removal {
            Removal::Partitions(Overwrite::All) => true,
            Removal::Partitions(Overwrite::Matching(filter)) => {
                partition_matches(&table.layout, filter, partition)
            }
            Removal::Partitions(Overwrite::Written) | Removal::Files(_) => touched.contains(partition),
        }
    }

    pub(super) fn rewrites(&self) -> &[ManifestEntry] {
        if let Removal::Files(entries) = &self.removal { entries } else { &[] }
    }

    /// The entries to commit before the new files. `live` holds the `touched` partitions.
    pub(super) async fn entries(
        &self,
        table: &Table,
        latest: Option<&Snapshot>,
        touched: &BTreeSet<BinaryRow>,
        live: &LiveFiles,
    ) -> Result<Vec<ManifestEntry>> {
        let in_scope = |entry: &ManifestEntry| self.covers(table, touched, &entry.partition);
        // A key that can move may have been changed from any partition.
        let may_interfere = |entry: &ManifestEntry| table.layout.moves_keys || in_scope(entry);
        if let Some(base) = &self.base
            && changed_since(table, base.as_ref(), latest, may_interfere).await?
        {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("{} was written while its new rows were computed from it", table.name()),
            )
            .with_help("run it again"));
        }
        if let Removal::Files(entries) = &self.removal {
            return super::conflict::check(table, live, entries).map(|()| entries.clone());
        }
        let mut removed = Vec::new();
        for (bucket, entries) in table.live_files(latest, None, in_scope).await? {
            // A partition that cannot be decoded passes every filter.
            table.layout.decode(&bucket.partition, &table.layout.partition)?;

            removed.extend(
                entries.iter().map(|entry| ManifestEntry { kind: EntryKind::Delete, ..(**entry).clone() }),
            );
        }
        Ok(removed)
    }
}

/// What turns the files of `latest` into those of `target`.
pub(super) async fn back_to(
    table: &Table,
    latest: Option<&Snapshot>,
    target: &Snapshot,
) -> Result<super::Delta> {
    let (now, then) = (
        table.live_files(latest, None, |_| true).await?,
        table.live_files(Some(target), None, |_| true).await?,
    );
    let only_in = |these: &LiveFiles, those: &LiveFiles, kind| -> Vec<ManifestEntry> {
        let shared: HashSet<_> = those.values().flatten().map(|entry| entry.identity()).collect();
        let own = these.values().flatten().filter(|entry| !shared.contains(&entry.identity()));
        own.map(|entry| ManifestEntry { kind, ..(**entry).clone() }).collect()
    };
    let entries = [only_in(&now, &then, EntryKind::Delete), only_in(&then, &now, EntryKind::Add)].concat();
    Ok(super::Delta { entries, ..Default::default() })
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
        // Where level 0 is hidden, it is a compaction that shows new rows.
        let shows_rows =
            |entry: &ManifestEntry| snapshot.commit_kind != CommitKind::Compact || entry.file.level == 0;
        if (snapshot.commit_kind != CommitKind::Compact || table.layout.mode.hides_level_0)
            && !table
                .entries(&table.delta_manifests(&snapshot).await?, |entry| {
                    in_scope(entry) && shows_rows(entry)
                })
                .await?
                .is_empty()
        {
            return Ok(true);
        }
    }
    Ok(false)
}
