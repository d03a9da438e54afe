//! Sends buffered rows to their partitions and buckets.

mod dynamic;
mod hashed;
mod moves;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use tarn_format::{BinaryRow, ManifestEntry, Snapshot};

use crate::definition::{BucketMode, Layout};
use crate::merge::{Chunk, Pick};
use crate::metadata::{BucketId, LiveFiles, Vectors, apply_entries};
use crate::{Result, Table};
use dynamic::HashIndex;
use moves::Places;

/// The rows of each bucket, in order of arrival.
pub(super) type Routes = BTreeMap<BucketId, Vec<Pick>>;

/// Whether a flush depends on what the table holds, so that nobody else may commit until its writer has.
pub(super) fn consults_table(layout: &Layout) -> bool {
    layout.has_key()
        && (layout.options.buckets == BucketMode::Dynamic || layout.moves_keys || layout.removes_by_group())
}

/// What routing remembers from one flush of a writer to the next.
#[derive(Default)]
pub(super) struct Router {
    /// The commit will replace the partitions that get rows, so what is in them has no say.
    pub(super) replaces: bool,
    /// In place of the table's option.
    pub(super) buckets: Option<NonZeroU32>,
    /// Of an overwrite whose keys can move: the partitions that hold those keys now.
    pub(super) claimed: BTreeSet<BinaryRow>,
    indexes: BTreeMap<BinaryRow, HashIndex>,
}

pub(super) struct Routed {
    /// The buffered chunks, and perhaps more.
    pub(super) chunks: Arc<[Chunk]>,
    pub(super) routes: Routes,
    /// The files that the rows will be merged with, those of the writer's earlier flushes included.
    pub(super) live: LiveFiles,
    pub(super) vectors: Vectors,
}

impl Router {
    pub(super) async fn route(
        &mut self,
        table: &Table,
        chunks: Vec<Chunk>,
        flushed: &[ManifestEntry],
    ) -> Result<Routed> {
        let (layout, chunks) = (table.layout.clone(), Arc::<[Chunk]>::from(chunks));
        if layout.moves_keys && self.buckets.is_none() {
            return self.route_moving(table, chunks, flushed).await;
        }
        let (partitions, chunks) =
            table.runtime.compute(move || Ok((hashed::by_partition(&layout, &chunks), chunks))).await?;
        let (touched, replaces) = (&partitions.keys().cloned().collect(), self.replaces);
        let stored = |snapshot: Option<Snapshot>| async move {
            let snapshot = snapshot.filter(|_| !replaces);
            Ok((
                table.live_files_of(snapshot.as_ref(), touched).await?,
                table.vectors(snapshot.as_ref()).await?,
                snapshot,
            ))
        };
        let (live, vectors, snapshot) = table.with_latest(stored).await?;
        let live = apply_entries(&live, flushed);
        let layout = table.layout.clone();
        for partition in
            touched.iter().filter(|_| layout.has_key() && layout.options.buckets == BucketMode::Dynamic)
        {
            if !self.indexes.contains_key(partition) {
                self.indexes
                    .insert(partition.clone(), HashIndex::load(table, snapshot.as_ref(), partition).await?);
            }
        }
        let mut router = std::mem::take(self);
        let routed = table.runtime.compute(move || {
            let mut routes = Routes::new();
            for (partition, rows) in partitions {
                let count = router.bucket_count(&layout, &live, &partition);
                let buckets = match router.indexes.get_mut(&partition) {
                    Some(index) => index.by_bucket(&layout, &chunks, rows),
                    None => hashed::by_bucket(&layout, &chunks, rows, count),
                };
                routes.extend(
                    buckets
                        .into_iter()
                        .map(|(bucket, rows)| (BucketId { partition: partition.clone(), bucket }, rows)),
                );
            }
            Ok((router, Routed { chunks, routes, live, vectors }))
        });
        let routed = routed.await?;
        *self = routed.0;
        Ok(routed.1)
    }

    async fn route_moving(
        &mut self,
        table: &Table,
        chunks: Arc<[Chunk]>,
        flushed: &[ManifestEntry],
    ) -> Result<Routed> {
        let (layout, latest) = (table.layout.clone(), table.latest_snapshot().await?);
        let (mut live, vectors) =
            (table.live_files(latest.as_ref(), None, |_| true).await?, table.vectors(latest.as_ref()).await?);
        if self.replaces {
            self.claimed.extend(
                Places::find(table, &std::mem::take(&mut live), &vectors, &chunks)
                    .await?
                    .partitions(&layout, &chunks),
            );
        }
        let live = apply_entries(&live, flushed);
        let places = Places::find(table, &live, &vectors, &chunks).await?;
        table
            .runtime
            .compute(move || {
                let (chunks, routes) = places.route(&layout, &live, &chunks)?;
                Ok(Routed { chunks: chunks.into(), routes, live, vectors })
            })
            .await
    }

    /// `None` without fixed buckets.
    pub(super) fn bucket_count(
        &self,
        layout: &Layout,
        live: &LiveFiles,
        partition: &BinaryRow,
    ) -> Option<NonZeroU32> {
        self.buckets.or_else(|| hashed::bucket_count(layout, live, partition))
    }

    /// All hashes of each dynamic bucket that has gained one.
    pub(super) fn take_hashes(&mut self) -> BTreeMap<BucketId, Vec<i32>> {
        std::mem::take(&mut self.indexes)
            .into_iter()
            .flat_map(|(partition, index)| index.into_changes(&partition))
            .collect()
    }
}
