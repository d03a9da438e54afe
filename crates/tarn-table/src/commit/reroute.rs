//! Moves a writer's files to the buckets that their partition has now, if their number changed since the flush.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use tarn_format::{BinaryRow, FileSource, ManifestEntry};

use super::Delta;
use crate::Result;
use crate::file::{Spread, Spreader, Staging};
use crate::metadata::LiveFiles;
use crate::write::sequence;

/// `delta` adds level-0 files, oldest first. Returns whether any had to move.
pub(crate) async fn reroute(staging: &Staging, live: &LiveFiles, delta: &mut Delta) -> Result<bool> {
    let counts: BTreeMap<&BinaryRow, i32> =
        live.iter().map(|(bucket, entries)| (&bucket.partition, entries[0].total_buckets)).collect();
    let new_count = |entry: &ManifestEntry| {
        let count = counts.get(&entry.partition).filter(|count| **count != entry.total_buckets)?;
        NonZeroU32::new((*count).try_into().ok()?).filter(|_| entry.total_buckets > 0)
    };
    // A deletion vector names a file of the old buckets, and the conflict check will say so.
    if !delta.index.vectors.is_empty() || delta.entries.iter().all(|entry| new_count(entry).is_none()) {
        return Ok(false);
    }
    let mut highest = live.values().flatten().map(|entry| entry.file.max_sequence).max();
    let data = Spread::Data { level: 0, source: FileSource::Append };
    for (entries, kind) in [(&mut delta.entries, data), (&mut delta.changelog, Spread::Changelog)] {
        let mut moved = Vec::new();
        for entry in entries.iter() {
            let Some(count) = new_count(entry) else {
                moved.push(entry.clone());
                continue;
            };
            // Files of several old buckets can meet in a new one, so each is a run of its own.
            let number = matches!(kind, Spread::Data { .. }).then(|| {
                let stamp = sequence::written_millis(entry.file.max_sequence);
                *highest.insert(sequence::next(highest, stamp))
            });
            moved.extend(Spreader::new(staging, &entry.partition, count, kind).file(entry, number).await?);
        }
        *entries = moved;
    }
    Ok(true)
}
