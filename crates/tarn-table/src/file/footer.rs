//! A Parquet file's footer, fetched once and cached.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, FieldRef, Schema};
use bytes::Bytes;
use object_store::path::Path;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as Physical;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
};
use parquet::schema::types::SchemaDescriptor;

use super::int96;
use super::reader::decode_guarded;
use crate::{Error, Result, Table};

/// One request of this size gets most footers, and all of a small file.
const TAIL_BYTES: u64 = 128 << 10;

pub(super) struct Footer {
    pub(super) path: Path,
    pub(super) metadata: ArrowReaderMetadata,
    size: u64,
    whole_file: Option<Bytes>,
}

impl Footer {
    pub(super) async fn load(table: &Table, path: Path, size: u64) -> Result<Arc<Self>> {
        if let Some(footer) = table.runtime.cache.get(&path) {
            return Ok(footer);
        }
        let mut wanted = TAIL_BYTES.min(size);
        loop {
            let tail = table
                .storage
                .read_ranges(&path, std::slice::from_ref(&(size - wanted..size)))
                .await?
                .remove(0);
            let whole_file = (size <= TAIL_BYTES).then(|| tail.clone());
            match decode_guarded(table, &path, move || decode(&tail, size)).await? {
                Ok(metadata) => {
                    let bytes = metadata.metadata().memory_size() + whole_file.as_ref().map_or(0, Bytes::len);
                    return Ok(table.runtime.cache.put(
                        path.clone(),
                        Self { path, metadata, size, whole_file },
                        bytes,
                    ));
                }
                Err(needed) if needed > wanted && needed <= size => wanted = needed,
                Err(_) => {
                    return Err(Error::corrupt(format!("/{path}"), "its footer is longer than the file"));
                }
            }
        }
    }

    pub(super) async fn fetch(&self, table: &Table, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > self.size) {
            return Err(Error::corrupt(format!("/{}", self.path), "its footer points past its end"));
        }
        match &self.whole_file {
            Some(bytes) => {
                Ok(ranges.iter().map(|range| bytes.slice(range.start as usize..range.end as usize)).collect())
            }
            None => table.storage.read_ranges(&self.path, ranges).await,
        }
    }
}

/// The metadata, or else how many of the file's last bytes it takes.
fn decode(tail: &Bytes, size: u64) -> Result<std::result::Result<ArrowReaderMetadata, u64>> {
    let parse = |options| -> parquet::errors::Result<ParquetMetaData> {
        let mut reader = ParquetMetaDataReader::new()
            .with_offset_index_policy(PageIndexPolicy::Optional)
            .with_metadata_options(options);
        reader.try_parse_sized(tail, size)?;
        reader.finish()
    };
    let mut metadata = match parse(None) {
        Err(ParquetError::NeedMoreData(needed)) => return Ok(Err(needed as u64)),
        other => other?,
    };
    let schema = metadata.file_metadata().schema_descr();
    if schema.columns().iter().any(|column| column.physical_type() == Physical::INT96) {
        let disguised = SchemaDescriptor::new(int96::disguise(&schema.root_schema_ptr())?);
        metadata = parse(Some(ParquetMetaDataOptions::new().with_schema(Arc::new(disguised))))?;
    }
    let inferred = parquet_to_arrow_schema(metadata.file_metadata().schema_descr(), None)?;
    let as_view = |field: &FieldRef| match field.data_type() {
        Arrow::Utf8 => Arc::new(field.as_ref().clone().with_data_type(Arrow::Utf8View)),
        _ => field.clone(),
    };
    let schema = Schema::new(inferred.fields().iter().map(as_view).collect::<Vec<_>>());
    Ok(Ok(ArrowReaderMetadata::try_new(
        Arc::new(metadata),
        ArrowReaderOptions::new().with_schema(Arc::new(schema)),
    )?))
}
