//! A tag for each day or hour that ends, named after it as Paimon names them.

use arrow::array::timezone::Tz;
use chrono::{DateTime, NaiveDate};

use super::Version;
use crate::definition::Stored;
use crate::values::wall_clock;
use crate::{Error, ErrorKind, Result, SnapshotId, Table};

const HOUR_MILLIS: i64 = 3_600_000;

#[derive(Debug)]
pub(crate) struct AutomaticTags {
    period_millis: i64,
    delay_millis: i64,
    pattern: &'static str,
    zone: Tz,
    most: Option<i64>,
    retained_millis: Option<i64>,
}

impl AutomaticTags {
    pub(crate) fn from_options(options: Stored<'_>) -> Result<Option<Self>> {
        if options.choice("tag.automatic-creation", &["none", "process-time", "watermark", "batch"])?
            != Some("process-time")
        {
            return Ok(None);
        }
        let style = options.choice(
            "tag.period-formatter",
            &["with_dashes", "without_dashes", "without_dashes_and_spaces"],
        )?;
        let (day, hour) = match style {
            Some("without_dashes") => ("%Y%m%d", "%Y%m%d %H"),
            Some("without_dashes_and_spaces") => ("%Y%m%d", "%Y%m%d%H"),
            _ => ("%Y-%m-%d", "%Y-%m-%d %H"),
        };
        let (period_millis, pattern) = match (
            options.duration("tag.creation-period-duration")?,
            options.choice("tag.creation-period", &["daily", "hourly", "two-hours"])?,
        ) {
            (Some(millis), _) => (millis.max(60_000), "%Y%m%d%H%M"),
            (_, Some("hourly")) => (HOUR_MILLIS, hour),
            (_, Some("two-hours")) => (2 * HOUR_MILLIS, hour),
            _ => (24 * HOUR_MILLIS, day),
        };

        Ok(Some(Self {
            period_millis,
            pattern,
            delay_millis: options.duration("tag.creation-delay")?.unwrap_or(0),
            zone: options.zone(&["sink.process-time-zone", "tarn.time-zone"])?,
            most: options.count("tag.num-retained-max")?,
            retained_millis: options.duration("tag.default-time-retained")?,
        }))
    }

    /// The name of the last period whose delay is over, and the moment when that was.
    fn last_period(&self, now_millis: i64) -> Option<(String, i64)> {
        let offset = |millis| wall_clock(&self.zone, millis) - millis;
        let local = now_millis.checked_sub(self.delay_millis)? + offset(now_millis);
        let end = local - local.rem_euclid(self.period_millis);
        let name =
            DateTime::from_timestamp_millis(end - self.period_millis)?.format(self.pattern).to_string();
        Some((name, end - offset(end - offset(now_millis)) + self.delay_millis))
    }

    fn names(&self, tag: &str) -> bool {
        NaiveDate::parse_from_str(tag, self.pattern).is_ok_and(|day| {
            tag.starts_with(
                &day.format(&self.pattern[..self.pattern.find("%d").unwrap_or(0) + 2]).to_string(),
            )
        })
    }
}

impl Table {
    /// The automatic tag that is missing, and the snapshot for it.
    pub(crate) async fn due_tag(&self) -> Result<Option<(String, SnapshotId)>> {
        let Some(policy) = &self.layout.options.automatic_tags else { return Ok(None) };
        let (Some((name, end)), Some(earliest)) =
            (policy.last_period(self.runtime.now_millis()), self.earliest_snapshot_id().await?)
        else {
            return Ok(None);
        };
        if self.storage.exists(&self.storage.pin_path("tag", &name)?).await? {
            return Ok(None);
        }
        let id = self.newest_id_at(end - 1).await?;
        Ok((id >= earliest).then_some((name, id)))
    }

    /// Tags the table as it was when the last period ended, unless that is done or it was empty, and deletes the oldest
    /// such tags beyond their number. Returns the new tag's name.
    pub async fn create_automatic_tag(&self) -> Result<Option<String>> {
        let Some(policy) = &self.layout.options.automatic_tags else {
            return Err(Error::invalid(format!("{} has no automatic tags", self.name()))
                .with_help("set 'tag.automatic-creation' = 'process-time'"));
        };
        let Some((name, id)) = self.due_tag().await? else { return Ok(None) };
        let version = Version::Snapshot(id);
        match self.create_expiring_tag(&name, Some(&version), false, policy.retained_millis).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
            created => created?,
        };
        self.delete_tags_where(|tags| {
            tags.retain(|tag| policy.names(&tag.name));
            tags.sort_by(|a, b| a.name.cmp(&b.name));
            tags.truncate(policy.most.map_or(0, |most| tags.len().saturating_sub(most as usize)));
        })
        .await?;
        Ok(Some(name))
    }
}
