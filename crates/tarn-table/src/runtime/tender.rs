//! What a table service hears from the tables of its process, and how it holds its own work back.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tarn_format::CommitKind;
use tokio::time::Instant;

use crate::{Error, ErrorKind, Result, Table};

#[async_trait::async_trait]
pub trait Tender: Send + Sync {
    fn note_scan(&self, table: &str);

    /// `bytes` are those of its new data files.
    fn note_commit(&self, table: &str, kind: CommitKind, bytes: u64);

    /// The rows in the new data files of a commit that is no compaction or rollback.
    fn note_rows(&self, _table: &str, _rows: u64) {}

    /// After a write that took so long. `None` leaves compaction and expiry to the writer. Otherwise it is how long
    /// the writer was held back for them.
    async fn take_over(&self, table: &Table, took: Duration) -> Option<Duration>;
}

/// Paces the files that background work writes, and ends that work.
pub struct Brake {
    bytes_per_second: Option<u64>,
    /// When the bytes so far are paid for.
    free_at: Mutex<Instant>,
    is_stopped: AtomicBool,
    /// It has the same budget, and waits for these bytes too.
    behind: Option<Arc<Brake>>,
}

impl Brake {
    pub fn new(bytes_per_second: Option<u64>) -> Self {
        Self {
            bytes_per_second,
            free_at: Mutex::new(Instant::now()),
            is_stopped: AtomicBool::new(false),
            behind: None,
        }
    }

    /// For work that shares this one's budget, but never waits for its bytes. Stopping this one stops both.
    pub fn with_right_of_way(self: &Arc<Self>) -> Self {
        Self { behind: Some(self.clone()), ..Self::new(self.bytes_per_second) }
    }

    /// Work fails as cancelled after its present row group, and deletes what it has written.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    /// Returns when the bytes are paid for.
    fn charge(&self, bytes: usize) -> Option<Instant> {
        let rate = self.bytes_per_second?.max(1);
        let mut free_at = self.free_at.lock().expect("nothing panics under this lock");
        *free_at = Instant::now().max(*free_at) + Duration::from_secs_f64(bytes as f64 / rate as f64);
        Some(*free_at)
    }

    pub(crate) async fn pay(&self, bytes: usize) -> Result<()> {
        self.behind.iter().for_each(|behind| _ = behind.charge(bytes));
        let until = self.charge(bytes);
        while !self.behind.as_deref().unwrap_or(self).is_stopped.load(Relaxed) {
            match until.filter(|until| *until > Instant::now()) {
                Some(until) => {
                    tokio::time::sleep_until(until.min(Instant::now() + Duration::from_millis(200))).await
                }
                None => return Ok(()),
            }
        }
        Err(Error::new(ErrorKind::Cancelled, "the server is stopping"))
    }
}
