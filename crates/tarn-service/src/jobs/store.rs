//! Reads and changes the jobs' documents.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use tarn_catalog::{Catalog, Folder, Source, TableName};
use tarn_ingest::{Feed, LogLine, reader_name};
use tarn_table::{Error, ErrorKind, Result, same_name};

use super::status::{Board, Part};
use super::{Job, JobKind, JobStatus};
use crate::locked;

/// How long a change waits for the server to act on it.
const PATIENCE: Duration = Duration::from_secs(30);
/// Its content changes with any job, so that a server need watch only this.
const VERSION: &str = "version";

/// In case a change's author crashed before announcing it.
pub(super) const REREAD_INTERVAL: Duration = Duration::from_secs(60);

struct Listed {
    version: Option<String>,
    at: Instant,
    jobs: Vec<Job>,
}

#[derive(Clone)]
pub struct Jobs {
    pub(crate) catalog: Catalog,
    /// Lists hold only the jobs that this one may operate.
    viewer: Option<Catalog>,
    pub(super) root: Folder,
    definitions: Folder,
    pub(super) boards: Folder,
    pub(super) logs: Folder,
    pub(crate) runs: Folder,
    /// Shared by clones.
    listed: Arc<Mutex<Option<Listed>>>,
}

impl Jobs {
    pub fn new(catalog: &Catalog) -> Self {
        let folder = |name| catalog.own_folder(name);
        Self {
            catalog: catalog.unrestricted(),
            viewer: None,
            root: folder("jobs"),
            definitions: folder("jobs/definitions"),
            boards: folder("jobs/boards"),
            logs: folder("jobs/logs"),
            runs: folder("jobs/runs"),
            listed: Arc::default(),
        }
    }

    /// Whose lists hold only the jobs that the catalog's principal may operate.
    pub fn seen_by(catalog: &Catalog) -> Self {
        Self::new(catalog).for_viewer(catalog)
    }

    pub(crate) fn for_viewer(&self, catalog: &Catalog) -> Self {
        Self { viewer: Some(catalog.clone()), ..self.clone() }
    }

    pub(crate) fn now_millis(&self) -> i64 {
        self.catalog.runtime().now_millis()
    }

    pub(super) async fn version(&self) -> Result<Option<String>> {
        self.root.read(VERSION).await
    }

    pub(super) async fn main_board(&self) -> Result<Board> {
        Ok(self.root.read(Board::NAME).await?.unwrap_or_default())
    }

    pub(super) async fn board(&self) -> Result<Board> {
        let board = self.main_board().await?;
        if board.store.is_none() {
            return Ok(board);
        }
        let seats = self.boards.names().await?;
        let parts = futures::future::try_join_all(seats.iter().map(|seat| self.boards.read(seat))).await?;
        // Only a server of the same store can know that another has been struck off.
        let leases = self.catalog.leases();
        let knows_members = leases.store_id() == board.store.as_deref();
        let is_gone =
            |seat: &str| knows_members && !seat.parse().is_ok_and(|seat| leases.is_seat_taken(seat));
        let parts = parts
            .into_iter()
            .zip(&seats)
            .filter_map(|(board, seat)| Some(Part { board: board?, is_gone: is_gone(seat) }));
        Ok(board.with_parts(parts.collect(), self.now_millis()))
    }

    /// By name.
    pub async fn list(&self) -> Result<Vec<Job>> {
        let mut jobs = self.list_all().await?;
        jobs.retain(|job| self.viewer.iter().all(|viewer| job.require_operator(viewer).is_ok()));
        Ok(jobs)
    }

    async fn list_all(&self) -> Result<Vec<Job>> {
        let (version, at) = (self.version().await?, Instant::now());
        if let Some(listed) = locked(&self.listed)
            .as_ref()
            .filter(|listed| listed.version == version && listed.at.elapsed() < REREAD_INTERVAL)
        {
            return Ok(listed.jobs.clone());
        }
        let reads = Vec::from_iter(
            self.definitions
                .names()
                .await?
                .into_iter()
                .map(|name| async move { self.definitions.read::<Job>(&name).await }),
        );
        let jobs: Vec<_> = stream::iter(reads).buffered(16).try_collect().await?;
        let jobs = Vec::from_iter(jobs.into_iter().flatten());
        *locked(&self.listed) = Some(Listed { version, at, jobs: jobs.clone() });
        Ok(jobs)
    }

    pub async fn statuses(&self) -> Result<Vec<(Job, JobStatus)>> {
        let (jobs, mut board) = (self.list().await?, self.board().await?);
        if let Some(unstored) = self.unstored_statuses() {
            board.jobs.extend(unstored);
            board.renewed_millis = self.now_millis();
        }
        Ok(jobs
            .into_iter()
            .map(|job| (board.status(&job, self.now_millis()), job))
            .map(|(status, job)| (job, status))
            .collect())
    }

