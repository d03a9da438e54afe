//! Results as JSON, JSON Lines, CSV or an Arrow stream, sent as they are computed.
//!
//! A query can fail after its first rows. JSON then ends with an `error`; the other formats have no place for
//! one, so the response is broken off, which no client takes for a whole one.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;
use tarn_sql::{OutputFormat, RowWriter, json_texts};
use tarn_table::{Error, Result, paimon_type};

use super::failure::error_json;
use crate::engine::{Answer, Batches, off_thread};
use crate::locked;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Json,
    Jsonl,
    Csv,
    Arrow,
}

impl Format {
    fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Jsonl => "application/x-ndjson",
            Self::Csv => "text/csv",
            Self::Arrow => "application/vnd.apache.arrow.stream",
        }
    }

    pub(super) fn accepted(headers: &HeaderMap) -> Self {
        let accept = headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
        let named = [Self::Json, Self::Jsonl, Self::Csv, Self::Arrow].into_iter();
        named
            .filter_map(|format| Some((accept.find(format.media_type())?, format)))
            .min_by_key(|(at, _)| *at)
            .map_or(Self::Json, |(_, format)| format)
    }
}

/// What a writer has written, for another to take.
#[derive(Clone, Default)]
struct Buffer(Arc<Mutex<Vec<u8>>>);

impl Buffer {
    fn take(&self) -> Vec<u8> {
        std::mem::take(&mut locked(&self.0))
    }

    fn push(&self, text: &str) {
        locked(&self.0).extend(text.as_bytes());
    }
}

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        locked(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

enum Encoder {
    Json { out: Buffer, has_rows: bool },
    Text(RowWriter<Buffer>),
    Arrow(Box<StreamWriter<Buffer>>),
}

impl Encoder {
    fn new(format: Format, schema: SchemaRef, warnings: &[String], out: Buffer) -> Result<Self> {
        let column = |field: &FieldRef| {
            let kind = paimon_type(field.data_type())
                .map_or_else(|_| field.data_type().to_string(), |kind| kind.to_string());
            json!({"name": field.name(), "type": kind})
        };
        Ok(match format {
            Format::Json => {
                let warnings = if warnings.is_empty() {
                    String::new()
                } else {
                    format!(r#""warnings":{},"#, json!(warnings))
                };
                out.push(&format!(
                    r#"{{"columns":{},{warnings}"rows":["#,
                    json!(Vec::from_iter(schema.fields().iter().map(column)))
                ));
                Self::Json { out, has_rows: false }
            }
            Format::Jsonl => Self::Text(RowWriter::new(out, OutputFormat::JsonLines, schema)?),
            Format::Csv => Self::Text(RowWriter::new(out, OutputFormat::Csv, schema)?),
            Format::Arrow => Self::Arrow(Box::new(StreamWriter::try_new(out, &schema)?)),
        })
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match self {
            Self::Json { out, has_rows } => {
                let columns =
                    batch.columns().iter().map(|array| json_texts(array)).collect::<Result<Vec<_>>>()?;
                for row in 0..batch.num_rows() {
                    let cells =
                        Vec::from_iter(columns.iter().map(|cells| cells[row].as_deref().unwrap_or("null")));
                    out.push(&format!(
                        "{}\n[{}]",
                        if std::mem::replace(has_rows, true) { "," } else { "" },
                        cells.join(",")
                    ));
                }
                Ok(())
            }
            Self::Text(writer) => writer.write(batch),
            Self::Arrow(writer) => Ok(writer.write(batch)?),
        }
    }

    fn finish(self, failure: Option<Error>) -> Result<()> {
        match (self, failure) {
            (Self::Json { out, .. }, failure) => {
                out.push(
                    &failure.map_or("]}\n".into(), |error| format!("],\"error\":{}}}\n", error_json(&error))),
                );
                Ok(())
            }
            (_, Some(error)) => Err(error),
            (Self::Text(writer), None) => writer.finish(),
            (Self::Arrow(mut writer), None) => Ok(writer.finish()?),
        }
    }
}

/// A statement with no result is answered in JSON, whatever the format.
pub(super) fn respond(
    answer: Answer,
    warnings: Vec<String>,
    database: &str,
    format: Format,
) -> Result<Response> {
    let batches = match answer {
        Answer::Rows(batches) if format == Format::Arrow => batches.plain(),
        Answer::Rows(batches) => batches,
        Answer::Done { message, rows } => {
            let done = json!({"columns": [], "rows": [], "message": message, "affected_rows": rows, "warnings": warnings, "database": database});
            return Ok(Json(done).into_response());
        }
    };
    let (Batches { schema, id, stream: rows }, out) = (batches, Buffer::default());
    let encoder = Encoder::new(format, schema, &warnings, out.clone())?;
    let chunks = stream::try_unfold(Some((encoder, rows)), move |state| {
        let out = out.clone();
        async move {
            let Some((mut encoder, mut rows)) = state else { return Ok::<_, Error>(None) };
            let next = match rows.next().await {
                Some(Ok(batch)) => {
                    Some((off_thread(batch, |batch| encoder.write(batch).map(|()| encoder)).await?, rows))
                }
                end => encoder.finish(end.and_then(Result::err)).map(|()| None)?,
            };
            Ok(Some((out.take(), next)))
        }
    });
    let mut response = Body::from_stream(chunks).into_response();
    let headers = response.headers_mut();
    let media_type = if format == Format::Csv { "text/csv; charset=utf-8" } else { format.media_type() };
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    id.map(|id| headers.insert("tarn-query-id", id.into()));
    for warning in &warnings {
        let encoded = HeaderValue::try_from(utf8_percent_encode(warning, NON_ALPHANUMERIC).to_string());
        headers.append("tarn-warning", encoded.expect("it is ASCII"));
    }
    Ok(response)
}
