//! Metrics, tasks and alerts.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::jobs::{run, string};
use super::{Answer, Parameters, Shared};
use crate::engine::Caller;

/// Routes and methods that there are not count as one, so that no caller can make series.
pub(super) async fn count(State(api): Shared, request: Request, next: Next) -> Response {
    let (arrived, route) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let known = ["GET", "POST", "DELETE", "PUT", "HEAD"].into_iter().find(|known| *known == request.method());
    let response = next.run(request).await;
    let (method, route, took) =
        (known.unwrap_or("other"), route.as_ref().map_or("other", MatchedPath::as_str), arrived.elapsed());
    api.engine.services.metrics.count_request(method, route, response.status().as_str(), took);
    tracing::debug!(
        method,
        route,
        status = response.status().as_u16(),
        millis = took.as_millis() as u64,
        "request"
    );
    response
}

pub(super) async fn metrics(State(api): Shared, Extension(caller): Extension<Caller>) -> Answer<Response> {
    caller.catalog.require(tarn_catalog::Privilege::Monitor)?;
    let text = api.engine.services.exposition().await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Search {
    state: Option<String>,
}

async fn list(State(api): Shared, caller: &Caller, name: &str, search: Search) -> Answer<Json<Value>> {
    let filter = search.state.map_or("true".into(), |state| format!("state = {}", string(&state)));
    Ok(Json(
        json!({name: run(&api, caller, &format!("SELECT * FROM sys.{name} WHERE {filter} ORDER BY id DESC")).await?}),
    ))
}

pub(super) async fn tasks(
    api: Shared,
    Extension(caller): Extension<Caller>,
    Parameters(search): Parameters<Search>,
) -> Answer<Json<Value>> {
    list(api, &caller, "tasks", search).await
}

pub(super) async fn alerts(
    api: Shared,
    Extension(caller): Extension<Caller>,
    Parameters(search): Parameters<Search>,
) -> Answer<Json<Value>> {
    list(api, &caller, "alerts", search).await
}
