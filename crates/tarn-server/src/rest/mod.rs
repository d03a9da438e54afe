//! Paimon's REST catalog protocol, through which other engines find tables and commit in turn with Tarn.

mod changes;
mod databases;
mod history;
mod paging;
mod partitions;
mod refusal;
mod snapshots;
mod tables;
mod target;
mod views;

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::Uri;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tarn_catalog::TableName;
use tarn_table::{Error, ErrorKind, Result};

use crate::http::{Api, Parameters};
pub(crate) use refusal::response;
use refusal::{About, Body, Refusal};
use target::Target;

const WAREHOUSE: &str = "tarn";

type Answer<T = Json<Value>> = std::result::Result<T, Refusal>;

#[derive(Deserialize)]
struct Identifier {
    database: String,
    object: String,
}

impl Identifier {
    fn name(&self) -> Result<TableName> {
        TableName::new(&self.database, &self.object)
    }

    fn json(name: &TableName) -> Value {
        json!({"database": name.database(), "object": name.table()})
    }
}

#[derive(Deserialize)]
struct Rename {
    source: Identifier,
    destination: Identifier,
}

pub(crate) fn router() -> Router<Arc<Api>> {
    let table = Router::new()
        .route("/", get(tables::show).post(tables::alter).delete(tables::remove))
        .route("/auth", post(tables::authorise))
        .route("/commit", post(snapshots::commit))
        .route("/rollback", post(snapshots::roll_back))
        .route("/snapshot", get(snapshots::latest))
        .route("/snapshots", get(snapshots::list))
        .route("/snapshots/{item}", get(snapshots::show))
        .route("/partitions", get(partitions::list).post(partitions::create))
        .route("/partitions/drop", post(partitions::remove))
        .route("/partitions/mark", post(partitions::mark_done))
        .route("/partitions/list-by-names", post(partitions::list_named))
        .route("/branches", get(history::list_branches).post(history::create_branch))
        .route("/branches/{item}", delete(history::remove_branch))
        .route("/branches/{item}/rename", post(history::rename_branch))
        .route("/branches/{item}/forward", post(history::fast_forward))
        .route("/tags", get(history::list_tags).post(history::create_tag))
        .route("/tags/{item}", get(history::show_tag).delete(history::remove_tag))
        .route("/consumers", get(history::list_consumers))
        .route("/consumers/reset", post(history::reset_consumer));
    let database = Router::new()
        .route("/", get(databases::show).post(databases::alter).delete(databases::remove))
        .route("/register", post(tables::register))
        .route("/tables", get(tables::list).post(tables::create))
        .route("/table-details", get(tables::list_details))
        .nest("/tables/{object}", table)
        .route("/views", get(views::list).post(views::create))
        .route("/view-details", get(views::list_details))
        .route("/views/{object}", get(views::show).post(views::alter).delete(views::remove))
        .route("/functions", get(databases::list_functions))
        .route("/functions/{item}", get(databases::show_function));
    let warehouse = Router::new()
        .route("/databases", get(databases::list).post(databases::create))
        .nest("/databases/{database}", database)
        .route("/tables", get(tables::list_all))
        .route("/tables/id/{item}", get(tables::show_by_id))
        .route("/tables/rename", post(tables::rename))
        .route("/views", get(views::list_all))
        .route("/views/rename", post(views::rename));
    // Paimon's clients take a 405 for success.
    Router::new()
        .route("/config", get(config))
        .nest(&format!("/{WAREHOUSE}"), warehouse)
        .method_not_allowed_fallback(not_implemented)
        .fallback(not_implemented)
}

async fn config(Parameters(query): Parameters<HashMap<String, String>>) -> Answer {
    match query.get("warehouse").filter(|name| !name.is_empty() && *name != WAREHOUSE) {
        Some(name) => Err(Error::new(ErrorKind::NotFound, format!("there is no warehouse {name}"))
            .with_help(format!("set 'warehouse' = '{WAREHOUSE}'"))
            .into()),
        None => Ok(Json(json!({"defaults": {}, "overrides": {"prefix": WAREHOUSE}}))),
    }
}

async fn not_implemented(method: axum::http::Method, uri: Uri) -> Refusal {
    Error::unsupported(format!("{method} {} is not supported", uri.path())).into()
}
