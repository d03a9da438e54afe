//! Picks the tasks to start, and says why each other one waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use tarn_catalog::ActivityState;
use tarn_table::{Chore, Policy, same_name};

use super::running::LONGEST_PAUSE_MILLIS;
use super::settings::DEFAULT_QUEUE;
use super::watched::Watched;
use super::{Maintenance, State, Task, TaskState};
use crate::is_pausing;

/// A waiting task's claim doubles this often, so none starves.
const DOUBLING_MILLIS: f64 = 10_000.0;
/// A heavy task gives way to queries and ingestion for no longer than this.
const LONGEST_YIELD_MILLIS: i64 = 300_000;
/// Procedures that a compaction of ours would make start again.
const REWRITING: [&str; 3] = ["compact", "rewrite_file_index", "maintain"];

/// Work that rewrites no rows takes a moment, and has no other queue.
pub(super) fn queue_of<'a>(chore: &Chore, policy: &'a Policy) -> &'a str {
    if chore.kind.rewrites() || chore.needs_command.is_some() { policy.queue() } else { DEFAULT_QUEUE }
}

/// Why a chore has to wait for its table's window. One whose writers would soon be held back does not.
pub(super) fn outside_window(
    chore: &Chore,
    policy: &Policy,
    is_dire: bool,
    now_millis: i64,
) -> Option<String> {
    let has_window = chore.kind.rewrites() || chore.is_heavy();
    let windows = policy.closed_window(now_millis).filter(|_| has_window && !(is_dire && chore.is_urgent))?;
    Some(format!("it is outside the table's window, {windows}"))
}

/// What is running.
#[derive(Default)]
struct Use {
    /// In the server: light, then heavy.
    tasks: [usize; 2],
    queues: BTreeMap<String, usize>,
}

impl Maintenance {
    /// Work on the tables' CPU pool, and statements that are not over in an instant, each want a core.
    pub(super) fn measure_load(&self) {
        let started_before = self.now_millis() - 100;
        let statements = self.service.activities().into_iter();
        let statements = statements
            .filter(|found| found.state == ActivityState::Running && found.started_millis < started_before);
        let demand = statements
            .count()
            .max(self.catalog.runtime().computing())
            .min(2 * self.catalog.runtime().threads());
        let mut state = self.state();
        state.load += (demand as f64 - state.load) / 8.0;
    }

    pub(super) fn runs_in_server(&self, task: &Task) -> bool {
        !task.needs_command.unwrap_or(task.kind.compacts())
            || self.settings.queues.get(&task.queue).is_none_or(|queue| queue.command.is_empty())
    }

    fn count(&self, task: &Task, used: &mut Use) {
        used.tasks[usize::from(task.is_heavy)] +=
            usize::from(self.runs_in_server(task) && !task.is_on_cluster);
        *used.queues.entry(task.queue.clone()).or_default() += usize::from(task.kind.rewrites());
    }

