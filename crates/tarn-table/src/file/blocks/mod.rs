//! A data file as blocks of rows, whose columns are decoded into the cache as they are needed.

mod among;

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef};
use object_store::path::Path;
use tarn_format::{DataFile, DataType};

use super::{FileReader, PAGE_ROWS, ReadRequest};
use crate::merge::{Chunk, Pick, Sequence, gather_rows};
use crate::metadata::BucketId;
use crate::{Error, Result, Table, datum_at};

/// Among a file's parts in the cache, these lie beyond any offset.
const FIRST_KEYS: u64 = 1 << 62;
const KEYS: u64 = 2 << 62;
const COLUMNS: u64 = 3 << 62;

/// Set beside those for the large blocks, in which many keys are sought at once.
const LARGE: u64 = 1 << 61;
const LARGE_ROWS: usize = 16 * PAGE_ROWS;

pub(crate) type Key = Vec<Option<tarn_format::Datum>>;

/// Of each block that a search has passed.
struct FirstKeys(Vec<OnceLock<Key>>);

/// A block's key columns, in the key's order, and what a merge needs beside the columns.
struct Keys {
    columns: Vec<Option<ArrayRef>>,
    facts: Chunk,
}

/// With the type that it was read as, which an `ALTER` may have changed since.
struct Column(DataType, Option<ArrayRef>);

pub(crate) struct Position {
    block: u64,
    row: usize,
    keys: Arc<Keys>,
}

pub(crate) struct Blocks<'a> {
    table: &'a Table,
    bucket: &'a BucketId,
    file: &'a DataFile,
    path: Path,
    /// In a block.
    rows: usize,
}

fn bytes_of<'a>(columns: impl IntoIterator<Item = &'a Option<ArrayRef>>) -> usize {
    columns.into_iter().flatten().map(|array| array.get_array_memory_size()).sum()
}

impl Keys {
    fn at(&self, row: usize) -> impl Iterator<Item = Option<tarn_format::Datum>> {
        self.columns.iter().map(move |array| datum_at(array.as_ref()?, row))
    }

    fn find(&self, key: &Key) -> Option<usize> {
        let (mut low, mut high) = (0, self.facts.rows);
        while low < high {
            let middle = low.midpoint(high);
            match self
                .at(middle)
                .zip(key)
                .map(|(stored, wanted)| stored.cmp(wanted))
                .find(|order| order.is_ne())
            {
                None => return Some(middle),
                Some(Ordering::Less) => low = middle + 1,
                Some(_) => high = middle,
            }
        }
        None
    }
}

impl<'a> Blocks<'a> {
    pub(crate) fn of(table: &'a Table, bucket: &'a BucketId, file: &'a DataFile) -> Result<Self> {
        Ok(Self { table, bucket, file, path: table.data_path(bucket, file)?, rows: PAGE_ROWS })
    }

    fn count(&self) -> u64 {
        self.file.row_count.div_ceil(self.rows as u64)
    }

    /// Its number among the file's parts in the cache.
    fn part(&self, kind: u64, block: u64) -> u64 {
        kind | if self.rows == PAGE_ROWS { block } else { LARGE | block }
    }

    pub(crate) async fn position(&self, key: &Key) -> Result<Option<Position>> {
        let (cache, count) = (&self.table.runtime.cache, self.count() as usize);
        let firsts = cache.get_part(&self.path, FIRST_KEYS).unwrap_or_else(|| {
            cache.put_part(&self.path, FIRST_KEYS, FirstKeys(vec![OnceLock::new(); count]), 200 * count)
        });
        let (mut block, mut beyond) = (0, count);
        while block + 1 < beyond {
            let middle = block.midpoint(beyond);
            let first = match firsts.0[middle].get() {
                Some(first) => first,
                None => {
                    let keys = self.keys(middle as u64).await?;
                    firsts.0[middle].get_or_init(|| keys.at(0).collect())
                }
            };
            if first <= key { block = middle } else { beyond = middle }
        }
        let keys = self.keys(block as u64).await?;
        Ok(keys.find(key).map(|row| Position { block: block as u64, row, keys }))
    }

