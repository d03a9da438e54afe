//! Applies a database's log to the tables that have been copied.
//!
//! The job's position is stored before any copy is made, and each copy knows which transactions it holds. So there
//! is no gap between the two. Whatever the log cannot account for is settled by copying the table again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use tarn_table::{Error, Result};

use super::rows::{Cell, Outbox, write_row};
use super::shape::{Column, Shape};
use super::tables::{Table, Tracked};
use super::{Begin, Change, Database, Entry, LANE, Landmark, Log, LogSource, Logged, Transaction};
use crate::Phase;
use crate::decode::message::Offset;
use crate::decode::rows::subtracts_deletes;
use crate::stream::{Lag, Pipeline};

const SURVEY_INTERVAL: Duration = Duration::from_secs(2);
/// Changes are gathered for this long, since each batch has a cost of its own.
const LINGER: Duration = Duration::from_millis(20);
/// A live job that is this many bytes behind is catching up.
const FAR_BEHIND: i64 = 64 << 20;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Details {
    pub(super) identity: String,
    /// Grows when a part of the log is lost. A copy from an earlier epoch is out of date.
    pub(super) epoch: u64,
    /// The tables that were there at first have been taken up.
    pub(super) has_begun: bool,
    /// The position has been found to lie in another log. It must not pass for this one's once that has grown.
    is_foreign: bool,
    /// `None` until the job has passed one.
    pub(super) landmark: Option<Landmark>,
    /// For a job that starts at a time, the first transaction that it took.
    timely_from: Option<i64>,
}

pub(super) struct Follower<'a, 'p, D> {
    pub(super) database: D,
    pub(super) source: &'a LogSource,
    pub(super) pipeline: &'a mut Pipeline<'p>,
    pub(super) details: Details,
    /// By their names in the lake.
    pub(super) tables: BTreeMap<String, Table>,
    outbox: Outbox,
    /// All before this is in the pipeline or the outbox.
    read: Offset,
    /// The catalog, and a position that the log must reach before it is acted on.
    survey: Option<(i64, Vec<Shape>)>,
    /// There may be tables that no survey has shown.
    has_ddl: bool,
}

pub(super) async fn run<D: Database>(
    database: D,
    source: &LogSource,
    pipeline: &mut Pipeline<'_>,
) -> Result<()> {
    let details = pipeline.details(None)?.unwrap_or_default();
    let (tables, outbox, read, survey, has_ddl) = Default::default();
    let mut follower =
        Follower { database, source, pipeline, details, tables, outbox, read, survey, has_ddl };
    let first = Box::pin(follower.find_position()).await?;
    let shapes = follower.database.shapes(None).await?;
    Box::pin(follower.take_up(shapes, false)).await?;
    Box::pin(follower.follow(first)).await
}

impl<D: Database> Follower<'_, '_, D> {
    /// Returns the first position that the log has.
    async fn find_position(&mut self) -> Result<i64> {
        let identity = self.database.identity().await?;
        let (end, stored) = (self.database.log_end().await?, self.pipeline.lanes().get(LANE).copied());
        if stored.is_some_and(|(position, _)| {
            position > end || identity != self.details.identity || self.details.is_foreign
        }) {
            self.details.is_foreign = true;
            self.pipeline.set_details(None, &self.details);
            self.pipeline.commit().await?;
            return Err(self.in_another_log());
        }
        match self.database.doubt_of_log().await? {
            // Its tables may all be written there, and a job that runs is not stopped on suspicion.
            Some(doubt) if stored.is_some() => self.pipeline.monitor.log("warning", doubt.to_string()),
            doubt => doubt.map_or(Ok(()), Err)?,
        }
        let first = self.pipeline.unless_stopped(self.database.claim_log()).await?;
        let end = self.database.log_end().await?;
        let position = match (stored, self.source.begin) {
            (Some((position, _)), _) if position >= first => position,
            (Some(_), _) => {
                self.pipeline
                    .monitor
                    .log("warning", "The database no longer has its log from the job's position on");
                self.details.epoch += 1;
                self.details.landmark = None;
                end
            }
            (None, Begin::Copy | Begin::Latest) => end,
            (None, Begin::Time(_)) => {
                self.details.timely_from = None;
                first
            }
            (None, Begin::Position(position)) if (first..=end).contains(&position) => position,
            (None, Begin::Position(_)) => {
                return Err(Error::invalid("the database's log does not hold that position")
                    .with_help(self.copy_again_remedy()));
            }
        };
        for name in self.pipeline.take_behind().into_keys() {
            if let Some(tracked) = self
                .pipeline
                .details::<Tracked>(Some(&name))?
                .or(self.pipeline.table(&name).map(|_| Tracked::default()))
            {
                self.pipeline.set_details(Some(&name), &Tracked { epoch: None, ..tracked });
            }
        }
        self.details.identity = identity;
        self.pipeline.set_details(None, &self.details);
        self.read = (position, 0);
        self.flush().await?;
        self.pipeline.commit().await.map(|()| first)
    }

