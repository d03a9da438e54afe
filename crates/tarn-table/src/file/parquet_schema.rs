//! The Parquet schema of a data file. It must be Java Paimon's exactly: Java trusts the table's types
//! over the file's, and would read microseconds as milliseconds without complaint.

use std::ops::Range;
use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use tarn_format::{DataType, Field, TypeKind};

use super::{KEY_PREFIX, KIND_COLUMN, SEQUENCE_COLUMN};
use crate::definition::Layout;

/// The columns of a data file, in order.
pub(super) fn file_fields(layout: &Layout) -> Vec<Field> {
    let mut fields = Vec::new();
    if layout.has_key() {
        let keys = layout.key.iter().map(|column| &layout.schema.fields[*column]);
        fields.extend(keys.map(|key| {
            Field::new(Field::key_copy_id(key.id), format!("{KEY_PREFIX}{}", key.name), key.data_type.clone())
        }));
        fields.push(Field::new(i32::MAX - 1, SEQUENCE_COLUMN, TypeKind::BigInt.not_null()));
        fields.push(Field::new(i32::MAX - 2, KIND_COLUMN, TypeKind::TinyInt.not_null()));
    }
    fields.extend_from_slice(&layout.schema.fields);
    fields
}

pub(super) fn message(fields: &[Field]) -> Result<TypePtr> {
    Type::group_type_builder("paimon_schema").with_fields(members(fields)?).build().map(Arc::new)
}

/// The leaf columns of each top-level field.
pub(super) fn leaves_by_field(schema: &SchemaDescriptor) -> Vec<Range<usize>> {
    let mut leaves = vec![0..0; schema.root_schema().get_fields().len()];
    for leaf in 0..schema.num_columns() {
        let range = &mut leaves[schema.get_column_root_idx(leaf)];
        *range = if range.end == 0 { leaf } else { range.start }..leaf + 1;
    }
    leaves
}

fn members(fields: &[Field]) -> Result<Vec<TypePtr>> {
    fields.iter().map(|field| node(&field.name, &field.data_type, field.id, (field.id, 0))).collect()
}

/// List elements, map keys and map values take their ids from `owner`: the nearest field, and their depth.
fn node(name: &str, data_type: &DataType, id: i32, owner: (i32, i32)) -> Result<TypePtr> {
    let repetition = if data_type.nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
    let leaf = |physical, logical| {
        Type::primitive_type_builder(name, physical)
            .with_repetition(repetition)
            .with_logical_type(logical)
            .with_id(Some(id))
    };
    let group = |logical, fields| {
        Type::group_type_builder(name)
            .with_repetition(repetition)
            .with_logical_type(logical)
            .with_id(Some(id))
            .with_fields(fields)
            .build()
    };
    let repeated = |name, fields| {
        Type::group_type_builder(name)
            .with_repetition(Repetition::REPEATED)
            .with_fields(fields)
            .build()
            .map(|inner| vec![Arc::new(inner)])
    };
    let deeper = (owner.0, owner.1 + 1);
    let (key_id, value_id) = Field::member_ids(deeper.0, deeper.1);
    let member = |name, of: &DataType| node(name, of, value_id, deeper);
    let map = |key: &DataType, value: &DataType| {
        let key = node("key", &key.kind.clone().not_null(), key_id, deeper)?;
        group(Some(LogicalType::Map), repeated("key_value", vec![key, member("value", value)?])?)
    };
    match &data_type.kind {
        TypeKind::Boolean => leaf(Physical::BOOLEAN, None).build(),
        TypeKind::TinyInt => leaf(Physical::INT32, Some(LogicalType::integer(8, true))).build(),
        TypeKind::SmallInt => leaf(Physical::INT32, Some(LogicalType::integer(16, true))).build(),
        TypeKind::Int => leaf(Physical::INT32, None).build(),
        TypeKind::BigInt => leaf(Physical::INT64, None).build(),
        TypeKind::Float => leaf(Physical::FLOAT, None).build(),
        TypeKind::Double => leaf(Physical::DOUBLE, None).build(),
        TypeKind::Char(_) | TypeKind::VarChar(_) => {
            leaf(Physical::BYTE_ARRAY, Some(LogicalType::String)).build()
        }
        TypeKind::Binary(_) | TypeKind::VarBinary(_) => leaf(Physical::BYTE_ARRAY, None).build(),
        TypeKind::Date => leaf(Physical::INT32, Some(LogicalType::Date)).build(),
        TypeKind::Time(_) => leaf(Physical::INT32, Some(LogicalType::time(true, TimeUnit::MILLIS))).build(),
        TypeKind::Timestamp(7..) | TypeKind::TimestampLtz(7..) => leaf(Physical::INT96, None).build(),
        kind @ (TypeKind::Timestamp(precision) | TypeKind::TimestampLtz(precision)) => {
            let unit = if *precision <= 3 { TimeUnit::MILLIS } else { TimeUnit::MICROS };
            leaf(
                Physical::INT64,
                Some(LogicalType::timestamp(matches!(kind, TypeKind::TimestampLtz(_)), unit)),
            )
            .build()
        }
        TypeKind::Decimal(precision, scale) => {
            let (physical, length) = match precision {
                ..=9 => (Physical::INT32, -1),
                10..=18 => (Physical::INT64, -1),
                _ => (
                    Physical::FIXED_LEN_BYTE_ARRAY,
                    10u128.pow((*precision).into()).ilog2().saturating_add(2).div_ceil(8) as i32,
                ),
            };
            let (precision, scale) = (i32::from(*precision), i32::from(*scale));
            leaf(physical, Some(LogicalType::decimal(scale, precision)))
                .with_length(length)
                .with_precision(precision)
                .with_scale(scale)
                .build()
        }
        TypeKind::Array(element) => {
            group(Some(LogicalType::List), repeated("list", vec![member("element", element)?])?)
        }
        TypeKind::Map(key, value) => map(key, value),
        TypeKind::Multiset(element) => map(element, &TypeKind::Int.not_null()),
        TypeKind::Row(fields) => group(None, members(fields)?),
    }
    .map(Arc::new)
}
