//! The rows that a relation has gained and lost.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::HashMap;
use tarn_table::Result;

use crate::rows::{encode, joined, keep};

#[derive(Clone)]
pub(super) struct Delta {
    pub(super) added: RecordBatch,
    pub(super) removed: RecordBatch,
}

impl Delta {
    pub(super) fn empty(schema: &SchemaRef) -> Self {
        Self {
            added: RecordBatch::new_empty(schema.clone()),
            removed: RecordBatch::new_empty(schema.clone()),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.added.num_rows() + self.removed.num_rows() == 0
    }

    pub(super) fn map(&self, change: impl Fn(&RecordBatch) -> Result<RecordBatch>) -> Result<Self> {
        Ok(Self { added: change(&self.added)?, removed: change(&self.removed)? })
    }

    pub(super) fn sum(schema: &SchemaRef, parts: &[Self]) -> Result<Self> {
        Ok(Self {
            added: joined(schema, parts.iter().map(|part| &part.added))?,
            removed: joined(schema, parts.iter().map(|part| &part.removed))?,
        })
    }

    pub(super) fn both(&self) -> Result<RecordBatch> {
        joined(self.added.schema_ref(), [&self.added, &self.removed])
    }

    /// Without the rows that it both adds and removes. What is then added is in the new relation, and what is removed was
    /// in the old.
    pub(super) fn net(self) -> Result<Self> {
        if self.added.num_rows() == 0 || self.removed.num_rows() == 0 {
            return Ok(self);
        }
        let (added, removed) = (
            encode(self.added.columns(), self.added.num_rows())?,
            encode(self.removed.columns(), self.removed.num_rows())?,
        );
        let mut unmatched = HashMap::<_, usize>::with_capacity(removed.num_rows());
        removed.iter().for_each(|row| *unmatched.entry(row).or_default() += 1);
        let mut take =
            |row| unmatched.get_mut(&row).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
        Ok(Self {
            added: keep(&self.added, |row| !take(added.row(row)))?,
            removed: keep(&self.removed, |row| take(removed.row(row)))?,
        })
    }
}
