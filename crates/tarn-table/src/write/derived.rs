//! Tables whose rows follow from others: materialized ones, and those that keep every change of a stream.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;

use super::prepare::Kinds;
use crate::{Error, Result, RowKind, Table};

impl Table {
    /// The option that names the job which keeps a table equal to its query.
    pub const MATERIALIZED_BY: &str = "tarn.materialized-by";
    /// The option that names the time in the key of a table which stores each change as a row.
    pub const VERSIONED_BY: &str = "tarn.versioned-by";
    /// The columns in which such a table notes whether its key was deleted at that time, and whether it was written.
    pub const VERSION_FLAGS: [&str; 2] = ["_deleted", "_written"];

    /// The id of the job, if it is a materialized table.
    pub fn materialized_by(&self) -> Option<&str> {
        self.schema().options.get(Self::MATERIALIZED_BY).map(String::as_str)
    }

    /// The same table, for that job to write.
    pub fn for_refresh(&self) -> Self {
        let mut table = self.clone();
        table.refreshes = true;
        table
    }

    pub fn versioned_by(&self) -> Option<&str> {
        self.schema().options.get(Self::VERSIONED_BY).map(String::as_str)
    }

    pub(super) fn check_not_materialized(&self) -> Result<()> {
        if self.materialized_by().is_none() || self.refreshes {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{} is a materialized table, whose rows come from its query",
            self.name()
        ))
        .with_help("change the tables that it reads"))
    }
}

/// Each change as a row of its own, unless the rows already say what they are.
pub(super) fn as_versions(batch: RecordBatch, kinds: Kinds) -> Result<(RecordBatch, Kinds)> {
    let [deleted, written] = Table::VERSION_FLAGS;
    let given = match kinds {
        Kinds::Column if batch.column_by_name(deleted).is_none() => vec![RowKind::Insert; batch.num_rows()],
        Kinds::Given(given) if batch.column_by_name(deleted).is_none() => given,
        kinds => return Ok((batch, kinds)),
    };
    let flags =
        |test: fn(RowKind) -> bool| BooleanArray::from_iter(given.iter().map(|kind| Some(test(*kind))));
    let noted = [(deleted, flags(RowKind::retracts)), (written, flags(|kind| !kind.retracts()))];
    let names = batch.schema_ref().fields().iter().map(|field| field.name().as_str());
    let columns = names
        .zip(batch.columns().iter().cloned())
        .chain(noted.map(|(name, flags)| (name, Arc::new(flags) as ArrayRef)));
    let rows = filter_record_batch(
        &RecordBatch::try_from_iter(columns)?,
        &flags(|kind| kind != RowKind::UpdateBefore),
    )?;
    Ok((rows, Kinds::Column))
}
