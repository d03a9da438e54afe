//! Jobs are documents under the warehouse's `_tarn/jobs`, so any process can change them. One server runs them.

mod runner;
mod status;
mod store;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_catalog::Source;
use tarn_ingest::{Destination, Feed, Requests};
use tarn_table::Result;

pub use runner::run_jobs;
pub use status::{JobState, JobStatus};
pub use store::Jobs;

/// What a job is to do. Later releases must read it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Job {
    pub name: String,
    /// Its positions are stored under this.
    pub id: String,
    /// The statement after `AS`, and the database and time zone that it was written in.
    pub statement: String,
    pub database: String,
    pub time_zone: String,
    pub options: BTreeMap<String, String>,
    /// `db.table`, unless the statement spells the source out.
    pub source: Option<String>,
    /// `db.table`, or a database.
    pub target: String,
    /// Those that it fills, so that a column which is added to the table does not shift them.
    pub columns: Vec<String>,
    pub is_stopped: bool,
    pub requests: Requests,
    /// The name of the file that `tarn apply` took it from, and whether it was stopped for having left that file.
    pub file: Option<String>,
    pub has_left_file: bool,
    /// Grows with each change, which restarts the job.
    pub revision: u64,
}

impl Job {
    pub fn feed(&self, source: Source, destination: Destination) -> Feed {
        let Self { name, id, options, requests, .. } = self.clone();
        Feed { name, id, source, destination, options, requests }
    }
}

#[async_trait::async_trait]
pub trait Planner: Send + Sync {
    async fn plan(&self, job: &Job) -> Result<Feed>;

    /// What the job reads, if that still exists.
    async fn source(&self, job: &Job) -> Result<Option<Source>> {
        self.plan(job).await.map(|feed| Some(feed.source))
    }
}
