//! Writes the Iceberg snapshot that shows one of the table's.
//!
//! The shown files of each Paimon manifest make an Iceberg manifest, whose name starts with a hash of what it holds.
//! So a commit writes only those that the snapshot before it lacks.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use futures::TryStreamExt;
use tarn_format::iceberg::{self, Column, File, Manifest};
use tarn_format::{CommitKind, Snapshot};

use super::folder::{Folder, file_name};
use crate::metadata::{BucketId, Entry};
use crate::scan::file_bounds;
use crate::{Error, Result, Table};

const ENGINE: (&str, &str) = ("engine-name", "tarn");

pub(super) fn is_ours(shown: &iceberg::Snapshot) -> bool {
    shown.summary.get(ENGINE.0).is_some_and(|engine| engine == ENGINE.1)
}

/// Files, rows and bytes.
#[derive(Default)]
struct Totals([u64; 3]);

impl Totals {
    fn add(&mut self, entries: &[Entry]) {
        for entry in entries {
            let [files, rows, bytes] = self.0;
            self.0 = [files + 1, rows + entry.file.row_count, bytes + entry.file.size];
        }
    }

    fn summary(self, prefix: &str) -> [(String, String); 3] {
        let names = ["data-files", "records", "files-size"];
        std::array::from_fn(|part| (format!("{prefix}-{}", names[part]), self.0[part].to_string()))
    }
}

impl Table {
    /// Iceberg's readers merge nothing, so of a key table they get what full compactions have left.
    fn is_shown(&self, entry: &Entry) -> bool {
        !self.layout.has_key()
            || entry.file.level >= self.layout.options.top_level
                && entry.file.delete_row_count.unwrap_or(0) == 0
    }

    pub(super) async fn show(
        &self,
        folder: &Folder,
        snapshot: &Snapshot,
        parent: Option<&iceberg::Snapshot>,
    ) -> Result<iceberg::Snapshot> {
        iceberg::check_schema(self.schema()).map_err(Error::unsupported)?;
        let earlier = match parent {
            Some(parent) => folder.read_list(&parent.manifest_list).await?,
            None => Vec::new(),
        };
        let earlier: HashMap<&str, &Manifest> = earlier
            .iter()
            .filter_map(|manifest| Some((file_name(&manifest.url).split_once('-')?.0, manifest)))
            .collect();
        let (ours, delta) =
            futures::try_join!(self.manifests(Some(snapshot)), self.delta_manifests(snapshot))?;
        let (id, mut live) = (self.runtime.new_id(), self.live_entries(&ours));
        let (mut manifests, mut total, mut added) = (Vec::new(), Totals::default(), Totals::default());
        for newness in 0..ours.len() {
            let mut entries = live.try_next().await?.unwrap_or_default();
            entries.retain(|entry| self.is_shown(entry));
            if entries.is_empty() {
                continue;
            }
            total.add(&entries);
            let hash = self.hash_of(&entries);
            if let Some(manifest) = earlier.get(hash.as_str()) {
                manifests.push(Manifest::clone(manifest));
                continue;
            }
            let are_added = parent.is_none() || newness < delta.len();
            if are_added {
                added.add(&entries);
            }
            let name = format!("{hash}-{id}-m{newness}.avro");
            let (files, url, layout, at) =
                (self.describe(&entries).await?, folder.url(&name), self.layout.clone(), snapshot.id);
            let encoded = self.runtime.compute(move || {
                Manifest::encode(url, &layout.schema, at, &files, are_added).map_err(Error::unsupported)
            });
            let (manifest, bytes) = encoded.await?;
            folder.write(&name, bytes).await?;
            manifests.push(manifest);
        }
        let list = format!("snap-{}-{id}.avro", snapshot.id);
        folder
            .write(&list, Manifest::encode_list(&manifests, snapshot.id).map_err(Error::unsupported)?)
            .await?;

        let operation =
            match (parent.map(|parent| parent.snapshot_id.next() == snapshot.id), snapshot.commit_kind) {
                (None, _) | (Some(true), CommitKind::Append) => "append",
                (Some(true), CommitKind::Compact) if !self.layout.has_key() => "replace",
                _ => "overwrite",
            };
        let none = ["total-delete-files", "total-position-deletes", "total-equality-deletes"]
            .map(|name| (name, "0"));
        let named = [("operation", operation), ENGINE]
            .into_iter()
            .chain(none)
            .map(|(key, value)| (key.into(), value.into()));
        Ok(iceberg::Snapshot {
            snapshot_id: snapshot.id,
            sequence_number: snapshot.id.0,
            parent_snapshot_id: parent.map(|parent| parent.snapshot_id),
            timestamp_ms: snapshot.time_millis,
            summary: BTreeMap::from_iter(named.chain(total.summary("total")).chain(added.summary("added"))),
            manifest_list: folder.url(&list),
            schema_id: self.schema().id,
        })
    }

    /// Another build may hash otherwise, and then only writes the manifests again.
    fn hash_of(&self, entries: &[Entry]) -> String {
        let mut hasher = DefaultHasher::new();
        self.schema().id.hash(&mut hasher);
        entries.iter().for_each(|entry| (&entry.partition, entry.bucket, &entry.file.name).hash(&mut hasher));
        format!("{:016x}", hasher.finish())
    }

    async fn describe(&self, entries: &[Entry]) -> Result<Vec<File>> {
        self.check_shown(entries.iter().map(|entry| &entry.file).collect()).await?;
        let (layout, mut files) = (&self.layout, Vec::new());
        for entry in entries {
            let written_with = self.schema_of(entry.file.schema_id).await?;
            let column = |column| {
                let bounds = file_bounds(layout, &written_with, &entry.file, column);
                Column { nulls: bounds.nulls, range: bounds.min.zip(bounds.max) }
            };
            files.push(File {
                url: self.storage.url(&self.data_path(&BucketId::of(entry), &entry.file)?),
                partition: layout.decode(&entry.partition, &layout.partition)?,
                rows: entry.file.row_count,
                bytes: entry.file.size,
                columns: (0..layout.width()).map(column).collect(),
            });
        }
        Ok(files)
    }
}
