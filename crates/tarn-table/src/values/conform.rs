//! Brings an array to a column's type. A value that does not fit is an error, never a null.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{CastOptions, can_cast_types, cast, cast_with_options};
use arrow::datatypes::{DataType as Arrow, *};
use arrow::util::display::array_value_to_string;
use tarn_format::{Field, TypeKind};

use super::types::member_type;
use super::{WIDE_NANOS, arrow_type, nanos_per_unit, paimon_type, same_name, times_from_nanos};
use crate::{Error, Result};

/// Converts incoming values as SQL assignment does: decimals round to the scale, times are cut to the
/// precision, and anything else that would change is refused. [`Error::row`] gives the row.
pub fn conform(array: &ArrayRef, kind: &TypeKind) -> Result<ArrayRef> {
    convert(array, kind, &arrow_type(kind), None)
}

/// Converts a data file's column, stored as `stored`, to the column's present type.
pub(crate) fn evolve(array: &ArrayRef, stored: &TypeKind, kind: &TypeKind) -> Result<ArrayRef> {
    convert(array, kind, &arrow_type(kind), Some(stored))
}

fn convert(array: &ArrayRef, kind: &TypeKind, target: &Arrow, stored: Option<&TypeKind>) -> Result<ArrayRef> {
    if array.data_type() == target && stored == Some(kind) {
        return Ok(array.clone());
    }
    if let Some(stored) = stored.filter(|stored| !widens(stored, kind)) {
        return Err(Error::unsupported(format!("a change of type from {stored} to {kind} is not supported"))
            .with_help("compact the table with Java Paimon"));
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(target, array.len()));
    }
    // A member's row number would mislead the caller.
    let member = |values: &ArrayRef, kind: &TypeKind, stored: Option<&TypeKind>| {
        convert(values, kind, &member_type(kind), stored)
            .map_err(|error| Error::new(error.kind(), error.message()))
    };
    let malformed = |cause| Error::invalid(format!("a value does not fit {kind}: {cause}"));
    match (kind, target, array.data_type()) {
        (_, _, Arrow::Dictionary(_, values)) => convert(&cast(array, values)?, kind, target, stored),
        (_, Arrow::List(_), Arrow::LargeList(element) | Arrow::FixedSizeList(element, _)) => {
            convert(&cast(array, &Arrow::List(element.clone()))?, kind, target, stored)
        }
        (TypeKind::Array(element), Arrow::List(field), Arrow::List(_)) => {
            let list = array.as_list::<i32>();
            let stored = if let Some(TypeKind::Array(element)) = stored { Some(&element.kind) } else { None };
            let values = member(list.values(), &element.kind, stored)?;
            Ok(Arc::new(
                ListArray::try_new(field.clone(), list.offsets().clone(), values, list.nulls().cloned())
                    .map_err(malformed)?,
            ))
        }
        (_, Arrow::Map(entries, _), Arrow::Map(..)) => {
            let (map, Some((key, value)), Arrow::Struct(pair)) =
                (array.as_map(), map_kinds(kind), entries.data_type())
            else {
                unreachable!("only maps and multisets become Arrow maps")
            };
            let stored = stored.and_then(map_kinds);
            let columns = vec![
                member(map.keys(), key, stored.map(|kinds| kinds.0))?,
                member(map.values(), value, stored.map(|kinds| kinds.1))?,
            ];
            let pairs = StructArray::try_new(pair.clone(), columns, None).map_err(malformed)?;
            Ok(Arc::new(
                MapArray::try_new(entries.clone(), map.offsets().clone(), pairs, map.nulls().cloned(), false)
                    .map_err(malformed)?,
            ))
        }
        (TypeKind::Row(members), Arrow::Struct(fields), Arrow::Struct(_)) => {
            let row = array.as_struct();
            let columns =
                members.iter().zip(match_members(row, members, stored)?).map(
                    |(field, source)| match source {
                        Some((values, stored)) => member(values, &field.data_type.kind, stored),
                        None => Ok(new_null_array(&member_type(&field.data_type.kind), row.len())),
                    },
                );
            Ok(Arc::new(
                StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, row.nulls().cloned())
                    .map_err(malformed)?,
            ))
        }
        // INT96, which the Parquet reader hands over as raw bytes.
        (_, Arrow::Timestamp(..), Arrow::FixedSizeBinary(12)) if stored.is_some() => {
            crate::file::decode_int96(array.as_fixed_size_binary(), target)
        }
        (_, Arrow::Timestamp(..), &WIDE_NANOS) if stored.is_some() => {
            times_from_nanos(array.as_primitive::<Decimal128Type>().iter(), target)
        }
        // ORC stores a TIME as a plain INT.
        (_, Arrow::Time32(_), Arrow::Int32) if stored.is_some() => Ok(cast(array, target)?),
        _ if stored.is_some() => convert_scalars(array, kind, target),
        _ => cut_to_precision(convert_scalars(array, kind, target)?, kind),
    }
}

