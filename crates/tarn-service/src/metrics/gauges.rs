//! The metrics that describe how things stand. Only those of jobs need storage, and they are left out if it is slow.

use std::collections::BTreeMap;
use std::time::Duration;

use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, GaugeVec, Opts, Registry};
use tarn_table::{CacheCounts, Health, Result};

use super::register;
use crate::{AlertState, Job, JobStatus, Services};

/// A metric's name, its help, and how to read it off a `T`.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const TABLES: [Gauge<Health>; 11] = [
    ("tarn_table_health_score", "100 if no maintenance is due.", |table| Some(table.score.into())),
    ("tarn_table_snapshots", "Snapshots that the table has.", |table| Some(table.snapshots as f64)),
    ("tarn_table_overdue_snapshots", "Snapshots past their retention.", |table| {
        Some(table.overdue_snapshots as f64)
    }),
    ("tarn_table_manifests", "Manifests of the latest snapshot.", |table| Some(table.manifests as f64)),
    ("tarn_table_files", "Data files of the latest snapshot.", |table| Some(table.files as f64)),
    ("tarn_table_small_files", "Data files that are worth merging.", |table| Some(table.small_files as f64)),
    ("tarn_table_size_bytes", "Data files of the latest snapshot.", |table| Some(table.bytes as f64)),
    ("tarn_table_sorted_runs", "Sorted runs in the bucket that has most.", |table| {
        Some(table.sorted_runs as f64)
    }),
    ("tarn_table_deleted_rows", "Deleted rows that files still hold.", |table| {
        Some(table.deleted_rows as f64)
    }),
    ("tarn_table_unclustered_bytes", "Data files that wait for clustering.", |table| {
        Some(table.unclustered_bytes as f64)
    }),
    ("tarn_table_last_write_timestamp_seconds", "When rows were last written.", |table| {
        Some(table.written_millis? as f64 / 1000.0)
    }),
];

const JOBS: [Gauge<JobStatus>; 10] = [
    ("tarn_job_applied_records_total", "Records that the job has applied.", |job| {
        Some(job.readings.totals.applied as f64)
    }),
    ("tarn_job_quarantined_records_total", "Records that the job has set aside.", |job| {
        Some(job.readings.totals.quarantined as f64)
    }),
    ("tarn_job_skipped_records_total", "Records that the job has skipped.", |job| {
        Some(job.readings.totals.skipped as f64)
    }),
    ("tarn_job_restarts_total", "Restarts after failures.", |job| Some(job.restarts as f64)),
    ("tarn_job_lag_records", "Records of the source that are not yet stored.", |job| lag(job, "records")),
    ("tarn_job_lag_bytes", "Log of the source that is not yet stored.", |job| lag(job, "bytes")),
    ("tarn_job_lag_files", "Files of the source that are not yet stored.", |job| lag(job, "files")),
    ("tarn_job_lag_snapshots", "Snapshots of the source that are not yet stored.", |job| {
        lag(job, "snapshots")
    }),
    ("tarn_job_paused_tables", "Tables that the job has paused.", |job| {
        Some(job.readings.tables.values().flatten().count() as f64)
    }),
    ("tarn_job_last_commit_timestamp_seconds", "When the job last committed.", |job| {
        Some(job.readings.committed_millis? as f64 / 1000.0)
    }),
];

const CACHES: [Gauge<CacheCounts>; 4] = [
    ("tarn_cache_hits_total", "Reads that the cache has answered.", |cache| Some(cache.hits as f64)),
    ("tarn_cache_misses_total", "Reads that the cache could not answer.", |cache| Some(cache.misses as f64)),
    ("tarn_cache_size_bytes", "What the cache holds.", |cache| Some(cache.bytes as f64)),
    ("tarn_cache_capacity_bytes", "What the cache may hold.", |cache| Some(cache.capacity as f64)),
];

fn lag(job: &JobStatus, unit: &str) -> Option<f64> {
    job.readings.lag.filter(|_| job.readings.lag_unit.as_deref() == Some(unit)).map(|lag| lag as f64)
}

