//! Brings rows to a form in which Java's merge gives one answer, whenever the table is compacted.
//!
//! That merge lets a delete's values seed the next row, and shows the values of a group with no event
//! time until a second row arrives. So neither is stored.

use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::{numeric, zip};

use crate::definition::{Engine, Function, Layout};
use crate::merge::Chunk;
use crate::{Error, Result, RowKind};

/// Keeps every row in its place. In a table where a group removes rows, each `-D` must be a removal.
pub(super) fn stored_form(layout: &Layout, mut chunk: Chunk) -> Result<Chunk> {
    for group in layout.groups() {
        let timeless = !&chunk.any_valid(&group.order);
        group.values.iter().try_for_each(|column| chunk.clear(layout, *column, &timeless))?;
    }
    if chunk.kinds.is_none() {
        return Ok(chunk);
    }
    let retractions = chunk.retractions();
    match &layout.engine {
        Engine::PartialUpdate(groups) if !groups.is_empty() => {
            let removals = if layout.removes_by_group() {
                chunk.of_kind(RowKind::Delete)
            } else {
                BooleanBuffer::new_unset(chunk.rows)
            };
            chunk.strip_side_groups(layout, &removals)?;
            clear_groups(layout, &mut chunk, &(&retractions & &!&removals))?;
        }
        Engine::Aggregation if layout.removes_on_delete => {
            chunk.strip(layout, &chunk.of_kind(RowKind::Delete))?
        }
        Engine::Aggregation => {}
        _ => chunk.strip(layout, &retractions)?,
    }
    Ok(chunk)
}

/// These retractions clear only the groups that they carry. They are stored as `-U`, to tell them from
/// the `-D` of a removed row.
///
/// Java's merge loses a sum's retraction that comes first for its key, so beside aggregates they are
/// stored as inserts of the opposite amount.
fn clear_groups(layout: &Layout, chunk: &mut Chunk, rows: &BooleanBuffer) -> Result<()> {
    for column in (0..layout.width()).filter(|column| !layout.is_time(*column)) {
        let is_summed = layout.aggregators[column].as_ref().is_some_and(|aggregator| {
            matches!(aggregator.function, Function::Sum) && !aggregator.ignores_retractions
        });
        match &chunk.columns[column] {
            Some(amounts) if is_summed => {
                let mask = BooleanArray::new(rows.clone(), None);
                let opposites = numeric::neg(&arrow::compute::nullif(amounts, &arrow::compute::not(&mask)?)?)
                    .map_err(|_| {
                        Error::invalid(format!(
                            "column {}: the opposite of a deleted amount does not fit",
                            layout.name(column)
                        ))
                    })?;
                chunk.columns[column] = Some(zip::zip(&mask, &opposites, amounts)?);
            }
            _ => chunk.clear(layout, column, rows)?,
        }
    }
    let stored = if layout.aggregates() { RowKind::Insert } else { RowKind::UpdateBefore };
    chunk.kinds =
        Some((0..chunk.rows).map(|row| if rows.value(row) { stored } else { chunk.kind(row) }).collect());
    Ok(())
}
