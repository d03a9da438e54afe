//! The rules that every server has. Those of tables read the table service's last surveys, and cost no request.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use tarn_catalog::Catalog;
use tarn_ingest::{Exposure, Phase};
use tarn_table::{Error, ErrorKind, Result};

use super::growth::{Growth, Growths};
use super::rule::Verdict;
use super::{Alerts, Finding, Labels, Rule};
use crate::maintenance::{Pressure, Reading};
use crate::{Job, JobState, JobStatus, Jobs, Maintenance, Planner, locked};

/// So many times past its threshold, a backlog fires without the hold.
const DIRE: f64 = 5.0;
const QUARANTINE_WINDOW_MILLIS: i64 = 15 * 60_000;
const RESTART_WINDOW_MILLIS: i64 = 2 * 60_000;
const LONGEST_PROBE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
enum Check {
    Snapshots,
    Backlog(Pressure, &'static str),
    Stale,
    Maintenance,
    Job,
    Quarantine,
    Source(Exposure),
    Alerting,
}

pub(super) struct BuiltIn {
    name: &'static str,
    check: Check,
    pub(super) threshold: Option<f64>,
    hold_minutes: i64,
    pub(super) labels: &'static [&'static str],
    pub(super) description: &'static str,
}

const fn rule(
    name: &'static str,
    check: Check,
    threshold: Option<f64>,
    hold_minutes: i64,
    description: &'static str,
) -> BuiltIn {
    let labels: &[&str] = match check {
        Check::Job | Check::Quarantine | Check::Source(_) => &["job"],
        Check::Alerting => &["part"],
        _ => &["table"],
    };
    BuiltIn { name, check, threshold, hold_minutes, labels, description }
}

static ALL: [BuiltIn; 11] = [
    rule("snapshots", Check::Snapshots, Some(100_000.0), 5, "a table has more snapshots than the threshold"),
    rule(
        "expiry_backlog",
        Check::Backlog(Pressure::OverdueSnapshots, "snapshots past their retention"),
        Some(1000.0),
        5,
        "more snapshots than the threshold are past their retention",
    ),
    rule(
        "small_files",
        Check::Backlog(Pressure::ExcessFiles, "small files too many"),
        Some(1000.0),
        5,
        "a table has more small files to merge than the threshold",
    ),
    rule(
        "compaction_backlog",
        Check::Backlog(Pressure::SortedRuns, "sorted runs in one bucket"),
        Some(100.0),
        5,
        "a bucket has more sorted runs than the threshold",
    ),
    rule("stale_table", Check::Stale, None, 0, "a table has not been written for its 'tarn.stale-after'"),
    rule(
        "failing_maintenance",
        Check::Maintenance,
        None,
        5,
        "a table cannot be surveyed, or a task of it keeps failing",
    ),
    rule("failing_job", Check::Job, None, 1, "a job has failed, keeps restarting, or has paused a table"),
    rule(
        "growing_quarantine",
        Check::Quarantine,
        Some(0.0),
        0,
        "a job has set more records aside than the threshold, with less than 15 minutes between them",
    ),
    rule(
        "kafka_retention",
        Check::Source(Exposure::Retention),
        Some(0.5),
        2,
        "a job's oldest unread message has used more of its topic's retention than the threshold",
    ),
    rule(
        "replication_slot",
        Check::Source(Exposure::Slot),
        Some(1073741824.0),
        5,
        "PostgreSQL keeps more bytes of log for a job than the threshold",
    ),
    rule(
        "failing_alerting",
        Check::Alerting,
        None,
        5,
        "a rule cannot be checked, or a channel cannot be reached",
    ),
];

pub(super) fn find(rule: &Rule) -> Option<&'static BuiltIn> {
    ALL.iter().find(|built_in| built_in.name == rule.name && rule.query.is_none())
}

pub(super) fn defaults() -> impl Iterator<Item = Rule> {
    ALL.iter().map(|built_in| Rule {
        name: built_in.name.into(),
        threshold: built_in.threshold,
        every_millis: if matches!(built_in.check, Check::Source(_)) { 60_000 } else { 10_000 },
        hold_millis: built_in.hold_minutes * 60_000,
        severity: if matches!(built_in.check, Check::Job | Check::Source(_)) {
            "critical"
        } else {
            "warning"
        }
        .into(),
        ..Rule::default()
    })
}

