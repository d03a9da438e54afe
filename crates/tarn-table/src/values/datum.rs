//! Single values in and out of Arrow arrays of a table's own types.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType as Arrow, *};
use tarn_format::{Datum, RowWriter, TypeKind};

use super::arrow_type;
use crate::{Error, Result};

pub(crate) fn nanos_per_unit(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// The value in a row. It is `None` for a null, and for a type that no scalar column has.
#[inline]
pub fn datum_at(array: &dyn Array, row: usize) -> Option<Datum> {
    fn at<T: ArrowPrimitiveType>(array: &dyn Array, row: usize) -> T::Native {
        array.as_primitive::<T>().value(row)
    }
    if array.is_null(row) {
        return None;
    }
    Some(match array.data_type() {
        Arrow::Boolean => Datum::Bool(array.as_boolean().value(row)),
        Arrow::Int8 => Datum::Int(at::<Int8Type>(array, row).into()),
        Arrow::Int16 => Datum::Int(at::<Int16Type>(array, row).into()),
        Arrow::Int32 => Datum::Int(at::<Int32Type>(array, row).into()),
        Arrow::Int64 => Datum::Int(at::<Int64Type>(array, row)),
        Arrow::Date32 => Datum::Int(at::<Date32Type>(array, row).into()),
        Arrow::Time32(TimeUnit::Millisecond) => Datum::Int(at::<Time32MillisecondType>(array, row).into()),
        Arrow::Float32 => Datum::Float(at::<Float32Type>(array, row).into()),
        Arrow::Float64 => Datum::Float(at::<Float64Type>(array, row)),
        Arrow::Decimal128(..) => Datum::Decimal(at::<Decimal128Type>(array, row)),
        Arrow::Timestamp(unit, _) => {
            let count = match unit {
                TimeUnit::Second => at::<TimestampSecondType>(array, row),
                TimeUnit::Millisecond => at::<TimestampMillisecondType>(array, row),
                TimeUnit::Microsecond => at::<TimestampMicrosecondType>(array, row),
                TimeUnit::Nanosecond => at::<TimestampNanosecondType>(array, row),
            };
            Datum::Timestamp(i128::from(count) * nanos_per_unit(*unit))
        }
        Arrow::Utf8View => Datum::Bytes(array.as_string_view().value(row).into()),
        Arrow::Binary => Datum::Bytes(array.as_binary::<i32>().value(row).into()),
        _ => return None,
    })
}

/// An array of a column's type holding `value` in every row.
pub(crate) fn repeat_datum(value: &Datum, kind: &TypeKind, rows: usize) -> Result<ArrayRef> {
    let target = arrow_type(kind);
    let mismatch = || Error::invalid(format!("{value:?} is not a value of type {kind}"));
    let integers = |n: i64| {
        let wide = Int64Array::from_value(n, rows);
        let strict = arrow::compute::CastOptions { safe: false, ..Default::default() };
        let through =
            if matches!(target, Arrow::Date32 | Arrow::Time32(_)) { &Arrow::Int32 } else { &target };
        let narrowed = arrow::compute::cast_with_options(&wide, through, &strict).map_err(|_| mismatch())?;
        Ok(arrow::compute::cast(&narrowed, &target)?)
    };
    match (value, &target) {
        (Datum::Bool(flag), Arrow::Boolean) => Ok(Arc::new(BooleanArray::from(vec![*flag; rows]))),
        (
            Datum::Int(n),
            Arrow::Int8 | Arrow::Int16 | Arrow::Int32 | Arrow::Int64 | Arrow::Date32 | Arrow::Time32(_),
        ) => integers(*n),
        (Datum::Float(x), Arrow::Float32) => Ok(Arc::new(Float32Array::from_value(*x as f32, rows))),
        (Datum::Float(x), Arrow::Float64) => Ok(Arc::new(Float64Array::from_value(*x, rows))),
        (Datum::Decimal(n), Arrow::Decimal128(..)) => {
            Ok(Arc::new(Decimal128Array::from_value(*n, rows).with_data_type(target)))
        }
        (Datum::Timestamp(nanos), Arrow::Timestamp(unit, _)) if nanos % nanos_per_unit(*unit) == 0 => {
            let counts = Int64Array::from_value(
                (nanos / nanos_per_unit(*unit)).try_into().map_err(|_| mismatch())?,
                rows,
            );
            Ok(make_array(counts.into_data().into_builder().data_type(target).build()?))
        }
        (Datum::Bytes(bytes), Arrow::Binary) => {
            Ok(Arc::new(BinaryArray::from_iter_values(std::iter::repeat_n(bytes, rows))))
        }
        (Datum::Bytes(bytes), Arrow::Utf8View) => {
            let text = str::from_utf8(bytes).map_err(|_| mismatch())?;
            Ok(Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(text, rows))))
        }
        _ => Err(mismatch()),
    }
}

/// One row holding the type's zero or empty value.
pub(crate) fn zero_value(of: &Arrow) -> Result<ArrayRef> {
    if let Arrow::Struct(fields) = of {
        let members = fields.iter().map(|field| zero_value(field.data_type())).collect::<Result<_>>()?;
        return Ok(Arc::new(StructArray::try_new(fields.clone(), members, None)?));
    }
    Ok(make_array(ArrayData::new_null(of, 1).into_builder().nulls(None).build()?))
}

/// Encodes some columns of a row as a binary row, for hashing or for a manifest.
pub(crate) struct RowEncoder<'a> {
    /// `None` is a column of nulls.
    columns: Vec<(Option<&'a dyn Array>, &'a TypeKind)>,
    writer: RowWriter,
}

impl<'a> RowEncoder<'a> {
    pub(crate) fn new(columns: Vec<(Option<&'a dyn Array>, &'a TypeKind)>) -> Self {
        Self { writer: RowWriter::new(columns.len()), columns }
    }

    pub(crate) fn encode(&mut self, row: usize) -> &RowWriter {
        self.writer.reset();
        for (field, (array, kind)) in self.columns.iter().enumerate() {
            match array.and_then(|array| array.as_string_view_opt()) {
                Some(text) if text.is_valid(row) => self.writer.put_bytes(field, text.value(row).as_bytes()),
                _ => self.writer.put(field, array.and_then(|array| datum_at(array, row)).as_ref(), kind),
            }
        }
        &self.writer
    }
}

/// Nanoseconds since 1970, of any date.
pub(crate) const WIDE_NANOS: Arrow = Arrow::Decimal128(38, 9);

/// An array of the timestamp type `target`, without the digits that its unit lacks.
pub(crate) fn times_from_nanos(
    nanos: impl Iterator<Item = Option<i128>>,
    target: &Arrow,
) -> Result<ArrayRef> {
    let Arrow::Timestamp(unit, _) = target else { unreachable!("only timestamps are read as nanoseconds") };
    let count = |nanos: i128| {
        i64::try_from(nanos.div_euclid(nanos_per_unit(*unit))).map_err(|_| {
            Error::unsupported("a timestamp with more than six digits lies outside the years 1677 to 2262")
                .with_help("store such dates as TIMESTAMP(6)")
        })
    };
    let counts: Int64Array = nanos.map(|nanos| nanos.map(count).transpose()).collect::<Result<_>>()?;
    Ok(make_array(counts.into_data().into_builder().data_type(target.clone()).build()?))
}
