//! Which partitions are marked as done, for the tables that jobs wait for.

use std::collections::{BTreeMap, HashMap};

use chrono::DateTime;
use percent_encoding::percent_decode_str;
use tarn_catalog::{Catalog, TableName};
use tarn_table::{ErrorKind, Result, TypeKind};
use tokio::time::{Duration, Instant};

/// Tarn's own marks are noticed this soon.
const STAMP_INTERVAL: Duration = Duration::from_millis(500);
/// Another engine's are found only by listing every partition.
const LIST_INTERVAL: Duration = Duration::from_secs(30);

/// Each partition's values, in the table's order, and when it was marked.
pub(super) type Marks = BTreeMap<Vec<String>, i64>;

struct Watched {
    marks: Marks,
    stamp: String,
    listed: Instant,
}

#[derive(Default)]
pub(super) struct DonePartitions {
    tables: HashMap<String, Watched>,
    looked: Option<Instant>,
    /// Grows with each change.
    pub(super) version: u64,
}

impl DonePartitions {
    pub(super) fn of(&self, table: &str) -> Option<&Marks> {
        self.tables.get(table).map(|watched| &watched.marks)
    }

    /// A table that cannot be read keeps the marks that it had.
    pub(super) async fn follow(&mut self, catalog: &Catalog, tables: &[String]) {
        if self.looked.is_some_and(|looked| looked.elapsed() < STAMP_INTERVAL) {
            return;
        }
        self.tables.retain(|table, _| tables.contains(table));
        for table in tables {
            if let Err(error) = self.look(catalog, table).await
                && error.kind() != ErrorKind::NotFound
            {
                tracing::debug!(table, "its done partitions cannot be listed: {error}");
            }
        }
        self.looked = Some(Instant::now());
    }

    async fn look(&mut self, catalog: &Catalog, table: &str) -> Result<()> {
        let outline = catalog.outline(&TableName::parse(table, "")?).await?;
        let (stamp, known) = (outline.done_stamp().await?, self.tables.get(table));
        if known.is_some_and(|known| known.stamp == stamp && known.listed.elapsed() < LIST_INTERVAL) {
            return Ok(());
        }
        let schema = outline.schema().await?;
        let is_date = |column: &String| {
            schema.fields.iter().any(|field| field.name == *column && field.data_type.kind == TypeKind::Date)
        };
        let value = |(part, column): (&str, &String)| {
            let text = percent_decode_str(part.split_once('=').unwrap_or_default().1).decode_utf8_lossy();
            // By default a DATE's folder has its day's number.
            let day = text
                .parse::<i32>()
                .ok()
                .filter(|_| is_date(column))
                .and_then(|days| DateTime::from_timestamp(i64::from(days) * 86_400, 0));
            day.map_or(text.into(), |day| day.date_naive().to_string())
        };
        let done = outline.done_partitions().await?.into_iter();
        let marks: Marks = done
            .map(|(folder, millis)| {
                (folder.split('/').zip(&schema.partition_keys).map(value).collect(), millis)
            })
            .collect();
        self.version += u64::from(known.is_none_or(|known| known.marks != marks));
        self.tables.insert(table.into(), Watched { marks, stamp, listed: Instant::now() });
        Ok(())
    }
}

/// When the partition was marked. A number may be spelt with zeros in front, as an hour is.
pub(super) fn marked(marks: &Marks, values: &[String]) -> Option<i64> {
    let plain =
        |value: &String| value.parse::<u64>().map_or_else(|_| value.clone(), |number| number.to_string());
    let is_it = |known: &&Vec<String>| {
        known.iter().zip(values).all(|(known, value)| known == value || *known == plain(value))
    };
    marks.get(values).or_else(|| marks.get(marks.keys().find(is_it)?)).copied()
}
