//! What other engines have asked to keep: consumers' positions, tags and branches.

use serde::Deserialize;
use tarn_format::{Snapshot, SnapshotId};

use crate::{Error, Result, Storage};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Consumer {
    next_snapshot: SnapshotId,
}

/// The oldest snapshot that some consumer has yet to read.
pub(super) async fn oldest_unconsumed(storage: &Storage) -> Result<Option<SnapshotId>> {
    let mut positions = Vec::new();
    for name in storage.list("consumer").await?.0.iter().filter(|name| name.starts_with("consumer-")) {
        let path = storage.path(&format!("consumer/{name}"))?;
        if let Some(bytes) = storage.read_if_present(&path).await? {
            let consumer: Consumer =
                serde_json::from_slice(&bytes).map_err(|cause| Error::corrupt(format!("/{path}"), cause))?;
            positions.push(consumer.next_snapshot);
        }
    }
    Ok(positions.into_iter().min())
}

/// Every tag, and every snapshot and tag of every branch. Branches share the table's data and manifests.
pub(super) async fn tags_and_branches(storage: &Storage) -> Result<Vec<Snapshot>> {
    let mut folders = vec![("tag".to_owned(), "tag-")];
    for branch in storage.list("branch").await?.1 {
        folders.extend([
            (format!("branch/{branch}/tag"), "tag-"),
            (format!("branch/{branch}/snapshot"), "snapshot-"),
        ]);
    }
    let mut pinned = Vec::new();
    for (folder, prefix) in folders {
        for name in storage.list(&folder).await?.0.iter().filter(|name| name.starts_with(prefix)) {
            pinned.extend(storage.read_snapshot(&storage.path(&format!("{folder}/{name}"))?).await?);
        }
    }
    Ok(pinned)
}
