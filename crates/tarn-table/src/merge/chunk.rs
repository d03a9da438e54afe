//! Rows as the engine passes them around.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::FilterBuilder;
use tarn_format::BinaryRow;

use crate::definition::Layout;
use crate::values::{RowEncoder, zero_value};
use crate::{Result, RowKind};

/// Some columns of some rows, with what a merge needs to know about each row.
#[derive(Debug, Clone)]
pub(crate) struct Chunk {
    pub(crate) rows: usize,
    /// By table position. `None` is all null or not read; it costs nothing to hold, merge or write.
    pub(crate) columns: Vec<Option<ArrayRef>>,
    pub(crate) sequence: Sequence,
    /// `None` when all rows are inserts.
    pub(crate) kinds: Option<Arc<[RowKind]>>,
    /// Of the file that the rows were read from.
    pub(crate) level: i32,
}

#[derive(Debug, Clone)]
pub(crate) enum Sequence {
    /// One number for all rows, as in every file that a writer of ours flushes.
    Same(i64),
    PerRow(ScalarBuffer<i64>),
}

impl Chunk {
    pub(crate) fn new(rows: usize, columns: Vec<Option<ArrayRef>>) -> Self {
        Self { rows, columns, sequence: Sequence::Same(0), kinds: None, level: 0 }
    }

    #[inline]
    pub(crate) fn kind(&self, row: usize) -> RowKind {
        self.kinds.as_ref().map_or(RowKind::Insert, |kinds| kinds[row])
    }

    #[inline]
    pub(crate) fn sequence_number(&self, row: usize) -> i64 {
        match &self.sequence {
            Sequence::Same(number) => *number,
            Sequence::PerRow(numbers) => numbers[row],
        }
    }

    /// A column with its nulls spelt out.
    pub(crate) fn array(&self, layout: &Layout, column: usize) -> ArrayRef {
        self.columns[column]
            .clone()
            .unwrap_or_else(|| new_null_array(layout.arrow.field(column).data_type(), self.rows))
    }

    /// The rows in which any of `columns` has a value.
    pub(crate) fn any_valid(&self, columns: &[usize]) -> BooleanBuffer {
        columns.iter().filter_map(|column| self.columns[*column].as_ref()).fold(
            BooleanBuffer::new_unset(self.rows),
            |any, array| {
                array.nulls().map_or_else(|| BooleanBuffer::new_set(self.rows), |nulls| &any | nulls.inner())
            },
        )
    }

    pub(crate) fn retractions(&self) -> BooleanBuffer {
        match &self.kinds {
            Some(kinds) => BooleanBuffer::collect_bool(self.rows, |row| kinds[row].retracts()),
            None => BooleanBuffer::new_unset(self.rows),
        }
    }

    pub(crate) fn encoder<'a>(&'a self, layout: &'a Layout, columns: &[usize]) -> RowEncoder<'a> {
        RowEncoder::new(
            columns.iter().map(|column| (self.columns[*column].as_deref(), layout.kind(*column))).collect(),
        )
    }

    pub(crate) fn key(&self, layout: &Layout, row: usize) -> BinaryRow {
        self.encoder(layout, &layout.key).encode(row).to_row()
    }

    pub(crate) fn partition(&self, layout: &Layout, row: usize) -> BinaryRow {
        self.encoder(layout, &layout.partition).encode(row).to_row()
    }

    pub(crate) fn slice(&self, offset: usize, rows: usize) -> Self {
        if rows == self.rows {
            return self.clone();
        }
        Self {
            rows,
            columns: self
                .columns
                .iter()
                .map(|array| array.as_ref().map(|array| array.slice(offset, rows)))
                .collect(),
            sequence: match &self.sequence {
                Sequence::PerRow(numbers) => Sequence::PerRow(numbers.slice(offset, rows)),
                same => same.clone(),
            },
            kinds: self.kinds.as_ref().map(|kinds| kinds[offset..offset + rows].into()),
            level: self.level,
        }
    }

