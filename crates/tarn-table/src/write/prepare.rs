//! Checks an incoming batch, and brings it to the form that is stored.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;
use std::sync::Arc;

use crate::definition::{Engine, Layout};
use crate::merge::{Chunk, gather_column};
use crate::values::{conform, default_text, zero_value};
use crate::{Error, Result, RowKind};

/// Also counts the rows that have values for a sequence group, but no event time for it.
pub(super) fn prepare(
    layout: &Layout,
    batch: &RecordBatch,
    kinds: Option<Vec<RowKind>>,
) -> Result<(Chunk, usize)> {
    let mut chunk = as_stored(layout, batch)?;
    let kinds = match layout.row_kind {
        Some(column) if kinds.is_none() || chunk.columns[column].is_some() => {
            Some(parse_kinds(layout.name(column), &chunk.array(layout, column))?)
        }
        _ => kinds,
    };
    chunk.kinds = kinds.filter(|kinds| kinds.iter().any(|kind| *kind != RowKind::Insert)).map(Into::into);

    let options = &layout.options;
    let is_ignored = |kind: RowKind| {
        kind.retracts() && options.ignore_delete
            || kind == RowKind::UpdateBefore && options.ignore_update_before
    };
    let applied = BooleanBuffer::collect_bool(chunk.rows, |row| !is_ignored(chunk.kind(row)));
    let retractions = &chunk.retractions() & &applied;
    check_kinds(layout, &chunk, &applied)?;
    for column in (0..layout.width()).filter(|column| !layout.is_nullable(*column)) {
        fill_required(layout, &mut chunk, column, &applied, &retractions)?;
    }
    let timeless = layout.groups().iter().fold(BooleanBuffer::new_unset(chunk.rows), |rows, group| {
        &rows | &(&chunk.any_valid(&group.values) & &!&chunk.any_valid(&group.order))
    });
    clear_unused_values(layout, &mut chunk, &retractions)?;
    Ok((chunk.keep(&applied)?.without_unused_text(), timeless.count_set_bits()))
}

/// The batch in the table's types, with no other check or change.
pub(super) fn as_stored(layout: &Layout, batch: &RecordBatch) -> Result<Chunk> {
    Ok(Chunk::new(batch.num_rows(), match_columns(layout, batch)?))
}

fn match_columns(layout: &Layout, batch: &RecordBatch) -> Result<Vec<Option<ArrayRef>>> {
    let mut columns = vec![None; layout.width()];
    let convert = |column: usize, array: &ArrayRef| {
        conform(array, layout.kind(column))
            .map_err(|error| error.within(format!("column {}", layout.name(column))))
    };
    for (field, array) in batch.schema().fields().iter().zip(batch.columns()) {
        let column = layout.column(field.name())?;
        if columns[column].replace(convert(column, array)?).is_some() {
            return Err(Error::invalid(format!("column {} is given twice", layout.name(column))));
        }
    }
    for (column, field) in layout.schema.fields.iter().enumerate() {
        if let (None, Some(default)) = (&columns[column], &field.default_value) {
            let text = default_text(default);
            let defaults: ArrayRef =
                Arc::new(StringArray::from_iter_values(std::iter::repeat_n(text, batch.num_rows())));
            columns[column] = Some(convert(column, &defaults)?);
        }
    }
    Ok(columns.into_iter().map(|array| array.filter(|array| array.null_count() < array.len())).collect())
}

fn parse_kinds(name: &str, array: &ArrayRef) -> Result<Vec<RowKind>> {
    let parse = |(row, text): (usize, Option<&str>)| {
        text.and_then(RowKind::parse).ok_or_else(|| {
            let value = text.map_or("NULL".into(), |text| format!("'{text}'"));
            Error::invalid(format!("column {name}: {value} is not a row kind"))
                .with_help("'rowkind.field' takes +I, -U, +U or -D")
                .at_row(row)
        })
    };
    array
        .as_string_view_opt()
        .ok_or_else(|| Error::invalid("'rowkind.field' must name a STRING column"))?
        .iter()
        .enumerate()
        .map(parse)
        .collect()
}

