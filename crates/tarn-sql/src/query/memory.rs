//! One query's part of the memory that all queries share, and one user's.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, TaskContext};

#[derive(Debug)]
struct QueryPool {
    shared: Arc<dyn MemoryPool>,
    limit: usize,
    used: Arc<AtomicUsize>,
    /// What the limit is called.
    name: &'static str,
}

/// By user: the bytes that their queries hold.
#[derive(Default)]
pub(crate) struct UserPools(Mutex<HashMap<String, Arc<AtomicUsize>>>);

#[derive(Clone)]
pub(super) struct Limits {
    query: Option<usize>,
    user: Option<(usize, Arc<AtomicUsize>)>,
}

impl Limits {
    pub(super) fn of(session: &crate::Session) -> Self {
        let pool = |limit| {
            let mut pools = session.user_pools.0.lock().expect("nothing panics under this lock");
            (limit, pools.entry(session.catalog.principal().to_string()).or_default().clone())
        };
        Self { query: session.query_memory_limit, user: session.catalog.quota().memory_bytes.map(pool) }
    }
}

/// For running one query.
pub(super) fn task_context(state: &SessionState, limits: Limits) -> Result<Arc<TaskContext>> {
    let mut shared = state.runtime_env().memory_pool.clone();
    if let Some((limit, used)) = limits.user {
        shared = Arc::new(QueryPool { shared, limit, used, name: "the user's max-memory" });
    }
    if let Some(limit) = limits.query {
        shared =
            Arc::new(QueryPool { shared, limit, used: Arc::default(), name: "the --query-memory-limit" });
    }
    let environment = RuntimeEnvBuilder::from_runtime_env(state.runtime_env()).with_memory_pool(shared);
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
        write!(f, "{} of {} MB", self.name, self.limit >> 20)
    }
}
