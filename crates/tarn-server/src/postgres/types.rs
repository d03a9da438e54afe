//! Arrow's values as PostgreSQL's, in text and in binary. Nested values are JSON.

use arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, Field, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
};
use tarn_sql::cell_texts;
use tarn_table::Result;

/// PostgreSQL counts from 2000.
pub(super) const EPOCH_DAYS: i32 = 10_957;
pub(super) const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;
/// In a field's metadata, says that its text is JSON.
pub(super) const IS_JSON: &str = "json";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PgType {
    Bool,
    Bytea,
    Int2,
    Int4,
    Int8,
    Text,
    Json,
    Float4,
    Float8,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Numeric,
}

pub(super) struct TypeFacts {
    pub(super) kind: PgType,
    pub(super) oid: u32,
    pub(super) array_oid: u32,
    pub(super) name: &'static str,
    pub(super) sql_name: &'static str,
    /// -1 if it varies.
    pub(super) length: i16,
}

const fn facts(
    kind: PgType,
    oid: u32,
    array_oid: u32,
    name: &'static str,
    sql_name: &'static str,
    length: i16,
) -> TypeFacts {
    TypeFacts { kind, oid, array_oid, name, sql_name, length }
}

/// The first of each kind is the one that results have; clients also send the others.
pub(super) const TYPES: [TypeFacts; 20] = [
    facts(PgType::Bool, 16, 1000, "bool", "boolean", 1),
    facts(PgType::Bytea, 17, 1001, "bytea", "bytea", -1),
    facts(PgType::Int2, 21, 1005, "int2", "smallint", 2),
    facts(PgType::Int4, 23, 1007, "int4", "integer", 4),
    facts(PgType::Int8, 20, 1016, "int8", "bigint", 8),
    facts(PgType::Text, 25, 1009, "text", "text", -1),
    facts(PgType::Json, 114, 199, "json", "json", -1),
    facts(PgType::Float4, 700, 1021, "float4", "real", 4),
    facts(PgType::Float8, 701, 1022, "float8", "double precision", 8),
    facts(PgType::Date, 1082, 1182, "date", "date", 4),
    facts(PgType::Time, 1083, 1183, "time", "time without time zone", 8),
    facts(PgType::Timestamp, 1114, 1115, "timestamp", "timestamp without time zone", 8),
    facts(PgType::TimestampTz, 1184, 1185, "timestamptz", "timestamp with time zone", 8),
    facts(PgType::Numeric, 1700, 1231, "numeric", "numeric", -1),
    facts(PgType::Int4, 26, 1028, "oid", "oid", 4),
    facts(PgType::Text, 18, 1002, "char", "\"char\"", 1),
    facts(PgType::Text, 19, 1003, "name", "name", 64),
    facts(PgType::Text, 705, 0, "unknown", "unknown", -2),
    facts(PgType::Text, 1042, 1014, "bpchar", "character", -1),
    facts(PgType::Text, 1043, 1015, "varchar", "character varying", -1),
];

#[derive(Clone)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) kind: PgType,
    /// A decimal's precision and scale; otherwise -1.
    pub(super) modifier: i32,
    /// It is all NULL, which any type can hold.
    pub(super) is_untyped: bool,
}

impl Column {
    pub(super) fn of(field: &Field) -> Self {
        let kind =
            if field.metadata().contains_key(IS_JSON) { PgType::Json } else { PgType::of(field.data_type()) };
        let modifier = match field.data_type() {
            DataType::Decimal128(precision, scale @ 0..) => {
                (i32::from(*precision) << 16 | i32::from(*scale)) + 4
            }
            _ => -1,
        };
        Self { name: field.name().clone(), kind, modifier, is_untyped: field.data_type().is_null() }
    }
}

type Cells = Vec<Option<Vec<u8>>>;

fn exactly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
        .map_err(tarn_table::Error::invalid)
}

fn each<T: ArrowPrimitiveType, const N: usize>(
    array: &ArrayRef,
    bytes: impl Fn(T::Native) -> [u8; N],
) -> Result<Cells> {
    let array = if T::DATA_TYPE.is_temporal() && array.as_primitive_opt::<T>().is_some() {
        array.clone()
    } else {
        exactly(array, &T::DATA_TYPE)?
    };
    Ok(array.as_primitive::<T>().iter().map(|value| value.map(|value| bytes(value).to_vec())).collect())
}