/// What a check says of one table or job.
enum Seen {
    Fine,
    Unknown,
    Bad { value: Option<f64>, message: String, is_dire: bool },
}

fn bad(message: String) -> Seen {
    Seen::Bad { value: None, message, is_dire: false }
}

fn over(value: f64, threshold: f64, message: String) -> Seen {
    if value > threshold {
        Seen::Bad { value: Some(value), message, is_dire: threshold > 0.0 && value >= DIRE * threshold }
    } else {
        Seen::Fine
    }
}

pub(crate) struct BuiltIns {
    catalog: Catalog,
    maintenance: Arc<Maintenance>,
    planner: Arc<dyn Planner>,
    started_millis: i64,
    quarantines: Mutex<Growths>,
    restarts: Mutex<Growths>,
}

impl BuiltIns {
    pub(crate) fn new(catalog: &Catalog, maintenance: Arc<Maintenance>, planner: Arc<dyn Planner>) -> Self {
        let started_millis = catalog.runtime().now_millis();
        Self {
            catalog: catalog.clone(),
            maintenance,
            planner,
            started_millis,
            quarantines: Mutex::default(),
            restarts: Mutex::default(),
        }
    }

    pub(super) async fn check(&self, rule: &Rule, alerts: &Alerts) -> Result<Verdict> {
        let built_in =
            find(rule).ok_or_else(|| Error::unsupported("this release has no such built-in rule"))?;
        let (threshold, now_millis, mut verdict) =
            (rule.threshold.unwrap_or(0.0), self.catalog.runtime().now_millis(), Verdict::default());
        let jobs = async || Jobs::new(&self.catalog).statuses().await;
        let seen = match built_in.check {
            Check::Job => self.failing_jobs(jobs().await?, now_millis),
            Check::Quarantine => self.quarantines(jobs().await?, threshold, now_millis),
            Check::Source(exposure) => {
                self.sources(jobs().await?, exposure, threshold, &mut verdict.error).await
            }
            Check::Alerting => failing_parts(alerts),
            check => {
                let (readings, is_complete) = self
                    .maintenance
                    .readings(if let Check::Backlog(pressure, _) = check { Some(pressure) } else { None });
                verdict.is_partial = !is_complete;
                readings
                    .iter()
                    .map(|reading| (reading.table.clone(), table(check, reading, threshold)))
                    .collect()
            }
        };
        for (name, seen) in seen {
            let labels = Labels::from([(built_in.labels[0].into(), name)]);
            match seen {
                Seen::Fine => {}
                Seen::Unknown => verdict.undecided.push(labels),
                Seen::Bad { value, message, is_dire } => {
                    verdict.findings.push(Finding { labels, value, message: Some(message), is_dire })
                }
            }
        }
        Ok(verdict)
    }

    fn failing_jobs(&self, jobs: Vec<(Job, JobStatus)>, now_millis: i64) -> Vec<(String, Seen)> {
        let mut restarts = locked(&self.restarts);
        Growth::follow(&mut restarts, &jobs, |status| status.restarts, RESTART_WINDOW_MILLIS, now_millis);
        let see = |(job, status): (Job, JobStatus)| {
            let (name, cause) = (&job.name, status.last_error.as_deref().unwrap_or_default());
            let paused =
                status.readings.tables.iter().find_map(|(table, reason)| Some((table, reason.as_ref()?)));
            // Between two failures it may be running.
            let is_looping = restarts.as_ref().is_some_and(|restarts| restarts[&job.id].added() >= 3);
            let lasting = |message| Seen::Bad { value: None, message, is_dire: true };
            let seen = match (status.state, paused) {
                (JobState::Pending, _) => Seen::Unknown,
                (JobState::Stopped | JobState::Finished, _) => Seen::Fine,
                (JobState::Failed, _) => lasting(format!("job {name} has failed: {cause}")),
                (state, _) if state == JobState::Retrying || is_looping => {
                    bad(format!("job {name} keeps restarting: {cause}"))
                }
                (_, Some((table, reason))) => lasting(format!("job {name} has paused {table}: {reason}")),
                _ if status.readings.phase.is_none() => Seen::Unknown,
                _ => Seen::Fine,
            };
            (job.name, seen)
        };
        jobs.into_iter().map(see).collect()
    }

