//! Undoes commits by deleting the newer snapshots, as Paimon does; their ids are used again.
//!
//! They go newest first, so at every moment the table is one of its own past states, and after a crash
//! the same rollback completes the work.

use tarn_format::SnapshotId;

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
        let mut undone = self.snapshots().await?;
        let from = undone.last().map_or(target.id, |latest| latest.id);
        let kept = undone
            .drain(..undone.partition_point(|snapshot| snapshot.id <= target.id))
            .map(|snapshot| snapshot.id)
            .collect::<Vec<_>>();
        let mut tags = self.tags().await?;
        tags.retain(|tag| tag.snapshot.id > target.id);

        // Tags and consumers first: nothing may point at an id that will be used again.
        for tag in &tags {
            self.remove_tag_file(&tag.name).await?;
        }
        for (name, _) in self.consumers().await?.iter().filter(|(_, next)| *next > target.id.next()) {
            self.write_consumer(name, target.id.next()).await?;
        }
        // A hint that runs ahead would break Java's readers.
        self.storage.delete_hint(Hint::Latest).await?;
        if !kept.contains(&target.id) {
            self.storage.delete_hint(Hint::Earliest).await?;
            self.storage.write(&self.storage.snapshot_path(target.id)?, target.encode()).await?;
        }
        for snapshot in undone.iter().rev() {
            self.storage.delete(&self.storage.snapshot_path(snapshot.id)?).await?;
        }
        // Unlike the hints of a commit, this write also makes the deletions durable.
        self.storage.try_write_hint(Hint::Latest, target.id).await?;
        self.storage.write_hint(Hint::Earliest, kept.first().copied().unwrap_or(target.id)).await;

        undone.extend(tags.iter().map(|tag| tag.snapshot.clone()));
        self.delete_files_only_in(&undone).await?;
        Ok(RolledBack { from, to: target.id, deleted_tags: tags.into_iter().map(|tag| tag.name).collect() })
    }
}
