//! A result as one Parquet file.

use std::io::Write;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::properties::WriterProperties;
use tarn_table::{Error, ErrorKind, Result};

use crate::query::rename;

pub(super) struct ParquetWriter<W: Write + Send> {
    writer: ArrowWriter<W>,
    schema: SchemaRef,
}

fn failure(cause: ParquetError) -> Error {
    Error::new(ErrorKind::Storage, format!("cannot write Parquet: {cause}"))
}

impl<W: Write + Send> ParquetWriter<W> {
    pub(super) fn new(out: W, schema: SchemaRef) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_max_row_group_bytes(Some(32 << 20));
        // Arrow's own schema would make other readers take our string views too.
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        Ok(Self {
            writer: ArrowWriter::try_new_with_options(out, schema.clone(), options).map_err(failure)?,
            schema,
        })
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.writer.write(&rename(batch, &self.schema)?).map_err(failure)
    }

    pub(super) fn finish(self) -> Result<()> {
        self.writer.into_inner().map_err(failure)?.flush().map_err(super::failure)
    }
}
