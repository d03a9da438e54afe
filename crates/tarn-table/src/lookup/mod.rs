//! What a bucket holds for some keys, at a cost that follows those keys.
//!
//! Files and row groups outside the keys' range are skipped. Of the rest only the key columns are read
//! whole, and the other columns only where a key matches.

mod keys;

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tarn_format::{DataFile, DeletionVector};

pub(crate) use keys::{FEW_KEYS, KeySet};

use crate::file::{FileReader, ReadRequest};
use crate::merge::{Chunk, Section, Window, merge_section};
use crate::metadata::{BucketId, Entry, Vectors};
use crate::{Result, RowKind, Table};

/// Some files of one bucket.
#[derive(Clone)]
pub(crate) struct Bucket {
    pub(crate) table: Table,
    pub(crate) id: BucketId,
    pub(crate) files: Vec<DataFile>,
    pub(crate) vectors: Vectors,
    /// As in a [`ReadRequest`].
    pub(crate) keeps_decoded: bool,
}

impl Bucket {
    pub(crate) fn new<'a>(
        table: &Table,
        id: &BucketId,
        entries: impl IntoIterator<Item = &'a Entry>,
        vectors: &Vectors,
    ) -> Self {
        let files = entries.into_iter().map(|entry| entry.file.clone()).collect();
        Self { table: table.clone(), id: id.clone(), files, vectors: vectors.clone(), keeps_decoded: false }
    }

    pub(crate) fn only(&self, wanted: impl Fn(&DataFile) -> bool) -> Self {
        Self { files: self.files.iter().filter(|file| wanted(file)).cloned().collect(), ..self.clone() }
    }

    /// Streams `finish` of the merged rows of `keys`, or of all keys, in key order and with retractions.
    pub(crate) fn merge<T: Send + 'static>(
        &self,
        keys: Option<&Arc<KeySet>>,
        columns: Vec<usize>,
        finish: impl Fn(Window) -> Result<T> + Send + Sync + 'static,
    ) -> Result<BoxStream<'static, Result<T>>> {
        let mut files = Vec::new();
        for file in &self.files {
            if keys.map_or(Ok(true), |keys| keys.may_be_in(file))? {
                files.push(file.clone());
            }
        }
        let request = ReadRequest {
            columns,
            with_sequence: true,
            key_filter: keys.map(|keys| keys.bounds()),
            keys: keys.cloned(),
            keeps_decoded: self.keeps_decoded,
            vectors: self.vectors.clone(),
            ..ReadRequest::default()
        };
        let (table, id, finish) = (self.table.clone(), self.id.clone(), Arc::new(finish));
        let merge = move |section| {
            let finish = finish.clone();
            merge_section(&table, id.clone(), section, request.clone(), move |window| finish(window))
        };
        Ok(stream::iter(Section::split(&self.table.layout, files)?).flat_map(merge).boxed())
    }

    /// The merged rows of `keys`, retractions too, with the key and at least these columns.
    pub(crate) async fn look_up(&self, keys: &Arc<KeySet>, columns: &[usize]) -> Result<Vec<Chunk>> {
        let columns = self.table.layout.merge_columns(columns);
        let finish = {
            let columns = columns.clone();
            move |window: Window| {
                Ok(Chunk { kinds: window.kinds(), ..window.gather(&columns)? }.without_unused_text())
            }
        };
        self.merge(Some(keys), columns, finish)?.try_collect().await
    }

    /// Every key of the files, in ascending sets small enough for their rows to fit in memory.
    pub(crate) fn key_sets(&self) -> Result<BoxStream<'static, Result<Arc<KeySet>>>> {
        let layout = self.table.layout.clone();
        let (most, key) = (self.table.runtime.memory.keys_at_once(layout.width()), layout.key.clone());
        let slices = move |chunk: Chunk| {
            stream::iter(
                (0..chunk.rows)
                    .step_by(most)
                    .map(move |start| Ok(chunk.slice(start, most.min(chunk.rows - start)))),
            )
        };
        let chunks = self
            .merge(None, key.clone(), move |window| window.gather(&key))?
            .map_ok(slices)
            .try_flatten()
            .fuse();
        let sets = stream::try_unfold(
            (chunks.boxed(), layout),
            move |(mut chunks, layout): (BoxStream<Result<Chunk>>, _)| async move {
                let mut keys = KeySet::new(&layout)?;
                while keys.len() < most
                    && let Some(chunk) = chunks.try_next().await?
                {
                    keys.add(&chunk)?;
                }
                Ok((keys.len() > 0).then(|| (Arc::new(keys), (chunks, layout))))
            },
        );
        Ok(sets.boxed())
    }

    /// The keys that have a `-D` in some file, if any do.
    pub(crate) async fn marked_keys(&self) -> Result<Option<Arc<KeySet>>> {
        let (table, mut keys) = (&self.table, KeySet::new(&self.table.layout)?);
        for file in self.files.iter().filter(|file| file.may_retract()) {
            let path =
                table.bucket_path(&self.id, &format!("{}.markers-{}", file.name, table.schema().id))?;
            let markers = match table.runtime.cache.get::<Vec<Chunk>>(&path) {
                Some(markers) => markers,
                None => {
                    let request = ReadRequest {
                        columns: table.layout.key.clone(),
                        chunk_rows: 1 << 16,
                        ..ReadRequest::default()
                    };
                    let (mut reader, mut markers) =
                        (FileReader::open(table, &self.id, file, &request).await?, Vec::new());
                    while let Some(chunk) = reader.next().await? {
                        markers
                            .push(chunk.clone().keep(&chunk.of_kind(RowKind::Delete))?.without_unused_text());
                    }
                    let bytes = markers.iter().map(|chunk| 500 + chunk.bytes()).sum();
                    table.runtime.cache.put(path, markers, bytes)
                }
            };
            markers.iter().try_for_each(|chunk| keys.add(chunk))?;
        }
        Ok((keys.len() > 0).then(|| Arc::new(keys)))
    }

    /// Adds to `rows` where in `file` the keys are.
    pub(crate) async fn locate(
        &self,
        file: &DataFile,
        keys: &Arc<KeySet>,
        rows: &mut DeletionVector,
    ) -> Result<()> {
        let request = ReadRequest {
            columns: self.table.layout.key.clone(),
            chunk_rows: 1 << 16,
            ..ReadRequest::default()
        };
        let mut reader = FileReader::open(&self.table, &self.id, file, &request).await?;
        let mut start = reader.skip_to(&keys.bounds());
        while let Some(chunk) = reader.next().await? {
            let keys = keys.clone();
            let found = self.table.runtime.compute(move || keys.find(&chunk)).await?;
            found.set_indices().for_each(|row| rows.insert(start + row as u64));
            start += found.len() as u64;
        }
        Ok(())
    }
}
