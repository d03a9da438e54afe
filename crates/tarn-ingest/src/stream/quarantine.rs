//! The table beside a table that holds the records which it could not take.
//!
//! Its commit comes first, and its rows carry the serial of the commit that is to follow. Those whose commit never
//! came, or was rolled back, are removed when the job next starts, and their records are read again. A replay
//! tags the table first, so that a rollback which undoes it can bring its records back.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use bytes::Bytes;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tarn_catalog::{Catalog, TableName};
use tarn_table::{
    Comparison, Datum, Error, ErrorKind, Field, Predicate, Result, RowKind, Table, TableDefinition,
    TableWriter, TypeKind, Version,
};

use crate::decode::message::{Message, Offset, Origin};

const COLUMNS: [(&str, TypeKind); 10] = [
    ("id", TypeKind::STRING),
    ("job", TypeKind::STRING),
    ("position", TypeKind::STRING),
    ("cause", TypeKind::STRING),
    ("record", TypeKind::BYTES),
    ("record_key", TypeKind::BYTES),
    ("quarantined_at", TypeKind::TimestampLtz(3)),
    ("context", TypeKind::STRING),
    ("job_id", TypeKind::STRING),
    ("serial", TypeKind::BigInt),
];

pub(crate) struct Bad {
    message: Message,
    pub(super) cause: Error,
}

impl Bad {
    pub(super) fn new(message: &Message, cause: Error) -> Self {
        Self { message: message.clone(), cause }
    }

    pub(super) fn describe(&self) -> String {
        format!("{}: {}", self.message.position(), self.cause.message())
    }
}

/// What a replay needs beside the bytes.
#[derive(Serialize, Deserialize)]
struct Context {
    origin: Origin,
    offset: Offset,
    millis: Option<i64>,
    headers: Option<String>,
}

/// Tells when bad records are the rule, which points to the set-up and not to them.
pub(crate) struct BadShare {
    most: f64,
    records: f64,
    bad: f64,
}

impl BadShare {
    pub(crate) const DEFAULT: f64 = 0.5;
    const FEWEST: f64 = 100.0;
    const REMEMBERED: f64 = 1000.0;

    pub(crate) fn new(most: f64) -> Self {
        Self { most, records: 0.0, bad: 0.0 }
    }

    pub(crate) fn check(&mut self, records: usize, bad: &[&Bad]) -> Result<()> {
        let fading = (Self::REMEMBERED / self.records.max(1.0)).min(1.0);
        (self.records, self.bad) =
            (self.records * fading + records as f64, self.bad * fading + bad.len() as f64);
        let Some(example) =
            bad.last().filter(|_| self.records >= Self::FEWEST && self.bad > self.most * self.records)
        else {
            return Ok(());
        };
        let error = Error::invalid(format!(
            "{:.0} of the last {:.0} records are bad, such as {}",
            self.bad,
            self.records,
            example.describe()
        ));
        Err(error.with_help(example.cause.help().unwrap_or("check the format and the columns")))
    }
}

pub(crate) struct Quarantine {
    catalog: Catalog,
    pub(crate) name: TableName,
    /// `None` for a load.
    job: Option<String>,
    job_id: String,
    writer: Option<TableWriter>,
    /// Since the last commit.
    pub(crate) count: u64,
}

impl Quarantine {
    pub(crate) fn beside(
        catalog: &Catalog,
        table: &TableName,
        job: Option<&str>,
        job_id: &str,
    ) -> Result<Self> {
        Ok(Self {
            // The right to write a table covers its quarantine.
            catalog: catalog.unrestricted(),
            name: TableName::new(table.database(), &format!("{}_quarantine", table.table()))?,
            job: job.map(Into::into),
            job_id: job_id.into(),
            writer: None,
            count: 0,
        })
    }

    async fn open(&self) -> Result<Option<Table>> {
        let table = match self.catalog.table(&self.name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            table => table?,
        };
        if COLUMNS.iter().any(|(name, _)| table.column(name).is_err()) {
            return Err(Error::unsupported(format!(
                "{} is not a quarantine table, but has the name of one",
                self.name
            ))
            .with_help("rename it"));
        }
        Ok(Some(table))
    }