    /// Makes the pipeline's position that of the log.
    pub(super) async fn flush(&mut self) -> Result<()> {
        self.outbox.flush(self.pipeline).await?;
        self.pipeline.reach(LANE, self.read);
        Ok(())
    }

    async fn follow(&mut self, first: i64) -> Result<()> {
        let (mut log, entries) = Box::pin(self.open_checked(first, self.read.0)).await?;
        for entry in entries {
            Box::pin(self.take(entry)).await?;
        }
        let (mut surveyed, mut flushed, mut end) =
            (Instant::now(), Instant::now(), self.database.log_end().await?);
        let (mut is_live, mut yielded) = (false, flushed);
        loop {
            let tables = &self.tables;
            let is_wanted = |logged: &Logged| tables.values().any(|table| table.tracked.shape.is(logged));
            let mut entries = log.next(&is_wanted).now_or_never();
            if entries.is_none() {
                // A commit that is due waits for the end of the transaction.
                let limit =
                    if self.pipeline.lanes().get(LANE) < Some(&self.read) { LINGER } else { SURVEY_INTERVAL };
                entries = match self.read.1 {
                    0 => self.pipeline.wait(limit, log.next(&is_wanted)).await,
                    _ => tokio::time::timeout(SURVEY_INTERVAL, log.next(&is_wanted)).await.ok(),
                };
            }
            let is_idle = entries.is_none();
            for entry in entries.transpose()?.into_iter().flatten() {
                self.has_ddl |=
                    matches!(&entry, Entry::Statement(statement, ..) if statement.may_make_tables());
                self.take(entry).await?;
            }
            let is_between = self.read.1 == 0;
            if !is_idle && (if is_between { flushed } else { yielded }).elapsed() < LINGER {
                continue;
            }
            let flushes = is_between || self.pipeline.is_full();
            if flushes {
                self.flush().await?;
                self.pipeline.checkpoint().await?;
            }
            self.pipeline
                .unless_stopped(tokio::task::yield_now().map(Ok))
                .await
                .or_else(|stopped| if is_between { Ok(()) } else { Err(stopped) })?;
            let stored = self.pipeline.stored().get(LANE).map_or(0, |(position, _)| *position);
            log.acknowledge(stored);
            if surveyed.elapsed() >= SURVEY_INTERVAL || self.has_ddl && is_idle {
                let is_needed =
                    self.survey.is_none() && (D::ALTERS_SILENTLY || std::mem::take(&mut self.has_ddl));
                let look = async {
                    let shapes = if is_needed { Some(self.database.shapes(None).await?) } else { None };
                    Ok((shapes, self.database.log_end().await?))
                };
                let seen = self.pipeline.unless_stopped(look).await;
                // A stop that comes meanwhile must still commit what has been read.
                if seen.is_err() && is_between {
                    self.pipeline.checkpoint().await?;
                }
                let shapes;
                ((shapes, end), surveyed) = (seen?, Instant::now());
                self.survey = self.survey.take().or(shapes.map(|shapes| (end, shapes)));
            }
            if let Some((_, shapes)) =
                self.survey.take_if(|(position, _)| is_between && self.read.0 >= *position)
            {
                Box::pin(self.take_up(shapes, D::ALTERS_SILENTLY)).await?;
            }
            is_live = self.database.distance(self.read.0, end) <= if is_live { FAR_BEHIND } else { 0 };
            let lag = Lag::Bytes(self.database.distance(stored, end.max(self.read.0)));
            self.pipeline.monitor.report(if is_live { Phase::Live } else { Phase::CatchingUp }, Some(lag));
            // Only now: beside busy queries, the above may take so long that no time would be left for reading.
            yielded = Instant::now();
            flushed = if flushes { yielded } else { flushed };
        }
    }