/// Whether every value stays the same. Java Paimon also allows changes that cut or reformat values.
pub(crate) fn widens(from: &TypeKind, to: &TypeKind) -> bool {
    use TypeKind::*;
    let is_integer = |kind: &TypeKind| matches!(kind, TinyInt | SmallInt | Int | BigInt);
    match (from, to, from.exact_digits().zip(to.exact_digits())) {
        (Decimal(..), to, _) if is_integer(to) => false,
        (_, _, Some((from, to))) => from.0 <= to.0 && from.1 <= to.1,
        (Char(from) | VarChar(from), VarChar(to), _) | (Binary(from) | VarBinary(from), VarBinary(to), _) => {
            from <= to
        }
        (Time(from), Time(to), _)
        | (Timestamp(from), Timestamp(to), _)
        | (TimestampLtz(from), TimestampLtz(to), _) => from <= to,
        (TinyInt | SmallInt, Float, _)
        | (TinyInt | SmallInt | Int | Float, Double, _)
        | (Date, Timestamp(_), _) => true,
        // Members are checked as they are converted.
        (Array(_), Array(_), _)
        | (Map(..), Map(..), _)
        | (Multiset(_), Multiset(_), _)
        | (Row(_), Row(_), _) => true,
        _ => from == to || is_integer(from) && *to == TypeKind::STRING,
    }
}

fn map_kinds(kind: &TypeKind) -> Option<(&TypeKind, &TypeKind)> {
    match kind {
        TypeKind::Map(key, value) => Some((&key.kind, &value.kind)),
        TypeKind::Multiset(element) => Some((&element.kind, &TypeKind::Int)),
        _ => None,
    }
}

type MemberSource<'a> = Option<(&'a ArrayRef, Option<&'a TypeKind>)>;

/// Stored members match by id. Incoming ones match by name, or by position if no name matches.
fn match_members<'a>(
    row: &'a StructArray,
    members: &[Field],
    stored: Option<&'a TypeKind>,
) -> Result<Vec<MemberSource<'a>>> {
    if let Some(TypeKind::Row(stored)) = stored {
        let by_id = |member: &Field| {
            let old = stored.iter().find(|old| old.id == member.id)?;
            Some((row.column_by_name(&old.name)?, Some(&old.data_type.kind)))
        };
        return Ok(members.iter().map(by_id).collect());
    }
    let position =
        |member: &Field| row.fields().iter().position(|field| same_name(field.name(), &member.name));
    match members.iter().filter_map(position).count() {
        0 if row.num_columns() == members.len() => {
            Ok(row.columns().iter().map(|values| Some((values, None))).collect())
        }
        matched if matched == row.num_columns() => {
            Ok(members.iter().map(|member| Some((row.column(position(member)?), None))).collect())
        }
        _ => Err(Error::invalid(format!(
            "a row of ({}) does not fit {}",
            row.column_names().join(", "),
            TypeKind::Row(members.to_vec())
        ))),
    }
}

fn convert_scalars(array: &ArrayRef, kind: &TypeKind, target: &Arrow) -> Result<ArrayRef> {
    let source = array.data_type();
    if source == target {
        return Ok(array.clone());
    }
    // Arrow would read a number as days or microseconds, and 2 as true.
    let reinterprets =
        source.is_numeric() && target.is_temporal() || source.is_temporal() && target.is_numeric();
    if reinterprets || kind.is_nested() || source.is_nested() || !can_cast_types(source, target) {
        let source = paimon_type(source).map_or_else(|_| source.to_string(), |kind| kind.to_string());
        return Err(Error::invalid(format!("a value of type {source} cannot be stored as {kind}"))
            .with_help("convert it with CAST or a function"));
    }
    let lenient = CastOptions { safe: true, ..Default::default() };
    let converted = match (source, target) {
        // Through text, to get the nearest float and not one that two roundings made.
        (Arrow::Decimal128(..) | Arrow::Decimal256(..), Arrow::Float32 | Arrow::Float64) => {
            cast(&cast(array, &Arrow::Utf8)?, target)?
        }
        _ => cast_with_options(array, target, &lenient)
            .map_err(|cause| Error::invalid(format!("a value does not fit {kind}: {cause}")))?,
    };
    let must_return = source.is_numeric() && !source.is_integer() && target.is_integer()
        || source.is_numeric() && *target == Arrow::Boolean;
    let returned = must_return.then(|| cast(&converted, source)).transpose()?;
    let same =
        returned.map(|returned| arrow::compute::kernels::cmp::not_distinct(array, &returned)).transpose()?;
    let overflowed = |row| {
        *target == Arrow::Float32
            && *source == Arrow::Float64
            && array.as_primitive::<Float64Type>().value(row).is_finite()
            && converted.as_primitive::<Float32Type>().value(row).is_infinite()
    };
    if converted.null_count() == array.null_count() && same.is_none() && *target != Arrow::Float32 {
        return Ok(converted);
    }
    let changed = |row: &usize| {
        array.is_valid(*row)
            && (converted.is_null(*row)
                || same.as_ref().is_some_and(|same| !same.value(*row))
                || overflowed(*row))
    };
    match (0..array.len()).find(changed) {
        Some(row) => {
            Err(Error::invalid(format!("'{}' does not fit {kind}", array_value_to_string(array, row)?))
                .with_help("correct the value, or convert it with CAST or a function")
                .at_row(row))
        }
        None => Ok(converted),
    }
}

/// Drops the digits that Arrow's unit has and the column's precision lacks.
fn cut_to_precision(array: ArrayRef, kind: &TypeKind) -> Result<ArrayRef> {
    let (TypeKind::Timestamp(precision) | TypeKind::TimestampLtz(precision), Arrow::Timestamp(unit, _)) =
        (kind, array.data_type())
    else {
        return Ok(array);
    };
    let step = (10i128.pow(9 - u32::from(*precision)) / nanos_per_unit(*unit)) as i64;
    if step <= 1 {
        return Ok(array);
    }
    let counts: Int64Array = cast(&array, &Arrow::Int64)?
        .as_primitive::<Int64Type>()
        .unary(|count| count.saturating_sub(count.rem_euclid(step)));
    Ok(make_array(counts.into_data().into_builder().data_type(array.data_type().clone()).build()?))
}
