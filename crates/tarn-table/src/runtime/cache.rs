//! Decoded manifests, lists, indexes, footers, pages and blocks of columns, within one size.
//!
//! Only files with unique names are kept, so an entry can never be stale. Snapshots and schemas
//! reuse names after a rollback or a drop, so their bytes are read afresh.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use object_store::path::Path;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

type Entry = (Arc<dyn Any + Send + Sync>, usize);

/// A file, and where in it a part starts.
type Key = (Path, Option<u64>);

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Entry> for ByBytes {
    fn weight(&self, (path, _): &Key, (_, bytes): &Entry) -> u64 {
        (200 + path.as_ref().len() + bytes) as u64
    }
}

pub(crate) struct FileCache {
    entries: Cache<Key, Entry, ByBytes>,
    hits: AtomicU64,
    misses: AtomicU64,
}

#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct CacheCounts {
    pub hits: u64,
    pub misses: u64,
    pub bytes: u64,
    pub capacity: u64,
}

impl FileCache {
    pub(super) fn new(bytes: usize) -> Self {
        Self { entries: Cache::with_weighter(1024, bytes as u64, ByBytes), hits: 0.into(), misses: 0.into() }
    }

    pub(super) fn counts(&self) -> CacheCounts {
        let (hits, misses) = (self.hits.load(Relaxed), self.misses.load(Relaxed));
        CacheCounts { hits, misses, bytes: self.entries.weight(), capacity: self.capacity() }
    }

    pub(crate) fn get<T: Any + Send + Sync>(&self, path: &Path) -> Option<Arc<T>> {
        self.find((path.clone(), None))
    }

    pub(crate) fn put<T: Any + Send + Sync>(&self, path: Path, value: T, bytes: usize) -> Arc<T> {
        self.keep((path, None), value, bytes)
    }

    pub(crate) fn get_part<T: Any + Send + Sync>(&self, path: &Path, offset: u64) -> Option<Arc<T>> {
        self.find((path.clone(), Some(offset)))
    }

    pub(crate) fn put_part<T: Any + Send + Sync>(
        &self,
        path: &Path,
        offset: u64,
        value: T,
        bytes: usize,
    ) -> Arc<T> {
        self.keep((path.clone(), Some(offset)), value, bytes)
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.entries.capacity()
    }

    pub(crate) fn clear(&self) {
        self.entries.clear();
    }

    fn find<T: Any + Send + Sync>(&self, key: Key) -> Option<Arc<T>> {
        let found = self.entries.get(&key);
        (if found.is_some() { &self.hits } else { &self.misses }).fetch_add(1, Relaxed);
        found?.0.downcast().ok()
    }

    fn keep<T: Any + Send + Sync>(&self, key: Key, value: T, bytes: usize) -> Arc<T> {
        let value = Arc::new(value);
        self.entries.insert(key, (value.clone(), bytes));
        value
    }
}
