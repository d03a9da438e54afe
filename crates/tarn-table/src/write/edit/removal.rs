//! Remembers which rows an edit has touched, and takes some of them out of the files that hold them.
//!
//! A row is known by its primary key. In an append table it is known by all its values, and as many
//! copies are removed as were given.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::row::{RowConverter, Rows, SortField};
use futures::TryStreamExt;
use tarn_format::{BinaryRow, DataFile, Datum, EntryKind, FileSource, ManifestEntry, Snapshot};

use crate::commit::Delta;
use crate::definition::{Changelog, Layout};
use crate::file::{DataWriter, FileReader, ReadRequest, Staging};
use crate::lookup::{Bucket, KeySet};
use crate::merge::{Chunk, Sequence, Window};
use crate::metadata::{BucketId, Vectors};
use crate::scan::file_bounds;
use crate::{Comparison, Error, ErrorKind, Predicate, Result, RowKind, datum_at};

pub(super) struct OldRows {
    layout: Arc<Layout>,
    identity: Vec<usize>,
    converter: RowConverter,
    /// How many stored copies of each are still to be removed.
    rows: HashMap<Box<[u8]>, usize>,
    /// Of the rows to remove: their partitions, and each identity column's range while it has one.
    partitions: BTreeSet<BinaryRow>,
    ranges: Vec<Range>,
    keys: Option<KeySet>,
    leaves_markers: bool,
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
            leaves_markers: true,
            partitions: BTreeSet::new(),
            keys: layout.has_key().then(|| KeySet::new(layout)).transpose()?,
        })
    }

    fn identities(&self, chunk: &Chunk) -> Result<Rows> {
        Ok(self.converter.convert_columns(
            &self.identity.iter().map(|column| chunk.array(&self.layout, *column)).collect::<Vec<_>>(),
        )?)
    }

    /// Removes all that the files hold of these keys, and leaves nothing to beat a later write.
    pub(super) fn forget(&mut self, chunk: &Chunk) -> Result<()> {
        self.leaves_markers = false;
        let is_new =
            self.identities(chunk)?.iter().map(|identity| !self.rows.contains_key(identity.data())).collect();
        self.add(&chunk.clone().keep(&is_new)?, true)
    }

    pub(super) fn add(&mut self, chunk: &Chunk, remove: bool) -> Result<()> {
        for identity in &self.identities(chunk)? {
            if self.layout.has_key() && self.rows.contains_key(identity.data()) {
                return Err(edited_twice());
            }
            *self.rows.entry(identity.data().into()).or_default() += usize::from(remove);
        }
        if let Some(keys) = self.keys.as_mut().filter(|_| remove) {
            keys.add(chunk)?;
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

    /// The manifest entries that swap each file holding such rows for one without them; and the markers
    /// and the changelog that tell of it.
    pub(super) async fn remove(
        &mut self,
        staging: &Staging,
        base: Option<&Snapshot>,
    ) -> Result<(Vec<ManifestEntry>, Delta)> {
        let (table, mut entries, mut delta) = (&staging.table, Vec::new(), Delta::default());
        if self.partitions.is_empty() {
            return Ok((entries, delta));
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
        let (vectors, keys) = (table.vectors(latest.as_ref()).await?, self.keys.take().map(Arc::new));
        for (id, live) in table.live_files_of(latest.as_ref(), &partitions).await? {
            let untouched = entries.len();
            for entry in &live {
                let written_with = table.schema_of(entry.file.schema_id).await?;
                if within.may_match(&|column| file_bounds(&table.layout, &written_with, &entry.file, column))
                    && self.is_in(staging, entry, &vectors).await?
                {
                    entries.push(ManifestEntry { kind: EntryKind::Delete, ..(**entry).clone() });
                    entries.extend(id.entries(
                        EntryKind::Add,
                        entry.total_buckets,
                        self.rewrite(staging, entry, &vectors).await?,
                    ));
                }
            }
            if let Some(keys) = keys.as_ref().filter(|_| entries.len() > untouched) {
                let (markers, changelog) =
                    self.tell(staging, &Bucket::new(table, &id, &live, &vectors), keys).await?;
                delta.entries.extend(id.entries(EntryKind::Add, live[0].total_buckets, markers));
                delta.changelog.extend(id.entries(EntryKind::Add, live[0].total_buckets, changelog));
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
        Ok((entries, delta))
    }

    /// The files of markers that keep late rows from bringing the keys back, and of the changelog's deletes.
    async fn tell(
        &self,
        staging: &Staging,
        bucket: &Bucket,
        keys: &Arc<KeySet>,
    ) -> Result<(Vec<DataFile>, Vec<DataFile>)> {
        let layout = &self.layout;
        let mut markers = DataWriter::new(staging, &bucket.id, 0, FileSource::Append);
        if self.leaves_markers && layout.keeps_group_markers() {
            let highest = bucket.files.iter().map(|file| file.max_sequence).max();
            let number = crate::write::sequence::next(highest, Some(staging.table.runtime.now_millis()));
            self.write_deletes(bucket, keys, &mut markers, Some(number)).await?;
        }
        // A changelog retracts the rows that it has told of.
        let told_from = match layout.mode.changelog {
            Changelog::None => i32::MAX,
            Changelog::Input => 0,
            Changelog::Lookup => 1,
            Changelog::FullCompaction => layout.options.top_level,
        };
        let mut changelog = DataWriter::changelog(staging, &bucket.id);
        self.write_deletes(&bucket.only(|file| file.level >= told_from), keys, &mut changelog, None).await?;
        Ok((markers.finish().await?, changelog.finish().await?))
    }

    /// Writes the rows to remove as `-D`: whole, or given a sequence number, as markers.
    async fn write_deletes(
        &self,
        bucket: &Bucket,
        keys: &Arc<KeySet>,
        writer: &mut DataWriter,
        marker_number: Option<i64>,
    ) -> Result<()> {
        let mut chunks = bucket.merge(Some(keys), (0..self.layout.width()).collect(), |window: Window| {
            window.without_retractions()?.into_chunk()
        })?;
        while let Some(chunk) = chunks.try_next().await? {
            let mut chunk = chunk.clone().keep(&self.to_remove(&chunk)?)?.with_kind(RowKind::Delete);
            if let Some(number) = marker_number {
                chunk.strip_side_groups(&self.layout, &BooleanBuffer::new_set(chunk.rows))?;
                chunk.sequence = Sequence::Same(number);
            }
            writer.write(chunk.without_unused_text()).await?;
        }
        Ok(())
    }

    fn to_remove(&self, chunk: &Chunk) -> Result<BooleanBuffer> {
        Ok(self
            .identities(chunk)?
            .iter()
            .map(|identity| self.rows.get(identity.data()).is_some_and(|left| *left > 0))
            .collect())
    }

    async fn is_in(&self, staging: &Staging, entry: &ManifestEntry, vectors: &Vectors) -> Result<bool> {
        let request =
            ReadRequest { columns: self.identity.clone(), ..ReadRequest::whole(&self.layout, vectors) };
        let mut reader =
            FileReader::open(&staging.table, &BucketId::of(entry), &entry.file, &request).await?;
        while let Some(chunk) = reader.next().await? {
            if self.to_remove(&chunk)?.count_set_bits() > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The other rows keep their level and their sequence numbers.
    async fn rewrite(
        &mut self,
        staging: &Staging,
        entry: &ManifestEntry,
        vectors: &Vectors,
    ) -> Result<Vec<DataFile>> {
        let mut reader = FileReader::open(
            &staging.table,
            &BucketId::of(entry),
            &entry.file,
            &ReadRequest::whole(&self.layout, vectors),
        )
        .await?;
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
