//! The merge engines, as decisions about which row supplies each column of a key.
//!
//! These follow Java Paimon exactly, quirks included, because both read the same files. A key's rows
//! are taken in order of event time, then sequence number. A key with one row is left as it is.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;

use super::aggregate::Aggregation;
use super::sort::group_by_key;
use super::{Comparators, Pick, Sequence, Source, gather_column};
use crate::definition::Engine;
use crate::{Error, ErrorKind, Result, RowKind};

/// What orders a key's rows when their event times are equal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ties {
    /// The order they are given in: rows that have no numbers yet.
    ByArrival,
    /// Should two outside writers have used one number, the retraction comes first.
    BySequenceNumber,
}

/// The rows of some sources, grouped by key and put in order.
struct Grouped {
    comparators: Arc<Comparators>,
    sources: Vec<Arc<Source>>,
    order: Vec<Pick>,
}

/// Merged keys whose columns have not been gathered yet.
pub(crate) struct Folded {
    grouped: Arc<Grouped>,
    /// Each key's rows within `order`.
    keys: Vec<Range<u32>>,
    last_rows: OnceLock<Vec<Pick>>,
    group_rows: Vec<OnceLock<GroupRows>>,
}

/// The rows that supply one sequence group.
struct GroupRows {
    times: Vec<Pick>,
    /// Differs from `times` only where the newest row retracts.
    values: Option<Vec<Pick>>,
}

impl Folded {
    pub(crate) fn new(
        comparators: &Arc<Comparators>,
        sources: Vec<Arc<Source>>,
        rows: impl Iterator<Item = Pick>,
        ties: Ties,
    ) -> Result<Self> {
        let layout = &comparators.layout;
        let retracts = |(source, row): Pick| sources[source].chunk.kind(row).retracts();
        let any_kinds = sources.iter().any(|source| source.chunk.kinds.is_some());
        let skip_retractions = any_kinds && layout.options.ignore_delete;
        let rows = rows.filter(|pick| !(skip_retractions && retracts(*pick)));
        let (mut order, mut keys) = group_by_key(rows, |(source, row)| sources[source].key(row));

        let refuses_retractions =
            any_kinds && matches!(&layout.engine, Engine::PartialUpdate(groups) if groups.is_empty());
        for key in keys.iter_mut().filter(|key| key.len() > 1) {
            if layout.stores_complete_rows {
                // Rows in higher levels than the lowest above 0 would be counted twice.
                let level = |(source, _): &Pick| sources[*source].chunk.level;
                let rows = &mut order[key.start as usize..key.end as usize];
                rows.sort_by_key(level);
                key.end = key.end.min(key.start + rows.partition_point(|row| level(row) == 0) as u32 + 1);
            }
            let rows = &mut order[key.start as usize..key.end as usize];
            rows.sort_by_key(|&(source, row)| {
                let source = &sources[source];
                let stored = (ties == Ties::BySequenceNumber)
                    .then(|| (source.chunk.sequence_number(row), !source.chunk.kind(row).retracts()));
                (source.event_time(row), stored)
            });
            if refuses_retractions && rows.iter().copied().any(retracts) {
                return Err(Error::new(
                    ErrorKind::Corrupt,
                    "the table holds a delete, which partial-update without sequence groups cannot apply",
                )
                .with_help("set 'ignore-delete' = 'true' on it with Java Paimon"));
            }
        }
        Ok(Self::of(Arc::new(Grouped { comparators: comparators.clone(), sources, order }), keys))
    }

