//! What tables share within a process: the clock, ids, the CPU pool, the memory limit and caches.

mod cache;
mod extensions;
mod memory;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) use cache::FileCache;
pub(crate) use extensions::Extensions;
pub use extensions::{MergeFunction, RowFilter};
pub use memory::parse_size;
pub(crate) use memory::{MemoryBudget, Reservation};

use crate::{Error, ErrorKind, Result};

type Supplier<T> = Arc<dyn Fn() -> T + Send + Sync>;

pub struct Runtime {
    clock: Supplier<i64>,
    ids: Supplier<String>,
    cpu: rayon::ThreadPool,
    pub(crate) memory: Arc<MemoryBudget>,
    pub(crate) cache: Arc<FileCache>,
    pub(crate) extensions: Extensions,
}

#[derive(Default)]
pub struct RuntimeBuilder {
    clock: Option<Supplier<i64>>,
    ids: Option<Supplier<String>>,
    memory_limit: Option<usize>,
    cache_bytes: Option<usize>,
    threads: usize,
    extensions: Extensions,
}

impl RuntimeBuilder {
    /// Milliseconds since 1970. The default is the system's clock.
    pub fn clock(mut self, now_millis: impl Fn() -> i64 + Send + Sync + 'static) -> Self {
        self.clock = Some(Arc::new(now_millis));
        self
    }

    /// Ids for file names, unique among all writers of a table. The default is random UUIDs.
    pub fn ids(mut self, next_id: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.ids = Some(Arc::new(next_id));
        self
    }

    /// The default is half the memory of the machine or container.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// For manifests, indexes, footers and pages. The default is a sixteenth of the memory limit, up to 512 MB.
    pub fn cache_size(mut self, bytes: usize) -> Self {
        self.cache_bytes = Some(bytes);
        self
    }

    /// The size of the CPU pool. The default is one thread a core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Lets tables name this function. Paimon's own names come first.
    pub fn merge_function(mut self, name: &str, function: impl MergeFunction + 'static) -> Self {
        self.extensions.merge_functions.insert(name.into(), Arc::new(function));
        self
    }

    /// Lets tables name this filter.
    pub fn row_filter(mut self, name: &str, filter: impl RowFilter + 'static) -> Self {
        self.extensions.row_filters.insert(name.into(), Arc::new(filter));
        self
    }

    pub fn build(self) -> Result<Arc<Runtime>> {
        let memory = MemoryBudget::new(self.memory_limit);
        let system_clock =
            || SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64);
        Ok(Arc::new(Runtime {
            clock: self.clock.unwrap_or_else(|| Arc::new(system_clock)),
            ids: self.ids.unwrap_or_else(|| Arc::new(|| uuid::Uuid::new_v4().to_string())),
            cpu: start_threads(self.threads)?,
            cache: Arc::new(FileCache::new(self.cache_bytes.unwrap_or(memory.cache_bytes()))),
            memory: Arc::new(memory),
            extensions: self.extensions,
        }))
    }
}

fn start_threads(count: usize) -> Result<rayon::ThreadPool> {
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(count).thread_name(|index| format!("tarn-cpu-{index}"));
    pool.build().map_err(|cause| Error::new(ErrorKind::Internal, format!("cannot start threads: {cause}")))
}

impl Runtime {
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// One that shares everything but the CPU pool, for short work that must not queue behind long work.
    pub fn with_own_threads(&self) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            clock: self.clock.clone(),
            ids: self.ids.clone(),
            cpu: start_threads(self.threads())?,
            memory: self.memory.clone(),
            cache: self.cache.clone(),
            extensions: self.extensions.clone(),
        }))
    }

    pub fn memory_limit(&self) -> usize {
        self.memory.limit
    }

    pub fn threads(&self) -> usize {
        self.cpu.current_num_threads()
    }

    /// Since 1970.
    pub fn now_millis(&self) -> i64 {
        (self.clock)()
    }

    pub fn new_id(&self) -> String {
        (self.ids)()
    }

    /// Runs `work` on the CPU pool, where it may use rayon's parallel iterators.
    pub(crate) async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        self.cpu.spawn(move || {
            // The receiver is gone if the caller was cancelled.
            let _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
        });
        match receiver.await {
            Ok(Ok(result)) => result,
            Ok(Err(panic)) => {
                let cause =
                    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                Err(Error::new(ErrorKind::Internal, cause.unwrap_or("a task failed")))
            }
            Err(cause) => Err(Error::new(ErrorKind::Internal, cause)),
        }
    }
}
