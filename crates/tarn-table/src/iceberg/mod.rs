//! The table's Iceberg view: metadata over the same files, for readers that have no Paimon connector.
//!
//! Version N shows snapshot N, and is written under the table's lock, after the snapshot. It follows from the table
//! alone; the version before only saves work. So a view that a crash or a failure left behind is mended by the next
//! commit or by the table service, and never fails a commit.

mod folder;
mod snapshot;

use std::collections::BTreeSet;

use tarn_format::iceberg::{Metadata, check_evolution};
use tarn_format::{DataFile, Snapshot, SnapshotId};

use crate::definition::{IcebergOptions, Stored};
use crate::metadata::LiveFiles;
use crate::{Error, ErrorKind, Outline, Result, Storage, Table, TableSchema};
use folder::Folder;

/// Every commit writes the whole list of snapshots again, so it names only so many, and the tagged ones.
const LISTED_SNAPSHOTS: i64 = 100;
const COMMITS_BETWEEN_SWEEPS: i64 = 32;
/// So long after a commit, its writer may still be at work on the view.
const PUBLISHING_MILLIS: i64 = 5000;

/// What may have changed since the view's last version.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Changed {
    Rows,
    /// Or the schema.
    Tags,
    /// Snapshots were replaced, and nothing of the old ones may stay.
    History,
}

impl Table {
    /// Brings the table's Iceberg view up to date, as each commit does. Returns its metadata file's path or URL, or
    /// `None` if the table has no view.
    pub async fn publish_iceberg(&self) -> Result<Option<String>> {
        if Folder::of(&self.storage, self.schema())?.is_none() {
            return Ok(None);
        }
        let _lock = self.lock_history().await?;
        self.renew_view(Changed::Tags).await
    }

    /// For a change that stands whatever becomes of the view. The lock must be held.
    pub(crate) async fn try_renew_view(&self, changed: Changed) {
        drop(self.renew_view(changed).await);
    }

    /// After snapshots were replaced. A view that cannot be written is deleted. The lock must be held.
    pub(crate) async fn reset_view(&self) -> Result<()> {
        match self.renew_view(Changed::History).await {
            Ok(_) => Ok(()),
            Err(_) => withdraw(&self.storage, self.reopen_if_altered().await?.schema()).await,
        }
    }

    async fn renew_view(&self, changed: Changed) -> Result<Option<String>> {
        let table = if changed == Changed::Rows { self.clone() } else { self.reopen_if_altered().await? };
        let Some(folder) = Folder::of(&table.storage, table.schema())? else { return Ok(None) };
        let published = Box::pin(table.write_version(&folder, changed)).await;
        published.map(Some).map_err(|error| error.within(format!("the Iceberg view of {}", self.name())))
    }

    async fn write_version(&self, folder: &Folder, changed: Changed) -> Result<String> {
        let (latest, mut view) = futures::try_join!(self.latest_snapshot(), folder.read())?;
        let is_continued = changed != Changed::History && self.has_been(&view).await?;
        if !is_continued {
            view.snapshots.clear();
        }
        if view.table_uuid.is_empty() {
            view.table_uuid = uuid::Uuid::new_v4().to_string();
        }
        view.location = self.storage.location();
        let version = latest.as_ref().map_or(0, |latest| latest.id.0);
        if let Some(latest) = &latest {
            // Java Paimon's own version may lack files, or hold some twice.
            view.snapshots.pop_if(|last| last.snapshot_id == latest.id && !snapshot::is_ours(last));
            if view.snapshots.last().is_none_or(|last| last.snapshot_id != latest.id) {
                let shown = self.show(folder, latest, view.snapshots.last()).await?;
                view.snapshots.push(shown);
            }
        }
        if changed != Changed::Rows || !is_continued {
            self.show_tags(folder, &mut view).await?;
        }
        let earliest = self.earliest_snapshot_id().await?.unwrap_or(SnapshotId::FIRST);
        let oldest = earliest.max(SnapshotId(version + 1 - LISTED_SNAPSHOTS));
        let mut listed = std::mem::take(&mut view.snapshots);
        listed.retain(|shown| shown.snapshot_id >= oldest || view.is_tagged(shown.snapshot_id));
        view.snapshots = listed;

        let mut schemas = Vec::new();
        for id in BTreeSet::from_iter(view.snapshots.iter().map(|shown| shown.schema_id)) {
            schemas.push(self.schema_of(id).await?);
        }
        let (schemas, now_millis) =
            (Vec::from_iter(schemas.iter().map(AsRef::as_ref)), self.runtime.now_millis());
        let bytes = view.encode(self.schema(), &schemas, now_millis).map_err(Error::unsupported)?;
        let url = folder.write_version(version, bytes).await?;
        if !is_continued {
            folder.keep_only(version).await?;
        } else if version % COMMITS_BETWEEN_SWEEPS == 0 {
            folder.sweep(version, now_millis).await?;
        }
        Ok(url)
    }

