//! Remembers which rows an edit has touched, and takes some of them out of the files that hold them.
//!
//! A row is known by its primary key. In an append table it is known by all its values, and as many
//! copies are removed as were given.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::row::{RowConverter, Rows, SortField};
use tarn_format::{BinaryRow, DataFile, Datum, EntryKind, FileSource, ManifestEntry, Snapshot};

use crate::definition::Layout;
use crate::file::{DataWriter, FileReader, ReadRequest, Staging};
use crate::merge::Chunk;
use crate::metadata::BucketId;
use crate::scan::file_bounds;
use crate::{Comparison, Error, ErrorKind, Predicate, Result, datum_at};

pub(super) struct OldRows {
    layout: Arc<Layout>,
    identity: Vec<usize>,
    converter: RowConverter,
    /// How many stored copies of each are still to be removed.
    rows: HashMap<Box<[u8]>, usize>,
    /// Of the rows to remove: their partitions, and each identity column's range while it has one.
    partitions: BTreeSet<BinaryRow>,
    ranges: Vec<Range>,
}

#[derive(Clone)]
enum Range {
    Empty,
    Between(Datum, Datum),
    /// It has had a null, or a value with no order.
    Any,
}

fn edited_twice() -> Error {
    Error::invalid("a row would be changed twice, because several source rows match it")
        .with_help("keep one source row for each row of the table")
}

impl OldRows {
    pub(super) fn new(layout: &Arc<Layout>) -> Result<Self> {
        let identity: Vec<usize> = (0..layout.width())
            .filter(|column| !layout.has_key() || layout.is_identifying(*column))
            .collect();
        let converter = RowConverter::new(
            identity
                .iter()
                .map(|column| SortField::new(layout.arrow.field(*column).data_type().clone()))
                .collect(),
        )?;
        Ok(Self {
            layout: layout.clone(),
            ranges: vec![Range::Empty; identity.len()],
            identity,
            converter,
            rows: HashMap::new(),
            partitions: BTreeSet::new(),
        })
    }

    fn identities(&self, chunk: &Chunk) -> Result<Rows> {
        Ok(self.converter.convert_columns(
            &self.identity.iter().map(|column| chunk.array(&self.layout, *column)).collect::<Vec<_>>(),
        )?)
    }

    pub(super) fn add(&mut self, chunk: &Chunk, remove: bool) -> Result<()> {
        for identity in &self.identities(chunk)? {
            if self.layout.has_key() && self.rows.contains_key(identity.data()) {
                return Err(edited_twice());
            }
            *self.rows.entry(identity.data().into()).or_default() += usize::from(remove);
        }
        for row in (0..chunk.rows).filter(|_| remove) {
            self.partitions.insert(chunk.partition(&self.layout, row));
            for (range, column) in self.ranges.iter_mut().zip(&self.identity) {
                *range = match (
                    std::mem::replace(range, Range::Any),
                    chunk.columns[*column].as_ref().and_then(|array| datum_at(array, row)),
                ) {
                    (Range::Empty, Some(value)) => Range::Between(value.clone(), value),
                    (Range::Between(min, max), Some(value)) if value < min => Range::Between(value, max),
                    (Range::Between(min, max), Some(value)) => Range::Between(min, max.max(value)),
                    _ => Range::Any,
                };
            }
        }
        Ok(())
    }

    /// The manifest entries that swap each file holding such rows for one without them.
    pub(super) async fn rewrite_files(
        &mut self,
        staging: &Staging,
        base: Option<&Snapshot>,
    ) -> Result<Vec<ManifestEntry>> {
        let (table, mut entries) = (&staging.table, Vec::new());
        if self.partitions.is_empty() {
            return Ok(entries);
        }
        let limits = self.ranges.iter().zip(&self.identity).flat_map(|(range, column)| match range.clone() {
            Range::Between(min, max) => vec![
                Predicate::Compare(*column, Comparison::GreaterOrEqual, min),
                Predicate::Compare(*column, Comparison::LessOrEqual, max),
            ],
            _ => Vec::new(),
        });
        let within = Predicate::And(limits.collect());
        let (latest, partitions) = (table.latest_snapshot().await?, std::mem::take(&mut self.partitions));
        for entry in table.live_files_of(latest.as_ref(), &partitions).await?.into_values().flatten() {
            let written_with = table.schema_of(entry.file.schema_id).await?;
            if within.may_match(&|column| file_bounds(&table.layout, &written_with, &entry.file, column))
                && self.is_in(staging, &entry).await?
            {
                entries.push(ManifestEntry { kind: EntryKind::Delete, ..(*entry).clone() });
                entries.extend(
                    self.rewrite(staging, &entry)
                        .await?
                        .into_iter()
                        .map(|file| ManifestEntry { file, ..(*entry).clone() }),
                );
            }
        }
        if !self.layout.has_key() && self.rows.values().any(|left| *left > 0) {
            // If another commit took the rows, the next attempt will not see them.
            let is_disturbed = latest.as_ref() != base;
            return Err(if is_disturbed {
                Error::new(ErrorKind::Conflict, format!("{} changed during the statement", table.name()))
            } else {
                edited_twice()
            });
        }
        Ok(entries)
    }

    async fn open(staging: &Staging, entry: &ManifestEntry, columns: Vec<usize>) -> Result<FileReader> {
        let request =
            ReadRequest { columns, with_sequence: true, chunk_rows: 8192, ..ReadRequest::default() };
        FileReader::open(&staging.table, &BucketId::of(entry), &entry.file, &request).await
    }

    async fn is_in(&self, staging: &Staging, entry: &ManifestEntry) -> Result<bool> {
        let mut reader = Self::open(staging, entry, self.identity.clone()).await?;
        while let Some(chunk) = reader.next().await? {
            if self
                .identities(&chunk)?
                .iter()
                .any(|identity| self.rows.get(identity.data()).is_some_and(|left| *left > 0))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The other rows keep their level and their sequence numbers.
    async fn rewrite(&mut self, staging: &Staging, entry: &ManifestEntry) -> Result<Vec<DataFile>> {
        let mut reader = Self::open(staging, entry, (0..self.layout.width()).collect()).await?;
        let mut writer =
            DataWriter::new(staging, &BucketId::of(entry), entry.file.level, FileSource::Compact);
        // A key goes from every file that has it.
        let used_up = usize::from(!self.layout.has_key());
        while let Some(chunk) = reader.next().await? {
            let identities = self.identities(&chunk)?;
            let stays = BooleanBuffer::collect_bool(chunk.rows, |row| {
                self.rows
                    .get_mut(identities.row(row).data())
                    .filter(|left| **left > 0)
                    .map(|left| *left -= used_up)
                    .is_none()
            });
            writer.write(chunk.keep(&stays)?.without_unused_text()).await?;
        }
        let mut files = writer.finish().await?;
        if !self.layout.has_key() {
            crate::write::sequence::count_rows(&mut files, entry.file.min_sequence);
        }
        Ok(files)
    }
}
