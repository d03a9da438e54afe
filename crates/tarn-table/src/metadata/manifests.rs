//! From a snapshot to its live files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use tarn_format::{BinaryRow, EntryKind, ManifestEntry, ManifestFile, Snapshot, checksum};

use super::BucketId;
use crate::definition::Layout;
use crate::merge::key_range;
use crate::scan::{Predicate, partition_bounds};
use crate::{Error, Result, Table};

pub(crate) type Entry = Arc<ManifestEntry>;

/// The files of each bucket, in the order they were added.
pub(crate) type LiveFiles = BTreeMap<BucketId, Vec<Entry>>;

impl Table {
    pub(crate) async fn manifest_list(
        &self,
        name: &str,
        size: Option<u64>,
    ) -> Result<Arc<Vec<ManifestFile>>> {
        let path = self.manifest_path(name)?;
        if let Some(list) = self.runtime.cache.get(&path) {
            return Ok(list);
        }
        let bytes = self.storage.read_checked(&path).await?;
        let damaged = |cause: &dyn std::fmt::Display| Error::corrupt(format!("/{path}"), cause);
        if size.is_some_and(|size| size != bytes.len() as u64) {
            return Err(damaged(&"its size is not the one its snapshot gives"));
        }
        let list = ManifestFile::decode_list(&bytes).map_err(|cause| damaged(&cause))?;
        self.remember_list(name, list)
    }

    pub(crate) fn remember_list(
        &self,
        name: &str,
        list: Vec<ManifestFile>,
    ) -> Result<Arc<Vec<ManifestFile>>> {
        let bytes = 400 * list.len();
        Ok(self.runtime.cache.put(self.manifest_path(name)?, list, bytes))
    }

    pub(crate) async fn delta_manifests(&self, snapshot: &Snapshot) -> Result<Arc<Vec<ManifestFile>>> {
        self.manifest_list(&snapshot.delta_manifest_list, snapshot.delta_manifest_list_size).await
    }

    pub(crate) async fn changelog_manifests(&self, snapshot: &Snapshot) -> Result<Arc<Vec<ManifestFile>>> {
        match &snapshot.changelog_manifest_list {
            Some(list) => self.manifest_list(list, None).await,
            None => Ok(Arc::default()),
        }
    }

    /// All of a snapshot's manifests, oldest first.
    pub(crate) async fn manifests(&self, snapshot: Option<&Snapshot>) -> Result<Vec<ManifestFile>> {
        let Some(snapshot) = snapshot else { return Ok(Vec::new()) };
        let base = self.manifest_list(&snapshot.base_manifest_list, snapshot.base_manifest_list_size);
        let (base, delta) = futures::try_join!(base, self.delta_manifests(snapshot))?;
        Ok([&base[..], &delta[..]].concat())
    }

    async fn manifest(&self, manifest: &ManifestFile) -> Result<Arc<Vec<Entry>>> {
        self.manifest_near(manifest, None).await
    }

    pub(super) async fn read_manifest(&self, manifest: &ManifestFile, path: Path) -> Result<Arc<Vec<Entry>>> {
        let (bytes, layout, listed) =
            (self.storage.read_checked(&path).await?, self.layout.clone(), manifest.clone());
        let entries = self.runtime.compute(move || {
            decode_manifest(&layout, &listed, &bytes)
                .map_err(|error| Error::corrupt(format!("/{path}"), error.message()))
        });
        self.remember_manifest(&manifest.name, entries.await?)
    }

    pub(crate) fn remember_manifest(&self, name: &str, entries: Vec<Entry>) -> Result<Arc<Vec<Entry>>> {
        let bytes = entries.iter().map(|entry| 800 + 3 * entry.file.value_stats.max.size()).sum();
        Ok(self.runtime.cache.put(self.manifest_path(name)?, entries, bytes))
    }

    /// The entries that `keep` accepts, adds and deletes alike, in order.
    pub(crate) async fn entries(
        &self,
        manifests: &[ManifestFile],
        keep: impl Fn(&ManifestEntry) -> bool,
    ) -> Result<Vec<Entry>> {
        let reads: Vec<_> = manifests.iter().map(|manifest| self.manifest(manifest)).collect();
        let mut reads = stream::iter(reads).buffered(2 * self.runtime.threads());
        let mut kept = Vec::new();
        while let Some(entries) = reads.try_next().await? {
            kept.extend(entries.iter().filter(|entry| keep(entry)).cloned());
        }
        Ok(kept)
    }

