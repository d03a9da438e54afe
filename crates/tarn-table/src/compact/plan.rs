//! Decides what to compact in a bucket.
//!
//! Runs are merged only with their neighbours in age, and higher levels stay older, as Java assumes.
//! The newest runs are merged until the next is larger than all of them together, so a row is
//! rewritten about once for each doubling of the data after it.

use serde::{Deserialize, Serialize};
use tarn_format::DataFile;

use crate::Table;
use crate::definition::Layout;
use crate::file::DataWriter;
use crate::merge::newest_first;
use crate::metadata::{BucketId, Entry};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    AsNeeded,
    Full,
}

/// The work on one bucket: a plain value, so that any process can run it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Task {
    pub(super) bucket: BucketId,
    pub(super) total_buckets: i32,
    pub(super) inputs: Vec<DataFile>,
    pub(super) level: i32,
    /// No older rows exist, so delete markers have nothing stored left to hide.
    pub(super) reaches_oldest: bool,
    /// Older level-0 files that only move, each to a free level.
    pub(super) promotions: Vec<(DataFile, i32)>,
}

impl Task {
    pub(super) fn plan(table: &Table, bucket: BucketId, entries: Vec<Entry>, extent: Extent) -> Vec<Self> {
        let total_buckets = entries[0].total_buckets;
        let task = |inputs: &[&DataFile]| Self {
            bucket: bucket.clone(),
            total_buckets,
            inputs: inputs.iter().copied().cloned().collect(),
            level: 0,
            reaches_oldest: false,
            promotions: Vec::new(),
        };
        let mut files: Vec<&DataFile> = entries.iter().map(|entry| &entry.file).collect();
        files.sort_by_key(|file| newest_first(file));
        if table.layout.has_key() {
            // The level-0 files of one flush share a writer and a sequence number, and are one run.
            let same_run = |a: &&DataFile, b: &&DataFile| {
                newest_first(a) == newest_first(b) && (a.level > 0 || writer_of(a) == writer_of(b))
            };
            return Vec::from_iter(plan_runs(
                &table.layout,
                &files.chunk_by(same_run).collect::<Vec<_>>(),
                extent,
                task,
            ));
        }
        let stretches = files.split(|file| is_large(table, file));
        let picked = stretches.map(|small| match extent {
            Extent::Full => small,
            Extent::AsNeeded => {
                &small
                    [..runs_to_merge(&table.layout, &small.iter().map(|file| file.size).collect::<Vec<_>>())]
            }
        });
        picked.filter(|files| files.len() > 1).map(task).collect()
    }
}

/// File names end in a count of their writer's files.
fn writer_of(file: &DataFile) -> &str {
    file.name.rsplit_once('-').map_or(&file.name, |(writer, _)| writer)
}

/// Whether a file is near enough to the target size to be left alone.
pub(super) fn is_large(table: &Table, file: &DataFile) -> bool {
    file.size as usize >= DataWriter::target_bytes(table) / 10 * 7
}

/// How many of the newest runs to merge, given their sizes.
fn runs_to_merge(layout: &Layout, sizes: &[u64]) -> usize {
    let options = &layout.options;
    let Some((oldest, newer)) = sizes.split_last().filter(|_| sizes.len() >= options.compaction_trigger)
    else {
        return 0;
    };
    if newer.iter().sum::<u64>() * 100 > oldest * options.amplification_percent {
        return sizes.len();
    }
    let mut count = sizes.len() + 2 - options.compaction_trigger;
    let mut merged: u64 = sizes[..count].iter().sum();
    while sizes.get(count).is_some_and(|next| merged * (100 + options.size_ratio_percent) >= next * 100) {
        merged += sizes[count];
        count += 1;
    }
    count
}

/// `runs` are newest first. Every level-0 file is merged or promoted, so two compactions that start
/// from the same level 0 always conflict.
fn plan_runs(
    layout: &Layout,
    runs: &[&[&DataFile]],
    extent: Extent,
    task: impl Fn(&[&DataFile]) -> Task,
) -> Option<Task> {
    let top = runs.last()?[0].level.max(layout.options.top_level);
    let mut count = match extent {
        Extent::Full => runs.len(),
        Extent::AsNeeded => runs_to_merge(
            layout,
            &runs.iter().map(|run| run.iter().map(|file| file.size).sum()).collect::<Vec<_>>(),
        ),
    };
    if count == 0 {
        return None;
    }
    while count < runs.len() {
        let rest = &runs[count..];
        let (unlevelled, levelled) = rest.split_at(rest.partition_point(|run| run[0].level == 0));
        // The top level is read without merging by some engines, so it holds no delete markers.
        let oldest_retracts = runs[runs.len() - 1].iter().any(|file| file.delete_row_count != Some(0));
        let highest_free = levelled.first().map_or(top - i32::from(oldest_retracts), |run| run[0].level - 1);
        let level = highest_free - unlevelled.len() as i32;
        if level > 0 {
            let promotions = unlevelled
                .iter()
                .zip(level + 1..)
                .flat_map(|(run, level)| run.iter().map(move |file| ((*file).clone(), level)));
            return Some(Task { level, promotions: promotions.collect(), ..task(&runs[..count].concat()) });
        }
        count += 1;
    }
    Some(Task { level: top, reaches_oldest: true, ..task(&runs.concat()) })
}
