//! A Paimon schema in Iceberg's terms.

use serde_json::{Value, json};

use crate::{DataType, Field, FormatError, Result, TableSchema, TypeKind};

pub(super) const FIRST_PARTITION_ID: i32 = 1000;

/// Fails with what Iceberg cannot express.
pub fn check_schema(schema: &TableSchema) -> Result<()> {
    columns(schema).and(partition_spec(schema)).map(drop)
}

/// Fails unless Iceberg's readers can read a file of the `stored` fields as the `present` ones.
pub fn check_evolution(stored: &[Field], present: &[Field]) -> Result<()> {
    for field in present {
        if let Some(old) = stored.iter().find(|old| old.id == field.id)
            && !is_promotion(&old.data_type.kind, &field.data_type.kind)
        {
            return Err(FormatError(format!(
                "Iceberg cannot read column {}, which is stored as {}, as {}",
                field.name, old.data_type.kind, field.data_type.kind
            )));
        }
    }
    Ok(())
}

fn is_promotion(stored: &TypeKind, present: &TypeKind) -> bool {
    use TypeKind::*;
    match (stored, present) {
        (TinyInt | SmallInt | Int, BigInt) | (Float, Double) => true,
        (Decimal(digits, scale), Decimal(more, same)) => digits <= more && scale == same,
        (Timestamp(from), Timestamp(to)) | (TimestampLtz(from), TimestampLtz(to)) => from <= to,
        (Array(from), Array(to)) | (Multiset(from), Multiset(to)) => is_promotion(&from.kind, &to.kind),
        (Map(old_key, from), Map(key, to)) => {
            is_promotion(&old_key.kind, &key.kind) && is_promotion(&from.kind, &to.kind)
        }
        (Row(from), Row(to)) => check_evolution(from, to).is_ok(),
        _ => primitive(stored).is_some_and(|name| primitive(present) == Some(name)),
    }
}

fn primitive(kind: &TypeKind) -> Option<String> {
    use TypeKind::*;
    let name = match kind {
        Boolean => "boolean",
        TinyInt | SmallInt | Int => "int",
        BigInt => "long",
        Float => "float",
        Double => "double",
        Decimal(precision, scale) => return Some(format!("decimal({precision}, {scale})")),
        Char(_) | VarChar(_) => "string",
        Binary(_) | VarBinary(_) => "binary",
        Date => "date",

        Timestamp(..=6) => "timestamp",
        TimestampLtz(..=6) => "timestamptz",
        // Iceberg has microseconds in 64 bits, and not milliseconds in 32, or INT96.
        _ => return None,
    };
    Some(name.into())
}

pub(super) fn columns(schema: &TableSchema) -> Result<Value> {
    Ok(json!({"type": "struct", "schema-id": schema.id, "fields": members(&schema.fields)?}))
}

fn members(fields: &[Field]) -> Result<Vec<Value>> {
    let member = |field: &Field| {
        let of = type_of(&field.data_type.kind, field, 1)?;
        let mut member =
            json!({"id": field.id, "name": field.name, "required": !field.data_type.nullable, "type": of});
        if let Some(comment) = &field.description {
            member["doc"] = json!(comment);
        }
        Ok(member)
    };
    fields.iter().map(member).collect()
}

/// `depth` counts the collections from `owner` down to this type.
fn type_of(kind: &TypeKind, owner: &Field, depth: i32) -> Result<Value> {
    let (key_id, value_id) = Field::member_ids(owner.id, depth);
    let inner = |of: &DataType| type_of(&of.kind, owner, depth + 1);
    let map = |key: &DataType, value: &DataType| {
        Ok(json!({"type": "map", "key-id": key_id, "key": inner(key)?,
            "value-id": value_id, "value-required": !value.nullable, "value": inner(value)?}))
    };
    match kind {
        TypeKind::Array(element) => Ok(json!({"type": "list", "element-id": value_id,
            "element-required": !element.nullable, "element": inner(element)?})),
        TypeKind::Map(key, value) => map(key, value),
        TypeKind::Multiset(element) => map(element, &TypeKind::Int.not_null()),
        TypeKind::Row(fields) => Ok(json!({"type": "struct", "fields": members(fields)?})),
        _ => primitive(kind).map(Value::from).ok_or_else(|| {
            FormatError(format!("Iceberg's readers cannot read the {kind} in column {}", owner.name))
        }),
    }
}

/// Each partition column with its id as a partition field.
pub(super) fn partition_fields(schema: &TableSchema) -> impl Iterator<Item = (i32, &Field)> {
    let named = |name: &String| schema.fields.iter().find(|field| field.name == *name);
    (FIRST_PARTITION_ID..).zip(schema.partition_keys.iter().filter_map(named))
}

pub(super) fn partition_spec(schema: &TableSchema) -> Result<Vec<Value>> {
    let spec = |(id, field): (i32, &Field)| {
        partition_type(field)?;
        Ok(json!({"name": field.name, "transform": "identity", "source-id": field.id, "field-id": id}))
    };
    partition_fields(schema).map(spec).collect()
}

/// In Avro.
pub(super) fn partition_type(field: &Field) -> Result<Value> {
    match (&field.data_type.kind, primitive(&field.data_type.kind).as_deref()) {
        (TypeKind::Date, _) => Ok(json!({"type": "int", "logicalType": "date"})),
        (_, Some(name @ ("boolean" | "int" | "long" | "string"))) => Ok(json!(name)),
        (kind, _) => Err(FormatError(format!(
            "its partitions must be text, integers, dates or booleans, and {} is {kind}",
            field.name
        ))),
    }
}
