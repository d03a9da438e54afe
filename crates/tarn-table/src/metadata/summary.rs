//! Live data files described for people.

use arrow::util::display::array_value_to_string;
use tarn_format::{BinaryRow, Datum, FileSource, TypeKind};

use super::BucketId;
use crate::scan::file_bounds;
use crate::values::repeat_datum;
use crate::{Result, Table};

/// One live data file, with its keys and statistics as text.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FileSummary {
    pub partition: String,
    pub bucket: i32,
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
}

fn text(value: Option<&Datum>, kind: &TypeKind) -> String {
    let array = value.and_then(|value| repeat_datum(value, kind, 1).ok());
    array.and_then(|array| array_value_to_string(&array, 0).ok()).unwrap_or_else(|| "null".into())
}

impl Table {
    /// The data files of the newest snapshot.
    pub async fn files(&self) -> Result<Vec<FileSummary>> {
        let live = self
            .with_latest(|snapshot| async move { self.live_files(snapshot.as_ref(), None, |_| true).await })
            .await?;
        let layout = &self.layout;
        let row = |row: &BinaryRow, columns: &[usize]| -> Result<String> {
            let values = layout.decode(row, columns)?;
            Ok(columns
                .iter()
                .zip(values)
                .map(|(column, value)| text(value.as_ref(), layout.kind(*column)))
                .collect::<Vec<_>>()
                .join(", "))
        };
        let key = |key: &BinaryRow| {
            layout.has_key().then(|| row(key, &layout.key).map(|key| format!("[{key}]"))).transpose()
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
                partition: format!("{{{}}}", row(&entry.partition, &layout.partition)?),
                bucket: entry.bucket,
                path: match &file.external_path {
                    Some(path) => path.clone(),
                    None => format!("/{}", self.bucket_path(&BucketId::of(&entry), &file.name)?),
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
                source: file
                    .source
                    .map(|source| if source == FileSource::Append { "APPEND" } else { "COMPACT" }),
            });
        }
        Ok(summaries)
    }
}