    pub(crate) fn keep(self, wanted: &BooleanBuffer) -> Result<Self> {
        let rows = wanted.count_set_bits();
        if rows == self.rows {
            return Ok(self);
        }
        let filter = FilterBuilder::new(&BooleanArray::new(wanted.clone(), None)).optimize().build();
        let columns =
            self.columns.iter().map(|array| array.as_ref().map(|array| filter.filter(array)).transpose());
        Ok(Self {
            rows,
            columns: columns.collect::<std::result::Result<_, _>>()?,
            sequence: match self.sequence {
                Sequence::PerRow(numbers) => {
                    Sequence::PerRow(wanted.set_indices().map(|row| numbers[row]).collect())
                }
                same => same,
            },
            kinds: self.kinds.map(|kinds| wanted.set_indices().map(|row| kinds[row]).collect()),
            level: self.level,
        })
    }

    /// Makes a column null in these rows, if it may be.
    pub(crate) fn clear(&mut self, layout: &Layout, column: usize, rows: &BooleanBuffer) -> Result<()> {
        let clearable =
            layout.is_nullable(column) && !layout.is_identifying(column) && rows.count_set_bits() > 0;
        if let Some(array) = self.columns[column].take_if(|_| clearable)
            && rows.count_set_bits() < self.rows
        {
            self.columns[column] =
                Some(arrow::compute::nullif(&array, &BooleanArray::new(rows.clone(), None))?);
        }
        Ok(())
    }

    /// Leaves these rows only their keys and event times, as befits a delete marker.
    pub(crate) fn strip(&mut self, layout: &Layout, rows: &BooleanBuffer) -> Result<()> {
        for column in
            (0..layout.width()).filter(|column| !layout.is_time(*column) && !layout.is_identifying(*column))
        {
            if layout.is_nullable(column) {
                self.clear(layout, column, rows)?
            } else {
                self.fill(layout, column, rows)?
            }
        }
        Ok(())
    }

    /// Puts a placeholder in a NOT NULL column of these rows, which no reader sees.
    pub(crate) fn fill(&mut self, layout: &Layout, column: usize, rows: &BooleanBuffer) -> Result<()> {
        if rows.count_set_bits() > 0 {
            let zero = zero_value(layout.arrow.field(column).data_type())?;
            let picks: Vec<_> =
                (0..self.rows).map(|row| if rows.value(row) { (1, 0) } else { (0, row) }).collect();
            self.columns[column] =
                super::gather_column(&[self.columns[column].as_deref(), Some(&zero)], &picks)?;
        }
        Ok(())
    }

    /// Makes these rows the markers of removed keys in a table with sequence groups.
    pub(crate) fn strip_side_groups(&mut self, layout: &Layout, rows: &BooleanBuffer) -> Result<()> {
        let side = layout.groups().iter().filter(|group| layout.removes_by_group() && !group.removes_row);
        side.flat_map(|group| &group.order).try_for_each(|column| self.clear(layout, *column, rows))?;
        self.strip(layout, rows)
    }

    pub(crate) fn of_kind(&self, kind: RowKind) -> BooleanBuffer {
        BooleanBuffer::collect_bool(self.rows, |row| self.kind(row) == kind)
    }

    pub(crate) fn with_kind(self, kind: RowKind) -> Self {
        Self { kinds: Some(vec![kind; self.rows].into()), ..self }
    }

    /// Copies text out of buffers that are mostly other rows', which views would keep alive unseen.
    pub(crate) fn without_unused_text(mut self) -> Self {
        for array in self.columns.iter_mut().flatten() {
            let Some(text) = array.as_string_view_opt() else { continue };
            let held: usize = text.data_buffers().iter().map(|buffer| buffer.len()).sum();
            if held > 2 * text.total_buffer_bytes_used() + 16 * text.len() {
                *array = Arc::new(text.gc());
            }
        }
        self
    }

    /// The bytes that these rows take, not counting the rest of any buffer they are a slice of.
    pub(crate) fn bytes(&self) -> usize {
        let bytes = |array: &ArrayRef| match (array.as_string_view_opt(), array.data_type().primitive_width())
        {
            (Some(text), _) if text.data_buffers().is_empty() => 16 * text.len(),
            (Some(text), _) => 16 * text.len() + text.total_buffer_bytes_used(),
            (None, Some(width)) => width * array.len(),
            (None, None) => {
                array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size())
            }
        };
        self.columns.iter().flatten().map(bytes).sum()
    }
}
