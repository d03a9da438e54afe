//! Procedures on the catalog, and on the server that keeps it.

use datafusion::arrow::array::RecordBatch;
use tarn_table::{Comparison, Datum, Error, Overwrite, Predicate, Result};

use super::{Arguments, dotted, longs, names_column};
use crate::Session;
use crate::command::text_column;

pub(super) async fn register_table(session: &Session, mut arguments: Arguments) -> Result<RecordBatch> {
    let name = session.table_name(&dotted(&arguments.required("table")?))?;
    session.catalog.register_table(&name, &arguments.required("path")?).await?;
    names_column("table_name", &[name.to_string()])
}

/// The index is rebuilt whole; the argument picks the tables to report.
pub(super) async fn repair(session: &Session, mut arguments: Arguments) -> Result<RecordBatch> {
    let wanted = arguments.text("table").map(|name| dotted(&name)).unwrap_or_default();
    let mut tables = session.catalog.repair().await?;
    tables.retain(|table| {
        let mut parts = wanted.iter().zip([&table.database, &table.table]);
        parts.all(|(wanted, name)| wanted.is_empty() || tarn_table::same_name(wanted, name))
    });
    Ok(RecordBatch::try_from_iter([
        ("database_name", text_column(&tables, |table| Some(&table.database))),
        ("table_name", text_column(&tables, |table| Some(&table.table))),
        ("snapshot_id", longs(tables.iter().map(|table| table.snapshot_id))),
        ("problem", text_column(&tables, |table| table.problem.as_ref())),
    ])?)
}

pub(super) fn cancel_query(session: &Session, mut arguments: Arguments) -> Result<RecordBatch> {
    let id = arguments.id_from("sys.queries")?;
    session.catalog.cancel_activity(id)?;
    Ok(RecordBatch::try_from_iter([("id", longs([Some(id)]))])?)
}

/// Removes the whole days, in UTC, that ended by `older_than`.
pub(super) async fn expire_audit(session: &Session, mut arguments: Arguments) -> Result<RecordBatch> {
    let time = arguments.time("older_than")?.and_then(chrono::DateTime::from_timestamp_millis);
    let time = time.filter(|time| time.timestamp_millis() <= session.catalog.runtime().now_millis());
    let day = time
        .ok_or_else(|| {
            Error::invalid("sys.expire_audit needs a time in the past")
                .with_help("add older_than => '2026-03-01'")
        })?
        .date_naive()
        .to_string();
    let table = session.catalog.audit_table().await?;
    let before = Predicate::Compare(table.column("day")?, Comparison::Less, Datum::Bytes(day.clone().into()));
    table.overwriter(Overwrite::Matching(before), false).await?.commit().await?;
    names_column("first_day_kept", &[day])
}