    async fn open_or_create(&self) -> Result<Table> {
        loop {
            if let Some(table) = self.open().await? {
                return Ok(table);
            }
            let mut definition =
                TableDefinition::new(COLUMNS.map(|(name, kind)| Field::new(0, name, kind.nullable())).into());
            definition.primary_key = vec!["id".into()];
            definition.options.insert("bucket".into(), "1".into());
            match self.catalog.create_table(&self.name, definition).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && self.open().await?.is_some() => {}
                created => return created,
            }
        }
    }

    pub(crate) async fn add(&mut self, bad: Vec<Bad>, serial: i64) -> Result<()> {
        if bad.is_empty() {
            return Ok(());
        }
        let text = |of: &dyn Fn(&Bad) -> Option<String>| {
            Arc::new(StringArray::from_iter(bad.iter().map(of))) as ArrayRef
        };
        let bytes = |of: fn(&Message) -> &Option<Bytes>| {
            Arc::new(BinaryArray::from_iter(bad.iter().map(|bad| of(&bad.message).as_ref()))) as ArrayRef
        };
        let context = |Bad { message, .. }: &Bad| {
            let Message { offset, millis, headers, .. } = message.clone();
            serde_json::to_string(&Context { origin: (*message.origin).clone(), offset, millis, headers })
                .ok()
        };
        let ids =
            (self.count..).take(bad.len()).map(|number| format!("{}-{serial:010}-{number:09}", self.job_id));
        let now = TimestampMillisecondArray::from_value(self.catalog.runtime().now_millis(), bad.len());
        let columns: [ArrayRef; 10] = [
            Arc::new(StringArray::from_iter_values(ids)),
            text(&|_| self.job.clone()),
            text(&|bad| Some(bad.message.position())),
            text(&|bad| Some(bad.cause.to_string())),
            bytes(|message| &message.value),
            bytes(|message| &message.key),
            Arc::new(now.with_timezone("UTC")),
            text(&context),
            text(&|_| Some(self.job_id.clone())),
            Arc::new(Int64Array::from_value(serial, bad.len())),
        ];
        let rows = RecordBatch::try_from_iter(COLUMNS.iter().map(|(name, _)| name).zip(columns))?;
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => self.open_or_create().await?.writer()?,
        };
        self.count += bad.len() as u64;
        self.writer.insert(writer).write(rows).await
    }

    /// Returns how many it stored.
    pub(crate) async fn commit(&mut self) -> Result<u64> {
        if let Some(writer) = self.writer.take() {
            self.catalog.commit(writer).await?;
        }
        Ok(std::mem::take(&mut self.count))
    }

    pub(crate) async fn abort(&mut self) {
        self.count = 0;
        if let Some(writer) = self.writer.take() {
            writer.abort().await;
        }
    }

    fn own_rows(&self, table: &Table, comparison: Comparison, serial: i64) -> Result<Predicate> {
        Ok(Predicate::And(vec![
            Predicate::Compare(
                table.column("job_id")?,
                Comparison::Equal,
                Datum::Bytes(self.job_id.clone().into()),
            ),
            Predicate::Compare(table.column("serial")?, comparison, Datum::Int(serial)),
        ]))
    }

    fn tag_prefix(&self) -> String {
        format!("before-replay-{}-", self.job_id)
    }

    /// `serial` is that of the last commit before the replay.
    pub(super) async fn prepare_replay(&self, serial: i64) -> Result<()> {
        let Some(table) = self.open().await? else { return Ok(()) };
        table.create_tag(&format!("{}{serial}", self.tag_prefix()), None, false).await.map(drop)
    }

    /// Brings back the records that replays have taken out, where the job has gone back to before those.
    pub(super) async fn undo_replays(&self, serial: i64) -> Result<()> {
        let Some(table) = self.open().await? else { return Ok(()) };
        for tag in table.tags().await? {
            let before =
                tag.name.strip_prefix(&self.tag_prefix()).and_then(|number| number.parse::<i64>().ok());
            if before.is_none_or(|before| before < serial) {
                continue;
            }
            let (old, mut writer) = (table.at(&Version::Tag(tag.name.clone())).await?, table.writer()?);
            let mut batches =
                old.scan().filter(self.own_rows(&old, Comparison::Less, serial + 1)?).stream().await?;
            while let Some(batch) = batches.try_next().await? {
                writer.write(batch).await?;
            }
            drop(batches);
            self.catalog.commit(writer).await?;
            table.delete_tag(&tag.name).await?;
        }
        Ok(())
    }

    /// These columns of this job's rows past a serial, each as binary.
    async fn read<const N: usize>(&self, columns: [&str; N], after: i64) -> Result<Vec<[Option<Bytes>; N]>> {
        let Some(table) = self.open().await? else { return Ok(Vec::new()) };
        let scan = table
            .scan()
            .filter(self.own_rows(&table, Comparison::Greater, after)?)
            .project(columns.iter().map(|name| table.column(name)).collect::<Result<_>>()?);
        let (mut batches, mut rows) = (scan.stream().await?, Vec::new());
        while let Some(batch) = batches.try_next().await? {
            let arrays = batch.columns().iter().map(|array| cast(array, &DataType::Binary));
            let arrays = arrays.collect::<std::result::Result<Vec<_>, _>>()?;
            let cell = |row, array: &ArrayRef| {
                array.is_valid(row).then(|| Bytes::copy_from_slice(array.as_binary::<i32>().value(row)))
            };
            rows.extend(
                (0..batch.num_rows()).map(|row| std::array::from_fn(|column| cell(row, &arrays[column]))),
            );
        }
        rows.sort();
        Ok(rows)
    }

    /// Removes the records with these ids, and those past a serial.
    pub(crate) async fn remove(&self, ids: &[String], after: i64) -> Result<()> {
        let late = self.read(["id"], after).await?.into_iter().flatten().flatten();
        let ids = Vec::from_iter(
            late.map(|id| String::from_utf8_lossy(&id).into_owned()).chain(ids.iter().cloned()),
        );
        if let (false, Some(table)) = (ids.is_empty(), self.open().await?) {
            let (mut writer, kinds) = (table.writer()?, vec![RowKind::Delete; ids.len()]);
            writer
                .write_changes(
                    RecordBatch::try_from_iter([("id", Arc::new(StringArray::from(ids)) as ArrayRef)])?,
                    kinds,
                )
                .await?;
            self.catalog.commit(writer).await?;
        }
        Ok(())
    }

    /// This job's records and their ids, oldest first. They belong to no lane, so no position hides them.
    pub(super) async fn messages(&self) -> Result<(Vec<String>, Vec<Message>)> {
        let message = |[id, context, value, key]: [Option<Bytes>; 4]| {
            let Context { origin, offset, millis, headers } = serde_json::from_slice(&context?).ok()?;
            let origin = Arc::new(Origin { lane: String::new(), may_be_superseded: false, ..origin });
            // With no bytes it would pass for a tombstone, and vanish.
            let message = Message { origin, offset, key, value, millis, headers, fault: None };
            (message.bytes() > 0).then_some((String::from_utf8_lossy(&id?).into_owned(), message))
        };
        Ok(self
            .read(["id", "context", "record", "record_key"], -1)
            .await?
            .into_iter()
            .filter_map(message)
            .unzip())
    }
}
