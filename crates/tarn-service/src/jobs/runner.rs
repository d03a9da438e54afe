//! Keeps the running jobs as their documents say, while this server holds the lease.
//!
//! The lease only keeps two servers from working against each other. What makes a stale owner harmless is that the
//! new one claims each table's position, after which the old one's commits fail.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tarn_catalog::{AuditEvent, AuditRecord, Catalog};
use tarn_ingest::{LogLine, Monitor, Readings};
use tarn_table::{Error, ErrorKind, Result};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::status::{Board, LEASE_MILLIS};
use super::store::REREAD_INTERVAL;
use super::{Job, JobKind, JobState, JobStatus, Jobs, Planner, supervised};
use crate::back_off;
use crate::schedule::Scheduler;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A job that has not stopped by then is cut off, which loses only uncommitted work.
const STOP_TIME: Duration = Duration::from_secs(15);
/// While this server holds the lease, it looks this often whether it still does.
const BOARD_INTERVAL: Duration = Duration::from_secs(1);
/// Readings are stored this often, and a change of state at once.
const READINGS_MILLIS: i64 = 1000;

struct Run {
    task: JoinHandle<Result<()>>,
    stop: CancellationToken,
    started: Instant,
    stopping_since: Option<Instant>,
}

struct Slot {
    job: Job,
    status: JobStatus,
    monitor: Arc<Monitor>,
    run: Option<Run>,
    /// In a row.
    failures: u32,
    retry_at: Instant,
    stored_line: Option<LogLine>,
}

struct Runner {
    jobs: Jobs,
    planner: Arc<dyn Planner>,
    owner: String,
    /// By id.
    slots: BTreeMap<String, Slot>,
    scheduler: Scheduler,
    /// As it is stored, and when that was read.
    board: Option<(Arc<Board>, Instant)>,
    /// The version of the documents, and when they were read.
    read: Option<(Option<String>, Instant)>,
    run_ended: Arc<Notify>,
}

/// Runs until `stop`, then lets each job commit. `owner` must be the same after a restart, and differ between
/// servers that can run at one time.
pub async fn run_jobs(
    catalog: Catalog,
    planner: Arc<dyn Planner>,
    owner: String,
    stop: CancellationToken,
    warn: impl Fn(Error),
) {
    let jobs = Jobs::new(&catalog);
    let interval = Duration::from_millis(if jobs.root.on_disk().is_some() { 100 } else { 1000 });
    let mut runner = Runner {
        scheduler: Scheduler::new(&jobs),
        board: None,
        jobs,
        planner,
        owner,
        slots: BTreeMap::new(),
        read: None,
        run_ended: Arc::default(),
    };
    let mut last_warning = String::new();
    while !stop.is_cancelled() {
        match runner.tick().await {
            Err(error) if error.to_string() != last_warning => {
                last_warning = error.to_string();
                warn(error.within("jobs"));
            }
            _ => {}
        }
        stop.run_until_cancelled(tokio::time::timeout(interval, runner.run_ended.notified())).await;
    }
    runner.close().await.unwrap_or_else(warn);
}

impl Runner {
    async fn tick(&mut self) -> Result<()> {
        let version = self.jobs.version().await?;
        if version.is_none()
            && self.slots.is_empty()
            && self.read.as_ref().is_some_and(|(_, at)| at.elapsed() < REREAD_INTERVAL)
        {
            return Ok(());
        }
        let (board, _) = match self
            .board
            .take()
            .filter(|(board, at)| board.owner == self.owner && at.elapsed() < BOARD_INTERVAL)
        {
            Some(known) => self.board.insert(known),
            None => self.board.insert((Arc::new(self.jobs.board().await?), Instant::now())),
        }
        .clone();
        if board.owner != self.owner && board.is_held(self.jobs.now_millis()) {
            (self.read, self.scheduler) = (None, Scheduler::new(&self.jobs));
            std::mem::take(&mut self.slots)
                .into_values()
                .filter_map(|slot| slot.run)
                .for_each(|run| run.task.abort());
            return Err(Error::new(
                ErrorKind::Busy,
                format!("the server {} runs them; this one takes over if it stops", board.owner),
            ));
        }
        if self.read.as_ref().is_none_or(|(read, at)| *read != version || at.elapsed() >= REREAD_INTERVAL) {
            self.follow_documents(&board).await?;
            self.read = Some((version, Instant::now()));
        }
        // A job is started only under a lease that has just been seen to hold.
        let mut stepped = Ok(());
        if board.owner == self.owner && board.is_held(self.jobs.now_millis() + LEASE_MILLIS / 3) {
            for slot in self.slots.values_mut() {
                slot.reap(&self.jobs.catalog).await;
                slot.steer(&self.jobs.catalog, &self.planner, &self.run_ended);
            }
            stepped = self.scheduler.step(&self.planner, &self.run_ended).await;
        } else if self.has_jobs() {
            self.run_ended.notify_one();
        }
        self.publish(&board, self.jobs.now_millis()).await.and(stepped)
    }

