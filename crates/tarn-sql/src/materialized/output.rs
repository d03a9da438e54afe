//! Writes what a refresh has worked out, and keeps the materialized table's columns those of its query.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{HashMap, HashSet};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};
use futures::TryStreamExt;
use tarn_table::{
    Error, Field, Overwrite, Result, RowKind, SchemaChange, Table, TableWriter, conform, same_name,
};

use super::delta::Delta;
use super::design::{Design, positions};
use crate::error::OrError;
use crate::rows::{all_nullable, columns_at, encode, keep, shaped};
use crate::{Rows, cell_text};

/// The job's option that says the user gave the key, which the query then need not prove.
pub(crate) const DECLARED_KEY: &str = "declared-key";

fn key_columns(table: &Table) -> Result<Vec<usize>> {
    table.schema().primary_keys.iter().map(|name| table.column(name)).collect()
}

/// Rows that have all the table's columns, in its order, under its names and in its types.
pub(super) fn as_stored(table: &Table, rows: &RecordBatch) -> Result<RecordBatch> {
    let stored = |(array, field): (&ArrayRef, &Field)| {
        conform(array, &field.data_type.kind).map_err(|error| error.within(format!("column {}", field.name)))
    };
    let columns =
        rows.columns().iter().zip(&table.schema().fields).map(stored).collect::<Result<Vec<_>>>()?;
    shaped(&all_nullable(&table.arrow_schema()), columns, rows.num_rows())
}

/// `change` is [as stored](as_stored), and net.
pub(super) async fn changing(table: &Table, change: Delta) -> Result<TableWriter> {
    let (key, Delta { added, removed }) = (key_columns(table)?, change);
    if key.is_empty() && removed.num_rows() > 0 {
        let mut editor = table.editor(true).await?;
        editor.delete(removed).await?;
        editor.insert(added).await?;
        return editor.into_writer().await;
    }
    let gone = {
        let (new_keys, old_keys) = (
            encode(&columns_at(&added, key.clone()), added.num_rows())?,
            encode(&columns_at(&removed, key), removed.num_rows())?,
        );
        let staying = HashSet::<_>::from_iter(&new_keys);
        keep(&removed, |row| !staying.contains(&old_keys.row(row)))?
    };
    let mut writer = table.writer()?;
    let kinds = vec![RowKind::Delete; gone.num_rows()];
    let written = async { writer.write_changes(gone, kinds).await.and(writer.write(added).await) }.await;
    unless_failed(writer, written).await
}

/// Also returns how many rows there are.
pub(super) async fn replacing(
    table: &Table,
    scope: Overwrite,
    mut rows: Rows,
    stored: &(dyn Fn(&RecordBatch) -> Result<RecordBatch> + Sync),
) -> Result<(TableWriter, usize)> {
    let (mut writer, mut count) = (table.overwriter(scope, false).await?, 0);
    let written = async {
        while let Some(batch) = rows.try_next().await? {
            count += batch.num_rows();
            writer.write(stored(&batch)?).await?;
        }
        Ok(())
    }
    .await;
    unless_failed(writer, written).await.map(|writer| (writer, count))
}

async fn unless_failed(writer: TableWriter, written: Result<()>) -> Result<TableWriter> {
    match written {
        Ok(()) => Ok(writer),
        Err(error) => {
            writer.abort().await;
            Err(error)
        }
    }
}

fn repeated_key(table: &Table, key: &[ArrayRef], row: usize) -> Error {
    let values = key.iter().map(|array| cell_text(array, row).ok().flatten().unwrap_or("NULL".into()));
    Error::invalid(format!(
        "the query gives several rows with the key ({}) of {}",
        Vec::from_iter(values).join(", "),
        table.name()
    ))
    .with_help("correct the rows, or create the table without that PRIMARY KEY")
}

/// Fails if the table's key would merge rows of `plan`.
pub(super) async fn check_unique(design: &Design, table: &Table, plan: &LogicalPlan) -> Result<()> {
    let (columns, key) = (plan.schema().columns(), key_columns(table)?);
    let groups = key.iter().map(|column| Expr::Column(columns[*column].clone()));
    let repeated = || {
        let counted =
            LogicalPlanBuilder::from(plan.clone()).aggregate(groups, [count(lit(1)).alias("$rows")])?;
        counted.filter(ident("$rows").gt(lit(1)))?.limit(0, Some(1))?.build()
    };
    let found: Vec<RecordBatch> =
        design.query.run_instead(repeated().or_error()?).await?.try_collect().await?;
    found
        .iter()
        .find(|rows| rows.num_rows() > 0)
        .map_or(Ok(()), |rows| Err(repeated_key(table, &rows.columns()[..key.len()], 0)))
}

