//! What keeps old files alive: tags, branches, and consumers' positions.
//!
//! They are changed under the table's lock, so expiry never misses a new one.

use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tarn_format::{Snapshot, SnapshotId};

use super::Version;
use crate::{Error, ErrorKind, Result, Storage, Table};

/// A named copy of a snapshot, which does not expire.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Tag {
    pub name: String,
    pub snapshot: Snapshot,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Consumer {
    next_snapshot: SnapshotId,
}

impl Storage {
    /// `{kind}/{kind}-{name}`.
    fn pin_path(&self, kind: &str, name: &str) -> Result<Path> {
        if name.trim().is_empty()
            || name.len() > 200
            || name.contains(|c: char| c.is_control() || "/\\#".contains(c))
        {
            return Err(Error::invalid(format!("'{}' cannot be the name of a {kind}", name.escape_debug()))
                .with_help("use 1 to 200 bytes, without / \\ or #"));
        }
        self.path(&format!("{kind}/{kind}-{name}"))
    }

    /// The sorted names and the contents of the files `{kind}/{kind}-*`.
    async fn read_all<T: for<'a> Deserialize<'a>>(&self, kind: &str) -> Result<Vec<(String, T)>> {
        let mut files = self.list(kind).await?.0;
        files.sort();
        let mut found = Vec::new();
        for file in files {
            let Some(name) = file.strip_prefix(&format!("{kind}-")) else { continue };
            let path = self.path(&format!("{kind}/{file}"))?;
            if let Some(bytes) = self.read_if_present(&path).await? {
                found.push((
                    name.into(),
                    serde_json::from_slice(&bytes)
                        .map_err(|cause| Error::corrupt(format!("/{path}"), cause))?,
                ));
            }
        }
        Ok(found)
    }
}

impl Table {
    pub async fn tags(&self) -> Result<Vec<Tag>> {
        Ok(self
            .storage
            .read_all("tag")
            .await?
            .into_iter()
            .map(|(name, snapshot)| Tag { name, snapshot })
            .collect())
    }

    /// Tags a version, by default the newest. An existing tag is an error unless `replace` is set.
    pub async fn create_tag(&self, name: &str, version: Option<&Version>, replace: bool) -> Result<Tag> {
        let path = self.storage.pin_path("tag", name)?;
        let _lock = self.lock_history().await?;
        let snapshot = match version {
            Some(version) => self.resolve(version).await?,
            None => self
                .latest_snapshot()
                .await?
                .ok_or_else(|| Error::invalid(format!("{} has no snapshot to tag yet", self.name())))?,
        };
        if replace {
            let old = self.resolve_tag(name).await?;
            self.storage.write(&path, snapshot.encode()).await?;
            self.delete_files_only_in(&[old]).await?;
        } else if !self.storage.create(&path, snapshot.encode().into()).await? {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("{} already has a tag '{name}'", self.name()),
            )
            .with_help("move it with sys.replace_tag"));
        }
        Ok(Tag { name: name.into(), snapshot })
    }

    /// Also deletes the files that nothing else needs.
    pub async fn delete_tag(&self, name: &str) -> Result<()> {
        let _lock = self.lock_history().await?;
        let snapshot = self.resolve_tag(name).await?;
        self.remove_tag_file(name).await?;
        self.delete_files_only_in(&[snapshot]).await
    }

    pub async fn rename_tag(&self, name: &str, new_name: &str) -> Result<()> {
        let target = self.storage.pin_path("tag", new_name)?;
        let _lock = self.lock_history().await?;
        self.resolve_tag(name).await?;
        if !self
            .storage
            .create(&target, self.storage.read(&self.storage.pin_path("tag", name)?).await?)
            .await?
        {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("{} already has a tag '{new_name}'", self.name()),
            ));
        }
        self.remove_tag_file(name).await
    }

    pub(super) async fn remove_tag_file(&self, name: &str) -> Result<()> {
        self.storage.delete(&self.storage.pin_path("tag", name)?).await
    }

    async fn resolve_tag(&self, name: &str) -> Result<Snapshot> {
        let found = self.storage.read_snapshot(&self.storage.pin_path("tag", name)?).await?;
        found.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("{} has no tag '{name}'", self.name())))
    }

    /// Sorted.
    pub async fn branches(&self) -> Result<Vec<String>> {
        let mut names: Vec<String> = self
            .storage
            .list("branch")
            .await?
            .1
            .iter()
            .filter_map(|folder| folder.strip_prefix("branch-"))
            .map(Into::into)
            .collect();
        names.sort();
        Ok(names)
    }

    /// Each consumer, and the next snapshot that it will read. That one and all later are kept.
    pub async fn consumers(&self) -> Result<Vec<(String, SnapshotId)>> {
        Ok(self
            .storage
            .read_all::<Consumer>("consumer")
            .await?
            .into_iter()
            .map(|(name, consumer)| (name, consumer.next_snapshot))
            .collect())
    }

    /// Sets a consumer's next snapshot, or with `None` forgets the consumer.
    pub async fn reset_consumer(&self, name: &str, next_snapshot: Option<SnapshotId>) -> Result<()> {
        let path = self.storage.pin_path("consumer", name)?;
        let _lock = self.lock_history().await?;
        let Some(next_snapshot) = next_snapshot else {
            if !self.storage.exists(&path).await? {
                return Err(Error::new(
                    ErrorKind::NotFound,
                    format!("{} has no consumer '{name}'", self.name()),
                ));
            }
            return self.storage.delete(&path).await;
        };
        if next_snapshot != self.latest_snapshot().await?.map_or(SnapshotId::FIRST, |latest| latest.id.next())
        {
            self.resolve(&Version::Snapshot(next_snapshot)).await?;
        }
        self.write_consumer(name, next_snapshot).await
    }

    pub(super) async fn write_consumer(&self, name: &str, next_snapshot: SnapshotId) -> Result<()> {
        let bytes = serde_json::to_vec(&Consumer { next_snapshot }).expect("a plain struct");
        self.storage.write(&self.storage.pin_path("consumer", name)?, bytes).await
    }

    /// Every tag, and every snapshot and tag of every branch. Branches share the table's data and manifests.
    pub(crate) async fn pinned_snapshots(&self) -> Result<Vec<Snapshot>> {
        let mut pinned = self.storage.read_all("tag").await?;
        for branch in self.branches().await? {
            let storage = self.storage.of_branch(&branch);
            pinned.extend(storage.read_all("tag").await?);
            pinned.extend(storage.read_all("snapshot").await?);
        }
        Ok(pinned.into_iter().map(|(_, snapshot)| snapshot).collect())
    }

    /// The lock, for a change to the history of a table that we may write.
    pub(crate) async fn lock_history(&self) -> Result<crate::CommitLock> {
        self.check_writable()?;
        let lock = self.storage.lock().await?;
        self.check_not_dropped().await?;
        self.reopen_if_altered().await?.check_writable().map(|()| lock)
    }
}
