//! A table of the warehouse as a source: its rows, and then the changes of its snapshots.
//!
//! The position is a snapshot, and a commit holds whole snapshots. A consumer keeps the stored position from expiring,
//! since old rows are looked up there.

mod changes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tarn_catalog::{Source, TableName};
use tarn_table::{Error, ErrorKind, Field, Mark, Moment, Result, SnapshotId, Table, TypeKind};

use super::Options;
use crate::decode::message::{Origin, Payload};
use crate::stream::{Lag, Pipeline};
use crate::{Format, Phase, Start};
use changes::{Part, ROW_KIND};

pub(super) const CONNECTOR: &str = "paimon";
/// A consumer is moved at most this often.
const KEEP_INTERVAL: Duration = Duration::from_secs(2);

/// `hints` say where to start. As an audit log, each change is a new row, with its kind in front.
pub fn lake_source(table: &Table, hints: BTreeMap<String, String>, as_audit_log: bool) -> Source {
    let (mut source, schema) = (Source::default(), table.schema());
    source.columns.extend(as_audit_log.then(|| Field::new(0, ROW_KIND, TypeKind::STRING.nullable())));
    source.columns.extend(schema.fields.iter().cloned());
    source.primary_key.clone_from(&schema.primary_keys);
    source.options = hints;
    let own = [
        ("connector", CONNECTOR),
        ("table", table.name()),
        ("audit-log", if as_audit_log { "true" } else { "false" }),
    ];
    source.options.extend(own.map(|(key, value)| (key.into(), value.into())));
    source
}

pub(crate) fn is_lake(source: &Source) -> bool {
    source.options.get("connector").is_some_and(|name| name == CONNECTOR)
}

/// The consumer by which a job keeps the snapshots that it has yet to read.
pub fn reader_name(job_id: &str) -> String {
    format!("tarn-reader-{job_id}")
}

pub(crate) struct Lake {
    table: TableName,
    begin: Begin,
    /// Paimon's own, which says what is read next.
    consumer: Option<String>,
    starts_at_consumer: bool,
    is_audit_log: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Begin {
    Copy,
    Latest,
    /// The first whose changes are read.
    Snapshot(i64),
    Time(i64),
}

#[derive(Serialize, Deserialize)]
struct Details {
    /// The last that has been applied.
    mark: Mark,
    /// The job began with all the table's rows, so a new copy gives what it would have given.
    has_all_rows: bool,
}

impl Lake {
    pub(super) fn read(options: &mut Options, reset_to: Option<&Start>) -> Result<Self> {
        let (snapshot, time) =
            (options.number("scan.snapshot-id")?, options.number("scan.timestamp-millis")?);
        let named = snapshot.map(Begin::Snapshot).or(time.map(Begin::Time));
        let modes = [
            ("default", named.or(Some(Begin::Copy))),
            ("latest-full", Some(Begin::Copy)),
            ("latest", Some(Begin::Latest)),
            ("from-snapshot", snapshot.map(Begin::Snapshot)),
            ("from-timestamp", time.map(Begin::Time)),
        ];
        let own = options.choice("scan.mode", &modes)?.unwrap_or(modes[0].1);
        let own = own.ok_or_else(|| {
            Error::invalid("that 'scan.mode' needs 'scan.snapshot-id' or 'scan.timestamp-millis'")
        })?;
        let begin = match reset_to {
            None => own,
            Some(Start::Earliest) => Begin::Copy,
            Some(Start::Latest) => Begin::Latest,
            Some(Start::Time(millis)) => Begin::Time(*millis),
            Some(Start::Position(text)) => {
                Begin::Snapshot(text.parse().ok().filter(|id| *id > 0).ok_or_else(|| {
                    Error::invalid(format!("'{text}' is no position in a table"))
                        .with_help("give the id of the next snapshot to read")
                })?)
            }
        };
        Ok(Self {
            table: TableName::parse(&options.required("table")?, "")?,
            begin,
            consumer: options.text("consumer-id"),
            starts_at_consumer: reset_to.is_none(),
            is_audit_log: options.choice("audit-log", &[("true", true), ("false", false)])? == Some(true),
        })
    }

