//! The one Arrow type of each Paimon type, and the nearest Paimon type of any Arrow type.

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField, FieldRef, TimeUnit};
use tarn_format::{DataType, Field, TypeKind};

use crate::{Error, Result};

pub fn arrow_field(field: &Field) -> ArrowField {
    ArrowField::new(&field.name, arrow_type(&field.data_type.kind), field.data_type.nullable)
}

/// A column's Arrow type. Text is held as views, so that a merge moves no characters.
pub fn arrow_type(kind: &TypeKind) -> Arrow {
    if kind.is_text() { Arrow::Utf8View } else { member_type(kind) }
}

pub(super) fn member_type(kind: &TypeKind) -> Arrow {
    let unit = |precision: u8| match precision {
        0..=3 => TimeUnit::Millisecond,
        4..=6 => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    };
    let member = |name: &str, of: &DataType| ArrowField::new(name, member_type(&of.kind), of.nullable);
    let map = |key: &DataType, value: &DataType| {
        let pair = vec![member("key", key).with_nullable(false), member("value", value)];
        Arrow::Map(Arc::new(ArrowField::new_struct("entries", pair, false)), false)
    };
    match kind {
        TypeKind::Boolean => Arrow::Boolean,
        TypeKind::TinyInt => Arrow::Int8,
        TypeKind::SmallInt => Arrow::Int16,
        TypeKind::Int => Arrow::Int32,
        TypeKind::BigInt => Arrow::Int64,
        TypeKind::Float => Arrow::Float32,
        TypeKind::Double => Arrow::Float64,
        TypeKind::Decimal(precision, scale) => Arrow::Decimal128(*precision, *scale as i8),
        TypeKind::Char(_) | TypeKind::VarChar(_) => Arrow::Utf8,
        TypeKind::Binary(_) | TypeKind::VarBinary(_) => Arrow::Binary,
        TypeKind::Date => Arrow::Date32,
        TypeKind::Time(_) => Arrow::Time32(TimeUnit::Millisecond),
        TypeKind::Timestamp(precision) => Arrow::Timestamp(unit(*precision), None),
        TypeKind::TimestampLtz(precision) => Arrow::Timestamp(unit(*precision), Some("UTC".into())),
        TypeKind::Array(element) => Arrow::List(Arc::new(member("item", element))),
        TypeKind::Map(key, value) => map(key, value),
        TypeKind::Multiset(element) => map(element, &TypeKind::Int.not_null()),
        TypeKind::Row(fields) => {
            Arrow::Struct(fields.iter().map(|field| member(&field.name, &field.data_type)).collect())
        }
    }
}

/// The Paimon type that holds the values of an Arrow type. Its members are nullable, with id 0.
pub fn paimon_type(arrow: &Arrow) -> Result<TypeKind> {
    let member = |field: &ArrowField| paimon_type(field.data_type()).map(TypeKind::nullable);
    Ok(match arrow {
        Arrow::Boolean => TypeKind::Boolean,
        Arrow::Int8 => TypeKind::TinyInt,
        Arrow::Int16 | Arrow::UInt8 => TypeKind::SmallInt,
        Arrow::Int32 | Arrow::UInt16 => TypeKind::Int,
        Arrow::Int64 | Arrow::UInt32 => TypeKind::BigInt,
        Arrow::UInt64 => TypeKind::Decimal(20, 0),
        Arrow::Float16 | Arrow::Float32 => TypeKind::Float,
        Arrow::Float64 => TypeKind::Double,
        Arrow::Decimal32(precision, scale)
        | Arrow::Decimal64(precision, scale)
        | Arrow::Decimal128(precision, scale)
        | Arrow::Decimal256(precision, scale) => {
            let precision = precision.saturating_add(scale.min(&0).unsigned_abs()).min(38);
            TypeKind::Decimal(precision, (*scale.max(&0) as u8).min(precision))
        }
        Arrow::Null | Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => TypeKind::STRING,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => TypeKind::BYTES,
        Arrow::Date32 | Arrow::Date64 => TypeKind::Date,
        Arrow::Time32(_) | Arrow::Time64(_) => TypeKind::Time(3),
        Arrow::Timestamp(unit, zone) => {
            let precision = match unit {
                TimeUnit::Second => 0,
                TimeUnit::Millisecond => 3,
                TimeUnit::Microsecond => 6,
                TimeUnit::Nanosecond => 9,
            };
            if zone.is_some() { TypeKind::TimestampLtz(precision) } else { TypeKind::Timestamp(precision) }
        }
        Arrow::Dictionary(_, values) => paimon_type(values)?,
        Arrow::List(element) | Arrow::LargeList(element) | Arrow::FixedSizeList(element, _) => {
            TypeKind::Array(Box::new(member(element)?))
        }
        Arrow::Map(entries, _) => match entries.data_type() {
            Arrow::Struct(pair) if pair.len() == 2 => {
                TypeKind::Map(Box::new(member(&pair[0])?), Box::new(member(&pair[1])?))
            }
            other => return Err(Error::invalid(format!("a map of {other} is malformed"))),
        },
        Arrow::Struct(fields) => TypeKind::Row(
            fields
                .iter()
                .map(|field| Ok(Field::new(0, field.name(), member(field)?)))
                .collect::<Result<_>>()?,
        ),
        other => {
            return Err(Error::unsupported(format!("Paimon has no type for {other}"))
                .with_help("cast the column to STRING or a number"));
        }
    })
}

/// The field with other types for its scalars, which `retype` gets in their order.
pub(crate) fn with_leaves(field: &FieldRef, retype: &mut impl FnMut(&Arrow) -> Arrow) -> FieldRef {
    let of = match field.data_type() {
        Arrow::List(element) => Arrow::List(with_leaves(element, retype)),
        Arrow::Map(entries, is_sorted) => Arrow::Map(with_leaves(entries, retype), *is_sorted),
        Arrow::Struct(members) => {
            Arrow::Struct(members.iter().map(|member| with_leaves(member, retype)).collect())
        }
        leaf => retype(leaf),
    };
    Arc::new(field.as_ref().clone().with_data_type(of))
}
