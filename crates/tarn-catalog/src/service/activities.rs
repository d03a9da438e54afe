//! The statements and loads that a server is running, and those that have just failed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use serde::Serialize;
use tarn_table::{Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

use super::{Action, Service};
use crate::{Catalog, Principal, Privilege, TableName};

const MAX_TEXT_BYTES: usize = 2000;
const FAILURES_KEPT: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ActivityState {
    Queued,
    Running,
    Failed,
}

#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Activity {
    pub id: i64,
    pub principal: String,
    pub protocol: &'static str,
    /// The start of the statement.
    pub text: String,
    pub state: ActivityState,
    pub started_millis: i64,
    pub error: Option<String>,
    /// What it does to which table, if it changes one.
    #[serde(skip)]
    pub(super) action: Option<(String, TableName)>,
    #[serde(skip)]
    pub(super) is_stored: bool,
    #[serde(skip)]
    cancel: CancellationToken,
    #[serde(skip)]
    owner: Principal,
}

pub(super) struct Activities {
    next_id: AtomicI64,
    pub(super) first_id: i64,
    lists: Mutex<Lists>,
}

#[derive(Default)]
pub(super) struct Lists {
    pub(super) live: BTreeMap<i64, Activity>,
    failed: VecDeque<Activity>,
    /// For the store, by id. `None` takes away the record of one that has now succeeded.
    pub(super) unstored: BTreeMap<i64, Option<(TableName, Action)>>,
}

impl Activity {
    /// What it does to which table, if it changes one.
    pub fn action(&self) -> Option<(&str, &TableName)> {
        self.action.as_ref().map(|(action, table)| (action.as_str(), table))
    }
}

impl Activities {
    /// Ids start from the clock, so that none is used again after a restart.
    pub(super) fn new(now_millis: i64) -> Self {
        Self {
            next_id: AtomicI64::new(now_millis * 1000),
            first_id: now_millis * 1000,
            lists: Mutex::default(),
        }
    }

    pub(super) fn new_id(&self) -> i64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub(super) fn lists(&self) -> MutexGuard<'_, Lists> {
        self.lists.lock().expect("nothing panics under this lock")
    }
}

impl Service {
    /// Lists work as queued, until [`Service::end_activity`]. `action` is what it does to which table.
    pub fn begin_activity(
        &self,
        principal: &Principal,
        protocol: &'static str,
        text: &str,
        action: Option<(String, TableName)>,
        cancel: CancellationToken,
    ) -> i64 {
        let id = self.activities.new_id();
        let activity = Activity {
            id,
            principal: principal.to_string(),
            protocol,
            text: text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into(),
            state: ActivityState::Queued,
            started_millis: self.runtime.now_millis(),
            error: None,
            action,
            is_stored: false,
            cancel,
            owner: principal.clone(),
        };
        self.activities.lists().live.insert(id, activity);
        id
    }

    pub fn admit_activity(&self, id: i64) {
        if let Some(activity) = self.activities.lists().live.get_mut(&id) {
            activity.state = ActivityState::Running;
        }
    }

    pub fn end_activity(&self, id: i64, failure: Option<&Error>) {
        let mut lists = self.activities.lists();
        let Some(mut activity) = lists.live.remove(&id) else { return };
        activity.action.iter().for_each(|(_, table)| self.expect_change(table.clone()));
        let Some(error) = failure else {
            lists.unstored.extend(activity.is_stored.then_some((id, None)));
            return;
        };
        (activity.state, activity.error) = (ActivityState::Failed, Some(error.to_string()));
        // Work that was refused, or that named no table there is, did nothing to one.
        if activity.is_stored || !matches!(error.kind(), ErrorKind::Busy | ErrorKind::NotFound) {
            lists.unstored.insert(id, Action::of(&activity, Some(self.runtime.now_millis())));
        }
        lists.failed.push_back(activity);
        if lists.failed.len() > FAILURES_KEPT {
            lists.failed.pop_front();
        }
    }

    /// Those that are queued or running, oldest first.
    pub fn activities(&self) -> Vec<Activity> {
        self.activities.lists().live.values().cloned().collect()
    }

    /// One that is queued or running, or that has just failed.
    pub fn activity(&self, id: i64) -> Result<Activity> {
        let lists = self.activities.lists();
        let found = lists.live.values().chain(&lists.failed).find(|activity| activity.id == id);
        found.cloned().ok_or_else(|| not_running(id))
    }

    pub fn cancel_activity(&self, id: i64) -> Result<()> {
        self.activities
            .lists()
            .live
            .get(&id)
            .map(|activity| activity.cancel.cancel())
            .ok_or_else(|| not_running(id))
    }
}

impl Catalog {
    /// The caller's own, or with `MONITOR` everybody's.
    pub fn activities(&self) -> Result<Vec<Activity>> {
        let (mut all, sees_all) = (self.service()?.activities(), self.require(Privilege::Monitor).is_ok());
        all.retain(|activity| sees_all || activity.owner == self.principal);
        Ok(all)
    }

    /// Another's error may quote rows, so only an administrator is shown it.
    pub fn activity(&self, id: i64) -> Result<Activity> {
        let mut activity = self.service()?.activity(id)?;
        if activity.owner != self.principal {
            self.require(Privilege::Monitor)?;
            activity.error.take_if(|_| self.require(Privilege::Admin).is_err());
        }
        Ok(activity)
    }

    pub fn cancel_activity(&self, id: i64) -> Result<()> {
        if self.service()?.activity(id)?.owner != self.principal {
            self.require(Privilege::Admin)?;
        }
        self.service()?.cancel_activity(id)
    }
}

fn not_running(id: i64) -> Error {
    Error::new(ErrorKind::NotFound, format!("query {id} is not running"))
        .with_help("list the queries in sys.queries")
}
