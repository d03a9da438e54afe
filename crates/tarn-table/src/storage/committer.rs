//! How writers of one table take turns, and how a snapshot appears.

use std::any::Any;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use tarn_format::Snapshot;

use super::Storage;
use crate::{Error, Result};

/// Held until dropped.
pub type CommitLock = Box<dyn Any + Send + Sync>;

#[async_trait]
pub trait Committer: Send + Sync {
    /// Waits for this writer's turn. The lock keeps slow writers from starving, and keeps expiry from
    /// freeing a snapshot id that a commit is about to claim.
    async fn lock(&self) -> Result<CommitLock>;

    /// Makes `snapshot` appear whole, or returns false if its id is taken.
    async fn publish(&self, storage: &Storage, snapshot: &Snapshot) -> Result<bool> {
        storage.create(&storage.snapshot_path(snapshot.id)?, Bytes::from(snapshot.encode())).await
    }
}

#[derive(Default)]
pub(super) struct ProcessLock(Arc<tokio::sync::Mutex<()>>);

#[async_trait]
impl Committer for ProcessLock {
    async fn lock(&self) -> Result<CommitLock> {
        Ok(Box::new(self.0.clone().lock_owned().await))
    }
}

/// An advisory lock on a file in this folder. The system releases it when its holder dies.
pub(super) struct FileLock {
    folder: PathBuf,
    /// A process's writers queue here, since each one waiting on the file would hold a thread.
    queue: Arc<ProcessLock>,
}

impl FileLock {
    pub(super) fn new(folder: PathBuf) -> Self {
        static QUEUES: Mutex<BTreeMap<PathBuf, Weak<ProcessLock>>> = Mutex::new(BTreeMap::new());
        let mut queues = QUEUES.lock().expect("nothing panics under this lock");
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(&folder).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(folder.clone(), Arc::downgrade(&queue));
        Self { folder, queue }
    }
}

#[async_trait]
impl Committer for FileLock {
    async fn lock(&self) -> Result<CommitLock> {
        let turn = self.queue.lock().await?;
        let folder = self.folder.clone();
        let path = folder.join("commit.lock");
        let action = format!("lock {}", path.display());
        let locked = tokio::task::spawn_blocking(move || {
            // Not its parents: a dropped table must stay dropped.
            match fs::create_dir(&folder) {
                Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => return Err(cause),
                _ => {}
            }
            // Users who share a table may be able to read, but not write, each other's files.
            let file = File::options()
                .append(true)
                .create(true)
                .open(&path)
                .or_else(|cause| File::open(&path).map_err(|_| cause))?;
            file.lock().map(|()| file)
        });
        let file = locked.await.map_err(io::Error::other).flatten();
        Ok(Box::new((file.map_err(|cause| Error::io(action, cause))?, turn)))
    }
}
