//! A database's rows as JSON. The copy and the log go the same way, so they give the same values.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use tarn_table::{Error, Result, TypeKind};

use super::shape::Column;
use super::{mysql, postgres};
use crate::decode::UNCHANGED_MARKER;
use crate::decode::file_messages::{CHUNK_BYTES, CHUNK_RECORDS, write_json};
use crate::decode::message::{Message, Offset, Origin};
use crate::stream::Pipeline;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Cell {
    /// An old row has only its key.
    Absent,
    Null,
    Unchanged,
    /// As PostgreSQL prints it.
    Text(Bytes),
    Mysql(mysql::Value),
}

/// A query's row.
pub(super) struct Row {
    /// Each column's name, and as much of its type as reading its values needs.
    pub(super) columns: Arc<Vec<(String, &'static str)>>,
    pub(super) cells: Vec<Cell>,
}

pub(super) fn is_binary(kind: &TypeKind) -> bool {
    matches!(kind, TypeKind::Binary(_) | TypeKind::VarBinary(_))
}

pub(super) fn write_binary(json: &mut Vec<u8>, bytes: &[u8]) {
    write_json(json, &BASE64_STANDARD.encode(bytes));
}

/// Writes an object. A value that cannot be read is kept as well as it can be, and makes the row a bad record.
pub(super) fn write_row<'a>(
    json: &mut Vec<u8>,
    cells: impl IntoIterator<Item = (&'a Column, &'a Cell)>,
) -> Result<()> {
    let (start, mut outcome) = (json.len(), Ok(()));
    json.push(b'{');
    for (column, cell) in cells.into_iter().filter(|(_, cell)| **cell != Cell::Absent) {
        json.extend((json.len() > start + 1).then_some(b','));
        write_json(json, &column.name);
        json.push(b':');
        let value_start = json.len();
        let written = match cell {
            Cell::Text(text) => str::from_utf8(text)
                .ok()
                .and_then(|text| postgres::write_value(json, text, &column.data_type.kind)),
            Cell::Mysql(value) => mysql::write_value(json, value, column),
            _ => {
                write_json(json, &(*cell == Cell::Unchanged).then_some(UNCHANGED_MARKER));
                Some(())
            }
        };
        if written.is_none() {
            json.truncate(value_start);
            write_json(
                json,
                &if let Cell::Text(text) = cell {
                    String::from_utf8_lossy(text).into()
                } else {
                    format!("{cell:?}")
                },
            );
            outcome = Err(Error::invalid(format!(
                "column {}: the value does not fit {}",
                column.name, column.data_type.kind
            )));
        }
    }
    json.push(b'}');
    outcome
}

/// Messages on their way to the pipeline, which takes them in batches.
#[derive(Default)]
pub(super) struct Outbox {
    messages: Vec<Message>,
    bytes: usize,
}

impl Outbox {
    /// True if it should be flushed.
    pub(super) fn add(
        &mut self,
        origin: &Arc<Origin>,
        offset: Offset,
        millis: Option<i64>,
        json: Vec<u8>,
        fault: Option<Error>,
    ) -> bool {
        self.bytes += json.len();
        self.messages.push(Message {
            origin: origin.clone(),
            offset,
            value: Some(json.into()),
            millis,
            fault,
            ..Message::default()
        });
        self.messages.len() >= CHUNK_RECORDS || self.bytes >= CHUNK_BYTES
    }

    pub(super) async fn flush(&mut self, pipeline: &mut Pipeline<'_>) -> Result<()> {
        let Self { messages, .. } = std::mem::take(self);
        if messages.is_empty() { Ok(()) } else { Box::pin(pipeline.push(messages)).await }
    }
}
