//! What the metadata service tells of tables.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};
use tarn_table::{FileSummary, PartitionSummary, Result, SchemaId, SnapshotId, Table, Version};

use super::request::NamedTable;
use super::{Answer, Api, Parameters, Shared};

const MAX_ACTIONS: usize = 10_000;

pub(super) async fn list(State(api): Shared) -> Answer<Json<Value>> {
    Ok(Json(json!({"tables": api.engine.service.indexed_tables().await?})))
}

pub(super) async fn show(State(api): Shared, NamedTable(name): NamedTable) -> Answer<Json<Value>> {
    let name = api.engine.catalog.find_table(&name).await?;
    let outline = api.engine.catalog.outline(&name).await?;
    let (schema, snapshot) = futures::try_join!(outline.schema(), outline.latest_snapshot())?;
    Ok(Json(
        json!({"database": name.database(), "table": name.table(), "location": outline.location(), "schema": schema, "snapshot": snapshot}),
    ))
}

pub(super) async fn schemas(State(api): Shared, NamedTable(name): NamedTable) -> Answer<Json<Value>> {
    let outline = api.engine.catalog.outline(&name).await?;
    let mut schemas = vec![outline.first_schema().await?];
    while let Some(next) = outline.schema_at(SchemaId(schemas[0].id.0 + schemas.len() as i64)).await? {
        schemas.push(next);
    }
    Ok(Json(json!({"schemas": schemas})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Newest {
    limit: Option<usize>,
}

pub(super) async fn timeline(
    State(api): Shared,
    NamedTable(name): NamedTable,
    Parameters(newest): Parameters<Newest>,
) -> Answer<Json<Value>> {
    let name = api.engine.catalog.find_table(&name).await?;
    api.engine.catalog.notice(std::slice::from_ref(&name)).await;
    Ok(Json(
        json!({"actions": api.engine.service.timeline(&name, newest.limit.unwrap_or(100).min(MAX_ACTIONS)).await?}),
    ))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    snapshot: Option<i64>,
    /// Its folder.
    partition: Option<String>,
}

impl Selection {
    /// The table as of the chosen snapshot, and its partitions that are chosen.
    async fn open(
        &self,
        api: &Api,
        NamedTable(name): NamedTable,
    ) -> Result<(Table, Option<SnapshotId>, Vec<PartitionSummary>)> {
        let mut table = api.engine.catalog.table(&name).await?;
        let id = self.snapshot.map(SnapshotId).or(table.latest_snapshot().await?.map(|latest| latest.id));
        let Some(id) = id else { return Ok((table, None, Vec::new())) };
        table = table.at(&Version::Snapshot(id)).await?;
        let mut partitions = table.partitions().await?;
        partitions
            .retain(|partition| self.partition.as_ref().is_none_or(|wanted| *wanted == partition.folder));
        Ok((table, Some(id), partitions))
    }
}

pub(super) async fn partitions(
    State(api): Shared,
    name: NamedTable,
    Parameters(selection): Parameters<Selection>,
) -> Answer<Json<Value>> {
    let (table, id, partitions) = selection.open(&api, name).await?;
    let mut described = Vec::new();
    for partition in partitions {
        described.push(json!({
            "partition": partition.folder,
            "files": partition.files,
            "rows": partition.rows,
            "bytes": partition.bytes,
            "written_millis": partition.last_creation_millis,
            "done": table.is_partition_done(&partition.folder).await?,
        }));
    }
    Ok(Json(json!({"snapshot_id": id, "partitions": described})))
}

pub(super) async fn files(
    State(api): Shared,
    name: NamedTable,
    Parameters(selection): Parameters<Selection>,
) -> Answer<Json<Value>> {
    let (table, id, partitions) = selection.open(&api, name).await?;
    let mut files = if partitions.is_empty() { Vec::new() } else { table.files().await? };
    files.retain(|file| selection.partition.as_ref().is_none_or(|wanted| *wanted == file.partition_folder));
    let describe = |file: FileSummary| {
        json!({
            "path": file.path,
            "partition": file.partition_folder,
            "bucket": file.bucket,
            "level": file.level,
            "schema_id": file.schema_id,
            "rows": file.rows,
            "bytes": file.bytes,
            "min_key": file.min_key,
            "max_key": file.max_key,
        })
    };
    Ok(Json(json!({"snapshot_id": id, "files": Vec::from_iter(files.into_iter().map(describe))})))
}