    fn has_jobs(&self) -> bool {
        !self.slots.is_empty() || !self.scheduler.statuses().is_empty()
    }

    async fn follow_documents(&mut self, board: &Board) -> Result<()> {
        let (scheduled, jobs): (Vec<_>, Vec<_>) =
            self.jobs.list().await?.into_iter().partition(|job| job.kind() == JobKind::Scheduled);
        self.scheduler.follow(scheduled).await;
        let gone = self.slots.extract_if(.., |id, _| jobs.iter().all(|job| job.id != *id));
        gone.filter_map(|(_, slot)| slot.run).for_each(|run| run.task.abort());
        for job in jobs {
            if let Some(slot) = self.slots.get_mut(&job.id) {
                slot.job = job;
                continue;
            }
            let (mut status, log) =
                (board.jobs.get(&job.id).cloned().unwrap_or_default(), self.jobs.log(&job).await?);
            // A new server may have what a failed job lacked.
            if !matches!(status.state, JobState::Finished | JobState::Stopped) {
                status.state = JobState::Pending;
            }
            let (mut readings, stored_line) = (status.readings.clone(), log.back().cloned());
            readings.log = log;
            let monitor = Arc::new(Monitor::new(self.jobs.catalog.runtime().clone(), readings));
            self.slots.insert(
                job.id.clone(),
                Slot { job, status, monitor, run: None, failures: 0, retry_at: Instant::now(), stored_line },
            );
        }
        Ok(())
    }

    /// `renewed_millis` is 0 to give the lease up.
    async fn publish(&mut self, stored: &Board, renewed_millis: i64) -> Result<()> {
        let streams = Vec::from_iter(self.slots.iter().map(|(id, slot)| (id, slot.status())));
        let statuses = || streams.iter().map(|(id, status)| (*id, status)).chain(self.scheduler.statuses());
        let differs = |same: &dyn Fn(&JobStatus, &JobStatus) -> bool| {
            statuses().count() != stored.jobs.len()
                || statuses().any(|(id, status)| !stored.jobs.get(id).is_some_and(|old| same(old, status)))
        };
        // Scheduled jobs may start and end by the hundred in a second.
        let outline = |job: &JobStatus| {
            (
                if job.state == JobState::Scheduled { JobState::Running } else { job.state },
                job.revision,
                job.readings.phase,
            )
        };
        let age = (renewed_millis - stored.renewed_millis).abs();
        let is_due = differs(&|old, new| outline(old) == outline(new))
            || age >= READINGS_MILLIS && differs(&|old, new| old == new)
            || self.has_jobs() && (age >= LEASE_MILLIS / 5 || stored.owner != self.owner);
        if !is_due {
            return Ok(());
        }
        // This server may have stood still since `stored` was read. The next tick gives way.
        let current = self.jobs.board().await?;
        if current.owner != self.owner && current.is_held(self.jobs.now_millis()) {
            self.board = None;
            return Ok(());
        }
        let board = Board {
            owner: self.owner.clone(),
            renewed_millis,
            jobs: statuses().map(|(id, status)| (id.clone(), status.clone())).collect(),
        };
        for slot in self
            .slots
            .values_mut()
            .filter(|slot| slot.monitor.readings().log.back() != slot.stored_line.as_ref())
        {
            let log: VecDeque<LogLine> = slot.monitor.readings().log.clone();
            self.jobs.logs.write(&slot.job.id, &log).await?;
            slot.stored_line = log.back().cloned();
        }
        // It is read again soon all the same, in case another server wrote it at the same time.
        let read_at = self.board.take().map(|(_, at)| at);
        self.jobs.root.write(Board::NAME, &board).await?;
        self.board = read_at.filter(|_| stored.owner == self.owner).map(|at| (Arc::new(board), at));
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        let runs = Vec::from_iter(self.slots.values_mut().filter_map(|slot| slot.run.take()));
        runs.iter().for_each(|run| run.stop.cancel());
        let deadline = Instant::now() + STOP_TIME;
        for mut run in runs {
            drop(tokio::time::timeout_at(deadline.into(), &mut run.task).await);
            run.task.abort();
        }
        if !self.has_jobs() {
            return Ok(());
        }
        let board = self.jobs.board().await?;
        if board.owner != self.owner {
            return Ok(());
        }
        self.scheduler.close().await?;
        self.publish(&board, 0).await
    }
}

impl Slot {
    fn status(&self) -> JobStatus {
        let mut current = self.monitor.readings();
        let log = std::mem::take(&mut current.log);
        let readings: Readings = current.clone();
        current.log = log;
        // A run that has reached its source is past the failures before it.
        let has_recovered =
            self.status.state == JobState::Retrying && self.run.is_some() && readings.phase.is_some();
        JobStatus {
            state: if has_recovered { JobState::Running } else { self.status.state },
            readings,
            ..self.status.clone()
        }
    }

