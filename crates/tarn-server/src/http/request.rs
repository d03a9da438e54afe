//! The parts of a request, refused with errors like any other.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use bytes::{Bytes, BytesMut};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use tarn_catalog::TableName;
use tarn_table::{Error, ErrorKind, Result};

use super::Failure;
use crate::engine::MAX_SQL_BYTES;

/// JSON's escapes can make SQL longer.
const MAX_JSON_BYTES: usize = 4 * MAX_SQL_BYTES;
/// A sender who stalls must not hold a turn for ever.
const SILENCE: Duration = Duration::from_secs(60);

/// Whatever its content type says, since `curl -d` calls everything a form.
pub(crate) struct JsonBody<T, const MAX_BYTES: usize = MAX_JSON_BYTES>(pub(crate) T);
pub(crate) struct Parameters<T>(pub(crate) T);
pub(crate) struct PathParts<T>(pub(crate) T);
pub(super) struct NamedTable(pub(super) TableName);

fn too_large(limit: u64) -> Error {
    Error::new(ErrorKind::TooLarge, format!("the request is larger than {} MiB", limit >> 20))
        .with_help("send it in parts")
}

/// The length that the request states, if that is within `limit`.
pub(super) fn stated_length(headers: &HeaderMap, limit: u64) -> Result<Option<u64>> {
    let stated = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if stated > Some(limit) { Err(too_large(limit)) } else { Ok(stated) }
}

pub(crate) fn chunks(body: Body, limit: u64) -> BoxStream<'static, Result<Bytes>> {
    let next = move |(mut chunks, seen): (axum::body::BodyDataStream, u64)| async move {
        let chunk = tokio::time::timeout(SILENCE, chunks.try_next()).await;
        let chunk = chunk
            .map_err(|_| Error::invalid(format!("nothing of the request has arrived for {SILENCE:?}")))?;
        match chunk.map_err(|cause| Error::invalid(format!("the request broke off: {cause}")))? {
            Some(chunk) if seen + chunk.len() as u64 > limit => Err(too_large(limit)),
            chunk => Ok(chunk.map(|chunk| (chunk.clone(), (chunks, seen + chunk.len() as u64)))),
        }
    };
    stream::try_unfold((body.into_data_stream(), 0), next).boxed()
}

async fn whole(body: Body, limit: usize) -> Result<Bytes> {
    Ok(chunks(body, limit as u64).try_collect::<BytesMut>().await?.freeze())
}

/// A body for a thread that may block.
pub(super) struct BlockingBody {
    chunks: BoxStream<'static, Result<Bytes>>,
    unread: Bytes,
    runtime: tokio::runtime::Handle,
}

impl BlockingBody {
    pub(super) fn new(body: Body, limit: u64) -> Self {
        Self { chunks: chunks(body, limit), unread: Bytes::new(), runtime: tokio::runtime::Handle::current() }
    }
}

impl std::io::Read for BlockingBody {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while self.unread.is_empty() {
            let Some(chunk) = self.runtime.block_on(self.chunks.next()) else { return Ok(0) };
            self.unread = chunk.map_err(|error| std::io::Error::other(error.message()))?;
        }
        let part = self.unread.split_to(buffer.len().min(self.unread.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}

impl<S: Sync, T: DeserializeOwned, const MAX_BYTES: usize> FromRequest<S> for JsonBody<T, MAX_BYTES> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> std::result::Result<Self, Failure> {
        stated_length(request.headers(), MAX_BYTES as u64)?;
        let bytes = whole(request.into_body(), MAX_BYTES).await?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let parsed = serde_json::from_slice(if bytes.is_empty() { b"{}" } else { bytes });
        Ok(Self(parsed.map_err(|cause| Error::invalid(format!("the request's JSON is not valid: {cause}")))?))
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Parameters<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> std::result::Result<Self, Failure> {
        Ok(Self(Query::try_from_uri(&parts.uri).map_err(|cause| Error::invalid(cause.body_text()))?.0))
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for PathParts<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> std::result::Result<Self, Failure> {
        Ok(Self(
            Path::from_request_parts(parts, state)
                .await
                .map_err(|cause| Error::invalid(cause.body_text()))?
                .0,
        ))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for NamedTable {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> std::result::Result<Self, Failure> {
        let PathParts::<(String, String)>((database, table)) =
            PathParts::from_request_parts(parts, state).await?;
        Ok(Self(TableName::new(&database, &table)?))
    }
}