    fn unstored_statuses(&self) -> Option<BTreeMap<String, JobStatus>> {
        let unstored = self.catalog.service().ok()?.unstored_statuses().clone()?;
        serde_json::from_value(unstored).ok()
    }

    pub async fn find(&self, name: &str) -> Result<Option<Job>> {
        // Most names come spelt as they are stored, and there may be thousands to list.
        if TableName::parse(name, "jobs").is_ok()
            && let Some(job) = self.definitions.read(name).await?
        {
            return Ok(Some(job));
        }
        match self.definitions.names().await?.into_iter().find(|known| same_name(known, name)) {
            Some(name) => self.definitions.read(&name).await,
            None => Ok(None),
        }
    }

    pub async fn get(&self, name: &str) -> Result<Job> {
        if let Some(job) = self.find(name).await? {
            return Ok(job);
        }
        let names = match self.viewer {
            Some(_) => Vec::from_iter(self.list().await?.into_iter().map(|job| job.name)),
            None => self.definitions.names().await?,
        };
        Err(Error::new(ErrorKind::NotFound, format!("job {name} does not exist"))
            .with_suggestion(name, names.iter().map(String::as_str)))
    }

    /// Oldest first.
    pub async fn log(&self, job: &Job) -> Result<VecDeque<LogLine>> {
        Ok(self.logs.read(&job.id).await?.unwrap_or_default())
    }

    /// Stores a new job, or a change to one that was read. It is a conflict if another has come between.
    pub async fn save(&self, mut job: Job) -> Result<Job> {
        // Its quarantine table may be named after it.
        if job.kind() != JobKind::Materialized {
            TableName::new("jobs", &job.name).map_err(|error| error.within("the job's name"))?;
        }
        let _lock = self.root.lock().await?;
        let stored = self.find(&job.name).await?;
        match &stored {
            Some(stored) if job.revision == 0 => {
                return Err(Error::new(
                    ErrorKind::AlreadyExists,
                    format!("job {} already exists", stored.name),
                ));
            }
            stored if stored.as_ref().map_or(0, |stored| stored.revision) != job.revision => {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    format!("job {} was changed meanwhile", job.name),
                )
                .with_help("try again"));
            }
            _ => {}
        }
        if stored
            .as_ref()
            .is_none_or(|stored| (&stored.schedule, &stored.time_zone) != (&job.schedule, &job.time_zone))
        {
            self.check_order(&mut job).await?;
            job.timed_millis = self.now_millis();
        }
        if job.id.is_empty() {
            job.id = self.catalog.runtime().new_id();
        }
        job.revision += 1;
        self.definitions.write(&job.name, &job).await?;
        self.announce().await.map(|()| job)
    }

    pub(crate) async fn announce(&self) -> Result<()> {
        self.root.write(VERSION, &self.catalog.runtime().new_id()).await
    }

    /// Whether a server runs the jobs.
    pub async fn is_served(&self) -> Result<bool> {
        Ok(self.catalog.service().is_ok() || self.board().await?.is_held(self.now_millis()))
    }

    /// Waits until the server has acted on this revision. False if none does.
    pub async fn settle(&self, job: &Job) -> Result<bool> {
        let started = Instant::now();
        loop {
            let board = self.board().await?;
            let is_served = board.is_held(self.now_millis()) || self.catalog.service().is_ok();
            if board.jobs.get(&job.id).is_some_and(|status| status.revision >= job.revision) {
                return Ok(true);
            } else if !is_served || started.elapsed() > PATIENCE {
                return Ok(false);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Stops it, and removes it with its positions. Returns what could not be removed.
    pub async fn remove(&self, job: Job, source: Option<&Source>) -> Result<Vec<Error>> {
        if job.kind() == JobKind::Scheduled {
            self.check_not_awaited(&job).await?;
        }
        let job = self.save(Job { is_stopped: true, ..job }).await?;
        self.settle(&job).await?;
        let table = TableName::parse(&job.target, "").ok().filter(|_| job.kind() != JobKind::Scheduled);
        let mut problems = Feed::release(&self.catalog, &job.id, source, table.as_ref()).await;
        problems.extend(self.leave_tables(&job).await.err());
        let _lock = self.root.lock().await?;
        self.definitions.remove(&job.name).await?;
        self.logs.remove(&job.id).await?;
        self.remove_runs(&job).await?;
        self.announce().await.map(|()| problems)
    }

    /// Lets the tables that it has read expire their snapshots, and those that its script wrote forget it.
    async fn leave_tables(&self, job: &Job) -> Result<()> {
        let read = job
            .reads
            .iter()
            .filter(|(_, kind)| *kind == "table" && job.kind() != JobKind::Scheduled)
            .map(|(name, _)| name);
        for name in read.chain(&job.writes) {
            match async { self.catalog.table(&TableName::parse(name, "")?).await }.await {
                Ok(table) if job.writes.contains(name) => table.forget_progress(&job.id).await?,
                Ok(table) => table.release(&reader_name(&job.id)).await?,
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
