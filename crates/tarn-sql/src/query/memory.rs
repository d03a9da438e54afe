//! One query's part of the memory that all queries share.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, TaskContext};

#[derive(Debug)]
struct QueryPool {
    shared: Arc<dyn MemoryPool>,
    limit: usize,
    used: AtomicUsize,
}

/// For running one query within `limit`, if there is one.
pub(super) fn task_context(state: &SessionState, limit: Option<usize>) -> Result<Arc<TaskContext>> {
    let Some(limit) = limit else { return Ok(state.task_ctx()) };
    let pool =
        QueryPool { shared: state.runtime_env().memory_pool.clone(), limit, used: AtomicUsize::new(0) };
    let environment =
        RuntimeEnvBuilder::from_runtime_env(state.runtime_env()).with_memory_pool(Arc::new(pool));
    Ok(Arc::new(TaskContext::from(state).with_runtime(environment.build_arc()?)))
}

impl MemoryPool for QueryPool {
    fn name(&self) -> &str {
        "query"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.shared.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.shared.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.used.fetch_add(bytes, Relaxed);
        self.shared.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
        self.shared.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let outcome = match self.used.fetch_add(bytes, Relaxed) + bytes <= self.limit {
            true => self.shared.try_grow(reservation, bytes),
            false => Err(DataFusionError::ResourcesExhausted(format!(
                "{} is past {self}",
                reservation.consumer().name()
            ))),
        };
        outcome.inspect_err(|_| _ = self.used.fetch_sub(bytes, Relaxed))
    }

    fn reserved(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

impl fmt::Display for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the --query-memory-limit of {} MB", self.limit >> 20)
    }
}
