//! Turns a write buffer into level-0 files: one sorted run for each bucket that it touches.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use rayon::prelude::*;
use tarn_format::{DataFile, EntryKind, FileSource, ManifestEntry};

use super::{route, sequence};
use crate::Result;
use crate::file::{DataWriter, Staging};
use crate::merge::{Chunk, Comparators, Folded, Pick, Sequence, Source, Ties, Window, gather_column};
use crate::metadata::BucketId;

/// `earlier` is the sequence number of this writer's previous flush. If it `replaces` what is live, that has no say.
pub(super) async fn flush(
    staging: &Staging,
    chunks: Vec<Chunk>,
    earlier: Option<i64>,
    replaces: bool,
) -> Result<Vec<ManifestEntry>> {
    let table = &staging.table;
    let (layout, chunks) = (table.layout.clone(), Arc::<[Chunk]>::from(chunks));
    let grouped = table.runtime.compute(move || Ok((route::by_partition(&layout, &chunks), chunks)));
    let (partitions, chunks) = grouped.await?;

    let touched = &partitions.keys().filter(|_| !replaces).cloned().collect();
    let live = table
        .with_latest(|snapshot| async move { table.live_files_of(snapshot.as_ref(), touched).await })
        .await?;
    let highest = live.values().flatten().map(|entry| entry.file.max_sequence).chain(earlier).max();
    let has_markers =
        table.layout.orders_by_time() && chunks.iter().any(|chunk| chunk.retractions().count_set_bits() > 0);
    let sequence = sequence::next(highest, has_markers.then(|| table.runtime.now_millis()));

    let layout = table.layout.clone();
    let routed = table.runtime.compute(move || {
        let mut buckets = Vec::new();
        for (partition, rows) in partitions {
            let count = route::bucket_count(&layout, &live, &partition);
            for (bucket, rows) in route::by_bucket(&layout, &chunks, rows, count) {
                buckets.push((
                    BucketId { partition: partition.clone(), bucket },
                    count.map_or(-1, |count| count.get() as i32),
                    rows,
                ));
            }
        }
        let row_bytes = chunks.iter().map(Chunk::bytes).sum::<usize>()
            / chunks.iter().map(|chunk| chunk.rows).sum::<usize>();
        let sortable = layout.has_key().then(|| -> Result<_> {
            let comparators = Comparators::new(&layout)?;
            let sources = chunks
                .par_iter()
                .map(|chunk| Source::new(&comparators, chunk.clone()))
                .collect::<Result<_>>()?;
            Ok((comparators, sources))
        });
        Ok((buckets, Arc::new(Buffer { sortable: sortable.transpose()?, chunks, row_bytes, sequence })))
    });
    let (buckets, buffer) = routed.await?;

    let writes = buckets.into_iter().map(|(bucket, total_buckets, rows)| {
        let buffer = buffer.clone();
        async move {
            let files = buffer.write(staging, &bucket, rows).await?;
            let entry = move |file| ManifestEntry {
                kind: EntryKind::Add,
                partition: bucket.partition.clone(),
                bucket: bucket.bucket,
                total_buckets,
                file,
            };
            Ok::<Vec<_>, crate::Error>(files.into_iter().map(entry).collect())
        }
    });
    // More than one a core, so that one bucket encodes while another waits for the disk.
    stream::iter(writes.collect::<Vec<_>>()).buffered(2 * table.runtime.threads()).try_concat().await
}

struct Buffer {
    chunks: Arc<[Chunk]>,
    /// The chunks with their keys; `None` in an append table.
    sortable: Option<(Arc<Comparators>, Vec<Arc<Source>>)>,
    row_bytes: usize,
    sequence: i64,
}

/// One bucket's rows in the order they are stored.
enum Ordered {
    Merged(Folded),
    Appended(Vec<Pick>),
}

impl Buffer {
    async fn write(
        self: Arc<Self>,
        staging: &Staging,
        bucket: &BucketId,
        rows: Vec<Pick>,
    ) -> Result<Vec<DataFile>> {
        let table = &staging.table;
        let ordered = Arc::new(match self.sortable.clone() {
            Some((comparators, sources)) => Ordered::Merged(
                table
                    .runtime
                    .compute(move || Folded::new(&comparators, sources, rows.into_iter(), Ties::ByArrival))
                    .await?,
            ),
            None => Ordered::Appended(rows),
        });
        let rows = match &*ordered {
            Ordered::Merged(folded) => folded.len(),
            Ordered::Appended(rows) => rows.len(),
        };
        let step =
            rows.div_ceil(rows.div_ceil(DataWriter::rows_per_group(table, self.row_bytes)).max(1)).max(1);
        let mut writer = DataWriter::new(staging, bucket, 0, FileSource::Append);
        for start in (0..rows).step_by(step) {
            let (buffer, ordered) = (self.clone(), ordered.clone());
            writer
                .write(
                    table
                        .runtime
                        .compute(move || buffer.gather(&ordered, start..rows.min(start + step)))
                        .await?,
                )
                .await?;
        }
        writer.finish().await
    }

    fn gather(&self, ordered: &Ordered, rows: std::ops::Range<usize>) -> Result<Chunk> {
        match ordered {
            Ordered::Merged(folded) => Ok(Chunk {
                sequence: Sequence::Same(self.sequence),
                ..Window::Folded(folded.slice(rows)).into_chunk()?
            }),
            Ordered::Appended(picks) => {
                let column = |column: usize| {
                    gather_column(
                        &self.chunks.iter().map(|chunk| chunk.columns[column].as_deref()).collect::<Vec<_>>(),
                        &picks[rows.clone()],
                    )
                };
                Ok(Chunk::new(
                    rows.len(),
                    (0..self.chunks[0].columns.len()).into_par_iter().map(column).collect::<Result<_>>()?,
                ))
            }
        }
    }
}
