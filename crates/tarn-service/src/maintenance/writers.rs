//! What the service hears from the server's own reads and writes, and when it holds a writer back.

use std::time::Duration;

use tarn_table::{ChoreKind, CommitKind, Table, Tender};
use tokio::time::{Instant, timeout};

use super::Maintenance;

/// For one write. It slows a writer, and never stops one.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

impl Maintenance {
    /// Whether the table's writers have to wait. `None` if the service does not tend it, or cannot.
    fn is_far_behind(&self, name: &str) -> Option<bool> {
        let state = self.state();
        let merges = |kind| matches!(kind, ChoreKind::Minor | ChoreKind::SmallFiles);
        let table =
            state.tables.get(name).filter(|table| self.failure(table, &state.tasks, merges).is_none())?;
        let last =
            table.surveyed.as_ref().filter(|last| !last.policy.is_off() && !self.stopping.is_cancelled())?;
        Some(last.health.sorted_runs >= last.health.stalling_runs)
    }
}

#[async_trait::async_trait]
impl Tender for Maintenance {
    fn note_scan(&self, table: &str) {
        self.state().tables.get_mut(table).into_iter().for_each(|table| table.count_scan());
    }

    fn note_commit(&self, name: &str, kind: CommitKind, bytes: u64) {
        self.metrics.count_commit(name, kind, bytes);
        let mut state = self.state();
        let table = state.tables.entry(name.into()).or_default();
        table.changed = Instant::now();
        table.commits[0] += usize::from(kind != CommitKind::Compact);
        if table.may_need_work() {
            self.wake.notify_one();
        }
    }

    fn note_rows(&self, table: &str, rows: u64) {
        self.metrics.count_rows(table, rows);
    }

    async fn take_over(&self, table: &Table, took: Duration) -> Option<Duration> {
        self.metrics.time_commit(took);
        let (name, began, mut surveys) = (table.name(), Instant::now(), self.surveys.subscribe());
        if !self.is_far_behind(name)? {
            return Some(Duration::ZERO);
        }
        if let Some(table) = self.state().tables.get_mut(name)
            && table.told_of_slowing.is_none_or(|told| told.elapsed() > Duration::from_secs(600))
        {
            table.told_of_slowing = Some(began);
            tracing::warn!(table = name, "writers are slowed, since compaction is far behind");
        }
        let catching_up =
            async { while surveys.changed().await.is_ok() && self.is_far_behind(name) == Some(true) {} };
        drop(timeout(LONGEST_HOLD, catching_up).await);
        self.metrics.count_slowing(name, began.elapsed());
        Some(began.elapsed())
    }
}
