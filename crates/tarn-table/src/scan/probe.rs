//! Filters on other columns than the key, where files overlap.
//!
//! No file can be skipped for its values there, since it may hold the newer row of a key. But a merged
//! row can match only if one of its stored rows does. So each file is first searched on its own, with
//! all its indexes, and then only the keys that were found are merged.

use std::sync::Arc;

use super::{Predicate, Scan, Split};
use crate::Result;
use crate::definition::Engine;
use crate::file::{FileReader, ReadRequest};
use crate::lookup::{FEW_KEYS, KeySet};
use crate::merge::Section;

/// Seeking many keys reads all key columns, which pays only if this many other columns are spared.
const MANY_COLUMNS: usize = 8;

impl Scan {
    /// Narrows `request` to the keys that can match, if they are few. False if there is none.
    pub(super) async fn probe(
        &self,
        split: &Split,
        section: &Section,
        request: &mut ReadRequest,
    ) -> Result<bool> {
        let (table, layout) = (&self.table, &self.table.layout);
        let Some(filter) = self.stored_filter().filter(|_| !section.is_one_run() && !self.lists_keys())
        else {
            return Ok(true);
        };
        let columns = [layout.key.clone(), filter.columns()].concat();
        let most = match request.columns.iter().filter(|column| !columns.contains(column)).count() {
            ..MANY_COLUMNS => FEW_KEYS,
            _ => (split.rows as usize / 32)
                .min(table.runtime.memory.keys_at_once(layout.key.len()))
                .max(FEW_KEYS),
        };
        let search =
            ReadRequest { columns, value_filter: Some(filter.clone()), chunk_rows: 8192, ..request.clone() };
        let mut keys = KeySet::new(layout)?;
        for file in section.files() {
            if !self.may_match(Some(&filter), file).await? {
                continue;
            }
            let mut reader = FileReader::open(table, &split.bucket, file, &search).await?;
            while let Some(chunk) = reader.next().await? {
                let matching = filter.evaluate(layout, chunk.rows, &chunk.columns)?;
                if keys.len() + matching.count_set_bits() > most {
                    return Ok(true);
                }
                keys.add(&chunk.keep(&matching)?)?;
            }
        }
        let is_found = keys.len() > 0;
        (request.key_filter, request.keys) = (Some(keys.bounds()), Some(Arc::new(keys)));
        Ok(is_found)
    }

    /// What some stored row of each matching key must pass.
    fn stored_filter(&self) -> Option<Predicate> {
        let layout = &self.table.layout;
        let mut on_values = self.filter.as_ref()?.conjuncts();
        on_values.retain(|part| !part.columns().iter().all(|column| layout.is_identifying(*column)));
        if matches!(layout.engine, Engine::Deduplicate) {
            return Predicate::all(on_values.into_iter().cloned());
        }
        // Each value of a merged row comes from some stored row, unless it is null or an aggregate.
        let is_stored = |column: &usize| layout.aggregators[*column].is_none();
        let needs_value =
            |test: &&Predicate| matches!(test, Predicate::Compare(..) | Predicate::IsNotNull(_));
        on_values.retain(|part| {
            matches!(&part.columns()[..], [only] if is_stored(only)) && part.tests().iter().all(needs_value)
        });
        let seeks = |part: &&&Predicate| part.values_of(part.columns()[0]).is_some();
        let column = on_values.iter().find(seeks).or(on_values.first())?.columns();
        Predicate::all(on_values.into_iter().filter(|part| part.columns() == column).cloned())
    }

    /// Whether the filter gives every key column's values.
    pub(super) fn lists_keys(&self) -> bool {
        let key = &self.table.layout.key;
        self.filter
            .as_ref()
            .is_some_and(|filter| key.iter().all(|column| filter.values_of(*column).is_some()))
    }
}
