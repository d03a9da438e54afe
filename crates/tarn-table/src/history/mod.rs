//! A table's past: older snapshots, tags, branches, consumers, and going back.

mod automatic_tags;
mod branches;
mod changes;
mod key_versions;
mod moment;
mod pins;
mod rollback;
mod tags;

use std::fmt;

use tarn_format::{Snapshot, SnapshotId};

pub(crate) use automatic_tags::AutomaticTags;
pub use key_versions::{KeyVersion, Verdict};
pub use moment::{Changes, Mark, Moment};
pub use rollback::RolledBack;
pub use tags::Tag;

use crate::{Error, ErrorKind, Result, Table};

/// A point in a table's history.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Version {
    Snapshot(SnapshotId),
    Tag(String),
    /// A tag, or if there is none of that name, a snapshot's id.
    Named(String),
    /// The snapshot that was the newest at these milliseconds since 1970.
    Time(i64),
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Snapshot(id) => write!(f, "snapshot {id}"),
            Self::Tag(name) | Self::Named(name) => write!(f, "tag '{name}'"),
            Self::Time(millis) => f.write_str(&time_text(*millis)),
        }
    }
}

fn time_text(millis: i64) -> String {
    arrow::temporal_conversions::timestamp_ms_to_datetime(millis)
        .map_or_else(|| format!("{millis} ms"), |time| format!("{time} UTC"))
}

impl Table {
    /// The table as it was, with the columns it had then. It cannot be written.
    pub async fn at(&self, version: &Version) -> Result<Self> {
        let snapshot = self.resolve(version).await?;
        let schema = self.schema_of(snapshot.schema_id).await?;
        self.pinned_to(snapshot, (*schema).clone())
    }

    pub(crate) async fn resolve(&self, version: &Version) -> Result<Snapshot> {
        let missing = |cause: String| {
            Error::new(ErrorKind::NotFound, format!("cannot find {} at {version}: {cause}", self.name()))
        };
        let id = match version {
            Version::Snapshot(id) => *id,
            Version::Tag(name) | Version::Named(name) => {
                let tags = self.tags().await?;
                match (tags.iter().find(|tag| tag.name == *name), name.parse()) {
                    (Some(tag), _) => return Ok(tag.snapshot.clone()),
                    (None, Ok(id)) if matches!(version, Version::Named(_)) => {
                        return Box::pin(self.resolve(&Version::Snapshot(SnapshotId(id)))).await;
                    }
                    (None, _) => {
                        return Err(missing("there is no such tag".into())
                            .with_suggestion(name, tags.iter().map(|tag| tag.name.as_str())));
                    }
                }
            }
            Version::Time(millis) => self.newest_id_at(*millis).await?,
        };
        if let Some(snapshot) = self.snapshot(id).await? {
            return Ok(snapshot);
        }
        let (Some(earliest), Some(latest)) = (self.earliest_snapshot().await?, self.latest_snapshot().await?)
        else {
            return Err(missing("nothing has been committed".into()));
        };
        Err(match id > latest.id {
            true => missing(format!("the newest snapshot is {}", latest.id)),
            false => missing(format!(
                "the oldest snapshot is {}, of {}",
                earliest.id,
                time_text(earliest.time_millis)
            ))
            .with_help("older ones have expired, or never were; tag the snapshots that you need to keep"),
        })
    }

    async fn earliest_snapshot(&self) -> Result<Option<Snapshot>> {
        match self.earliest_snapshot_id().await? {
            Some(id) => self.snapshot(id).await,
            None => Ok(None),
        }
    }

    /// One below the earliest, if even that is later.
    pub(crate) async fn newest_id_at(&self, millis: i64) -> Result<SnapshotId> {
        let mut low = self.earliest_snapshot_id().await?.map_or(0, |id| id.0 - 1);
        let mut high = self.latest_snapshot().await?.map_or(0, |latest| latest.id.0);
        while low < high {
            let middle = high - (high - low) / 2;
            match self.snapshot(SnapshotId(middle)).await? {
                Some(snapshot) if snapshot.time_millis > millis => high = middle - 1,
                _ => low = middle,
            }
        }
        Ok(SnapshotId(low))
    }
}
