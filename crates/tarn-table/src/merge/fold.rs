//! The merge engines, as decisions about which row supplies each column of a key.
//!
//! These follow Java Paimon exactly, quirks included, because both read the same files. A key with one
//! row is left as it is.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;

use super::aggregate::{Aggregation, Share, Step};
use super::histories::{Histories, History};
use super::source::GroupTimes;
use super::{Comparators, Pick, Sequence, Source, Ties, gather_column};
use crate::definition::{Aggregator, Engine, Layout};
use crate::{Result, RowKind};

/// Merged keys whose columns have not been gathered yet.
pub(crate) struct Folded {
    histories: Arc<Histories>,
    keys: Vec<History>,
    winning_rows: OnceLock<Vec<Pick>>,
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
        let (histories, keys) = Histories::new(comparators, sources, rows, ties)?;
        Ok(Self::of(Arc::new(histories), keys))
    }

    fn of(histories: Arc<Histories>, keys: Vec<History>) -> Self {
        let group_rows = histories.comparators.layout.groups().iter().map(|_| OnceLock::new()).collect();
        Self { histories, keys, winning_rows: OnceLock::new(), group_rows }
    }

    fn with_keys(&self, keys: Vec<History>) -> Self {
        Self::of(self.histories.clone(), keys)
    }

    fn layout(&self) -> &Layout {
        &self.histories.comparators.layout
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn width(&self) -> usize {
        self.layout().width()
    }

    pub(crate) fn slice(&self, keys: Range<usize>) -> Self {
        self.with_keys(self.keys[keys].to_vec())
    }

    pub(super) fn keep(self, wanted: &BooleanBuffer) -> Self {
        if wanted.count_set_bits() == self.len() {
            return self;
        }
        self.with_keys(wanted.set_indices().map(|key| self.keys[key]).collect())
    }

    /// Every row on its own, in the order of the merge.
    pub(crate) fn unmerged(&self) -> Self {
        self.with_keys((0..self.histories.order.len() as u32).map(|row| History::of(row..row + 1)).collect())
    }

    /// Two runs that do to stored rows what these histories would. The first holds the retractions that
    /// a fold would lose, and is empty in most tables.
    pub(crate) fn into_runs(self) -> [Self; 2] {
        if !self.layout().retractions_need_history() {
            return [self.with_keys(Vec::new()), self];
        }
        let (mut first, mut second) = (Vec::new(), Vec::new());
        for key in &self.keys {
            let rows = self.histories.rows(key);
            if rows.len() > 1 && key.restarts {
                first.push(History::of(key.start..key.start + 1));
                second.push(History::of(key.start + 1..key.end));
            } else if rows.len() > 1
                && matches!(self.layout().engine, Engine::Aggregation)
                && rows.iter().any(|row| self.histories.retracts(*row))
            {
                first.push(History { share: Share::Retracted, ..*key });
                second.push(History { share: Share::Remaining, ..*key });
            } else {
                second.push(*key);
            }
        }
        [self.with_keys(first), self.with_keys(second)]
    }

    /// Which keys have a row from a wanted level, and the last such row of each of those.
    pub(super) fn at_levels(&self, wanted: impl Fn(i32) -> bool) -> (BooleanBuffer, Self) {
        let position = |key: &History| {
            let offset = self
                .histories
                .all_rows(key)
                .iter()
                .rposition(|(source, _)| wanted(self.histories.sources[*source].chunk.level))?;
            Some(key.first + offset as u32)
        };
        let found: Vec<Option<u32>> = self.keys.iter().map(position).collect();
        (
            found.iter().map(Option::is_some).collect(),
            self.with_keys(found.into_iter().flatten().map(|row| History::of(row..row + 1)).collect()),
        )
    }

    /// Each key's rows, oldest first.
    fn rows(&self) -> impl Iterator<Item = &[Pick]> {
        self.keys.iter().map(|key| self.histories.rows(key))
    }

    /// The pick that [`gather_column`] turns into a null.
    fn null(&self) -> Pick {
        (self.histories.sources.len(), 0)
    }

    /// `None` when all results are inserts.
    pub(super) fn kinds(&self) -> Option<Arc<[RowKind]>> {
        let histories = &self.histories;
        histories.sources.iter().find(|source| source.chunk.kinds.is_some())?;
        let kind = |key: &History| {
            let (rows, all) = (histories.rows(key), histories.all_rows(key));
            let only_retracts = || all.iter().all(|row| histories.retracts(*row));
            match (&self.layout().engine, rows) {
                (Engine::Deduplicate, [.., winner]) | (Engine::FirstRow, [winner, ..]) | (_, [winner]) => {
                    histories.kind(*winner)
                }
                (Engine::Aggregation, _)
                    if key.share == Share::Retracted || key.share == Share::Remaining && only_retracts() =>
                {
                    RowKind::UpdateBefore
                }
                (Engine::Aggregation, _) => RowKind::Insert,
                _ if !only_retracts() => RowKind::Insert,
                // `-D` marks a removed row, and `-U` only cleared groups.
                _ if rows.iter().any(|row| histories.kind(*row) == RowKind::Delete) => RowKind::Delete,
                _ => RowKind::UpdateBefore,
            }
        };
        Some(self.keys.iter().map(kind).collect())
    }

    /// A delete marker takes the number of the key's latest delete, whose retention ends last.
    pub(super) fn sequence(&self) -> Sequence {
        let number = |&(source, row): &Pick| self.histories.sources[source].chunk.sequence_number(row);
        let retracts = |row: &&Pick| self.histories.retracts(**row);
        let of_key = |rows: &[Pick]| match rows.last().filter(|last| !retracts(last)) {
            Some(_) if matches!(self.layout().engine, Engine::FirstRow) => rows.first().map(number),
            Some(last) => Some(number(last)),
            None => rows.iter().filter(retracts).map(number).max(),
        };
        Sequence::PerRow(self.rows().filter_map(of_key).collect())
    }

    /// The merged values of a column; `None` if they are all null.
    pub(super) fn column(&self, column: usize) -> Result<Option<ArrayRef>> {
        let layout = self.layout();
        let arrays: Vec<Option<&dyn Array>> =
            self.histories.sources.iter().map(|source| source.chunk.columns[column].as_deref()).collect();
        if arrays.iter().all(Option::is_none) {
            return Ok(None);
        }
        if matches!(layout.engine, Engine::Deduplicate | Engine::FirstRow)
            || layout.is_identifying(column)
            || self.keys.len() == self.histories.order.len()
        {
            return gather_column(&arrays, self.winning_rows());
        }
        let group = layout
            .groups()
            .iter()
            .position(|group| group.order.contains(&column) || group.values.contains(&column));
        match (&layout.aggregators[column], group) {
            (Some(aggregator), _) => self
                .aggregate(aggregator, column, &arrays, group)
                .map_err(|error| error.within(format!("column {}", layout.name(column)))),
            (None, Some(group)) => {
                let rows = self.group_rows(group)?;
                gather_column(
                    &arrays,
                    rows.values.as_ref().filter(|_| !layout.is_time(column)).unwrap_or(&rows.times),
                )
            }
            (None, None) => gather_column(&arrays, &self.last_non_null_rows(&arrays)),
        }
    }

    fn winning_rows(&self) -> &[Pick] {
        let keeps_first = matches!(self.layout().engine, Engine::FirstRow);
        self.winning_rows.get_or_init(|| {
            self.rows().map(|rows| rows[if keeps_first { 0 } else { rows.len() - 1 }]).collect()
        })
    }

    /// What a column holds when no row sets it. Java starts from a leading retraction's values.
    fn initial(&self, rows: &[Pick]) -> Pick {
        if self.histories.retracts(rows[0]) { rows[0] } else { self.null() }
    }

    /// Outside any group, a partial update keeps the last value that was not null.
    fn last_non_null_rows(&self, arrays: &[Option<&dyn Array>]) -> Vec<Pick> {
        let nulls: Vec<_> = arrays.iter().map(|array| array.map(Array::nulls)).collect();
        let sets = |&(source, row): &Pick| {
            nulls[source].is_some_and(|nulls| nulls.is_none_or(|nulls| nulls.is_valid(row)))
                && !self.histories.retracts((source, row))
        };
        self.rows()
            .map(|rows| rows.iter().copied().rfind(sets).unwrap_or_else(|| self.initial(rows)))
            .collect()
    }

    fn group_times(&self, group: usize) -> Result<Vec<Option<&GroupTimes>>> {
        self.histories
            .sources
            .iter()
            .map(|source| source.group_times(&self.histories.comparators, group))
            .collect()
    }

    /// The row with the greatest event time supplies the whole group, and the later row wins a tie.
    /// A retraction supplies its time, and nulls.
    fn group_rows(&self, group: usize) -> Result<&GroupRows> {
        if let Some(rows) = self.group_rows[group].get() {
            return Ok(rows);
        }
        let times = self.group_times(group)?;
        let mut result = GroupRows { times: Vec::with_capacity(self.len()), values: None };
        let mut cleared = Vec::new();
        for (key, rows) in self.keys.iter().zip(self.rows()) {
            let carrying =
                rows.iter().filter_map(|&(source, row)| Some((times[source]?.get(row)?, (source, row))));
            result.times.push(match carrying.max_by_key(|(time, _)| *time) {
                _ if rows.len() == 1 => rows[0],
                Some((_, newest)) => {
                    let clears = self.histories.retracts(newest) && !(key.restarts && newest == rows[0]);
                    cleared.extend(clears.then_some(result.times.len()));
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

    /// In a sequence group, every row that carries the group counts, however old.
    fn aggregate(
        &self,
        aggregator: &Aggregator,
        column: usize,
        arrays: &[Option<&dyn Array>],
        group: Option<usize>,
    ) -> Result<Option<ArrayRef>> {
        let times = group.map(|group| self.group_times(group)).transpose()?;
        let steps = &|key: usize, steps: &mut Vec<(Pick, Step)>| {
            let (key, mut newest) = (&self.keys[key], None);
            let rows = self.histories.rows(key);
            for (position, &row) in rows.iter().enumerate() {
                let retracts = self.histories.retracts(row);
                let only_seeds = position == 0 && (rows.len() == 1 || key.restarts);
                if only_seeds || position == 0 && retracts && times.is_some() {
                    steps.push((row, Step::Seed));
                }
                let time = times.as_ref().map_or(Some(&[][..]), |times| times[row.0]?.get(row.1));
                if !only_seeds && time.is_some() {
                    steps.push((
                        row,
                        if retracts {
                            Step::Retract
                        } else if time < newest {
                            Step::AddOlder
                        } else {
                            Step::Add
                        },
                    ));
                }
                newest = newest.max(time);
            }
            key.share
        };
        Aggregation { aggregator, kind: self.layout().kind(column), arrays, keys: self.len(), steps }.fold()
    }
}
