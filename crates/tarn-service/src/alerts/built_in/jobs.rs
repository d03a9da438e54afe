//! The built-in checks of jobs and their sources.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use tarn_ingest::{Exposure, Phase};
use tarn_table::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout_at};

use super::checks::{Seen, bad, over};
use super::growth::{Growth, Growths};
use crate::{Job, JobKind, JobState, JobStatus, Planner, locked};

const QUARANTINE_WINDOW_MILLIS: i64 = 15 * 60_000;
const RESTART_WINDOW_MILLIS: i64 = 2 * 60_000;
const LONGEST_PROBE: Duration = Duration::from_secs(20);

pub(super) struct JobChecks {
    planner: Arc<dyn Planner>,
    started_millis: i64,
    quarantines: Mutex<Growths>,
    restarts: Mutex<Growths>,
}

impl JobChecks {
    pub(super) fn new(planner: Arc<dyn Planner>, started_millis: i64) -> Self {
        Self { planner, started_millis, quarantines: Mutex::default(), restarts: Mutex::default() }
    }

    pub(super) fn failing(&self, jobs: Vec<(Job, JobStatus)>, now_millis: i64) -> Vec<(String, Seen)> {
        let mut restarts = locked(&self.restarts);
        Growth::follow(&mut restarts, &jobs, |status| status.restarts, RESTART_WINDOW_MILLIS, now_millis);
        let see = |(job, status): (Job, JobStatus)| {
            let (name, cause) = (&job.name, status.last_error.as_deref().unwrap_or_default());
            let paused =
                status.readings.tables.iter().find_map(|(table, reason)| Some((table, reason.as_ref()?)));
            // Between two failures it may be running.
            let is_looping = restarts.as_ref().is_some_and(|restarts| restarts[&job.id].added() >= 3);
            let lasting = |message| Seen::Bad { value: None, message, is_dire: true };
            let seen = match (status.state, paused) {
                (JobState::Pending, _) => Seen::Unknown,
                (JobState::Stopped | JobState::Finished | JobState::Scheduled, _) => Seen::Fine,
                (JobState::Failed, _) => lasting(format!("job {name} has failed: {cause}")),
                (state, _) if state == JobState::Retrying || is_looping => {
                    bad(format!("job {name} keeps restarting: {cause}"))
                }
                (_, Some((table, reason))) => lasting(format!("job {name} has paused {table}: {reason}")),
                _ if status.readings.phase.is_none() => Seen::Unknown,
                _ => Seen::Fine,
            };
            (job.name, seen)
        };
        jobs.into_iter().map(see).collect()
    }

    pub(super) fn quarantines(
        &self,
        jobs: Vec<(Job, JobStatus)>,
        threshold: f64,
        now_millis: i64,
    ) -> Vec<(String, Seen)> {
        let mut kept = locked(&self.quarantines);
        Growth::follow(
            &mut kept,
            &jobs,
            |status| status.readings.totals.quarantined,
            QUARANTINE_WINDOW_MILLIS,
            now_millis,
        );
        let see = |(job, status): (Job, JobStatus)| {
            let (count, added) =
                (status.readings.totals.quarantined, kept.as_ref().map_or(0, |kept| kept[&job.id].added()));
            let seen = match over(
                added as f64,
                threshold,
                format!("job {} has set {added} more records aside", job.name),
            ) {
                // What grew before a restart is not known.
                Seen::Fine if count > 0 && now_millis - self.started_millis < QUARANTINE_WINDOW_MILLIS => {
                    Seen::Unknown
                }
                seen => seen,
            };
            (job.name, seen)
        };
        jobs.into_iter().map(see).collect()
    }

    pub(super) async fn sources(
        &self,
        jobs: Vec<(Job, JobStatus)>,
        exposure: Exposure,
        threshold: f64,
        now_millis: i64,
        error: &mut Option<String>,
    ) -> Vec<(String, Seen)> {
        let deadline = Instant::now() + 2 * LONGEST_PROBE;
        let probe = |(job, status): (Job, JobStatus)| async move {
            let measure = async {
                let is_live = status.readings.phase == Some(Phase::Live);
                if job.kind() != JobKind::Stream
                    || status.state == JobState::Finished
                    || is_live && exposure == Exposure::Retention
                {
                    return Ok(None);
                }
                let Some(source) = self.planner.source(&job).await? else { return Ok(None) };
                exposure
                    .measure(&source, (&job.name, &job.id), status.readings.position.as_deref(), now_millis)
                    .await
            };
            let measured = timeout_at(deadline.min(Instant::now() + LONGEST_PROBE), measure).await;
            (
                job.name,
                measured
                    .unwrap_or_else(|_| Err(Error::new(ErrorKind::Storage, "its source does not answer"))),
            )
        };
        let probes = Vec::from_iter(jobs.into_iter().map(probe));
        let measured: Vec<_> = stream::iter(probes).buffer_unordered(8).collect().await;
        let see = |(name, measured): (String, Result<Option<f64>>)| {
            let seen = match measured {
                Ok(None) => Seen::Fine,
                Ok(Some(bytes)) if exposure == Exposure::Slot => over(
                    bytes,
                    threshold,
                    format!("PostgreSQL keeps {:.0} MB of log for job {name}", bytes / f64::from(1 << 20)),
                ),
                Ok(Some(share)) => over(
                    share,
                    threshold,
                    format!("job {name} is behind by {:.0}% of its topic's retention", 100.0 * share),
                ),
                Err(cause) => {
                    *error = Some(format!("job {name}: {}", cause.message()));
                    Seen::Unknown
                }
            };
            (name, seen)
        };
        measured.into_iter().map(see).collect()
    }
}
