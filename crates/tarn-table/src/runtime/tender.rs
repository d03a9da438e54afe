//! What a table service hears from the tables of its process, and how it holds its own work back.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tarn_format::CommitKind;
use tokio::time::Instant;

use crate::{Error, ErrorKind, Result, Table};

#[async_trait::async_trait]
pub trait Tender: Send + Sync {
    fn note_scan(&self, table: &str);

    /// `bytes` are those of its new data files.
    fn note_commit(&self, table: &str, kind: CommitKind, bytes: u64);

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
}

impl Brake {
    pub fn new(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second, free_at: Mutex::new(Instant::now()), is_stopped: AtomicBool::new(false) }
    }

    /// Work fails as cancelled after its present row group, and deletes what it has written.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    pub(crate) async fn pay(&self, bytes: usize) -> Result<()> {
        let until = self.bytes_per_second.map(|rate| {
            let mut free_at = self.free_at.lock().expect("nothing panics under this lock");
            *free_at =
                Instant::now().max(*free_at) + Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64);
            *free_at
        });
        while !self.is_stopped.load(Relaxed) {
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
