//! A table's changes between two versions, and its audit log.

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use futures::StreamExt;
use tarn_table::{Error, Result, Table, Version};

use super::Relation;
use crate::zone::Zone;

#[derive(Clone)]
pub(crate) struct Range {
    /// Its own changes are left out.
    pub(crate) from: Version,
    pub(crate) to: Version,
    /// Whether to read the changelog, or compare the two ends. `None` reads it if there is one.
    pub(crate) changelog: Option<bool>,
    /// Without the kinds, only new rows are given, as in Paimon.
    pub(crate) with_kinds: bool,
}

impl Relation {
    pub(crate) fn audit_log(table: Table, zone: &Zone) -> Self {
        Self::computed(
            format!("{}$audit_log", table.name()),
            zone.label_columns(&table.change_schema()),
            move |_| table.scan().audit_log(),
        )
    }

    /// `system` is what followed the table's name.
    pub(crate) fn changes(table: Table, range: Range, system: &str, zone: &Zone) -> Result<Self> {
        if !["", "audit_log"].contains(&system) {
            return Err(Error::invalid(format!("{}${system} has no changes", table.name()))
                .with_help("name the table, or its $audit_log"));
        }
        let (reads_log, with_kinds) =
            (range.changelog.unwrap_or(table.has_changelog()), range.with_kinds || system == "audit_log");
        if reads_log && !table.has_changelog() {
            return Err(Error::invalid(format!("{} has no 'changelog-producer'", table.name()))
                .with_help("leave the scan mode out, and the two versions are compared"));
        }
        let schema = if with_kinds { table.change_schema() } else { table.arrow_schema() };
        Ok(Self::computed(format!("changes of {}", table.name()), zone.label_columns(&schema), move |_| {
            let (table, Range { from, to, .. }) = (table.clone(), range.clone());
            async move {
                let changes = if reads_log {
                    table.changelog(&from, &to).await?
                } else {
                    table.changes(&from, &to).await?
                };
                Ok(if with_kinds { changes } else { changes.map(|batch| new_rows(batch?)).boxed() })
            }
        }))
    }
}

fn new_rows(mut changes: RecordBatch) -> Result<RecordBatch> {
    let is_new =
        BooleanArray::from_unary(changes.remove_column(0).as_string_view(), |kind| kind.starts_with('+'));
    Ok(filter_record_batch(&changes, &is_new)?)
}
