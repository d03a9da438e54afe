//! One table of a job: its uncommitted rows, its position, and its partitions that are not yet done.

use std::collections::BTreeSet;
use std::sync::Arc;

use tarn_catalog::{Catalog, TableName};
use tarn_table::{Error, ErrorKind, Progress, Result, parse_duration};

use super::state::{Performed, State, advance};
use super::{Applier, Feed, Lanes, Monitor, OnTruncate, Policy, Quarantine, Totals};
use crate::decode::message::Message;
use crate::decode::registry::Schemas;

const IDLE_OPTION: &str = "partition.idle-time-to-done";

pub(super) struct Sink {
    pub(super) applier: Applier,
    pub(super) quarantine: Quarantine,
    progress: Progress,
    pub(super) state: State,
    /// `state` must be stored soon, even if no rows come.
    pub(super) has_news: bool,
    /// The job does not say what a truncate does, so that depends on who else fills the table.
    guesses_on_truncate: bool,
    idle_millis: Option<i64>,
    catalog: Catalog,
    monitor: Arc<Monitor>,
}

impl Sink {
    pub(super) async fn open(
        feed: &Feed,
        mut applier: Applier,
        performed: Performed,
        catalog: &Catalog,
        monitor: &Arc<Monitor>,
    ) -> Result<Self> {
        let table = &applier.table;
        let progress = table.claim_progress(&feed.id).await?;
        let state = serde_json::from_value::<Option<State>>(progress.state().clone()).map_err(|cause| {
            Error::new(
                ErrorKind::Corrupt,
                format!("the job's position in {} cannot be read: {cause}", table.name()),
            )
        })?;
        let mut state = state.unwrap_or_else(|| State { replays: feed.requests.replays, ..State::default() });
        (state.resets, state.replays) =
            (state.resets.max(performed.resets), state.replays.max(performed.replays));
        let quarantine =
            Quarantine::beside(catalog, &TableName::parse(table.name(), "")?, Some(&feed.name), &feed.id)?;
        quarantine.undo_replays(state.serial).await?;
        quarantine.remove(&std::mem::take(&mut state.replayed), state.serial).await?;
        let is_alone = table.streams().await?.iter().all(|stream| *stream == feed.id)
            && state.fed_by.len() <= 1
            && table.schema().options.get("merge-engine").is_none_or(|engine| engine != "partial-update");
        let on_truncate = Policy::read(&feed.options)?.on_truncate;
        applier.on_truncate =
            on_truncate.unwrap_or(if is_alone { OnTruncate::Apply } else { OnTruncate::Stop });
        // A crash may have come between a commit and the step that shows its rows.
        table.reveal_committed_rows().await?;
        let idle = |text: &String| {
            parse_duration(text).ok_or_else(|| {
                Error::invalid(format!("'{IDLE_OPTION}' cannot be '{text}'"))
                    .with_help("give a time such as '15 min'")
            })
        };
        Ok(Self {
            idle_millis: table.schema().options.get(IDLE_OPTION).map(idle).transpose()?,
            has_news: state.follow_reset(&feed.requests),
            guesses_on_truncate: on_truncate.is_none(),
            applier,
            quarantine,
            progress,
            state,
            catalog: catalog.clone(),
            monitor: monitor.clone(),
        })
    }

    pub(super) async fn check(&self) -> Result<()> {
        self.applier.table.check_progress(&self.progress).await?;
        self.check_schema().await
    }

