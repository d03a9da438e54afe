//! A commit that also says how far its stream has come.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Committed, TableWriter};
use crate::{Progress, Result};

impl TableWriter {
    /// As [`TableWriter::commit`], and `state` is stored if and only if the rows are. With no rows it makes no snapshot.
    pub async fn commit_with(mut self, progress: &mut Progress, state: Value) -> Result<Committed> {
        let table = self.staging.table.clone();
        let ready = async {
            self.flush().await?;
            table.hold_lock(&mut self.lock).await?;
            table.check_progress(progress).await
        };
        if let Err(error) = ready.await {
            self.abort().await;
            return Err(error);
        }
        self.commit_from(None, Some((progress, state))).await
    }

    /// The folders of the partitions that the commit will write to.
    pub async fn partitions(&mut self) -> Result<BTreeSet<String>> {
        self.flush().await?;
        self.staging
            .table
            .folders(self.delta.entries.iter().map(|entry| &entry.partition))
            .map(BTreeSet::from_iter)
    }
}
