//! What servers say of the jobs that they run. The same document is a lease, which keeps out a server with another store.
//!
//! Servers that share a store each write a board of their own. The main one then keeps what was last said of a job that none of them has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_ingest::Readings;

use super::Job;

/// A lease that has not been renewed for this long may be taken.
pub(super) const LEASE_MILLIS: i64 = 15_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum JobState {
    /// No server has taken it up.
    #[default]
    Pending,
    Running,
    /// It failed in a way that may pass.
    Retrying,
    Failed,
    Stopped,
    Finished,
    /// It waits for its next run.
    Scheduled,
}

impl JobState {
    pub fn name(self) -> &'static str {
        ["pending", "running", "retrying", "failed", "stopped", "finished", "scheduled"][self as usize]
    }

    pub(super) fn is_active(self) -> bool {
        matches!(self, Self::Running | Self::Retrying | Self::Scheduled)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct JobStatus {
    pub state: JobState,
    /// That of the job which it describes.
    pub revision: u64,
    pub restarts: u64,
    pub last_error: Option<String>,
    /// Without the log, which has a document of its own.
    pub readings: Readings,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Board {
    pub(super) owner: String,
    pub(super) renewed_millis: i64,
    /// The id of the owner's store, if servers can share that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) store: Option<String>,
    /// By id.
    pub(super) jobs: BTreeMap<String, JobStatus>,
}

/// One server's own board.
pub(super) struct Part {
    pub(super) board: Board,
    /// Its server is known to have lost its leases, which may be shorter than a board's.
    pub(super) is_gone: bool,
}

impl Board {
    pub(super) const NAME: &str = "board";

    pub(super) fn is_held(&self, now_millis: i64) -> bool {
        (now_millis - self.renewed_millis).abs() < LEASE_MILLIS
    }

    /// With what the servers of its store say on their own boards.
    pub(super) fn with_parts(mut self, mut parts: Vec<Part>, now_millis: i64) -> Self {
        parts.retain(|part| part.board.is_held(now_millis));
        parts.sort_by_key(|part| part.board.renewed_millis);
        self.renewed_millis = parts.last().map_or(self.renewed_millis, |part| part.board.renewed_millis);
        let (gone, present): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| part.is_gone);
        self.jobs.extend(gone.into_iter().flat_map(|part| part.board.jobs));
        for status in self.jobs.values_mut().filter(|status| status.state.is_active()) {
            status.state = JobState::Pending;
        }
        self.jobs.extend(present.into_iter().flat_map(|part| part.board.jobs));
        self
    }

    pub(super) fn status(&self, job: &Job, now_millis: i64) -> JobStatus {
        let mut status = self.jobs.get(&job.id).cloned().unwrap_or_default();
        let is_active = status.state.is_active() && self.is_held(now_millis);
        status.state = match status.state {
            _ if job.is_stopped && !is_active => JobState::Stopped,
            state
                if !job.is_stopped
                    && (status.revision != job.revision || state.is_active() && !is_active) =>
            {
                JobState::Pending
            }
            state => state,
        };
        status.readings.phase = status.readings.phase.filter(|_| status.state == JobState::Running);
        status
    }
}