    /// Ends the run as cancelled if someone has altered the table. The next one is planned afresh.
    pub(super) async fn check_schema(&self) -> Result<()> {
        let table = &self.applier.table;
        if table.reopen(self.catalog.runtime().clone()).await?.schema().id == table.schema().id {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Cancelled, format!("{} was altered", table.name())))
    }

    /// One source table's truncate must not take another's rows.
    pub(super) fn note_sources(&mut self, tables: BTreeSet<String>) {
        self.state.fed_by.extend(tables);
        if self.guesses_on_truncate && self.state.fed_by.len() > 1 {
            self.applier.on_truncate = OnTruncate::Stop;
        }
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.has_news || self.applier.has_writer() || self.quarantine.count > 0
    }

    /// Passes over the messages that it has had. Returns how many are new.
    pub(super) async fn apply(
        &mut self,
        mut messages: Vec<Message>,
        schemas: &Arc<Schemas>,
    ) -> Result<usize> {
        take_new(&mut self.state.lanes, &mut messages);
        let count = messages.len();
        self.has_news |= count > 0;
        self.applier.apply(messages, schemas).await.map(|()| count)
    }

    pub(super) async fn set_bad_aside(&mut self) -> Result<()> {
        let bad = std::mem::take(&mut self.applier.bad);
        if let Some(first) = bad.first().filter(|_| self.quarantine.count == 0) {
            self.monitor.log(
                "warning",
                format!("Bad records go to {}, such as {}", self.quarantine.name, first.describe()),
            );
        }
        self.quarantine.add(bad, self.state.serial + 1).await
    }

    /// `folder` is that of the source's files which the rows came from.
    pub(super) async fn commit(&mut self, lanes: &Lanes, folder: Option<&str>) -> Result<()> {
        self.set_bad_aside().await?;
        let counts = std::mem::take(&mut self.applier.counts);
        self.state.totals += Totals {
            applied: counts.inserts + counts.updates + counts.deletes,
            quarantined: self.quarantine.commit().await?,
            skipped: counts.skipped + counts.unselected,
            zero_dates: counts.zero_dates,
        };
        if counts.zero_dates > 0 {
            self.monitor
                .log("warning", format!("0000-00-00 is stored as NULL in {}", self.applier.table.name()));
        }
        lanes.iter().for_each(|(lane, offset)| advance(&mut self.state.lanes, lane, *offset));
        self.state.serial += 1;
        // Another job may have come since this run began.
        self.progress.insist_on_being_alone(self.guesses_on_truncate && self.applier.replaces);
        let (mut writer, table) = (self.applier.take_writer()?, &self.applier.table);
        if (folder.is_some() || self.idle_millis.is_some()) && !table.schema().partition_keys.is_empty() {
            for partition in writer.partitions().await? {
                if table.reopen_partition(&partition).await? {
                    self.monitor
                        .log("info", format!("Late rows reopen partition {partition} of {}", table.name()));
                }
                let open = self.state.open_partitions.entry(partition).or_default();
                open.written_millis = self.catalog.runtime().now_millis();
                open.folders.extend(folder.map(Into::into));
            }
        }
        let state = serde_json::to_value(&self.state).expect("a plain struct");
        let committed = writer.commit_with(&mut self.progress, state).await?;
        self.progress.insist_on_being_alone(false);
        committed.warnings().into_iter().for_each(|warning| self.monitor.log("warning", warning));
        if committed.snapshot.is_some() {
            self.monitor.readings().committed_millis = Some(self.catalog.runtime().now_millis());
            self.catalog.expect_change(table);
        }
        self.has_news = false;
        if !self.state.replayed.is_empty() {
            self.quarantine.remove(&std::mem::take(&mut self.state.replayed), i64::MAX).await?;
        }
        Ok(())
    }

    /// Marks the partitions that have been idle long enough, or whose folders are all `complete`. Its rows must be committed.
    pub(super) async fn mark_done(&mut self, complete: &BTreeSet<String>) -> Result<()> {
        let (table, now) = (&self.applier.table, self.catalog.runtime().now_millis());
        let is_complete = |folder: &String| complete.iter().any(|marked| folder.starts_with(marked));
        let due = self.state.open_partitions.extract_if(.., |_, open| {
            self.idle_millis.is_some_and(|idle| now - open.written_millis >= idle)
                || !open.folders.is_empty() && open.folders.iter().all(is_complete)
        });
        let mut done = Vec::from_iter(due.map(|(partition, _)| partition));
        // A day with no files is done too.
        for partition in
            complete.iter().filter_map(|folder| partition_named(folder, &table.schema().partition_keys))
        {
            let is_open = done.contains(&partition) || self.state.open_partitions.contains_key(&partition);
            if !is_open && !table.is_partition_done(&partition).await? {
                done.push(partition);
            }
        }
        if !done.is_empty() {
            table.mark_folders_done(&done).await?;
            self.monitor.log("info", format!("Marked as done in {}: {}", table.name(), done.join(", ")));
            self.catalog.expect_change(table);
            self.has_news = true;
        }
        Ok(())
    }

    pub(super) async fn abort(&mut self) {
        self.applier.abort().await;
        self.quarantine.abort().await;
    }
}

/// Keeps the messages that lie past `lanes`, and moves those past them.
pub(super) fn take_new(lanes: &mut Lanes, messages: &mut Vec<Message>) {
    messages.retain(|message| {
        let (lane, (place, row)) = (&message.origin.lane, message.offset);
        let is_new = lane.is_empty() || lanes.get(lane).is_none_or(|next| message.offset >= *next);
        if is_new && !lane.is_empty() {
            advance(lanes, lane, (place, row + 1));
        }
        is_new
    });
}

/// The partition whose own folders `folder` ends with.
fn partition_named(folder: &str, keys: &[String]) -> Option<String> {
    let parts = Vec::from_iter(folder.split_terminator('/'));
    let last = &parts[parts.len().checked_sub(keys.len())?..];
    let is_named = |(part, key): (&&str, &String)| part.split_once('=').is_some_and(|(name, _)| name == key);
    (!keys.is_empty() && last.iter().zip(keys).all(is_named)).then(|| last.join("/"))
}