    fn quarantines(
        &self,
        jobs: Vec<(Job, JobStatus)>,
        threshold: f64,
        now_millis: i64,
    ) -> Vec<(String, Seen)> {
        let mut kept = locked(&self.quarantines);
        Growth::follow(
            &mut kept,
            &jobs,
            |status| status.readings.totals.quarantined,
            QUARANTINE_WINDOW_MILLIS,
            now_millis,
        );
        let see = |(job, status): (Job, JobStatus)| {
            let (count, added) =
                (status.readings.totals.quarantined, kept.as_ref().map_or(0, |kept| kept[&job.id].added()));
            let seen = match over(
                added as f64,
                threshold,
                format!("job {} has set {added} more records aside", job.name),
            ) {
                // What grew before a restart is not known.
                Seen::Fine if count > 0 && now_millis - self.started_millis < QUARANTINE_WINDOW_MILLIS => {
                    Seen::Unknown
                }
                seen => seen,
            };
            (job.name, seen)
        };
        jobs.into_iter().map(see).collect()
    }

    async fn sources(
        &self,
        jobs: Vec<(Job, JobStatus)>,
        exposure: Exposure,
        threshold: f64,
        error: &mut Option<String>,
    ) -> Vec<(String, Seen)> {
        let deadline = tokio::time::Instant::now() + 2 * LONGEST_PROBE;
        let probe = |(job, status): (Job, JobStatus)| async move {
            let measure = async {
                let is_live = status.readings.phase == Some(Phase::Live);
                if status.state == JobState::Finished || is_live && exposure == Exposure::Retention {
                    return Ok(None);
                }
                let Some(source) = self.planner.source(&job).await? else { return Ok(None) };
                exposure
                    .measure(
                        &source,
                        (&job.name, &job.id),
                        status.readings.position.as_deref(),
                        self.catalog.runtime().now_millis(),
                    )
                    .await
            };
            let measured =
                tokio::time::timeout_at(deadline.min(tokio::time::Instant::now() + LONGEST_PROBE), measure)
                    .await;
            (
                job.name,
                measured
                    .unwrap_or_else(|_| Err(Error::new(ErrorKind::Storage, "its source does not answer"))),
            )
        };
        let probes = Vec::from_iter(jobs.into_iter().map(probe));
        let measured: Vec<_> = stream::iter(probes).buffer_unordered(8).collect().await;
        let see = |(name, measured): (String, Result<Option<f64>>)| {
            let seen = match measured {
                Ok(None) => Seen::Fine,
                Ok(Some(bytes)) if exposure == Exposure::Slot => over(
                    bytes,
                    threshold,
                    format!("PostgreSQL keeps {:.0} MB of log for job {name}", bytes / f64::from(1 << 20)),
                ),
                Ok(Some(share)) => over(
                    share,
                    threshold,
                    format!("job {name} is behind by {:.0}% of its topic's retention", 100.0 * share),
                ),
                Err(cause) => {
                    *error = Some(format!("job {name}: {}", cause.message()));
                    Seen::Unknown
                }
            };
            (name, seen)
        };
        measured.into_iter().map(see).collect()
    }
}

fn table(check: Check, reading: &Reading, threshold: f64) -> Seen {
    let name = &reading.table;
    match (check, &reading.health) {
        (Check::Maintenance, _) => {
            reading.failure.as_ref().map_or(Seen::Fine, |cause| bad(format!("{name}: {cause}")))
        }
        (_, None) => Seen::Unknown,
        (Check::Snapshots, Some(health)) => {
            over(health.snapshots as f64, threshold, format!("{name} has {} snapshots", health.snapshots))
        }
        (Check::Backlog(pressure, what), _) => {
            let peak = reading.peaks[pressure as usize];
            over(peak, threshold, format!("{name} has {peak} {what}"))
        }
        _ => match reading.silence_millis {
            Some((millis, limit)) => {
                let seconds = millis as f64 / 1000.0;
                over(
                    seconds,
                    limit as f64 / 1000.0,
                    format!("{name} has not been written for {seconds:.0} s"),
                )
            }
            None => Seen::Fine,
        },
    }
}

fn failing_parts(alerts: &Alerts) -> Vec<(String, Seen)> {
    let rules = alerts
        .rules()
        .into_iter()
        .filter_map(|status| Some((format!("rule {}", status.rule.name), status.error?)));
    let channels = alerts
        .channels()
        .into_iter()
        .filter_map(|status| Some((format!("channel {}", status.channel.name), status.error?)));
    rules.chain(channels).map(|(part, cause)| (part.clone(), bad(format!("{part} fails: {cause}")))).collect()
}
