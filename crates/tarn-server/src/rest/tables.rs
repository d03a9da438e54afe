//! Tables and their schemas.

use std::collections::BTreeMap;

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};
use tarn_catalog::{Catalog, Privilege, TableName};
use tarn_table::{Error, ErrorKind, Field, Outline, Result, TableDefinition};

use super::changes::Change;
use super::paging::{Listing, like};
use super::{About, Answer, Body, Identifier, Parameters, Rename, Target};
use crate::{hex, sha256};

/// Changes when a table is dropped and made again, so that a writer of the old one cannot commit to the new.
pub(super) async fn id_of(catalog: &Catalog, name: &TableName) -> Result<String> {
    let outline = catalog.outline(name).await?;
    let first = outline.first_schema().await?;
    Ok(hex(&sha256(format!("{} {}", first.time_millis, outline.location()).as_bytes()).as_ref()[..16]))
}

async fn describe(
    catalog: &Catalog,
    name: &TableName,
    outline: &Outline,
    branch: Option<&str>,
) -> Result<Value> {
    let (first, schema) = futures::try_join!(outline.first_schema(), outline.schema())?;
    Ok(json!({
        "id": id_of(catalog, name).await?,
        "database": name.database(),
        "name": branch.map_or(name.table().into(), |branch| format!("{}$branch_{branch}", name.table())),
        "path": outline.location(),
        "isExternal": catalog.is_external(name).await?,
        "schemaId": schema.id,
        "schema": {
            "fields": schema.fields,
            "partitionKeys": schema.partition_keys,
            "primaryKeys": schema.primary_keys,
            "options": tarn_ingest::shown_options(&schema.options),
            "comment": schema.comment,
        },
        "createdAt": first.time_millis,
        "updatedAt": schema.time_millis,
    }))
}

pub(super) async fn show(target: Target) -> Answer {
    Ok(Json(
        describe(&target.catalog, &target.table_name().await?, &target.outline(&[]).await?, target.branch())
            .await?,
    ))
}

pub(super) async fn show_by_id(Target { catalog, item: id, .. }: Target) -> Answer {
    for name in catalog.all_tables(&|_| true).await? {
        if id_of(&catalog, &name).await.is_ok_and(|own| own == id) {
            return Ok(Json(describe(&catalog, &name, &catalog.outline(&name).await?, None).await?));
        }
    }
    Err(Error::new(ErrorKind::NotFound, format!("no table has the id {id}"))).about("TABLE", id)
}

pub(super) async fn list(target: Target, Parameters(listing): Parameters<Listing>) -> Answer {
    let page =
        listing.names(target.catalog.tables(&target.database().await?).await?, &listing.table_name_pattern);
    Ok(page.answer("tables", &page.items))
}

pub(super) async fn list_details(target: Target, Parameters(listing): Parameters<Listing>) -> Answer {
    let (database, catalog) = (target.database().await?, &target.catalog);
    let (page, mut details) =
        (listing.names(catalog.tables(&database).await?, &listing.table_name_pattern), Vec::new());
    for name in page.items.iter().filter_map(|table| TableName::new(&database, table).ok()) {
        let table = describe(catalog, &name, &catalog.outline(&name).await?, None).await?;
        if ["", table["schema"]["options"]["type"].as_str().unwrap_or("table")]
            .contains(&listing.table_type.as_str())
        {
            details.push(table);
        }
    }
    Ok(page.answer("tableDetails", details))
}

pub(super) async fn list_all(target: Target, Parameters(listing): Parameters<Listing>) -> Answer {
    let (mut names, matches) = (
        target.catalog.all_tables(&like(&listing.database_name_pattern)).await?,
        like(&listing.table_name_pattern),
    );
    names.retain(|name| matches(name.table()));
    let page = listing.page(names, TableName::to_string);
    Ok(page.answer("tables", Vec::from_iter(page.items.iter().map(Identifier::json))))
}

#[derive(Deserialize)]
pub(super) struct Create {
    identifier: Identifier,
    schema: Schema,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Schema {
    fields: Vec<Field>,
    partition_keys: Option<Vec<String>>,
    primary_keys: Option<Vec<String>>,
    options: Option<BTreeMap<String, String>>,
    comment: Option<String>,
}

pub(super) async fn create(target: Target, Body(Create { identifier, schema }): Body<Create>) -> Answer<()> {
    let (name, catalog) =
        (TableName::new(&target.database().await?, &identifier.object)?, target.catalog.clone());
    let mut definition = TableDefinition::new(schema.fields);
    definition.partition_by = schema.partition_keys.unwrap_or_default();
    definition.primary_key = schema.primary_keys.unwrap_or_default();
    (definition.options, definition.comment) = (schema.options.unwrap_or_default(), schema.comment);
    let created =
        target.change("create table", async move { catalog.create_table(&name, definition).await.map(drop) });
    created.await.about("TABLE", identifier.object)
}

#[derive(Deserialize)]
pub(super) struct Register {
    identifier: Identifier,
    path: String,
}

pub(super) async fn register(
    target: Target,
    Body(Register { identifier, path }): Body<Register>,
) -> Answer<()> {
    let (name, catalog) =
        (TableName::new(&target.database().await?, &identifier.object)?, target.catalog.clone());
    target
        .change("register_table", async move { catalog.register_table(&name, &path).await })
        .await
        .about("TABLE", identifier.object)
}

#[derive(Deserialize)]
pub(super) struct Alter {
    changes: Vec<Change>,
}

pub(super) async fn alter(target: Target, Body(request): Body<Alter>) -> Answer<()> {
    let table = target.table(&[Privilege::Alter]).await?;
    let changes = request.changes.into_iter().map(|change| change.translate(table.schema()));
    let (changes, catalog) = (changes.collect::<Result<Vec<_>>>()?.concat(), target.catalog.clone());
    // Java's client ignores a 404 or a 409 that it cannot place, so a refused change is a 400.
    let refused = |error: Error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::AlreadyExists => Error::invalid(error),
        _ => error,
    };
    Ok(target
        .change("alter table", async move { catalog.alter_table(&table, changes).await.map(drop) })
        .await
        .map_err(refused)?)
}

pub(super) async fn remove(target: Target) -> Answer<()> {
    let (name, catalog) = (target.table_name().await?, target.catalog.clone());
    if target.object.contains('$') {
        return Err(Error::invalid(format!(
            "{} is a part of a table, and cannot be dropped as one",
            target.object
        ))
        .into());
    }
    target
        .change("drop table", async move { catalog.drop_table(&name).await })
        .await
        .about("TABLE", &target.object)
}

pub(super) async fn rename(target: Target, Body(request): Body<Rename>) -> Answer<()> {
    let (old, new, catalog) = (request.source.name()?, request.destination.name()?, target.catalog.clone());
    catalog.find_table(&old).await.about("TABLE", old.table())?;
    catalog.find_database(new.database()).await.about("DATABASE", new.database())?;
    let renamed = target.change("alter table", async move { catalog.rename_table(&old, &new).await });
    renamed.await.about("TABLE", request.destination.object)
}

/// An engine that reads the files itself could not be held to a filter or a mask, so it is refused where one holds.
pub(super) async fn authorise(target: Target) -> Answer {
    target.outline(&[Privilege::Select]).await.map(|_| Json(json!({"filter": [], "columnMasking": {}})))
}
