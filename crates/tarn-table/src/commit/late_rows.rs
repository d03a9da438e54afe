//! Keeps late rows from bringing back a key that `DELETE` removed while they were being written.
//!
//! A writer drops the rows that are too old for the markers it sees. This is the check under the lock, for
//! markers that were committed after its flush.

use std::collections::{BTreeMap, HashMap};

use arrow::buffer::BooleanBuffer;
use tarn_format::{DataFile, EntryKind, FileSource, ManifestEntry};

use crate::file::{DataWriter, FileReader, ReadRequest, Staging};
use crate::lookup::{Bucket, KeySet};
use crate::merge::{Comparators, Source, reaches};
use crate::metadata::{BucketId, LiveFiles, Vectors};
use crate::{Result, RowKind};

/// The times that each removed key's marker holds.
type Removed = HashMap<Vec<u8>, Vec<Option<Vec<u8>>>>;

/// `entries` are oldest first. Returns how many rows were dropped from them.
pub(super) async fn drop_late_rows(
    staging: &Staging,
    live: &LiveFiles,
    vectors: &Vectors,
    entries: &mut Vec<ManifestEntry>,
) -> Result<usize> {
    let (table, layout) = (&staging.table, &staging.table.layout);
    // Where a group removes rows, the writer has held the lock since it looked.
    if layout.groups().is_empty() || layout.removes_by_group() {
        return Ok(0);
    }
    let mut buckets: BTreeMap<BucketId, Vec<ManifestEntry>> = BTreeMap::new();
    entries.iter().for_each(|entry| buckets.entry(BucketId::of(entry)).or_default().push(entry.clone()));
    let (mut kept, mut dropped) = (Vec::new(), 0);
    for (id, new) in buckets {
        let stored = Bucket::new(table, &id, live.get(&id).into_iter().flatten(), vectors);
        let mut removed = removed_keys(&stored, new.iter().map(|entry| entry.file.clone()).collect()).await?;
        for entry in new {
            let files = if removed.is_empty() {
                vec![entry.file.clone()]
            } else {
                without_late_rows(staging, &id, &entry.file, &mut removed).await?
            };
            dropped += entry.file.row_count - files.iter().map(|file| file.row_count).sum::<u64>();
            kept.extend(id.entries(EntryKind::Add, entry.total_buckets, files));
        }
    }
    *entries = kept;
    Ok(dropped as usize)
}

/// Among the keys of the `new` files.
async fn removed_keys(stored: &Bucket, new: Vec<DataFile>) -> Result<Removed> {
    let (layout, mut removed) = (&stored.table.layout, Removed::new());
    let Some(marked) = stored.marked_keys().await? else { return Ok(removed) };
    let suspects = Bucket { files: new, ..stored.clone() }.look_up(&marked, &[]).await?;
    let comparators = Comparators::new(layout)?;
    for chunk in
        stored.look_up(&KeySet::of(layout, &suspects)?, &Vec::from_iter(layout.time_columns())).await?
    {
        let source = Source::new(&comparators, chunk)?;
        for row in source.chunk.of_kind(RowKind::Delete).set_indices() {
            removed.insert(
                source.key(row).into(),
                source
                    .reviving_times(&comparators, row)?
                    .into_iter()
                    .map(|time| time.map(Vec::from))
                    .collect(),
            );
        }
    }
    Ok(removed)
}

/// Takes the keys that the file brings back out of `removed`.
async fn without_late_rows(
    staging: &Staging,
    bucket: &BucketId,
    file: &DataFile,
    removed: &mut Removed,
) -> Result<Vec<DataFile>> {
    let (table, comparators) = (&staging.table, Comparators::new(&staging.table.layout)?);
    let mut reader =
        FileReader::open(table, bucket, file, &ReadRequest::whole(&table.layout, &Vectors::default()))
            .await?;
    let mut writer = DataWriter::new(staging, bucket, 0, FileSource::Append);
    while let Some(chunk) = reader.next().await? {
        let source = Source::new(&comparators, chunk.clone())?;
        let stays = |row: usize| {
            let Some(marker) = removed.get(source.key(row)).filter(|_| !chunk.kind(row).retracts()) else {
                return Ok(true);
            };
            let times = source.reviving_times(&comparators, row)?;
            Ok((reaches(&times, marker) || times.iter().all(Option::is_none))
                && removed.remove(source.key(row)).is_some())
        };
        let stays = (0..chunk.rows).map(stays).collect::<Result<BooleanBuffer>>()?;
        writer.write(chunk.keep(&stays)?).await?;
    }
    writer.finish().await
}
