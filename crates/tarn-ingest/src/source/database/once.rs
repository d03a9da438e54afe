//! Reads a database's table once, for a query. Values go the way that a job's do, so the two can be compared.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::channel::mpsc::{Sender, channel};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use futures::{FutureExt, SinkExt};
use tarn_catalog::Source;
use tarn_table::{Error, ErrorKind, Field, Result, same_name};

use super::rows::{Row, write_row};
use super::shape::Column;
use super::{Database, LogSource, Vendor, mysql, postgres};
use crate::decode::file_messages::{CHUNK_BYTES, CHUNK_RECORDS};
use crate::decode::message::{Decoder, Message};
use crate::decode::rows::{Batcher, Counts, Target};
use crate::source::{Connector, Settings, masked};
use crate::{Format, ReadOptions};

/// These of the source's columns, of which those from metadata are NULL. For a whole database, `table` is the lake's name
/// for the one to read.
pub fn read_database(
    source: Source,
    table: Option<String>,
    columns: Vec<Field>,
) -> BoxStream<'static, Result<RecordBatch>> {
    let (sender, batches) = channel(2);
    let read = async move {
        let settings = Settings::resolve(&source, None)?;
        let stored =
            columns.iter().filter(|column| !source.metadata.contains_key(&column.name)).cloned().collect();
        let target = Target { fields: stored, ignore_unknown_columns: true, ..Target::default() };
        let mut decoding = Decoding { target, columns: &columns, messages: Vec::new(), bytes: 0, sender };
        let outcome = match &settings.connector {
            Connector::Jdbc(jdbc) => jdbc.read_once(&mut decoding).await,
            Connector::Log(log) => log.read_once(&settings, table.as_deref(), &mut decoding).await,
            _ => Err(Error::unsupported(format!("a {} source has no end to read to", settings.name))),
        };
        outcome.map_err(|error| masked(&error, &settings.secrets))?;
        decoding.flush().await
    };
    stream::select(
        batches.map(Ok),
        read.boxed().into_stream().filter_map(|outcome| std::future::ready(outcome.err().map(Err))),
    )
    .boxed()
}

impl LogSource {
    /// Each table that the source matches, by the lake's name for it, with its columns.
    pub(in crate::source) async fn tables(&self, settings: &Settings) -> Result<Vec<(String, Vec<Field>)>> {
        let mut shapes = match self.vendor {
            Vendor::Postgres => postgres::Postgres::connect(self, "").await?.shapes(None).await?,
            Vendor::Mysql => mysql::Mysql::connect(self, "").await?.shapes(None).await?,
        };
        shapes.retain(|shape| settings.tables.admits(&shape.to_string()));
        Ok(shapes
            .iter()
            .map(|shape| (self.lake_name(shape), shape.columns.iter().map(Column::field).collect()))
            .collect())
    }

    async fn read_once(
        &self,
        settings: &Settings,
        table: Option<&str>,
        decoding: &mut Decoding<'_>,
    ) -> Result<()> {
        match self.vendor {
            Vendor::Postgres => {
                self.select(postgres::Postgres::connect(self, "").await?, settings, table, decoding).await
            }
            Vendor::Mysql => {
                self.select(mysql::Mysql::connect(self, "").await?, settings, table, decoding).await
            }
        }
    }

    async fn select<D: Database>(
        &self,
        mut database: D,
        settings: &Settings,
        table: Option<&str>,
        decoding: &mut Decoding<'_>,
    ) -> Result<()> {
        let mut shapes = database.shapes(None).await?;
        shapes.retain(|shape| {
            settings.tables.admits(&shape.to_string())
                && table.is_none_or(|table| same_name(table, &self.lake_name(shape)))
        });
        let [shape] = &shapes[..] else {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("{} of the database's tables match, and one must", shapes.len()),
            )
            .with_help("check 'table-name', and that the user may read it"));
        };
        let find = |field: &Field| {
            let position = shape.columns.iter().position(|column| same_name(&column.name, &field.name));
            position
                .map(|position| (position, shape.columns[position].clone()))
                .ok_or_else(|| Error::invalid(format!("{shape} has no column {}", field.name)))
        };
        let (columns, sql) =
            (decoding.fields().iter().map(find).collect::<Result<Vec<_>>>()?, D::select(shape, &[], None));
        let mut rows = database.rows(&sql);
        while let Some(row) = rows.try_next().await? {
            decoding.add(&columns, &row).await?;
        }
        Ok(())
    }
}

pub(super) struct Decoding<'a> {
    target: Target,
    columns: &'a [Field],
    messages: Vec<Message>,
    bytes: usize,
    sender: Sender<RecordBatch>,
}

impl Decoding<'_> {
    pub(super) fn fields(&self) -> &[Field] {
        &self.target.fields
    }

    /// Each of `columns` has its position in the row.
    pub(super) async fn add(&mut self, columns: &[(usize, Column)], row: &Row) -> Result<()> {
        let mut json = Vec::new();
        write_row(&mut json, columns.iter().map(|(position, column)| (column, &row.cells[*position])))?;
        self.bytes += json.len();
        self.messages.push(Message { value: Some(json.into()), ..Message::default() });
        if self.messages.len() >= CHUNK_RECORDS || self.bytes >= CHUNK_BYTES {
            self.flush().await
        } else {
            Ok(())
        }
    }

    async fn flush(&mut self) -> Result<()> {
        if let Some(batch) = self.decode()? {
            // The reader may have had enough.
            drop(self.sender.send(batch).await);
        }
        Ok(())
    }

    fn decode(&mut self) -> Result<Option<RecordBatch>> {
        let (messages, options, mut counts) =
            (std::mem::take(&mut self.messages), ReadOptions::default(), Counts::default());
        self.bytes = 0;
        let mut decoder = Decoder::new(Arc::default(), Arc::default());
        let mut batcher = Batcher::new(&self.target, Format::Debezium, &options, &mut counts, messages.len());
        messages
            .iter()
            .try_for_each(|message| decoder.decode(0, message, &mut |event| batcher.add(event)))?;
        batcher.finish()?.map(|batch| batch.as_columns(self.columns)).transpose()
    }
}
