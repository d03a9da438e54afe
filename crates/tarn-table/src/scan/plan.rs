//! Choosing the files to read, by partition, bucket and statistics.
//!
//! A key's rows may lie in several files, and only the merged row counts. So a file with no wanted
//! key can always be skipped, but a file with no wanted value only when nothing overlaps it.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU32;

use futures::TryStreamExt;
use tarn_format::{BinaryRow, DataFile, Datum, ManifestFile, RowWriter, Snapshot, bucket_of};

use super::split::PlannedFile;
use super::{Bounds, Predicate, Scan, ScanPlan, Split, file_bounds};
use crate::definition::{BucketMode, Engine, Layout};
use crate::merge::Section;
use crate::metadata::{BucketId, Entry, Vectors};
use crate::{Error, Result};

/// More listed keys than this reach most buckets anyway.
const MAX_HASHED_KEYS: usize = 1000;
/// The plan of a table with more files does not keep their statistics.
const MANY_FILES: u64 = 20_000;
/// Files that need no merging share a split, until it has this many rows or files.
const SPLIT_ROWS: u64 = 1 << 16;
const SPLIT_FILES: usize = 256;

/// The files that a scan may need.
#[derive(Default)]
struct Chosen {
    /// Newest first.
    live: BTreeMap<BucketId, Vec<PlannedFile>>,
    /// Those that have no matching row, but may hide one.
    unmatched: HashSet<Box<str>>,
    /// Some row of the others may fail the filter.
    needs_filter: bool,
}

impl Scan {
    /// Pins the newest snapshot, which then does not expire while the splits are kept or read. Large merges are cut by key range, to feed `parallelism` readers.
    pub async fn plan(&self, parallelism: usize) -> Result<ScanPlan> {
        self.schema()?;
        self.table.tender().inspect(|tender| tender.note_scan(self.table.name()));
        let mut plan = self.table.with_latest(|snapshot| self.plan_snapshot(snapshot)).await?;
        plan.splits = self.shard(plan.splits, parallelism).await?;
        Ok(plan)
    }

    async fn plan_snapshot(&self, snapshot: Option<Snapshot>) -> Result<ScanPlan> {
        let (layout, pin) = (&self.table.layout, self.table.pin(snapshot.as_ref()).await?);
        let manifests = self.table.manifests(snapshot.as_ref()).await?;
        let count = |of: fn(&ManifestFile) -> u64| manifests.iter().map(of).sum::<u64>();
        let files =
            count(|manifest| manifest.added_files).saturating_sub(count(|manifest| manifest.deleted_files));
        self.counters.planned(
            files,
            snapshot.as_ref().and_then(|snapshot| snapshot.total_record_count).unwrap_or(0) as u64,
        );
        let keeps_statistics = files <= MANY_FILES;
        let (chosen, vectors) =
            (self.choose(manifests, keeps_statistics).await?, self.table.vectors(snapshot.as_ref()).await?);

        let mut plan = ScanPlan { snapshot: snapshot.map(|snapshot| snapshot.id), ..ScanPlan::default() };
        for (bucket, files) in chosen.live {
            let planned = |run: &Vec<DataFile>| {
                run.iter().map(|file| PlannedFile::of(file, keeps_statistics)).collect()
            };
            let sections = match self.merges() {
                true => {
                    Section::split(layout, files.into_iter().rev().map(PlannedFile::into_file).collect())?
                        .into_iter()
                        .map(|section| section.runs.iter().map(planned).collect())
                        .collect()
                }
                false => gather(files, &vectors),
            };
            for runs in sections {
                let files = || runs.iter().flatten();
                let deletions = files().find_map(|file| vectors.get(&*file.name)).cloned().map(Box::new);
                let rows = files().map(|file| file.rows).sum();
                let split = Split {
                    bucket: bucket.clone(),
                    runs,
                    key_range: None,
                    row_range: None,
                    deletions,
                    rows,
                    pin: pin.clone(),
                };
                if self.can_skip(&split) && split.files().all(|file| chosen.unmatched.contains(&file.name)) {
                    continue;
                }
                if split.deletions.is_some() && !split.is_one_run() {
                    return Err(Error::unsupported(format!(
                        "{} has deletion vectors, but 'deletion-vectors.enabled' is off",
                        self.table.name()
                    )));
                }
                plan.files += split.files().count();
                plan.splits.push(split);
            }
        }
        if !chosen.needs_filter && layout.lifetime.is_none() {
            plan.exact_rows = self.count(&plan.splits).await?;
        }
        Ok(plan)
    }

