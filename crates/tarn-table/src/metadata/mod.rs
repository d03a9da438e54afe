//! Reading what a table consists of: snapshots, manifests, and the live files that they add up to.

mod indexes;
mod live;
mod manifests;
mod snapshots;
mod summary;
mod zones;

use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tarn_format::{BinaryRow, DataFile, EntryKind, IndexFile, ManifestEntry};

pub(crate) use indexes::Vectors;
pub(crate) use manifests::{Entry, LiveFiles, apply_entries, fold_entries};
pub(crate) use snapshots::Hint;
pub use summary::{FileSummary, ManifestSummary, PartitionSummary};

use crate::{Error, Result, Table};

/// A bucket of a partition: the unit that is sorted, merged and compacted.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct BucketId {
    pub(crate) partition: BinaryRow,
    pub(crate) bucket: i32,
}

impl BucketId {
    pub(crate) fn of(entry: &ManifestEntry) -> Self {
        Self { partition: entry.partition.clone(), bucket: entry.bucket }
    }

    pub(crate) fn of_index(file: &IndexFile) -> Self {
        Self { partition: file.partition.clone(), bucket: file.bucket }
    }

    pub(crate) fn entries(
        &self,
        kind: EntryKind,
        total_buckets: i32,
        files: impl IntoIterator<Item = DataFile>,
    ) -> Vec<ManifestEntry> {
        files
            .into_iter()
            .map(|file| ManifestEntry {
                kind,
                partition: self.partition.clone(),
                bucket: self.bucket,
                total_buckets,
                file,
            })
            .collect()
    }
}

impl Table {
    /// The path of a file in a bucket's folder.
    pub(crate) fn bucket_path(&self, bucket: &BucketId, file_name: &str) -> Result<Path> {
        self.storage.path(&format!(
            "{}bucket-{}/{file_name}",
            self.partition_folder(&bucket.partition)?,
            bucket.bucket
        ))
    }

    /// Below the table's folder, and with a slash after each part.
    pub(crate) fn partition_folder(&self, partition: &BinaryRow) -> Result<String> {
        let layout = &self.layout;
        let mut relative = String::new();
        for (column, value) in layout.partition.iter().zip(layout.decode(partition, &layout.partition)?) {
            let folder = layout.options.partition_naming.folder(
                layout.name(*column),
                value.as_ref(),
                layout.kind(*column),
            );
            relative += &folder.map_err(Error::unsupported)?;
            relative.push('/');
        }
        Ok(relative)
    }

    pub(crate) fn data_path(&self, bucket: &BucketId, file: &DataFile) -> Result<Path> {
        match &file.external_path {
            Some(url) => self.storage.path_of(url).ok_or_else(|| Error::unsupported(format!(
                "cannot read {}: a data file on other storage than its table's, such as {url}, is not supported",
                self.name()
            ))),
            None => self.bucket_path(bucket, &file.name),
        }
    }

    pub(crate) fn manifest_path(&self, name: &str) -> Result<Path> {
        self.storage.path(&format!("manifest/{name}"))
    }
}
