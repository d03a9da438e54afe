//! A login that a browser keeps, in two halves that every request must show.
//!
//! The cookie is out of a script's reach, but a browser sends it unasked, and to every port of the host. The key is sent
//! only by the console's own pages, in a header that no other site can set. So neither is of use alone.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use tarn_catalog::{Credentials, Login, Privilege};
use tarn_table::{Error, ErrorKind, Result};

use super::PROTOCOL;
use crate::engine::Engine;
use crate::http::{Answer, JsonBody, Shared, check_site, refuse_login};
use crate::{hex, locked, random_bytes, sha256};

pub(crate) const KEY_HEADER: &str = "tarn-console";
const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// One more ends the user's oldest.
const MAX_FOR_USER: usize = 100;
/// Anybody may send one.
const MAX_FORM_BYTES: usize = 1 << 20;

pub(crate) struct Logins {
    /// By the digest of both halves.
    open: Mutex<HashMap<String, (Login, Instant)>>,
    has_tls: bool,
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Servers on one host share their cookies, so the name has the port.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = text(headers, "host").rsplit(':').next().and_then(|port| port.parse::<u16>().ok());
    format!("tarn_login_{}", port.unwrap_or(0))
}

fn digest(cookie: &str, key: &str) -> String {
    hex(sha256(format!("{cookie} {key}").as_bytes()).as_ref())
}

fn shown_digest(headers: &HeaderMap) -> String {
    let (start, lines) = (format!("{}=", cookie_name(headers)), headers.get_all(header::COOKIE).iter());
    // Another program's cookie need not be ASCII.
    let mut cookies = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let own = cookies.find_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(&start));
    digest(own.unwrap_or_default(), text(headers, KEY_HEADER))
}

impl Logins {
    pub(crate) fn new(has_tls: bool) -> Self {
        Self { open: Mutex::default(), has_tls }
    }

    pub(crate) async fn resume(
        &self,
        engine: &Engine,
        headers: &HeaderMap,
        address: IpAddr,
    ) -> Result<Login> {
        match self.find(engine, headers, address).await? {
            Some(login) => Ok(login),
            // That is refused on the record, or while there are no users admitted.
            None => engine.log_in(Credentials::None, address, PROTOCOL).await,
        }
    }

    async fn find(&self, engine: &Engine, headers: &HeaderMap, address: IpAddr) -> Result<Option<Login>> {
        let open = locked(&self.open)
            .get(&shown_digest(headers))
            .filter(|(_, began)| began.elapsed() < LIFETIME)
            .cloned();
        let Some((login, _)) = open else { return Ok(None) };
        match engine.check_login(&login).await {
            Err(error) if error.kind() == ErrorKind::Denied => Ok(None),
            checked => checked.map(|()| Some(login.used_from(address))),
        }
    }

    /// Returns the cookie and the key.
    fn keep(&self, login: Login) -> (String, String) {
        let (cookie, key, mut open) =
            (hex(&random_bytes::<32>()), hex(&random_bytes::<32>()), locked(&self.open));
        let own = Vec::from_iter(
            open.values().filter(|(other, _)| other.principal == login.principal).map(|(_, began)| *began),
        );
        let surplus = own.iter().min().filter(|_| own.len() >= MAX_FOR_USER);
        open.retain(|_, (other, began)| {
            began.elapsed() < LIFETIME && !(other.principal == login.principal && surplus == Some(began))
        });
        open.insert(digest(&cookie, &key), (login, Instant::now()));
        (cookie, key)
    }

    /// An empty one is removed.
    fn with_cookie(&self, request: &HeaderMap, cookie: &str, body: Value) -> Response {
        // A proxy in front may have the TLS.
        let secure =
            if self.has_tls || text(request, "origin").starts_with("https:") { "; Secure" } else { "" };
        let age = if cookie.is_empty() { 0 } else { LIFETIME.as_secs() };
        let line = format!(
            "{}={cookie}; Path=/; Max-Age={age}; HttpOnly; SameSite=Strict{secure}",
            cookie_name(request)
        );
        ([(header::SET_COOKIE, line), (header::CACHE_CONTROL, "no-store".into())], Json(body)).into_response()
    }
}

/// A form on another site cannot set the header.
fn check_sender(headers: &HeaderMap) -> Result<()> {
    if !headers.contains_key(KEY_HEADER) {
        return Err(Error::new(ErrorKind::Forbidden, "only the console's pages log in here")
            .with_help("send Basic or Bearer credentials with each request"));
    }
    check_site(headers, true)
}

/// Who is logged in, if anybody is.
pub(super) async fn show(
    State(api): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
) -> Answer<Response> {
    let (engine, has_users) = (&api.engine, api.engine.has_users().await?);
    check_site(&headers, has_users)?;
    let login = match has_users {
        true => api.logins.find(engine, &headers, peer.ip()).await?,
        false => Some(engine.log_in(Credentials::None, peer.ip(), PROTOCOL).await?),
    };
    let mut answer =
        json!({"has_users": has_users, "takes_kerberos": engine.accepts_kerberos(), "user": null});
    if let Some(login) = login {
        let catalog = engine.caller(&login.principal, PROTOCOL).catalog;
        let held = Privilege::ON_SERVER.iter().filter(|privilege| catalog.require(**privilege).is_ok());
        answer["privileges"] = held.map(ToString::to_string).collect();
        (answer["user"], answer["version"]) =
            (login.principal.to_string().into(), env!("CARGO_PKG_VERSION").into());
    }
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(answer)).into_response())
}

/// With neither, the browser is asked for a Kerberos ticket.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Form {
    user: Option<String>,
    password: Option<String>,
}

pub(super) async fn log_in(
    State(api): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    JsonBody(form): JsonBody<Form, MAX_FORM_BYTES>,
) -> Answer<Response> {
    check_sender(&headers)?;
    let credentials = match (form.user, form.password) {
        (Some(user), Some(password)) => Credentials::Password { user, password },
        _ => api.engine.credentials(headers.get(header::AUTHORIZATION).map(HeaderValue::as_bytes)),
    };
    if matches!(credentials, Credentials::None) && api.engine.accepts_kerberos() {
        return Ok((StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Negotiate")]).into_response());
    }
    Ok(match api.engine.log_in(credentials, peer.ip(), PROTOCOL).await {
        Ok(login) => {
            locked(&api.logins.open).remove(&shown_digest(&headers));
            let (cookie, key) = api.logins.keep(login);
            api.logins.with_cookie(&headers, &cookie, json!({"key": key}))
        }
        Err(error) => refuse_login(&api.engine, PROTOCOL, error),
    })
}

pub(super) async fn log_out(State(api): Shared, headers: HeaderMap) -> Answer<Response> {
    check_sender(&headers)?;
    locked(&api.logins.open).remove(&shown_digest(&headers));
    Ok(api.logins.with_cookie(&headers, "", json!({})))
}
