//! A table's metadata as `table$snapshots`, `table$files` and so on, with Paimon's columns.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, TimestampMillisecondArray};
use serde_json::json;
use tarn_table::{
    Error, FileSummary, ManifestSummary, Result, Snapshot, SnapshotId, Table, TableSchema, Tag,
};

use super::Relation;
use crate::command::{show_options, text_column as text};

const NAMES: [&str; 11] = [
    "snapshots",
    "schemas",
    "options",
    "files",
    "manifests",
    "partitions",
    "buckets",
    "tags",
    "branches",
    "consumers",
    "ro",
];

type Columns = Vec<(&'static str, ArrayRef)>;

impl Relation {
    pub(crate) async fn system(table: &Table, name: &str) -> Result<Self> {
        let columns = match name {
            "snapshots" => snapshots(&table.snapshots().await?),
            "schemas" => schemas(&table.schemas().await?),
            "options" => return Self::of(show_options(table.schema())?),
            "files" => files(&table.files().await?),
            "manifests" => manifests(&table.manifest_files().await?),
            "partitions" => totals(&table.files().await?, false),
            "buckets" => totals(&table.files().await?, true),
            "tags" => tags(&table.tags().await?),
            "branches" => vec![("branch_name", text(&table.branches().await?, Some))],
            "consumers" => consumers(&table.consumers().await?),
            _ => {
                return Err(Error::unsupported(format!("the system table ${name} is not supported"))
                    .with_help(format!("there are ${}", NAMES.join(", $")))
                    .with_suggestion(name, NAMES));
            }
        };
        Self::of(RecordBatch::try_from_iter_with_nullable(
            columns.into_iter().map(|(name, array)| (name, array, true)),
        )?)
    }

    fn of(batch: RecordBatch) -> Result<Self> {
        Self::in_memory(&batch.schema(), vec![batch])
    }
}

fn long<T>(rows: &[T], value: impl Fn(&T) -> Option<i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(rows.iter().map(value)))
}

fn int<T>(rows: &[T], value: impl Fn(&T) -> i32) -> ArrayRef {
    Arc::new(Int32Array::from_iter_values(rows.iter().map(value)))
}

fn time<T>(rows: &[T], millis: impl Fn(&T) -> Option<i64>) -> ArrayRef {
    Arc::new(TimestampMillisecondArray::from_iter(rows.iter().map(millis)))
}

fn snapshots(rows: &[Snapshot]) -> Columns {
    vec![
        ("snapshot_id", long(rows, |row| Some(row.id.0))),
        ("schema_id", long(rows, |row| Some(row.schema_id.0))),
        ("commit_user", text(rows, |row| Some(&row.commit_user))),
        ("commit_identifier", long(rows, |row| Some(row.commit_identifier))),
        ("commit_kind", text(rows, |row| Some(row.commit_kind.to_string()))),
        ("commit_time", time(rows, |row| Some(row.time_millis))),
        ("base_manifest_list", text(rows, |row| Some(&row.base_manifest_list))),
        ("delta_manifest_list", text(rows, |row| Some(&row.delta_manifest_list))),
        ("changelog_manifest_list", text(rows, |row| row.changelog_manifest_list.as_ref())),
        ("total_record_count", long(rows, |row| row.total_record_count)),
        ("delta_record_count", long(rows, |row| row.delta_record_count)),
        ("changelog_record_count", long(rows, |row| row.changelog_record_count)),
        ("watermark", long(rows, |row| row.watermark)),
        ("next_row_id", long(rows, |row| row.next_row_id)),
    ]
}

