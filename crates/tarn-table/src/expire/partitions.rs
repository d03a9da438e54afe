//! Whole partitions: dropping those that are too old, and marking those that are complete.

use std::collections::{BTreeMap, BTreeSet};

use chrono::format::{Parsed, StrftimeItems, parse};
use serde_json::{Value, json};
use tarn_format::{BinaryRow, CommitKind, Datum, TypeKind};

use crate::commit::{Change, Delta, Removal, Replacement};
use crate::definition::{Layout, Stored};
use crate::file::Staging;
use crate::metadata::LiveFiles;
use crate::scan::partition_matches;
use crate::values::{epoch_millis, to_strftime, wall_clock};
use crate::{Error, Overwrite, Predicate, Result, Table};

/// When a partition is dropped.
#[derive(Debug, Clone)]
pub(crate) struct PartitionExpiry {
    age_millis: i64,
    pub(crate) check_millis: i64,
    /// By when it was last written, and not by its values.
    by_update: bool,
    /// How the values make one text, as in `$day $hour`, and how that is read.
    pattern: Option<String>,
    format: Option<String>,
    most: usize,
}

impl PartitionExpiry {
    pub(crate) fn from_options(options: Stored<'_>) -> Result<Option<Self>> {
        let Some(age_millis) = options.duration("partition.expiration-time")? else { return Ok(None) };
        let format = options.text("partition.timestamp-formatter").map(|pattern| {
            to_strftime(pattern).ok_or_else(|| {
                Error::unsupported(format!(
                    "the date pattern '{pattern}' of 'partition.timestamp-formatter' is not supported"
                ))
                .with_help("write it as in 'yyyyMMdd'")
            })
        });
        Ok(Some(Self {
            age_millis,
            check_millis: options
                .duration("partition.expiration-check-interval")?
                .unwrap_or(3_600_000)
                .max(1),
            by_update: options
                .choice("partition.expiration-strategy", &["values-time", "update-time", "custom"])?
                == Some("update-time"),
            pattern: options.text("partition.timestamp-pattern").map(Into::into),
            format: format.transpose()?,
            most: options.count("partition.expiration-max-num")?.unwrap_or(100) as usize,
        }))
    }

    /// The partitions to drop, oldest first, and those that give no time.
    fn sort_out<'a>(
        &self,
        table: &Table,
        live: &'a LiveFiles,
        options: Stored<'_>,
    ) -> Result<(Vec<&'a BinaryRow>, Vec<&'a BinaryRow>)> {
        let (layout, mut times) = (&table.layout, BTreeMap::<&BinaryRow, Option<i64>>::new());
        for (bucket, entries) in live {
            let time = match self.by_update {
                true => entries.iter().filter_map(|entry| entry.file.creation_millis).max(),
                false => self.time_of(layout, &bucket.partition),
            };
            times.entry(&bucket.partition).and_modify(|known| *known = time.max(*known)).or_insert(time);
        }
        let is_instant =
            self.by_update || matches!(layout.kind(layout.partition[0]), TypeKind::TimestampLtz(_));
        let mut cutoff = table.runtime.now_millis().saturating_sub(self.age_millis);
        if !is_instant {
            cutoff = wall_clock(&options.zone(&["tarn.time-zone"])?, cutoff);
        }
        let mut expired: Vec<_> =
            times.iter().filter(|(_, time)| time.is_some_and(|time| time < cutoff)).collect();
        expired.sort_by_key(|(_, time)| **time);
        Ok((
            expired.into_iter().map(|(partition, _)| *partition).take(self.most).collect(),
            times.iter().filter(|(_, time)| time.is_none()).map(|(partition, _)| *partition).collect(),
        ))
    }

    /// `None` if the values give no time.
    fn time_of(&self, layout: &Layout, partition: &BinaryRow) -> Option<i64> {
        let values = layout.decode(partition, &layout.partition).ok()?;
        let spell = |field: usize| match (values[field].as_ref()?, layout.kind(layout.partition[field])) {
            (days, TypeKind::Date) => Some(
                chrono::DateTime::from_timestamp_millis(epoch_millis(days, &TypeKind::Date)?)?
                    .date_naive()
                    .to_string(),
            ),
            (value, kind) => layout.options.partition_naming.spell(value, kind).ok(),
        };
        let text = match (&self.pattern, values.first()?.as_ref()?, layout.kind(layout.partition[0])) {
            (None, time @ Datum::Timestamp(_), kind) | (None, time, kind @ TypeKind::Date) => {
                return epoch_millis(time, kind);
            }
            (None, ..) => spell(0)?,
            (Some(pattern), ..) => {
                let mut fields = Vec::from_iter(0..values.len());
                // So that `$day` does not take the start of `$day_part`.
                fields.sort_by_key(|field| std::cmp::Reverse(layout.name(layout.partition[*field]).len()));
                fields.into_iter().try_fold(pattern.clone(), |text, field| {
                    let name = format!("${}", layout.name(layout.partition[field]));
                    if text.contains(&name) { Some(text.replace(&name, &spell(field)?)) } else { Some(text) }
                })?
            }
        };
        let formats =
            self.format.as_deref().map_or(vec!["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d"], |format| vec![format]);
        formats.into_iter().find_map(|format| {
            let mut parsed = Parsed::new();
            parse(&mut parsed, &text, StrftimeItems::new(format)).ok()?;
            // With `yyyyMMdd`, a value that lacks a digit or two must not pass for an ancient day.
            if parsed.year().is_some_and(|year| year < 1000) {
                return None;
            }
            // These fail, and change nothing, where the text has set another value.
            let _ = (
                parsed.set_month(1),
                parsed.set_day(1),
                parsed.hour_mod_12().is_none().then(|| parsed.set_hour(0)),
                parsed.set_minute(0),
            );
            Some(parsed.to_naive_datetime_with_offset(0).ok()?.and_utc().timestamp_millis())
        })
    }
}

