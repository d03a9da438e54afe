//! Procedures for tags, consumers and rollback.

use datafusion::arrow::array::RecordBatch;
use tarn_table::{Error, Result, RolledBack, SnapshotId, Table, Version};

use super::{Arguments, longs, names_column};
use crate::Session;
use crate::command::text_column;

fn snapshot(arguments: &mut Arguments, name: &str) -> Result<Option<Version>> {
    Ok(arguments.parsed(name)?.map(|id| Version::Snapshot(SnapshotId(id))))
}

pub(super) async fn create_tag(
    table: &Table,
    mut arguments: Arguments,
    procedure: &str,
) -> Result<RecordBatch> {
    let (name, retained) = (arguments.required("tag")?, arguments.duration("time_retained")?);
    let (time, watermark) = (arguments.time("timestamp")?, arguments.parsed("watermark")?);
    let version = match procedure.strip_prefix("create_tag_from_") {
        // Unlike a rollback, these take the first snapshot at or after the moment.
        Some(what) => {
            let reaches = |snapshot: &tarn_table::Snapshot| {
                time.is_some_and(|time| snapshot.time_millis >= time)
                    || watermark.is_some() && snapshot.watermark >= watermark
            };
            let first = table.snapshots().await?.into_iter().find(reaches);
            Some(Version::Snapshot(
                first
                    .ok_or_else(|| {
                        Error::invalid(format!("{} has no snapshot at or after a given {what}", table.name()))
                    })?
                    .id,
            ))
        }
        None => snapshot(&mut arguments, "snapshot_id")?,
    };
    arguments.finish()?;
    let tag =
        table.create_expiring_tag(&name, version.as_ref(), procedure == "replace_tag", retained).await?;
    Ok(RecordBatch::try_from_iter([
        ("tag_name", text_column(&[tag.name], Some)),
        ("snapshot_id", longs([Some(tag.snapshot.id.0)])),
    ])?)
}

pub(super) async fn rename_tag(table: &Table, mut arguments: Arguments) -> Result<RecordBatch> {
    let (name, new_name) = (arguments.required("tagName")?, arguments.required("targetTagName")?);
    table.rename_tag(&name, &new_name).await?;
    names_column("tag_name", &[new_name])
}

/// Several may be given, split by commas.
pub(super) async fn delete_tags(table: &Table, mut arguments: Arguments) -> Result<RecordBatch> {
    let tags: Vec<String> = arguments.required("tag")?.split(',').map(|name| name.trim().into()).collect();
    for name in &tags {
        table.delete_tag(name).await?;
    }
    names_column("tag_name", &tags)
}

pub(super) async fn rollback(
    session: &mut Session,
    table: &Table,
    mut arguments: Arguments,
    keeps_history: bool,
) -> Result<RecordBatch> {
    let at_watermark = match arguments.parsed::<i64>("watermark")? {
        Some(watermark) => {
            let last = table
                .snapshots()
                .await?
                .into_iter()
                .rfind(|snapshot| snapshot.watermark.is_some_and(|reached| reached <= watermark));
            Some(Version::Snapshot(
                last.ok_or_else(|| {
                    Error::invalid(format!(
                        "{} has no snapshot with a watermark up to {watermark}",
                        table.name()
                    ))
                })?
                .id,
            ))
        }
        None => None,
    };
    let targets = [
        at_watermark,
        arguments.text("tag").map(Version::Tag),
        arguments.text("version").map(|version| {
            version.parse().map_or(Version::Tag(version), |id| Version::Snapshot(SnapshotId(id)))
        }),
        snapshot(&mut arguments, "snapshot_id")?,
        snapshot(&mut arguments, "snapshot")?,
        arguments.time("timestamp")?.map(Version::Time),
    ];
    let [version] = &Vec::from_iter(targets.into_iter().flatten())[..] else {
        return Err(Error::invalid("a rollback needs exactly one snapshot, tag or timestamp to go back to"));
    };
    report(
        session,
        if keeps_history { table.restore(version).await? } else { table.rollback(version).await? },
    )
}

pub(super) fn report(session: &mut Session, rolled_back: RolledBack) -> Result<RecordBatch> {
    if !rolled_back.deleted_tags.is_empty() {
        session.warnings.push(format!(
            "the tags of undone snapshots are deleted: {}",
            rolled_back.deleted_tags.join(", ")
        ));
    }
    Ok(RecordBatch::try_from_iter([
        ("previous_snapshot_id", longs([Some(rolled_back.from.0)])),
        ("current_snapshot_id", longs([Some(rolled_back.to.0)])),
    ])?)
}

pub(super) async fn reset_consumer(table: &Table, mut arguments: Arguments) -> Result<RecordBatch> {
    let (name, next) = (arguments.required("consumer_id")?, arguments.parsed("next_snapshot_id")?);
    table.reset_consumer(&name, next.map(SnapshotId)).await?;
    Ok(RecordBatch::try_from_iter([
        ("consumer_id", text_column(&[name], Some)),
        ("next_snapshot_id", longs([next])),
    ])?)
}

pub(super) async fn clear_consumers(table: &Table, mut arguments: Arguments) -> Result<RecordBatch> {
    let (included, excluded) =
        (arguments.pattern("including_consumers", true)?, arguments.pattern("excluding_consumers", false)?);
    let cleared: Vec<String> = table
        .consumers()
        .await?
        .into_iter()
        .map(|(name, _)| name)
        .filter(|name| included(name) && !excluded(name))
        .collect();
    for name in &cleared {
        table.reset_consumer(name, None).await?;
    }
    names_column("consumer_id", &cleared)
}
