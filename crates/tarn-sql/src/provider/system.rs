//! A table's metadata as `table$snapshots`, `table$files` and so on, with Paimon's columns.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, TimestampMillisecondArray,
};
use serde_json::json;
use tarn_table::{
    Datum, Error, FileSummary, ManifestSummary, Predicate, Result, Snapshot, SnapshotId, Table, TableSchema,
    Tag,
};

use super::Relation;
use super::computed::Columns;
use crate::command::{show_options, text_column as text};
use crate::zone::Zone;

const NAMES: [&str; 13] = [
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
    "sources",
    "ro",
    "audit_log",
];

impl Relation {
    pub(crate) fn system(table: Table, name: &str, zone: &Zone) -> Result<Self> {
        let lister = Lister { name: format!("{}${name}", table.name()), table, zone: zone.clone() };
        match name {
            "snapshots" => lister.of(
                async |table, filter| {
                    table.snapshots_where(&|id| filter.admits(&[(0, Datum::Int(id.0))])).await
                },
                snapshots,
            ),
            "schemas" => lister.of(async |table, _| table.schemas().await, schemas),
            "options" => show_options(lister.table.schema())
                .and_then(|batch| Self::in_memory(&batch.schema(), vec![batch])),
            "files" => lister.of(
                async |table, filter| {
                    table
                        .files_where(&|partition, bucket, level| {
                            filter.admits(&[
                                named(0, partition),
                                (1, Datum::Int(bucket.into())),
                                (5, Datum::Int(level.into())),
                            ])
                        })
                        .await
                },
                files,
            ),
            "manifests" => {
                lister.of(async |table, _| table.manifest_files().await, |rows, _| manifests(rows))
            }
            "partitions" => lister.of(
                async |table, filter| {
                    Partition::list(&table, &|partition| filter.admits(&[named(0, partition)])).await
                },
                partitions,
            ),
            "buckets" => lister.of(
                async |table, filter| {
                    table
                        .files_where(&|partition, bucket, _| {
                            filter.admits(&[named(0, partition), (1, Datum::Int(bucket.into()))])
                        })
                        .await
                },
                buckets,
            ),
            "tags" => lister.of(async |table, _| table.tags().await, tags),
            "branches" => lister.of(async |table, _| table.branches_with_times().await, branches),
            "sources" => lister.of(async |table, _| reflections(&table).await, |rows, _| sources(rows)),
            "consumers" => lister.of(async |table, _| table.consumers().await, |rows, _| consumers(rows)),
            _ => Err(Error::unsupported(format!("the system table ${name} is not supported"))
                .with_help(format!("there are ${}", NAMES.join(", $")))
                .with_suggestion(name, NAMES)),
        }
    }
}

struct Lister {
    name: String,
    table: Table,
    zone: Zone,
}

impl Lister {
    fn of<T: Send + 'static, F>(
        self,
        list: impl Fn(Table, Predicate) -> F + Send + Sync + 'static,
        describe: fn(&[T], &Zone) -> Columns,
    ) -> Result<Relation>
    where
        F: Future<Output = Result<Vec<T>>> + Send + 'static,
    {
        Relation::listed(
            self.name,
            move |filter| list(self.table.clone(), filter),
            move |rows| describe(rows, &self.zone),
        )
    }
}

/// A text column's value, as a filter is asked about it.
pub(super) fn named(column: usize, value: &str) -> (usize, Datum) {
    (column, Datum::Bytes(value.into()))
}

pub(super) fn long<T>(rows: &[T], value: impl Fn(&T) -> Option<i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(rows.iter().map(value)))
}

pub(super) fn double<T>(rows: &[T], value: impl Fn(&T) -> Option<f64>) -> ArrayRef {
    Arc::new(Float64Array::from_iter(rows.iter().map(value)))
}

pub(super) fn instant<T>(rows: &[T], millis: impl Fn(&T) -> Option<i64>) -> ArrayRef {
    Arc::new(TimestampMillisecondArray::from_iter(rows.iter().map(millis)).with_timezone("UTC"))
}

fn int<T>(rows: &[T], value: impl Fn(&T) -> i32) -> ArrayRef {
    Arc::new(Int32Array::from_iter_values(rows.iter().map(value)))
}

pub(super) fn flag<T>(rows: &[T], value: impl Fn(&T) -> bool) -> ArrayRef {
    Arc::new(BooleanArray::from_iter(rows.iter().map(|row| Some(value(row)))))
}

