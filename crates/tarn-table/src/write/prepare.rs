//! Checks an incoming batch, and refuses now what a merge could only fail on later.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use rayon::prelude::*;

use crate::definition::{Engine, Function, Layout};
use crate::merge::{Chunk, MIN_PARALLEL_VALUES};
use crate::values::{conform, default_text, epoch_millis};
use crate::{Error, Result, RowKind, datum_at};

/// Where the kinds of a batch's rows come from.
pub(super) enum Kinds {
    /// From `rowkind.field`; without one, all are inserts.
    Column,
    /// From `rowkind.field` if the batch fills it, and else from these.
    Given(Vec<RowKind>),
    /// The rows were read from the table, so `rowkind.field` tells of an earlier change.
    Always(RowKind),
}

/// Also counts the rows that have values for a sequence group, but no event time for it.
pub(super) fn prepare(
    layout: &Layout,
    batch: &RecordBatch,
    kinds: Kinds,
    now_millis: i64,
) -> Result<(Chunk, usize)> {
    let keeps_text = !matches!(kinds, Kinds::Always(_));
    let mut chunk = Chunk::new(batch.num_rows(), match_columns(layout, batch, keeps_text)?);
    let kinds = match (kinds, layout.row_kind) {
        (Kinds::Always(kind), _) => Some(vec![kind; chunk.rows]),
        (Kinds::Given(kinds), column) if column.is_none_or(|column| chunk.columns[column].is_none()) => {
            Some(kinds)
        }
        (_, Some(column)) => Some(parse_kinds(layout.name(column), &chunk.array(layout, column))?),
        (_, None) => None,
    };
    chunk.kinds = kinds.filter(|kinds| kinds.iter().any(|kind| *kind != RowKind::Insert)).map(Into::into);

    let options = &layout.options;
    let ignores_before = options.ignore_update_before
        || layout.removes_on_delete && matches!(layout.engine, Engine::PartialUpdate(_));
    let is_ignored = |kind: RowKind| {
        kind.retracts() && options.ignore_delete || kind == RowKind::UpdateBefore && ignores_before
    };
    let applied = BooleanBuffer::collect_bool(chunk.rows, |row| !is_ignored(chunk.kind(row)));
    for kind in [RowKind::UpdateBefore, RowKind::UpdateAfter, RowKind::Delete]
        .into_iter()
        .filter(|_| chunk.kinds.is_some())
    {
        check_kind(layout, &chunk, kind, &(&chunk.of_kind(kind) & &applied))?;
    }
    for column in (0..layout.width()).filter(|column| !layout.is_nullable(*column)) {
        fill_required(layout, &mut chunk, column, &applied)?;
    }
    check_skew(layout, &chunk, &applied, now_millis)?;
    let timeless = layout.groups().iter().fold(BooleanBuffer::new_unset(chunk.rows), |rows, group| {
        &rows | &(&chunk.any_valid(&group.values) & &!&chunk.any_valid(&group.order))
    });
    Ok((chunk.keep(&applied)?.without_unused_text(), timeless.count_set_bits()))
}

/// The batch in the table's types, with no other check or change.
pub(super) fn as_stored(layout: &Layout, batch: &RecordBatch) -> Result<Chunk> {
    Ok(Chunk::new(batch.num_rows(), match_columns(layout, batch, false)?))
}

/// Whether a flush only gathers this column. Its text can then stay as it came, where views of it would
/// take 16 more bytes for each value in the buffer.
fn is_only_gathered(layout: &Layout, column: usize) -> bool {
    let is_read = layout.is_identifying(column)
        || layout.is_time(column)
        || layout.bucket_key.contains(&column)
        || layout.row_kind == Some(column);
    matches!(layout.engine, Engine::Deduplicate) && !layout.moves_keys && !is_read
}

