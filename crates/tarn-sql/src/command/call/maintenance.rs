//! Procedures that change no row.

use std::time::UNIX_EPOCH;

use datafusion::arrow::array::RecordBatch;
use tarn_catalog::TableName;
use tarn_table::{Compacted, Error, ErrorKind, Predicate, Result, Retention, Table};

use super::{Arguments, longs, partition_filter};
use crate::Session;
use crate::command::text_column;

fn is_minor(arguments: &mut Arguments) -> Result<bool> {
    match arguments.text("compact_strategy").map(|strategy| strategy.to_lowercase()).as_deref() {
        None | Some("full") => Ok(false),
        Some("minor") => Ok(true),
        Some(other) => {
            Err(Error::invalid(format!("compact_strategy cannot be '{other}'"))
                .with_help("give full or minor"))
        }
    }
}

async fn compact_and_expire(
    session: &mut Session,
    table: &Table,
    partitions: Option<&Predicate>,
    minor: bool,
) -> Result<Compacted> {
    let compacted =
        if minor { table.compact_minor(partitions).await? } else { table.compact(partitions).await? };
    // Nobody else expires the snapshots of a write-only table.
    let expiry = table.expire_snapshots(&Retention::default()).await;
    session.warnings.extend(
        expiry.err().map(|error| format!("{} is compacted, but expiry failed: {error}", table.name())),
    );
    Ok(compacted)
}

fn compactions(done: &[Compacted]) -> [(&'static str, datafusion::arrow::array::ArrayRef); 3] {
    [
        ("snapshot_id", longs(done.iter().map(|compacted| compacted.snapshot.map(|id| id.0)))),
        ("files_removed", longs(done.iter().map(|compacted| Some(compacted.files_removed as i64)))),
        ("files_added", longs(done.iter().map(|compacted| Some(compacted.files_added as i64)))),
    ]
}

pub(super) async fn compact(
    session: &mut Session,
    table: &Table,
    mut arguments: Arguments,
) -> Result<RecordBatch> {
    let partitions = arguments.text("partitions").map(|text| partitions(table, &text)).transpose()?;
    let minor = is_minor(&mut arguments)?;
    if arguments.text("order_strategy").is_some_and(|strategy| !strategy.eq_ignore_ascii_case("none")) {
        return Err(Error::unsupported("the argument order_strategy of sys.compact is not supported"));
    }
    arguments.finish()?;
    Ok(RecordBatch::try_from_iter(compactions(&[compact_and_expire(
        session,
        table,
        partitions.as_ref(),
        minor,
    )
    .await?]))?)
}

/// From `day=1,hour=2;day=3`.
fn partitions(table: &Table, text: &str) -> Result<Predicate> {
    let value = |pair: &str| {
        let (name, value) = pair.split_once('=').ok_or_else(|| {
            Error::invalid(format!("'{pair}' does not name a partition"))
                .with_help("write partitions => 'day=2026-03-01,hour=8;day=2026-03-02'")
        })?;
        Ok((name.trim().to_owned(), Some(value.trim().trim_matches(['\'', '"']).to_owned())))
    };
    let partition =
        |values: &str| partition_filter(table, &values.split(',').map(value).collect::<Result<Vec<_>>>()?);
    text.split(';').map(partition).collect::<Result<_>>().map(Predicate::Or)
}

/// Tables with features that Tarn lacks are passed over with a warning.
pub(super) async fn compact_database(session: &mut Session, mut arguments: Arguments) -> Result<RecordBatch> {
    let wants_database = arguments.pattern("including_databases", true)?;
    let (wants_table, spares_table) =
        (arguments.pattern("including_tables", true)?, arguments.pattern("excluding_tables", false)?);
    let minor = is_minor(&mut arguments)?;
    // It says how Flink lays out its job.
    arguments.text("mode");
    arguments.finish()?;
    let (catalog, mut names, mut done) = (session.catalog.clone(), Vec::new(), Vec::new());
    for database in catalog.databases().await?.into_iter().filter(|database| wants_database(database)) {
        for table in catalog.tables(&database).await? {
            let name = TableName::new(&database, &table)?;
            let spellings = [table, name.to_string()];
            if !spellings.iter().any(|name| wants_table(name))
                || spellings.iter().any(|name| spares_table(name))
            {
                continue;
            }
            match async { compact_and_expire(session, &catalog.table(&name).await?, None, minor).await }.await
            {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    session.warnings.push(error.message().into())
                }
                compacted => {
                    done.push(compacted?);
                    names.push(name.to_string());
                }
            }
        }
    }
    Ok(RecordBatch::try_from_iter(
        [("table", text_column(&names, Some))].into_iter().chain(compactions(&done)),
    )?)
}

pub(super) async fn expire_snapshots(table: &Table, mut arguments: Arguments) -> Result<RecordBatch> {
    let mut retention = Retention::default();
    retention.max_snapshots = arguments.parsed("retain_max")?;
    retention.min_snapshots = arguments.parsed("retain_min")?;
    retention.older_than_millis = arguments.time("older_than")?;
    retention.limit = Some(arguments.parsed("max_deletes")?.unwrap_or(i64::MAX));
    arguments.finish()?;
    Ok(RecordBatch::try_from_iter([(
        "deleted_snapshots_count",
        longs([Some(table.expire_snapshots(&retention).await? as i64)]),
    )])?)
}

pub(super) async fn remove_orphan_files(table: &Table, mut arguments: Arguments) -> Result<RecordBatch> {
    let (older_than, dry_run) =
        (arguments.time("older_than")?, arguments.parsed("dry_run")?.unwrap_or(false));
    // They say how Flink and Spark spread the work.
    drop((arguments.text("parallelism"), arguments.text("mode")));
    arguments.finish()?;
    if older_than.is_some_and(|millis| {
        UNIX_EPOCH.elapsed().is_ok_and(|now| i128::from(millis) > now.as_millis() as i128)
    }) {
        return Err(Error::invalid(
            "older_than is in the future, which would take the files of running writers",
        )
        .with_help("times are in UTC; add your offset, as in '2026-03-01 08:00:00+08:00'"));
    }
    let orphans = table.remove_orphan_files(older_than, dry_run).await?;
    Ok(RecordBatch::try_from_iter([
        ("file_path", text_column(&orphans, |(path, _)| Some(path))),
        ("file_size_in_bytes", longs(orphans.iter().map(|(_, bytes)| Some(*bytes as i64)))),
    ])?)
}