    fn of(grouped: Arc<Grouped>, keys: Vec<Range<u32>>) -> Self {
        let group_rows = grouped.comparators.layout.groups().iter().map(|_| OnceLock::new()).collect();
        Self { grouped, keys, last_rows: OnceLock::new(), group_rows }
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn width(&self) -> usize {
        self.grouped.comparators.layout.width()
    }

    pub(crate) fn slice(&self, keys: Range<usize>) -> Self {
        Self::of(self.grouped.clone(), self.keys[keys].to_vec())
    }

    pub(super) fn keep(self, wanted: &BooleanBuffer) -> Self {
        if wanted.count_set_bits() == self.len() {
            return self;
        }
        Self::of(self.grouped, wanted.set_indices().map(|key| self.keys[key].clone()).collect())
    }

    /// Each key's rows, oldest first.
    fn histories(&self) -> impl Iterator<Item = &[Pick]> {
        self.keys.iter().map(|key| &self.grouped.order[key.start as usize..key.end as usize])
    }

    fn kind_of(&self, (source, row): Pick) -> RowKind {
        self.grouped.sources[source].chunk.kind(row)
    }

    /// The pick that [`gather_column`] turns into a null.
    fn null(&self) -> Pick {
        (self.grouped.sources.len(), 0)
    }

    /// `None` when all results are inserts.
    pub(super) fn kinds(&self) -> Option<Arc<[RowKind]>> {
        self.grouped.sources.iter().find(|source| source.chunk.kinds.is_some())?;
        let engine = &self.grouped.comparators.layout.engine;
        let kind = |rows: &[Pick]| match rows {
            [.., last] if matches!(engine, Engine::Deduplicate) || rows.len() == 1 => self.kind_of(*last),
            _ if matches!(engine, Engine::Aggregation(_)) => RowKind::Insert,
            _ if rows.iter().all(|row| self.kind_of(*row).retracts()) => RowKind::Delete,
            _ => RowKind::Insert,
        };
        Some(self.histories().map(kind).collect())
    }

    /// A delete marker takes the number of the key's latest delete, whose retention ends last.
    pub(super) fn sequence(&self) -> Sequence {
        let number = |&(source, row): &Pick| self.grouped.sources[source].chunk.sequence_number(row);
        let retracts = |row: &&Pick| self.kind_of(**row).retracts();
        let of_key = |rows: &[Pick]| match rows.last().filter(|last| !retracts(last)) {
            Some(last) => Some(number(last)),
            None => rows.iter().filter(retracts).map(number).max(),
        };
        Sequence::PerRow(self.histories().filter_map(of_key).collect())
    }

    /// The merged values of a column; `None` if they are all null.
    pub(super) fn column(&self, column: usize) -> Result<Option<ArrayRef>> {
        let layout = &self.grouped.comparators.layout;
        let arrays: Vec<Option<&dyn Array>> =
            self.grouped.sources.iter().map(|source| source.chunk.columns[column].as_deref()).collect();
        if arrays.iter().all(Option::is_none) {
            return Ok(None);
        }
        if matches!(layout.engine, Engine::Deduplicate)
            || layout.is_identifying(column)
            || self.keys.len() == self.grouped.order.len()
        {
            return gather_column(&arrays, self.last_rows());
        }
        if let Engine::Aggregation(aggregators) = &layout.engine {
            let retracts = &|row| self.kind_of(row).retracts();
            let aggregation = Aggregation {
                aggregator: &aggregators[column],
                kind: layout.kind(column),
                arrays: &arrays,
                retracts,
            };
            return aggregation
                .fold(self.histories())
                .map_err(|error| error.within(format!("column {}", layout.name(column))));
        }
        for (index, group) in layout.groups().iter().enumerate() {
            if group.order.contains(&column) {
                return gather_column(&arrays, &self.group_rows(index)?.times);
            }
            if group.values.contains(&column) {
                let rows = self.group_rows(index)?;
                return gather_column(&arrays, rows.values.as_ref().unwrap_or(&rows.times));
            }
        }
        gather_column(&arrays, &self.last_non_null_rows(&arrays))
    }

    fn last_rows(&self) -> &[Pick] {
        self.last_rows.get_or_init(|| self.histories().map(|rows| rows[rows.len() - 1]).collect())
    }

    /// What a column holds when no row sets it. Java starts from a leading retraction's values.
    fn initial(&self, rows: &[Pick]) -> Pick {
        if self.kind_of(rows[0]).retracts() { rows[0] } else { self.null() }
    }

    /// Outside any group, a partial update keeps the last value that was not null.
    fn last_non_null_rows(&self, arrays: &[Option<&dyn Array>]) -> Vec<Pick> {
        let nulls: Vec<_> = arrays.iter().map(|array| array.map(Array::nulls)).collect();
        let sets = |&(source, row): &Pick| {
            nulls[source].is_some_and(|nulls| nulls.is_none_or(|nulls| nulls.is_valid(row)))
                && !self.kind_of((source, row)).retracts()
        };
        self.histories()
            .map(|rows| rows.iter().copied().rfind(sets).unwrap_or_else(|| self.initial(rows)))
            .collect()
    }

    /// The row with the greatest event time supplies the whole group, and the later row wins a tie.
    /// A retraction supplies its time, and nulls.
    fn group_rows(&self, group: usize) -> Result<&GroupRows> {
        if let Some(rows) = self.group_rows[group].get() {
            return Ok(rows);
        }
        let Grouped { comparators, sources, .. } = &*self.grouped;
        let times = sources
            .iter()
            .map(|source| source.group_times(comparators, group))
            .collect::<Result<Vec<_>>>()?;
        let mut result = GroupRows { times: Vec::with_capacity(self.len()), values: None };
        let mut cleared = Vec::new();
        for rows in self.histories() {
            let carrying =
                rows.iter().filter_map(|&(source, row)| Some((times[source]?.get(row)?, (source, row))));
            result.times.push(match carrying.max_by_key(|(time, _)| *time) {
                _ if rows.len() == 1 => rows[0],
                Some((_, newest)) => {
                    cleared.extend(self.kind_of(newest).retracts().then_some(result.times.len()));
                    newest
                }
                None => self.initial(rows),
            });
        }
        for key in cleared {
            result.values.get_or_insert_with(|| result.times.clone())[key] = self.null();
        }
        Ok(self.group_rows[group].get_or_init(|| result))
    }
}
