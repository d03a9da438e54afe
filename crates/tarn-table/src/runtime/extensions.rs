//! Code of the user's own that table options can name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use tarn_format::Datum;

use crate::Result;

/// An aggregate function for a scalar column, named by `fields.<column>.aggregate-function`.
///
/// Rows are merged in any grouping, so it must be associative. It never sees a NULL, which changes
/// nothing, and it cannot retract.
pub trait MergeFunction: Send + Sync {
    /// The result must be a value of the column's type.
    fn merge(&self, older: Datum, newer: Datum) -> Result<Datum>;

    /// Whether the operands can swap. Only then may a table that is ordered by event time use it.
    fn commutes(&self) -> bool {
        false
    }
}

/// A rule, named by `tarn.row-filter`, whose rejects are hidden from scans and removed by compaction.
pub trait RowFilter: Send + Sync {
    /// The columns that it decides on.
    fn columns(&self) -> Vec<String>;

    /// Which merged rows stay. `rows` has those columns, in that order; NULL keeps a row.
    fn keeps(&self, rows: &RecordBatch) -> Result<BooleanArray>;
}

#[derive(Clone, Default)]
pub(crate) struct Extensions {
    pub(crate) merge_functions: BTreeMap<String, Arc<dyn MergeFunction>>,
    pub(crate) row_filters: BTreeMap<String, Arc<dyn RowFilter>>,
}

impl fmt::Debug for dyn MergeFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MergeFunction")
    }
}

impl fmt::Debug for dyn RowFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RowFilter")
    }
}