    pub(super) fn has_changes(&self, source: &Source) -> bool {
        !self.is_audit_log && !source.primary_key.is_empty()
    }

    /// The next snapshot to read.
    pub(super) fn position(details: &serde_json::Value) -> Option<String> {
        Some(Details::deserialize(details).ok()?.mark.snapshot().next().to_string())
    }

    pub(super) async fn run(&self, pipeline: &mut Pipeline<'_>) -> Result<()> {
        let table = self.open(pipeline).await?;
        let mut details = match pipeline.details::<Details>(None)? {
            Some(details) => details,
            None => self.start(&table, pipeline).await?,
        };
        let pause = pipeline.commit_interval().clamp(Duration::from_millis(50), Duration::from_secs(10)) / 4;
        let (mut kept, mut checked) = (None, Instant::now());
        loop {
            if !pipeline.is_dirty()
                && kept.as_ref().is_none_or(|(mark, at): &(Mark, Instant)| {
                    *mark != details.mark && at.elapsed() >= KEEP_INTERVAL
                })
            {
                self.keep(&table, &details.mark, &pipeline.feed.id).await?;
                kept = Some((details.mark.clone(), Instant::now()));
            }
            let newest = table.newest_mark().await?;
            if newest != details.mark || checked.elapsed() >= KEEP_INTERVAL {
                // It may have been altered, renamed or dropped.
                checked = self.open(pipeline).await.map(|_| Instant::now())?;
            }
            let lag = newest.snapshot().0 - details.mark.snapshot().0;
            pipeline
                .monitor
                .report(if lag > 10 { Phase::CatchingUp } else { Phase::Live }, Some(Lag::Snapshots(lag)));
            if newest == details.mark {
                pipeline.wait(pause, std::future::pending::<()>()).await;
            } else {
                details.mark = self.advance(&table, &details, pipeline).await?;
                pipeline.set_details(None, &details);
            }
            pipeline.checkpoint().await?;
        }
    }

    /// Ends the run as cancelled if the columns are not those that it was planned with.
    async fn open(&self, pipeline: &Pipeline<'_>) -> Result<Table> {
        let table = pipeline.catalog.table(&self.table).await?;
        if table.schema().fields != pipeline.feed.source.columns[usize::from(self.is_audit_log)..] {
            return Err(Error::new(ErrorKind::Cancelled, format!("{} was altered", self.table)));
        }
        Ok(table)
    }

    async fn keep(&self, table: &Table, stored: &Mark, job_id: &str) -> Result<()> {
        let Some(moment) = table.moment(stored).await? else { return Ok(()) };
        moment.keep_for(&reader_name(job_id)).await?;
        match &self.consumer {
            Some(name) => table.reset_consumer(name, Some(stored.snapshot().next())).await,
            None => Ok(()),
        }
    }

    async fn start(&self, table: &Table, pipeline: &mut Pipeline<'_>) -> Result<Details> {
        let consumers = if self.starts_at_consumer && self.consumer.is_some() {
            table.consumers().await?
        } else {
            Vec::new()
        };
        let handed_over = consumers.into_iter().find(|(name, _)| Some(name) == self.consumer.as_ref());
        let begin = handed_over.map_or(self.begin, |(_, next)| Begin::Snapshot(next.0));
        let moment = match begin {
            Begin::Copy => Some(self.copy(table, pipeline.feed.requests.resets > 0, pipeline).await?),
            Begin::Latest => Some(table.now().await?),
            Begin::Time(millis) => table.moment_before(millis).await?,
            Begin::Snapshot(first) => table.moment_at(SnapshotId(first - 1)).await?,
        };
        let moment = moment.ok_or_else(|| {
            Error::invalid(format!(
                "{} does not have the snapshot just before the job's start, which holds the old rows",
                self.table
            ))
            .with_help(format!("run RESET JOB {} TO EARLIEST, or to a later POSITION", pipeline.feed.name))
        })?;
        moment.keep_for(&reader_name(&pipeline.feed.id)).await?;
        let details = Details { mark: moment.mark(), has_all_rows: begin == Begin::Copy };
        pipeline.set_details(None, &details);
        pipeline.commit().await.map(|()| details)
    }

