//! Decoded manifests, manifest lists and footers.
//!
//! Only files with unique names are kept, so an entry can never be stale. Snapshots and schemas
//! reuse names after a rollback or a drop, and are read afresh.

use std::any::Any;
use std::sync::Arc;

use object_store::path::Path;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

type Entry = (Arc<dyn Any + Send + Sync>, usize);

#[derive(Clone)]
struct ByBytes;

impl Weighter<Path, Entry> for ByBytes {
    fn weight(&self, path: &Path, (_, bytes): &Entry) -> u64 {
        (path.as_ref().len() + bytes) as u64
    }
}

pub(crate) struct FileCache(Cache<Path, Entry, ByBytes>);

impl FileCache {
    pub(super) fn new(bytes: usize) -> Self {
        Self(Cache::with_weighter(1024, bytes as u64, ByBytes))
    }

    pub(crate) fn get<T: Any + Send + Sync>(&self, path: &Path) -> Option<Arc<T>> {
        self.0.get(path)?.0.downcast().ok()
    }

    pub(crate) fn put<T: Any + Send + Sync>(&self, path: Path, value: T, bytes: usize) -> Arc<T> {
        let value = Arc::new(value);
        self.0.insert(path, (value.clone(), bytes));
        value
    }
}
