//! `CALL sys.explain_key`: each retained write of a key, and what became of it.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch, TimestampMillisecondArray};
use futures::TryStreamExt;
use tarn_service::Jobs;
use tarn_table::{Error, KeyVersion, Progress, Result, Snapshot, Table};

use super::{Arguments, longs, partition_filter};
use crate::Session;
use crate::command::text_column as text;
use crate::reconcile::as_object;

struct Line<'a> {
    /// From 1. `None` for the present row.
    number: Option<usize>,
    version: Option<&'a KeyVersion>,
    values: Option<String>,
    won: Option<bool>,
    reason: &'a str,
}

impl Line<'_> {
    fn snapshot(&self) -> Option<&Snapshot> {
        self.version?.snapshot.as_ref()
    }
}

/// `a=1,b=x`, a JSON object, or the value of a key of one column.
fn key_values(table: &Table, given: &str) -> Result<Vec<(String, Option<String>)>> {
    let pair = |pair: &str| {
        pair.split_once('=')
            .filter(|(name, _)| table.column(name.trim()).is_ok())
            .map(|(name, value)| (name.trim().to_owned(), Some(value.trim().trim_matches('\'').to_owned())))
    };
    let spelt = |(name, value): (String, serde_json::Value)| {
        (name, Some(value.as_str().map_or(value.to_string(), Into::into)))
    };
    let object = serde_json::from_str::<serde_json::Map<_, _>>(given)
        .ok()
        .map(|object| object.into_iter().map(spelt).collect());
    let only = if let [column] = &table.schema().primary_keys[..] {
        Some(vec![(column.clone(), Some(given.to_owned()))])
    } else {
        None
    };
    object.or_else(|| given.split(',').map(pair).collect()).or(only).ok_or_else(|| {
        let example =
            Vec::from_iter(table.schema().primary_keys.iter().map(|column| format!("{column}=...")))
                .join(",");
        Error::invalid(format!("'{given}' is not a key of {}", table.name()))
            .with_help(format!("write key => '{example}', or a JSON object"))
    })
}

pub(super) async fn explain(
    session: &Session,
    table: &Table,
    mut arguments: Arguments,
) -> Result<RecordBatch> {
    if table.schema().primary_keys.is_empty() {
        return Err(Error::invalid(format!("{} has no primary key", table.name())));
    }
    let key = partition_filter(table, &key_values(table, &arguments.required("key")?)?, &session.zone)?;
    let (versions, jobs) = (table.key_versions(&key).await?, Jobs::new(&session.catalog).list().await?);
    let labelled =
        |rows: &RecordBatch| crate::query::rename(rows, &session.zone.label_columns(rows.schema_ref()));
    let mut lines = Vec::new();
    for (number, version) in (1..).zip(&versions) {
        let line = |values, won, reason| Line {
            number: Some(number),
            version: Some(version),
            values,
            won: Some(won),
            reason,
        };
        for verdict in &version.verdicts {
            lines.push(line(
                Some(as_object(&labelled(&version.row.project(&verdict.columns)?)?, 0)?),
                verdict.won,
                &verdict.reason,
            ));
        }
        lines.extend(
            version
                .verdicts
                .is_empty()
                .then(|| line(None, false, "it has no value, or no event time, for any column")),
        );
    }
    let present: Vec<RecordBatch> = table.scan().filter(key).stream().await?.try_collect().await?;
    let values = present.first().map(|row| as_object(&labelled(row)?, 0)).transpose()?;
    let reason = if values.is_some() { "this is the row now" } else { "there is no such row now" };
    lines.push(Line { number: None, version: None, values, won: None, reason });
    let job_of = |snapshot: &Snapshot| {
        jobs.iter()
            .find(|job| snapshot.commit_user.starts_with(&Progress::signature(&job.id)))
            .map(|job| &job.name)
    };
    let times = lines
        .iter()
        .map(|line| line.snapshot().map(|snapshot| session.zone.wall_clock(snapshot.time_millis)));
    Ok(RecordBatch::try_from_iter([
        ("version", longs(lines.iter().map(|line| line.number.map(|number| number as i64)))),
        ("snapshot_id", longs(lines.iter().map(|line| line.snapshot().map(|snapshot| snapshot.id.0)))),
        ("commit_time", Arc::new(TimestampMillisecondArray::from_iter(times))),
        ("job", text(&lines, |line| line.snapshot().and_then(job_of))),
        ("kind", text(&lines, |line| line.version.map(|version| version.kind.name()))),
        ("values", text(&lines, |line| line.values.as_ref())),
        ("won", Arc::new(BooleanArray::from_iter(lines.iter().map(|line| line.won)))),
        ("why", text(&lines, |line| Some(line.reason))),
    ])?)
}
