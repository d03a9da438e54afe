//! Versions that were deleted while a query was reading them.
//!
//! Each leaves a copy of its snapshot under `_tarn/`, which keeps its files for as long as the query
//! runs. After that they are orphans.

use tarn_format::Snapshot;

use crate::{Result, Table};

const FOLDER: &str = "_tarn/still-read";

impl Table {
    /// The lock must be held.
    pub(super) async fn keep_for_readers(&self, gone: &Snapshot) -> Result<()> {
        self.forget_versions(false).await?;
        let path = self.storage.path(&format!("{FOLDER}/{}", gone.base_manifest_list))?;
        self.storage.write(&path, gone.encode()).await
    }

    pub(crate) async fn versions_still_read(&self) -> Result<Vec<Snapshot>> {
        let mut versions = Vec::new();
        for list in self.storage.list(FOLDER).await?.0 {
            if self.storage.committer.is_pinned(&list).await {
                versions.extend(
                    self.storage.read_snapshot(&self.storage.path(&format!("{FOLDER}/{list}"))?).await?,
                );
            }
        }
        Ok(versions)
    }

    /// Forgets those that nobody reads any more, or all. The lock must be held.
    pub(crate) async fn forget_versions(&self, even_if_read: bool) -> Result<()> {
        for list in self.storage.list(FOLDER).await?.0 {
            if even_if_read || !self.storage.committer.is_pinned(&list).await {
                self.storage.delete(&self.storage.path(&format!("{FOLDER}/{list}"))?).await?;
            }
        }
        Ok(())
    }
}
