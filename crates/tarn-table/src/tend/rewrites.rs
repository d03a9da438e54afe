//! Finds the buckets that need rewriting, and cuts that work into chores.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;

use tarn_format::BinaryRow;

use super::{Chore, ChoreKind, Method, Survey};
use crate::Result;
use crate::compact::{Need, Shape, Thresholds};
use crate::definition::{BucketMode, Favours, Stored};
use crate::metadata::{BucketId, LiveFiles};

/// A heavy chore takes buckets up to this size in all, and at least one. Then other tables get their turn.
const HEAVY_BYTES: u64 = 256 << 20;
const MOST_BUCKETS_IN_A_CHORE: usize = 256;
/// No compacting writer lets a bucket get this far, in runs or in small files.
const NEGLECT: (usize, usize) = (30, 100);
const STALLING_RUNS: usize = 200;
/// A table that is scanned this often repays full compactions.
const MANY_SCANS: f64 = 10.0;
const MOST_BUCKETS: u32 = 4096;
/// Smaller buckets are mostly footers.
const FEWEST_ROWS: u64 = 1000;

/// What decides a partition's number of buckets.
#[derive(Default)]
struct Partition {
    buckets: Vec<BucketId>,
    count: i32,
    files: usize,
    bytes: u64,
    /// As a full compaction would leave them.
    settled_bytes: u64,
    settled_rows: u64,
}

