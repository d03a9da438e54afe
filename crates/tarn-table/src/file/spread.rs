//! Writes the rows of one bucket into the buckets of another count.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use arrow::buffer::BooleanBuffer;
use tarn_format::{BinaryRow, EntryKind, FileSource, ManifestEntry, bucket_of};

use super::{DataWriter, FileReader, ReadRequest, Staging};
use crate::Result;
use crate::merge::{Chunk, Sequence};
use crate::metadata::BucketId;

#[derive(Clone, Copy)]
pub(crate) enum Spread {
    Data { level: i32, source: FileSource },
    SpentMarkers { level: i32 },
    Changelog,
}

/// Rows keep their order, so sorted input gives sorted files.
pub(crate) struct Spreader {
    staging: Staging,
    partition: BinaryRow,
    count: NonZeroU32,
    kind: Spread,
    writers: BTreeMap<BucketId, DataWriter>,
}

impl Spreader {
    pub(crate) fn new(staging: &Staging, partition: &BinaryRow, count: NonZeroU32, kind: Spread) -> Self {
        Self { staging: staging.clone(), partition: partition.clone(), count, kind, writers: BTreeMap::new() }
    }

    pub(crate) async fn write(&mut self, chunk: Chunk) -> Result<()> {
        let (layout, count) = (self.staging.table.layout.clone(), self.count);
        let parts = self.staging.table.runtime.compute(move || {
            let mut key = chunk.encoder(&layout, &layout.bucket_key);
            let buckets = Vec::from_iter((0..chunk.rows).map(|row| bucket_of(key.encode(row).hash(), count)));
            let part = |bucket: &i32| {
                let wanted = BooleanBuffer::collect_bool(chunk.rows, |row| buckets[row] == *bucket);
                Ok((*bucket, chunk.clone().keep(&wanted)?.without_unused_text()))
            };
            std::collections::BTreeSet::from_iter(&buckets).into_iter().map(part).collect::<Result<Vec<_>>>()
        });
        for (bucket, part) in parts.await? {
            let open = |bucket: &BucketId| match self.kind {
                Spread::Data { level, source } => DataWriter::new(&self.staging, bucket, level, source),
                Spread::SpentMarkers { level } => DataWriter::spent_markers(&self.staging, bucket, level),
                Spread::Changelog => DataWriter::changelog(&self.staging, bucket),
            };
            let bucket = BucketId { partition: self.partition.clone(), bucket };
            self.writers.entry(bucket).or_insert_with_key(open).write(part).await?;
        }
        Ok(())
    }

    pub(crate) async fn finish(self) -> Result<Vec<ManifestEntry>> {
        let mut entries = Vec::new();
        for (bucket, writer) in self.writers {
            entries.extend(bucket.entries(EntryKind::Add, self.count.get() as i32, writer.finish().await?));
        }
        Ok(entries)
    }

    /// One whole file, whose rows get `number` or keep their own.
    pub(crate) async fn file(
        mut self,
        entry: &ManifestEntry,
        number: Option<i64>,
    ) -> Result<Vec<ManifestEntry>> {
        let table = self.staging.table.clone();
        let request = ReadRequest::whole(&table.layout, &Default::default());
        let mut reader = FileReader::open(&table, &BucketId::of(entry), &entry.file, &request).await?;
        while let Some(mut chunk) = reader.next().await? {
            chunk.sequence = number.map_or(chunk.sequence, Sequence::Same);
            self.write(chunk).await?;
        }
        self.finish().await
    }
}
