//! The console. Its pages are the files in `console/` beside `src/`, which the browser runs as they are.
//!
//! They change things only by the SQL and the routes that any client has. The routes here are theirs alone, and may differ
//! between releases: a login that a browser can keep, and the lists and charts that a page refreshes.

mod files;
mod lists;
mod logins;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};

pub(crate) use logins::{KEY_HEADER, Logins};

use crate::http::Api;

/// In the audit trail, the metrics and the list of queries.
pub(crate) const PROTOCOL: &str = "console";

/// What a page's address starts with.
const SECTIONS: [&str; 6] = ["tables", "jobs", "maintenance", "monitoring", "sql", "access"];

pub(crate) fn router() -> Router<Arc<Api>> {
    Router::new().route("/console/list", post(lists::list)).route("/console/chart", post(lists::chart))
}

/// What needs no login.
pub(crate) fn open_router() -> Router<Arc<Api>> {
    let router = Router::new()
        .route("/", get(files::page))
        .route("/console/files/{*path}", get(files::file))
        .route("/console/login", get(logins::show).post(logins::log_in).delete(logins::log_out));
    SECTIONS
        .iter()
        .flat_map(|name| [format!("/{name}"), format!("/{name}/{{*rest}}")])
        .fold(router, |router, path| router.route(&path, get(files::page)))
}