fn match_columns(layout: &Layout, batch: &RecordBatch, keeps_text: bool) -> Result<Vec<Option<ArrayRef>>> {
    let mut columns = vec![None; layout.width()];
    let convert = |column: usize, array: &ArrayRef| {
        let is_plain_text = array.as_string_opt::<i32>().is_some() && layout.kind(column).is_text();
        if keeps_text && is_plain_text && is_only_gathered(layout, column) {
            return Ok(array.clone());
        }
        conform(array, layout.kind(column))
            .map_err(|error| error.within(format!("column {}", layout.name(column))))
    };
    let converted: Vec<Result<_>> = batch
        .schema_ref()
        .fields()
        .par_iter()
        .zip(batch.columns())
        .with_min_len(MIN_PARALLEL_VALUES / batch.num_rows().max(1) + 1)
        .map(|(field, array)| {
            layout.column(field.name()).and_then(|column| Ok((column, convert(column, array)?)))
        })
        .collect();
    for converted in converted {
        let (column, array) = converted?;
        if columns[column].replace(array).is_some() {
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

/// `rows` are those of this kind.
fn check_kind(layout: &Layout, chunk: &Chunk, kind: RowKind, rows: &BooleanBuffer) -> Result<()> {
    let refuse = |rows: &BooleanBuffer, cause: &str, help: &str| {
        rows.set_indices().next().map_or(Ok(()), |row| Err(Error::invalid(cause).with_help(help).at_row(row)))
    };
    let removes = kind == RowKind::Delete && layout.removes_on_delete;
    match &layout.engine {
        _ if !layout.has_key() => {
            return refuse(
                rows,
                "a table without a primary key cannot take an update or a delete",
                "load the changes into a table with a primary key",
            );
        }
        _ if !kind.retracts() => return Ok(()),
        Engine::PartialUpdate(groups) if groups.is_empty() && !layout.removes_on_delete => refuse(
            rows,
            "a partial-update table without sequence groups cannot take a delete",
            "create the table with sequence groups, 'partial-update.remove-record-on-delete' = 'true' or 'ignore-delete' = 'true'",
        )?,
        // Beside aggregates, a delete is stored as a row, whose values would count.
        Engine::PartialUpdate(_)
            if layout.aggregates()
                && !(kind == RowKind::Delete && layout.removes_by_group())
                && let Some(column) = (0..layout.width()).find(|column| {
                    !layout.is_nullable(*column)
                        && !layout.is_identifying(*column)
                        && !layout.is_time(*column)
                }) =>
        {
            let name = layout.name(column);
            refuse(
                rows,
                &format!("column {name} is NOT NULL, so a delete beside aggregates would overwrite it"),
                &format!("run ALTER TABLE ... ALTER COLUMN {name} DROP NOT NULL"),
            )?
        }
        Engine::FirstRow => refuse(
            rows,
            "a first-row table cannot take a delete",
            "create the table with 'ignore-delete' = 'true'",
        )?,
        Engine::Aggregation
            if !removes
                && let Some(column) = layout.schema.partition_keys.iter().find(|column| {
                    !layout.schema.primary_keys.contains(column)
                        && !layout.schema.options.contains_key(&format!("fields.{column}.ignore-retract"))
                }) =>
        {
            refuse(
                rows,
                &format!("Java Paimon would let a delete clear the partition column {column}"),
                &format!("set 'fields.{column}.ignore-retract' = 'true'"),
            )?
        }
        Engine::Aggregation if layout.orders_by_time() => refuse(
            rows,
            "an aggregation with 'sequence.field' cannot take a delete, which would clear its event time",
            "create the table with 'ignore-delete' = 'true', or use partial-update with a sequence group",
        )?,
        _ => {}
    }
    for (column, aggregator) in layout
        .aggregators
        .iter()
        .enumerate()
        .filter_map(|(column, aggregator)| Some((column, aggregator.as_ref()?)))
    {
        let (name, function) = (layout.name(column), &aggregator.function);
        let group = layout.groups().iter().find(|group| group.values.contains(&column));
        let (can_retract, rows) = match group {
            // A removal takes the whole row, so it has nothing to invert.
            Some(group) if group.removes_row && kind == RowKind::Delete => (true, rows.clone()),
            Some(group) if matches!(function, Function::Last) => {
                (!aggregator.ignores_retractions, rows & &chunk.any_valid(&group.order))
            }
            Some(group) => (
                aggregator.ignores_retractions || matches!(function, Function::Sum),
                rows & &chunk.any_valid(&group.order),
            ),
            None => (removes || aggregator.takes_retractions(), rows.clone()),
        };
        if !can_retract {
            let help = if aggregator.ignores_retractions {
                "leave its ignore-retract out".into()
            } else {
                format!("set 'fields.{name}.ignore-retract' = 'true'")
            };
            refuse(&rows, &format!("{} of column {name} cannot take a delete", aggregator.name), &help)?;
        }
        let survives = match removes {
            true => matches!(function, Function::Sum | Function::Last | Function::LastNonNull),
            false => !layout.retractions_need_history() && !matches!(function, Function::Last),
        };
        if !layout.is_nullable(column) && !survives {
            refuse(
                &rows,
                &format!("column {name} is NOT NULL, but a delete may leave it empty"),
                &format!("run ALTER TABLE ... ALTER COLUMN {name} DROP NOT NULL"),
            )?;
        }
    }
    Ok(())
}

/// Enforces NOT NULL. A delete often carries only its key, so it gets placeholders, which no reader sees.
fn fill_required(layout: &Layout, chunk: &mut Chunk, column: usize, applied: &BooleanBuffer) -> Result<()> {
    let name = layout.name(column);
    if let Some(group) = layout.groups().iter().find(|group| group.values.contains(&column)) {
        let unset = &(&chunk.retractions() | &!&chunk.any_valid(&group.order)) & applied;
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
    let is_key = layout.schema.primary_keys.iter().any(|key| key == name);
    if let Some(row) = missing.set_indices().find(|row| is_key || !layout.removes(chunk.kind(*row))) {
        let role = if is_key { "part of the primary key" } else { "NOT NULL" };
        return Err(Error::invalid(format!("column {name} is {role}, but has no value"))
            .with_help("give it a value in every row")
            .at_row(row));
    }
    chunk.fill(layout, column, &missing)
}

/// A row from the far future would beat every correction of its key until then.
fn check_skew(layout: &Layout, chunk: &Chunk, applied: &BooleanBuffer, now_millis: i64) -> Result<()> {
    let Some(skew) = layout.options.max_future_skew_millis else {
        return Ok(());
    };
    for (column, times) in
        layout.leading_time_columns().filter_map(|column| Some((column, chunk.columns[column].as_ref()?)))
    {
        let latest = layout.now_in(column, now_millis).saturating_add(skew);
        let time = |row: usize| epoch_millis(&datum_at(times, row)?, layout.kind(column));
        if let Some(row) = applied.set_indices().find(|row| time(*row) > Some(latest)) {
            let shown = arrow::util::display::array_value_to_string(times, row)?;
            return Err(Error::invalid(format!("column {}: the event time {shown} is further ahead than 'tarn.max-future-skew' allows", layout.name(column)))
                .with_help("correct the time, which would keep later rows of its key from applying; a time without a zone is in 'tarn.time-zone', by default UTC")
                .at_row(row));
        }
    }
    Ok(())
}
