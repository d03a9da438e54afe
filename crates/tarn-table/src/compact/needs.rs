//! What a bucket's files say of it, and the rewrites that it needs.

use std::collections::HashMap;

use tarn_format::{DataFile, FileSource};

use super::markers::Markers;
use super::plan::{by_age, is_large, is_settled, runs, runs_to_merge, sizes, small_to_merge};
use crate::metadata::Entry;
use crate::{ChoreKind, Result, Table};

const DAY_MILLIS: i64 = 86_400_000;
/// Newer runs that are smaller in all cost a read next to nothing.
const NOTICEABLE_BYTES: u64 = 128 << 10;

/// When a bucket is rewritten.
pub(crate) struct Thresholds {
    /// So many sorted runs, or small files in a row.
    pub(crate) trigger: usize,
    /// A bucket that has had no write for so long is compacted in full...
    pub(crate) idle_millis: Option<i64>,
    /// ...if at least this share of its bytes is not yet where that would put it.
    pub(crate) unsettled_share: f64,
    /// Of its rows.
    pub(crate) deleted_share: f64,
    /// Of the oldest run's bytes. Reads pay for every row of the newer runs, however few runs those are.
    pub(crate) newer_share: Option<f64>,
    /// Every bucket that was written since its last full compaction is due one.
    pub(crate) copies: bool,
    /// Paimon's `compaction.optimization-interval`.
    pub(crate) full_interval_millis: Option<i64>,
    /// A bucket whose Iceberg view lacks changes is compacted in full so long after the last time.
    pub(crate) view_interval_millis: Option<i64>,
}

pub(crate) struct Need {
    pub(crate) kind: ChoreKind,
    pub(crate) reason: String,
    pub(crate) files: usize,
    pub(crate) bytes: u64,
}

pub(crate) struct Shape<'a> {
    table: &'a Table,
    /// Newest first.
    files: Vec<&'a DataFile>,
    /// Sorted runs, or in an append table, the most small files in a row.
    pub(crate) pile: usize,
    pub(crate) small_files: usize,
    /// Rows that only cancel others or are marked as deleted, apart from the markers that must be kept.
    pub(crate) deleted_rows: u64,
    pub(crate) unclustered_bytes: u64,
    /// About what a full compaction would leave.
    pub(crate) largest_run: (u64, u64),
}

fn bytes(files: &[&DataFile]) -> u64 {
    files.iter().map(|file| file.size).sum()
}

impl Need {
    fn new(kind: ChoreKind, files: &[&DataFile], reason: impl Into<String>) -> Option<Self> {
        Some(Self { kind, reason: reason.into(), files: files.len(), bytes: bytes(files) })
    }
}

impl<'a> Shape<'a> {
    /// `marked` is how many rows each file's deletion vector holds.
    pub(crate) fn of(table: &'a Table, entries: &'a [Entry], marked: &HashMap<&str, u64>) -> Self {
        let (layout, files) = (&table.layout, by_age(entries));
        let deleted = |file: &&DataFile| {
            let retractions = file.delete_row_count.filter(|_| !is_settled(layout, file));
            retractions.unwrap_or(0) + marked.get(file.name.as_str()).unwrap_or(&0)
        };
        let (pile, largest_run) = if layout.has_key() {
            let runs = runs(&files);
            let size = |run: &&[&DataFile]| (bytes(run), run.iter().map(|file| file.row_count).sum());
            (runs.len(), runs.iter().map(size).max().unwrap_or_default())
        } else {
            (files.split(|file| is_large(table, file)).map(<[_]>::len).max().unwrap_or(0), (0, 0))
        };
        let mut shape = Self {
            table,
            pile,
            largest_run,
            small_files: files.iter().filter(|file| !is_large(table, file)).count(),
            deleted_rows: files.iter().map(deleted).sum(),
            unclustered_bytes: 0,
            files,
        };
        shape.unclustered_bytes = bytes(&shape.unclustered());
        shape
    }

