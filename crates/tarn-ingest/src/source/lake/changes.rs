//! From a table's changes to those that a job's table needs.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringViewArray, make_comparator};
use arrow::compute::{SortOptions, filter_record_batch};
use tarn_table::{Result, RowKind, Table};

use crate::decode::rows::{Batch, Target};

pub(super) const ROW_KIND: &str = "rowkind";

/// Whether two of the source's rows can stand for one of the target's. Changes come by key and not by time, so one's
/// delete could then follow the other's insert.
pub(super) fn may_cross(source: &Table, target: &Target) -> bool {
    let schema = source.schema();
    let keeps_apart = schema
        .primary_keys
        .iter()
        .chain(&schema.partition_keys)
        .all(|column| target.primary_key.contains(column));
    !schema.primary_keys.is_empty() && !keeps_apart && !target.accumulates
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    All,
    /// Those that may leave their key in the target, as deletes.
    OldRows,
    /// The rest.
    NewRows,
    AuditLog,
}

impl Part {
    /// `count` numbers the changes.
    pub(super) fn of(
        self,
        rows: &RecordBatch,
        kinds: &[RowKind],
        target: &Target,
        count: &mut u64,
    ) -> Result<Batch> {
        let key = target.primary_key.iter().filter_map(|column| rows.column_by_name(column));
        let key = key
            .map(|array| make_comparator(array, array, SortOptions::default()))
            .collect::<std::result::Result<Vec<_>, _>>()?;
        let moves = |row: usize| key.iter().any(|compare| compare(row, row + 1).is_ne());
        let is_paired = |row: usize| {
            let is_update =
                kinds[row] == RowKind::UpdateBefore && kinds.get(row + 1) == Some(&RowKind::UpdateAfter);
            is_update
                && match self {
                    Self::All => true,
                    Self::AuditLog => false,
                    _ => !key.is_empty() && !target.is_filtered && !target.needs_before_images && !moves(row),
                }
        };
        let is_in_pair = |row: usize| is_paired(row) || row > 0 && is_paired(row - 1);
        let wanted = |row: usize| match (self, kinds[row]) {
            (Self::AuditLog, _) => Some(RowKind::Insert),
            (Self::OldRows, kind) => (kind.retracts() && !is_paired(row)).then_some(RowKind::Delete),
            (Self::NewRows, kind) if !is_in_pair(row) => (!kind.retracts()).then_some(RowKind::Insert),
            _ if is_paired(row) && moves(row) => Some(RowKind::Delete),
            (_, RowKind::UpdateBefore) => (is_paired(row)
                && (target.needs_before_images || target.logs_before_images))
                .then_some(RowKind::UpdateBefore),
            (_, kind) => Some(kind),
        };
        let (wanted, mut places) = (Vec::from_iter((0..kinds.len()).map(wanted)), Vec::new());
        for row in (0..kinds.len()).filter(|row| wanted[*row].is_some()) {
            places.push(*count + 1);
            *count += u64::from(!is_paired(row));
        }
        let rows = match self {
            Self::AuditLog => {
                let spelt: ArrayRef =
                    Arc::new(StringViewArray::from_iter_values(kinds.iter().map(|kind| kind.name())));
                let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
                RecordBatch::try_from_iter(
                    names.zip(rows.columns().iter().cloned()).chain([(ROW_KIND, spelt)]),
                )?
            }
            _ => filter_record_batch(
                rows,
                &BooleanArray::from_iter(wanted.iter().map(|kind| Some(kind.is_some()))),
            )?,
        };
        Ok(Batch { rows, kinds: Some(wanted.into_iter().flatten().collect()), places, gaps: Vec::new() })
    }
}
