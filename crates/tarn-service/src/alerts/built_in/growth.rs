//! How much a count of a job's has grown since it last stood still.

use std::collections::BTreeMap;

use crate::{Job, JobStatus};

/// By job id, at the last check. `None` before the first.
pub(super) type Growths = Option<BTreeMap<String, Growth>>;

pub(super) struct Growth {
    /// When it was last still for a whole window.
    before: u64,
    now: u64,
    changed_millis: i64,
}

impl Growth {
    /// A job that appears after the first check has grown from nothing.
    pub(super) fn follow(
        kept: &mut Growths,
        jobs: &[(Job, JobStatus)],
        count: fn(&JobStatus) -> u64,
        window_millis: i64,
        now_millis: i64,
    ) {
        let (is_first, mut earlier) = (kept.is_none(), kept.take().unwrap_or_default());
        let follow = |(job, status): &(Job, JobStatus)| {
            let (now, start) = (count(status), if is_first { count(status) } else { 0 });
            let mut growth = earlier.remove(&job.id).unwrap_or(Self {
                before: start,
                now: start,
                changed_millis: now_millis,
            });
            if now != growth.now {
                growth = Self { before: growth.before.min(now), now, changed_millis: now_millis };
            } else if now_millis - growth.changed_millis >= window_millis {
                growth.before = now;
            }
            (job.id.clone(), growth)
        };
        *kept = Some(jobs.iter().map(follow).collect());
    }

    pub(super) fn added(&self) -> u64 {
        self.now - self.before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_forgiven_once_it_has_stood_still() {
        let mut kept = None;
        let added = [(0, 7), (10, 8), (109, 8), (115, 10), (214, 10), (215, 10), (216, 11)].map(
            |(now_millis, restarts)| {
                let jobs = [(Job::default(), JobStatus { restarts, ..JobStatus::default() })];
                Growth::follow(&mut kept, &jobs, |status| status.restarts, 100, now_millis);
                kept.as_ref().unwrap()[""].added()
            },
        );
        assert_eq!(added, [0, 1, 1, 3, 3, 0, 1]);
    }
}
