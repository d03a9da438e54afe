//! The unit of reading, kept small: a plan holds one for every few files of a table.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tarn_format::{BinaryRow, DataFile, DeletionRange, SchemaId, Stats};

use super::Predicate;
use super::pin::Pin;
use crate::merge::Section;
use crate::metadata::BucketId;

/// Files that are read together, or one range of their keys or rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Split {
    pub(super) bucket: BucketId,
    /// As in a [`Section`].
    pub(super) runs: Vec<Vec<PlannedFile>>,
    pub(super) key_range: Option<Box<Predicate>>,
    /// Positions in its only file.
    pub(super) row_range: Option<Range<u64>>,
    /// Of its only file.
    pub(super) deletions: Option<Box<DeletionRange>>,
    pub(super) rows: u64,
    #[serde(skip)]
    pub(super) pin: Pin,
}

impl Split {
    /// Stored rows, before merging and filtering. An estimate if the split is a key range.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &PlannedFile> {
        self.runs.iter().flatten()
    }

    pub(super) fn is_one_run(&self) -> bool {
        self.runs.len() == 1
    }

    pub(super) fn section(&self) -> Section {
        Section {
            runs: self
                .runs
                .iter()
                .map(|run| run.iter().cloned().map(PlannedFile::into_file).collect())
                .collect(),
        }
    }
}

/// What reading needs to know of a data file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct PlannedFile {
    pub(super) name: Box<str>,
    pub(super) rows: u64,
    pub(super) deletes: Option<u64>,
    pub(super) sequence: (i64, i64),
    size: u64,
    schema_id: SchemaId,
    level: i32,
    keys: Option<Box<(BinaryRow, BinaryRow)>>,
    /// Kept if there is more to it, or if its statistics are wanted.
    whole: Option<Box<DataFile>>,
}

impl PlannedFile {
    pub(super) fn of(file: &DataFile, keeps_statistics: bool) -> Self {
        let is_plain =
            file.extra_files.is_empty() && file.embedded_index.is_none() && file.external_path.is_none();
        let whole = (keeps_statistics || !is_plain).then(|| Box::new(file.clone()));
        Self {
            name: file.name.as_str().into(),
            rows: file.row_count,
            deletes: file.delete_row_count,
            sequence: (file.min_sequence, file.max_sequence),
            size: file.size,
            schema_id: file.schema_id,
            level: file.level,
            keys: (whole.is_none() && file.min_key.field_count() > 0)
                .then(|| Box::new((file.min_key.clone(), file.max_key.clone()))),
            whole,
        }
    }

    pub(super) fn into_file(self) -> DataFile {
        if let Some(whole) = self.whole {
            return *whole;
        }
        let (min_key, max_key) =
            self.keys.map_or_else(|| (BinaryRow::empty(), BinaryRow::empty()), |keys| *keys);
        DataFile {
            name: self.name.into(),
            size: self.size,
            row_count: self.rows,
            min_key,
            max_key,
            key_stats: Stats::empty(),
            value_stats: Stats::empty(),
            min_sequence: self.sequence.0,
            max_sequence: self.sequence.1,
            schema_id: self.schema_id,
            level: self.level,
            extra_files: Vec::new(),
            creation_millis: None,
            delete_row_count: self.deletes,
            embedded_index: None,
            source: None,
            value_stats_columns: Some(Vec::new()),
            external_path: None,
            first_row_id: None,
            write_columns: None,
        }
    }
}
