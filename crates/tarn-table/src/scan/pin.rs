//! Keeps a snapshot's files from expiry while it is read.
//!
//! A reader pins and then checks that its snapshot is still there; expiry deletes a snapshot and then
//! checks that nobody has pinned it. So at least one of them sees the other.

use std::fmt;
use std::sync::Arc;

use futures::stream::{BoxStream, StreamExt};
use tarn_format::Snapshot;

use crate::{CommitLock, Error, ErrorKind, Result, Table};

/// Lasts until its last clone is dropped.
#[derive(Clone, Default)]
pub(crate) struct Pin(Option<Arc<CommitLock>>);

impl fmt::Debug for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pin({})", self.0.is_some())
    }
}

impl Pin {
    pub(crate) fn hold_for<T: 'static>(self, stream: BoxStream<'static, T>) -> BoxStream<'static, T> {
        stream
            .inspect(move |_| {
                let _held = &self;
            })
            .boxed()
    }
}

impl Table {
    pub(crate) async fn pin(&self, snapshot: Option<&Snapshot>) -> Result<Pin> {
        let Some(snapshot) = snapshot else { return Ok(Pin::default()) };
        let pin = Pin(self.storage.committer.pin(snapshot).await.map(Arc::new));
        if self.storage.exists(&self.storage.snapshot_path(snapshot.id)?).await?
            || self.tags().await?.iter().any(|tag| tag.snapshot.id == snapshot.id)
        {
            return Ok(pin);
        }
        Err(Error::new(
            ErrorKind::NotFound,
            format!("snapshot {} of {} has expired", snapshot.id, self.name()),
        )
        .with_help("tag the snapshots that you need to keep"))
    }
}
