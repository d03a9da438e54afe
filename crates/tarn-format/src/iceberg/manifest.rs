//! Iceberg's manifests and their lists.

use std::collections::HashMap;

use apache_avro::types::Value;
use apache_avro::{Codec, DeflateSettings, Schema, Writer, to_avro_datum};
use serde_json::json;

use super::schema::{columns, partition_fields, partition_spec, partition_type};
use crate::manifest::avro::{self, Record, optional, record};
use crate::{Datum, FormatError, Result, SnapshotId, TableSchema, TypeKind};

/// A Parquet file.
pub struct File {
    pub url: String,
    pub partition: Vec<Option<Datum>>,
    pub rows: u64,
    pub bytes: u64,
    /// By the table's columns.
    pub columns: Vec<Column>,
}

/// Each part is `None` where unknown.
pub struct Column {
    pub nulls: Option<u64>,
    pub range: Option<(Datum, Datum)>,
}

/// An entry of a manifest list.
#[derive(Debug, Clone)]
pub struct Manifest {
    pub url: String,
    length: i64,
    snapshot: i64,
    /// Files and their rows.
    added: (i32, i64),
    existing: (i32, i64),
    partitions: Vec<Summary>,
}

#[derive(Debug, Clone)]
struct Summary {
    has_null: bool,
    lower: Option<Vec<u8>>,
    upper: Option<Vec<u8>>,
}

impl Manifest {
    /// The entry and the bytes of a manifest that `snapshot` writes, of files that it added or that it found.
    pub fn encode(
        url: String,
        schema: &TableSchema,
        snapshot: SnapshotId,
        files: &[File],
        are_added: bool,
    ) -> Result<(Self, Vec<u8>)> {
        let header = [
            ("schema", columns(schema)?.to_string()),
            ("schema-id", schema.id.to_string()),
            ("partition-spec", json!(partition_spec(schema)?).to_string()),
            ("partition-spec-id", "0".into()),
            ("content", "data".into()),
        ];
        let entry = |file| {
            record([
                ("status", i32::from(are_added).into()),
                ("snapshot_id", optional(Some(snapshot.0))),
                ("sequence_number", optional(Some(snapshot.0))),
                ("file_sequence_number", optional(Some(snapshot.0))),
                ("data_file", data_file(schema, file)),
            ])
        };
        let bytes = container(&entry_schema(schema)?, &header, files.iter().map(entry))?;
        let summary = |(position, (_, field)): (usize, (i32, &crate::Field))| {
            let values = || files.iter().map(move |file| file.partition[position].as_ref());
            let encode = |value: Option<&Datum>| bound(value?, &field.data_type.kind);
            Summary {
                has_null: values().any(|value| value.is_none()),
                lower: encode(values().flatten().min()),
                upper: encode(values().flatten().max()),
            }
        };
        let all = (files.len() as i32, files.iter().map(|file| file.rows as i64).sum());
        let (added, existing) = if are_added { (all, (0, 0)) } else { ((0, 0), all) };
        let partitions = partition_fields(schema).enumerate().map(summary).collect();
        Ok((
            Self { url, length: bytes.len() as i64, snapshot: snapshot.0, added, existing, partitions },
            bytes,
        ))
    }

    pub fn encode_list(manifests: &[Self], snapshot: SnapshotId) -> Result<Vec<u8>> {
        let summary = |summary: &Summary| {
            record([
                ("contains_null", summary.has_null.into()),
                ("contains_nan", optional(Some(false))),
                ("lower_bound", optional(summary.lower.clone())),
                ("upper_bound", optional(summary.upper.clone())),
            ])
        };
        let entry = |manifest: &Self| {
            record([
                ("manifest_path", manifest.url.clone().into()),
                ("manifest_length", manifest.length.into()),
                ("partition_spec_id", 0.into()),
                ("content", 0.into()),
                ("sequence_number", manifest.snapshot.into()),
                ("min_sequence_number", manifest.snapshot.into()),
                ("added_snapshot_id", manifest.snapshot.into()),
                ("added_files_count", manifest.added.0.into()),
                ("existing_files_count", manifest.existing.0.into()),
                ("deleted_files_count", 0.into()),
                ("added_rows_count", manifest.added.1.into()),
                ("existing_rows_count", manifest.existing.1.into()),
                ("deleted_rows_count", 0i64.into()),
                (
                    "partitions",
                    optional(Some(Value::Array(manifest.partitions.iter().map(summary).collect()))),
                ),
            ])
        };
        let header = [("snapshot-id", snapshot.to_string()), ("sequence-number", snapshot.to_string())];
        container(&list_schema(), &header, manifests.iter().map(entry))
    }