    /// Whether the view shows a past or present state of this table, in this place.
    async fn has_been(&self, view: &Metadata) -> Result<bool> {
        let is_in_history = match view.snapshots.last() {
            Some(last) => self
                .snapshot(last.snapshot_id)
                .await?
                .is_some_and(|ours| ours.time_millis == last.timestamp_ms),
            None => true,
        };
        Ok(is_in_history && view.location == self.storage.location())
    }

    /// A tag is left out if Iceberg cannot express the table as it was then.
    async fn show_tags(&self, folder: &Folder, view: &mut Metadata) -> Result<()> {
        let mut tags = Vec::new();
        for tag in self.tags().await? {
            let id = tag.snapshot.id;
            if let Err(position) = view.snapshots.binary_search_by_key(&id, |shown| shown.snapshot_id) {
                let then = self.with_schema((*self.schema_of(tag.snapshot.schema_id).await?).clone())?;
                match then.show(folder, &tag.snapshot, None).await {
                    Ok(shown) if position < view.snapshots.len() => view.snapshots.insert(position, shown),
                    Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
                    _ => continue,
                }
            }
            tags.push((tag.name, id));
        }
        view.set_tags(tags);
        Ok(())
    }

    pub(crate) async fn is_view_behind(&self, latest: &Snapshot) -> Result<bool> {
        let Ok(Some(folder)) = Folder::of(&self.storage, self.schema()) else { return Ok(false) };
        // The chore meets the same error, and reports it.
        let Ok(view) = folder.read().await else { return Ok(true) };
        let is_recent = self.runtime.now_millis() - latest.time_millis < PUBLISHING_MILLIS;
        Ok(view.snapshots.last().map_or(0, |last| last.snapshot_id.0) < latest.id.0 - i64::from(is_recent)
            || view.current_schema_id < self.schema().id.0
            || !self.has_been(&view).await?)
    }

    pub(crate) fn iceberg_options(&self) -> Option<IcebergOptions> {
        IcebergOptions::read(Stored(&self.schema().options)).ok().flatten()
    }

    /// Fails if the table's options ask for a view that its folder or these files do not allow.
    pub(crate) async fn check_view(&self, live: &LiveFiles) -> Result<()> {
        let Some(folder) = Folder::of(&self.storage, self.schema())? else { return Ok(()) };
        folder.read().await?;
        self.check_shown(live.values().flatten().map(|entry| &entry.file).collect()).await
    }

    /// As [`Table::check_view`], for the files of a snapshot that is to be the newest.
    pub(crate) async fn check_view_of(&self, snapshot: &Snapshot) -> Result<()> {
        if self.iceberg_options().is_none() {
            return Ok(());
        }
        let live = self.live_files(Some(snapshot), None, |_| true).await?;
        self.check_shown(live.values().flatten().map(|entry| &entry.file).collect()).await
    }

    async fn check_shown(&self, files: Vec<&DataFile>) -> Result<()> {
        let refuse = |cause: &dyn std::fmt::Display| {
            Error::unsupported(cause).with_help(
                "without 'metadata.iceberg.storage', make the change and rewrite the table with INSERT OVERWRITE; then set the option",
            )
        };
        if let Some(file) = files
            .iter()
            .find(|file| !file.name.ends_with(".parquet") || crate::file::is_foreign(&self.layout, file))
        {
            return Err(refuse(&format_args!(
                "Iceberg's readers could not find the columns of {}",
                file.name
            )));
        }
        if files.iter().any(|file| file.level > self.layout.options.top_level) {
            return Err(refuse(
                &"Iceberg's readers would see keys twice, since files lie above the top level that the options give",
            ));
        }
        for id in BTreeSet::from_iter(files.iter().map(|file| file.schema_id)) {
            check_evolution(&self.schema_of(id).await?.fields, &self.schema().fields)
                .map_err(|cause| refuse(&cause))?;
        }
        Ok(())
    }

    /// Follows the change from the schema `before`. The lock must be held.
    pub(crate) async fn alter_view(&self, before: &TableSchema) {
        let place = |schema| Folder::of(&self.storage, schema).ok().flatten().map(|folder| folder.url(""));
        if place(before) != place(self.schema()) {
            drop(withdraw(&self.storage, before).await);
        }
        self.try_renew_view(Changed::Tags).await;
    }
}

impl Outline {
    /// Deletes the table's Iceberg view, before its folder is moved or removed. The table's lock must be held.
    pub async fn withdraw_iceberg(&self) -> Result<()> {
        match self.schema().await {
            Ok(schema) => withdraw(&self.storage, &schema).await,
            // A table that cannot be read can still be dropped.
            Err(_) => Ok(()),
        }
    }
}

async fn withdraw(storage: &Storage, schema: &TableSchema) -> Result<()> {
    match Folder::of(storage, schema) {
        Ok(Some(folder)) => folder.remove().await,
        _ => Ok(()),
    }
}
