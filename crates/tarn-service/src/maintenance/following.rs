//! Which tables there are, when each is surveyed, and the tasks that come of it.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tarn_catalog::{Event, TableName};
use tarn_table::{ErrorKind, Result};
use tokio::time::{Instant, sleep, timeout};

use super::schedule::queue_of;
use super::watched::{Surveyed, Watched, slot};
use super::{Maintenance, State, Task, TaskState};
use crate::surviving_bugs;

const SURVEYS_AT_ONCE: usize = 4;
/// A survey that nothing calls for lets the others pass for so long.
const ROUTINE_DELAY: Duration = Duration::from_secs(30);
/// While there are no events, as when the store is down, every table is looked at this often.
const BLIND_INTERVAL: Duration = Duration::from_secs(10);

impl Maintenance {
    pub(super) async fn follow(&self) {
        loop {
            let cursor = self.service.newest_event_id().await;
            self.list_tables(true).await;
            let mut listed = Instant::now();
            let Ok(mut cursor) = cursor else {
                sleep(BLIND_INTERVAL).await;
                continue;
            };
            loop {
                if !self.state().has_listed && listed.elapsed() >= BLIND_INTERVAL {
                    self.list_tables(false).await;
                    listed = Instant::now();
                }
                // Asking without cause shows that the store is still there.
                drop(timeout(BLIND_INTERVAL, self.service.wait_for_event(cursor)).await);
                let Ok(events) = self.service.events(cursor, 2000).await else { break };
                cursor = events.last().map_or(cursor, |event| event.id);
                events.iter().for_each(|event| self.state().hear(event));
                self.wake.notify_one();
                sleep(Duration::from_millis(100)).await;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// With `has_missed_events`, the tables that are known are surveyed again too.
    async fn list_tables(&self, has_missed_events: bool) {
        let databases = self.catalog.databases().await;
        let (mut names, mut is_whole) = (Vec::new(), databases.is_ok());
        // One database that is out of reach must not hold up the others.
        for database in databases.unwrap_or_default() {
            for tables in [self.catalog.tables(&database).await, self.catalog.hudi_tables(&database).await] {
                is_whole &= tables.is_ok();
                names.extend(
                    tables.unwrap_or_default().into_iter().map(|table| format!("{database}.{table}")),
                );
            }
        }
        let mut state = self.state();
        names
            .into_iter()
            .for_each(|name| state.tables.entry(name).or_default().needs_survey |= has_missed_events);
        state.has_listed = is_whole;
        self.wake.notify_one();
    }

    /// Returns when the next is due.
    pub(super) fn start_surveys(self: &Arc<Self>) -> Instant {
        let (mut state, now) = (self.state(), Instant::now());
        let room = SURVEYS_AT_ONCE
            .saturating_sub(state.tables.values().filter(|table| table.is_being_surveyed).count());
        let (mut due, mut next) = (Vec::new(), now + super::TICK);
        for (name, table) in &mut state.tables {
            match table.survey_due() {
                Some(time) if time <= now => due.push((!table.may_need_work(), time, name, table)),
                Some(time) => next = next.min(time),
                None => {}
            }
        }
        due.sort_by_key(|(is_routine, time, ..)| *time + ROUTINE_DELAY * u32::from(*is_routine));
        for (.., name, table) in due.into_iter().take(room) {
            (table.is_being_surveyed, table.needs_survey, table.commits) = (true, false, [0; 2]);
            let (maintenance, name, scans) = (self.clone(), name.clone(), table.scans());
            tokio::spawn(async move {
                let survey = surviving_bugs("the survey", maintenance.survey(&name, scans)).await;
                maintenance.take_survey(&name, now, survey);
            });
        }
        next
    }

    /// `None` if there is no such table.
    pub(super) async fn survey(&self, name: &str, scans: f64) -> Result<Option<Surveyed>> {
        let Ok(parsed) = TableName::parse(name, "") else { return Ok(None) };
        let table = match self.catalog.table(&parsed).await {
            Ok(table) if table.name() == name => table.on(&self.light),
            Err(error)
                if self.catalog.find_table(&parsed).await.is_ok() || error.kind() == ErrorKind::Storage =>
            {
                return Err(error);
            }
            Err(_) => return super::hudi::survey(&self.catalog, Some(self), &parsed).boxed().await,
            _ => return Ok(None),
        };
        let (policy, time_millis) =
            (super::TableHealth::policy(&self.catalog, Some(self), &table).await?, self.now_millis());
        let health = table.survey(&policy, scans).await?;
        Ok(Some(Surveyed {
            health,
            time_millis,
            policy,
            schema_id: table.schema().id,
            comment: table.schema().comment.clone(),
            is_local: table.is_local(),
        }))
    }

    fn take_survey(&self, name: &str, began: Instant, outcome: Result<Option<Surveyed>>) {
        let (mut guard, now_millis) = (self.state(), self.now_millis());
        let State { tables, tasks, .. } = &mut *guard;
        let Some(table) = tables.get_mut(name) else { return };
        (table.is_being_surveyed, table.last_survey) = (false, Some((began, began.elapsed())));
        let is_gone = matches!(outcome, Ok(None));
        match outcome {
            Ok(surveyed) => {
                let schemas =
                    [&table.surveyed, &surveyed].map(|survey| survey.as_ref().map(|survey| survey.schema_id));
                // The change may be the remedy.
                if schemas[0].is_some() && schemas[0] != schemas[1] {
                    table.rests.clear();
                    table
                        .open
                        .values()
                        .for_each(|id| _ = tasks.edit(*id).map(|task| task.retry_millis = None));
                }
                (table.surveyed, table.problem) = (surveyed, None);
            }
            Err(error) => {
                let is_unsupported = error.kind() == ErrorKind::Unsupported;
                if !is_unsupported && table.problem.as_ref().is_none_or(|(known, _)| known != error.message())
                {
                    tracing::warn!(table = name, "a table cannot be surveyed: {}", error.message());
                }
                (table.surveyed, table.problem) = (None, Some((error.message().into(), is_unsupported)));
            }
        }
        if let Some(Surveyed { health, .. }) = &table.surveyed {
            let now = super::report::pressures(health);
            table.peaks = std::array::from_fn(|position| table.peaks[position].max(now[position]));
        }
        // A survey that a task's end overtook may still want what that task has done.
        if !table.needs_survey && table.problem.as_ref().is_none_or(|(_, is_unsupported)| *is_unsupported) {
            plan_tasks(name, table, tasks, now_millis, is_gone, self.tends(name));
        }
        if is_gone && !table.needs_survey && table.running.is_empty() {
            tables.remove(name);
            self.metrics.forget_table(name);
        }
        drop(guard);
        self.surveys.send_replace(());
        self.wake.notify_one();
    }
}

/// Opens a task for each slot that is wanted, and closes those that are not.
fn plan_tasks(
    name: &str,
    table: &mut Watched,
    tasks: &mut super::Tasks,
    now_millis: i64,
    is_gone: bool,
    is_ours: bool,
) {
    let chores = table.surveyed.as_ref().filter(|_| is_ours).map_or(&[][..], |last| &last.health.chores);
    let is_wanted = |wanted: &_| chores.iter().any(|chore| slot(chore) == *wanted);
    table.rests.retain(|slot, _| is_wanted(slot));
    for (_, id) in table.open.extract_if(.., |slot, id| !is_wanted(slot) && !table.running.contains_key(id)) {
        let why = match (is_gone, is_ours) {
            (true, _) => "the table is gone",
            (_, true) => "it is no longer needed",
            _ => "this server no longer holds the table's lease",
        };
        tasks.cancel(id, now_millis, why);
    }
    let (Some(last), Some((database, name))) = (&table.surveyed, name.split_once('.')) else { return };
    for chore in chores {
        table.rests.retain(|of, rest| {
            !(*of == slot(chore) && chore.is_urgent && rest.is_relaxed && rest.failure.is_none())
        });
        if table.rests.get(&slot(chore)).is_some_and(|rest| rest.lasts_at(now_millis)) {
            continue;
        }
        let id = *table.open.entry(slot(chore)).or_insert_with(|| tasks.next_id());
        tasks.all.entry(id).or_insert_with(|| {
            tasks.unstored.insert(id);
            Task {
                id,
                database: database.into(),
                table: name.into(),
                kind: chore.kind,
                is_heavy: chore.is_heavy(),
                needs_command: chore.needs_command,
                queue: queue_of(chore, &last.policy).into(),
                reason: chore.reason.clone(),
                state: TaskState::Queued,
                attempts: 0,
                created_millis: now_millis,
                started_millis: None,
                ended_millis: None,
                retry_millis: None,
                bytes_read: 0,
                bytes_written: 0,
                snapshot_id: None,
                error: None,
                log: Vec::new(),
                waiting: None,
                is_on_cluster: false,
                cancel: Default::default(),
            }
        });
    }
}

impl State {
    fn hear(&mut self, event: &Event) {
        let table = self.tables.entry(format!("{}.{}", event.database, event.table)).or_default();
        table.changed = Instant::now();
        match event.kind.as_str() {
            // A task has its table surveyed as it ends.
            "compacted" if table.running.is_empty() => table.commits[1] = table.commits[1].max(1),
            "compacted" | "partition_done" => {}
            "committed" => table.commits[1] += 1,
            _ => table.needs_survey = true,
        }
        if let Some(old) = event.details.get("from").and_then(|name| self.tables.get_mut(name.as_str()?)) {
            old.needs_survey = true;
        }
    }
}