    pub fn decode_list(bytes: &[u8]) -> Result<Vec<Self>> {
        let summary = |mut summary: Record| {
            Ok(Summary {
                has_null: summary.take("contains_null")?,
                lower: summary.take("lower_bound")?,
                upper: summary.take("upper_bound")?,
            })
        };
        avro::read_records(bytes, |mut entry| {
            Ok(Self {
                url: entry.take("manifest_path")?,
                length: entry.take("manifest_length")?,
                snapshot: entry.take("added_snapshot_id")?,
                added: (entry.take("added_files_count")?, entry.take("added_rows_count")?),
                existing: (entry.take("existing_files_count")?, entry.take("existing_rows_count")?),
                partitions: entry
                    .take::<Vec<Record>>("partitions")?
                    .into_iter()
                    .map(summary)
                    .collect::<Result<_>>()?,
            })
        })
    }
}

fn data_file(schema: &TableSchema, file: &File) -> Value {
    let by_column = |value: &dyn Fn(&Column, &TypeKind) -> Option<Value>| {
        let pairs = schema.fields.iter().zip(&file.columns).filter_map(|(field, column)| {
            Some(record([("key", field.id.into()), ("value", value(column, &field.data_type.kind)?)]))
        });
        optional(Some(Value::Array(pairs.collect())))
    };
    let partition = partition_fields(schema).zip(&file.partition).map(|((_, field), value)| {
        let value = value.as_ref().and_then(|value| match (value, &field.data_type.kind) {
            (Datum::Bool(flag), _) => Some(Value::Boolean(*flag)),
            (Datum::Int(number), TypeKind::BigInt) => Some(Value::Long(*number)),
            (Datum::Int(days), TypeKind::Date) => Some(Value::Date(*days as i32)),
            (Datum::Int(number), _) => Some(Value::Int(*number as i32)),
            (Datum::Bytes(text), _) => Some(Value::String(String::from_utf8_lossy(text).into())),
            _ => None,
        });
        (avro_name(&field.name), optional(value))
    });
    record([
        ("content", 0.into()),
        ("file_path", file.url.clone().into()),
        ("file_format", "PARQUET".into()),
        ("partition", Value::Record(partition.collect())),
        ("record_count", (file.rows as i64).into()),
        ("file_size_in_bytes", (file.bytes as i64).into()),
        ("value_counts", by_column(&|column, _| column.nulls.map(|_| (file.rows as i64).into()))),
        ("null_value_counts", by_column(&|column, _| Some((column.nulls? as i64).into()))),
        ("lower_bounds", by_column(&|column, kind| bound(&column.range.as_ref()?.0, kind).map(Into::into))),
        ("upper_bounds", by_column(&|column, kind| bound(&column.range.as_ref()?.1, kind).map(Into::into))),
    ])
}

/// Floating-point bounds are left out, since they say nothing of NaN.
fn bound(value: &Datum, kind: &TypeKind) -> Option<Vec<u8>> {
    Some(match (value, kind) {
        (Datum::Bool(flag), _) => vec![u8::from(*flag)],
        (Datum::Int(number), TypeKind::BigInt) => number.to_le_bytes().into(),

        (Datum::Int(number), _) => i32::try_from(*number).ok()?.to_le_bytes().into(),
        (Datum::Timestamp(nanos), _) => i64::try_from(nanos / 1000).ok()?.to_le_bytes().into(),
        (Datum::Decimal(unscaled), _) => {
            let sign_bits = if *unscaled < 0 { unscaled.leading_ones() } else { unscaled.leading_zeros() };
            unscaled.to_be_bytes()[(sign_bits as usize - 1) / 8..].into()
        }
        (Datum::Bytes(bytes), _) => bytes.clone(),
        (Datum::Float(_), _) => return None,
    })
}

/// As Iceberg spells a name that Avro does not allow.
fn avro_name(name: &str) -> String {
    let spell = |(position, letter): (usize, char)| match letter {
        '0'..='9' if position == 0 => format!("_{letter}"),
        '0'..='9' | 'a'..='z' | 'A'..='Z' | '_' => letter.into(),
        _ => format!("_x{:X}", u32::from(letter)),
    };
    name.char_indices().map(spell).collect()
}

fn field(id: i32, name: &str, of: impl Into<serde_json::Value>) -> serde_json::Value {
    json!({"name": name, "type": of.into(), "field-id": id})
}

