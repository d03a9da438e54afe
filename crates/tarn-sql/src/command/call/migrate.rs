//! Procedures that make tables of Hive's.

use std::path::Path;

use datafusion::arrow::array::RecordBatch;
use tarn_catalog::TableName;
use tarn_ingest::{Migrated, Migration};
use tarn_table::{Error, Result};

use super::{Arguments, dotted, longs};
use crate::Session;
use crate::command::text_column;

/// The source's folder, and its own name.
fn source(arguments: &mut Arguments, parameter: &str) -> Result<(String, String)> {
    if let Some(other) =
        arguments.text("connector").filter(|connector| !connector.eq_ignore_ascii_case("folder"))
    {
        return Err(Error::unsupported(format!("the connector '{other}' is not supported"))
            .with_help(format!("give connector => 'folder', and a local folder as {parameter}")));
    }
    drop(arguments.text("parallelism"));
    let folder = arguments.required(parameter)?;
    let name = Path::new(&folder).file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok((folder, name))
}

pub(super) async fn table(session: &Session, mut arguments: Arguments) -> Result<RecordBatch> {
    let (folder, own_name) = source(&mut arguments, "source_table")?;
    let name: TableName =
        session.table_name(&arguments.text("target_table").map_or(vec![own_name], |name| dotted(&name)))?;
    if arguments.parsed("delete_origin")? == Some(true) {
        return Err(Error::unsupported("a migration never deletes its source")
            .with_help("leave delete_origin out, and delete the folder once nothing reads it"));
    }
    let mut migration = Migration::new(&folder, name);
    migration.primary_key.extend(
        arguments.text("primary_key").iter().flat_map(|key| key.split(',')).map(|name| name.trim().into()),
    );
    migration.options = arguments.options("options", |_| true)?;
    migration.is_dry_run = arguments.parsed("dry_run")? == Some(true);
    report(&[migration.run(&session.catalog).await?])
}

/// A table that fails does not keep the others from being migrated.
pub(super) async fn database(session: &Session, mut arguments: Arguments) -> Result<RecordBatch> {
    let (folder, own_name) = source(&mut arguments, "source_database")?;
    let database = arguments
        .text("target_database")
        .unwrap_or_else(|| own_name.strip_suffix(".db").unwrap_or(&own_name).into());
    let (options, is_dry_run) =
        (arguments.options("options", |_| true)?, arguments.parsed("dry_run")? == Some(true));
    let (mut done, mut failures) = (Vec::new(), Vec::new());
    for mut migration in Migration::of_database(&session.catalog, &folder, &database).await? {
        (migration.options, migration.is_dry_run) = (options.clone(), is_dry_run);
        match migration.run(&session.catalog).await {
            Ok(migrated) => done.push(migrated),
            Err(error) => failures.push(error),
        }
    }
    let Some(first) = failures.first() else { return report(&done) };
    let causes = Vec::from_iter(failures.iter().map(Error::message)).join("\n");
    let others = if is_dry_run { "can be" } else { "are" };
    Err(Error::new(
        first.kind(),
        format!("{} of {} tables {others} migrated\n{causes}", done.len(), done.len() + failures.len()),
    )
    .with_help("sys.migrate_table gives the remedy for each; the same call then migrates the rest"))
}

fn report(tables: &[Migrated]) -> Result<RecordBatch> {
    let count = |of: fn(&Migrated) -> Option<u64>| longs(tables.iter().map(|table| Some(of(table)? as i64)));
    Ok(RecordBatch::try_from_iter([
        ("table_name", text_column(tables, |table| Some(&table.table))),
        ("partitions", count(|table| Some(table.partitions as u64))),
        ("kept_files", count(|table| Some(table.kept_files as u64))),
        ("rewritten_files", count(|table| Some(table.rewritten_files as u64))),
        ("source_rows", count(|table| Some(table.source_rows))),
        ("table_rows", count(|table| table.table_rows)),
        ("notes", text_column(tables, |table| Some(table.notes.join("; ")))),
        ("columns", text_column(tables, |table| Some(table.columns.join(", ")))),
    ])?)
}
