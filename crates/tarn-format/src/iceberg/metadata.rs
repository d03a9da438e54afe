//! `v<N>.metadata.json`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::schema::{FIRST_PARTITION_ID, columns, partition_spec};
use crate::{Field, FormatError, Result, SchemaId, SnapshotId, TableSchema, TypeKind};

/// What one version hands on to the next. The rest follows from the table's schemas.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct Metadata {
    pub table_uuid: String,
    pub location: String,
    pub current_schema_id: i64,
    /// Oldest first. The last is the current one.
    pub snapshots: Vec<Snapshot>,
    refs: BTreeMap<String, Reference>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Reference {
    snapshot_id: SnapshotId,
    #[serde(rename = "type")]
    kind: String,
}

/// It has the id and the time of the Paimon snapshot that it shows.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: SnapshotId,
    #[serde(default)]
    pub sequence_number: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<SnapshotId>,
    pub timestamp_ms: i64,
    pub summary: BTreeMap<String, String>,
    pub manifest_list: String,
    pub schema_id: SchemaId,
}

impl Metadata {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).map_err(FormatError::new)
    }

    pub fn is_tagged(&self, id: SnapshotId) -> bool {
        self.refs.values().any(|reference| reference.snapshot_id == id)
    }

    /// Iceberg keeps the name `main` for itself.
    pub fn set_tags(&mut self, tags: impl IntoIterator<Item = (String, SnapshotId)>) {
        let tags = tags.into_iter().filter(|(name, _)| name != "main");
        self.refs =
            tags.map(|(name, snapshot_id)| (name, Reference { snapshot_id, kind: "tag".into() })).collect();
    }

    /// `older` are the snapshots' schemas.
    pub fn encode(&self, schema: &TableSchema, older: &[&TableSchema], now_millis: i64) -> Result<Vec<u8>> {
        let schemas = BTreeMap::from_iter(older.iter().chain([&schema]).map(|schema| (schema.id, *schema)));
        let schemas = schemas.into_values().map(columns).collect::<Result<Vec<_>>>()?;
        let current = self.snapshots.last();
        // Readers refuse a log that runs backwards, as it would after a clock was set back.
        let mut millis = 0;
        let log = Vec::from_iter(self.snapshots.iter().map(|snapshot| {
            millis = snapshot.timestamp_ms.max(millis);
            json!({"snapshot-id": snapshot.snapshot_id, "timestamp-ms": millis})
        }));
        let mut refs = self.refs.clone();
        refs.retain(|_, reference| reference.kind == "tag");
        refs.extend(
            current.map(|last| {
                ("main".into(), Reference { snapshot_id: last.snapshot_id, kind: "branch".into() })
            }),
        );
        let metadata: Value = json!({
            "format-version": 2,
            "table-uuid": self.table_uuid,
            "location": self.location,
            "last-sequence-number": current.map_or(0, |last| last.sequence_number),
            "last-updated-ms": now_millis.max(millis),
            // ClickHouse refuses a file with a higher id, and those of the copies of keys are the highest.
            "last-column-id": Field::key_copy_id(schema.highest_field_id),
            "schemas": schemas,
            "current-schema-id": schema.id,
            "partition-specs": [{"spec-id": 0, "fields": partition_spec(schema)?}],
            "default-spec-id": 0,
            "last-partition-id": FIRST_PARTITION_ID - 1 + schema.partition_keys.len() as i32,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
            "properties": properties(schema),
            "current-snapshot-id": current.map_or(-1, |last| last.snapshot_id.0),
            "snapshots": self.snapshots,
            "snapshot-log": log,
            "refs": refs,
        });
        Ok(metadata.to_string().into())
    }
}

fn properties(schema: &TableSchema) -> BTreeMap<&str, &str> {
    let mut kinds = schema.fields.iter().map(|field| &field.data_type.kind);
    let has_millis =
        kinds.any(|kind| matches!(kind, TypeKind::Timestamp(..=3) | TypeKind::TimestampLtz(..=3)));
    // The vectorized reader that Iceberg 1.10 has for Spark fails on milliseconds.
    let by_rows = has_millis.then_some(("read.parquet.vectorization.enabled", "false"));
    schema.comment.as_deref().map(|comment| ("comment", comment)).into_iter().chain(by_rows).collect()
}
