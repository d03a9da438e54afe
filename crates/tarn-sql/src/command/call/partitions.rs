//! Procedures on whole partitions.

use datafusion::arrow::array::RecordBatch;
use tarn_table::{Error, Result, Table};

use super::{Arguments, longs, names_column};
use crate::Session;
use crate::zone::TABLE_ZONE;

pub(super) async fn expire(
    session: &mut Session,
    table: &Table,
    mut arguments: Arguments,
) -> Result<RecordBatch> {
    let mut options = arguments.options("options", |key| {
        key.starts_with("partition.expiration-") || key.starts_with("partition.timestamp-")
    })?;
    for (argument, option) in [
        ("expiration_time", "expiration-time"),
        ("timestamp_formatter", "timestamp-formatter"),
        ("timestamp_pattern", "timestamp-pattern"),
        ("expire_strategy", "expiration-strategy"),
        ("max_expires", "expiration-max-num"),
    ] {
        options.extend(arguments.text(argument).map(|value| (format!("partition.{option}"), value)));
    }
    if !table.schema().options.contains_key(TABLE_ZONE) {
        options.insert(TABLE_ZONE.into(), session.zone.name.to_string());
    }
    let (expired, timeless) = table.expire_partitions(&options).await?;
    if let Some(example) = timeless.first() {
        session.warnings.push(format!("{} of the partitions give no time and stay, such as {example}; see timestamp_formatter and timestamp_pattern", timeless.len()));
    }
    names_column("expired_partitions", &expired)
}

pub(super) async fn mark_done(
    session: &Session,
    table: &Table,
    mut arguments: Arguments,
) -> Result<RecordBatch> {
    let partitions = arguments.partitions("partitions", session, table).await?;
    let partitions = partitions.ok_or_else(|| {
        Error::invalid("sys.mark_partition_done needs the argument partitions")
            .with_help("add partitions => 'day=2026-03-01'")
    })?;
    names_column("partition", &table.mark_partitions_done(&partitions).await?)
}

pub(super) async fn rescale(
    session: &mut Session,
    table: &Table,
    mut arguments: Arguments,
) -> Result<RecordBatch> {
    let (buckets, partitions) =
        (arguments.parsed("bucket_num")?, arguments.partitions("partition", session, table).await?);
    let committed = table.rescale(buckets, partitions.as_ref()).await?;
    session.warnings.extend(committed.warnings());
    Ok(RecordBatch::try_from_iter([("snapshot_id", longs([committed.snapshot.map(|id| id.0)]))])?)
}
