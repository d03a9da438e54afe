//! Groups rows by key, puts each key's rows in order, and leaves out those that no longer count.
//!
//! The order is that of event time, then of sequence number, as in Java Paimon.

use std::ops::Range;
use std::sync::Arc;

use super::aggregate::Share;
use super::sort::group_by_key;
use super::{Comparators, Pick, Source};
use crate::definition::Engine;
use crate::{Error, ErrorKind, Result, RowKind};

/// What orders a key's rows when their event times are equal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ties {
    /// The order they are given in: rows that have no numbers yet.
    ByArrival,
    /// Should two outside writers have used one number, the retraction comes first.
    BySequenceNumber,
    /// The rows are only grouped, to be compared and not merged.
    Unordered,
}

/// The rows of some sources, grouped by key and put in order.
pub(super) struct Histories {
    pub(super) comparators: Arc<Comparators>,
    pub(super) sources: Vec<Arc<Source>>,
    pub(super) order: Vec<Pick>,
}

/// One key's rows within `order`.
#[derive(Clone, Copy)]
pub(super) struct History {
    /// Those from here to `start` are forgotten.
    pub(super) first: u32,
    pub(super) start: u32,
    pub(super) end: u32,
    /// The row at `start` is a delete that removed the key, and later rows build on its values.
    pub(super) restarts: bool,
    pub(super) share: Share,
}

impl History {
    pub(super) fn of(rows: Range<u32>) -> Self {
        Self { first: rows.start, start: rows.start, end: rows.end, restarts: false, share: Share::All }
    }
}

impl Histories {
    pub(super) fn new(
        comparators: &Arc<Comparators>,
        sources: Vec<Arc<Source>>,
        rows: impl Iterator<Item = Pick>,
        ties: Ties,
    ) -> Result<(Self, Vec<History>)> {
        let layout = &comparators.layout;
        let retracts = |(source, row): Pick| sources[source].chunk.kind(row).retracts();
        let any_kinds = sources.iter().any(|source| source.chunk.kinds.is_some());
        let skip_retractions = any_kinds && layout.options.ignore_delete;
        let rows = rows.filter(|pick| !(skip_retractions && retracts(*pick)));
        let (mut order, keys) = group_by_key(rows, |(source, row)| sources[source].key(row));
        let mut keys: Vec<History> = keys.into_iter().map(History::of).collect();

        let refuses_retractions = any_kinds
            && !layout.removes_on_delete
            && (matches!(&layout.engine, Engine::PartialUpdate(groups) if groups.is_empty())
                || matches!(layout.engine, Engine::FirstRow));
        let may_restart = any_kinds && layout.removes_rows();
        // Java does not know the event time of keys that move, whose writer has already dropped the losers.
        let heeds_time = !layout.moves_keys || layout.schema.options.contains_key("sequence.field");
        for key in keys.iter_mut().filter(|key| key.end - key.start > 1 && ties != Ties::Unordered) {
            if layout.mode.looks_up {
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
                (heeds_time.then(|| source.event_time(row)), stored)
            });
            if refuses_retractions && rows.iter().copied().any(retracts) {
                return Err(Error::new(
                    ErrorKind::Corrupt,
                    "the table holds a delete, which its merge engine cannot apply",
                )
                .with_help("set 'ignore-delete' = 'true' on it with Java Paimon"));
            }
            if may_restart && let Some(removal) = last_removal(comparators, &sources, rows)? {
                (key.start, key.restarts) = (key.start + removal as u32, true);
            }
        }
        Ok((Self { comparators: comparators.clone(), sources, order }, keys))
    }

    /// The rows that count, oldest first.
    pub(super) fn rows(&self, key: &History) -> &[Pick] {
        &self.order[key.start as usize..key.end as usize]
    }

    /// With the forgotten ones.
    pub(super) fn all_rows(&self, key: &History) -> &[Pick] {
        &self.order[key.first as usize..key.end as usize]
    }

    pub(super) fn kind(&self, (source, row): Pick) -> RowKind {
        self.sources[source].chunk.kind(row)
    }

    pub(super) fn retracts(&self, row: Pick) -> bool {
        self.kind(row).retracts()
    }
}

/// The position of the last row that removes the key: any delete, or one that is not older in a removing group.
fn last_removal(comparators: &Comparators, sources: &[Arc<Source>], rows: &[Pick]) -> Result<Option<usize>> {
    let layout = &comparators.layout;
    let is_delete = |(source, row): &Pick| sources[*source].chunk.kind(*row) == RowKind::Delete;
    if layout.removes_on_delete || !rows.iter().any(is_delete) {
        return Ok(rows.iter().rposition(is_delete));
    }
    let (mut newest, mut removal) = (Vec::new(), None);
    for (position, pick) in rows.iter().enumerate() {
        let times = sources[pick.0].reviving_times(comparators, pick.1)?;
        newest.resize(times.len(), None);
        if is_delete(pick) && super::reaches(&times, &newest) {
            (newest, removal) = (times, Some(position));
        } else {
            newest = newest.into_iter().zip(times).map(|(newest, time)| newest.max(time)).collect();
        }
    }
    Ok(removal)
}
