//! Undoes commits by deleting the newer snapshots, as Paimon does; their ids are used again.
//!
//! They go newest first, so at every moment the table is one of its own past states, and after a crash
//! the same rollback completes the work.

use tarn_format::{Snapshot, SnapshotId};

use super::Version;
use crate::metadata::Hint;
use crate::{Error, Result, Table};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RolledBack {
    /// The newest snapshot before and after.
    pub from: SnapshotId,
    pub to: SnapshotId,
    /// The tags of undone snapshots, which went with them.
    pub deleted_tags: Vec<String>,
}

impl Table {
    /// Columns and options stay as they are now.
    pub async fn rollback(&self, version: &Version) -> Result<RolledBack> {
        let _lock = self.lock_history().await?;
        let target = self.resolve(version).await?;
        let then = self.pinned_to(target.clone(), (*self.schema_of(target.schema_id).await?).clone())?;
        if let Some(setting) =
            then.layout.differs_in_meaning(&self.reopen_if_altered().await?.layout, |_| true)
        {
            return Err(Error::invalid(format!(
                "cannot roll {} back to {version}: {setting} has changed since",
                self.name()
            ))
            .with_help(format!(
                "copy the rows instead: INSERT OVERWRITE t SELECT ... FROM t VERSION AS OF {}",
                target.id
            )));
        }
        self.replace_history(&target).await
    }

    /// Makes `target` the newest snapshot. The lock must be held.
    pub(super) async fn replace_history(&self, target: &Snapshot) -> Result<RolledBack> {
        let mut undone = self.snapshots().await?;
        let from = undone.last().map_or(target.id, |latest| latest.id);
        let is_undone = |snapshot: &Snapshot| {
            snapshot.id > target.id
                || snapshot.id == target.id && snapshot.base_manifest_list != target.base_manifest_list
        };
        let mut kept: Vec<Snapshot> = undone.extract_if(.., |snapshot| !is_undone(snapshot)).collect();
        let is_stored = kept.last().is_some_and(|last| last.id == target.id);
        // Only the target's own ancestors may stay before it.
        let strangers = if is_stored { Vec::new() } else { std::mem::take(&mut kept) };
        let mut tags = self.tags().await?;
        tags.retain(|tag| is_undone(&tag.snapshot));

        // Tags and consumers first: nothing may point at an id that will be used again.
        for tag in &tags {
            self.remove_tag_file(&tag.name).await?;
        }
        for (name, _) in self.consumers().await?.iter().filter(|(_, next)| *next > target.id.next()) {
            self.write_consumer(name, target.id.next()).await?;
        }
        // A hint that runs ahead would break Java's readers.
        self.storage.delete_hint(Hint::Latest).await?;
        if !is_stored {
            self.storage.delete_hint(Hint::Earliest).await?;
            self.storage.write(&self.storage.snapshot_path(target.id)?, target.encode()).await?;
        }
        for snapshot in undone.iter().rev().filter(|snapshot| snapshot.id != target.id).chain(&strangers) {
            self.storage.delete(&self.storage.snapshot_path(snapshot.id)?).await?;
        }
        // Unlike the hints of a commit, this write also makes the deletions durable.
        self.storage.try_write_hint(Hint::Latest, target.id).await?;
        self.storage.write_hint(Hint::Earliest, kept.first().unwrap_or(target).id).await;

        undone.extend(tags.iter().map(|tag| tag.snapshot.clone()).chain(strangers));
        self.delete_files_only_in(&undone).await?;
        Ok(RolledBack { from, to: target.id, deleted_tags: tags.into_iter().map(|tag| tag.name).collect() })
    }
}
