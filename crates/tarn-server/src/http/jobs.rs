//! Jobs. Each route is a statement, so that it cannot differ from SQL.

use axum::extract::State;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use tarn_table::{Error, Result};

use super::{Answer, Api, JsonBody, Parameters, PathParts, Shared};
use crate::engine::{self, Caller};

pub(crate) fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The result's rows as objects.
pub(super) async fn run(api: &Api, caller: &Caller, sql: &str) -> Result<Vec<Value>> {
    let (session, statement) =
        (api.engine.new_session(caller, None, None).await?, engine::split(sql)?.remove(0));
    match api.engine.run(caller, &session, statement).await?.answer {
        engine::Answer::Rows(batches) => batches.objects().await,
        engine::Answer::Done { .. } => Ok(Vec::new()),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Search {
    table: Option<String>,
    topic: Option<String>,
}

pub(super) async fn list(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Parameters(search): Parameters<Search>,
) -> Answer<Json<Value>> {
    let filter = tarn_sql::job_filter(search.table.as_deref(), search.topic.as_deref());
    Ok(Json(
        json!({"jobs": run(&api, &caller, &format!("SELECT * FROM sys.jobs WHERE {filter} ORDER BY name")).await?}),
    ))
}

pub(super) async fn show(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    PathParts(name): PathParts<String>,
) -> Answer<Json<Value>> {
    Ok(Json(run(&api, &caller, &format!("DESCRIBE JOB {}", string(&name))).await?.pop().unwrap_or_default()))
}

pub(super) async fn log(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    PathParts(name): PathParts<String>,
) -> Answer<Json<Value>> {
    Ok(Json(json!({"log": run(&api, &caller, &format!("SHOW JOB LOG {}", string(&name))).await?})))
}

pub(super) async fn remove(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    PathParts(name): PathParts<String>,
) -> Answer<Json<Value>> {
    let (session, sql) =
        (api.engine.new_session(&caller, None, None).await?, format!("DROP JOB {}", string(&name)));
    Ok(Json(
        json!({"warnings": api.engine.run(&caller, &session, engine::split(&sql)?.remove(0)).await?.warnings}),
    ))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reset {
    to: Option<String>,
    timestamp: Option<String>,
    position: Option<String>,
}

pub(super) async fn act(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    PathParts((name, action)): PathParts<(String, String)>,
    JsonBody(reset): JsonBody<Reset>,
) -> Answer<Json<Value>> {
    let job = string(&name);
    let sql = match (action.as_str(), reset.to.as_deref(), reset.timestamp, reset.position) {
        ("start" | "stop", None, None, None) => format!("{action} JOB {job}"),
        ("replay", None, None, None) => format!("CALL sys.replay_quarantine({job})"),
        ("reset", Some(to @ ("earliest" | "latest")), None, None) => format!("RESET JOB {job} TO {to}"),
        ("reset", None, Some(time), None) => format!("RESET JOB {job} TO TIMESTAMP {}", string(&time)),
        ("reset", None, None, Some(position)) => format!("RESET JOB {job} TO POSITION {}", string(&position)),
        _ => {
            let help = r#"there are start, stop, replay, and reset with {"to": "earliest"}, {"to": "latest"}, {"timestamp": ...} or {"position": ...}"#;
            return Err(Error::invalid(format!("a job has no such action as this {action}"))
                .with_help(help)
                .into());
        }
    };
    run(&api, &caller, &sql).await?;
    show(State(api), Extension(caller), PathParts(name)).await
}
