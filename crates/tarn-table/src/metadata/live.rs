//! A snapshot's live files a manifest at a time, for tables with too many to hold twice.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};

use futures::stream::{self, BoxStream, StreamExt};
use tarn_format::{EntryKind, ManifestFile};

use super::Entry;
use crate::scan::Predicate;
use crate::{Result, Table};

/// Manifests are read ahead only up to this many entries.
const ENTRIES_IN_FLIGHT: u64 = 50_000;

/// Equal to the entry that adds its file.
struct Deleted(Entry);

impl PartialEq for Deleted {
    fn eq(&self, other: &Self) -> bool {
        self.0.identity() == other.0.identity()
    }
}

impl Eq for Deleted {}

impl Hash for Deleted {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.file.name.hash(state);
    }
}

impl Table {
    /// Newest first, so that a delete is known before the add that it cancels.
    pub(crate) fn live_entries<'a>(
        &'a self,
        manifests: &'a [ManifestFile],
    ) -> BoxStream<'a, Result<Vec<Entry>>> {
        self.live_entries_near(manifests, None)
    }

    /// It may leave out those whose partition cannot match.
    pub(crate) fn live_entries_near<'a>(
        &'a self,
        manifests: &'a [ManifestFile],
        partitions: Option<&'a Predicate>,
    ) -> BoxStream<'a, Result<Vec<Entry>>> {
        let largest =
            manifests.iter().map(|manifest| manifest.added_files + manifest.deleted_files).max().unwrap_or(0);
        let ahead = ((ENTRIES_IN_FLIGHT / largest.max(1)) as usize).clamp(1, 2 * self.runtime.threads());
        let reads: Vec<_> =
            manifests.iter().rev().map(|manifest| self.manifest_near(manifest, partitions)).collect();
        let mut deleted = HashSet::new();
        let mut is_live = move |entry: &&Entry| match entry.kind {
            EntryKind::Add => deleted.is_empty() || !deleted.remove(&Deleted(Entry::clone(entry))),
            EntryKind::Delete => {
                deleted.insert(Deleted(Entry::clone(entry)));
                false
            }
        };
        stream::iter(reads)
            .buffered(ahead)
            .map(move |entries| Ok(entries?.iter().rev().filter(&mut is_live).cloned().collect()))
            .boxed()
    }
}
