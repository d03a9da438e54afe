//! So much work runs, so much more waits in order of arrival, and the rest is refused.

use std::time::Duration;

use tarn_table::{Error, ErrorKind, Result};
use tokio::sync::{Semaphore, SemaphorePermit};

pub(super) struct Lane {
    what: &'static str,
    running: Semaphore,
    /// Running and waiting together.
    present: Semaphore,
    sizes: (usize, usize),
}

impl Lane {
    pub(super) fn new(what: &'static str, running: usize, waiting: usize) -> Self {
        Self {
            what,
            running: Semaphore::new(running),
            present: Semaphore::new(running + waiting),
            sizes: (running, waiting),
        }
    }

    pub(super) async fn enter(&self, patience: Duration) -> Result<[SemaphorePermit<'_>; 2]> {
        let (what, (running, waiting)) = (self.what, self.sizes);
        let busy = |cause: String| {
            Error::new(
                ErrorKind::Busy,
                format!("the server is busy: {running} {what} are running, and {cause}"),
            )
            .with_help("nothing was done; try again later")
        };
        let present = self.present.try_acquire().map_err(|_| busy(format!("{waiting} more are waiting")))?;
        match tokio::time::timeout(patience, self.running.acquire()).await {
            Ok(Ok(slot)) => Ok([present, slot]),
            _ => Err(busy(format!("this one has waited for {patience:?}"))),
        }
    }
}
