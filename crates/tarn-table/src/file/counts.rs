//! How much a scan has read, and how much it was spared.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard};

/// What is not read counts as skipped, also if the scan was stopped early.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanCounts {
    /// Data files that were opened.
    pub files_read: u64,
    /// The snapshot's other files.
    pub files_skipped: u64,
    pub pages_read: u64,
    /// The other pages of the needed columns, in the opened files.
    pub pages_skipped: u64,
    /// Stored rows of which any column was decoded.
    pub rows_read: u64,
    /// The snapshot's other rows.
    pub rows_skipped: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Counters(Mutex<Tally>);

#[derive(Debug, Default)]
struct Tally {
    hasher: RandomState,
    /// By the hash of their names, since several splits may share a file.
    opened: HashSet<u64>,
    files: u64,
    pages: u64,
    rows: u64,
    pages_read: u64,
    rows_read: u64,
}

impl Counters {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().expect("nothing panics under this lock")
    }

    /// Starts again, on a snapshot of this size.
    pub(crate) fn planned(&self, files: u64, rows: u64) {
        *self.tally() = Tally { files, rows, ..Tally::default() };
    }

    pub(super) fn opened(&self, name: &str, pages: usize) {
        let mut tally = self.tally();
        let hash = tally.hasher.hash_one(name);
        if tally.opened.insert(hash) {
            tally.pages += pages as u64;
        }
    }

    pub(super) fn read(&self, pages: usize, rows: usize) {
        let mut tally = self.tally();
        tally.pages_read += pages as u64;
        tally.rows_read += rows as u64;
    }

    pub(crate) fn counts(&self) -> ScanCounts {
        let tally = self.tally();
        ScanCounts {
            files_read: tally.opened.len() as u64,
            files_skipped: tally.files.saturating_sub(tally.opened.len() as u64),
            pages_read: tally.pages_read,
            pages_skipped: tally.pages.saturating_sub(tally.pages_read),
            rows_read: tally.rows_read,
            rows_skipped: tally.rows.saturating_sub(tally.rows_read),
        }
    }
}
