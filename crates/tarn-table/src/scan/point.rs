//! One row by its whole key, from columns that are kept decoded.
//!
//! A scan plans, and decodes a page of each column. This searches keys in memory, slices out the rows that it
//! finds, and merges just those. It pays only while the columns fit in the cache, so otherwise it scans.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use tarn_format::{BinaryRow, DataFile, Datum, Snapshot, TypeKind};

use super::Scan;
use super::plan::{bucket_matches, key_hashes};
use crate::file::{Blocks, Key};
use crate::merge::{Comparators, Folded, Section, Source, Ties, Window, key_range};
use crate::metadata::BucketId;
use crate::{Result, Table};

/// One partition's files in one snapshot.
struct Directory {
    base_list: String,
    partition: BinaryRow,
    buckets: Vec<BucketFiles>,
}

struct BucketFiles {
    id: BucketId,
    total_buckets: i32,
    /// In the order in which a key's rows are folded, with their smallest and largest keys.
    files: Vec<(DataFile, Key, Key)>,
}

impl Scan {
    /// The rows of [`Scan::stream`], for a filter that gives the whole primary key. Many such reads of a few
    /// columns are far cheaper this way.
    pub async fn look_up(self) -> Result<Vec<RecordBatch>> {
        if let Some((partition, key)) = self.whole_key() {
            let found = self.table.with_latest(|snapshot| self.find(snapshot, &partition, &key)).await?;
            if let Some(found) = found {
                self.table.tender().inspect(|tender| tender.note_scan(self.table.name()));
                return Ok(found);
            }
        }
        Box::pin(async { self.stream().await?.try_collect().await }).await
    }

    fn whole_key(&self) -> Option<(BinaryRow, Key)> {
        let (layout, filter) = (&self.table.layout, self.filter.as_ref()?);
        if !self.merges() || self.top_level_only || layout.moves_keys || !self.members.is_empty() {
            return None;
        }
        // Floats that are equal can differ in their bits, and so in their partition and their place.
        let only = |column: &usize| match filter.values_of(*column)?[..] {
            [value] if !matches!(value, Datum::Float(_)) => Some(value),
            _ => None,
        };
        let partition: Vec<_> = layout
            .partition
            .iter()
            .map(|column| Some((Some(only(column)?), layout.kind(*column))))
            .collect::<Option<_>>()?;
        let key = layout.key.iter().map(|column| only(column).cloned().map(Some)).collect::<Option<_>>()?;
        Some((BinaryRow::encode(partition.into_iter()), key))
    }

    /// `None` if it takes a scan.
    async fn find(
        &self,
        snapshot: Option<Snapshot>,
        partition: &BinaryRow,
        key: &Key,
    ) -> Result<Option<Vec<RecordBatch>>> {
        let (table, layout, schema) = (&self.table, &self.table.layout, self.schema()?);
        let columns =
            [self.columns(), layout.lifetime.as_ref().map(|lifetime| lifetime.columns()).unwrap_or_default()]
                .concat();
        let Some(snapshot) = snapshot.filter(|snapshot| table.fits_in_cache(snapshot, &columns)) else {
            return Ok(None);
        };
        if !table.vectors(Some(&snapshot)).await?.is_empty() {
            return Ok(None);
        }
        let hashes = self.filter.as_ref().and_then(|filter| key_hashes(layout, filter));
        let (directory, mut batches) = (table.directory(&snapshot, partition).await?, Vec::new());
        for bucket in &directory.buckets {
            if hashes
                .as_ref()
                .is_some_and(|hashes| !bucket_matches(hashes, bucket.id.bucket, bucket.total_buckets))
            {
                continue;
            }
            let mut hits = Vec::new();
            for (file, ..) in bucket.files.iter().filter(|(_, min, max)| min <= key && key <= max) {
                let blocks = Blocks::of(table, &bucket.id, file)?;
                hits.extend(blocks.position(key).await?.map(|position| (blocks, position)));
            }
            let window = match &hits[..] {
                [] => continue,
                [(blocks, position)] => Window::Whole(blocks.row(position, &columns).await?),
                _ => {
                    let (comparators, columns, mut sources) =
                        (Comparators::new(layout)?, layout.merge_columns(&columns), Vec::new());
                    for (blocks, position) in &hits {
                        sources.push(Source::new(&comparators, blocks.row(position, &columns).await?)?);
                    }
                    let rows = (0..sources.len()).map(|source| (source, 0));
                    Window::Folded(Folded::new(&comparators, sources, rows, Ties::BySequenceNumber)?)
                }
            };
            let batch =
                self.finish(&schema, super::read::living(layout, window, table.runtime.now_millis())?)?;
            batches.extend((batch.num_rows() > 0).then_some(batch));
        }
        Ok(Some(batches))
    }
}

impl Table {
    /// Whether these columns would, decoded. By an estimate, in which text is short.
    pub(crate) fn fits_in_cache(&self, snapshot: &Snapshot, columns: &[usize]) -> bool {
        let layout = &self.layout;
        let width = |column: &usize| match layout.kind(*column) {
            kind if kind.is_nested() => 128,
            TypeKind::Binary(_) | TypeKind::VarBinary(_) => 64,
            _ => layout.arrow.field(*column).data_type().primitive_width().unwrap_or(28),
        };
        let (row_bytes, room) =
            (columns.iter().map(width).sum::<usize>(), self.runtime.cache.capacity() / 4 * 3);
        snapshot.total_record_count.is_some_and(|rows| (rows as u64).saturating_mul(row_bytes as u64) < room)
    }

    /// It is cached under the names of both the snapshot's lists, since an erasure may change only one.
    async fn directory(&self, snapshot: &Snapshot, partition: &BinaryRow) -> Result<Arc<Directory>> {
        let path = self.manifest_path(&snapshot.delta_manifest_list)?;
        let part =
            BuildHasherDefault::<DefaultHasher>::new().hash_one((partition, &snapshot.base_manifest_list));
        if let Some(known) =
            self.runtime.cache.get_part::<Directory>(&path, part).filter(|known| {
                known.partition == *partition && known.base_list == snapshot.base_manifest_list
            })
        {
            return Ok(known);
        }
        let (mut buckets, mut bytes) = (Vec::new(), 0);
        // Postponed buckets are invisible until compacted.
        for (id, entries) in self
            .live_files_of(Some(snapshot), &[partition.clone()].into())
            .await?
            .into_iter()
            .filter(|(id, _)| id.bucket >= 0)
        {
            let sections =
                Section::split(&self.layout, entries.iter().map(|entry| entry.file.clone()).collect())?;
            let oldest_first =
                sections.into_iter().flat_map(|section| section.runs.into_iter().rev().flatten());
            let files =
                oldest_first.map(|file| key_range(&self.layout, &file).map(|(min, max)| (file, min, max)));
            bytes += 1000 * entries.len();
            buckets.push(BucketFiles {
                id,
                total_buckets: entries[0].total_buckets,
                files: files.collect::<Result<_>>()?,
            });
        }
        Ok(self.runtime.cache.put_part(
            &path,
            part,
            Directory {
                base_list: snapshot.base_manifest_list.clone(),
                partition: partition.clone(),
                buckets,
            },
            bytes,
        ))
    }
}
