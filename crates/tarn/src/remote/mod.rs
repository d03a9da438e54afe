//! `--url`: the same commands, sent to a server.

mod load;
mod session;

use reqwest::{Client, Method, RequestBuilder, Response, Url};
use serde_json::Value;
use tarn_table::{Error, ErrorKind, Result};

pub(crate) use load::load;
pub(crate) use session::RemoteSession;

pub(crate) struct Remote {
    client: Client,
    url: Url,
}

impl Remote {
    pub(crate) fn new(text: &str) -> Result<Self> {
        let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| {
            Error::invalid(format!("--url cannot be '{text}'"))
                .with_help("give one such as http://127.0.0.1:8470")
        })?;
        let builder = Client::builder()
            .connect_timeout(std::time::Duration::from_secs(10))
            .tls_built_in_root_certs(url.scheme() == "https");
        // A proxy cannot reach this machine's own addresses.
        let is_local = url
            .host_str()
            .is_some_and(|host| ["localhost", "[::1]"].contains(&host) || host.starts_with("127."));
        let client = (if is_local { builder.no_proxy() } else { builder }).build();
        Ok(Self { client: client.map_err(|cause| Error::new(ErrorKind::Internal, cause))?, url })
    }

    /// `path` is below `/api/v1`.
    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .expect("an HTTP URL has a path")
            .pop_if_empty()
            .extend(["api", "v1"])
            .extend(path);
        self.client.request(method, url)
    }

    fn failure(&self, cause: reqwest::Error) -> Error {
        let root = std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source())
            .last()
            .unwrap_or(&cause);
        let (server, kind) = (self.url.origin().ascii_serialization(), ErrorKind::Storage);
        match cause.is_connect() {
            true => Error::new(kind, format!("cannot reach {server}: {root}"))
                .with_help("start tarn serve, or check --url"),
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
        Err(error["help"].as_str().into_iter().fold(Error::new(kind, message), Error::with_help))
    }

    async fn json(&self, request: RequestBuilder) -> Result<Value> {
        self.send(request).await?.json().await.map_err(|cause| self.failure(cause))
    }
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}
