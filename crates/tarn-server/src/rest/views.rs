//! Views. They are the ones that SQL sees, with the other engines' dialects kept beside Tarn's query.

use std::collections::BTreeMap;

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};
use tarn_catalog::{TableName, View};
use tarn_table::{Error, ErrorKind, Field};

use super::paging::{Listing, like};
use super::{About, Answer, Body, Identifier, Parameters, Rename, Target};

async fn find(target: &Target, name: &TableName) -> Answer<(TableName, View)> {
    target.catalog.require_sight(name)?;
    let found = target.catalog.view(name).await?;
    found
        .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("view {name} does not exist")))
        .about("VIEW", name.table())
}

async fn describe(target: &Target, name: &TableName) -> Answer<Value> {
    let (name, view) = find(target, name).await?;
    let fields =
        target.engine.view_fields(&target.caller, &name, &view).await.map_err(|error| {
            if error.kind() == ErrorKind::Forbidden { error } else { Error::invalid(error) }
        })?;
    let schema = json!({"fields": fields, "query": view.query, "dialects": view.dialects, "comment": view.comment, "options": tarn_ingest::shown_options(&view.options)});
    Ok(json!({"id": name.to_string(), "name": name.table(), "schema": schema}))
}

async fn store(target: &Target, name: TableName, view: View, replace: bool) -> Answer<()> {
    let (catalog, shown) = (target.catalog.clone(), name.table().to_owned());
    target
        .change("create view", async move { catalog.create_view(&name, &view, replace).await })
        .await
        .about("VIEW", shown)
}

pub(super) async fn show(target: Target) -> Answer {
    describe(&target, &target.name()?).await.map(Json)
}

pub(super) async fn list(target: Target, Parameters(listing): Parameters<Listing>) -> Answer {
    let page =
        listing.names(target.catalog.views(&target.database().await?).await?, &listing.table_name_pattern);
    Ok(page.answer("views", &page.items))
}

pub(super) async fn list_details(target: Target, Parameters(listing): Parameters<Listing>) -> Answer {
    let (database, mut details) = (target.database().await?, Vec::new());
    let page = listing.names(target.catalog.views(&database).await?, &listing.table_name_pattern);
    for view in &page.items {
        match describe(&target, &TableName::new(&database, view)?).await {
            Err(refusal) if refusal.is_forbidden() => {}
            described => details.push(described?),
        }
    }
    Ok(page.answer("viewDetails", details))
}

pub(super) async fn list_all(target: Target, Parameters(listing): Parameters<Listing>) -> Answer {
    let (in_database, matches) = (like(&listing.database_name_pattern), like(&listing.table_name_pattern));
    let views = target
        .engine
        .relations(&target.caller, false)
        .await?
        .into_iter()
        .filter(|relation| relation.view_query.is_some());
    let names =
        views.map(|view| view.name).filter(|name| in_database(name.database()) && matches(name.table()));
    let page = listing.page(names.collect(), TableName::to_string);
    Ok(page.answer("views", Vec::from_iter(page.items.iter().map(Identifier::json))))
}

#[derive(Deserialize)]
pub(super) struct Create {
    identifier: Identifier,
    schema: Schema,
}

#[derive(Deserialize)]
struct Schema {
    fields: Vec<Field>,
    query: String,
    dialects: Option<BTreeMap<String, String>>,
    comment: Option<String>,
    options: Option<BTreeMap<String, String>>,
}

pub(super) async fn create(target: Target, Body(Create { identifier, schema }): Body<Create>) -> Answer<()> {
    let mut view = View::default();
    view.columns = schema.fields.iter().map(|field| field.name.clone()).collect();
    (view.query, view.fields, view.comment) = (schema.query, schema.fields, schema.comment);
    (view.dialects, view.options) = (schema.dialects.unwrap_or_default(), schema.options.unwrap_or_default());
    store(&target, TableName::new(&target.database().await?, &identifier.object)?, view, false).await
}

#[derive(Deserialize)]
pub(super) struct Alter {
    changes: Vec<Change>,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "camelCase")]
enum Change {
    SetOption { key: String, value: String },
    RemoveOption { key: String },
    UpdateComment { comment: Option<String> },
    AddDialect { dialect: String, query: String },
    UpdateDialect { dialect: String, query: String },
    DropDialect { dialect: String },
}

pub(super) async fn alter(target: Target, Body(request): Body<Alter>) -> Answer<()> {
    let (name, mut view) = find(&target, &target.name()?).await?;
    for change in request.changes {
        match change {
            Change::SetOption { key, value } => drop(view.options.insert(key, value)),
            Change::RemoveOption { key } => drop(view.options.remove(&key)),
            Change::UpdateComment { comment } => view.comment = comment,
            Change::AddDialect { dialect, .. } if view.dialects.contains_key(&dialect) => {
                return Err(Error::new(
                    ErrorKind::AlreadyExists,
                    format!("view {name} has the dialect {dialect}"),
                ))
                .about("DIALECT", dialect);
            }
            Change::UpdateDialect { dialect, .. } | Change::DropDialect { dialect }
                if !view.dialects.contains_key(&dialect) =>
            {
                return Err(Error::new(ErrorKind::NotFound, format!("view {name} has no dialect {dialect}")))
                    .about("DIALECT", dialect);
            }
            Change::AddDialect { dialect, query } | Change::UpdateDialect { dialect, query } => {
                drop(view.dialects.insert(dialect, query))
            }
            Change::DropDialect { dialect } => drop(view.dialects.remove(&dialect)),
        }
    }
    store(&target, name, view, true).await
}

async fn drop_view(target: &Target, name: TableName) -> Answer<()> {
    let (catalog, shown) = (target.catalog.clone(), name.table().to_owned());
    target.change("drop view", async move { catalog.drop_view(&name).await }).await.about("VIEW", shown)
}

pub(super) async fn remove(target: Target) -> Answer<()> {
    drop_view(&target, target.name()?).await
}

pub(super) async fn rename(target: Target, Body(request): Body<Rename>) -> Answer<()> {
    let ((old, view), new) = (find(&target, &request.source.name()?).await?, request.destination.name()?);
    if !tarn_table::same_name(old.database(), new.database()) {
        return Err(Error::invalid(format!(
            "view {old} cannot leave its database, in which its query's names are"
        ))
        .into());
    }
    target.catalog.require_on(tarn_catalog::Privilege::Drop, &old)?;
    store(&target, new, view, false).await?;
    drop_view(&target, old).await
}