/// Refuses now what a merge could only fail on later.
fn check_kinds(layout: &Layout, chunk: &Chunk, applied: &BooleanBuffer) -> Result<()> {
    let (refused, cause, help): (fn(RowKind) -> bool, _, _) = match &layout.engine {
        _ if chunk.kinds.is_none() => return Ok(()),
        _ if !layout.has_key() => (
            |kind| kind != RowKind::Insert,
            "a table without a primary key cannot take an update or a delete",
            "load the changes into a table with a primary key",
        ),
        Engine::PartialUpdate(groups) if groups.is_empty() => (
            RowKind::retracts,
            "a partial-update table without sequence groups cannot take a delete",
            "create the table with sequence groups, or with 'ignore-delete' = 'true'",
        ),
        _ => return Ok(()),
    };
    match applied.set_indices().find(|row| refused(chunk.kind(*row))) {
        Some(row) => Err(Error::invalid(cause).with_help(help).at_row(row)),
        None => Ok(()),
    }
}

/// Enforces NOT NULL. A delete often carries only its key, so it gets placeholders, which no reader sees.
fn fill_required(
    layout: &Layout,
    chunk: &mut Chunk,
    column: usize,
    applied: &BooleanBuffer,
    retractions: &BooleanBuffer,
) -> Result<()> {
    let name = layout.name(column);
    let deduplicates = matches!(layout.engine, Engine::Deduplicate);
    if let Some(group) = layout.groups().iter().find(|group| group.values.contains(&column)) {
        let unset = &(retractions | &!&chunk.any_valid(&group.order)) & applied;
        if let Some(row) = unset.set_indices().next() {
            return Err(Error::invalid(format!(
                "column {name} is NOT NULL, but a delete or a row without {} leaves it empty",
                layout.name(group.order[0])
            ))
            .with_help("make the columns of a sequence group nullable")
            .at_row(row));
        }
    }
    let missing = &!&chunk.any_valid(&[column]) & applied;
    let excused = |row: &usize| deduplicates && retractions.value(*row) && !layout.is_identifying(column);
    if let Some(row) = missing.set_indices().find(|row| !excused(row)) {
        let role = if layout.schema.primary_keys.iter().any(|key| key == name) {
            "part of the primary key"
        } else {
            "NOT NULL"
        };
        return Err(Error::invalid(format!("column {name} is {role}, but has no value"))
            .with_help("give it a value in every row")
            .at_row(row));
    }
    if missing.count_set_bits() > 0 {
        let zero = zero_value(layout.arrow.field(column).data_type())?;
        let picks: Vec<_> =
            (0..chunk.rows).map(|row| if missing.value(row) { (1, 0) } else { (0, row) }).collect();
        chunk.columns[column] = gather_column(&[chunk.columns[column].as_deref(), Some(&zero)], &picks)?;
    }
    Ok(())
}

/// A partial update ignores a group with no event time, and the values of a delete. Java's merge lets
/// both show in some orders of arrival, so they are not stored.
fn clear_unused_values(layout: &Layout, chunk: &mut Chunk, retractions: &BooleanBuffer) -> Result<()> {
    let Engine::PartialUpdate(groups) = &layout.engine else { return Ok(()) };
    let mut unused = vec![retractions.clone(); layout.width()];
    for group in groups {
        let timeless = !&chunk.any_valid(&group.order);
        group.values.iter().for_each(|column| unused[*column] = retractions | &timeless);
        group.order.iter().for_each(|column| unused[*column] = BooleanBuffer::new_unset(0));
    }
    for (column, unused) in unused.into_iter().enumerate() {
        let clearable =
            layout.is_nullable(column) && !layout.is_identifying(column) && unused.count_set_bits() > 0;
        if let Some(array) = chunk.columns[column].as_mut().filter(|_| clearable) {
            *array = nullif(array, &BooleanArray::new(unused, None))?;
        }
    }
    Ok(())
}