    async fn keys(&self, block: u64) -> Result<Arc<Keys>> {
        let (cache, key) = (&self.table.runtime.cache, &self.table.layout.key);
        if let Some(keys) = cache.get_part(&self.path, self.part(KEYS, block)) {
            return Ok(keys);
        }
        let mut facts = Box::pin(self.read(block, key.clone(), true)).await?;
        let columns: Vec<_> = key.iter().map(|column| facts.columns[*column].take()).collect();
        let beside = if matches!(facts.sequence, Sequence::PerRow(_)) { 9 } else { 1 };
        let bytes = bytes_of(&columns) + beside * facts.rows;
        Ok(cache.put_part(&self.path, self.part(KEYS, block), Keys { columns, facts }, bytes))
    }

    /// With these columns, and the key's.
    pub(crate) async fn row(
        &self,
        Position { block, row, keys }: &Position,
        columns: &[usize],
    ) -> Result<Chunk> {
        Ok(self.block(*block, keys, columns).await?.slice(*row, 1))
    }

    async fn block(&self, block: u64, keys: &Keys, columns: &[usize]) -> Result<Chunk> {
        let (cache, layout) = (&self.table.runtime.cache, &self.table.layout);
        let part = |column: usize| {
            self.part(COLUMNS | u64::from(layout.schema.fields[column].id as u32) << 29, block)
        };
        let mut chunk =
            Chunk { columns: vec![None; layout.width()], level: self.file.level, ..keys.facts.clone() };
        let mut missing = Vec::new();
        layout
            .key
            .iter()
            .zip(&keys.columns)
            .for_each(|(column, array)| chunk.columns[*column].clone_from(array));
        for column in columns.iter().copied().filter(|column| !layout.key.contains(column)) {
            match cache.get_part::<Column>(&self.path, part(column)) {
                Some(cached) if cached.0 == layout.schema.fields[column].data_type => {
                    chunk.columns[column].clone_from(&cached.1)
                }
                _ => missing.push(column),
            }
        }
        if !missing.is_empty() {
            let read = Box::pin(self.read(block, missing.clone(), false)).await?;
            for (column, array) in missing.into_iter().map(|column| (column, &read.columns[column])) {
                chunk.columns[column].clone_from(array);
                let decoded = Column(layout.schema.fields[column].data_type.clone(), array.clone());
                cache.put_part(&self.path, part(column), decoded, bytes_of([array]));
            }
        }
        Ok(chunk)
    }

    async fn read(&self, block: u64, columns: Vec<usize>, with_sequence: bool) -> Result<Chunk> {
        let rows = block * self.rows as u64..self.file.row_count.min((block + 1) * self.rows as u64);
        let request = ReadRequest {
            columns,
            with_sequence,
            rows: Some(rows.clone()),
            chunk_rows: self.rows,
            ..ReadRequest::default()
        };
        let (mut reader, mut parts) =
            (FileReader::open(self.table, self.bucket, self.file, &request).await?, Vec::new());
        while let Some(part) = reader.next().await? {
            parts.extend((part.rows > 0).then_some(part));
        }
        if parts.is_empty() || parts.iter().map(|part| part.rows as u64).sum::<u64>() != rows.end - rows.start
        {
            return Err(Error::corrupt(reader.name(), "it has other rows than its manifest gives"));
        }
        let join = move || match &parts[..] {
            [only] => Ok(only.clone()),
            _ => picked(
                &parts,
                &Vec::from_iter(
                    parts
                        .iter()
                        .enumerate()
                        .flat_map(|(part, chunk)| (0..chunk.rows).map(move |row| (part, row))),
                ),
            ),
        };
        self.table.runtime.compute(move || join().map(Chunk::without_unused_text)).await
    }
}

/// With their kinds and sequence numbers.
fn picked(parts: &[Chunk], picks: &[Pick]) -> Result<Chunk> {
    let numbers = Vec::from_iter(picks.iter().map(|(part, row)| parts[*part].sequence_number(*row)));
    let sequence = match numbers.first() {
        Some(first) if numbers.iter().all(|number| number == first) => Sequence::Same(*first),
        _ => Sequence::PerRow(numbers.into()),
    };
    let kinds = parts
        .iter()
        .any(|part| part.kinds.is_some())
        .then(|| picks.iter().map(|(part, row)| parts[*part].kind(*row)).collect());
    Ok(Chunk { sequence, kinds, ..gather_rows(parts, picks)? })
}
