//! The log of what happened to tables. Ids rise by one, so a listener's cursor is the last id that it has.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tarn_table::{Error, ErrorKind, Result};

use super::Service;
use super::store::sql;
use crate::TableName;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    pub id: i64,
    /// One of [`Event::KINDS`].
    #[serde(rename = "type")]
    pub kind: String,
    pub database: String,
    pub table: String,
    /// When it happened, or if storage does not tell, when it was seen.
    pub time_millis: i64,
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl Event {
    pub const KINDS: [&str; 8] = [
        "table_created",
        "table_renamed",
        "table_dropped",
        "schema_changed",
        "committed",
        "compacted",
        "rolled_back",
        "partition_done",
    ];

    /// It gets its id when it is logged.
    pub(super) fn new(kind: &str, name: &TableName, time_millis: i64, details: Value) -> Self {
        debug_assert!(Self::KINDS.contains(&kind));
        let details = if let Value::Object(details) = details { details } else { Map::new() };
        Self {
            id: 0,
            kind: kind.into(),
            database: name.database().into(),
            table: name.table().into(),
            time_millis,
            details,
        }
    }

    pub fn check_kind(kind: &str) -> Result<()> {
        Self::KINDS.contains(&kind).then_some(()).ok_or_else(|| {
            Error::invalid(format!("there is no event type '{kind}'"))
                .with_help(format!("give one of {}", Self::KINDS.join(", ")))
        })
    }
}

impl crate::Catalog {
    /// An event counts rows and names partitions, so it is for those who may read all of its table.
    pub fn may_know_of(&self, event: &Event) -> bool {
        let may_read = |name: TableName| self.require_on(crate::Privilege::Select, &name).is_ok();
        TableName::new(&event.database, &event.table).is_ok_and(may_read)
    }
}

impl Service {
    /// 0 if there is none.
    pub async fn newest_event_id(&self) -> Result<i64> {
        let newest = self.store.query(sql("SELECT id FROM tarn_events ORDER BY id DESC LIMIT 1", [])).await?;
        newest.first().map_or(Ok(0), |row| row.int(0))
    }

    /// The next events after `cursor`, where 0 is the oldest that is kept. It fails rather than skip any.
    pub async fn events(&self, cursor: i64, limit: usize) -> Result<Vec<Event>> {
        let query = format!("SELECT event FROM tarn_events WHERE id > ? ORDER BY id LIMIT {limit}");
        let rows = self.store.query(sql(&query, [cursor.into()])).await?;
        let events: Vec<Event> = rows.iter().map(|row| row.json(0)).collect::<Result<_>>()?;
        let lost = match events.first() {
            Some(first) if cursor > 0 && first.id > cursor + 1 => {
                format!("the oldest that is kept is {}", first.id)
            }
            None if cursor > self.newest_event_id().await? => "the log does not reach that far".into(),
            _ => return Ok(events),
        };
        Err(Error::new(ErrorKind::NotFound, format!("cannot give the events after {cursor}: {lost}"))
            .with_help("read the tables afresh, and listen from 0"))
    }

    /// Returns once there is an event after `cursor`.
    pub async fn wait_for_event(&self, cursor: i64) {
        drop(self.newest_event.subscribe().wait_for(|newest| *newest > cursor).await);
    }
}
