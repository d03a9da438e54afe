//! Encodes one Parquet data file in memory, with a row group's columns in parallel.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int8Array, Int64Array, new_empty_array};
use arrow::datatypes::{Field as ArrowField, Float32Type, Float64Type, Schema};
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::basic::Type as Physical;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, SchemaDescriptor};
use rayon::prelude::*;
use tarn_format::{BinaryRow, DataFile, Field, Stats};

use super::stats::{chunk_bounds, manifest_stats, union};
use super::{int96, parquet_schema};
use crate::Result;
use crate::definition::{Layout, StatsMode};
use crate::merge::{Chunk, Sequence};
use crate::scan::Bounds;
use crate::values::arrow_type;

/// Key statistics keep more of their text, as Java's do.
const KEY_STATS: StatsMode = StatsMode::Truncate(128);
/// In a smaller row group, dictionaries and page statistics cost more than they save.
const FEW_ROWS: usize = 256;

pub(super) struct FileEncoder {
    layout: Arc<Layout>,
    fields: Vec<Field>,
    /// The fields as the column writers see them: with INT96 disguised.
    arrow: Vec<ArrowField>,
    /// The field that each Parquet leaf column belongs to.
    leaf_owners: Vec<usize>,
    writer: SerializedFileWriter<Vec<u8>>,
    factory: ArrowRowGroupWriterFactory,
    row_groups: usize,
    bounds: Vec<Bounds>,
    /// Complete but for the name, size and statistics.
    file: DataFile,
}

impl FileEncoder {
    /// Encodings are chosen from `sample`, the first row group.
    pub(super) fn new(layout: Arc<Layout>, sample: &[Chunk]) -> Result<Self> {
        let fields = parquet_schema::file_fields(&layout);
        let message = parquet_schema::message(&fields)?;
        let rows: usize = sample.iter().map(|chunk| chunk.rows).sum();
        let mut properties = WriterProperties::builder()
            .set_created_by(concat!("tarn version ", env!("CARGO_PKG_VERSION")).into())
            .set_compression(layout.options.compression)
            .set_write_batch_size(4096)
            .set_dictionary_enabled(rows >= FEW_ROWS)
            .set_statistics_enabled(if rows >= FEW_ROWS {
                EnabledStatistics::Page
            } else {
                EnabledStatistics::Chunk
            });
        if let Some(largest) = sample.iter().max_by_key(|chunk| chunk.rows).filter(|_| rows >= FEW_ROWS) {
            let varied: Vec<bool> = (0..fields.len())
                .into_par_iter()
                .map(|field| is_varied(&file_column(&layout, largest, field), rows))
                .collect();
            for (field, _) in fields.iter().zip(varied).filter(|(_, varied)| *varied) {
                properties = properties
                    .set_column_dictionary_enabled(ColumnPath::new(vec![field.name.clone()]), false);
            }
        }
        let properties = Arc::new(properties.build());

        let as_encoded = |field: &Field| {
            let encoded = int96::encode(&new_empty_array(&arrow_type(&field.data_type.kind)))?;
            Ok(ArrowField::new(&field.name, encoded.data_type().clone(), field.data_type.nullable))
        };
        let arrow: Vec<ArrowField> = fields.iter().map(as_encoded).collect::<Result<_>>()?;
        let disguised =
            SerializedFileWriter::new(std::io::sink(), int96::disguise(&message)?, properties.clone())?;
        let leaves = SchemaDescriptor::new(message.clone());
        Ok(Self {
            leaf_owners: (0..leaves.num_columns()).map(|leaf| leaves.get_column_root_idx(leaf)).collect(),
            factory: ArrowRowGroupWriterFactory::new(&disguised, Arc::new(Schema::new(arrow.clone()))),
            writer: SerializedFileWriter::new(Vec::new(), message, properties)?,
            row_groups: 0,
            bounds: vec![Bounds { nulls: Some(0), rows: Some(0), ..Bounds::default() }; fields.len()],
            file: blank_file(&layout),
            layout,
            fields,
            arrow,
        })
    }

