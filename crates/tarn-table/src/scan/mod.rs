//! Reading a table: a [`Scan`] is planned into [`Split`]s, which are read independently.

mod bounds;
mod pin;
mod plan;
mod predicate;
mod read;
mod shard;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tarn_format::{DataFile, DeletionRange, SnapshotId};

pub(crate) use bounds::{Bounds, compares_alike, file_bounds, partition_bounds};
pub(crate) use plan::partition_matches;
pub use predicate::{Comparison, Predicate};
pub(crate) use read::with_row_kind;

use crate::merge::Section;
use crate::metadata::BucketId;
use crate::{Error, Result, Table};

/// What to read: by default, every column and row of the newest snapshot.
#[derive(Debug, Clone)]
pub struct Scan {
    table: Table,
    projection: Vec<usize>,
    filter: Option<Predicate>,
    top_level_only: bool,
}

/// The first column of changes and of an audit log: `+I`, `-U`, `+U` or `-D`.
pub(crate) const ROW_KIND: &str = "rowkind";

/// Files that are merged together, or one key range of them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Split {
    bucket: BucketId,
    section: Section,
    key_range: Option<Predicate>,
    /// Of the section's only file.
    deletions: Option<DeletionRange>,
    rows: u64,
    #[serde(skip)]
    pin: pin::Pin,
}

impl Split {
    /// Stored rows, before merging and filtering. An estimate if the split is a key range.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.section.files()
    }
}

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ScanPlan {
    /// `None` for a table with no commit.
    pub snapshot: Option<SnapshotId>,
    pub splits: Vec<Split>,
    /// The files left after pruning.
    pub files: usize,
    /// How many rows the scan gives, where manifests tell exactly.
    pub exact_rows: Option<u64>,
}

impl Table {
    pub fn scan(&self) -> Scan {
        Scan {
            table: self.clone(),
            projection: (0..self.layout.width()).collect(),
            filter: None,
            top_level_only: false,
        }
    }
}

impl Scan {
    /// Reads only these columns, by position, in this order.
    pub fn project(self, projection: Vec<usize>) -> Self {
        Self { projection, ..self }
    }

    /// Gives only the merged rows that match.
    pub fn filter(self, filter: Predicate) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// Reads a primary-key table's top level alone: its rows as of the last full compaction, unmerged.
    pub fn read_optimized(self) -> Self {
        Self { top_level_only: self.table.layout.has_key(), ..self }
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        let width = self.table.layout.width();
        match self.columns().into_iter().find(|column| *column >= width) {
            Some(column) => {
                Err(Error::invalid(format!("table {} has no column at position {column}", self.table.name())))
            }
            None => Ok(self.table.layout.arrow.project(&self.projection)?.into()),
        }
    }

    /// The projected and the filtered columns.
    fn columns(&self) -> Vec<usize> {
        let mut columns = self.filter.as_ref().map(Predicate::columns).unwrap_or_default();
        columns.extend(&self.projection);
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// Every key's merged row, even if it is a delete, after a column with its kind. Ignores the projection
    /// and the filter.
    pub async fn audit_log(self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let scan = self.table.scan();
        let splits = scan.plan(1).await?.splits;
        Ok(stream::iter(splits).flat_map(move |split| scan.read_with_kinds(split)).boxed())
    }

    /// Plans and reads in one step.
    pub async fn stream(self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let splits = self.plan(1).await?.splits;
        Ok(self.read(splits))
    }

    /// The rows of some splits of this scan's plan, one split after another.
    pub fn read(&self, splits: Vec<Split>) -> BoxStream<'static, Result<RecordBatch>> {
        let scan = self.clone();
        stream::iter(splits).map(move |split| scan.read_split(split)).try_flatten().boxed()
    }
}
