//! What a run waits for, and whether that has changed since it ran.

use std::collections::BTreeMap;

use super::entry::Entry;
use super::partitions::{DonePartitions, marked};
use super::{Clock, Run, RunState, Schedule};

type Inputs = BTreeMap<String, (i64, String)>;

pub(super) enum Readiness {
    Ready(Inputs),
    Waiting(String),
    /// A run that it needs was skipped or missed.
    Moot(Inputs, String),
}

pub(super) struct Conditions<'a> {
    pub(super) schedule: &'a Schedule,
    pub(super) clock: Clock,
    /// In the order of `schedule.after`. `None` for one that is gone.
    pub(super) jobs: Vec<Option<&'a Entry>>,
    pub(super) partitions: &'a DonePartitions,
    pub(super) now_millis: i64,
}

impl Conditions<'_> {
    /// Which of another job's runs this time needs: its last of the same date up to then, or else its first of that
    /// date, or else its last before.
    fn counterpart(&self, other: &Entry, time: i64) -> i64 {
        let is_same_date = |other: &i64| self.clock.date(*other) == self.clock.date(time);
        let (before, after) = match &other.timetable {
            _ if other.ledger.runs.contains_key(&time) => return time,
            Some(timetable) => (timetable.at_or_before(time), timetable.after(time)),
            None => {
                let mut times = other.ledger.runs.keys().copied().filter(is_same_date);
                (times.clone().rfind(|other| *other <= time), times.next())
            }
        };
        before.filter(is_same_date).or(after.filter(is_same_date)).or(before).unwrap_or(time)
    }

    pub(super) fn of(&self, time: i64, run: &Run) -> Readiness {
        let mut inputs = Inputs::new();
        for (name, other) in self.schedule.after.iter().zip(&self.jobs) {
            let Some(other) = other else {
                return Readiness::Waiting(format!("job {name}, which does not exist"));
            };
            let (needed, runs) = (self.counterpart(other, time), &other.ledger.runs);
            // A later run of that date stands in for one that was missed, unless this job has only the other's times.
            let its_time = runs
                .range(needed..)
                .take_while(|(later, _)| self.clock.date(**later) == self.clock.date(needed))
                .find(|(_, its_run)| its_run.state != RunState::Skipped)
                .filter(|_| self.schedule.cron.is_some())
                .map_or(needed, |(later, _)| *later);
            let (its_run, shown) = (
                other.ledger.runs.get(&its_time),
                format!("the run of {name} for {}", self.clock.text(its_time)),
            );
            inputs.insert(name.clone(), (its_time, its_run.map(|run| run.id.clone()).unwrap_or_default()));
            match its_run.map(|run| run.state) {
                Some(RunState::Succeeded) => {}
                Some(RunState::Skipped) if !run.is_asked_for => {
                    return Readiness::Moot(inputs, format!("{shown} was skipped"));
                }
                Some(RunState::Failed) => return Readiness::Waiting(format!("{shown}, which has failed")),
                Some(RunState::Waiting | RunState::Running) => return Readiness::Waiting(shown),
                // A user may run a job for dates from before the others existed.
                _ if run.is_asked_for && its_time <= self.now_millis => {}
                None if runs.range(its_time..).next().is_some() => {
                    return Readiness::Moot(inputs, format!("{shown} was missed"));
                }
                _ if its_time <= self.now_millis => {
                    return Readiness::Waiting(format!("{shown}, which is not queued"));
                }
                _ => return Readiness::Waiting(shown),
            }
        }
        for (name, mark) in self.marks(time) {
            let Some(millis) = mark else { return Readiness::Waiting(name) };
            inputs.insert(name, (time, millis.to_string()));
        }
        Readiness::Ready(inputs)
    }

    fn marks(&self, time: i64) -> impl Iterator<Item = (String, Option<i64>)> {
        self.schedule.partitions.iter().map(move |partition| {
            let values = partition.filled(&self.clock, time).unwrap_or_default();
            let spelt =
                partition.values.iter().zip(&values).map(|((column, _), value)| format!("{column}={value}"));
            let name = format!("partition {} of {}", Vec::from_iter(spelt).join("/"), partition.table);
            (name, self.partitions.of(&partition.table).and_then(|marks| marked(marks, &values)))
        })
    }

    /// What has been done again since the run read it, if anything. Another job's run counts from when it is queued, so
    /// that all which follow it wait together, and each runs once. Also whether a user asked for that.
    pub(super) fn renewed(&self, time: i64, run: &Run) -> Option<(String, bool)> {
        let of_job = |(name, other): (&String, &Option<&Entry>)| {
            let (its_time, id) = run.inputs.get(name)?;
            let renewed = other.as_ref()?.ledger.runs.get(its_time).filter(|its_run| its_run.id != *id)?;
            Some((format!("{name} runs again"), renewed.is_asked_for))
        };
        let of_partition = |(name, mark): (String, Option<i64>)| {
            (run.inputs.get(&name)?.1 != mark?.to_string())
                .then(|| (format!("{name} was marked as done again"), false))
        };
        if run.inputs.is_empty() {
            return None;
        }
        self.schedule
            .after
            .iter()
            .zip(&self.jobs)
            .find_map(of_job)
            .or_else(|| self.marks(time).find_map(of_partition))
    }

    /// The times that the leading job or partition has, when each last changed, and whether a user asked for it.
    pub(super) fn leading_times(&self) -> Vec<(i64, i64, bool)> {
        if let Some(partition) = self.schedule.leading_partition() {
            let (marks, templates) =
                (self.partitions.of(&partition.table).into_iter().flatten(), partition.templates());
            return marks
                .filter_map(|(values, millis)| {
                    Some((self.clock.time_of(&templates, values)?, *millis, false))
                })
                .collect();
        }
        let leader = self.schedule.leading_job().and(self.jobs.first().copied().flatten());
        leader
            .into_iter()
            .flat_map(|leader| &leader.ledger.runs)
            .map(|(time, run)| (*time, run.changed_millis, run.is_asked_for))
            .collect()
    }
}