    /// It is older than what is about to be read from the catalog.
    pub(super) fn drop_survey(&mut self) {
        self.has_ddl |= self.survey.take().is_some() && !D::ALTERS_SILENTLY;
    }

    /// Whether the table has yet to get this entry.
    fn is_new(&mut self, name: &str, transaction: &Transaction, number: i64) -> bool {
        let tracked = &self.tables[name].tracked;
        !tracked.cut.as_ref().is_some_and(|cut| cut.holds(transaction))
            && self.is_timely(transaction)
            && !self.pipeline.is_paused(name)
            && !self.pipeline.has_had(name, LANE, (transaction.position, number))
    }

    /// The log's times are whole seconds, and do not always rise: they are those at which statements began.
    fn is_timely(&mut self, transaction: &Transaction) -> bool {
        let Begin::Time(first) = self.source.begin else { return true };
        if self.details.timely_from.is_none() && transaction.millis / 1000 >= first / 1000 {
            self.details.timely_from = Some(transaction.position);
            self.pipeline.set_details(None, &self.details);
        }
        transaction.millis / 1000 >= first / 1000
            || self.details.timely_from.is_some_and(|from| transaction.position >= from)
    }

    async fn take(&mut self, entry: Entry) -> Result<()> {
        match entry {
            Entry::Reached(position) => self.read = self.read.max((position, 0)),
            Entry::File(start) => self.pass(start)?,
            Entry::Change(logged, transaction, number, change) => {
                if D::HAS_SLOT {
                    self.pass(transaction.landmark())?;
                }
                let name = self
                    .tables
                    .iter()
                    .find(|(_, table)| table.tracked.shape.is(&logged))
                    .map(|(name, _)| name.clone());
                if let Some(name) = name.filter(|name| self.is_new(name, &transaction, number)) {
                    self.change(&name, &logged, (transaction, number), change).await?;
                }
                self.read = (transaction.position, number + 1);
            }
            Entry::Statement(statement, transaction, number) => {
                for name in Vec::from_iter(self.tables.keys().cloned()) {
                    if !statement.concerns(&self.tables[&name].tracked.shape)
                        || !self.is_new(&name, &transaction, number)
                    {
                        continue;
                    } else if statement.truncates() {
                        self.send(&name, &[], (transaction, number), &Change::Truncate).await?;
                    } else if transaction.position < self.tables[&name].tracked.shaped_at
                        && self.pipeline.may_replace(&name)
                    {
                        Box::pin(self.copy_again(&name, "its columns changed more than once")).await?;
                    } else {
                        Box::pin(self.reconcile(&name, None, Some(&statement))).await?;
                    }
                }
                self.read = (transaction.position, number + 1);
            }
            Entry::Doubt(cause, transaction) => {
                for name in Vec::from_iter(self.tables.keys().cloned()) {
                    if self.is_new(&name, &transaction, i64::MAX) {
                        Box::pin(self.copy_again(&name, cause)).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn change(
        &mut self,
        name: &str,
        logged: &Logged,
        place: (Transaction, i64),
        mut change: Change,
    ) -> Result<()> {
        let is_still_new =
            |this: &mut Self| this.tables.contains_key(name) && this.is_new(name, &place.0, place.1);
        if !matches!(change, Change::Truncate) && !self.fits(name, logged)? {
            Box::pin(self.reconcile(name, None, None)).await?;
            if is_still_new(self) && !self.fits(name, logged)? {
                if self.pipeline.may_replace(name) {
                    Box::pin(self.copy_again(name, "its columns changed more than once")).await?;
                } else {
                    let cause = format!(
                        "the columns of {} changed more than once before the job read its rows",
                        logged.name
                    );
                    let remedy = format!("run RESET JOB {} TO EARLIEST", self.pipeline.feed.name);
                    Box::pin(self.pause_on(name, Err(Error::invalid(cause).with_help(remedy)))).await?;
                }
            }
            if !is_still_new(self) {
                return Ok(());
            }
        }
        let Table { tracked, .. } = &self.tables[name];
        if tracked.shape.has_padded_old_rows
            && let Change::Update(old, _) | Change::Delete(old) = &mut change
        {
            old.iter_mut().filter(|cell| **cell == Cell::Null).for_each(|cell| *cell = Cell::Absent);
        }
        let cause = match &change {
            Change::Update(..) | Change::Delete(_)
                if self.pipeline.is_mirror() && tracked.shape.key.is_empty() =>
            {
                Some("it has no primary key, and a row was changed")
            }
            // The row's old key, where its unchanged values are, may be in no chunk of the copy.
            Change::Update(old, new)
                if place.0.position < tracked.settled_at
                    && old.contains(&Cell::Absent)
                    && new.contains(&Cell::Unchanged) =>
            {
                Some("a large row's key changed while it was copied")
            }
            _ => None,
        };
        if let Some(cause) = cause.filter(|_| self.pipeline.may_replace(name)) {
            return Box::pin(self.copy_again(name, cause)).await;
        }
        self.send(name, &logged.columns, place, &change).await
    }

    /// Whether the log's rows can be read as the tracked shape says.
    fn fits(&mut self, name: &str, logged: &Logged) -> Result<bool> {
        let (is_replaceable, table) = (self.pipeline.may_replace(name), &self.tables[name]);
        let is_named = logged.columns.iter().all(|(name, _)| name.is_some());
        if !is_replaceable && !is_named {
            return Err(Error::invalid(format!(
                "the log does not name the columns of {}, which a job that shares its table needs",
                table.tracked.shape
            ))
            .with_help("set binlog_row_metadata = FULL, then reset the job"));
        }
        let is_logged = |column: &Column| {
            logged
                .columns
                .iter()
                .any(|(name, wire)| name.as_ref() == Some(&column.name) && *wire == column.wire)
        };
        let mut names = logged.columns.iter().filter_map(|(name, _)| name.as_ref());
        Ok(table.tracked.shape.has_columns_of(logged)
            || !names.any(|name| table.tracked.shape.column(name).is_none() && table.uses(name))
                && (!is_replaceable || !self.pipeline.is_mirror() && table.used_columns().all(is_logged)))
    }

    async fn send(
        &mut self,
        name: &str,
        logged: &[(Option<String>, i64)],
        (transaction, number): (Transaction, i64),
        change: &Change,
    ) -> Result<()> {
        let table = &self.tables[name];
        let columns = &table.tracked.shape.columns;
        let column = |position: usize| {
            let (own, name) = (columns.get(position), logged.get(position)?.0.as_ref());
            own.filter(|own| name.is_none_or(|name| *name == own.name))
                .or_else(|| table.tracked.shape.column(name?))
        };
        let (operation, images): (_, &[(&str, &Vec<Cell>)]) = match change {
            Change::Insert(new) => ("c", &[("after", new)]),
            Change::Update(old, new) => ("u", &[("before", old), ("after", new)]),
            Change::Delete(old) => ("d", &[("before", old)]),
            Change::Truncate => ("t", &[]),
        };
        let (mut json, mut fault) = (format!(r#"{{"op":"{operation}""#).into_bytes(), None);
        for (member, cells) in images {
            json.extend([b",\"", member.as_bytes(), b"\":"].into_iter().flatten());
            let cells =
                cells.iter().enumerate().filter_map(|(position, cell)| Some((column(position)?, cell)));
            fault = fault.or(write_row(&mut json, cells).err());
        }
        json.push(b'}');
        if let Change::Delete(old) = change
            && self.pipeline.table(name).is_some_and(subtracts_deletes)
        {
            let is_missed = |(position, cell): (usize, &Cell)| {
                *cell == Cell::Absent && column(position).is_some_and(|column| table.uses(&column.name))
            };
            if old.iter().enumerate().any(is_missed) {
                let remedy = "set REPLICA IDENTITY FULL on the source table, and on each of its partitions";
                fault = Some(
                    Error::invalid(
                        "the delete does not give the old row, whose amounts the table would then keep",
                    )
                    .with_help(remedy),
                );
            }
        }
        let origin: &Arc<_> =
            &table.log_origins[usize::from(transaction.position < table.tracked.settled_at)];
        if self.outbox.add(origin, (transaction.position, number), Some(transaction.millis), json, fault) {
            self.outbox.flush(self.pipeline).await?;
        }
        Ok(())
    }
}
