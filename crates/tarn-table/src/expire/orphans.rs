//! Deletes files that no snapshot, tag or branch names.
//!
//! Everything that is named is read first, under the lock, so an unreadable manifest stops the work
//! before anything is deleted. A commit checks that its files are still there.

use std::collections::{BTreeSet, HashSet};

use object_store::ObjectMeta;
use object_store::path::Path;
use tarn_format::{EntryKind, Snapshot};

use crate::storage::absent_as_none;
use crate::{Error, ErrorKind, Result, Table};

const DAY_MILLIS: i64 = 86_400_000;

impl Table {
    /// Removes what crashed or failed writers left, if it was last changed before `older_than_millis`
    /// (by default a day ago). Returns the paths and sizes.
    pub async fn remove_orphan_files(
        &self,
        older_than_millis: Option<i64>,
        dry_run: bool,
    ) -> Result<Vec<(String, u64)>> {
        let cutoff = older_than_millis.unwrap_or_else(|| self.runtime.now_millis() - DAY_MILLIS);
        let mut orphans = self.storage.list_all().await?;
        orphans.retain(|(relative, file)| {
            file.last_modified.timestamp_millis() < cutoff && may_be_orphan(relative)
        });
        let spare = |orphans: &mut Vec<(_, ObjectMeta)>, named: &HashSet<String>| {
            orphans.retain(|(_, file)| !file.location.filename().is_some_and(|name| named.contains(name)))
        };
        // Most tables have none, and their writers need not wait while that is found out.
        self.check_writable()?;
        if let Some(named) = absent_as_none(self.files_in_use().await)? {
            spare(&mut orphans, &named);
            if orphans.is_empty() {
                return Ok(Vec::new());
            }
        }
        let _lock = self.lock_history().await?;
        let mut named = self.files_in_use().await?;
        for (_, list) in
            self.retired_lists().await?.iter().filter(|(due, _)| *due > self.runtime.now_millis())
        {
            named.extend(self.retired_files(list).await?.iter().filter_map(Path::filename).map(Into::into));
        }
        spare(&mut orphans, &named);
        for list in orphans
            .iter()
            .filter_map(|(_, file)| file.location.filename())
            .filter(|name| name.starts_with("manifest-list-"))
        {
            if self.storage.committer.is_pinned(list).await {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    format!("a query is still reading a deleted version of {}", self.name()),
                )
                .with_help("run it again once that has ended"));
            }
        }
        for (_, file) in orphans.iter().filter(|_| !dry_run) {
            self.storage.delete(&file.location).await?;
        }
        Ok(orphans.into_iter().map(|(_, file)| (self.storage.url(&file.location), file.size)).collect())
    }

    /// Deletes the files of snapshots that are gone, unless something else needs them. The lock must be held.
    pub(crate) async fn delete_files_only_in(&self, gone: &[Snapshot]) -> Result<()> {
        for snapshot in gone {
            if self.is_being_read(snapshot).await {
                self.keep_for_readers(snapshot).await?;
            }
        }
        let (files, named) = (self.files_of(gone).await?, self.files_in_use().await?);
        let unused =
            files.into_iter().filter(|path| !path.filename().is_some_and(|name| named.contains(name)));
        self.storage.discard(self.retire(unused.collect(), self.runtime.now_millis()).await?).await;
        Ok(())
    }

    /// Names, which are unique, and not paths: a folder that we spelt wrongly must not cost a file.
    pub(crate) async fn files_in_use(&self) -> Result<HashSet<String>> {
        let all = [self.snapshots().await?, self.pinned_snapshots().await?].concat();
        Ok(self.files_of(&all).await?.iter().filter_map(Path::filename).map(Into::into).collect())
    }

    /// Every file of some snapshots.
    pub(crate) async fn files_of(&self, snapshots: &[Snapshot]) -> Result<BTreeSet<Path>> {
        let mut paths = self.own_files(snapshots).await?;
        let mut previous: Option<&Snapshot> = None;
        for snapshot in snapshots {
            // After its parent, a snapshot can only have gained what its delta adds.
            let follows =
                match previous.replace(snapshot).filter(|previous| previous.id.next() == snapshot.id) {
                    Some(parent) => {
                        self.manifest_list(&snapshot.base_manifest_list, snapshot.base_manifest_list_size)
                            .await?[..]
                            == self.manifests(Some(parent)).await?[..]
                    }
                    None => false,
                };
            let entries = match follows {
                true => {
                    self.entries(&self.delta_manifests(snapshot).await?, |entry| entry.kind == EntryKind::Add)
                        .await?
                }
                false => {
                    self.live_files(Some(snapshot), None, |_| true).await?.into_values().flatten().collect()
                }
            };
            for entry in &entries {
                paths.extend(self.paths_of(entry)?);
            }
        }
        Ok(paths)
    }
}

/// Only the kinds of file that we understand, in the folders where they belong.
pub(crate) fn may_be_orphan(relative: &[String]) -> bool {
    let is_temporary = |name: &str| name.starts_with('.') && name.ends_with(".tmp");
    match relative {
        [folder, name] if folder == "manifest" => {
            name.starts_with("manifest-") || name.starts_with("index-manifest-") || is_temporary(name)
        }
        [folder, name] if folder == "index" => name.starts_with("index-") || is_temporary(name),
        [folder, name] if ["snapshot", "schema", "tag", "consumer"].contains(&folder.as_str()) => {
            is_temporary(name)
        }
        [partitions @ .., bucket, name]
            if bucket.starts_with("bucket-") && partitions.iter().all(|folder| folder.contains('=')) =>
        {
            name.starts_with("data-") || name.starts_with("changelog-") || is_temporary(name)
        }
        _ => false,
    }
}
