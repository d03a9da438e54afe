//! Runs work for every protocol: admits it, lists it, times it and cancels it.
//!
//! Look-ups, light statements and heavy ones each queue apart, and heavy ones run on threads of their own. So
//! however much of one kind there is, the others get their turn.

mod background;
mod caller;
mod lane;
mod rate;
mod relations;
mod results;
mod statements;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tarn_catalog::{Catalog, NameRules, Service, TableName};
use tarn_service::Services;
use tarn_sql::{Session, SqlFunction};
use tarn_table::{Error, ErrorKind, Result};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub(crate) use caller::Caller;
pub(crate) use relations::Relation;
pub(crate) use results::{Batches, off_thread};
pub(crate) use statements::{Answer, MAX_SQL_BYTES, SharedSession, after_writes, split};

use crate::ServerSettings;
use lane::Lane;

/// A query's file reads each take a thread, and idle threads take turns. So with Tokio's 10 s, a few queries a second
/// would keep every thread of the highest peak, and about 1 MiB with each.
const SPARE_THREAD_LIFE: Duration = Duration::from_millis(200);

pub(crate) struct Engine {
    /// With an administrator's rights, and so not for the protocols.
    catalog: Catalog,
    /// If Kerberos is accepted.
    name_rules: Option<Arc<NameRules>>,
    shares: caller::Shares,
    rate: rate::RateLimit,
    pub(crate) service: Arc<Service>,
    pub(crate) services: Services,
    /// What a stopping server waits for.
    pub(crate) tasks: TaskTracker,
    /// No more work is taken.
    pub(crate) draining: CancellationToken,
    /// What still runs is cancelled.
    pub(crate) ending: CancellationToken,
    blank_session: Session,
    query_timeout: Duration,
    look_ups: Lane,
    watching: Lane,
    light: Lane,
    heavy: Lane,
    /// `None` only while the engine is dropped.
    heavy_threads: Option<Runtime>,
}

pub(crate) struct Work {
    /// What the list of queries shows.
    pub(crate) text: String,
    /// What it does to which table.
    pub(crate) action: Option<(String, TableName)>,
    pub(crate) writes: bool,
    pub(crate) is_light: bool,
}

impl Work {
    pub(crate) fn write(action: &str, table: &TableName, is_light: bool) -> Self {
        Self {
            text: format!("{action} {table}"),
            action: Some((action.into(), table.clone())),
            writes: true,
            is_light,
        }
    }

    /// A small one, of no table.
    pub(crate) fn change(text: String) -> Self {
        Self { text, action: None, writes: true, is_light: true }
    }

    pub(crate) fn read(text: String, is_light: bool) -> Self {
        Self { text, action: None, writes: false, is_light }
    }
}

/// Dropping it cancels a read. A write goes on, as it would if only the reply were lost.
pub(crate) struct Running<T> {
    pub(crate) id: i64,
    task: JoinHandle<Result<T>>,
    _cancels: Option<DropGuard>,
}

impl<T> Running<T> {
    pub(crate) async fn outcome(mut self) -> Result<T> {
        (&mut self.task).await.map_err(|cause| Error::new(ErrorKind::Internal, cause))?
    }
}

impl Engine {
    pub(crate) fn new(
        catalog: Catalog,
        functions: &[SqlFunction],
        services: Services,
        settings: ServerSettings,
    ) -> Result<Self> {
        let (runtime, mut blank_session) = (catalog.runtime().clone(), Session::new(catalog.clone())?);
        blank_session.report_progress(|text| tracing::info!("{text}"));
        functions.iter().try_for_each(|function| blank_session.register_function(function))?;
        blank_session.limit_query_memory(settings.query_memory_limit.unwrap_or(runtime.memory_limit() / 4));
        settings.cluster.iter().try_for_each(|address| blank_session.use_cluster(address))?;
        blank_session.attach(services.clone());
        let threads = Builder::new_multi_thread()
            .thread_name("tarn-query")
            .thread_stack_size(crate::STACK_BYTES)
            .thread_keep_alive(SPARE_THREAD_LIFE)
            .enable_all()
            .build();
        Ok(Self {
            service: catalog.service()?.clone(),
            services,
            catalog,
            name_rules: settings
                .keytab
                .as_ref()
                .map(|_| NameRules::parse(&settings.kerberos_rules).map(Arc::new))
                .transpose()?,
            shares: Default::default(),
            rate: rate::RateLimit::new(settings.max_request_rate, runtime.threads()),
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            ending: CancellationToken::new(),
            blank_session,
            query_timeout: settings.query_timeout,
            look_ups: Lane::new("look-ups", 128, 4096),
            watching: Lane::new("lists of the console", 4, 1024),
            light: Lane::new("small statements", 1024, 4096),
            heavy: Lane::new(
                "queries",
                settings.max_queries.unwrap_or(4 * runtime.threads()),
                settings.max_queued,
            ),
            heavy_threads: Some(threads.map_err(|cause| Error::io("start threads", cause))?),
        })
    }