    fn unclustered(&self) -> Vec<&'a DataFile> {
        let Some(clustering) = &self.table.layout.skipping.clustering else { return Vec::new() };
        let start = format!("{}-", clustering.file_kind(self.table.schema()));
        self.files.iter().copied().filter(|file| !file.name.starts_with(&start)).collect()
    }

    fn age(&self, file: &DataFile) -> i64 {
        // Old writers' files bear their local time, which may lie ahead.
        file.creation_millis
            .map_or(i64::MAX, |created| self.table.runtime.now_millis().saturating_sub(created))
    }

    /// Whether a compaction wrote the file less than `millis` ago, kept within a second and a day.
    fn is_freshly_compacted(&self, file: &DataFile, millis: i64) -> bool {
        file.source == Some(FileSource::Compact) && self.age(file) < millis.clamp(1000, DAY_MILLIS)
    }

    /// The newer runs or small files, once there are `trigger` of them.
    pub(crate) fn merge(&self, trigger: usize) -> Option<Need> {
        let (layout, files) = (&self.table.layout, &self.files);
        if layout.mode.looks_up {
            let waiting = &files[..files.partition_point(|file| file.level == 0)];
            return Need::new(ChoreKind::Minor, waiting, "new rows wait in level 0")
                .filter(|need| need.files > 0);
        }
        if layout.has_key() && files.iter().all(|file| is_settled(layout, file)) {
            // Rows and the markers beside them are two runs for good.
            return None;
        } else if layout.has_key() {
            let runs = runs(files);
            let merged = runs[..runs_to_merge(layout, &sizes(&runs), trigger)].concat();
            return Need::new(ChoreKind::Minor, &merged, format!("{} sorted runs in a bucket", self.pile))
                .filter(|need| need.files > 0);
        }
        let stretches = files.split(|file| is_large(self.table, file));
        let merged =
            Vec::from_iter(stretches.flat_map(|small| small_to_merge(layout, small, trigger)).copied());
        Need::new(ChoreKind::SmallFiles, &merged, format!("{} small files in a bucket", self.small_files))
            .filter(|need| need.files > 1)
    }

    /// A quick merge keeps reads fast while a long rewrite waits for its turn, so both can be due.
    pub(crate) async fn needs(&self, thresholds: &Thresholds) -> Result<Vec<Need>> {
        let is_idle =
            thresholds.idle_millis.is_some_and(|idle| self.files.iter().all(|file| self.age(file) >= idle));
        let whole = match self.table.layout.has_key() {
            true => self.full_compaction(thresholds, is_idle),
            false => self.tidying(thresholds, is_idle),
        };
        let merge = self.merge(thresholds.trigger).filter(|_| !(thresholds.copies && whole.is_some()));
        let whole = match whole {
            None => self.ended_rows().await?.or_else(|| self.old_markers()),
            whole => whole,
        };
        Ok(merge.into_iter().chain(whole).collect())
    }

    fn deletions(&self, thresholds: &Thresholds) -> Option<String> {
        let share =
            self.deleted_rows as f64 / self.files.iter().map(|file| file.row_count).sum::<u64>() as f64;
        (share >= thresholds.deleted_share && self.deleted_rows >= 1000)
            .then(|| format!("{:.0}% of a bucket's rows are deletions", 100.0 * share))
    }

    fn has_newer_runs_of(&self, share: f64) -> bool {
        let layout = &self.table.layout;
        let (oldest, newer): (Vec<_>, Vec<_>) =
            self.files.iter().copied().partition(|file| is_settled(layout, file));
        !layout.mode.looks_up
            && self.pile >= 4
            && bytes(&newer) >= NOTICEABLE_BYTES.max((share * bytes(&oldest) as f64) as u64)
    }

    pub(crate) fn is_view_due(&self, thresholds: &Thresholds) -> bool {
        let layout = &self.table.layout;
        let Some(interval) = thresholds.view_interval_millis.filter(|_| layout.has_key()) else {
            return false;
        };
        let mut shown = self.files.iter().filter(|file| file.level >= layout.options.top_level);
        (self.deleted_rows > 0 || !self.files.iter().all(|file| is_settled(layout, file)))
            && shown.all(|file| self.age(file) >= interval)
    }

    fn full_compaction(&self, thresholds: &Thresholds, is_idle: bool) -> Option<Need> {
        let (layout, files) = (&self.table.layout, &self.files);
        let unsettled = Vec::from_iter(files.iter().copied().filter(|file| !is_settled(layout, file)));
        let has_waited = |millis| unsettled.iter().any(|file| self.age(file) >= millis);
        let share = 1.0 - self.largest_run.0 as f64 / bytes(files) as f64;
        // Where rows are looked up, writers wait for a compaction, and reads gain little from one.
        let reason = match self.deletions(thresholds).filter(|_| is_idle || !layout.mode.looks_up) {
            Some(reason) => reason,
            None if self.is_view_due(thresholds) => {
                "its Iceberg view must keep within 'tarn.iceberg.freshness'".into()
            }
            None if unsettled.is_empty() => return None,
            None if thresholds.copies => "'full-compaction.delta-commits' commits have passed".into(),
            None if thresholds.full_interval_millis.is_some_and(has_waited) => {
                "'compaction.optimization-interval' has passed".into()
            }
            None if thresholds.newer_share.is_some_and(|share| self.has_newer_runs_of(share)) => {
                "a bucket that is often read holds many newer rows".into()
            }
            None if is_idle && self.pile > 1 && share >= thresholds.unsettled_share => {
                format!("a bucket of {} sorted runs is no longer written", self.pile)
            }
            None => return None,
        };
        Need::new(ChoreKind::Full, files, reason)
    }

    /// Of an append table.
    fn tidying(&self, thresholds: &Thresholds, is_idle: bool) -> Option<Need> {
        let (table, unclustered) = (self.table, self.unclustered());
        if !unclustered.is_empty() && (is_idle || unclustered.iter().any(|file| is_large(table, file))) {
            let small =
                self.files.iter().filter(|file| !is_large(table, file) && !unclustered.contains(file));
            let share = 100 * self.unclustered_bytes / bytes(&self.files).max(1);
            let reason = format!("{share}% of a bucket's bytes are not in the order of 'clustering.columns'");
            return Need::new(
                ChoreKind::Cluster,
                &Vec::from_iter(small.chain(&unclustered).copied()),
                reason,
            );
        }
        if let Some(reason) = self.deletions(thresholds) {
            return Need::new(ChoreKind::Full, &self.files, reason);
        }
        let stretches = self.files.split(|file| is_large(table, file)).filter(|small| small.len() > 1);
        let small = Vec::from_iter(stretches.flatten().copied());
        let largest = small.iter().map(|file| file.size).max()?;
        let is_worth_it = 1.0 - largest as f64 / bytes(&small) as f64 >= thresholds.unsettled_share;
        Need::new(
            ChoreKind::Full,
            &small,
            format!("a bucket of {} small files is no longer written", small.len()),
        )
        .filter(|_| is_idle && is_worth_it)
    }

    /// Rows keep running out, so a bucket is rewritten for them at most ten times in their life.
    async fn ended_rows(&self) -> Result<Option<Need>> {
        let (table, layout) = (self.table, &self.table.layout);
        let Some(lifetime) = &layout.lifetime else { return Ok(None) };
        let is_fresh = |file: &&DataFile| self.is_freshly_compacted(file, lifetime.millis() / 10);
        if layout.has_key() && self.files.last().is_some_and(is_fresh) {
            return Ok(None);
        }
        let mut ended = Vec::new();
        for file in
            self.files.iter().filter(|file| file.delete_row_count != Some(file.row_count) && !is_fresh(file))
        {
            let written_with = table.schema_of(file.schema_id).await?;
            ended.extend(
                lifetime.may_end_in(layout, &written_with, file, table.runtime.now_millis()).then_some(*file),
            );
        }
        let files = if layout.has_key() { &self.files } else { &ended };
        Ok(Need::new(ChoreKind::Rows, files, "rows may be past their time to live")
            .filter(|_| !ended.is_empty()))
    }

    fn old_markers(&self) -> Option<Need> {
        let (layout, markers) = (&self.table.layout, Markers::of(self.table));
        let is_due = |file: &&DataFile| {
            file.delete_row_count == Some(file.row_count)
                && file.level >= layout.options.top_level - 1
                && markers.drops_any(file)
                && !self.is_freshly_compacted(file, layout.options.delete_retention_millis / 4)
        };
        Need::new(ChoreKind::Markers, &self.files, "delete markers are past 'tarn.delete-retention'")
            .filter(|_| layout.orders_by_time() && self.files.iter().any(is_due))
    }
}
