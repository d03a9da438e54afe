//! Live data files and manifests, described for people.

use arrow::util::display::array_value_to_string;
use tarn_format::{BinaryRow, Datum, FileSource, TypeKind};

use super::BucketId;
use crate::scan::file_bounds;
use crate::values::repeat_datum;
use crate::{Predicate, Result, Table};

/// One live data file, with its keys and statistics as text.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FileSummary {
    pub partition: String,
    /// Below the table's folder.
    pub partition_folder: String,
    pub bucket: i32,
    /// The number of buckets in the partition; -1 without fixed buckets.
    pub total_buckets: i32,
    pub path: String,
    pub schema_id: i64,
    pub level: i32,
    pub rows: u64,
    pub bytes: u64,
    pub min_key: Option<String>,
    pub max_key: Option<String>,
    pub null_counts: String,
    pub min_values: String,
    pub max_values: String,
    pub min_sequence: i64,
    pub max_sequence: i64,
    pub creation_millis: Option<i64>,
    pub delete_rows: Option<u64>,
    /// `APPEND` or `COMPACT`.
    pub source: Option<&'static str>,
    pub first_row_id: Option<i64>,
}

/// One partition's live files. A table without partitions has one, whose folder is empty.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PartitionSummary {
    /// Below the table's folder.
    pub folder: String,
    /// Matches this partition alone.
    pub filter: Predicate,
    pub total_buckets: i32,
    pub files: u64,
    /// As stored, before merging.
    pub rows: u64,
    pub bytes: u64,
    pub last_creation_millis: Option<i64>,
}

/// One manifest of the newest snapshot.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ManifestSummary {
    pub name: String,
    pub bytes: u64,
    pub added_files: u64,
    pub deleted_files: u64,
    pub schema_id: i64,
    pub min_partition: String,
    pub max_partition: String,
}

fn text(value: Option<&Datum>, kind: &TypeKind) -> String {
    let array = value.and_then(|value| repeat_datum(value, kind, 1).ok());
    array.and_then(|array| array_value_to_string(&array, 0).ok()).unwrap_or_else(|| "null".into())
}

impl Table {
    fn row_text(&self, row: &BinaryRow, columns: &[usize]) -> Result<String> {
        let values = columns.iter().zip(self.layout.decode(row, columns)?);
        Ok(values
            .map(|(column, value)| text(value.as_ref(), self.layout.kind(*column)))
            .collect::<Vec<_>>()
            .join(", "))
    }

    pub(crate) fn partition_text(&self, partition: &BinaryRow) -> Result<String> {
        Ok(format!("{{{}}}", self.row_text(partition, &self.layout.partition)?))
    }

    pub async fn manifest_files(&self) -> Result<Vec<ManifestSummary>> {
        let manifests =
            self.with_latest(|snapshot| async move { self.manifests(snapshot.as_ref()).await }).await?;
        let summary = |manifest: tarn_format::ManifestFile| {
            Ok(ManifestSummary {
                min_partition: self.partition_text(&manifest.partition_stats.min)?,
                max_partition: self.partition_text(&manifest.partition_stats.max)?,
                name: manifest.name,
                bytes: manifest.size,
                added_files: manifest.added_files,
                deleted_files: manifest.deleted_files,
                schema_id: manifest.schema_id.0,
            })
        };
        manifests.into_iter().map(summary).collect()
    }

    /// The partitions of the newest snapshot, sorted by folder.
    pub async fn partitions(&self) -> Result<Vec<PartitionSummary>> {
        let live = self
            .with_latest(|snapshot| async move { self.live_files(snapshot.as_ref(), None, |_| true).await })
            .await?;
        let (entries, columns) = (Vec::from_iter(live.into_values().flatten()), &self.layout.partition);
        let mut partitions = Vec::new();
        for entries in entries.chunk_by(|a, b| a.partition == b.partition) {
            let files = || entries.iter().map(|entry| &entry.file);
            partitions.push(PartitionSummary {
                folder: self.partition_folder(&entries[0].partition)?.trim_end_matches('/').into(),
                filter: Predicate::row_is(columns, self.layout.decode(&entries[0].partition, columns)?),
                total_buckets: entries[0].total_buckets,
                files: entries.len() as u64,
                rows: files().map(|file| file.row_count).sum(),
                bytes: files().map(|file| file.size).sum(),
                last_creation_millis: files().filter_map(|file| file.creation_millis).max(),
            });
        }
        partitions.sort_by(|a, b| a.folder.cmp(&b.folder));
        Ok(partitions)
    }

    /// The data files of the newest snapshot.
    pub async fn files(&self) -> Result<Vec<FileSummary>> {
        self.files_where(&|_, _, _| true).await
    }

    /// As [`Table::files`], describing only those of a wanted partition, bucket and level.
    pub async fn files_where(
        &self,
        wanted: &(dyn Fn(&str, i32, i32) -> bool + Sync),
    ) -> Result<Vec<FileSummary>> {
        let mut live = self
            .with_latest(|snapshot| async move { self.live_files(snapshot.as_ref(), None, |_| true).await })
            .await?;
        for (id, entries) in &mut live {
            let partition = self.partition_text(&id.partition)?;
            entries.retain(|entry| wanted(&partition, id.bucket, entry.file.level));
        }
        let layout = &self.layout;
        let key = |key: &BinaryRow| {
            layout
                .has_key()
                .then(|| self.row_text(key, &layout.key).map(|key| format!("[{key}]")))
                .transpose()
        };
        let mut summaries = Vec::new();
        for entry in live.into_values().flatten() {
            let file = &entry.file;
            let written_with = self.schema_of(file.schema_id).await?;
            let bounds: Vec<_> =
                (0..layout.width()).map(|column| file_bounds(layout, &written_with, file, column)).collect();
            let per_column = |value: &dyn Fn(usize) -> String| {
                let pairs: Vec<_> = (0..layout.width())
                    .map(|column| format!("{}={}", layout.name(column), value(column)))
                    .collect();
                format!("{{{}}}", pairs.join(", "))
            };
            summaries.push(FileSummary {
                partition: self.partition_text(&entry.partition)?,
                partition_folder: self.partition_folder(&entry.partition)?.trim_end_matches('/').into(),
                bucket: entry.bucket,
                total_buckets: entry.total_buckets,
                path: match &file.external_path {
                    Some(path) => path.clone(),
                    None => format!(
                        "{}/{}",
                        self.storage.origin,
                        self.bucket_path(&BucketId::of(&entry), &file.name)?
                    ),
                },
                schema_id: file.schema_id.0,
                level: file.level,
                rows: file.row_count,
                bytes: file.size,
                min_key: key(&file.min_key)?,
                max_key: key(&file.max_key)?,
                null_counts: per_column(&|column| {
                    bounds[column].nulls.map_or("null".into(), |nulls| nulls.to_string())
                }),
                min_values: per_column(&|column| text(bounds[column].min.as_ref(), layout.kind(column))),
                max_values: per_column(&|column| text(bounds[column].max.as_ref(), layout.kind(column))),
                min_sequence: file.min_sequence,
                max_sequence: file.max_sequence,
                creation_millis: file.creation_millis,
                delete_rows: file.delete_row_count,
                first_row_id: file.first_row_id,
                source: file
                    .source
                    .map(|source| if source == FileSource::Append { "APPEND" } else { "COMPACT" }),
            });
        }
        Ok(summaries)
    }
}
