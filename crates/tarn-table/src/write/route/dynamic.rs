//! Dynamic buckets: a key's hash returns to the bucket whose index has it, and a new one fills the first with room.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tarn_format::{BinaryRow, Snapshot};

use crate::definition::Layout;
use crate::merge::{Chunk, Pick};
use crate::metadata::BucketId;
use crate::{Result, Table};

/// How full a partition's buckets are.
#[derive(Default)]
pub(super) struct Fill {
    keys: BTreeMap<i32, usize>,
    /// Those before it are full.
    open: i32,
}

impl Fill {
    pub(super) fn add(&mut self, bucket: i32, keys: usize) {
        *self.keys.entry(bucket).or_default() += keys;
    }

    /// The bucket for a new key. Once there are as many as allowed, all grow alike.
    pub(super) fn assign(&mut self, layout: &Layout, hash: i32) -> i32 {
        let options = &layout.options;
        while self.open < options.max_buckets
            && self.keys.get(&self.open).is_some_and(|keys| *keys >= options.bucket_rows)
        {
            self.open += 1;
        }
        let bucket =
            if self.open < options.max_buckets { self.open } else { hash.rem_euclid(options.max_buckets) };
        self.add(bucket, 1);
        bucket
    }
}

/// One partition's index.
#[derive(Default)]
pub(super) struct HashIndex {
    buckets: HashMap<i32, i32>,
    fill: Fill,
    grown: BTreeSet<i32>,
}

impl HashIndex {
    pub(super) async fn load(
        table: &Table,
        snapshot: Option<&Snapshot>,
        partition: &BinaryRow,
    ) -> Result<Self> {
        let mut index = Self::default();
        for file in table
            .indexes(snapshot)
            .await?
            .files
            .iter()
            .filter(|file| file.holds_hashes() && file.partition == *partition)
        {
            let hashes = table.hashes(file).await?;
            index.fill.add(file.bucket, hashes.len());
            index.buckets.extend(hashes.into_iter().map(|hash| (hash, file.bucket)));
        }
        Ok(index)
    }

    /// The rows of each bucket, in order of arrival.
    pub(super) fn by_bucket(
        &mut self,
        layout: &Layout,
        chunks: &[Chunk],
        rows: Vec<Pick>,
    ) -> BTreeMap<i32, Vec<Pick>> {
        let mut encoders: Vec<_> = chunks.iter().map(|chunk| chunk.encoder(layout, &layout.key)).collect();
        let mut routed: BTreeMap<i32, Vec<Pick>> = BTreeMap::new();
        for (source, row) in rows {
            let hash = encoders[source].encode(row).hash();
            let bucket = self.buckets.entry(hash).or_insert_with(|| {
                let bucket = self.fill.assign(layout, hash);
                self.grown.insert(bucket);
                bucket
            });
            routed.entry(*bucket).or_default().push((source, row));
        }
        routed
    }

    /// All hashes of each bucket that has gained one.
    pub(super) fn into_changes(self, partition: &BinaryRow) -> BTreeMap<BucketId, Vec<i32>> {
        let mut changes: BTreeMap<i32, Vec<i32>> = BTreeMap::new();
        for (hash, bucket) in self.buckets.into_iter().filter(|(_, bucket)| self.grown.contains(bucket)) {
            changes.entry(bucket).or_default().push(hash);
        }
        changes.values_mut().for_each(|hashes| hashes.sort_unstable());
        changes
            .into_iter()
            .map(|(bucket, hashes)| (BucketId { partition: partition.clone(), bucket }, hashes))
            .collect()
    }
}
