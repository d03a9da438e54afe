//! Tags, branches and consumers.

use axum::Json;
use serde::Deserialize;
use serde_json::json;
use tarn_catalog::Privilege::{Alter, Delete, Maintain, Select};
use tarn_table::{Error, ErrorKind, SnapshotId, Table, Tag, Version, parse_duration};

use super::paging::Listing;
use super::{About, Answer, Body, Parameters, Target};

async fn tag_of(table: &Table, name: &str) -> Answer<Tag> {
    let tag = table.tags().await?.into_iter().find(|tag| tag.name == name);
    tag.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("{} has no tag '{name}'", table.name())))
        .about("TAG", name)
}

pub(super) async fn list_tags(target: Target, Parameters(listing): Parameters<Listing>) -> Answer {
    let names = target.table(&[Select]).await?.tags().await?.into_iter().map(|tag| tag.name);
    let page = listing.names(names.filter(|name| name.starts_with(&listing.tag_name_prefix)).collect(), "");
    Ok(page.answer("tags", &page.items))
}

pub(super) async fn show_tag(target: Target) -> Answer {
    let tag = tag_of(&target.table(&[Select]).await?, &target.item).await?;
    let retained = tag.retained_millis.map(|millis| format!("{millis} ms"));
    Ok(Json(
        json!({"tagName": tag.name, "snapshot": tag.snapshot, "tagCreateTime": tag.created_millis, "tagTimeRetained": retained}),
    ))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewTag {
    tag_name: String,
    snapshot_id: Option<SnapshotId>,
    time_retained: Option<String>,
    ignore_if_exists: Option<bool>,
}

pub(super) async fn create_tag(target: Target, Body(request): Body<NewTag>) -> Answer<()> {
    let (table, name, version) = (
        target.table(&[Maintain]).await?,
        request.tag_name.clone(),
        request.snapshot_id.map(Version::Snapshot),
    );
    let duration = |text: String| {
        parse_duration(&text)
            .ok_or_else(|| Error::invalid(format!("'{text}' is not a duration such as '7 d'")))
    };
    let retained = request.time_retained.map(duration).transpose()?;
    let create =
        async move { table.create_expiring_tag(&name, version.as_ref(), false, retained).await.map(drop) };
    match target.change("create_tag", create).await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && request.ignore_if_exists == Some(true) => {
            Ok(())
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(error).about("SNAPSHOT", json!(request.snapshot_id))
        }
        outcome => outcome.about("TAG", request.tag_name),
    }
}

pub(super) async fn remove_tag(target: Target) -> Answer<()> {
    let (table, name) = (target.table(&[Maintain]).await?, target.item.clone());
    target.change("delete_tag", async move { table.delete_tag(&name).await }).await.about("TAG", &target.item)
}

pub(super) async fn list_branches(target: Target) -> Answer {
    Ok(Json(json!({"branches": target.table(&[Select]).await?.branches().await?})))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewBranch {
    #[serde(alias = "toBranch")]
    branch: String,
    from_tag: Option<String>,
}

pub(super) async fn create_branch(
    target: Target,
    Body(NewBranch { branch, from_tag }): Body<NewBranch>,
) -> Answer<()> {
    let (table, name) = (target.table(&[Alter]).await?, branch.clone());
    if let Some(tag) = &from_tag {
        tag_of(&table, tag).await?;
    }
    target
        .change("create_branch", async move { table.create_branch(&name, from_tag.as_deref()).await })
        .await
        .about("BRANCH", branch)
}

pub(super) async fn remove_branch(target: Target) -> Answer<()> {
    let (table, name) = (target.table(&[Alter]).await?, target.item.clone());
    target
        .change("delete_branch", async move { table.delete_branch(&name).await })
        .await
        .about("BRANCH", &target.item)
}

pub(super) async fn rename_branch(target: Target, Body(request): Body<NewBranch>) -> Answer<()> {
    let (table, name) = (target.table(&[Alter]).await?, target.item.clone());
    target
        .change("rename_branch", async move { table.rename_branch(&name, &request.branch).await })
        .await
        .about("BRANCH", &target.item)
}

pub(super) async fn fast_forward(target: Target) -> Answer<()> {
    let (table, name) = (target.table(&[Maintain, Delete]).await?, target.item.clone());
    target
        .change("fast_forward", async move { table.fast_forward(&name).await.map(drop) })
        .await
        .about("BRANCH", &target.item)
}

pub(super) async fn list_consumers(target: Target, Parameters(listing): Parameters<Listing>) -> Answer {
    let page = listing.page(target.table(&[Select]).await?.consumers().await?, |(name, _)| name.clone());
    Ok(page.answer(
        "consumers",
        Vec::from_iter(
            page.items.iter().map(|(name, next)| json!({"consumerId": name, "nextSnapshot": next})),
        ),
    ))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Reset {
    consumer_id: String,
    next_snapshot_id: Option<SnapshotId>,
}

pub(super) async fn reset_consumer(
    target: Target,
    Body(Reset { consumer_id, next_snapshot_id }): Body<Reset>,
) -> Answer<()> {
    let table = target.table(&[Maintain]).await?;
    let reset = async move { table.reset_consumer(&consumer_id, next_snapshot_id).await };
    match target.change("reset_consumer", reset).await {
        Err(error) if error.kind() == ErrorKind::NotFound && next_snapshot_id.is_none() => Ok(()),
        outcome => outcome.about("SNAPSHOT", json!(next_snapshot_id)),
    }
}