impl Survey<'_> {
    async fn thresholds(&self, scans: f64) -> Result<Thresholds> {
        let (layout, stored) = (&self.table.layout, Stored(&self.table.schema().options));
        let (trigger, idle_millis, unsettled_share, deleted_share) = match self.policy.favours {
            Favours::Reads => (4, Some(30_000), 0.0, 0.1),
            Favours::Writes => (16, None, 1.0, 0.5),
            _ => (8, Some(600_000), if scans >= MANY_SCANS { 0.0 } else { 0.1 }, 0.25),
        };
        let is_read_much = match self.policy.favours {
            Favours::Balance => scans >= MANY_SCANS,
            favours => favours == Favours::Reads,
        };
        let own =
            if layout.has_key() { "num-sorted-run.compaction-trigger" } else { "compaction.min.file-num" };
        Ok(Thresholds {
            trigger: if stored.text(own).is_some() { layout.options.compaction_trigger } else { trigger },
            idle_millis,
            unsettled_share,
            deleted_share,
            newer_share: (is_read_much && stored.text("compaction.max-size-amplification-percent").is_none())
                .then_some(0.2),
            copies: layout.has_key()
                && layout.options.write_only
                && self.table.is_copy_due(&self.latest).await?,
            full_interval_millis: stored.duration("compaction.optimization-interval")?,
            // The other half is for the wait in the queue, and for the compaction itself.
            view_interval_millis: self.table.iceberg_options().map(|view| view.freshness_millis / 2),
        })
    }

    pub(super) async fn find_rewrites(&mut self, live: &LiveFiles, scans: f64) -> Result<()> {
        let (table, thresholds) = (self.table, self.thresholds(scans).await?);
        let (has_key, trigger) = (table.layout.has_key(), thresholds.trigger);
        let stop =
            Stored(&table.schema().options).count("num-sorted-run.stop-trigger")?.unwrap_or(0) as usize;
        let neglect = if has_key { NEGLECT.0.max(2 * stop) } else { NEGLECT.1 }.max(3 * trigger);
        let stalling = (if stop > 0 { stop } else { STALLING_RUNS }).max(trigger + 1);
        let indexes = table.indexes(Some(&self.latest)).await?;
        let marked: HashMap<&str, u64> = indexes.files.iter().flat_map(|file| file.deleted_rows()).collect();
        let (mut needs, mut partitions) = (Vec::new(), BTreeMap::<&BinaryRow, Partition>::new());
        let (health, mut pile) = (&mut self.health, 0);
        for (bucket, entries) in live {
            let (shape, bytes) = (
                Shape::of(table, entries, &marked),
                entries.iter().map(|entry| entry.file.size).sum::<u64>(),
            );
            health.files += entries.len();
            health.bytes += bytes;
            health.rows += entries.iter().map(|entry| entry.file.row_count).sum::<u64>();
            health.deleted_rows += shape.deleted_rows;
            health.small_files += shape.small_files;
            health.excess_files +=
                shape.pile.saturating_sub(if self.is_left_to_writer { neglect } else { 2 * trigger });
            health.unclustered_bytes += shape.unclustered_bytes;
            pile = pile.max(shape.pile);
            let due = match self.is_left_to_writer {
                true => Vec::from_iter(shape.merge(trigger).filter(|_| shape.pile >= neglect)),
                false => shape.needs(&thresholds).await?,
            };
            let is_urgent = |need: &Need| {
                let merges =
                    matches!(need.kind, ChoreKind::Minor | ChoreKind::SmallFiles) || thresholds.copies;
                merges && shape.pile >= (3 * trigger).min(stalling / 2)
                    || need.kind == ChoreKind::Full && shape.is_view_due(&thresholds)
            };
            needs.extend(
                due.into_iter()
                    .map(|need| (is_urgent(&need), need))
                    .map(|(is_urgent, need)| (bucket, need, is_urgent)),
            );
            let partition = partitions.entry(&bucket.partition).or_default();
            partition.buckets.push(bucket.clone());
            (partition.count, partition.files) = (entries[0].total_buckets, partition.files + entries.len());
            partition.bytes += bytes;
            partition.settled_bytes += shape.largest_run.0;
            partition.settled_rows += shape.largest_run.1;
        }
        (health.buckets, health.sorted_runs) = (live.len(), if has_key { pile } else { 0 });
        let waits_for_each = table.layout.options.write_only
            && (table.layout.mode.looks_up || table.layout.mode.full_compaction_commits.is_some());
        health.commits_to_spare = if waits_for_each { 1 } else { trigger.saturating_sub(pile).max(1) };
        if !table.layout.options.write_only {
            health.stalling_runs = stalling;
        }
        if needs.is_empty() && pile > 1 && !self.is_left_to_writer {
            let what = if has_key { "sorted runs" } else { "small files" };
            health.remarks.push(format!("a bucket has {pile} {what}, and they are merged at {trigger}"));
        }
        self.cut_into_chores(needs, &thresholds);
        self.find_growth(partitions).await?;
        for chore in &mut self.health.chores {
            chore.value *= 1.0 + scans.ln_1p();
        }
        Ok(())
    }

    /// Each need comes with its bucket, and with whether it is urgent.
    fn cut_into_chores(&mut self, mut needs: Vec<(&BucketId, Need, bool)>, thresholds: &Thresholds) {
        let is_heavy = |need: &Need| need.bytes > Chore::LIGHT_BYTES;
        needs.sort_by_key(|(_, need, _)| (need.kind, is_heavy(need), std::cmp::Reverse(need.files)));
        let mut chores: Vec<Chore> = Vec::new();
        for (bucket, need, is_urgent) in needs {
            let method = match need.kind {
                ChoreKind::Minor | ChoreKind::SmallFiles => Method::Merge(thresholds.trigger),
                ChoreKind::Full if thresholds.copies => Method::CopyOnWrite,
                _ => Method::Plain,
            };
            let limit = if is_heavy(&need) { HEAVY_BYTES } else { Chore::LIGHT_BYTES };
            // Commits are counted from the last copy, so one copy must take every bucket.
            let has_room = |chore: &Chore| {
                matches!(method, Method::CopyOnWrite)
                    || chore.is_heavy() == is_heavy(&need)
                        && chore.bytes + need.bytes <= limit
                        && chore.buckets.len() < MOST_BUCKETS_IN_A_CHORE
            };
            if !chores.last().is_some_and(|chore| chore.kind == need.kind && has_room(chore)) {
                chores.push(Chore { method, ..Chore::housekeeping(need.kind, need.reason, 0.0) });
            }
            let chore = chores.last_mut().expect("one was just added");
            chore.buckets.insert(bucket.clone());
            (chore.files, chore.bytes) = (chore.files + need.files, chore.bytes + need.bytes);
            // Rows that are hidden in level 0 wait for it.
            chore.is_urgent |= is_urgent || need.kind == ChoreKind::Minor && self.table.layout.mode.looks_up;
            chore.value = value(chore.files, chore.bytes);
        }
        self.health.chores.extend(chores);
    }

    async fn find_growth(&mut self, partitions: BTreeMap<&BinaryRow, Partition>) -> Result<()> {
        let layout = &self.table.layout;
        let is_fixed = layout.has_key() && matches!(layout.options.buckets, BucketMode::Fixed(_));
        let Some(limit) = self.policy.bucket_bytes.filter(|_| is_fixed) else { return Ok(()) };
        let growth = |partition: Partition| {
            let present = u32::try_from(partition.count).ok().filter(|count| *count > 0)?;
            let each = partition.settled_bytes / u64::from(present);
            let fits = |count: &u32| {
                *count <= MOST_BUCKETS && partition.settled_rows / u64::from(*count) >= FEWEST_ROWS
            };
            // Each new bucket's file is built in memory, so there are at most four at once.
            let factors: &[u32] = if each > 2 * limit { &[4, 2] } else { &[2] };
            let count = factors
                .iter()
                .map(|factor| factor.saturating_mul(present))
                .find(fits)
                .filter(|_| each > limit)?;
            let reason = format!("{present} buckets hold {each} bytes each, and will be {count}");
            Some(Chore {
                files: partition.files,
                bytes: partition.bytes,
                buckets: partition.buckets.into_iter().collect(),
                method: Method::Grow(NonZeroU32::new(count)?),
                ..Chore::housekeeping(ChoreKind::Grow, reason, value(partition.files, partition.bytes))
            })
        };
        let chores = Vec::from_iter(partitions.into_values().filter_map(growth));
        if !chores.is_empty() {
            match self.table.objection_to_growth().await? {
                Some(cause) => self.health.remarks.push(format!(
                    "its buckets are past 'tarn.maintenance.bucket-size', but do not grow, since {cause}; use sys.rescale"
                )),
                None => self.health.chores.extend(chores),
            }
        }
        Ok(())
    }
}

/// A read pays for each file. A rewrite pays for its bytes, and for its commit about as much as for a megabyte.
fn value(files: usize, bytes: u64) -> f64 {
    files as f64 / (1.0 + bytes as f64 / f64::from(1 << 20))
}
