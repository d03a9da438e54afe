//! Multiplies a partition's buckets while it is written.
//!
//! Each bucket is compacted in full, straight into the buckets that it splits into. The files that writers have added
//! meanwhile are then split one by one, and only the last of them under the lock. A writer that still holds files for
//! the old buckets moves them when it commits. No row changes, so the commit is a compaction.

use std::collections::{BTreeSet, HashSet};
use std::num::NonZeroU32;

use futures::TryStreamExt;
use tarn_format::{BinaryRow, EntryKind, FileSource, ManifestEntry};

use super::plan::{Extent, Task};
use super::sink::Sorter;
use super::{Compacted, commit};
use crate::commit::Delta;
use crate::definition::BucketMode;
use crate::file::{ReadRequest, Spread, Spreader, Staging};
use crate::merge::{Section, merge_section};
use crate::metadata::{Entry, LiveFiles, Vectors};
use crate::{CommitLock, Error, ErrorKind, Result, SchemaChange, Table};

/// How its commit user starts.
pub(crate) const GROWTH: &str = "tarn-grow";
/// After so many rounds of catching up, writers wait for the last.
const ROUNDS: usize = 4;

impl Table {
    /// It does nothing unless `count` is a multiple of the present number.
    pub(crate) async fn grow_buckets(&self, partition: &BinaryRow, count: NonZeroU32) -> Result<Compacted> {
        // Java Paimon writes only with the count that the option gives. It goes first, since the next survey takes up a
        // growth that was cut short, but could not tell a stale option from one that was lowered for a rescale.
        if self.layout.partition.is_empty()
            && matches!(self.layout.options.buckets, BucketMode::Fixed(option) if option < count)
        {
            self.in_foreground()
                .alter(vec![SchemaChange::Option("bucket".into(), Some(count.to_string()))])
                .await?;
        }
        let (mut lock, partitions) = (None, BTreeSet::from([partition.clone()]));
        if self.layout.mode.looks_up {
            self.promote_level_0(Some(&partitions), &mut lock).await?;
        }
        let (staging, base) = (Staging::new(self), self.latest_snapshot().await?);
        let (live, vectors) =
            (self.live_files_of(base.as_ref(), &partitions).await?, self.vectors(base.as_ref()).await?);
        let delta = split_partition(&staging, &partitions, live, &vectors, count, &mut lock).await;
        commit(&staging, delta, &vectors, GROWTH, &mut lock).await
    }
}

async fn split_partition(
    staging: &Staging,
    partitions: &BTreeSet<BinaryRow>,
    live: LiveFiles,
    vectors: &Vectors,
    count: NonZeroU32,
    lock: &mut Option<CommitLock>,
) -> Result<Delta> {
    let (table, mut delta) = (&staging.table, Delta::default());
    let divides =
        |present: i32| (1..count.get() as i32).contains(&present) && count.get() as i32 % present == 0;
    if !live.values().flatten().all(|entry| divides(entry.total_buckets)) {
        return Ok(delta);
    }
    for (bucket, entries) in &live {
        for task in Task::plan(table, bucket, entries, vectors, Extent::Full).await? {
            delta.extend([task.split(staging, count).await?]);
        }
    }
    let mut replaced: Vec<Entry> = live.into_values().flatten().collect();
    for round in 1.. {
        let (is_last, latest) = (lock.is_some(), table.latest_snapshot().await?);
        let staging = &if is_last { staging.in_foreground() } else { staging.clone() };
        let known: HashSet<_> = replaced.iter().map(|entry| (&entry.file.name, entry.file.level)).collect();
        let live = staging.table.live_files_of(latest.as_ref(), partitions).await?;
        let (kept, newer): (Vec<Entry>, Vec<Entry>) = live
            .into_values()
            .flatten()
            .partition(|entry| known.contains(&(&entry.file.name, entry.file.level)));
        if kept.len() < known.len()
            || newer.iter().any(|entry| entry.file.level > 0 || !divides(entry.total_buckets))
        {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("another commit replaced files of {} while its buckets were split", table.name()),
            ));
        }
        for entry in &newer {
            let kind = Spread::Data { level: 0, source: FileSource::Append };
            delta
                .entries
                .extend(Spreader::new(staging, &entry.partition, count, kind).file(entry, None).await?);
        }
        drop(known);
        let has_caught_up = newer.len() <= 2 * newer.first().map_or(0, |entry| entry.total_buckets as usize);
        replaced.extend(newer);
        if is_last {
            break;
        } else if has_caught_up || round >= ROUNDS {
            staging.sync().await?;
            table.hold_lock(lock).await?;
        }
    }
    let removals =
        replaced.iter().map(|entry| ManifestEntry { kind: EntryKind::Delete, ..(**entry).clone() });
    delta.entries = removals.chain(delta.entries).collect();
    Ok(delta)
}

impl Task {
    /// Runs a full compaction into `count` buckets. Returns only what it adds.
    async fn split(self, staging: &Staging, count: NonZeroU32) -> Result<Delta> {
        let spreader = |kind| Spreader::new(staging, &self.bucket.partition, count, kind);
        let data = |level| spreader(Spread::Data { level, source: FileSource::Compact });
        let (table, mut outputs) = (
            &staging.table,
            [
                data(self.level),
                spreader(Spread::SpentMarkers { level: self.level - 1 }),
                spreader(Spread::Changelog),
            ],
        );
        let request = ReadRequest::whole(&table.layout, &self.vectors());
        for section in Section::split(&table.layout, self.inputs.clone())? {
            let (section, sorter) =
                (self.narrow(staging, section, &request).await?, Sorter::new(&self, staging));
            let mut windows =
                merge_section(table, self.bucket.clone(), section, request.clone(), move |window| {
                    sorter.sort(window)
                });
            while let Some(sorted) = windows.try_next().await? {
                for (chunk, output) in
                    [Some(sorted.rows), sorted.markers, sorted.changelog].into_iter().zip(&mut outputs)
                {
                    if let Some(chunk) = chunk {
                        output.write(chunk).await?;
                    }
                }
            }
        }
        let [rows, markers, changelog] = outputs;
        let entries = [rows.finish().await?, markers.finish().await?].concat();
        Ok(Delta { entries, changelog: changelog.finish().await?, ..Delta::default() })
    }
}
