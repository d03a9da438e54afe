//! SQL, sessions, and the list of queries.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tarn_catalog::Principal;
use tarn_sql::{Effect, Parameter};
use tarn_table::{Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

use super::formats::{Format, respond};
use super::{Answer, JsonBody, PathParts, Shared};
use crate::engine::{Caller, SharedSession, after_writes, split};
use crate::{hex, locked, random_bytes};

const IDLE_LIMIT: Duration = Duration::from_secs(12 * 3600);
/// For each user.
const MAX_SESSIONS: usize = 10_000;

#[derive(Default)]
pub(super) struct Sessions(Mutex<HashMap<String, Open>>);

struct Open {
    owner: Principal,
    session: SharedSession,
    used: Instant,
    /// Of the requests that are under way.
    cancel: CancellationToken,
}

impl Sessions {
    fn with<T>(&self, id: &str, caller: &Caller, work: impl FnOnce(&mut Open) -> T) -> Result<T> {
        let mut sessions = locked(&self.0);
        let own = sessions
            .get_mut(id)
            .filter(|open| open.owner == *caller.principal() && open.used.elapsed() < IDLE_LIMIT);
        let open = own.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, "the session has ended: it was idle, or the server restarted")
                .with_help("open a new one")
        })?;
        open.used = Instant::now();
        Ok(work(open))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSession {
    database: Option<String>,
    time_zone: Option<String>,
}

pub(super) async fn open_session(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    JsonBody(request): JsonBody<NewSession>,
) -> Answer<Json<Value>> {
    let session =
        api.engine.new_session(&caller, request.database.as_deref(), request.time_zone.as_deref()).await?;
    let (id, mut sessions) = (hex(&random_bytes::<16>()), locked(&api.sessions.0));
    sessions.retain(|_, open| open.used.elapsed() < IDLE_LIMIT);
    if sessions.values().filter(|open| open.owner == *caller.principal()).count() >= MAX_SESSIONS {
        return Err(Error::new(ErrorKind::Busy, format!("{MAX_SESSIONS} sessions are open"))
            .with_help("close some")
            .into());
    }
    let (owner, cancel) = (caller.principal().clone(), CancellationToken::new());
    sessions.insert(id.clone(), Open { owner, session, used: Instant::now(), cancel });
    Ok(Json(json!({"id": id})))
}

pub(super) async fn close_session(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    PathParts(id): PathParts<String>,
) -> Answer<StatusCode> {
    api.sessions.with(&id, &caller, |_| ())?;
    locked(&api.sessions.0).remove(&id);
    Ok(StatusCode::NO_CONTENT)
}

/// A statement's id comes only with its first rows, which may be too late to cancel it by.
pub(super) async fn cancel_session(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    PathParts(id): PathParts<String>,
) -> Answer<StatusCode> {
    api.sessions.with(&id, &caller, |open| std::mem::take(&mut open.cancel).cancel())?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SqlRequest {
    sql: String,
    #[serde(default)]
    parameters: Vec<Box<RawValue>>,
    format: Option<Format>,
    session: Option<String>,
    database: Option<String>,
    time_zone: Option<String>,
    timeout_ms: Option<std::num::NonZeroU64>,
}

/// From its text, since a number would lose digits as a float.
fn parameter(raw: &RawValue) -> Parameter {
    let text = raw.get();
    match serde_json::from_str(text) {
        Ok(Value::Null) => Parameter::Null,
        Ok(Value::Bool(flag)) => Parameter::Boolean(flag),
        Ok(Value::Number(_)) if text.contains(['e', 'E']) => Parameter::Float(text.into()),
        Ok(Value::Number(_)) => Parameter::Exact(text.into()),
        Ok(Value::String(text)) => Parameter::Text(text),
        Ok(Value::Array(_)) if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) => {
            Parameter::Array(items.into_iter().map(parameter).collect())
        }
        _ => Parameter::Text(text.into()),
    }
}

/// Runs a script, and answers with the result of its last statement.
pub(super) async fn run(
    State(api): Shared,
    Extension(mut caller): Extension<Caller>,
    headers: HeaderMap,
    JsonBody(request): JsonBody<SqlRequest>,
) -> Answer<Response> {
    caller.timeout = request.timeout_ms.map(|millis| Duration::from_millis(millis.get()));
    let session = match &request.session {
        Some(_) if request.database.is_some() || request.time_zone.is_some() => {
            return Err(Error::invalid("a session has its own database and time zone")
                .with_help("leave them out")
                .into());
        }
        Some(id) => {
            let (session, cancel) =
                api.sessions.with(id, &caller, |open| (open.session.clone(), open.cancel.clone()))?;
            caller.cancel = cancel;
            session
        }
        None => {
            api.engine.new_session(&caller, request.database.as_deref(), request.time_zone.as_deref()).await?
        }
    };
    let (statements, parameters) =
        (split(&request.sql)?, Vec::from_iter(request.parameters.iter().map(|raw| parameter(raw))));
    let wanted = statements.iter().map(|statement| statement.parameter_count()).max().unwrap_or(0);
    if statements.iter().filter(|statement| statement.parameter_count() > 0).count() > 1 {
        return Err(Error::invalid("only one statement of a script may have parameters")
            .with_help("send each by itself")
            .into());
    }
    if wanted != parameters.len() {
        return Err(Error::invalid(format!(
            "the SQL has {wanted} parameters, but {} values",
            parameters.len()
        ))
        .into());
    }
    let (count, mut warnings, mut has_written) = (statements.len(), Vec::new(), false);
    for (number, statement) in (1..).zip(statements) {
        let was_written = has_written;
        let within = |error: Error| {
            let error = if was_written { after_writes(error) } else { error };
            if count > 1 { error.within(format!("statement {number}")) } else { error }
        };
        if caller.cancel.is_cancelled() {
            return Err(within(Error::new(ErrorKind::Cancelled, "the statement was cancelled")).into());
        }
        let mut reply =
            api.engine.run(&caller, &session, statement.bind(&parameters)?).await.map_err(within)?;
        has_written |= reply.effect == Effect::Writes;
        warnings.append(&mut reply.warnings);
        if number == count {
            let database = session.lock().await.database().to_owned();
            let format = request.format.unwrap_or_else(|| Format::accepted(&headers));
            return Ok(respond(reply.answer, warnings, &database, format)?);
        }
        reply.answer.finish().await.map_err(within)?;
    }
    Err(Error::invalid("the SQL has no statement").into())
}

pub(super) async fn list_queries(Extension(caller): Extension<Caller>) -> Answer<Json<Value>> {
    Ok(Json(json!({"queries": caller.catalog.activities()?})))
}

pub(super) async fn show_query(
    Extension(caller): Extension<Caller>,
    PathParts(id): PathParts<i64>,
) -> Answer<Json<Value>> {
    Ok(Json(json!(caller.catalog.activity(id)?)))
}

pub(super) async fn cancel_query(
    Extension(caller): Extension<Caller>,
    PathParts(id): PathParts<i64>,
) -> Answer<StatusCode> {
    caller.catalog.cancel_activity(id)?;
    Ok(StatusCode::NO_CONTENT)
}