/// Fails if the table's key would merge an added row with another.
pub(super) async fn check_stays_unique(table: &Table, change: &Delta) -> Result<()> {
    let key = key_columns(table)?;
    let values = columns_at(&change.added, key.clone());
    let mut counts = HashMap::<Box<[u8]>, i64>::new();
    let mut count = |keys: &[ArrayRef], rows: usize, weight: i64| {
        encode(keys, rows)
            .map(|keys| keys.iter().for_each(|key| *counts.entry(key.data().into()).or_default() += weight))
    };
    count(&values, change.added.num_rows(), 1)?;
    count(&columns_at(&change.removed, key.clone()), change.removed.num_rows(), -1)?;
    let mut present = table.scan().project(key.clone()).among(&key, &values)?.stream().await?;
    while let Some(rows) = present.try_next().await? {
        count(rows.columns(), rows.num_rows(), 1)?;
    }
    let repeated = encode(&values, change.added.num_rows())?.iter().position(|key| counts[key.data()] > 1);
    repeated.map_or(Ok(()), |row| Err(repeated_key(table, &values, row)))
}

impl Design {
    /// Refuses a query that would change the table's key or partitions.
    pub(crate) fn check_fits(&self, table: &Table, has_declared_key: bool) -> Result<()> {
        let (schema, help) = (table.schema(), "drop the materialized table, and create it again");
        let fixed = [&schema.primary_keys[..], &schema.partition_keys].concat();
        for (name, column) in
            fixed.iter().zip(positions(&self.columns, &fixed).map_err(|error| error.with_help(help))?)
        {
            let (old, new) =
                (&schema.fields[table.column(name)?].data_type.kind, &self.columns[column].data_type.kind);
            if old != new {
                return Err(Error::invalid(format!(
                    "{name}, which is in the key or the partitions of {}, would change from {old} to {new}",
                    table.name()
                ))
                .with_help(help));
            }
        }
        if !schema.primary_keys.is_empty() && !has_declared_key && !self.is_unique(&schema.primary_keys)? {
            return Err(Error::invalid(format!(
                "the key ({}) of {} no longer tells the query's rows apart",
                schema.primary_keys.join(", "),
                table.name()
            ))
            .with_help(help));
        }
        Ok(())
    }

    /// The table with the query's columns.
    pub(super) async fn fit(&self, table: Table) -> Result<Table> {
        let spelt = |field: &Field| (field.name.to_lowercase(), field.data_type.kind.to_string());
        if table.schema().fields.iter().map(spelt).eq(self.columns.iter().map(spelt)) {
            return Ok(table);
        }
        let changes = |widens: bool| {
            let (old, path) = (&table.schema().fields, |field: &Field| vec![field.name.clone()]);
            let is_kept = |field: &Field| {
                self.columns
                    .iter()
                    .any(|new| same_name(&new.name, &field.name) && (widens || spelt(new) == spelt(field)))
            };
            let mut changes = Vec::from_iter(
                old.iter().filter(|field| !is_kept(field)).map(|field| SchemaChange::Drop(path(field))),
            );
            for (position, new) in self.columns.iter().enumerate() {
                changes.extend(
                    match old.iter().find(|field| same_name(&field.name, &new.name) && is_kept(field)) {
                        Some(field) if spelt(field) == spelt(new) => None,
                        Some(_) => Some(SchemaChange::Widen(path(new), new.data_type.kind.clone())),
                        None => Some(SchemaChange::Add(Vec::new(), new.clone())),
                    },
                );
                changes.push(SchemaChange::Move(
                    path(new),
                    position.checked_sub(1).map(|before| self.columns[before].name.clone()),
                ));
            }
            changes
        };
        match table.alter(changes(true)).await {
            Ok(altered) => Ok(altered),
            Err(_) => table.alter(changes(false)).await,
        }
    }
}
