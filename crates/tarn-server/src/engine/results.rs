//! Rows on their way to a client.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use futures::stream::{self, BoxStream, StreamExt};
use serde_json::Value;
use tarn_sql::{OutputFormat, RowWriter};
use tarn_table::{Error, ErrorKind, Result};

/// Fewer values than this are encoded faster than they are handed to another thread.
const FEW_VALUES: usize = 2000;

pub(crate) struct Batches {
    pub(crate) schema: SchemaRef,
    /// In the list of queries, if it is there.
    pub(crate) id: Option<i64>,
    pub(crate) stream: BoxStream<'static, Result<RecordBatch>>,
}

impl Batches {
    pub(crate) fn of(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self { schema, id: None, stream: stream::iter(batches).map(Ok).boxed() }
    }

    /// Without Arrow's view types, which many clients lack, and which would send whole pages for a few values.
    pub(crate) fn plain(self) -> Self {
        let schema = Self::plain_schema(&self.schema);
        let target = schema.clone();
        let convert = move |batch: Result<RecordBatch>| {
            let target = target.clone();
            async move {
                off_thread(batch?, move |batch| {
                    let columns = batch
                        .columns()
                        .iter()
                        .zip(target.fields())
                        .map(|(array, field)| Ok(cast(array, field.data_type())?));
                    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                    Ok(RecordBatch::try_new_with_options(
                        target.clone(),
                        columns.collect::<Result<_>>()?,
                        &options,
                    )?)
                })
                .await
            }
        };
        Self { schema, id: self.id, stream: self.stream.then(convert).boxed() }
    }

    /// All the rows, as JSON objects.
    pub(crate) async fn objects(mut self) -> Result<Vec<Value>> {
        let mut json = Vec::new();
        let mut writer = RowWriter::new(&mut json, OutputFormat::Json, self.schema)?;
        while let Some(batch) = self.stream.next().await {
            writer.write(&batch?)?;
        }
        writer.finish()?;
        serde_json::from_slice(&json).map_err(|cause| Error::new(ErrorKind::Internal, cause))
    }

    pub(crate) fn plain_schema(schema: &Schema) -> SchemaRef {
        Arc::new(Schema::new(schema.fields().iter().map(plain_field).collect::<Vec<_>>()))
    }
}

fn plain_field(field: &FieldRef) -> FieldRef {
    let plain = match field.data_type() {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::List(item) => DataType::List(plain_field(item)),
        DataType::Map(entries, sorted) => DataType::Map(plain_field(entries), *sorted),
        DataType::Struct(members) => DataType::Struct(members.iter().map(plain_field).collect()),
        other => other.clone(),
    };
    Arc::new(Field::new(field.name(), plain, field.is_nullable()))
}

/// Encodes a batch. A large one is kept off the threads that answer other requests.
pub(crate) async fn off_thread<T: Send + 'static>(
    batch: RecordBatch,
    encode: impl FnOnce(&RecordBatch) -> Result<T> + Send + 'static,
) -> Result<T> {
    if batch.num_rows() * batch.num_columns() < FEW_VALUES {
        return encode(&batch);
    }
    tokio::task::spawn_blocking(move || encode(&batch))
        .await
        .map_err(|cause| Error::new(ErrorKind::Internal, cause))?
}