    pub(super) fn size(&self) -> usize {
        self.writer.bytes_written()
    }

    /// `chunks` are in key order, and none is empty.
    pub(super) fn write_row_group(&mut self, chunks: &[Chunk]) -> Result<()> {
        let mut writers: Vec<Vec<ArrowColumnWriter>> = self.fields.iter().map(|_| Vec::new()).collect();
        for (writer, owner) in
            self.factory.create_column_writers(self.row_groups)?.into_iter().zip(&self.leaf_owners)
        {
            writers[*owner].push(writer);
        }
        let (layout, fields, arrow) = (&self.layout, &self.fields, &self.arrow);
        let encoded = writers.into_par_iter().enumerate().map(|(field, writers)| {
            let arrays: Vec<_> = chunks.iter().map(|chunk| file_column(layout, chunk, field)).collect();
            encode_column(&fields[field], &arrow[field], &arrays, writers)
        });
        let encoded: Vec<_> = encoded.collect::<Result<_>>()?;

        let columns = self.writer.schema_descr().columns().to_vec();
        let mut columns = columns.into_iter();
        let mut row_group = self.writer.next_row_group()?;
        for ((leaves, bounds), total) in encoded.into_iter().zip(&mut self.bounds) {
            *total = union(std::mem::take(total), bounds);
            for (mut leaf, column) in leaves.into_iter().zip(&mut columns) {
                if column.physical_type() == Physical::INT96 {
                    int96::reveal(leaf.close_mut(), column)?;
                }
                leaf.append_to_row_group(&mut row_group)?;
            }
        }
        row_group.close()?;
        self.row_groups += 1;
        chunks.iter().for_each(|chunk| self.describe(chunk));
        Ok(())
    }

    fn describe(&mut self, chunk: &Chunk) {
        let file = &mut self.file;
        if self.layout.has_key() {
            let numbers = match &chunk.sequence {
                Sequence::Same(number) => std::slice::from_ref(number),
                Sequence::PerRow(numbers) => &numbers[..],
            };
            if file.row_count == 0 {
                (file.min_key, file.min_sequence, file.max_sequence) =
                    (chunk.key(&self.layout, 0), numbers[0], numbers[0]);
            }
            file.max_key = chunk.key(&self.layout, chunk.rows - 1);
            file.min_sequence = numbers.iter().copied().fold(file.min_sequence, i64::min);
            file.max_sequence = numbers.iter().copied().fold(file.max_sequence, i64::max);
            *file.delete_row_count.get_or_insert(0) += chunk.retractions().count_set_bits() as u64;
        }
        file.row_count += chunk.rows as u64;
    }

    /// The bytes, and their manifest entry without a name.
    pub(super) fn finish(self) -> Result<(Vec<u8>, DataFile)> {
        let layout = &self.layout;
        let values = &self.bounds[self.fields.len() - layout.width()..];
        let bytes = self.writer.into_inner()?;
        let file = DataFile {
            size: bytes.len() as u64,
            key_stats: manifest_stats(
                layout.key.iter().map(|column| (&values[*column], layout.kind(*column), KEY_STATS)),
            ),
            value_stats: manifest_stats(
                (0..layout.width())
                    .map(|column| (&values[column], layout.kind(column), layout.stats_modes[column])),
            ),
            ..self.file
        };
        Ok((bytes, file))
    }
}

fn blank_file(layout: &Layout) -> DataFile {
    DataFile {
        name: String::new(),
        size: 0,
        row_count: 0,
        min_key: BinaryRow::empty(),
        max_key: BinaryRow::empty(),
        key_stats: Stats::empty(),
        value_stats: Stats::empty(),
        min_sequence: 0,
        max_sequence: 0,
        schema_id: layout.schema.id,
        level: 0,
        extra_files: Vec::new(),
        creation_millis: None,
        delete_row_count: Some(0),
        embedded_index: None,
        source: None,
        value_stats_columns: None,
        external_path: None,
        first_row_id: None,
        write_columns: None,
    }
}

