//! What a running job shows of itself.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};
use tarn_table::Runtime;

use super::Totals;
use crate::source::masked_text;

const MAX_LOG_LINES: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Phase {
    Copying,
    CatchingUp,
    Live,
}

impl Phase {
    pub fn name(self) -> &'static str {
        ["copying", "catching up", "live"][self as usize]
    }
}

/// How much of the source is not yet stored.
pub(crate) enum Lag {
    Records(i64),
    Bytes(i64),
    Files(usize),
    Snapshots(i64),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Readings {
    pub phase: Option<Phase>,
    /// As stored.
    pub position: Option<String>,
    pub lag: Option<i64>,
    pub lag_unit: Option<String>,
    pub totals: Totals,
    pub committed_millis: Option<i64>,
    pub topics: Vec<String>,
    /// The tables that it writes, and why each is paused if it is.
    pub tables: BTreeMap<String, Option<String>>,
    pub log: VecDeque<LogLine>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogLine {
    pub time_millis: i64,
    pub level: String,
    pub message: String,
}

impl LogLine {
    /// `level` is info, warning or error.
    pub fn new(time_millis: i64, level: &str, message: impl std::fmt::Display) -> Self {
        Self { time_millis, level: level.into(), message: message.to_string() }
    }
}

pub struct Monitor {
    runtime: Arc<Runtime>,
    readings: Mutex<Readings>,
    secrets: Mutex<Vec<String>>,
}

impl Monitor {
    /// It goes on from `earlier`.
    pub fn new(runtime: Arc<Runtime>, earlier: Readings) -> Self {
        Self { runtime, readings: Mutex::new(Readings { phase: None, ..earlier }), secrets: Mutex::default() }
    }

    pub fn readings(&self) -> MutexGuard<'_, Readings> {
        self.readings.lock().expect("nothing panics under this lock")
    }

    /// `level` is info, warning or error.
    pub fn log(&self, level: &str, message: impl std::fmt::Display) {
        let message =
            masked_text(&message.to_string(), &self.secrets.lock().expect("nothing panics under this lock"));
        let time_millis = self.runtime.now_millis();
        let log = &mut self.readings().log;
        // A failure that repeats must not push its causes out.
        log.pop_back_if(|last| last.message == message);
        log.push_back(LogLine { time_millis, level: level.into(), message });
        log.drain(..log.len().saturating_sub(MAX_LOG_LINES));
    }

    pub(crate) fn report(&self, phase: Phase, lag: Option<Lag>) {
        let (lag, unit) = lag
            .map(|lag| match lag {
                Lag::Records(count) => (count.max(0), "records".to_owned()),
                Lag::Bytes(count) => (count.max(0), "bytes".into()),
                Lag::Snapshots(count) => (count.max(0), "snapshots".into()),
                Lag::Files(count) => (count as i64, "files".into()),
            })
            .unzip();
        let mut readings = self.readings();
        (readings.phase, readings.lag, readings.lag_unit) = (Some(phase), lag, unit);
    }

    pub(super) fn hide(&self, secrets: Vec<String>) {
        *self.secrets.lock().expect("nothing panics under this lock") = secrets;
    }
}
