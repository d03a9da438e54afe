//! Reading snapshots, committing them, and going back to one.

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};
use tarn_catalog::Privilege::{Delete, Insert, Maintain, Select};
use tarn_table::{Error, ErrorKind, PartitionSummary, SnapshotId, Version};

use super::paging::Listing;
use super::tables::id_of;
use super::{About, Answer, Body, Parameters, Target};

fn no_snapshot<T>(target: &Target, version: &str) -> Answer<T> {
    Err(Error::new(ErrorKind::NotFound, format!("{} has no snapshot {version}", target.object)))
        .about("SNAPSHOT", version)
}

/// Its totals are -1 if Tarn cannot read the table.
pub(super) async fn latest(target: Target) -> Answer {
    let outline = target.outline(&[Select]).await?;
    // One that is replaced and expired at once must not look like an empty table.
    while let Some(latest) = outline.latest_snapshot().await? {
        let Some(snapshot) = outline.snapshot_json(latest.id).await? else { continue };
        let partitions = match target.table(&[Select]).await {
            Ok(table) => {
                async { table.at(&Version::Snapshot(latest.id)).await?.partitions().await }.await.ok()
            }
            Err(_) => None,
        };
        let total = |of: fn(&PartitionSummary) -> u64| {
            partitions.as_ref().map_or(-1, |all| all.iter().map(of).sum::<u64>() as i64)
        };
        return Ok(Json(json!({"snapshot": {
            "snapshot": snapshot,
            "recordCount": total(|partition| partition.rows),
            "fileSizeInBytes": total(|partition| partition.bytes),
            "fileCount": total(|partition| partition.files),
            "lastFileCreationTime": partitions.iter().flatten().filter_map(|partition| partition.last_creation_millis).max().unwrap_or(-1),
        }})));
    }
    no_snapshot(&target, "yet")
}

/// A version is `EARLIEST`, `LATEST`, an id or a tag.
pub(super) async fn show(target: Target) -> Answer {
    let (outline, version) = (target.outline(&[Select]).await?, target.item.as_str());
    let id = match (version, version.parse()) {
        ("LATEST", _) => outline.latest_snapshot().await?.map(|latest| latest.id),
        ("EARLIEST", _) => outline.snapshot_ids().await?.first().copied(),
        (_, Ok(id)) => Some(SnapshotId(id)),
        (name, Err(_)) => {
            let tag = target.table(&[Select]).await?.tags().await?.into_iter().find(|tag| tag.name == name);
            return tag.map_or_else(
                || no_snapshot(&target, version),
                |tag| Ok(Json(json!({"snapshot": tag.snapshot}))),
            );
        }
    };
    match outline.snapshot_json(id.unwrap_or(SnapshotId(0))).await? {
        Some(snapshot) => Ok(Json(json!({"snapshot": snapshot}))),
        None => no_snapshot(&target, version),
    }
}

/// Newest first.
pub(super) async fn list(target: Target, Parameters(listing): Parameters<Listing>) -> Answer {
    let (outline, mut snapshots) = (target.outline(&[Select]).await?, Vec::new());
    let page = listing.page(outline.snapshot_ids().await?, |id| format!("{:019}", i64::MAX - id.0.max(0)));
    for id in &page.items {
        snapshots.extend(outline.snapshot_json(*id).await?);
    }
    Ok(page.answer("snapshots", snapshots))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Commit {
    table_id: Option<String>,
    base_snapshot_uuid: Option<String>,
    snapshot: Value,
}

pub(super) async fn commit(target: Target, Body(request): Body<Commit>) -> Answer {
    let (name, outline) = (target.table_name().await?, target.outline(&[Insert, Delete]).await?);
    let id = id_of(&target.catalog, &name).await?;
    if request.table_id.is_some_and(|expected| expected != id) {
        let cause = format!("{name} was dropped and made again since the writer opened it");
        return Err(Error::new(ErrorKind::NotFound, cause)).about("TABLE", &target.object);
    }
    let publish =
        async move { outline.publish(&request.snapshot, request.base_snapshot_uuid.as_deref()).await };
    Ok(Json(json!({"success": target.change("commit", publish).await?})))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Rollback {
    instant: Instant,
    from_snapshot: Option<SnapshotId>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Instant {
    Snapshot { snapshot_id: SnapshotId },
    Tag { tag_name: String },
}

pub(super) async fn roll_back(target: Target, Body(request): Body<Rollback>) -> Answer<()> {
    let table = target.table(&[Maintain, Delete]).await?;
    let (version, resource, name) = match request.instant {
        Instant::Snapshot { snapshot_id } => {
            (Version::Snapshot(snapshot_id), "SNAPSHOT", snapshot_id.to_string())
        }
        Instant::Tag { tag_name } => (Version::Tag(tag_name.clone()), "TAG", tag_name),
    };
    let roll_back = async move { table.rollback_from(request.from_snapshot, &version).await.map(drop) };
    target.change("rollback", roll_back).await.about(resource, name)
}
