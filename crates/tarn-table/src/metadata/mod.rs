//! Reading what a table consists of: snapshots, manifests, and the live files that they add up to.

mod deletions;
mod manifests;
mod snapshots;
mod summary;

use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tarn_format::{BinaryRow, DataFile, ManifestEntry};

pub(crate) use manifests::{Entry, LiveFiles, fold_entries};
pub(crate) use snapshots::Hint;
pub use summary::{FileSummary, ManifestSummary};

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
}

impl Table {
    /// The path of a file in a bucket's folder.
    pub(crate) fn bucket_path(&self, bucket: &BucketId, file_name: &str) -> Result<Path> {
        let layout = &self.layout;
        let mut relative = String::new();
        for (column, value) in
            layout.partition.iter().zip(layout.decode(&bucket.partition, &layout.partition)?)
        {
            let folder = layout.options.partition_naming.folder(
                layout.name(*column),
                value.as_ref(),
                layout.kind(*column),
            );
            relative += &folder.map_err(Error::unsupported)?;
            relative.push('/');
        }
        self.storage.path(&format!("{relative}bucket-{}/{file_name}", bucket.bucket))
    }

    pub(crate) fn data_path(&self, bucket: &BucketId, file: &DataFile) -> Result<Path> {
        match &file.external_path {
            Some(path) => Err(Error::unsupported(format!(
                "cannot read {}: data files at external paths, such as {path}, are not supported",
                self.name()
            ))),
            None => self.bucket_path(bucket, &file.name),
        }
    }

    pub(crate) fn manifest_path(&self, name: &str) -> Result<Path> {
        self.storage.path(&format!("manifest/{name}"))
    }
}
