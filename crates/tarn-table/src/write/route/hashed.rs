//! Where a row belongs by its own values: its partition, and its fixed bucket.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;

use rayon::prelude::*;
use tarn_format::{BinaryRow, bucket_of};

use crate::definition::{BucketMode, Layout};
use crate::merge::{Chunk, Pick};
use crate::metadata::{BucketId, LiveFiles};

/// The rows of each partition, in order of arrival.
pub(super) fn by_partition(layout: &Layout, chunks: &[Chunk]) -> BTreeMap<BinaryRow, Vec<Pick>> {
    if layout.partition.is_empty() {
        let rows = chunks
            .iter()
            .enumerate()
            .flat_map(|(source, chunk)| (0..chunk.rows).map(move |row| (source, row)));
        return BTreeMap::from([(BinaryRow::empty(), rows.collect())]);
    }
    let mut partitions: HashMap<Vec<u8>, (BinaryRow, Vec<Pick>)> = HashMap::new();
    for (source, chunk) in chunks.iter().enumerate() {
        let mut encoder = chunk.encoder(layout, &layout.partition);
        for row in 0..chunk.rows {
            let partition = encoder.encode(row);
            match partitions.get_mut(partition.bytes()) {
                Some((_, rows)) => rows.push((source, row)),
                None => drop(
                    partitions.insert(partition.bytes().to_vec(), (partition.to_row(), vec![(source, row)])),
                ),
            }
        }
    }
    partitions.into_values().collect()
}

/// A partition keeps the count that its files were written with, whatever the option says now.
pub(super) fn bucket_count(layout: &Layout, live: &LiveFiles, partition: &BinaryRow) -> Option<NonZeroU32> {
    let BucketMode::Fixed(configured) = layout.options.buckets else { return None };
    let first = live
        .range(BucketId { partition: partition.clone(), bucket: 0 }..)
        .next()
        .filter(|(bucket, _)| bucket.partition == *partition);
    Some(
        first
            .and_then(|(_, files)| NonZeroU32::new(files[0].total_buckets.try_into().ok()?))
            .unwrap_or(configured),
    )
}

/// The rows of each bucket, in order of arrival.
pub(super) fn by_bucket(
    layout: &Layout,
    chunks: &[Chunk],
    rows: Vec<Pick>,
    count: Option<NonZeroU32>,
) -> BTreeMap<i32, Vec<Pick>> {
    let Some(count) = count.filter(|count| count.get() > 1) else { return BTreeMap::from([(0, rows)]) };
    let buckets: Vec<i32> = rows
        .par_chunk_by(|a, b| a.0 == b.0)
        .flat_map_iter(|rows| {
            let mut encoder = chunks[rows[0].0].encoder(layout, &layout.bucket_key);
            rows.iter().map(move |(_, row)| bucket_of(encoder.encode(*row).hash(), count))
        })
        .collect();
    let mut routed: BTreeMap<i32, Vec<Pick>> = BTreeMap::new();
    for (pick, bucket) in rows.into_iter().zip(buckets) {
        routed.entry(bucket).or_default().push(pick);
    }
    routed
}
