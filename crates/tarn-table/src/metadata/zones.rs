//! Finds a few partitions' entries in a cached manifest, which has them in no useful order.

use std::sync::Arc;

use tarn_format::{Datum, ManifestFile};

use super::Entry;
use crate::definition::Layout;
use crate::scan::{Bounds, Predicate};
use crate::{Result, Table};

const ZONE_ENTRIES: usize = 32;
/// A smaller manifest is gone through whole.
const MIN_ENTRIES: usize = 4 * ZONE_ENTRIES;

/// Entries of neighbouring partitions.
struct Zone {
    /// Of each partition column.
    bounds: Vec<Bounds>,
    /// In the manifest.
    positions: Vec<usize>,
}

impl Zone {
    fn split(layout: &Layout, entries: &[Entry]) -> Result<Vec<Self>> {
        let decoded = entries.iter().map(|entry| layout.decode(&entry.partition, &layout.partition));
        let partitions = decoded.collect::<Result<Vec<_>>>()?;
        let mut order = Vec::from_iter(0..entries.len());
        order.sort_unstable_by_key(|position| &partitions[*position]);
        let zone = |positions: &[usize]| {
            let bounds = |field: usize| {
                let values = || positions.iter().filter_map(|position| partitions[*position][field].as_ref());
                Bounds {
                    min: values().min().cloned(),
                    max: values().max().cloned(),
                    nulls: Some((positions.len() - values().count()) as u64),
                    rows: Some(positions.len() as u64),
                    is_exact: false,
                }
            };
            Self { bounds: (0..layout.partition.len()).map(bounds).collect(), positions: positions.into() }
        };
        Ok(order.chunks(ZONE_ENTRIES).map(zone).collect())
    }

    fn may_match(&self, layout: &Layout, filter: &Predicate) -> bool {
        filter.may_match(&|column| {
            let field = layout.partition.iter().position(|partition| *partition == column);
            field.map(|field| self.bounds[field].clone()).unwrap_or_default()
        })
    }

    fn bytes(&self) -> usize {
        let values = self.bounds.iter().flat_map(|bounds| [&bounds.min, &bounds.max]);
        let texts = values.map(|value| if let Some(Datum::Bytes(text)) = value { text.len() } else { 0 });
        size_of::<Self>() + size_of_val(&*self.bounds) + size_of_val(&*self.positions) + texts.sum::<usize>()
    }
}

impl Table {
    /// In order, all entries whose partition can match, and maybe others. Sorting pays only for a manifest that is read again.
    pub(super) async fn manifest_near(
        &self,
        manifest: &ManifestFile,
        partitions: Option<&Predicate>,
    ) -> Result<Arc<Vec<Entry>>> {
        let (path, cache) = (self.manifest_path(&manifest.name)?, &self.runtime.cache);
        let Some(entries) = cache.get::<Vec<Entry>>(&path) else {
            return self.read_manifest(manifest, path).await;
        };
        let Some(filter) = partitions.filter(|_| entries.len() >= MIN_ENTRIES) else { return Ok(entries) };
        let zones = match cache.get_part::<Vec<Zone>>(&path, 0) {
            Some(zones) => zones,
            None => {
                let (layout, all) = (self.layout.clone(), entries.clone());
                // A partition that cannot be decoded only costs the chance to skip.
                let Ok(zones) = self.runtime.compute(move || Zone::split(&layout, &all)).await else {
                    return Ok(entries);
                };
                let bytes = zones.iter().map(Zone::bytes).sum();
                cache.put_part(&path, 0, zones, bytes)
            }
        };
        let near = zones.iter().filter(|zone| zone.may_match(&self.layout, filter));
        let mut positions = Vec::from_iter(near.flat_map(|zone| &zone.positions));
        if positions.len() == entries.len() {
            return Ok(entries);
        }
        positions.sort_unstable();
        Ok(Arc::new(positions.into_iter().map(|position| entries[*position].clone()).collect()))
    }
}
