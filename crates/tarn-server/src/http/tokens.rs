//! Trades a login for a short-lived token, which the other ports take as a password.

use axum::http::{HeaderName, StatusCode, header};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use tarn_table::Error;

use super::{Answer, JsonBody};
use crate::engine::Caller;

const DEFAULT_SECONDS: i64 = 3600;
const MAX_SECONDS: i64 = 12 * 3600;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewToken {
    seconds: Option<i64>,
}

pub(super) async fn issue(
    Extension(caller): Extension<Caller>,
    JsonBody(request): JsonBody<NewToken>,
) -> Answer<(StatusCode, [(HeaderName, &'static str); 1], Json<Value>)> {
    let seconds = request.seconds.unwrap_or(DEFAULT_SECONDS);
    if !(1..=MAX_SECONDS).contains(&seconds) {
        return Err(Error::invalid(format!("seconds must be from 1 to {MAX_SECONDS}"))
            .with_help("CREATE TOKEN makes one that lasts longer")
            .into());
    }
    let (secret, token) = caller.catalog.create_token(None, None, 1000 * seconds).await?;

    let answer = json!({"user": caller.principal().to_string(), "name": token.name, "token": secret, "expires_millis": token.expires_millis});
    Ok((StatusCode::CREATED, [(header::CACHE_CONTROL, "no-store")], Json(answer)))
}
