//! What a job stores. These are formats that later releases must read.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tarn_catalog::{Catalog, Folder, TableName};
use tarn_table::{ErrorKind, Result};

use super::Requests;
use crate::decode::message::Offset;

/// For each log, the first offset that has not been applied.
pub(crate) type Lanes = BTreeMap<String, Offset>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Totals {
    /// Records, whether or not a filter let their rows through.
    pub applied: u64,
    pub quarantined: u64,
    /// Records that change no row.
    pub skipped: u64,
    pub zero_dates: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.applied += other.applied;
        self.quarantined += other.quarantined;
        self.skipped += other.skipped;
        self.zero_dates += other.zero_dates;
    }
}

/// Stored with a table's rows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct State {
    /// Counts the times that it was stored. A quarantined record with a higher one was never committed.
    pub(super) serial: i64,
    pub(super) connector: String,
    pub(super) lanes: Lanes,
    /// A reset that names only some lanes leaves the others here.
    pub(super) before_reset: Lanes,
    /// The connector's own: of the source, and of this table.
    pub(super) source: Value,
    pub(super) table: Value,
    /// What `source` was, in the run that follows a reset.
    #[serde(skip)]
    pub(super) source_before_reset: Value,
    /// The source tables whose messages have come here.
    pub(super) fed_by: BTreeSet<String>,
    pub(super) totals: Totals,
    pub(super) resets: u64,
    pub(super) replays: u64,
    /// The last replay of the job's own quarantine that this table has had its part of.
    pub(super) job_replays: u64,
    /// Records that have been applied, and may still be in quarantine.
    pub(super) replayed: Vec<String>,
    /// By folder, the partitions that are to be marked as done.
    pub(super) open_partitions: BTreeMap<String, OpenPartition>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct OpenPartition {
    pub(super) written_millis: i64,
    /// The source's folders that have filled it, and are not complete.
    pub(super) folders: BTreeSet<String>,
}

/// The requests that have been carried out. No rollback takes this back, or it would have them carried out again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Performed {
    pub(super) resets: u64,
    pub(super) replays: u64,
}

impl Performed {
    pub(super) fn document(job_id: &str) -> String {
        format!("{job_id}-performed")
    }
}

impl State {
    pub(super) fn performed(&self) -> Performed {
        Performed { resets: self.resets, replays: self.replays }
    }

    /// True if it was reset.
    pub(super) fn follow_reset(&mut self, requests: &Requests) -> bool {
        let is_asked = self.resets != requests.resets;
        if is_asked {
            self.before_reset.append(&mut self.lanes);
            self.source_before_reset = self.source.take();
            (self.table, self.resets) = (Value::Null, requests.resets);
            self.connector.clear();
        }
        is_asked
    }
}

pub(super) fn advance(lanes: &mut Lanes, lane: &str, offset: Offset) {
    match lanes.get_mut(lane) {
        Some(known) => *known = offset.max(*known),
        None => drop(lanes.insert(lane.into(), offset)),
    }
}

/// A lane that `to` lacks is read from its beginning.
pub(super) fn rewind(lanes: &mut Lanes, to: &Lanes) {
    lanes.retain(|lane, offset| to.get(lane).map(|earlier| *offset = *earlier.min(offset)).is_some());
}

/// Tables cannot commit together, so a job that writes several keeps this, and writes it after their commits.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Floor {
    pub(super) database: String,
    /// All before this is in its table, unless that is paused.
    pub(super) resume: Lanes,
    /// Where the job began.
    pub(super) first: Lanes,
    /// That of the records which belong to no table.
    pub(super) state: State,
    /// Each table's serial. One with a lower serial has been rolled back.
    pub(super) tables: BTreeMap<String, i64>,
    pub(super) paused: BTreeMap<String, Paused>,
    pub(super) starts: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Paused {
    pub(super) reason: String,
    pub(super) resume: Lanes,
}

pub(super) fn floors(catalog: &Catalog) -> Folder {
    catalog.own_folder("jobs/positions")
}

pub(super) async fn forget(catalog: &Catalog, id: &str, table: Option<&TableName>) -> Result<()> {
    let floor: Floor = floors(catalog).read(id).await?.unwrap_or_default();
    let mirrored = floor.tables.keys().filter_map(|table| TableName::new(&floor.database, table).ok());
    for name in Vec::from_iter(mirrored.chain(table.cloned())) {
        match catalog.table(&name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            table => table?.forget_progress(id).await?,
        }
    }
    floors(catalog).remove(&Performed::document(id)).await?;
    floors(catalog).remove(id).await
}