    /// Takes the outcome of a run that has ended.
    async fn reap(&mut self, catalog: &Catalog) {
        let Some(run) = self.run.take_if(|run| run.task.is_finished()) else { return };
        let outcome = run.task.await.unwrap_or_else(|cause| Err(Error::new(ErrorKind::Cancelled, cause)));
        let had_begun = self.monitor.readings().phase.take().is_some();
        let error = match outcome {
            Err(error) if error.kind() == ErrorKind::Cancelled && run.stop.is_cancelled() => return,
            Err(error) if error.kind() == ErrorKind::Cancelled => {
                self.monitor.log("info", error);
                self.status.state = JobState::Pending;
                return;
            }
            Err(error) => error,
            Ok(()) => {
                self.monitor.log("info", "Finished");
                self.status.state = JobState::Finished;
                return;
            }
        };
        self.monitor.log("error", &error);
        if self.status.last_error != Some(error.to_string()) {
            if error.kind() == ErrorKind::Forbidden {
                let record = || AuditRecord::new(AuditEvent::Refusal, "job", &self.job.name, Some(&error));
                catalog.acting_as(&self.job.owner).audit(record);
            }
            tracing::warn!(job = self.job.name, "a job failed: {error}");
        }
        let is_lasting = matches!(
            error.kind(),
            ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::Corrupt | ErrorKind::TooLarge
        );
        (self.status.state, self.status.last_error) =
            (if is_lasting { JobState::Failed } else { JobState::Retrying }, Some(error.to_string()));
        self.failures =
            if had_begun && run.started.elapsed() > LONGEST_PAUSE { 0 } else { self.failures + 1 };
        self.retry_at = Instant::now() + back_off(self.failures + 1, FIRST_PAUSE, LONGEST_PAUSE);
    }

    fn steer(&mut self, catalog: &Catalog, planner: &Arc<dyn Planner>, ended: &Arc<Notify>) {
        let is_changed = self.status.revision != self.job.revision;
        if let Some(run) = &mut self.run {
            if is_changed {
                run.stop.cancel();
                if run.stopping_since.get_or_insert_with(Instant::now).elapsed() > STOP_TIME {
                    run.task.abort();
                }
            }
            return;
        }
        if is_changed {
            (self.status.revision, self.status.state, self.failures) =
                (self.job.revision, JobState::Pending, 0);
        }
        match self.status.state {
            JobState::Pending if self.job.is_stopped => {
                self.monitor.log("info", "Stopped");
                self.status.state = JobState::Stopped;
                return;
            }
            JobState::Pending => {
                self.monitor.log("info", "Started");
                (self.status.state, self.status.last_error) = (JobState::Running, None);
            }
            JobState::Retrying if self.retry_at <= Instant::now() => self.status.restarts += 1,
            _ => return,
        }
        let (job, monitor, stop) = (self.job.clone(), self.monitor.clone(), CancellationToken::new());
        let (catalog, planner, ended, stopped) =
            (catalog.clone(), planner.clone(), ended.clone(), stop.clone());
        let task = tokio::spawn(async move {
            let run = async {
                if job.kind() == JobKind::Stream {
                    return Box::pin(run_stream(&job, &catalog, planner.as_ref(), monitor, stopped)).await;
                }
                let outcome = stopped.run_until_cancelled(planner.keep_fresh(&job, &monitor)).await;
                outcome.unwrap_or_else(|| Err(Error::new(ErrorKind::Cancelled, "the job was stopped")))
            };
            supervised(run, &ended).await
        });
        self.run = Some(Run { task, stop, started: Instant::now(), stopping_since: None });
    }
}

/// With its owner's rights. It is planned again whenever the rules change, and ends if it no longer could be.
async fn run_stream(
    job: &Job,
    catalog: &Catalog,
    planner: &dyn Planner,
    monitor: Arc<Monitor>,
    stop: CancellationToken,
) -> Result<()> {
    let (mut rules, catalog) = (catalog.watch_rules(), catalog.acting_as(&job.owner));
    let (feed, ending) = (planner.plan(job).await?, stop.child_token());
    let revoked = async {
        while job.owner.user().is_some() && rules.changed().await.is_ok() {
            match planner.plan(job).await {
                Err(error) if error.kind() == ErrorKind::Forbidden => return error,
                _ => {}
            }
        }
        std::future::pending().await
    };
    let mut run = std::pin::pin!(feed.run(&catalog, monitor, ending.clone()));
    tokio::select! {
        outcome = &mut run => outcome,
        refusal = revoked => {
            ending.cancel();
            drop(run.await);
            Err(refusal)
        }
    }
}
