//! INT96, in which Paimon stores timestamps finer than microseconds.
//!
//! The `parquet` crate cannot write it from Arrow, and wraps far dates around when reading it. Its
//! pages are byte for byte those of a 12-byte fixed-length column, so we show the crate that instead.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType as Arrow, FieldRef, TimeUnit, TimestampNanosecondType};
use parquet::basic::Type as Physical;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::{ColumnDescPtr, Type, TypePtr};

use crate::Result;
use crate::values::times_from_nanos;

const JULIAN_DAY_OF_1970: i64 = 2_440_588;
const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// The same schema, with each INT96 as 12 bytes.
pub(super) fn disguise(node: &TypePtr) -> Result<TypePtr> {
    let info = node.get_basic_info();
    Ok(match node.as_ref() {
        Type::PrimitiveType { physical_type: Physical::INT96, .. } => Arc::new(
            Type::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY)
                .with_length(12)
                .with_repetition(info.repetition())
                .build()?,
        ),
        Type::PrimitiveType { .. } => node.clone(),
        Type::GroupType { fields, .. } => Arc::new(Type::GroupType {
            basic_info: info.clone(),
            fields: fields.iter().map(disguise).collect::<Result<_>>()?,
        }),
    })
}

/// Relabels a chunk written in disguise. Its statistics go, since bytes sort differently from times.
pub(super) fn reveal(chunk: &mut ColumnCloseResult, column: ColumnDescPtr) -> Result<()> {
    let written = &chunk.metadata;
    chunk.metadata = ColumnChunkMetaData::builder(column)
        .set_encodings_mask(*written.encodings_mask())
        .set_compression_codec(written.compression_codec())
        .set_num_values(written.num_values())
        .set_total_compressed_size(written.compressed_size())
        .set_total_uncompressed_size(written.uncompressed_size())
        .set_data_page_offset(written.data_page_offset())
        .set_dictionary_page_offset(written.dictionary_page_offset())
        .build()?;
    (chunk.column_index, chunk.bloom_filter) = (None, None);
    Ok(())
}

/// The array with its nanosecond timestamps, at any depth, as INT96 bytes.
pub(super) fn encode(array: &ArrayRef) -> Result<ArrayRef> {
    let retyped = |field: &FieldRef, values: &ArrayRef| {
        Arc::new(field.as_ref().clone().with_data_type(values.data_type().clone()))
    };
    Ok(match array.data_type() {
        Arrow::Timestamp(TimeUnit::Nanosecond, _) => {
            let mut bytes = Vec::with_capacity(12 * array.len());
            for nanos in array.as_primitive::<TimestampNanosecondType>().values() {
                bytes.extend(nanos.rem_euclid(NANOS_PER_DAY).to_le_bytes());
                bytes.extend(((nanos.div_euclid(NANOS_PER_DAY) + JULIAN_DAY_OF_1970) as i32).to_le_bytes());
            }
            Arc::new(FixedSizeBinaryArray::try_new(12, bytes.into(), array.nulls().cloned())?)
        }
        Arrow::List(field) => {
            let (list, values) = (array.as_list::<i32>(), encode(array.as_list::<i32>().values())?);
            Arc::new(ListArray::try_new(
                retyped(field, &values),
                list.offsets().clone(),
                values,
                list.nulls().cloned(),
            )?)
        }
        Arrow::Map(field, sorted) => {
            let map = array.as_map();
            let entries = encode(&(Arc::new(map.entries().clone()) as ArrayRef))?;
            Arc::new(MapArray::try_new(
                retyped(field, &entries),
                map.offsets().clone(),
                entries.as_struct().clone(),
                map.nulls().cloned(),
                *sorted,
            )?)
        }
        Arrow::Struct(fields) => {
            let members = array.as_struct().columns().iter().map(encode).collect::<Result<Vec<_>>>()?;
            let fields = fields.iter().zip(&members).map(|(field, values)| retyped(field, values)).collect();
            Arc::new(StructArray::try_new(fields, members, array.nulls().cloned())?)
        }
        _ => array.clone(),
    })
}

pub(crate) fn decode_int96(array: &FixedSizeBinaryArray, target: &Arrow) -> Result<ArrayRef> {
    let nanos = |bytes: &[u8]| {
        let (nanos, day) =
            (i64::from_le_bytes(*bytes.first_chunk()?), i32::from_le_bytes(*bytes.last_chunk()?));
        Some(
            (i128::from(day) - i128::from(JULIAN_DAY_OF_1970)) * i128::from(NANOS_PER_DAY)
                + i128::from(nanos),
        )
    };
    // Spark's count of microseconds wraps around for the farthest years, both when it writes and when it reads.
    let unwrapped = |nanos: i128| i128::from(nanos.div_euclid(1000) as i64) * 1000 + nanos.rem_euclid(1000);
    times_from_nanos(array.iter().map(|bytes| nanos(bytes?).map(unwrapped)), target)
}
