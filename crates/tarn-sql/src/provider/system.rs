//! `table$snapshots` and `table$files`, with Paimon's columns.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, TimestampMillisecondArray};
use tarn_table::{Error, FileSummary, Result, Snapshot, Table};

use super::Relation;
use crate::command::text_column as text;

const NAMES: [&str; 2] = ["snapshots", "files"];

impl Relation {
    pub(crate) async fn system(table: &Table, name: &str) -> Result<Self> {
        let columns = match name.to_lowercase().as_str() {
            "snapshots" => snapshots(&table.snapshots().await?),
            "files" => files(&table.files().await?),
            _ => {
                return Err(Error::unsupported(format!("the system table ${name} is not supported"))
                    .with_help("there are $snapshots and $files")
                    .with_suggestion(name, NAMES));
            }
        };
        let batch = RecordBatch::try_from_iter_with_nullable(
            columns.into_iter().map(|(name, array)| (name, array, true)),
        )?;
        Self::in_memory(&batch.schema(), vec![batch])
    }
}

fn long<T>(rows: &[T], value: impl Fn(&T) -> Option<i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(rows.iter().map(value)))
}

fn time<T>(rows: &[T], millis: impl Fn(&T) -> Option<i64>) -> ArrayRef {
    Arc::new(TimestampMillisecondArray::from_iter(rows.iter().map(millis)))
}

fn snapshots(rows: &[Snapshot]) -> Vec<(&'static str, ArrayRef)> {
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

fn files(rows: &[FileSummary]) -> Vec<(&'static str, ArrayRef)> {
    let int = |value: fn(&FileSummary) -> i32| {
        Arc::new(Int32Array::from_iter_values(rows.iter().map(value))) as ArrayRef
    };
    vec![
        ("partition", text(rows, |row| Some(&row.partition))),
        ("bucket", int(|row| row.bucket)),
        ("file_path", text(rows, |row| Some(&row.path))),
        ("file_format", text(rows, |row| row.path.rsplit('.').next())),
        ("schema_id", long(rows, |row| Some(row.schema_id))),
        ("level", int(|row| row.level)),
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