    async fn choose(&self, manifests: Vec<ManifestFile>, keeps_statistics: bool) -> Result<Chosen> {
        let layout = &self.table.layout;
        let only_on = |columns: &[usize]| self.filter.as_ref()?.only_on(columns);
        let (on_partition, on_key) = (only_on(&layout.partition), only_on(&layout.key));
        let hashes = self.filter.as_ref().and_then(|filter| key_hashes(layout, filter));
        let wanted = |entry: &Entry| {
            // Postponed buckets are invisible until compacted.
            entry.bucket >= 0
                && !(layout.mode.hides_level_0 && entry.file.level == 0)
                && (!self.top_level_only || entry.file.level >= layout.options.top_level)
                && on_partition
                    .as_ref()
                    .is_none_or(|filter| partition_matches(layout, filter, &entry.partition))
                && hashes
                    .as_ref()
                    .is_none_or(|hashes| bucket_matches(hashes, entry.bucket, entry.total_buckets))
        };
        let manifests = self.table.narrow(manifests, on_partition.as_ref());
        let (mut live, mut chosen) =
            (self.table.live_entries_near(&manifests, on_partition.as_ref()), Chosen::default());
        while let Some(mut entries) = live.try_next().await? {
            entries.retain(wanted);
            for entry in entries {
                if let Some(filter) = &self.filter {
                    let written_with = self.table.schema_of(entry.file.schema_id).await?;
                    let bounds = |column| {
                        partition_value(layout, &entry.partition, column)
                            .unwrap_or_else(|| file_bounds(layout, &written_with, &entry.file, column))
                    };
                    if filter.may_match(&bounds) {
                        chosen.needs_filter |= !filter.holds_throughout(&bounds);
                    } else if self.merges() && on_key.as_ref().is_none_or(|filter| filter.may_match(&bounds))
                    {
                        chosen.unmatched.insert(entry.file.name.as_str().into());
                    } else {
                        continue;
                    }
                }
                chosen
                    .live
                    .entry(BucketId::of(&entry))
                    .or_default()
                    .push(PlannedFile::of(&entry.file, keeps_statistics));
            }
        }
        Ok(chosen)
    }

    /// The rows of unfiltered splits, unless it takes a merge to tell.
    async fn count(&self, splits: &[Split]) -> Result<Option<u64>> {
        let mut rows = 0;
        for split in splits {
            let retractions =
                split.files().map(|file| if self.table.layout.has_key() { file.deletes } else { Some(0) });
            let hidden =
                match (retractions.sum::<Option<u64>>().filter(|_| split.is_one_run()), &split.deletions) {
                    (Some(retractions), None) => retractions,
                    // Only for a count is a vector worth reading now.
                    (Some(0), Some(range)) if self.projection.is_empty() => {
                        self.table.deletion_vector(range).await?.count()
                    }
                    _ => return Ok(None),
                };
            rows += split.rows.saturating_sub(hidden);
        }
        Ok(Some(rows))
    }

    pub(super) fn merges(&self) -> bool {
        self.table.layout.has_key() && !self.table.layout.mode.hides_level_0
    }

    /// Whether a split has no matching row if none of its files has. Other engines build rows that no one file holds.
    fn can_skip(&self, split: &Split) -> bool {
        split.is_one_run() || matches!(self.table.layout.engine, Engine::Deduplicate)
    }

