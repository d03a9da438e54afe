//! Reads the rows of another engine's file, for a table that cannot take it as it is.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchReader, StringArray, new_null_array};
use arrow::datatypes::{DataType as Arrow, TimeUnit};
use orc_rust::ArrowReaderBuilder;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::{ParquetMetaDataOptions, ParquetMetaDataReader};
use parquet::schema::types::SchemaDescriptor;
use tarn_format::{Field, TableSchema, TypeKind};

use super::{ForeignFile, guarded};
use crate::file::{int96, orc};
use crate::values::{evolve, with_leaves};
use crate::{Error, Result, arrow_field, arrow_type, paimon_type, same_name};

const BATCH_ROWS: usize = 8192;

impl ForeignFile {
    /// Gives `take` each batch of the file's values for a table's `fields`, until it returns false. They have the file's
    /// own types, and are NULL where it lacks a column. It blocks.
    pub fn read(&self, fields: &[Field], mut take: impl FnMut(RecordBatch) -> bool) -> Result<()> {
        let sources = fields.iter().enumerate().map(|(position, field)| self.source(position, field));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let file = File::open(&self.path).map_err(|cause| Error::io("read it", cause))?;
        let (mut reader, mut rows) = (guarded(|| self.reader(file))?, 0);
        while let Some(batch) = guarded(|| Ok(reader.next().transpose()?))? {
            let column = |(field, source): (&Field, &Option<(usize, TypeKind)>)| {
                let values = match source {
                    Some((position, kind)) => {
                        self.unpadded(*position, evolve(batch.column(*position), kind, kind)?)
                    }
                    None => new_null_array(&arrow_type(&field.data_type.kind), batch.num_rows()),
                };
                Ok((field.name.clone(), values))
            };
            rows += batch.num_rows() as u64;
            if !take(RecordBatch::try_from_iter(
                fields.iter().zip(&sources).map(column).collect::<Result<Vec<_>>>()?,
            )?) {
                return Ok(());
            }
        }
        if rows != self.rows {
            return Err(Error::invalid(format!("it holds {rows} rows, and its footer says {}", self.rows))
                .with_help("the file may be damaged; get it again"));
        }
        Ok(())
    }

    /// Where the table's column at `position` is in the file, and what to read it as.
    fn source(&self, position: usize, field: &Field) -> Result<Option<(usize, TypeKind)>> {
        let found = match self.is_positional() {
            true => self.columns().enumerate().nth(position),
            false => self.columns().enumerate().find(|(_, stored)| same_name(&stored.name, &field.name)),
        };
        let Some((position, stored)) = found else { return Ok(None) };
        let mut wants_nanos = false;
        with_leaves(&arrow_field(field).into(), &mut |leaf| {
            wants_nanos |= matches!(leaf, Arrow::Timestamp(TimeUnit::Nanosecond, _));
            leaf.clone()
        });
        let refined = with_leaves(&arrow_field(stored).into(), &mut |leaf| match leaf {
            Arrow::Timestamp(_, zone) if wants_nanos => Arrow::Timestamp(TimeUnit::Nanosecond, zone.clone()),
            _ => leaf.clone(),
        });
        // Members are told apart by their ids.
        let own = Field::new(0, &stored.name, paimon_type(refined.data_type())?.nullable());
        Ok(TableSchema::first(vec![own], 0).fields.pop().map(|own| (position, own.data_type.kind)))
    }

    /// Its timestamps lose neither far dates nor fine digits.
    fn reader(&self, file: File) -> Result<Box<dyn RecordBatchReader>> {
        if self.is_orc {
            let builder = ArrowReaderBuilder::try_new(file).map_err(Error::invalid)?;
            return Ok(Box::new(orc::with_wide_times(builder).with_batch_size(BATCH_ROWS).build()));
        }
        let stored = ParquetMetaDataReader::new().parse_and_finish(&file)?;
        let schema =
            SchemaDescriptor::new(int96::disguise(&stored.file_metadata().schema_descr().root_schema_ptr())?);
        let options = ParquetMetaDataOptions::new().with_schema(Arc::new(schema));
        let footer =
            ParquetMetaDataReader::new().with_metadata_options(Some(options)).parse_and_finish(&file)?;
        let footer = ArrowReaderMetadata::try_new(
            footer.into(),
            ArrowReaderOptions::new().with_skip_arrow_metadata(true),
        )?;
        Ok(Box::new(
            ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer)
                .with_batch_size(BATCH_ROWS)
                .build()?,
        ))
    }

    /// The spaces that fill an ORC CHAR are no part of its values.
    fn unpadded(&self, position: usize, values: ArrayRef) -> ArrayRef {
        match values.as_string_view_opt().filter(|_| self.columns[position].quirk == Some(super::orc::PADDED))
        {
            Some(texts) => {
                Arc::new(StringArray::from_iter(texts.iter().map(|text| Some(text?.trim_end_matches(' ')))))
            }
            None => values,
        }
    }
}
