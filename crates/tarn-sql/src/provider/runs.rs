//! `sys.job_runs` and `sys.lineage`.

use std::collections::BTreeSet;

use tarn_service::{Clock, Job, JobKind, JobStatus, Jobs, Run};
use tarn_table::{Predicate, Result};

use super::Relation;
use super::computed::Columns;
use super::system::{instant, long, named};
use crate::command::text_column as text;

struct Listed {
    job: String,
    logical_millis: i64,
    /// In the job's zone.
    logical_date: String,
    run: Run,
}

/// The kind and the name of what is upstream, and then of what is downstream.
type Edge = [String; 4];

impl Relation {
    pub(super) fn job_runs(jobs: Jobs) -> Result<Self> {
        Self::listed("sys.job_runs".into(), move |filter| runs(jobs.clone(), filter), describe_runs)
    }

    pub(super) fn lineage(jobs: Jobs) -> Result<Self> {
        let describe = |rows: &[Edge]| {
            let names =
                ["upstream_kind", "upstream", "downstream_kind", "downstream"].into_iter().enumerate();
            names.map(|(part, name)| (name, text(rows, |edge| Some(&edge[part])))).collect()
        };
        Self::listed("sys.lineage".into(), move |_| lineage(jobs.clone()), describe)
    }
}

async fn runs(jobs: Jobs, filter: Predicate) -> Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for job in jobs.list().await? {
        if job.kind() == JobKind::Scheduled && filter.admits(&[named(0, &job.name)]) {
            let clock = Clock::new(&job.time_zone)?;
            for (logical_millis, run) in jobs.runs(&job).await? {
                listed.push(Listed {
                    job: job.name.clone(),
                    logical_date: clock.fill("${logical_date}", logical_millis)?,
                    logical_millis,
                    run,
                });
            }
        }
    }
    Ok(listed)
}

fn describe_runs(rows: &[Listed]) -> Columns {
    vec![
        ("job", text(rows, |row| Some(&row.job))),
        ("logical_time", instant(rows, |row| Some(row.logical_millis))),
        ("logical_date", text(rows, |row| Some(&row.logical_date))),
        ("state", text(rows, |row| Some(row.run.state.name()))),
        ("waiting_for", text(rows, |row| row.run.waiting_for.as_ref())),
        ("attempts", long(rows, |row| Some(row.run.attempts.into()))),
        ("reruns", long(rows, |row| Some(row.run.reruns.into()))),
        ("steps_done", long(rows, |row| Some(row.run.steps as i64))),
        ("started", instant(rows, |row| row.run.started_millis)),
        ("ended", instant(rows, |row| row.run.ended_millis)),
        ("error", text(rows, |row| row.run.error.as_ref())),
    ]
}

async fn lineage(jobs: Jobs) -> Result<Vec<Edge>> {
    let edges = jobs.statuses().await?.into_iter().flat_map(|(job, status)| edges(&job, &status));
    Ok(edges.collect::<BTreeSet<_>>().into_iter().collect())
}

fn edges(job: &Job, status: &JobStatus) -> Vec<Edge> {
    let mut upstream = Vec::from_iter(job.reads.iter().map(|(name, kind)| (kind.as_str(), name)));
    upstream
        .extend(job.source.iter().filter(|name| !job.reads.contains_key(*name)).map(|name| ("source", name)));
    for schedule in job.schedule.iter() {
        upstream.extend(
            schedule
                .after
                .iter()
                .map(|name| ("job", name))
                .chain(schedule.partitions.iter().map(|partition| ("table", &partition.table))),
        );
    }
    // The target of a whole database's job has no dot, and its tables are known only once it runs.
    let target = Some(&job.target).filter(|target| target.contains('.') && job.schedule.is_none());
    let written = job.writes.iter().chain(target).chain(status.readings.tables.keys());
    let into = upstream.into_iter().map(|(kind, name)| [kind, name, "job", &job.name]);
    into.chain(written.map(|table| ["job", &job.name, "table", table]))
        .map(|edge| edge.map(Into::into))
        .collect()
}