fn nullable(id: i32, name: &str, of: impl Into<serde_json::Value>) -> serde_json::Value {
    json!({"name": name, "type": ["null", of.into()], "default": null, "field-id": id})
}

fn record_type(name: &str, fields: Vec<serde_json::Value>) -> serde_json::Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn entry_schema(schema: &TableSchema) -> Result<serde_json::Value> {
    let by_column = |id, name, key: i32, of: &str| {
        let pair = vec![field(key, "key", "int"), field(key + 1, "value", of)];
        let items = record_type(&format!("k{key}_v{}", key + 1), pair);
        nullable(id, name, json!({"type": "array", "logicalType": "map", "items": items}))
    };
    let partition = partition_fields(schema)
        .map(|(id, column)| Ok(nullable(id, &avro_name(&column.name), partition_type(column)?)));
    let file = vec![
        field(134, "content", "int"),
        field(100, "file_path", "string"),
        field(101, "file_format", "string"),
        field(102, "partition", record_type("r102", partition.collect::<Result<_>>()?)),
        field(103, "record_count", "long"),
        field(104, "file_size_in_bytes", "long"),
        by_column(109, "value_counts", 119, "long"),
        by_column(110, "null_value_counts", 121, "long"),
        by_column(125, "lower_bounds", 126, "bytes"),
        by_column(128, "upper_bounds", 129, "bytes"),
    ];
    let entry = vec![
        field(0, "status", "int"),
        nullable(1, "snapshot_id", "long"),
        nullable(3, "sequence_number", "long"),
        nullable(4, "file_sequence_number", "long"),
        field(2, "data_file", record_type("r2", file)),
    ];
    Ok(record_type("manifest_entry", entry))
}

fn list_schema() -> serde_json::Value {
    let summary = vec![
        field(509, "contains_null", "boolean"),
        nullable(518, "contains_nan", "boolean"),
        nullable(510, "lower_bound", "bytes"),
        nullable(511, "upper_bound", "bytes"),
    ];
    let summaries = json!({"type": "array", "element-id": 508, "items": record_type("r508", summary)});
    let manifest = vec![
        field(500, "manifest_path", "string"),
        field(501, "manifest_length", "long"),
        field(502, "partition_spec_id", "int"),
        field(517, "content", "int"),
        field(515, "sequence_number", "long"),
        field(516, "min_sequence_number", "long"),
        field(503, "added_snapshot_id", "long"),
        field(504, "added_files_count", "int"),
        field(505, "existing_files_count", "int"),
        field(506, "deleted_files_count", "int"),
        field(512, "added_rows_count", "long"),
        field(513, "existing_rows_count", "long"),
        field(514, "deleted_rows_count", "long"),
        nullable(507, "partitions", summaries),
    ];
    record_type("manifest_file", manifest)
}

/// The Avro library drops `logicalType` from an array, which Iceberg needs, so the header is written here.
fn container(
    schema: &serde_json::Value,
    header: &[(&str, String)],
    records: impl Iterator<Item = Value>,
) -> Result<Vec<u8>> {
    const BLOCK_MARKER: [u8; 16] = *b"\x9ctarn\x00iceberg\x07\xe1\x5b";
    let own = [
        ("avro.schema", schema.to_string()),
        ("avro.codec", "deflate".into()),
        ("format-version", "2".into()),
    ];
    let header = HashMap::from_iter(
        header.iter().chain(&own).map(|(key, value)| ((*key).to_owned(), Value::Bytes(value.clone().into()))),
    );
    let write = || {
        let header = to_avro_datum(&Schema::map(Schema::Bytes), Value::Map(header))?;
        let start = [b"Obj\x01", &header[..], &BLOCK_MARKER].concat();
        let (schema, codec) = (Schema::parse(schema)?, Codec::Deflate(DeflateSettings::default()));
        let mut writer = Writer::append_to_with_codec(&schema, start, codec, BLOCK_MARKER);
        for record in records {
            writer.append(record)?;
        }
        writer.into_inner()
    };
    write().map_err(FormatError::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_bound_has_the_fewest_bytes_that_keep_its_sign() {
        let bytes = |unscaled| bound(&Datum::Decimal(unscaled), &TypeKind::Decimal(38, 0)).unwrap();
        assert_eq!(
            [0, 127, 128, -1, -128, -129].map(bytes),
            [&[0][..], &[127], &[0, 128], &[255], &[128], &[255, 127]]
        );
    }
}