impl Table {
    /// Drops the partitions that are past `partition.expiration-time`, oldest first, with `options` in
    /// place of the table's. Returns their folders, and those of the partitions that give no time.
    pub async fn expire_partitions(
        &self,
        options: &BTreeMap<String, String>,
    ) -> Result<(Vec<String>, Vec<String>)> {
        self.check_partitioned()?;
        let mut merged = self.schema().options.clone();
        merged.extend(options.clone());
        Stored(&merged).choice("partition.expiration-strategy", &["values-time", "update-time"])?;
        let policy = PartitionExpiry::from_options(Stored(&merged))?.ok_or_else(|| {
            Error::invalid(format!("{} has no 'partition.expiration-time'", self.name()))
                .with_help("give expiration_time => '30 d'")
        })?;
        let mut lock = Some(self.lock_history().await?);
        let live = self.live_files(self.latest_snapshot().await?.as_ref(), None, |_| true).await?;
        let (expired, timeless) = policy.sort_out(self, &live, Stored(&merged))?;

        let scope = self.filter_for(expired.iter().copied())?;
        let mut change = Change::new(CommitKind::Overwrite, Delta::default());
        change.author = super::PARTITION_EXPIRY;
        change.replacement =
            Some(Replacement { removal: Removal::Partitions(Overwrite::Matching(scope)), base: None });
        change.commit(&Staging::new(self), &mut lock).await?;
        Ok((self.folders(expired)?, self.folders(timeless)?))
    }

    /// How many partitions have run out, and were last written before the latest `partition.expiration-check-interval`.
    pub(crate) fn partitions_due(&self, live: &LiveFiles) -> Result<usize> {
        let policy =
            self.layout.options.partition_expiry.as_ref().filter(|_| !self.layout.partition.is_empty());
        let Some(policy) = policy else { return Ok(0) };
        let (expired, _) = policy.sort_out(self, live, Stored(&self.schema().options))?;
        let checked = self.runtime.now_millis() / policy.check_millis * policy.check_millis;
        let fresh = live.values().flatten().filter(|entry| entry.file.creation_millis >= Some(checked));
        let fresh: BTreeSet<_> = fresh.map(|entry| &entry.partition).collect();
        Ok(expired.into_iter().filter(|partition| !fresh.contains(partition)).count())
    }

