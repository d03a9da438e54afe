//! Decoded manifests, lists, indexes, footers, pages and blocks of columns, within one size.
//!
//! Only files with unique names are kept, so an entry can never be stale. Snapshots and schemas
//! reuse names after a rollback or a drop, so their bytes are read afresh.

use std::any::Any;
use std::sync::Arc;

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

pub(crate) struct FileCache(Cache<Key, Entry, ByBytes>);

impl FileCache {
    pub(super) fn new(bytes: usize) -> Self {
        Self(Cache::with_weighter(1024, bytes as u64, ByBytes))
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
        self.0.capacity()
    }

    pub(crate) fn clear(&self) {
        self.0.clear();
    }

    fn find<T: Any + Send + Sync>(&self, key: Key) -> Option<Arc<T>> {
        self.0.get(&key)?.0.downcast().ok()
    }

    fn keep<T: Any + Send + Sync>(&self, key: Key, value: T, bytes: usize) -> Arc<T> {
        let value = Arc::new(value);
        self.0.insert(key, (value.clone(), bytes));
        value
    }
}
