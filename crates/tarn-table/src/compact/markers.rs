//! Which retractions are still needed once nothing older is stored.
//!
//! In a table ordered by event time, a late row may still arrive for a deleted key, so its marker
//! stays for `tarn.delete-retention`. In an aggregation, a key's only row may be a retraction that
//! the rows to come must be set against, so that stays for good.

use arrow::buffer::BooleanBuffer;
use tarn_format::DataFile;

use crate::definition::{Engine, Layout};
use crate::merge::Chunk;
use crate::write::sequence;
use crate::{RowKind, Table};

#[derive(Clone, Copy)]
pub(super) struct Markers {
    /// `None` where arrival decides, since a later row then wins anyway.
    written_since_millis: Option<i64>,
    aggregates: bool,
}

impl Markers {
    pub(super) fn of(table: &Table) -> Self {
        let since = table.runtime.now_millis().saturating_sub(table.layout.options.delete_retention_millis);
        Self {
            written_since_millis: table.layout.orders_by_time().then_some(since),
            aggregates: matches!(table.layout.engine, Engine::Aggregation),
        }
    }

    /// Another engine's marker is of unknown age, and stays.
    fn is_retained(self, sequence_number: i64) -> bool {
        self.written_since_millis.is_some_and(|since| {
            sequence::written_millis(sequence_number).is_none_or(|written| written > since)
        })
    }

    /// Whether a compaction would keep this file of markers as it is.
    pub(super) fn keeps_all(self, file: &DataFile) -> bool {
        file.delete_row_count == Some(file.row_count)
            && (self.aggregates
                || sequence::written_millis(file.min_sequence).is_some()
                    && self.is_retained(file.min_sequence))
    }

    /// Whether a compaction would surely drop a marker from this file of markers.
    pub(super) fn drops_any(self, file: &DataFile) -> bool {
        !self.aggregates
            && [file.min_sequence, file.max_sequence].into_iter().any(|number| !self.is_retained(number))
    }

    /// The retractions to keep.
    pub(super) fn kept(self, layout: &Layout, chunk: &Chunk) -> BooleanBuffer {
        BooleanBuffer::collect_bool(chunk.rows, |row| match chunk.kind(row) {
            kind if !kind.retracts() => false,
            kind if self.aggregates => kind != RowKind::Delete || !layout.removes_on_delete,
            _ => self.is_retained(chunk.sequence_number(row)),
        })
    }
}
