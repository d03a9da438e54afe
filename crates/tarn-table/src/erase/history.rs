//! Everything that a table's snapshots, tags and branches name.

use std::collections::{BTreeMap, BTreeSet};

use object_store::path::Path;
use tarn_format::Snapshot;

use crate::metadata::Entry;
use crate::storage::absent_as_none;
use crate::{Result, Table};

pub(super) struct History {
    /// The main line, then the branches.
    pub(super) lines: Vec<Table>,
    /// Each line's tags, then its snapshots from the newest back.
    pub(super) versions: Vec<Version>,
    /// The data and changelog files that some version reads, by name.
    pub(super) files: BTreeMap<String, StoredFile>,
    /// Those that manifests still describe, statistics and all, though no version reads them.
    pub(super) dead_files: BTreeSet<String>,
}

pub(super) struct Version {
    pub(super) line: usize,
    pub(super) path: Path,
    pub(super) tag: Option<String>,
    pub(super) snapshot: Snapshot,
}

pub(super) struct StoredFile {
    /// The lines that have it, less those with the same columns as an earlier one. Never empty.
    pub(super) lines: Vec<usize>,
    pub(super) entry: Entry,
    pub(super) is_changelog: bool,
}

impl History {
    pub(super) fn is_newest(&self, version: &Version) -> bool {
        let newest = self.versions.iter().find(|other| other.line == version.line && other.tag.is_none());
        newest.is_some_and(|newest| newest.path == version.path)
    }
    pub(super) async fn read(table: &Table) -> Result<Self> {
        let mut history = Self {
            lines: Vec::new(),
            versions: Vec::new(),
            files: BTreeMap::new(),
            dead_files: BTreeSet::new(),
        };
        let mut manifests = BTreeMap::new();
        for (line, name) in ["main".into()].into_iter().chain(table.branches().await?).enumerate() {
            let table = table.branch(&name).await?;
            table.check_writable()?;
            let mut versions = Vec::new();
            for tag in table.tags().await? {
                versions.push(Version {
                    line,
                    path: table.storage.path(&format!("tag/tag-{}", tag.name))?,
                    tag: Some(tag.name),
                    snapshot: tag.snapshot,
                });
            }
            for snapshot in table.snapshots().await?.into_iter().rev() {
                versions.push(Version {
                    line,
                    path: table.storage.snapshot_path(snapshot.id)?,
                    tag: None,
                    snapshot,
                });
            }
            for Version { snapshot, .. } in &versions {
                manifests.extend(
                    table
                        .manifests(Some(snapshot))
                        .await?
                        .into_iter()
                        .map(|manifest| (manifest.name.clone(), manifest)),
                );
                let data = table.live_files(Some(snapshot), None, |_| true).await?.into_values().flatten();
                let changelog =
                    absent_as_none(table.changelog_manifests(snapshot).await)?.unwrap_or_default();
                let changelog = table.entries(&changelog, |_| true).await?.into_iter();
                for (entry, is_changelog) in
                    data.map(|entry| (entry, false)).chain(changelog.map(|entry| (entry, true)))
                {
                    let file = history.files.entry(entry.file.name.clone());
                    let lines =
                        &mut file.or_insert(StoredFile { lines: Vec::new(), entry, is_changelog }).lines;
                    let reads_alike = |other: &usize| {
                        *other == line || history.lines[*other].schema().fields == table.schema().fields
                    };
                    lines.extend((!lines.iter().any(reads_alike)).then_some(line));
                }
            }
            history.versions.extend(versions);
            history.lines.push(table);
        }
        let dead = table
            .entries(&Vec::from_iter(manifests.into_values()), |entry| {
                !history.files.contains_key(&entry.file.name)
            })
            .await?;
        history.dead_files = dead
            .iter()
            .flat_map(|entry| entry.file.extra_files.iter().chain([&entry.file.name]))
            .cloned()
            .collect();
        Ok(history)
    }
}
