//! How the memory limit is divided.
//!
//! Write buffers share half of it and spill past that. The rest of the engine does not count its
//! bytes; it sizes its batches, row groups and files as fractions of the limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MIB: usize = 1 << 20;

pub(crate) struct MemoryBudget {
    pub(crate) limit: usize,
    buffered: AtomicUsize,
}

impl MemoryBudget {
    pub(super) fn new(limit: Option<usize>) -> Self {
        Self { limit: limit.unwrap_or_else(|| machine_memory() / 2), buffered: AtomicUsize::new(0) }
    }

    pub(super) fn cache_bytes(&self) -> usize {
        (self.limit / 16).min(512 * MIB)
    }

    /// Decoded bytes in one row group, which writers and readers hold whole.
    pub(crate) fn row_group_bytes(&self) -> usize {
        (self.limit / 64).min(96 * MIB)
    }

    /// A data file is built in memory.
    pub(crate) fn file_bytes(&self) -> usize {
        self.limit / 16
    }

    /// How many sorted runs of a table this wide may be open at once. Each holds a compressed row
    /// group, and for every column a decompressor, a dictionary and a page.
    pub(crate) fn open_runs(&self, columns: usize) -> usize {
        self.limit / 2 / (self.row_group_bytes() / 4 + columns * (256 << 10))
    }

    /// How many keys of a table this wide are looked up at once.
    pub(crate) fn keys_at_once(&self, columns: usize) -> usize {
        (self.merge_bytes() / (64 + 48 * columns)).clamp(256, 1 << 20)
    }

    /// Rows that a clustering sorts at once.
    pub(crate) fn sort_bytes(&self) -> usize {
        self.limit / 3
    }

    /// Decoded bytes that one merge holds across all its runs.
    pub(crate) fn merge_bytes(&self) -> usize {
        self.limit / 32
    }
}

/// One writer's part of the write buffers.
pub(crate) struct Reservation {
    budget: Arc<MemoryBudget>,
    bytes: usize,
}

impl Reservation {
    pub(crate) fn new(budget: Arc<MemoryBudget>) -> Self {
        Self { budget, bytes: 0 }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds `bytes`, and says whether this writer should now spill. A writer that holds little is
    /// spared, since its spilling would free nothing.
    pub(crate) fn grow(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        let all = self.budget.buffered.fetch_add(bytes, Relaxed) + bytes;
        all > self.budget.limit / 2 && self.bytes > self.budget.limit / 64
    }

    pub(crate) fn release(&mut self) {
        self.budget.buffered.fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release();
    }
}

/// The smallest of the machine's memory and the container's, where Linux tells them.
fn machine_memory() -> usize {
    let first_number = |path: &str| {
        std::fs::read_to_string(path).ok()?.split_whitespace().find_map(|word| word.parse::<usize>().ok())
    };
    let limits = [
        first_number("/proc/meminfo").map(|kib| kib.saturating_mul(1024)),
        first_number("/sys/fs/cgroup/memory.max"),
        first_number("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
    ];
    limits.into_iter().flatten().min().unwrap_or(2048 * MIB)
}

/// Bytes from text such as `256 mb` or `1GB`. Units are powers of 1024, as in Paimon.
pub fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim() {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "kib" | "kibibytes" => 10,
        "m" | "mb" | "mib" | "mebibytes" => 20,
        "g" | "gb" | "gib" | "gibibytes" => 30,
        "t" | "tb" | "tib" | "tebibytes" => 40,
        _ => return None,
    };
    number.parse::<usize>().ok()?.checked_mul(1usize.checked_shl(shift)?)
}
