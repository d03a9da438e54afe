//! A job's runs, as `_tarn/jobs/runs/<job id>` holds them. Later releases must read it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_ingest::LogLine;

/// Past so many runs, the oldest that have ended well are forgotten. It is also the most that can be asked for at once.
pub(super) const MOST_RUNS: usize = 1000;
/// Only the newest runs, and those that have not succeeded, keep their logs.
const LOGGED_RUNS: usize = 50;
const MOST_LINES: usize = 100;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RunState {
    #[default]
    Waiting,
    Running,
    Succeeded,
    Failed,
    Skipped,
}

impl RunState {
    pub fn name(self) -> &'static str {
        ["waiting", "running", "succeeded", "failed", "skipped"][self as usize]
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Run {
    /// Each write is applied once under this. Running it afresh gives it another.
    pub(super) id: String,
    pub state: RunState,
    /// How often it has been run afresh.
    pub reruns: u32,
    pub attempts: u32,
    /// Since it was last asked for.
    pub(super) failures: u32,
    /// How many of its statements are done.
    pub steps: usize,
    /// Of those statements.
    pub(super) digest: u64,
    pub started_millis: Option<i64>,
    pub ended_millis: Option<i64>,
    pub(super) retry_millis: Option<i64>,
    pub(super) changed_millis: i64,
    pub waiting_for: Option<String>,
    pub error: Option<String>,
    pub log: Vec<LogLine>,
    /// A user asked for it, or for the run that it follows.
    pub(super) is_asked_for: bool,
    /// What it has read, by job or partition: the run's time, and the version.
    pub(super) inputs: BTreeMap<String, (i64, String)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ledger {
    /// By logical time.
    pub(super) runs: BTreeMap<i64, Run>,
    /// The cron's times up to here have been dealt with.
    pub(super) scheduled_until: Option<i64>,
    pub(super) orders_done: u64,
    /// A run that last changed up to here may have been forgotten, so its absence says nothing.
    pub(super) forgotten_until: Option<i64>,
}

impl Run {
    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, RunState::Waiting | RunState::Running)
    }

    pub(super) fn note(&mut self, line: LogLine) {
        self.log.push(line);
        self.log.drain(..self.log.len().saturating_sub(MOST_LINES));
    }
}

impl Ledger {
    /// From its first statement. One that is running must first have been ended.
    pub(super) fn queue(&mut self, time: i64, id: String, is_asked_for: bool, now_millis: i64) -> &mut Run {
        let earlier = self.runs.remove(&time);
        let reruns = earlier.as_ref().map_or(0, |run| run.reruns + u32::from(run.attempts > 0));
        let log = earlier.map(|run| run.log).unwrap_or_default();
        self.runs.entry(time).or_insert(Run {
            id,
            reruns,
            log,
            is_asked_for,
            changed_millis: now_millis,
            ..Run::default()
        })
    }

    pub(super) fn trim(&mut self) {
        let mut order = Vec::from_iter(self.runs.iter().map(|(time, run)| (run.changed_millis, *time)));
        order.sort_unstable();
        let mut excess = order.len().saturating_sub(MOST_RUNS);
        // Those that wait or have failed are kept longer, but not for ever.
        let hard_excess = order.len().saturating_sub(3 * MOST_RUNS);
        for (position, (changed, time)) in order.iter().enumerate() {
            let run = self.runs.get_mut(time).expect("it was listed");
            let is_settled = matches!(run.state, RunState::Succeeded | RunState::Skipped);
            if excess > 0 && is_settled || position < hard_excess && run.state != RunState::Running {
                self.runs.remove(time);
                (excess, self.forgotten_until) =
                    (excess.saturating_sub(1), self.forgotten_until.max(Some(*changed)));
            } else if is_settled && position + LOGGED_RUNS < order.len() {
                run.log = Vec::new();
            }
        }
    }
}
