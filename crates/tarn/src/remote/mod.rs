//! `--url`: the same commands, sent to a server.

mod load;
mod session;

use std::path::PathBuf;

use reqwest::{Certificate, Client, Method, RequestBuilder, Response, Url};
use serde_json::Value;
use tarn_table::{Error, ErrorKind, Result};

pub(crate) use load::load;
pub(crate) use session::RemoteSession;

pub(crate) struct Remote {
    client: Client,
    url: Url,
    login: Login,
}

/// Secrets come from the environment, since any user of a machine can see a command's arguments.
enum Login {
    /// Or as the URL says.
    None,
    Password(String, String),
    Token(String),
}

impl Login {
    fn of(user: Option<String>) -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        match (user, variable("TARN_PASSWORD"), variable("TARN_TOKEN")) {
            (Some(user), Some(password), _) | (Some(user), None, Some(password)) => {
                Ok(Self::Password(user, password))
            }
            (Some(user), ..) => Err(Error::invalid(format!("there is no password for {user}"))
                .with_help("put it in TARN_PASSWORD")),
            (None, _, token) => Ok(token.map_or(Self::None, |token| Self::Token(token.trim().into()))),
        }
    }
}

impl Remote {
    pub(crate) fn new(text: &str, user: Option<String>, authority: Option<PathBuf>) -> Result<Self> {
        let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| {
            Error::invalid(format!("--url cannot be '{}'", tarn_ingest::shown_option("url", text)))
                .with_help("give one such as http://127.0.0.1:8470")
        })?;
        let mut builder = Client::builder()
            .connect_timeout(std::time::Duration::from_secs(10))
            .tls_built_in_root_certs(url.scheme() == "https");
        if let Some(file) = authority {
            let pem =
                std::fs::read(&file).map_err(|cause| Error::io(format!("read {}", file.display()), cause))?;
            let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
            let found = found.ok_or_else(|| {
                Error::invalid(format!("{} holds no certificate", file.display()))
                    .with_help("give a PEM file")
            })?;
            builder = found
                .into_iter()
                .fold(builder.tls_built_in_root_certs(false), reqwest::ClientBuilder::add_root_certificate);
        }
        // A proxy cannot reach this machine's own addresses.
        let is_local = url
            .host_str()
            .is_some_and(|host| ["localhost", "[::1]"].contains(&host) || host.starts_with("127."));
        let client = (if is_local { builder.no_proxy() } else { builder }).build();
        Ok(Self {
            client: client.map_err(|cause| Error::new(ErrorKind::Internal, cause))?,
            url,
            login: Login::of(user)?,
        })
    }

    /// `path` is below `/api/v1`.
    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .expect("an HTTP URL has a path")
            .pop_if_empty()
            .extend(["api", "v1"])
            .extend(path);
        let request = self.client.request(method, url);
        match &self.login {
            Login::None => request,
            Login::Password(user, password) => request.basic_auth(user, Some(password)),
            Login::Token(token) => request.bearer_auth(token),
        }
    }

    fn failure(&self, cause: reqwest::Error) -> Error {
        let root = std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source())
            .last()
            .unwrap_or(&cause);
        let (server, kind) = (self.url.origin().ascii_serialization(), ErrorKind::Storage);
        match cause.is_connect() {
            true => Error::new(kind, format!("cannot reach {server}: {root}"))
                .with_help("start tarn serve, or check --url and --ca-cert"),
            false => Error::new(kind, format!("no whole answer came from {server}: {root}"))
                .with_help("a write is made whole or not at all; the table's snapshots tell which"),
        }
    }

    /// The server's own error, if it answers with one.
    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|cause| self.failure(cause))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let error = response.json::<Value>().await.unwrap_or_default()["error"].take();
        let Some(message) = error["message"].as_str() else {
            return Err(Error::invalid(format!("the server answered {status}"))
                .with_help("check that --url is Tarn's HTTP port"));
        };
        let kind = if error["kind"] == "internal" { ErrorKind::Internal } else { ErrorKind::Invalid };
        let how = (status == reqwest::StatusCode::UNAUTHORIZED)
            .then_some("give --user with TARN_PASSWORD, or set TARN_TOKEN");
        Err(how.or(error["help"].as_str()).into_iter().fold(Error::new(kind, message), Error::with_help))
    }

    async fn json(&self, request: RequestBuilder) -> Result<Value> {
        self.send(request).await?.json().await.map_err(|cause| self.failure(cause))
    }
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}
