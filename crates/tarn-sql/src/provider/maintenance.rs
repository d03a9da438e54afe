//! `sys.table_health`, `sys.table_status` and `sys.tasks`.

use std::future::ready;

use tarn_catalog::{Catalog, TableName};
use tarn_service::{Services, TableHealth, TableStatus, Task};
use tarn_table::{Health, Result};

use super::Relation;
use super::computed::Columns;
use super::system::{double, flag, instant, long};
use super::warehouse::each_table;
use crate::Session;
use crate::command::text_column as text;

impl Relation {
    pub(super) fn table_health(session: &Session) -> Result<Self> {
        let service = session.maintenance().cloned();
        let survey = move |catalog: Catalog, name| {
            let service = service.clone();
            async move { Ok(vec![TableHealth::of(&catalog, service.as_deref(), name).await]) }
        };
        each_table(&session.catalog, "table_health", survey, health)
    }

    pub(super) fn table_status(services: &Services, viewer: &Catalog) -> Result<Self> {
        let (service, viewer) = (services.maintenance.clone(), viewer.clone());
        Self::listed("sys.table_status".into(), move |_| ready(Ok(service.statuses(&viewer))), statuses)
    }

    pub(super) fn tasks(services: &Services) -> Result<Self> {
        let service = services.maintenance.clone();
        Self::listed("sys.tasks".into(), move |_| ready(Ok(service.tasks())), tasks)
    }
}

fn health(rows: &[(TableName, TableHealth)]) -> Columns {
    fn surveyed((_, table): &(TableName, TableHealth)) -> Option<&Health> {
        table.survey.as_ref().ok().map(|(health, _)| health)
    }
    let count = |of: fn(&Health) -> u64| long(rows, |row| Some(of(surveyed(row)?) as i64));
    let due = |health: &Health| {
        let kinds =
            std::collections::BTreeSet::from_iter(health.chores.iter().map(|chore| chore.kind.name()));
        Some(Vec::from_iter(kinds).join(",")).filter(|list| !list.is_empty())
    };
    vec![
        ("score", count(|health| health.score.into())),
        ("policy", text(rows, |(_, table)| Some(table.survey.as_ref().ok()?.1.name()))),
        ("due", text(rows, |row| due(surveyed(row)?))),
        ("sorted_runs", count(|health| health.sorted_runs as u64)),
        ("buckets", count(|health| health.buckets as u64)),
        ("files", count(|health| health.files as u64)),
        ("small_files", count(|health| health.small_files as u64)),
        ("bytes", count(|health| health.bytes)),
        ("unclustered_bytes", count(|health| health.unclustered_bytes)),
        ("stored_rows", count(|health| health.rows)),
        ("deleted_rows", count(|health| health.deleted_rows)),
        ("manifests", count(|health| health.manifests as u64)),
        ("snapshots", count(|health| health.snapshots as u64)),
        ("overdue_snapshots", count(|health| health.overdue_snapshots as u64)),
        ("snapshot_id", long(rows, |row| surveyed(row)?.snapshot_id)),
        ("last_write", instant(rows, |row| surveyed(row)?.written_millis)),
        ("written_outside", flag(rows, |row| surveyed(row).is_some_and(|health| health.is_written_outside))),
        ("recent_scans", double(rows, |(_, table)| table.scans.map(f64::round))),
        ("problem", text(rows, |(_, table)| Some(table.survey.as_ref().err()?.message()))),
    ]
}

fn statuses(rows: &[TableStatus]) -> Columns {
    let count = |of: fn(&Health) -> u64| long(rows, |table| Some(of(table.health.as_ref()?) as i64));
    let state = |table: &TableStatus| match &table.health {
        _ if table.problem.is_some() => "failing",
        Some(health) if health.score < 50 => "behind",
        Some(_) => "healthy",
        None => "unknown",
    };
    vec![
        ("name", text(rows, |table| Some(table.name.to_string()))),
        ("state", text(rows, |table| Some(state(table)))),
        ("score", count(|health| health.score.into())),
        ("maintained", flag(rows, |table| table.is_maintained)),
        ("sorted_runs", count(|health| health.sorted_runs as u64)),
        ("files", count(|health| health.files as u64)),
        ("small_files", count(|health| health.small_files as u64)),
        ("bytes", count(|health| health.bytes)),
        ("stored_rows", count(|health| health.rows)),
        ("snapshots", count(|health| health.snapshots as u64)),
        ("last_write", instant(rows, |table| table.health.as_ref()?.written_millis)),
        ("comment", text(rows, |table| table.comment.as_ref())),
        ("problem", text(rows, |table| table.problem.as_ref())),
    ]
}

fn tasks(rows: &[Task]) -> Columns {
    vec![
        ("id", long(rows, |task| Some(task.id))),
        ("database_name", text(rows, |task| Some(&task.database))),
        ("table_name", text(rows, |task| Some(&task.table))),
        ("task", text(rows, |task| Some(task.kind.name()))),
        ("state", text(rows, |task| Some(task.state.name()))),
        ("queue", text(rows, |task| Some(&task.queue))),
        ("reason", text(rows, |task| Some(&task.reason))),
        ("waiting", text(rows, |task| task.waiting.as_ref())),
        ("attempts", long(rows, |task| Some(task.attempts.into()))),
        ("created", instant(rows, |task| Some(task.created_millis))),
        ("started", instant(rows, |task| task.started_millis)),
        ("ended", instant(rows, |task| task.ended_millis)),
        ("duration_millis", long(rows, |task| Some(task.ended_millis? - task.started_millis?))),
        ("next_attempt", instant(rows, |task| task.retry_millis)),
        ("bytes_read", long(rows, |task| Some(task.bytes_read as i64))),
        ("bytes_written", long(rows, |task| Some(task.bytes_written as i64))),
        ("snapshot_id", long(rows, |task| task.snapshot_id)),
        ("error", text(rows, |task| task.error.as_ref())),
        ("log", text(rows, |task| Some(task.log.join("\n")))),
    ]
}