/// For what only other engines and catalogs record.
pub(super) fn unknown<T>(rows: &[T]) -> ArrayRef {
    text(rows, |_| None::<&str>)
}

fn time<T>(rows: &[T], zone: &Zone, millis: impl Fn(&T) -> Option<i64>) -> ArrayRef {
    Arc::new(TimestampMillisecondArray::from_iter(rows.iter().map(|row| Some(zone.wall_clock(millis(row)?)))))
}

/// What some files add up to.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) rows: i64,
    pub(super) bytes: i64,
    pub(super) files: i64,
    pub(super) last_millis: Option<i64>,
}

impl Totals {
    pub(super) fn of(files: &[FileSummary]) -> Self {
        Self {
            rows: files.iter().map(|file| file.rows as i64).sum(),
            bytes: files.iter().map(|file| file.bytes as i64).sum(),
            files: files.len() as i64,
            last_millis: files.iter().filter_map(|file| file.creation_millis).max(),
        }
    }

    pub(super) fn columns<T>(rows: &[T], totals: impl Fn(&T) -> &Self) -> Columns {
        vec![
            ("record_count", long(rows, |row| Some(totals(row).rows))),
            ("file_size_in_bytes", long(rows, |row| Some(totals(row).bytes))),
            ("file_count", long(rows, |row| Some(totals(row).files))),
        ]
    }
}

pub(super) struct Partition {
    pub(super) first_file: FileSummary,
    pub(super) totals: Totals,
    pub(super) is_done: bool,
    delete_rows: Option<u64>,
}

impl Partition {
    pub(super) async fn list(table: &Table, wanted: &(dyn Fn(&str) -> bool + Sync)) -> Result<Vec<Self>> {
        let (files, mut partitions) =
            (table.files_where(&|partition, _, _| wanted(partition)).await?, Vec::new());
        for files in Vec::from_iter(files.chunk_by(|a, b| a.partition == b.partition)) {
            partitions.push(Self {
                is_done: table.is_partition_done(&files[0].partition_folder).await?,
                first_file: files[0].clone(),
                totals: Totals::of(files),
                delete_rows: files.iter().map(|file| file.delete_rows).sum(),
            });
        }
        Ok(partitions)
    }
}

fn partitions(rows: &[Partition], zone: &Zone) -> Columns {
    let rest = vec![
        ("last_update_time", time(rows, zone, |row| row.totals.last_millis)),
        ("created_at", time(rows, zone, |_| None)),
        ("created_by", unknown(rows)),
        ("updated_by", unknown(rows)),
        ("options", unknown(rows)),
        ("total_buckets", int(rows, |row| row.first_file.total_buckets)),
        ("done", flag(rows, |row| row.is_done)),
        ("deleted_record_count", long(rows, |row| row.delete_rows.map(|rows| rows as i64))),
    ];
    [
        vec![("partition", text(rows, |row| Some(&row.first_file.partition)))],
        Totals::columns(rows, |row| &row.totals),
        rest,
    ]
    .concat()
}

/// The files come sorted by partition and bucket.
fn buckets(files: &[FileSummary], zone: &Zone) -> Columns {
    let rows = &Vec::from_iter(
        files
            .chunk_by(|a, b| a.partition == b.partition && a.bucket == b.bucket)
            .map(|files| (&files[0], Totals::of(files))),
    );
    let place = vec![
        ("partition", text(rows, |(file, _)| Some(&file.partition))),
        ("bucket", int(rows, |(file, _)| file.bucket)),
    ];
    [
        place,
        Totals::columns(rows, |(_, totals)| totals),
        vec![("last_update_time", time(rows, zone, |(_, totals)| totals.last_millis))],
    ]
    .concat()
}

fn branches(rows: &[(String, i64)], zone: &Zone) -> Columns {
    vec![
        ("branch_name", text(rows, |(name, _)| Some(name))),
        ("create_time", time(rows, zone, |(_, millis)| Some(*millis))),
    ]
}

/// As Java spells a duration.
fn duration(millis: i64) -> String {
    let parts =
        [(millis / 3_600_000) as f64, (millis / 60_000 % 60) as f64, (millis % 60_000) as f64 / 1000.0]
            .into_iter()
            .zip(['H', 'M', 'S']);
    parts
        .filter(|(count, unit)| *count != 0.0 || millis == 0 && *unit == 'S')
        .fold("PT".into(), |text, (count, unit)| format!("{text}{count}{unit}"))
}

