//! What users ask of a scheduled job. An order waits in the job's document until the server has put it in the ledger.

use serde::{Deserialize, Serialize};
use tarn_table::{Error, Result, same_name};

use super::attempt::Steps;
use super::clock::Timetable;
use super::ledger::{Ledger, MOST_RUNS};
use super::{Clock, Run, RunState, Schedule};
use crate::{Job, Jobs};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(super) serial: u64,
    pub(super) times: Vec<i64>,
    /// A run that has failed goes on from that statement.
    pub(super) resumes: bool,
}

impl Job {
    fn scheduled(&self) -> Result<&Schedule> {
        self.schedule.as_ref().ok_or_else(|| {
            Error::invalid(format!("job {} is not scheduled", self.name))
                .with_help("only a job with SCHEDULE or AFTER has runs")
        })
    }
}

impl Jobs {
    pub(super) async fn ledger(&self, job: &Job) -> Result<Ledger> {
        Ok(self.runs.read(&job.id).await?.unwrap_or_default())
    }

    /// By logical time.
    pub async fn runs(&self, job: &Job) -> Result<Vec<(i64, Run)>> {
        Ok(self.ledger(job).await?.runs.into_iter().collect())
    }

    pub(crate) async fn remove_runs(&self, job: &Job) -> Result<()> {
        self.runs.remove(&Steps::document(&job.id)).await?;
        self.runs.remove(&job.id).await
    }

    /// `None` if its times come from partitions.
    async fn timetable(&self, job: &Job) -> Result<Option<Timetable>> {
        let mut job = job.clone();
        while let Some(leader) = job.scheduled()?.leading_job() {
            job = self.get(leader).await?;
        }
        job.scheduled()?.cron.as_ref().map(|cron| Clock::new(&job.time_zone)?.timetable(cron)).transpose()
    }

    /// Notes in `job` that it is to run afresh for its times from one date or time to another; with none, for its latest.
    /// Returns the times.
    pub async fn order_runs(&self, job: &mut Job, range: Option<(&str, &str)>) -> Result<Vec<i64>> {
        let (clock, timetable) = (Clock::new(&job.time_zone)?, self.timetable(job).await?);
        let today = clock.date(self.now_millis()).to_string();
        let (from, to) = range.unwrap_or((&today, &today));
        let (first, last) = (clock.span(from)?.0, clock.span(to)?.1);
        // A run that was made early would read rows that have not come, and its time would then pass with none.
        let (is_one_time, last) = (first == last, last.min(self.now_millis()));
        let times: Vec<i64> = match timetable {
            Some(timetable) if range.is_none() => {
                timetable.at_or_before(self.now_millis()).into_iter().collect()
            }
            _ if first > last => Vec::new(),
            _ if is_one_time => vec![first],
            Some(timetable) => timetable.between(first, last).take(MOST_RUNS + 1).collect(),
            None => {
                let midnights = clock
                    .date(first)
                    .iter_days()
                    .filter_map(|date| Some(clock.span(&date.to_string()).ok()?.0));
                midnights.take_while(|time| *time <= last).take(MOST_RUNS + 1).collect()
            }
        };
        match times.len() {
            0 => {
                Err(Error::invalid(format!("job {} has no time from {from} to {to} that has come", job.name))
                    .with_help("give other dates, or one time of day"))
            }
            count if count > MOST_RUNS => Err(Error::invalid(format!("that is more than {MOST_RUNS} runs"))
                .with_help("ask for them in parts")),
            _ => self.order(job, times, false).await,
        }
    }

    /// Notes in `job` that its failed runs, or those of one date or time, are to go on. Returns their times.
    pub async fn order_resumption(&self, job: &mut Job, of: Option<&str>) -> Result<Vec<i64>> {
        job.scheduled()?;
        let (first, last) =
            of.map_or(Ok((i64::MIN, i64::MAX)), |text| Clock::new(&job.time_zone)?.span(text))?;
        let runs = self.ledger(job).await?.runs;
        let failed = Vec::from_iter(
            runs.range(first..=last).filter(|(_, run)| run.state == RunState::Failed).map(|(time, _)| *time),
        );
        if failed.is_empty() {
            return Err(Error::invalid(format!("job {} has no such failed run", job.name)).with_help(
                format!("RUN JOB {} FOR '2026-03-01' runs all of its statements again", job.name),
            ));
        }
        self.order(job, failed, true).await
    }

    async fn order(&self, job: &mut Job, times: Vec<i64>, resumes: bool) -> Result<Vec<i64>> {
        let done = self.ledger(job).await?.orders_done;
        let serial = job.orders.last().map_or(done, |last| last.serial.max(done)) + 1;
        job.orders.retain(|order| order.serial > done);
        job.orders.push(Order { serial, times: times.clone(), resumes });
        Ok(times)
    }

    /// Gives the jobs that it waits for their own spelling. Refuses one that is missing or that waits for this one.
    pub(crate) async fn check_order(&self, job: &mut Job) -> Result<()> {
        let Some(schedule) = &mut job.schedule else { return Ok(()) };
        let mut paths = Vec::new();
        for name in &mut schedule.after {
            if !same_name(name, &job.name) {
                let other = self.get(name).await?;
                other.scheduled()?;
                *name = other.name;
            }
            paths.push(vec![job.name.clone(), name.clone()]);
        }
        let mut seen = std::collections::HashSet::new();
        while let Some(path) = paths.pop() {
            let last = &path[path.len() - 1];
            if same_name(last, &job.name) {
                return Err(Error::invalid(format!(
                    "the jobs would wait for each other: {}",
                    path.join(" after ")
                ))
                .with_help("leave one AFTER out"));
            }
            // Nothing waits for a job that is new.
            if job.revision > 0 && seen.insert(last.clone()) {
                let earlier =
                    self.find(last).await?.and_then(|other| other.schedule).map(|schedule| schedule.after);
                paths.extend(earlier.into_iter().flatten().map(|name| [&path[..], &[name]].concat()));
            }
        }
        Ok(())
    }

    pub(crate) async fn check_not_awaited(&self, job: &Job) -> Result<()> {
        let waits =
            |other: &Job| other.schedule.as_ref().is_some_and(|schedule| schedule.after.contains(&job.name));
        match self.list().await?.into_iter().find(waits) {
            Some(other) => Err(Error::invalid(format!("job {} runs after {}", other.name, job.name))
                .with_help(format!("drop or replace {} first", other.name))),
            None => Ok(()),
        }
    }
}
