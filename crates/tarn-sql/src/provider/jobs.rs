//! `sys.jobs`, `sys.job_tables` and `sys.job_log`.

use tarn_ingest::LogLine;
use tarn_service::{Clock, Job, JobStatus, Jobs};
use tarn_table::{Predicate, Result};

use super::Relation;
use super::computed::Columns;
use super::system::{instant, long, named};
use crate::command::{text_column as text, timing};
use crate::parse::shown_sql;

impl Relation {
    pub(super) fn jobs(jobs: Jobs, name: &str) -> Result<Self> {
        let title = format!("sys.{name}");
        match name {
            "jobs" => Self::listed(title, move |filter| statuses(jobs.clone(), filter), describe_jobs),
            "job_tables" => Self::listed(title, move |_| tables(jobs.clone()), describe_tables),
            _ => Self::listed(title, move |filter| lines(jobs.clone(), filter), describe_lines),
        }
    }
}

async fn statuses(jobs: Jobs, filter: Predicate) -> Result<Vec<(Job, JobStatus)>> {
    let mut all = jobs.statuses().await?;
    all.retain(|(job, status)| filter.admits(&[named(0, &job.name), named(1, status.state.name())]));
    Ok(all)
}

fn describe_jobs(rows: &[(Job, JobStatus)]) -> Columns {
    let count = |of: fn(&JobStatus) -> u64| long(rows, |(_, status)| Some(of(status) as i64));
    let list = |names: Vec<&str>| Some(names.join(",")).filter(|list| !list.is_empty());
    let paused = |status: &JobStatus| {
        Vec::from_iter(
            status
                .readings
                .tables
                .iter()
                .filter_map(|(table, reason)| Some(format!("{table} is paused: {}", reason.as_ref()?))),
        )
    };
    vec![
        ("name", text(rows, |(job, _)| Some(&job.name))),
        ("state", text(rows, |(_, status)| Some(status.state.name()))),
        ("phase", text(rows, |(_, status)| status.readings.phase.map(|phase| phase.name()))),
        ("source", text(rows, |(job, _)| job.source.as_ref())),
        ("target", text(rows, |(job, _)| Some(&job.target).filter(|target| !target.is_empty()))),
        (
            "tables",
            text(rows, |(_, status)| list(status.readings.tables.keys().map(String::as_str).collect())),
        ),
        (
            "topics",
            text(rows, |(_, status)| list(status.readings.topics.iter().map(String::as_str).collect())),
        ),
        ("position", text(rows, |(_, status)| status.readings.position.as_ref())),
        ("lag", long(rows, |(_, status)| status.readings.lag)),
        ("lag_unit", text(rows, |(_, status)| status.readings.lag_unit.as_ref())),
        ("applied", count(|status| status.readings.totals.applied)),
        ("quarantined", count(|status| status.readings.totals.quarantined)),
        ("skipped", count(|status| status.readings.totals.skipped)),
        ("zero_dates", count(|status| status.readings.totals.zero_dates)),
        ("restarts", count(|status| status.restarts)),
        ("last_commit", instant(rows, |(_, status)| status.readings.committed_millis)),
        (
            "last_error",
            text(rows, |(_, status)| {
                list(paused(status).iter().take(1).map(String::as_str).collect())
                    .filter(|_| status.readings.phase.is_some())
                    .or(status.last_error.clone())
            }),
        ),
        ("statement", text(rows, |(job, _)| Some(shown_sql(&job.statement)))),
        ("kind", text(rows, |(job, _)| Some(job.kind().name()))),
        ("schedule", text(rows, |(job, _)| timing(job))),
        ("owner", text(rows, |(job, _)| job.owner.user())),
        ("database_name", text(rows, |(job, _)| Some(&job.database))),
        ("time_zone", text(rows, |(job, _)| Some(&job.time_zone))),
    ]
}

async fn tables(jobs: Jobs) -> Result<Vec<(String, String, Option<String>)>> {
    let of_job = |(job, status): (Job, JobStatus)| {
        status.readings.tables.into_iter().map(move |(table, reason)| (job.name.clone(), table, reason))
    };
    Ok(jobs.statuses().await?.into_iter().flat_map(of_job).collect())
}

fn describe_tables(rows: &[(String, String, Option<String>)]) -> Columns {
    vec![
        ("job", text(rows, |(job, ..)| Some(job))),
        ("table_name", text(rows, |(_, table, _)| Some(table))),
        ("paused_because", text(rows, |(.., reason)| reason.as_ref())),
    ]
}

async fn lines(jobs: Jobs, filter: Predicate) -> Result<Vec<(String, LogLine)>> {
    let mut lines = Vec::new();
    for job in jobs.list().await? {
        if filter.admits(&[named(0, &job.name)]) {
            lines.extend(log_of(&jobs, &job).await?.into_iter().map(|line| (job.name.clone(), line)));
        }
    }
    Ok(lines)
}

/// A scheduled job's lines are those of its runs.
async fn log_of(jobs: &Jobs, job: &Job) -> Result<Vec<LogLine>> {
    if job.schedule.is_none() {
        return jobs.log(job).await.map(Into::into);
    }
    let (clock, mut lines) = (Clock::new(&job.time_zone)?, Vec::new());
    for (time, run) in jobs.runs(job).await? {
        lines.extend(run.log.iter().map(|line| {
            LogLine::new(line.time_millis, &line.level, format!("{}: {}", clock.text(time), line.message))
        }));
    }
    lines.sort_by_key(|line| line.time_millis);
    Ok(lines)
}

fn describe_lines(rows: &[(String, LogLine)]) -> Columns {
    vec![
        ("job", text(rows, |(job, _)| Some(job))),
        ("time", instant(rows, |(_, line)| Some(line.time_millis))),
        ("level", text(rows, |(_, line)| Some(&line.level))),
        ("message", text(rows, |(_, line)| Some(&line.message))),
    ]
}
