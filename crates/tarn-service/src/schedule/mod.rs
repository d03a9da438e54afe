//! Jobs that run a script for each time of a timetable, once the jobs and partitions that they wait for are done.
//!
//! A run is named by its logical time, and a job's runs are in its [`ledger`]. What is due follows from the ledgers alone,
//! so a crash loses no trigger. A run records the versions of what it waited for, and is run again when one changes.

mod attempt;
mod clock;
mod conditions;
mod entry;
mod ledger;
mod orders;
mod partitions;
mod scheduler;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_table::{Error, Result, parse_duration};

pub use attempt::Attempt;
pub use clock::Clock;
pub use ledger::{Run, RunState};
pub(crate) use orders::Order;
pub(crate) use scheduler::Scheduler;

/// When a job runs. Its times are those of its cron; with none, those of its first job; with none, those of its first partition.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Schedule {
    pub cron: Option<String>,
    /// The jobs that must have succeeded.
    pub after: Vec<String>,
    pub partitions: Vec<AwaitedPartition>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AwaitedPartition {
    /// `db.table`.
    pub table: String,
    /// Each partition column, and its value with parameters.
    pub values: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CatchUp {
    All,
    Latest,
    None,
}

/// A scheduled job's options.
#[derive(Clone, Copy)]
struct RunPolicy {
    retries: u32,
    retry_millis: i64,
    timeout_millis: Option<i64>,
    catch_up: CatchUp,
}

impl RunPolicy {
    const KEYS: [&str; 4] = ["retries", "retry-delay", "timeout", "catch-up"];

    fn read(options: &BTreeMap<String, String>) -> Result<Self> {
        let mut policy =
            Self { retries: 0, retry_millis: 60_000, timeout_millis: None, catch_up: CatchUp::Latest };
        for (key, value) in options {
            let refuse = |what: &str| {
                Error::invalid(format!("'{key}' cannot be '{value}'")).with_help(format!("give {what}"))
            };
            let millis = || {
                parse_duration(value)
                    .filter(|millis| *millis >= 0)
                    .ok_or_else(|| refuse("a time such as '5 min'"))
            };
            match (key.as_str(), value.to_lowercase().as_str()) {
                ("retries", count) => {
                    policy.retries = count
                        .parse()
                        .ok()
                        .filter(|count| *count <= 100)
                        .ok_or_else(|| refuse("a count up to 100"))?
                }
                ("retry-delay", _) => policy.retry_millis = millis()?,
                ("timeout", _) => policy.timeout_millis = Some(millis()?).filter(|millis| *millis > 0),
                ("catch-up", "all") => policy.catch_up = CatchUp::All,
                ("catch-up", "latest") => policy.catch_up = CatchUp::Latest,
                ("catch-up", "none") => policy.catch_up = CatchUp::None,
                ("catch-up", _) => return Err(refuse("all, latest or none")),
                _ => {
                    return Err(Error::invalid(format!("a scheduled job has no option '{key}'"))
                        .with_help(format!("it has {}", Self::KEYS.join(", ")))
                        .with_suggestion(key, Self::KEYS));
                }
            }
        }
        Ok(policy)
    }
}

impl Schedule {
    /// Refuses what could never run. The jobs that it names are checked when it is stored.
    pub fn check(&self, clock: &Clock, options: &BTreeMap<String, String>, now_millis: i64) -> Result<()> {
        RunPolicy::read(options)?;
        if let Some(cron) = &self.cron
            && clock.timetable(cron)?.after(now_millis).is_none()
        {
            return Err(Error::invalid(format!("the schedule '{cron}' has no time to come")));
        }
        for partition in &self.partitions {
            partition.filled(clock, now_millis)?;
        }
        match self.leading_partition() {
            Some(partition)
                if clock.time_of(&partition.templates(), &partition.filled(clock, now_millis)?).is_none() =>
            {
                Err(Error::invalid(format!(
                    "the partition of {} does not tell a run's date",
                    partition.table
                ))
                .with_help("write it as in (day = '${logical_date}'), or give the job a SCHEDULE"))
            }
            _ => Ok(()),
        }
    }

    fn leading_job(&self) -> Option<&str> {
        self.after.first().filter(|_| self.cron.is_none()).map(String::as_str)
    }

    fn leading_partition(&self) -> Option<&AwaitedPartition> {
        self.partitions.first().filter(|_| self.cron.is_none() && self.after.is_empty())
    }
}

impl AwaitedPartition {
    fn templates(&self) -> Vec<&str> {
        self.values.iter().map(|(_, template)| template.as_str()).collect()
    }

    fn filled(&self, clock: &Clock, logical_millis: i64) -> Result<Vec<String>> {
        self.templates().into_iter().map(|template| clock.fill(template, logical_millis)).collect()
    }
}