    pub(super) fn start_tasks(self: &Arc<Self>) {
        let (mut guard, now_millis) = (self.state(), self.now_millis());
        let State { tables, tasks, load, free_slots, .. } = &mut *guard;
        let (mut used, mut candidates) = (Use::default(), Vec::new());
        for (name, table) in tables.iter() {
            for (slot, task) in table.open.iter().filter_map(|(slot, id)| Some((*slot, tasks.all.get(id)?))) {
                if task.state == TaskState::Running {
                    self.count(task, &mut used);
                } else {
                    let (value, is_urgent) =
                        table.chore(slot).map_or((0.0, false), |chore| (chore.value, chore.is_urgent));
                    let waited = (now_millis - task.created_millis) as f64 / DOUBLING_MILLIS;
                    candidates.push((
                        value.log2() + waited + 8.0 * f64::from(is_urgent),
                        name.clone(),
                        slot,
                        task.id,
                    ));
                }
            }
        }
        if candidates.is_empty() {
            return;
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        let activities = self.service.activities();
        let by_hand = Vec::from_iter(
            activities
                .iter()
                .filter(|found| found.state == ActivityState::Running)
                .filter_map(|found| found.action())
                .filter(|(action, _)| REWRITING.contains(action)),
        );
        for (_, name, slot, id) in candidates {
            let (Some(table), Some(task)) = (tables.get_mut(&name), tasks.all.get_mut(&id)) else { continue };
            let chore = table.chore(slot).filter(|_| !table.needs_survey).cloned();
            // The policy that lets a task start must also choose its queue, though an older one planned it.
            if let (Some(chore), Some(last)) = (&chore, &table.surveyed) {
                queue_of(chore, &last.policy).clone_into(&mut task.queue);
                task.needs_command = chore.needs_command;
            }
            let cannot_wait = table.is_dire() && chore.as_ref().is_some_and(|chore| chore.is_urgent);
            let gives_way = task.kind.rewrites() && !cannot_wait;
            let procedure =
                by_hand.iter().find(|(_, other)| gives_way && same_name(&other.to_string(), &name));
            task.is_on_cluster =
                *free_slots > 0 && chore.as_ref().is_some_and(|chore| self.suits_crew(task, chore));
            task.waiting = match (&chore, procedure) {
                _ if !self.tends(&name) => Some("this server does not hold the table's lease".into()),
                (_, Some((action, _))) => Some(format!("sys.{action} is running on the table")),
                (Some(chore), _) => self.obstacle(task, chore, table, &used, *load, now_millis),
                (None, _) if table.running.is_empty() => Some("the table is being surveyed".into()),
                (None, _) => Some("another task is rewriting the same buckets".into()),
            };
            if let (None, Some(chore), Some(last)) = (&task.waiting, chore, &table.surveyed) {
                self.count(task, &mut used);
                *free_slots = free_slots.saturating_sub(if task.is_on_cluster { chore.errands() } else { 0 });
                self.start(task, chore.clone(), last.policy.clone(), now_millis);
                table.running.insert(id, chore);
                tasks.unstored.insert(id);
            }
        }
    }

    fn obstacle(
        &self,
        task: &Task,
        chore: &Chore,
        table: &Watched,
        used: &Use,
        load: f64,
        now_millis: i64,
    ) -> Option<String> {
        let last = table.surveyed.as_ref()?;
        if task.retry_millis.is_some_and(|retry| is_pausing(retry, now_millis, LONGEST_PAUSE_MILLIS)) {
            let cause = task.error.as_deref().unwrap_or("it was interrupted");
            return Some(format!("attempt {} failed, and it pauses before the next: {cause}", task.attempts));
        }
        if let Some(closed) = outside_window(chore, &last.policy, table.is_dire(), now_millis) {
            return Some(closed);
        }
        let Some(queue) = self.settings.queue(&task.queue) else {
            return Some(format!(
                "the server has no queue '{}'; add [serve.queues.{0}] to tarn.toml",
                task.queue
            ));
        };
        let quota = queue.tasks.or((!queue.command.is_empty()).then_some(1)).filter(|_| task.kind.rewrites());
        if let Some(quota) = quota.filter(|quota| used.queues.get(&task.queue).unwrap_or(&0) >= quota) {
            return Some(format!("queue '{}' is at its quota of {quota}", task.queue));
        }
        let running = || table.running.values();
        if !self.runs_in_server(task) {
            // A command works on the whole table.
            return running()
                .any(|other| other.kind.rewrites())
                .then(|| "another task is rewriting the table".into());
        }
        if chore.kind.rewrites()
            && last.policy.is_compacted_by_command
            && running().any(|other| other.kind.compacts())
        {
            return Some("its queue's command is compacting the table".into());
        }
        if task.is_heavy && running().any(Chore::is_heavy) {
            return Some("a table has one heavy task at a time".into());
        }
        if task.is_on_cluster {
            return None;
        }
        let (in_use, most) = match task.is_heavy {
            true => (used.tasks[1], self.budget.heavy_tasks),
            false => (used.tasks[0], self.budget.light_tasks),
        };
        if in_use >= most {
            return Some(format!(
                "{in_use} {} tasks are running",
                if task.is_heavy { "heavy" } else { "light" }
            ));
        }
        // The cores that queries and ingestion leave decide how much runs, apart from what cannot wait.
        let cores = self.catalog.runtime().threads() as f64;
        let fitting = (most as f64 * (1.0 - load / cores)).ceil().max(0.0) as usize;
        let is_pressing = chore.is_urgent || now_millis - task.created_millis > LONGEST_YIELD_MILLIS;
        let allowed = if is_pressing { most } else { fitting.max(usize::from(!task.is_heavy)) };
        (in_use >= allowed).then(|| "queries and ingestion are using the cores".into())
    }
}