    /// Pushes all the table's rows. A repeat replaces the job's earlier ones, if it may.
    async fn copy(&self, table: &Table, is_repeat: bool, pipeline: &mut Pipeline<'_>) -> Result<Moment> {
        pipeline.monitor.report(Phase::Copying, None);
        if is_repeat {
            pipeline.check_repeatable("")?;
            match pipeline.may_replace("") {
                true => pipeline.replace_rows("").await?,
                false => pipeline.monitor.log(
                    "warning",
                    format!(
                        "Rows that {} no longer has stay, since the job may not empty its table",
                        self.table
                    ),
                ),
            }
        }
        let (now, empty) =
            (table.now().await?, table.moment(&Mark::default()).await?.expect("it never expires"));
        self.push(table, &empty, &now, false, pipeline).await.map(|()| now)
    }

    /// Pushes the next changes, and returns how far they reach.
    async fn advance(&self, table: &Table, details: &Details, pipeline: &mut Pipeline<'_>) -> Result<Mark> {
        let wants_each = self.is_audit_log || pipeline.target().keeps_versions;
        // The newer is found first: a rollback in between then shows as the loss of the older.
        let to = if wants_each {
            table.moment_at(details.mark.snapshot().next()).await?
        } else {
            Some(table.now().await?)
        };
        let cause = match table.moment(&details.mark).await?.zip(to) {
            Some((from, to)) if !to.has_replaced_rows_since(&from).await? => {
                return self.push(table, &from, &to, wants_each, pipeline).await.map(|()| to.mark());
            }
            Some(_) => format!(
                "rows of {} were replaced or deleted, and it has no key to follow them by",
                self.table
            ),
            None => format!(
                "snapshot {} of {} was rolled back, erased or expired",
                details.mark.snapshot(),
                self.table
            ),
        };
        if !details.has_all_rows || self.is_audit_log {
            return Err(Error::invalid(cause).with_help(format!(
                "run RESET JOB {} TO LATEST, or TO EARLIEST to copy its rows",
                pipeline.feed.name
            )));
        }
        pipeline.monitor.log("warning", format!("Copying again, since {cause}"));
        Ok(self.copy(table, true, pipeline).await.map_err(|error| error.within(cause))?.mark())
    }

    async fn push(
        &self,
        table: &Table,
        from: &Moment,
        to: &Moment,
        wants_each: bool,
        pipeline: &mut Pipeline<'_>,
    ) -> Result<()> {
        let target = pipeline.target();
        let stored = target.fields.iter().filter(|field| !(self.is_audit_log && field.name == ROW_KIND));
        let mut columns = stored.map(|field| table.column(&field.name)).collect::<Result<Vec<_>>>()?;
        if self.is_audit_log {
            // A change of any column is a row of the log.
            columns = (0..table.schema().fields.len()).collect();
        }
        let origin = Arc::new(Origin {
            shown: format!("{}, snapshot {}, change", self.table, to.mark().snapshot()),
            payload: Some(Payload::Changes(Format::Debezium)),
            ..Origin::default()
        });
        let is_copy = from.mark() == Mark::default() && !wants_each;
        let parts = match () {
            () if self.is_audit_log => &[Part::AuditLog][..],
            () if is_copy || wants_each || !changes::may_cross(table, &target) => &[Part::All],
            () => &[Part::OldRows, Part::NewRows],
        };
        let mut count = 0;
        for part in parts {
            let mut changes = if wants_each {
                to.writes_since(from, &columns).await?
            } else {
                to.changes_since(from, &columns).await?
            };
            while let Some((rows, kinds)) = pipeline.unless_stopped(changes.try_next()).await? {
                let batch = part.of(&rows, &kinds, &target, &mut count)?;
                if !batch.places.is_empty() {
                    pipeline.push_rows(batch, &origin).await?;
                }
            }
        }
        Ok(())
    }
}