fn snapshots(rows: &[Snapshot], zone: &Zone) -> Columns {
    vec![
        ("snapshot_id", long(rows, |row| Some(row.id.0))),
        ("schema_id", long(rows, |row| Some(row.schema_id.0))),
        ("commit_user", text(rows, |row| Some(&row.commit_user))),
        ("commit_identifier", long(rows, |row| Some(row.commit_identifier))),
        ("commit_kind", text(rows, |row| Some(row.commit_kind.to_string()))),
        ("commit_time", time(rows, zone, |row| Some(row.time_millis))),
        ("base_manifest_list", text(rows, |row| Some(&row.base_manifest_list))),
        ("delta_manifest_list", text(rows, |row| Some(&row.delta_manifest_list))),
        ("changelog_manifest_list", text(rows, |row| row.changelog_manifest_list.as_ref())),
        ("total_record_count", long(rows, |row| row.total_record_count)),
        ("delta_record_count", long(rows, |row| row.delta_record_count)),
        ("changelog_record_count", long(rows, |row| row.changelog_record_count)),
        ("watermark", long(rows, |row| row.watermark)),
        ("next_row_id", long(rows, |row| row.next_row_id)),
        ("operation", unknown(rows)),
        ("writer_version", unknown(rows)),
    ]
}

fn files(rows: &[FileSummary], zone: &Zone) -> Columns {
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
        ("creation_time", time(rows, zone, |row| row.creation_millis)),
        ("deleteRowCount", long(rows, |row| row.delete_rows.map(|rows| rows as i64))),
        ("file_source", text(rows, |row| row.source)),
        ("first_row_id", long(rows, |row| row.first_row_id)),
        ("write_cols", unknown(rows)),
    ]
}

fn schemas(rows: &[TableSchema], zone: &Zone) -> Columns {
    vec![
        ("schema_id", long(rows, |row| Some(row.id.0))),
        ("fields", text(rows, |row| Some(json!(row.fields).to_string()))),
        ("partition_keys", text(rows, |row| Some(json!(row.partition_keys).to_string()))),
        ("primary_keys", text(rows, |row| Some(json!(row.primary_keys).to_string()))),
        ("options", text(rows, |row| Some(json!(tarn_ingest::shown_options(&row.options)).to_string()))),
        ("comment", text(rows, |row| row.comment.as_ref())),
        ("update_time", time(rows, zone, |row| Some(row.time_millis))),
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
        ("min_row_id", long(rows, |_| None)),
        ("max_row_id", long(rows, |_| None)),
    ]
}

fn tags(rows: &[Tag], zone: &Zone) -> Columns {
    vec![
        ("tag_name", text(rows, |row| Some(&row.name))),
        ("snapshot_id", long(rows, |row| Some(row.snapshot.id.0))),
        ("schema_id", long(rows, |row| Some(row.snapshot.schema_id.0))),
        ("commit_time", time(rows, zone, |row| Some(row.snapshot.time_millis))),
        ("record_count", long(rows, |row| row.snapshot.total_record_count)),
        ("create_time", time(rows, zone, |row| row.created_millis)),
        ("time_retained", text(rows, |row| row.retained_millis.map(duration))),
    ]
}

fn consumers(rows: &[(String, SnapshotId)]) -> Columns {
    vec![
        ("consumer_id", text(rows, |(name, _)| Some(name))),
        ("next_snapshot_id", long(rows, |(_, next)| Some(next.0))),
    ]
}

/// Each snapshot of a materialized table, with each source and the snapshot of it that the rows reflect.
async fn reflections(table: &Table) -> Result<Vec<(SnapshotId, String, SnapshotId)>> {
    let states = crate::materialized::reflected_sources(table).await?;
    let of_snapshot = |id: SnapshotId| {
        let sources = states[..states.partition_point(|(since, _)| *since <= id)]
            .last()
            .into_iter()
            .flat_map(|(_, sources)| sources);
        sources.map(move |(name, reflected)| (id, name.clone(), *reflected))
    };
    Ok(table.outline().snapshot_ids().await?.into_iter().flat_map(of_snapshot).collect())
}

fn sources(rows: &[(SnapshotId, String, SnapshotId)]) -> Columns {
    vec![
        ("snapshot_id", long(rows, |(id, ..)| Some(id.0))),
        ("source", text(rows, |(_, name, _)| Some(name))),
        ("source_snapshot_id", long(rows, |(.., id)| Some(id.0))),
    ]
}
