//! `sys.erase`, and its receipt.

use datafusion::arrow::array::RecordBatch;
use tarn_table::{Result, Table};

use super::{Arguments, longs};
use crate::Session;
use crate::command::text_column;

pub(super) async fn erase(
    session: &mut Session,
    table: &Table,
    mut arguments: Arguments,
) -> Result<RecordBatch> {
    let (condition, dry_run) = (&arguments.required("where")?, arguments.parsed("dry_run")?.unwrap_or(false));
    // Made before the table is locked, so that subqueries are read once, and see the rows that will go.
    let mut lines = vec![table.branch("main").await?];
    for branch in table.branches().await? {
        lines.push(table.branch(&branch).await?);
    }
    let mut conditions = Vec::new();
    for line in &lines {
        conditions.push(
            session
                .condition(line, condition)
                .await
                .map_err(|error| error.within(format!("cannot erase from {}", line.name())))?,
        );
    }
    let tests = |line: &Table| match lines
        .iter()
        .position(|known| known.name() == line.name() && known.schema() == line.schema())
    {
        Some(known) => conditions[known].to_tests(),
        None => Err(tarn_table::Error::new(
            tarn_table::ErrorKind::Conflict,
            "its columns or branches changed meanwhile",
        )
        .with_help("run it again")),
    };
    let receipt = table.erase(&tests, dry_run).await?;
    if receipt.resumed {
        session.warnings.push("an earlier erasure was interrupted; its rows are counted with these".into());
    }
    let count = |count: usize| longs([Some(count as i64)]);
    let list = |names: &[String], separator| text_column(&[names.join(separator)], Some);
    Ok(RecordBatch::try_from_iter([
        ("table", text_column(&[table.name()], Some)),
        ("keys", longs([receipt.keys.map(|keys| keys as i64)])),
        ("stored_rows", count(receipt.stored_rows as usize)),
        ("data_files", count(receipt.data_files)),
        ("changelog_files", count(receipt.changelog_files)),
        ("snapshots", count(receipt.snapshots)),
        ("tags", list(&receipt.tags, ", ")),
        ("branches", list(&receipt.branches, ", ")),
        ("deleted_files", count(receipt.deleted_files)),
        ("not_reached", list(&receipt.unreached, "\n")),
    ])?)
}
