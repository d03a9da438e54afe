//! Typed rows as the messages that a quarantine keeps, and that a replay decodes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::json::WriterBuilder;
use arrow::json::writer::LineDelimited;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use tarn_table::Result;

use crate::decode::rows::Batch;

pub(super) fn to_json(row: &RecordBatch) -> Result<Bytes> {
    write(row, WriterBuilder::new()).map(Into::into)
}

/// The rows of one change.
pub(super) fn to_debezium(change: &Batch) -> Result<Bytes> {
    let in_base64 = |array: &ArrayRef| match array.as_binary_opt::<i32>() {
        Some(bytes) => Arc::new(StringArray::from_iter(
            bytes.iter().map(|bytes| bytes.map(|bytes| BASE64_STANDARD.encode(bytes))),
        )),
        None => array.clone(),
    };
    let image =
        |is_old: bool| match (0..change.places.len()).find(|row| change.kind(*row).retracts() == is_old) {
            Some(row) => {
                let row = change.rows.slice(row, 1);
                let names = row.schema_ref().fields().iter().map(|field| field.name());
                let spelt = RecordBatch::try_from_iter(names.zip(row.columns().iter().map(in_base64)))?;
                write(&spelt, WriterBuilder::new().with_explicit_nulls(true)).map(Some)
            }
            None => Ok(None),
        };
    let (before, after) = (image(true)?, image(false)?);
    let op = if after.is_none() {
        'd'
    } else if before.is_none() {
        'c'
    } else {
        'u'
    };
    let [before, after] = [before, after].map(|row| row.unwrap_or("null".into()));
    Ok(format!(r#"{{"op":"{op}","before":{before},"after":{after}}}"#).into())
}

fn write(row: &RecordBatch, builder: WriterBuilder) -> Result<String> {
    let mut writer = builder.build::<_, LineDelimited>(Vec::new());
    writer.write(row)?;
    Ok(String::from_utf8_lossy(writer.into_inner().trim_ascii()).into())
}
