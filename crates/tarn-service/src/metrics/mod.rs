//! The server's metrics. Those that count events are kept here, and [`gauges`] are read when somebody asks.

mod chart;
mod gauges;
mod history;

use std::sync::Mutex;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{CounterVec, HistogramOpts, HistogramVec, Opts, Registry, TextEncoder};
use tarn_table::{CommitKind, Error, ErrorKind, Result};

pub use chart::{Chart, ChartRequest};
pub use history::Sample;

use crate::{Services, locked};
use history::History;

const SECONDS: [f64; 16] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0, 600.0];
const COMMIT_KINDS: [&str; 4] = ["append", "compact", "overwrite", "analyze"];

pub struct Metrics {
    registry: Registry,
    requests: CounterVec,
    request_seconds: HistogramVec,
    statements: CounterVec,
    statement_seconds: HistogramVec,
    commits: CounterVec,
    commit_seconds: HistogramVec,
    written_bytes: CounterVec,
    written_rows: CounterVec,
    slowed_seconds: CounterVec,
    tasks: CounterVec,
    task_seconds: HistogramVec,
    notices: CounterVec,
    history: Mutex<History>,
}

fn register<T: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<T>) -> Result<T> {
    let registered = metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric));
    registered.map_err(|cause| Error::new(ErrorKind::Internal, cause))
}

impl Metrics {
    pub(crate) fn new() -> Result<Self> {
        let registry = Registry::new();
        let counter = |name: &str, labels: &[&str], help: &str| {
            register(&registry, CounterVec::new(Opts::new(name, help), labels))
        };
        let timer = |name: &str, labels: &[&str], help: &str| {
            register(
                &registry,
                HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), labels),
            )
        };
        Ok(Self {
            requests: counter("tarn_http_requests_total", &["method", "route", "status"], "HTTP requests.")?,
            request_seconds: timer(
                "tarn_http_request_duration_seconds",
                &["method", "route"],
                "Time until the answer starts.",
            )?,
            statements: counter(
                "tarn_statements_total",
                &["protocol", "result"],
                "Statements, look-ups and loads.",
            )?,
            statement_seconds: timer(
                "tarn_statement_duration_seconds",
                &["protocol"],
                "Time from arrival to the last row.",
            )?,
            commits: counter(
                "tarn_commits_total",
                &["table", "kind"],
                "Snapshots that this server has made.",
            )?,
            commit_seconds: timer(
                "tarn_commit_duration_seconds",
                &[],
                "Time to write the last rows and commit them.",
            )?,
            written_bytes: counter(
                "tarn_written_bytes_total",
                &["table", "kind"],
                "Data files that this server has committed.",
            )?,
            written_rows: counter(
                "tarn_written_rows_total",
                &["table"],
                "Rows that this server has committed, other than by compaction.",
            )?,
            slowed_seconds: counter(
                "tarn_writers_slowed_seconds_total",
                &["table"],
                "Time that writers were held back for compaction.",
            )?,
            tasks: counter(
                "tarn_task_attempts_total",
                &["task", "result"],
                "Attempts at maintenance tasks.",
            )?,
            task_seconds: timer("tarn_task_duration_seconds", &["task"], "Time of one attempt.")?,
            notices: counter(
                "tarn_alert_deliveries_total",
                &["channel", "result"],
                "Attempts to deliver alerts.",
            )?,
            history: Mutex::default(),
            registry,
        })
    }

    /// `route` is a pattern, so that there are few.
    pub fn count_request(&self, method: &str, route: &str, status: &str, took: Duration) {
        self.requests.with_label_values(&[method, route, status]).inc();
        self.request_seconds.with_label_values(&[method, route]).observe(took.as_secs_f64());
    }

    pub fn count_statement(&self, protocol: &str, failure: Option<&Error>, took: Duration) {
        let result = match failure.map(Error::kind) {
            None => "succeeded",
            Some(ErrorKind::Cancelled) => "cancelled",
            Some(ErrorKind::Busy) => "refused",
            Some(_) => "failed",
        };
        self.statements.with_label_values(&[protocol, result]).inc();
        self.statement_seconds.with_label_values(&[protocol]).observe(took.as_secs_f64());
    }

    pub(crate) fn count_commit(&self, table: &str, kind: CommitKind, bytes: u64) {
        let labels = [table, COMMIT_KINDS[kind as usize]];
        self.commits.with_label_values(&labels).inc();
        self.written_bytes.with_label_values(&labels).inc_by(bytes as f64);
    }

    pub(crate) fn count_rows(&self, table: &str, rows: u64) {
        self.written_rows.with_label_values(&[table]).inc_by(rows as f64);
    }

    pub(crate) fn time_commit(&self, took: Duration) {
        self.commit_seconds.with_label_values::<&str>(&[]).observe(took.as_secs_f64());
    }

    pub(crate) fn count_slowing(&self, table: &str, held: Duration) {
        self.slowed_seconds.with_label_values(&[table]).inc_by(held.as_secs_f64());
    }

    pub(crate) fn count_task(&self, task: &str, result: &str, took: Duration) {
        self.tasks.with_label_values(&[task, result]).inc();
        self.task_seconds.with_label_values(&[task]).observe(took.as_secs_f64());
    }

    pub(crate) fn count_delivery(&self, channel: &str, has_succeeded: bool) {
        self.notices.with_label_values(&[channel, if has_succeeded { "succeeded" } else { "failed" }]).inc();
    }

    pub(crate) fn forget_table(&self, table: &str) {
        drop([&self.slowed_seconds, &self.written_rows].map(|counter| counter.remove_label_values(&[table])));
        for kind in COMMIT_KINDS {
            drop((
                self.commits.remove_label_values(&[table, kind]),
                self.written_bytes.remove_label_values(&[table, kind]),
            ));
        }
    }

    /// Oldest first, of the metrics whose names are wanted.
    pub fn history(&self, is_wanted: &dyn Fn(&str) -> bool) -> Vec<Sample> {
        locked(&self.history).samples(is_wanted)
    }

    pub fn chart(&self, request: &ChartRequest) -> Chart {
        request.draw(&locked(&self.history))
    }
}

impl Services {
    /// In Prometheus's text format.
    pub async fn exposition(&self) -> Result<String> {
        let families = [self.metrics.registry.gather(), self.gauges().await?].concat();
        TextEncoder::new().encode_to_string(&families).map_err(|cause| Error::new(ErrorKind::Internal, cause))
    }

    pub async fn samples(&self) -> Result<Vec<Sample>> {
        let families = [self.metrics.registry.gather(), self.gauges().await?].concat();
        Ok(history::flatten(&families, self.catalog.runtime().now_millis()))
    }

    pub(crate) async fn keep_history(&self) {
        let mut ticks = tokio::time::interval(history::INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if let Ok(samples) = self.samples().await {
                locked(&self.metrics.history).add(self.catalog.runtime().now_millis(), samples);
            }
        }
    }
}
