//! What a job's source stands to lose or to hoard because of it. The source is asked, so it works for a job that is down.

use tarn_catalog::Source;
use tarn_table::Result;

use crate::source::{Connector, Settings, masked};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exposure {
    /// The share of a Kafka topic's retention that the oldest unread message has used up.
    Retention,
    /// The bytes of log that PostgreSQL keeps for the job's slot.
    Slot,
}

impl Exposure {
    /// `None` if the source has no such thing. `job` is its name and its id, and `position` as its readings give it.
    pub async fn measure(
        self,
        source: &Source,
        (name, id): (&str, &str),
        position: Option<&str>,
        now_millis: i64,
    ) -> Result<Option<f64>> {
        let connector = source.options.get("connector").map_or("", String::as_str);
        if !connector.ends_with(if self == Self::Slot { "postgres-cdc" } else { "kafka" }) {
            return Ok(None);
        }
        let settings = Settings::resolve(source, None)?;
        let measured = match (&settings.connector, position) {
            (Connector::Kafka(kafka), Some(position)) => {
                kafka.retention_used(name, position, now_millis).await.map(Some)
            }
            (Connector::Log(log), _) => log.slot_bytes(id).await.map(|bytes| bytes.map(|bytes| bytes as f64)),
            _ => Ok(None),
        };
        measured.map_err(|error| masked(&error, &settings.secrets))
    }
}
