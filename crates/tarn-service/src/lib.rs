//! Work that goes on by itself.
//!
//! This crate knows nothing of SQL: a [`Planner`] turns a job's text into what it reads and writes.

mod jobs;

pub use jobs::{Job, JobState, JobStatus, Jobs, Planner, run_jobs};
