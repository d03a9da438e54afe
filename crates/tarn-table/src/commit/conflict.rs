//! What must still hold of the newest snapshot for a change to be applied to it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tarn_format::{BinaryRow, EntryKind, ManifestEntry};

use super::Delta;
use crate::merge::key_range;
use crate::metadata::{BucketId, LiveFiles, Vectors};
use crate::{Error, ErrorKind, Result, Table};

fn refusal(table: &Table, cause: String) -> Result<()> {
    Err(Error::new(ErrorKind::Conflict, format!("cannot commit to {}: {cause}", table.name()))
        .with_help("run it again"))
}

/// Another engine deletes rows without replacing their file, and a compaction that missed that would bring them back.
pub(super) async fn check_vectors(
    table: &Table,
    delta: &Delta,
    applied: &Vectors,
    now: &Vectors,
) -> Result<()> {
    let removed =
        delta.entries.iter().filter(|entry| entry.kind == EntryKind::Delete).map(|entry| &entry.file.name);
    for file in Vec::from_iter(removed.chain(delta.index.vectors.values().flat_map(BTreeMap::keys))) {
        let is_same = match (applied.get(file), now.get(file)) {
            (None, None) => true,
            (Some(old), Some(new)) if (&old.index_file, &old.bytes) == (&new.index_file, &new.bytes) => true,
            // A bucket's vectors are all written again when one changes.
            (Some(old), Some(new)) => {
                let (old, new) = (table.deletion_vector(old).await?, table.deletion_vector(new).await?);
                old.rows().eq(new.rows())
            }
            _ => false,
        };
        if !is_same {
            return refusal(table, format!("another commit deleted rows of {file}"));
        }
    }
    Ok(())
}

/// `live` holds the files of every partition that `entries` touch.
pub(super) fn check(table: &Table, live: &LiveFiles, entries: &[ManifestEntry]) -> Result<()> {
    let conflict = |cause| refusal(table, cause);
    let live = || live.values().flatten().map(|entry| &**entry);
    let of_kind = |kind| entries.iter().filter(move |entry| entry.kind == kind);

    let removed: HashSet<_> = of_kind(EntryKind::Delete).map(ManifestEntry::identity).collect();
    let counts: BTreeMap<&BinaryRow, i32> =
        of_kind(EntryKind::Add).map(|entry| (&entry.partition, entry.total_buckets)).collect();
    if live().chain(of_kind(EntryKind::Add)).any(|entry| {
        entry.total_buckets > 0
            && counts.get(&entry.partition).is_some_and(|count| *count > 0 && *count != entry.total_buckets)
            && !removed.contains(&entry.identity())
    }) {
        return conflict("its number of buckets changed meanwhile".into());
    }

    if !removed.is_empty()
        && live().filter(|entry| removed.contains(&entry.identity())).count() < removed.len()
    {
        return conflict("another commit replaced the same files".into());
    }

    let filled: BTreeSet<_> = of_kind(EntryKind::Add)
        .filter(|entry| entry.file.level > 0)
        .map(|entry| (BucketId::of(entry), entry.file.level))
        .collect();
    if filled.is_empty() {
        return Ok(());
    }
    let mut levels: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for entry in live().filter(|entry| !removed.contains(&entry.identity())).chain(of_kind(EntryKind::Add)) {
        if let Some(level) = filled.get(&(BucketId::of(entry), entry.file.level)) {
            levels.entry(level).or_default().push(key_range(&table.layout, &entry.file)?);
        }
    }
    for ((_, level), mut ranges) in levels {
        ranges.sort();
        if ranges.windows(2).any(|pair| pair[0].1 >= pair[1].0) {
            return conflict(format!("another compaction wrote the same keys to level {level}"));
        }
    }
    Ok(())
}