    /// Drops what cannot match a filter that was narrowed after planning. False if nothing is left.
    pub(super) async fn prune(&self, split: &Split, section: &mut Section) -> Result<bool> {
        let Some(filter) = self.filter.as_ref().filter(|_| self.is_narrowed) else { return Ok(true) };
        let mut matches = Vec::new();
        for file in section.files() {
            matches.push(self.may_match(Some(filter), file).await?);
        }
        let may_match = matches.contains(&true) || !self.can_skip(split);
        if let [run] = &mut section.runs[..] {
            let mut matches = matches.into_iter();
            run.retain(|_| matches.next() == Some(true));
        }
        Ok(may_match && partition_matches(&self.table.layout, filter, &split.bucket.partition))
    }

    pub(super) async fn may_match(&self, filter: Option<&Predicate>, file: &DataFile) -> Result<bool> {
        let Some(filter) = filter else { return Ok(true) };
        let written_with = self.table.schema_of(file.schema_id).await?;
        Ok(filter.may_match(&|column| file_bounds(&self.table.layout, &written_with, file, column)))
    }
}

pub(crate) fn partition_matches(layout: &Layout, filter: &Predicate, partition: &BinaryRow) -> bool {
    filter.may_match(&|column| partition_value(layout, partition, column).unwrap_or_default())
}

fn partition_value(layout: &Layout, partition: &BinaryRow, column: usize) -> Option<Bounds> {
    let field = layout.partition.iter().position(|partition| *partition == column)?;
    partition.get(field, layout.kind(column)).ok().map(Bounds::exactly)
}

/// Sections of one run, with the files in the order written. One that has a deletion vector stands alone.
fn gather(mut files: Vec<PlannedFile>, vectors: &Vectors) -> Vec<Vec<Vec<PlannedFile>>> {
    files.reverse();
    files.sort_by_cached_key(|file| file.sequence.0);
    let (mut runs, mut room) = (Vec::<Vec<PlannedFile>>::new(), 0);
    for file in files {
        let rows = if vectors.contains_key(&*file.name) { u64::MAX } else { file.rows };
        match runs.last_mut() {
            Some(run) if rows <= room && run.len() < SPLIT_FILES => run.push(file),
            _ => {
                runs.push(vec![file]);
                room = SPLIT_ROWS;
            }
        }
        room = room.saturating_sub(rows);
    }
    runs.into_iter().map(|run| vec![run]).collect()
}

/// The hashes of all bucket keys that can match, if the filter lists them.
pub(crate) fn key_hashes(layout: &Layout, filter: &Predicate) -> Option<HashSet<i32>> {
    if !matches!(layout.options.buckets, BucketMode::Fixed(_)) || layout.bucket_key.is_empty() {
        return None;
    }
    let mut keys: Vec<Vec<&Datum>> = vec![Vec::new()];
    for column in &layout.bucket_key {
        let values =
            filter.values_of(*column).filter(|values| values.len() * keys.len() <= MAX_HASHED_KEYS)?;
        keys =
            keys.iter().flat_map(|key| values.iter().map(|value| [&key[..], &[*value]].concat())).collect();
    }
    let hash = |key: Vec<&Datum>| {
        let mut row = RowWriter::new(key.len());
        for (field, (value, column)) in key.into_iter().zip(&layout.bucket_key).enumerate() {
            row.put(field, Some(value), layout.kind(*column));
        }
        row.hash()
    };
    Some(keys.into_iter().map(hash).collect())
}

pub(crate) fn bucket_matches(hashes: &HashSet<i32>, bucket: i32, total_buckets: i32) -> bool {
    let buckets = u32::try_from(total_buckets).ok().and_then(NonZeroU32::new);
    buckets.is_none_or(|buckets| hashes.iter().any(|hash| bucket_of(*hash, buckets) == bucket))
}