/// Where Linux tells it.
fn resident_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(1024.0 * line.split_whitespace().next()?.parse::<f64>().ok()?)
}

struct Scrape(Registry);

impl Scrape {
    fn add<'a, const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        series: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) -> Result<()> {
        let (options, series) = (Opts::new(name, help), series.into_iter());
        if name.ends_with("_total") {
            let counter = register(&self.0, CounterVec::new(options, &labels))?;
            series.for_each(|(labels, value)| counter.with_label_values(&labels).inc_by(value));
        } else {
            let gauge = register(&self.0, GaugeVec::new(options, &labels))?;
            series.for_each(|(labels, value)| gauge.with_label_values(&labels).add(value));
        }
        Ok(())
    }

    fn add_each<T>(&self, gauges: &[Gauge<T>], label: &str, things: &[(&str, &T)]) -> Result<()> {
        gauges.iter().try_for_each(|(name, help, read)| {
            self.add(
                name,
                help,
                [label],
                things.iter().filter_map(|(name, thing)| Some(([*name], read(thing)?))),
            )
        })
    }
}

impl Services {
    pub(super) async fn gauges(&self) -> Result<Vec<MetricFamily>> {
        let scrape = Scrape(Registry::new());
        let jobs = tokio::time::timeout(Duration::from_secs(3), self.jobs.statuses()).await;
        let jobs: Vec<(Job, JobStatus)> = jobs.ok().and_then(Result::ok).unwrap_or_default();
        // Prometheus keeps the label `job` for itself.
        scrape.add_each(
            &JOBS,
            "job_name",
            &Vec::from_iter(jobs.iter().map(|(job, status)| (&*job.name, status))),
        )?;
        let states = jobs.iter().map(|(job, status)| ([&*job.name, status.state.name()], 1.0));
        scrape.add("tarn_job_state", "1 for the state that the job is in.", ["job_name", "state"], states)?;

        let (readings, _) = self.maintenance.readings(None);
        let tables = readings.iter().filter_map(|reading| Some((&*reading.table, reading.health.as_ref()?)));
        scrape.add_each(&TABLES, "table", &Vec::from_iter(tables))?;
        let open = self.maintenance.open_tasks();
        let open = open.iter().map(|((queue, state), count)| ([&**queue, *state], *count as f64));
        scrape.add("tarn_tasks", "Maintenance tasks that have not ended.", ["queue", "state"], open)?;

        let mut firing =
            BTreeMap::from_iter(self.alerts.rules().into_iter().map(|status| (status.rule.name, 0.0)));
        for alert in self.alerts.alerts().into_iter().filter(|alert| alert.state == AlertState::Firing) {
            *firing.entry(alert.rule).or_default() += 1.0;
        }
        scrape.add(
            "tarn_alerts_firing",
            "Alerts that are firing.",
            ["rule"],
            firing.iter().map(|(rule, count)| ([&**rule], *count)),
        )?;

        let (memory, disk) = (self.catalog.runtime().cache_counts(), self.catalog.disk_cache_counts());
        scrape.add_each(&CACHES, "cache", &[("memory", &memory), ("disk", &disk)])?;
        let activities = self.catalog.service()?.activities();
        let queries = activities.iter().map(|activity| {
            ([if activity.state == tarn_catalog::ActivityState::Queued { "queued" } else { "running" }], 1.0)
        });
        let none = [(["queued"], 0.0), (["running"], 0.0)];
        scrape.add(
            "tarn_statements",
            "Statements and loads that have not ended.",
            ["state"],
            queries.chain(none),
        )?;
        scrape.add(
            "process_resident_memory_bytes",
            "Resident memory.",
            [],
            resident_bytes().map(|bytes| ([], bytes)),
        )?;
        scrape.add(
            "process_start_time_seconds",
            "When the server started.",
            [],
            [([], self.started_millis as f64 / 1000.0)],
        )?;
        Ok(scrape.0.gather())
    }
}