    fn check_open(&self) -> Result<()> {
        match self.draining.is_cancelled() {
            true => {
                Err(Error::new(ErrorKind::Busy, "the server is stopping")
                    .with_help("try again once it is back"))
            }
            false => self.catalog.check_audit_room(),
        }
    }

    pub(crate) fn memory_limit(&self) -> usize {
        self.catalog.runtime().memory_limit()
    }

    /// Queues `future`, and runs it in its turn.
    pub(crate) fn start<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &Caller,
        work: Work,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Running<T>> {
        self.check_open()?;
        let (engine, cancel, Work { text, action, writes, is_light }) =
            (self.clone(), caller.cancel.child_token(), work);
        let share = (!is_light).then(|| self.shares.take(caller)).transpose();
        let share = share.inspect_err(|error| caller.audit(|| text.clone(), Some(error)))?;
        let id =
            self.service.begin_activity(caller.principal(), caller.protocol, &text, action, cancel.clone());
        let limit = caller.timeout.into_iter().chain((!writes).then_some(self.query_timeout)).min();
        let cancels = (!writes).then(|| cancel.clone().drop_guard());
        let (caller, protocol, arrived) = (caller.clone(), caller.protocol, Instant::now());
        let supervised = async move {
            let in_turn = async {
                let _slot = (if is_light { &engine.light } else { &engine.heavy })
                    .enter(engine.query_timeout)
                    .await?;
                engine.service.admit_activity(id);
                let outcome = AssertUnwindSafe(Box::pin(future)).catch_unwind().await;
                outcome.unwrap_or_else(|_| {
                    Err(Error::new(ErrorKind::Internal, "the statement failed on a bug in Tarn"))
                })
            };
            let outcome = engine.until_stopped(&cancel, limit, writes, in_turn).await;
            let (failure, took) = (outcome.as_ref().err(), arrived.elapsed());
            drop(share);
            caller.audit(|| text.clone(), failure);
            engine.service.end_activity(id, failure);
            engine.services.metrics.count_statement(protocol, failure, took);
            let (sql, error) = (&text[..text.floor_char_boundary(2000)], failure.map(Error::message));
            tracing::debug!(id, protocol, sql, millis = took.as_millis() as u64, error, "statement");
            outcome
        };
        let threads = self
            .heavy_threads
            .as_ref()
            .filter(|_| !is_light)
            .map_or_else(Handle::current, |own| own.handle().clone());
        Ok(Running { id, task: self.tasks.spawn_on(supervised, &threads), _cancels: cancels })
    }

    /// As [`Engine::start`], and waits.
    pub(crate) async fn perform<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &Caller,
        work: Work,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.start(caller, work, future)?.outcome().await
    }

    /// Runs a look-up on the caller's task. It is too short to be worth listing. `None` means that it was no look-up.
    pub(crate) async fn look_up<T>(
        &self,
        caller: &Caller,
        text: impl FnOnce() -> String,
        future: impl Future<Output = Result<Option<T>>>,
    ) -> Result<Option<T>> {
        self.check_open()?;
        let (limit, arrived) = (caller.timeout.unwrap_or(self.query_timeout), Instant::now());
        let in_turn = async {
            let _slot = self.look_ups.enter(self.query_timeout).await?;
            future.await
        };
        let outcome = self.until_stopped(&caller.cancel, Some(limit), false, in_turn).await;
        if !matches!(outcome, Ok(None)) {
            caller.audit(text, outcome.as_ref().err());
            self.services.metrics.count_statement(caller.protocol, outcome.as_ref().err(), arrived.elapsed());
        }
        outcome
    }

    async fn until_stopped<T>(
        &self,
        cancel: &CancellationToken,
        limit: Option<Duration>,
        writes: bool,
        future: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let limit = limit.unwrap_or(Duration::MAX);
        let (cause, help) = tokio::select! {
            biased;
            outcome = timeout(limit, future) => match outcome {
                Ok(outcome) => return outcome,
                Err(_) => (format!("the statement ran past its time limit of {limit:?}"), Some("narrow it, or raise --query-timeout")),
            },
            () = cancel.cancelled() => ("the statement was cancelled".into(), None),
            () = self.ending.cancelled() => ("the statement was cancelled, because the server is stopping".into(), None),
        };
        let help = if writes {
            Some("a write is made whole or not at all; the table's snapshots tell which")
        } else {
            help
        };
        Err(help.into_iter().fold(Error::new(ErrorKind::Cancelled, cause), Error::with_help))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.heavy_threads.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