impl PgType {
    fn of(arrow: &DataType) -> Self {
        match arrow {
            DataType::Boolean => Self::Bool,
            DataType::Int8 | DataType::Int16 | DataType::UInt8 => Self::Int2,
            DataType::Int32 | DataType::UInt16 => Self::Int4,
            // DataFusion gives row numbers as unsigned, and clients expect a bigint.
            DataType::Int64 | DataType::UInt32 | DataType::UInt64 => Self::Int8,
            DataType::Float16 | DataType::Float32 => Self::Float4,
            DataType::Float64 => Self::Float8,
            decimal if decimal.is_numeric() => Self::Numeric,
            DataType::Binary
            | DataType::LargeBinary
            | DataType::BinaryView
            | DataType::FixedSizeBinary(_) => Self::Bytea,
            DataType::Date32 => Self::Date,
            DataType::Time32(_) | DataType::Time64(_) => Self::Time,
            DataType::Timestamp(_, None) => Self::Timestamp,
            DataType::Timestamp(_, Some(_)) => Self::TimestampTz,
            DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => Self::Json,
            DataType::Dictionary(_, values) => Self::of(values),
            _ => Self::Text,
        }
    }

    pub(super) fn facts(self) -> &'static TypeFacts {
        TYPES.iter().find(|facts| facts.kind == self).expect("every kind is listed")
    }

    pub(super) fn oid(self) -> u32 {
        self.facts().oid
    }

    pub(super) fn length(self) -> i16 {
        self.facts().length
    }

    /// Whether `other` holds every value of this type.
    pub(super) fn fits_in(self, other: Self) -> bool {
        use PgType::*;
        self == other
            || other == Text
            || matches!((self, other), (Int2, Int4) | (Int2 | Int4, Int8) | (Int2 | Int4 | Int8, Numeric))
    }

    pub(super) fn encode(self, array: &ArrayRef, is_binary: bool) -> Result<Cells> {
        // PostgreSQL's times end at microseconds.
        let array = &match array.data_type() {
            DataType::Timestamp(_, zone) => {
                exactly(array, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?
            }
            DataType::Time32(_) | DataType::Time64(_) => {
                exactly(array, &DataType::Time64(TimeUnit::Microsecond))?
            }
            _ => array.clone(),
        };
        let texts = |convert: fn(String) -> Vec<u8>| {
            Ok(cell_texts(array)?.into_iter().map(|text| text.map(convert)).collect())
        };
        match (self, is_binary) {
            (Self::Bool, false) => texts(|text| text.as_bytes()[..1].to_vec()),
            (Self::Bytea, false) => texts(|hex| format!("\\x{hex}").into()),
            (_, false) | (Self::Text | Self::Json, true) => texts(String::into_bytes),
            (Self::Bool, true) => texts(|text| vec![u8::from(text == "true")]),
            (Self::Numeric, true) => texts(|text| numeric(&text)),
            (Self::Bytea, true) => Ok(exactly(array, &DataType::BinaryView)?
                .as_binary_view()
                .iter()
                .map(|value| value.map(Into::into))
                .collect()),
            (Self::Int2, true) => each::<Int16Type, 2>(array, i16::to_be_bytes),
            (Self::Int4, true) => each::<Int32Type, 4>(array, i32::to_be_bytes),
            (Self::Int8, true) => each::<Int64Type, 8>(array, i64::to_be_bytes),
            (Self::Float4, true) => each::<Float32Type, 4>(array, f32::to_be_bytes),
            (Self::Float8, true) => each::<Float64Type, 8>(array, f64::to_be_bytes),
            (Self::Date, true) => {
                each::<Date32Type, 4>(array, |days| days.saturating_sub(EPOCH_DAYS).to_be_bytes())
            }
            (Self::Time, true) => each::<Time64MicrosecondType, 8>(array, i64::to_be_bytes),
            (Self::Timestamp | Self::TimestampTz, true) => {
                each::<TimestampMicrosecondType, 8>(array, |micros| {
                    micros.saturating_sub(EPOCH_MICROS).to_be_bytes()
                })
            }
        }
    }
}

/// The count of digits in base 10,000, the first one's power, the sign and the scale; then the digits.
fn numeric(text: &str) -> Vec<u8> {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (before, after) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let value = |digits: &[u8]| digits.iter().fold(0, |value, digit| value * 10 + i16::from(digit & 0xf));
    let digits: Vec<i16> = padded.as_bytes().chunks(4).map(value).collect();
    let first = digits.iter().position(|digit| *digit != 0);
    let kept = first
        .zip(digits.iter().rposition(|digit| *digit != 0))
        .map_or(&[][..], |(first, last)| &digits[first..=last]);
    let power = first.map_or(0, |first| (before / 4) as i16 - 1 - first as i16);
    let header =
        [kept.len() as i16, power, if text.starts_with('-') { 0x4000 } else { 0 }, fraction.len() as i16];
    header.iter().chain(kept).flat_map(|part| part.to_be_bytes()).collect()
}
