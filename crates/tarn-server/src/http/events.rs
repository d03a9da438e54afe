//! The event log as pages and as server-sent events, and the webhooks that it is sent to.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tarn_catalog::{Event, Login, Privilege, Webhook};
use tarn_table::{Error, ErrorKind, Result, same_name};

use super::{Answer, Api, Failure, JsonBody, Parameters, PathParts, Shared};
use crate::engine::{Caller, Work};

const PAGE: usize = 1000;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    after: Option<i64>,
    limit: Option<usize>,
    /// Split by commas.
    types: Option<String>,
    /// `database.table`.
    table: Option<String>,
}

impl Wanted {
    fn admits(&self, event: &Event) -> bool {
        self.types.as_ref().is_none_or(|types| types.split(',').any(|kind| kind == event.kind))
            && self
                .table
                .as_ref()
                .is_none_or(|table| same_name(table, &format!("{}.{}", event.database, event.table)))
    }
}

/// A cursor that the log cannot serve is gone for good.
fn gone(error: Error) -> Failure {
    if error.kind() == ErrorKind::NotFound {
        Failure::with_status(StatusCode::GONE, error)
    } else {
        error.into()
    }
}

pub(super) async fn read(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Extension(login): Extension<Login>,
    Parameters(wanted): Parameters<Wanted>,
    headers: HeaderMap,
) -> Answer<Response> {
    wanted.types.iter().flat_map(|types| types.split(',')).try_for_each(Event::check_kind)?;
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let resumed = text("last-event-id")
        .map(|id| id.parse().map_err(|_| Error::invalid("Last-Event-ID is not the id of an event")));
    let (cursor, service) = (resumed.transpose()?.or(wanted.after).unwrap_or(0), api.engine.service.clone());
    let mut events =
        service.events(cursor, wanted.limit.unwrap_or(PAGE).clamp(1, PAGE)).await.map_err(gone)?;
    if !text(header::ACCEPT.as_str()).is_some_and(|accept| accept.contains("text/event-stream")) {
        let cursor = events.last().map_or(cursor, |last| last.id);
        events.retain(|event| wanted.admits(event) && caller.catalog.may_know_of(event));
        return Ok(Json(json!({"events": events, "cursor": cursor})).into_response());
    }
    let engine = api.engine.clone();
    let pages = stream::try_unfold(cursor, move |cursor| {
        let (service, engine, login) = (service.clone(), engine.clone(), login.clone());
        async move {
            service.wait_for_event(cursor).await;
            engine.check_login(&login).await?;
            let events = service.events(cursor, PAGE).await?;
            let cursor = events.last().map_or(cursor, |last| last.id);
            Ok::<_, Error>(Some((stream::iter(events).map(Ok::<_, Error>), cursor)))
        }
    });
    let events = pages.try_flatten().try_filter(move |event| {
        std::future::ready(wanted.admits(event) && caller.catalog.may_know_of(event))
    });
    let framed =
        events.map_ok(|event| sse::Event::default().id(event.id.to_string()).data(json!(event).to_string()));
    let until_drained = framed.take_until(api.engine.draining.clone().cancelled_owned());
    Ok(Sse::new(until_drained).keep_alive(KeepAlive::default()).into_response())
}

fn describe(webhook: &Webhook) -> Value {
    // A query often holds the receiver's token.
    let url = webhook.url.split_once('?').map_or(webhook.url.clone(), |(start, _)| format!("{start}?****"));
    json!({"name": webhook.name, "url": tarn_ingest::shown_option("url", &url), "types": webhook.types, "cursor": webhook.delivered, "owner": webhook.owner.user()})
}

/// The caller's own, or an administrator's choice of all.
async fn webhooks_of(api: &Api, caller: &Caller) -> Result<Vec<Webhook>> {
    caller.catalog.require(Privilege::Connect)?;
    let (mut webhooks, sees_all) =
        (api.engine.service.webhooks().await?, caller.catalog.require(Privilege::Admin).is_ok());
    webhooks.retain(|webhook| sees_all || webhook.owner == *caller.principal());
    Ok(webhooks)
}

pub(super) async fn list_webhooks(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
) -> Answer<Json<Value>> {
    let with_error = |webhook: &Webhook| {
        let mut described = describe(webhook);
        described["last_error"] = json!(api.deliveries.last_error(&webhook.name));
        described
    };
    Ok(Json(json!({"webhooks": Vec::from_iter(webhooks_of(&api, &caller).await?.iter().map(with_error))})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewWebhook {
    name: String,
    url: String,
    #[serde(default)]
    types: Vec<String>,
    after: Option<i64>,
}

/// This is the only time that the secret is shown.
pub(super) async fn add_webhook(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    JsonBody(request): JsonBody<NewWebhook>,
) -> Answer<(StatusCode, Json<Value>)> {
    caller.catalog.require(Privilege::Connect)?;
    let mut webhook = Webhook::default();
    webhook.owner = caller.principal().clone();
    // Its path may be a token too.
    let origin =
        reqwest::Url::parse(&request.url).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    (webhook.name, webhook.url, webhook.types) = (request.name, request.url, request.types);
    webhook.delivered = request.after.unwrap_or(api.engine.service.newest_event_id().await?);
    let (engine, work) =
        (api.engine.clone(), Work::change(format!("add webhook {} at {origin}", webhook.name)));
    let webhook = engine
        .perform(&caller, work, async move { api.deliveries.add(webhook).await })
        .await
        .map_err(gone)?;
    let mut described = describe(&webhook);
    described["secret"] = webhook.secret.into();
    Ok((StatusCode::CREATED, Json(described)))
}

pub(super) async fn remove_webhook(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    PathParts(name): PathParts<String>,
) -> Answer<StatusCode> {
    if webhooks_of(&api, &caller).await?.iter().all(|webhook| webhook.name != name) {
        caller.catalog.require(Privilege::Admin)?;
    }
    let (engine, work) = (api.engine.clone(), Work::change(format!("remove webhook {name}")));
    engine.perform(&caller, work, async move { api.deliveries.remove(&name).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}