    /// Puts Paimon's `_SUCCESS` file, which schedulers wait for, in each partition that matches. Returns
    /// their folders.
    pub async fn mark_partitions_done(&self, filter: &Predicate) -> Result<Vec<String>> {
        self.check_partitioned()?;
        self.check_partition_filter(filter)?;
        if let Some(actions) = self
            .schema()
            .options
            .get("partition.mark-done-action")
            .filter(|actions| *actions != "success-file")
        {
            return Err(Error::unsupported(format!(
                "'partition.mark-done-action' = '{actions}' is not supported"
            ))
            .with_help("use success-file"));
        }
        let _lock = self.lock_history().await?;
        let wanted =
            |entry: &tarn_format::ManifestEntry| partition_matches(&self.layout, filter, &entry.partition);
        let mut partitions: BTreeSet<BinaryRow> = self
            .live_files(self.latest_snapshot().await?.as_ref(), Some(filter), wanted)
            .await?
            .into_keys()
            .map(|bucket| bucket.partition)
            .collect();
        // A partition that is named in full is done even with no rows.
        for named in if let Predicate::Or(alternatives) = filter {
            &alternatives[..]
        } else {
            std::slice::from_ref(filter)
        } {
            let value =
                |column: &usize| Some((Some(*named.values_of(*column)?.first()?), self.layout.kind(*column)));
            partitions.extend(
                self.layout
                    .partition
                    .iter()
                    .map(value)
                    .collect::<Option<Vec<_>>>()
                    .map(|values| BinaryRow::encode(values.into_iter())),
            );
        }
        let folders = self.folders(&partitions)?;
        self.mark_folders_done(&folders).await.map(|()| folders)
    }

    /// Takes back the mark of a partition that is getting more rows. False if it had none.
    pub async fn reopen_partition(&self, folder: &str) -> Result<bool> {
        let was_done = self.is_partition_done(folder).await?;
        if was_done {
            self.storage.delete(&self.storage.path(&format!("{folder}/_SUCCESS"))?).await?;
        }
        Ok(was_done)
    }

    /// As [`Table::mark_partitions_done`], for the partitions in these folders.
    pub async fn mark_folders_done(&self, folders: &[String]) -> Result<()> {
        for folder in folders {
            let (path, now) = (self.storage.path(&format!("{folder}/_SUCCESS"))?, self.runtime.now_millis());
            let earlier = self
                .storage
                .read_if_present(&path)
                .await?
                .and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok()?["creationTime"].as_i64());
            self.storage
                .write(
                    &path,
                    json!({"creationTime": earlier.unwrap_or(now), "modificationTime": now}).to_string(),
                )
                .await?;
        }
        self.storage.write(&self.storage.path(crate::outline::DONE_STAMP)?, self.runtime.new_id()).await
    }

    /// A filter for the partitions that no file has been added to for so many milliseconds.
    pub async fn idle_partitions(&self, idle_millis: i64) -> Result<Predicate> {
        self.check_partitioned()?;
        let since = self.runtime.now_millis().saturating_sub(idle_millis);
        let live = self
            .with_latest(|snapshot| async move { self.live_files(snapshot.as_ref(), None, |_| true).await })
            .await?;
        let busy: BTreeSet<_> = live
            .values()
            .flatten()
            .filter(|entry| entry.file.creation_millis > Some(since))
            .map(|entry| &entry.partition)
            .collect();
        self.filter_for(
            live.keys().map(|bucket| &bucket.partition).collect::<BTreeSet<_>>().difference(&busy).copied(),
        )
    }

    fn filter_for<'a>(&self, partitions: impl IntoIterator<Item = &'a BinaryRow>) -> Result<Predicate> {
        let columns = &self.layout.partition;
        partitions
            .into_iter()
            .map(|partition| Ok(Predicate::row_is(columns, self.layout.decode(partition, columns)?)))
            .collect::<Result<_>>()
            .map(Predicate::Or)
    }

    /// Whether the partition in this folder is marked as done.
    pub async fn is_partition_done(&self, folder: &str) -> Result<bool> {
        Ok(!folder.is_empty()
            && self.storage.exists(&self.storage.path(&format!("{folder}/_SUCCESS"))?).await?)
    }

    fn check_partitioned(&self) -> Result<()> {
        if self.layout.partition.is_empty() {
            Err(Error::invalid(format!("{} has no partitions", self.name())))
        } else {
            Ok(())
        }
    }

    pub(crate) fn folders<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a BinaryRow>,
    ) -> Result<Vec<String>> {
        partitions
            .into_iter()
            .map(|partition| Ok(self.partition_folder(partition)?.trim_end_matches('/').to_owned()))
            .collect()
    }
}
