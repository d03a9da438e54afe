//! Rewrites partitions into another number of buckets, delete markers included.

use std::num::NonZeroU32;

use futures::TryStreamExt;

use super::{Committed, TableWriter};
use crate::definition::BucketMode;
use crate::lookup::Bucket;
use crate::merge::{Sequence, Window};
use crate::scan::partition_matches;
use crate::{Error, Overwrite, Predicate, Result, SchemaChange, Table};

impl Table {
    /// Gives the matching partitions this many buckets, by default the number in the `bucket` option. With
    /// no filter, the option changes too. Writers wait meanwhile.
    pub async fn rescale(
        &self,
        buckets: Option<NonZeroU32>,
        partitions: Option<&Predicate>,
    ) -> Result<Committed> {
        let BucketMode::Fixed(configured) = self.layout.options.buckets else {
            return Err(Error::invalid(format!("{} has no fixed buckets to rescale", self.name()))
                .with_help("rescale a table whose 'bucket' is a positive count"));
        };
        let table = match buckets.filter(|buckets| *buckets != configured && partitions.is_none()) {
            Some(buckets) => {
                self.alter(vec![SchemaChange::Option("bucket".into(), Some(buckets.to_string()))]).await?
            }
            None => self.clone(),
        };
        let lock = table.storage.lock().await?;
        let mut writer = table
            .for_refresh()
            .overwriter(partitions.cloned().map_or(Overwrite::All, Overwrite::Matching), true)
            .await?;
        (writer.lock, writer.only_moves_rows, writer.router.buckets) =
            (Some(lock), true, Some(buckets.unwrap_or(configured)));
        match copy(&table, partitions, &mut writer).await {
            Ok(()) => writer.commit().await,
            Err(error) => {
                writer.abort().await;
                Err(error)
            }
        }
    }
}

async fn copy(table: &Table, partitions: Option<&Predicate>, writer: &mut TableWriter) -> Result<()> {
    let latest = table.latest_snapshot().await?;
    let wanted = |entry: &tarn_format::ManifestEntry| {
        partitions.is_none_or(|filter| partition_matches(&table.layout, filter, &entry.partition))
    };
    let vectors = table.vectors(latest.as_ref()).await?;
    for (id, entries) in table.live_files(latest.as_ref(), partitions, wanted).await? {
        let mut chunks = Bucket::new(table, &id, &entries, &vectors).merge(
            None,
            (0..table.layout.width()).collect(),
            Window::into_chunk,
        )?;
        while let Some(mut chunk) = chunks.try_next().await? {
            (chunk.level, chunk.sequence) = (0, Sequence::Same(0));
            writer.push(chunk.without_unused_text()).await?;
        }
    }
    Ok(())
}
