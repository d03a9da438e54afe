//! Refuses rows whose aggregate would not fit its column, since every later read would fail on it.

use std::collections::{BTreeSet, HashSet};

use futures::TryStreamExt;
use tarn_format::{Datum, ManifestEntry, TypeKind};

use crate::definition::Function;
use crate::lookup::Bucket;
use crate::metadata::{BucketId, LiveFiles, Vectors, apply_entries};
use crate::scan::file_bounds;
use crate::{Result, Table};

/// Merges the keys of `entries` with what is `live`, unless statistics rule out an overflow.
pub(super) async fn check(
    table: &Table,
    live: &LiveFiles,
    vectors: &Vectors,
    entries: &[ManifestEntry],
) -> Result<()> {
    let layout = &table.layout;
    if !layout.aggregates() {
        return Ok(());
    }
    let new: HashSet<&str> = entries.iter().map(|entry| entry.file.name.as_str()).collect();
    let live = apply_entries(live, entries);
    for id in entries.iter().map(BucketId::of).collect::<BTreeSet<_>>() {
        let bucket = Bucket::new(table, &id, &live[&id], vectors);
        let mut columns = Vec::new();
        for (column, aggregator) in layout.aggregators.iter().enumerate() {
            let may_fail = match aggregator.as_ref().map(|aggregator| &aggregator.function) {
                Some(Function::Sum) => may_overflow(&bucket, column).await?,
                Some(Function::Product | Function::Custom(_)) => true,
                _ => false,
            };
            columns.extend(may_fail.then_some(column));
        }
        if columns.is_empty() {
            continue;
        }
        let mut key_sets = bucket.only(|file| new.contains(file.name.as_str())).key_sets()?;
        while let Some(keys) = key_sets.try_next().await? {
            bucket
                .look_up(&keys, &columns)
                .await
                .map_err(|error| error.within(format!("cannot write to {}", table.name())))?;
        }
    }
    Ok(())
}

/// A key has one row in a file, so its sum is at most that of the files' extremes.
async fn may_overflow(bucket: &Bucket, column: usize) -> Result<bool> {
    let layout = &bucket.table.layout;
    let mut room: u128 = match layout.kind(column) {
        TypeKind::TinyInt => i8::MAX as u128,
        TypeKind::SmallInt => i16::MAX as u128,
        TypeKind::Int => i32::MAX as u128,
        TypeKind::BigInt => i64::MAX as u128,
        TypeKind::Decimal(precision, _) => 10u128.pow((*precision).into()) - 1,
        _ => return Ok(false),
    };
    let size = |bound: Option<Datum>| match bound? {
        Datum::Int(n) => Some(n.unsigned_abs().into()),
        Datum::Decimal(n) => Some(n.unsigned_abs()),
        _ => None,
    };
    for file in &bucket.files {
        let bounds = file_bounds(layout, &*bucket.table.schema_of(file.schema_id).await?, file, column);
        let extreme = if bounds.all_null() {
            Some(0)
        } else {
            size(bounds.min).zip(size(bounds.max)).map(|(min, max)| min.max(max))
        };
        match extreme.and_then(|extreme| room.checked_sub(extreme)) {
            Some(left) => room = left,
            None => return Ok(true),
        }
    }
    Ok(false)
}
