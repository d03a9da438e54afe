//! Finding and reading deletion vectors.

use std::collections::HashMap;
use std::sync::Arc;

use tarn_format::{DeletionRange, DeletionVector, Snapshot};

use crate::{Error, Result, Table};

impl Table {
    /// Each data file's vector, by the file's name.
    pub(crate) async fn deletion_ranges(
        &self,
        snapshot: Option<&Snapshot>,
    ) -> Result<Arc<HashMap<String, DeletionRange>>> {
        let Some(name) = snapshot.and_then(|snapshot| snapshot.index_manifest.as_ref()) else {
            return Ok(Arc::default());
        };
        let path = self.manifest_path(name)?;
        if let Some(ranges) = self.runtime.cache.get(&path) {
            return Ok(ranges);
        }
        let ranges = DeletionRange::decode_all(&self.storage.read(&path).await?)
            .map_err(|cause| Error::from(cause).within(format!("cannot read /{path}")))?;
        let bytes = 300 * ranges.len();
        Ok(self.runtime.cache.put(
            path,
            ranges.into_iter().map(|range| (range.data_file.clone(), range)).collect(),
            bytes,
        ))
    }

    pub(crate) async fn deletion_vector(&self, range: &DeletionRange) -> Result<DeletionVector> {
        let path = self.storage.path(&format!("index/{}", range.index_file))?;
        let bytes = self.storage.read_ranges(&path, std::slice::from_ref(&range.bytes)).await?.remove(0);
        DeletionVector::decode(&bytes).map_err(|cause| Error::corrupt(format!("/{path}"), cause))
    }
}