fn files(rows: &[FileSummary]) -> Columns {
    vec![
        ("partition", text(rows, |row| Some(&row.partition))),
        ("bucket", int(rows, |row| row.bucket)),
        ("file_path", text(rows, |row| Some(&row.path))),
        ("file_format", text(rows, |row| row.path.rsplit('.').next())),
        ("schema_id", long(rows, |row| Some(row.schema_id))),
        ("level", int(rows, |row| row.level)),
        ("record_count", long(rows, |row| Some(row.rows as i64))),
        ("file_size_in_bytes", long(rows, |row| Some(row.bytes as i64))),
        ("min_key", text(rows, |row| row.min_key.as_ref())),
        ("max_key", text(rows, |row| row.max_key.as_ref())),
        ("null_value_counts", text(rows, |row| Some(&row.null_counts))),
        ("min_value_stats", text(rows, |row| Some(&row.min_values))),
        ("max_value_stats", text(rows, |row| Some(&row.max_values))),
        ("min_sequence_number", long(rows, |row| Some(row.min_sequence))),
        ("max_sequence_number", long(rows, |row| Some(row.max_sequence))),
        ("creation_time", time(rows, |row| row.creation_millis)),
        ("deleteRowCount", long(rows, |row| row.delete_rows.map(|rows| rows as i64))),
        ("file_source", text(rows, |row| row.source)),
    ]
}

/// A row for each partition, or for each bucket. The files come sorted by both.
fn totals(files: &[FileSummary], by_bucket: bool) -> Columns {
    let groups = &Vec::from_iter(
        files.chunk_by(|a, b| a.partition == b.partition && (!by_bucket || a.bucket == b.bucket)),
    );
    let sum =
        |of: fn(&FileSummary) -> u64| long(groups, |files| Some(files.iter().map(of).sum::<u64>() as i64));
    let mut columns = vec![("partition", text(groups, |files| Some(&files[0].partition)))];
    columns.extend(by_bucket.then(|| ("bucket", int(groups, |files| files[0].bucket))));
    columns.extend([
        ("record_count", sum(|file| file.rows)),
        ("file_size_in_bytes", sum(|file| file.bytes)),
        ("file_count", sum(|_| 1)),
        (
            "last_update_time",
            time(groups, |files| files.iter().filter_map(|file| file.creation_millis).max()),
        ),
    ]);
    columns.extend((!by_bucket).then(|| ("total_buckets", int(groups, |files| files[0].total_buckets))));
    columns
}

fn schemas(rows: &[TableSchema]) -> Columns {
    vec![
        ("schema_id", long(rows, |row| Some(row.id.0))),
        ("fields", text(rows, |row| Some(json!(row.fields).to_string()))),
        ("partition_keys", text(rows, |row| Some(json!(row.partition_keys).to_string()))),
        ("primary_keys", text(rows, |row| Some(json!(row.primary_keys).to_string()))),
        ("options", text(rows, |row| Some(json!(row.options).to_string()))),
        ("comment", text(rows, |row| row.comment.as_ref())),
        ("update_time", time(rows, |row| Some(row.time_millis))),
    ]
}

fn manifests(rows: &[ManifestSummary]) -> Columns {
    vec![
        ("file_name", text(rows, |row| Some(&row.name))),
        ("file_size", long(rows, |row| Some(row.bytes as i64))),
        ("num_added_files", long(rows, |row| Some(row.added_files as i64))),
        ("num_deleted_files", long(rows, |row| Some(row.deleted_files as i64))),
        ("schema_id", long(rows, |row| Some(row.schema_id))),
        ("min_partition_stats", text(rows, |row| Some(&row.min_partition))),
        ("max_partition_stats", text(rows, |row| Some(&row.max_partition))),
    ]
}

fn tags(rows: &[Tag]) -> Columns {
    vec![
        ("tag_name", text(rows, |row| Some(&row.name))),
        ("snapshot_id", long(rows, |row| Some(row.snapshot.id.0))),
        ("schema_id", long(rows, |row| Some(row.snapshot.schema_id.0))),
        ("commit_time", time(rows, |row| Some(row.snapshot.time_millis))),
        ("record_count", long(rows, |row| row.snapshot.total_record_count)),
    ]
}

fn consumers(rows: &[(String, SnapshotId)]) -> Columns {
    vec![
        ("consumer_id", text(rows, |(name, _)| Some(name))),
        ("next_snapshot_id", long(rows, |(_, next)| Some(next.0))),
    ]
}
