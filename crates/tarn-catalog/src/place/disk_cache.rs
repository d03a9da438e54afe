//! Byte ranges of remote files, in one local file that is overwritten in a circle.
//!
//! The file has no name, so it ends with the process, and no copy of an erased row outlives that. Any failure
//! is a miss.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, RwLock};

use bytes::Bytes;
use tarn_table::CacheCounts;

/// Bounds the index, which is in memory.
const MAX_ENTRIES: usize = 200_000;

pub(super) struct DiskCache {
    capacity: u64,
    file: OnceLock<Option<File>>,
    index: RwLock<Index>,
    hits: AtomicU64,
    misses: AtomicU64,
}

/// Positions count all bytes ever written; the file's offset is a position modulo the capacity.
#[derive(Default)]
struct Index {
    end: u64,
    positions: HashMap<Arc<str>, HashMap<Range<u64>, u64>>,
    oldest_first: VecDeque<(Arc<str>, Range<u64>, u64)>,
}

impl Index {
    fn drop_before(&mut self, first_kept: u64) {
        while self.oldest_first.len() >= MAX_ENTRIES
            || self.oldest_first.front().is_some_and(|(.., position)| *position < first_kept)
        {
            let Some((url, range, _)) = self.oldest_first.pop_front() else { return };
            let Some(ranges) = self.positions.get_mut(&url) else { continue };
            ranges.remove(&range);
            if ranges.is_empty() {
                self.positions.remove(&url);
            }
        }
    }
}

impl DiskCache {
    pub(super) fn new(capacity: u64) -> Self {
        Self { capacity, file: OnceLock::new(), index: RwLock::default(), hits: 0.into(), misses: 0.into() }
    }

    pub(super) fn counts(&self) -> CacheCounts {
        let mut counts = CacheCounts::default();
        (counts.hits, counts.misses) = (self.hits.load(Relaxed), self.misses.load(Relaxed));
        (counts.bytes, counts.capacity) =
            (self.index.read().map_or(0, |index| index.end.min(self.capacity)), self.capacity);
        counts
    }

    fn file(&self) -> Option<&File> {
        self.file.get_or_init(|| (self.capacity > 0).then(tempfile::tempfile)?.ok()).as_ref()
    }

    pub(super) async fn get(self: &Arc<Self>, url: String, ranges: Vec<Range<u64>>) -> Vec<Option<Bytes>> {
        let (cache, count) = (self.clone(), ranges.len());
        let found =
            tokio::task::spawn_blocking(move || ranges.iter().map(|range| cache.read(&url, range)).collect());
        let found: Vec<Option<Bytes>> = found.await.unwrap_or_else(|_| vec![None; count]);
        let hits = found.iter().flatten().count();
        self.hits.fetch_add(hits as u64, Relaxed);
        self.misses.fetch_add((count - hits) as u64, Relaxed);
        found
    }

    pub(super) async fn put(self: &Arc<Self>, url: String, parts: Vec<(Range<u64>, Bytes)>) {
        let (cache, url) = (self.clone(), Arc::from(url));
        if !parts.is_empty() {
            let write_all = move || {
                parts.into_iter().filter_map(|(range, bytes)| cache.write(&url, range, &bytes)).count()
            };
            drop(tokio::task::spawn_blocking(write_all).await);
        }
    }

    fn read(&self, url: &str, range: &Range<u64>) -> Option<Bytes> {
        let index = self.index.read().ok()?;
        let position = *index.positions.get(url)?.get(range)?;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file()?.read_exact_at(&mut bytes, position % self.capacity).ok().map(|()| bytes.into())
    }

    fn write(&self, url: &Arc<str>, range: Range<u64>, bytes: &[u8]) -> Option<()> {
        let (file, length, mut index) = (self.file()?, bytes.len() as u64, self.index.write().ok()?);
        let is_known = index.positions.get(url).is_some_and(|ranges| ranges.contains_key(&range));
        if is_known || length > self.capacity / 8 || length != range.end - range.start {
            return None;
        }
        let fits = index.end % self.capacity + length <= self.capacity;
        let position = if fits { index.end } else { index.end.next_multiple_of(self.capacity) };
        index.end = position + length;
        index.drop_before((position + length).saturating_sub(self.capacity));
        file.write_all_at(bytes, position % self.capacity).ok()?;
        index.positions.entry(url.clone()).or_default().insert(range.clone(), position);
        index.oldest_first.push_back((url.clone(), range, position));
        Some(())
    }

    /// Also wipes the bytes, since the file may have been deleted to erase its rows.
    pub(super) fn forget(&self, url: &str) {
        let Ok(mut index) = self.index.write() else { return };
        for (range, position) in index.positions.remove(url).unwrap_or_default() {
            let zeros = vec![0; (range.end - range.start) as usize];
            drop(self.file().map(|file| file.write_all_at(&zeros, position % self.capacity)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_given_back_whole_or_not_at_all() {
        let (cache, url) = (DiskCache::new(1000), Arc::from("file"));
        let part = |n: u64| (n * 200..n * 200 + 1 + n * 37 % 120, n as u8);
        for newest in 0..200 {
            let (range, byte) = part(newest);
            cache.write(&url, range.clone(), &vec![byte; range.count()]).unwrap();
            let mut kept = 0;
            for (range, byte) in (0..=newest).map(part) {
                if let Some(bytes) = cache.read(&url, &range) {
                    assert_eq!(bytes, vec![byte; range.count()]);
                    kept += bytes.len();
                }
            }
            assert!(kept <= 1000 && (newest < 30 || kept > 750), "{kept} bytes are kept");
        }
    }

    #[test]
    fn a_forgotten_file_is_wiped() {
        let cache = DiskCache::new(1000);
        cache.write(&"file".into(), 0..6, b"secret").unwrap();
        cache.forget("file");
        let mut stored = [1; 6];
        cache.file().unwrap().read_exact_at(&mut stored, 0).unwrap();
        assert_eq!((cache.read("file", &(0..6)), stored), (None, [0; 6]));
    }
}
