//! Choosing the files to read, by partition, bucket and statistics.
//!
//! A key's rows may lie in several files, and only the merged row counts. So a file with no wanted
//! key can always be skipped, but a file with no wanted value only when nothing overlaps it.

use std::collections::HashSet;
use std::num::NonZeroU32;

use tarn_format::{BinaryRow, DataFile, Datum, ManifestEntry, RowWriter, Snapshot, bucket_of};

use super::{Bounds, Predicate, Scan, ScanPlan, Split, file_bounds};
use crate::definition::{BucketMode, Engine, Layout};
use crate::merge::Section;
use crate::{Error, Result};

/// More listed keys than this reach most buckets anyway.
const MAX_HASHED_KEYS: usize = 1000;

impl Scan {
    /// Pins the newest snapshot, which then does not expire while the splits are kept or read. Large merges are cut by key range, to feed `parallelism` readers.
    pub async fn plan(&self, parallelism: usize) -> Result<ScanPlan> {
        self.schema()?;
        let mut plan = self.table.with_latest(|snapshot| self.plan_snapshot(snapshot)).await?;
        plan.splits = self.shard(plan.splits, parallelism).await?;
        Ok(plan)
    }

    async fn plan_snapshot(&self, snapshot: Option<Snapshot>) -> Result<ScanPlan> {
        let (layout, pin) = (&self.table.layout, self.table.pin(snapshot.as_ref()).await?);
        let only_on = |columns: &[usize]| self.filter.as_ref()?.only_on(columns);
        let (on_partition, on_key) = (only_on(&layout.partition), only_on(&layout.key));
        let hashes = self.filter.as_ref().and_then(|filter| key_hashes(layout, filter));
        let wanted = |entry: &ManifestEntry| {
            // Postponed buckets are invisible until compacted.
            entry.bucket >= 0
                && !(layout.mode.hides_level_0 && entry.file.level == 0)
                && (!self.top_level_only || entry.file.level >= layout.options.top_level)
                && on_partition
                    .as_ref()
                    .is_none_or(|filter| partition_matches(layout, filter, &entry.partition))
                && hashes.as_ref().is_none_or(|hashes| bucket_matches(hashes, entry))
        };
        let live = self.table.live_files(snapshot.as_ref(), on_partition.as_ref(), wanted).await?;

        let vectors = self.table.vectors(snapshot.as_ref()).await?;
        let mut plan = ScanPlan { snapshot: snapshot.map(|snapshot| snapshot.id), ..ScanPlan::default() };
        for (bucket, entries) in live {
            let mut files = Vec::new();
            for entry in entries {
                if self.may_match(on_key.as_ref(), &entry.file).await? {
                    files.push(entry.file.clone());
                }
            }
            for section in if layout.mode.hides_level_0 {
                Section::unmerged(files)
            } else {
                Section::split(layout, files)?
            } {
                if self.section_may_match(&section).await? {
                    plan.files += section.files().count();
                    let rows = section.files().map(|file| file.row_count).sum();
                    let deletions = section.files().find_map(|file| vectors.get(&file.name)).cloned();
                    if deletions.is_some() && !section.is_one_run() {
                        return Err(Error::unsupported(format!(
                            "{} has deletion vectors, but 'deletion-vectors.enabled' is off",
                            self.table.name()
                        )));
                    }
                    plan.splits.push(Split {
                        bucket: bucket.clone(),
                        section,
                        key_range: None,
                        deletions,
                        rows,
                        pin: pin.clone(),
                    });
                }
            }
        }
        let stored_is_visible = |split: &Split| {
            let none_retract = || split.files().all(|file| !file.may_retract());
            split.deletions.is_none() && split.section.is_one_run() && (!layout.has_key() || none_retract())
        };
        if self.filter.is_none() && layout.lifetime.is_none() && plan.splits.iter().all(stored_is_visible) {
            plan.exact_rows = Some(plan.splits.iter().map(Split::rows).sum());
        }
        Ok(plan)
    }

    async fn section_may_match(&self, section: &Section) -> Result<bool> {
        // Other engines build rows that no one file holds.
        if !section.is_one_run() && !matches!(self.table.layout.engine, Engine::Deduplicate) {
            return Ok(true);
        }
        for file in section.files() {
            if self.may_match(self.filter.as_ref(), file).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn may_match(&self, filter: Option<&Predicate>, file: &DataFile) -> Result<bool> {
        let Some(filter) = filter else { return Ok(true) };
        let written_with = self.table.schema_of(file.schema_id).await?;
        Ok(filter.may_match(&|column| file_bounds(&self.table.layout, &written_with, file, column)))
    }
}

pub(crate) fn partition_matches(layout: &Layout, filter: &Predicate, partition: &BinaryRow) -> bool {
    filter.may_match(&|column| {
        let field = layout.partition.iter().position(|partition| *partition == column);
        field
            .and_then(|field| partition.get(field, layout.kind(column)).ok())
            .map(Bounds::exactly)
            .unwrap_or_default()
    })
}

/// The hashes of all bucket keys that can match, if the filter lists them.
fn key_hashes(layout: &Layout, filter: &Predicate) -> Option<HashSet<i32>> {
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

fn bucket_matches(hashes: &HashSet<i32>, entry: &ManifestEntry) -> bool {
    let buckets = u32::try_from(entry.total_buckets).ok().and_then(NonZeroU32::new);
    buckets.is_none_or(|buckets| hashes.iter().any(|hash| bucket_of(*hash, buckets) == entry.bucket))
}
