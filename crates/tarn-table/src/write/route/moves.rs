//! Keys that move between partitions: each is looked for in every bucket, so that it stays in one.
//!
//! As in Paimon, under `deduplicate` the row moves and leaves a marker behind, and under the other
//! engines it stays where it is. Rows that lose by event time are dropped here, because the merge
//! could not compare them across partitions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tarn_format::{BinaryRow, bucket_of};

use super::dynamic::Fill;
use super::{Routes, hashed};
use crate::definition::{Engine, Layout};
use crate::lookup::{Bucket, KeySet};
use crate::merge::{Chunk, Comparators, Source};
use crate::metadata::{BucketId, LiveFiles, Vectors};
use crate::{Result, RowKind, Table};

struct Place {
    bucket: BucketId,
    time: Vec<u8>,
    holds_values: bool,
}

/// Where the buffered keys are, by their whole primary key.
pub(super) struct Places(HashMap<Vec<u8>, Place>);

impl Places {
    pub(super) async fn find(
        table: &Table,
        live: &LiveFiles,
        vectors: &Vectors,
        chunks: &Arc<[Chunk]>,
    ) -> Result<Self> {
        let (layout, columns) = (&table.layout, &table.layout.primary_key());
        let (keys, comparators) = (&KeySet::of(layout, chunks.iter())?, Comparators::new(layout)?);
        let look_ups: Vec<_> = live
            .iter()
            .map(|(id, entries)| async move {
                Bucket::new(table, id, entries, vectors).look_up(keys, columns).await.map(|found| (id, found))
            })
            .collect();
        let mut look_ups = stream::iter(look_ups).buffered(table.runtime.threads());
        let mut places: HashMap<Vec<u8>, Place> = HashMap::new();
        while let Some((id, found)) = look_ups.try_next().await? {
            for chunk in found {
                let source = Source::new(&comparators, chunk)?;
                let mut encoder = source.chunk.encoder(layout, columns);
                for row in 0..source.chunk.rows {
                    let place = Place {
                        bucket: id.clone(),
                        time: source.event_time(row).into(),
                        holds_values: !layout.removes(source.chunk.kind(row)),
                    };
                    let key = encoder.encode(row).bytes();
                    if places.get(key).is_none_or(|known| {
                        (known.holds_values, &known.time) < (place.holds_values, &place.time)
                    }) {
                        places.insert(key.into(), place);
                    }
                }
            }
        }
        Ok(Self(places))
    }

    /// The partitions in which some buffered key holds values.
    pub(super) fn partitions(&self, layout: &Layout, chunks: &[Chunk]) -> BTreeSet<BinaryRow> {
        let (columns, mut partitions) = (layout.primary_key(), BTreeSet::new());
        for chunk in chunks {
            let mut encoder = chunk.encoder(layout, &columns);
            let places = (0..chunk.rows).filter_map(|row| self.0.get(encoder.encode(row).bytes()));
            partitions.extend(
                places.filter(|place| place.holds_values).map(|place| place.bucket.partition.clone()),
            );
        }
        partitions
    }

    /// The markers that rows leave behind are picked from copies of the chunks, which follow them.
    pub(super) fn route(
        mut self,
        layout: &Arc<Layout>,
        live: &LiveFiles,
        chunks: &[Chunk],
    ) -> Result<(Vec<Chunk>, Routes)> {
        let (columns, comparators) = (layout.primary_key(), Comparators::new(layout)?);
        let deduplicates = matches!(layout.engine, Engine::Deduplicate);
        let mut fills: BTreeMap<BinaryRow, Fill> = BTreeMap::new();
        for (id, entries) in live {
            fills
                .entry(id.partition.clone())
                .or_default()
                .add(id.bucket, entries.iter().map(|entry| entry.file.row_count as usize).sum());
        }
        let mut routes = Routes::new();
        for (number, chunk) in chunks.iter().enumerate() {
            let source = Source::new(&comparators, chunk.clone())?;
            let [mut key, mut partition, mut bucket_key] = [&columns, &layout.partition, &layout.bucket_key]
                .map(|columns| chunk.encoder(layout, columns));
            for row in 0..chunk.rows {
                let (key, partition) = (key.encode(row).bytes(), partition.encode(row).to_row());
                let (kind, time, known) = (chunk.kind(row), source.event_time(row), self.0.get(key));
                if known.is_some_and(|known| time < &known.time[..]) {
                    continue;
                }
                let may_move = |known: &Place| !kind.retracts() && (deduplicates || !known.holds_values);
                let bucket = match known {
                    Some(known) if known.bucket.partition == partition || !may_move(known) => {
                        known.bucket.clone()
                    }
                    _ => {
                        if let Some(left) = known.filter(|known| known.holds_values) {
                            routes.entry(left.bucket.clone()).or_default().push((chunks.len() + number, row));
                        }
                        let hash = bucket_key.encode(row).hash();
                        let bucket = match hashed::bucket_count(layout, live, &partition) {
                            Some(count) => bucket_of(hash, count),
                            None => fills.entry(partition.clone()).or_default().assign(layout, hash),
                        };
                        BucketId { partition, bucket }
                    }
                };
                routes.entry(bucket.clone()).or_default().push((number, row));

                self.0.insert(
                    key.into(),
                    Place { bucket, time: time.into(), holds_values: !layout.removes(kind) },
                );
            }
        }
        Ok((
            chunks
                .iter()
                .cloned()
                .chain(chunks.iter().map(|chunk| chunk.clone().with_kind(RowKind::Delete)))
                .collect(),
            routes,
        ))
    }
}