    /// The live files that `keep` accepts. Manifests with no partition that can match `partitions` are
    /// not read.
    pub(crate) async fn live_files(
        &self,
        snapshot: Option<&Snapshot>,
        partitions: Option<&Predicate>,
        keep: impl Fn(&ManifestEntry) -> bool,
    ) -> Result<LiveFiles> {
        let manifests = self.narrow(self.manifests(snapshot).await?, partitions);
        let (mut entries, mut live) = (self.live_entries(&manifests), LiveFiles::new());
        while let Some(entries) = entries.try_next().await? {
            for entry in entries.into_iter().filter(|entry| keep(entry)) {
                live.entry(BucketId::of(&entry)).or_default().push(entry);
            }
        }
        live.values_mut().for_each(|entries| entries.reverse());
        Ok(live)
    }

    /// The manifests that have a partition which can match.
    pub(crate) fn narrow(
        &self,
        mut manifests: Vec<ManifestFile>,
        partitions: Option<&Predicate>,
    ) -> Vec<ManifestFile> {
        if let Some(predicate) = partitions {
            manifests.retain(|manifest| {
                predicate.may_match(&|column| partition_bounds(&self.layout, manifest, column))
            });
        }
        manifests
    }

    pub(crate) async fn live_files_of(
        &self,
        snapshot: Option<&Snapshot>,
        partitions: &BTreeSet<BinaryRow>,
    ) -> Result<LiveFiles> {
        let columns = &self.layout.partition;
        let each = partitions
            .iter()
            .map(|partition| Ok(Predicate::row_is(columns, self.layout.decode(partition, columns)?)));
        let predicate = Predicate::Or(each.collect::<Result<_>>()?);
        self.live_files(snapshot, Some(&predicate), |entry| partitions.contains(&entry.partition)).await
    }
}

fn decode_manifest(layout: &Layout, listed: &ManifestFile, bytes: &[u8]) -> Result<Vec<Entry>> {
    if bytes.len() as u64 != listed.size {
        return Err(Error::invalid("its size is not the one its list gives"));
    }
    let entries = ManifestEntry::decode_all(bytes)?;
    let added = entries.iter().filter(|entry| entry.kind == EntryKind::Add).count() as u64;
    if (added, entries.len() as u64 - added) != (listed.added_files, listed.deleted_files) {
        return Err(Error::invalid("it does not add and delete as many files as its list says"));
    }
    // Without a checksum, a broken row would show only where nothing knows which manifest it came from.
    if checksum::in_name(&listed.name).is_none() {
        for entry in entries.iter().filter(|entry| entry.file.schema_id == layout.schema.id) {
            layout.decode(&entry.partition, &layout.partition)?;
            key_range(layout, &entry.file)?;
        }
    }
    Ok(entries.into_iter().map(Arc::new).collect())
}

fn by_bucket(entries: Vec<Entry>) -> LiveFiles {
    let mut live = LiveFiles::new();
    for entry in fold_entries(entries).into_iter().filter(|entry| entry.kind == EntryKind::Add) {
        live.entry(BucketId::of(&entry)).or_default().push(entry);
    }
    live
}

/// The files that are live once `entries` are committed.
pub(crate) fn apply_entries(live: &LiveFiles, entries: &[ManifestEntry]) -> LiveFiles {
    by_bucket(live.values().flatten().cloned().chain(entries.iter().cloned().map(Arc::new)).collect())
}

/// Cancels each add that a later entry deletes. A delete of an add that is not among them stays.
pub(crate) fn fold_entries(entries: Vec<Entry>) -> Vec<Entry> {
    let mut cancelled = vec![false; entries.len()];
    if entries.iter().any(|entry| entry.kind == EntryKind::Delete) {
        let mut added = HashMap::new();
        for (position, entry) in entries.iter().enumerate() {
            if entry.kind == EntryKind::Add {
                added.insert(entry.identity(), position);
            } else if let Some(add) = added.remove(&entry.identity()) {
                cancelled[add] = true;
                cancelled[position] = true;
            }
        }
    }
    entries.into_iter().zip(cancelled).filter(|(_, cancelled)| !cancelled).map(|(entry, _)| entry).collect()
}