/// The values of the file's `field`th column.
fn file_column(layout: &Layout, chunk: &Chunk, field: usize) -> ArrayRef {
    match (field.checked_sub(layout.key.len()), &chunk.sequence) {
        _ if !layout.has_key() => chunk.array(layout, field),
        (None, _) => chunk.array(layout, layout.key[field]),
        (Some(0), Sequence::Same(number)) => Arc::new(Int64Array::from_value(*number, chunk.rows)),
        (Some(0), Sequence::PerRow(numbers)) => Arc::new(Int64Array::new(numbers.clone(), None)),
        (Some(1), _) => {
            Arc::new(Int8Array::from_iter_values((0..chunk.rows).map(|row| chunk.kind(row) as i8)))
        }
        (Some(after_keys), _) => chunk.array(layout, after_keys - 2),
    }
}

fn encode_column(
    field: &Field,
    arrow: &ArrowField,
    arrays: &[ArrayRef],
    mut writers: Vec<ArrowColumnWriter>,
) -> Result<(Vec<ArrowColumnChunk>, Bounds)> {
    for array in arrays {
        if !field.data_type.nullable && array.null_count() > 0 {
            return Err(crate::Error::invalid(format!(
                "column {} is NOT NULL, but a merged row has no value for it",
                field.name
            )));
        }
        for (writer, leaf) in writers.iter_mut().zip(compute_leaves(arrow, &int96::encode(array)?)?) {
            writer.write(&leaf)?;
        }
    }
    let leaves =
        writers.into_iter().map(ArrowColumnWriter::close).collect::<parquet::errors::Result<Vec<_>>>()?;
    // Parquet leaves NaN out of its bounds, while Java's filters take it for the greatest value.
    let unbounded = field.data_type.kind.is_nested() || arrays.iter().any(has_nan);
    let bounds = if unbounded {
        Bounds::default()
    } else {
        chunk_bounds(&leaves[0].close().metadata, &field.data_type.kind)
    };
    let count = |of: fn(&ArrayRef) -> usize| Some(arrays.iter().map(of).sum::<usize>() as u64);
    Ok((
        leaves,
        Bounds { nulls: count(|array| array.null_count()), rows: count(|array| array.len()), ..bounds },
    ))
}

fn has_nan(array: &ArrayRef) -> bool {
    array.as_primitive_opt::<Float64Type>().is_some_and(|doubles| doubles.values().iter().any(|x| x.is_nan()))
        || array
            .as_primitive_opt::<Float32Type>()
            .is_some_and(|floats| floats.values().iter().any(|x| x.is_nan()))
}

/// Whether a column of `rows` values like these has too many distinct ones for a dictionary to pay.
fn is_varied(array: &ArrayRef, rows: usize) -> bool {
    let data = array.to_data();
    let fingerprint = |row: usize| {
        let bytes = match (array.as_string_view_opt(), array.data_type().primitive_width()) {
            (Some(text), _) => text.value(row).as_bytes(),
            (None, Some(width)) => &data.buffers()[0][(data.offset() + row) * width..][..width],
            (None, None) => &[],
        };
        let mut hasher = DefaultHasher::new();
        bytes.hash(&mut hasher);
        hasher.finish()
    };
    let sampled = (0..array.len()).step_by(array.len() / 512 + 1).filter(|row| array.is_valid(*row));
    let mut prints: Vec<u64> = sampled.map(fingerprint).collect();
    let drawn = prints.len();
    prints.sort_unstable();
    prints.dedup();
    // n draws from k values repeat about n²/2k times.
    let distinct = prints.len().max(drawn * prints.len() / (2 * (drawn - prints.len()) + 1));
    distinct > rows / 8
}
