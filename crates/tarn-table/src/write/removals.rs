//! Decides, in a table with sequence groups, which deletes remove a row and which rows may follow them.
//!
//! In Java's merge any row that is written after a removal brings its key back. So the only ones stored
//! are those that are not older than the marker: in a removing group, or if there is none, in any group.

use std::collections::HashMap;

use super::route::Routed;
use crate::lookup::{Bucket, KeySet};
use crate::merge::{Chunk, Comparators, Source, reaches};
use crate::{Result, RowKind, Table};

#[derive(Default)]
struct State {
    /// The greatest time in each reviving group.
    times: Vec<Option<Vec<u8>>>,
    is_removed: bool,
}

/// Whether some routed key has a `-D` marker in its bucket.
pub(super) async fn meets_markers(table: &Table, routed: &Routed) -> Result<bool> {
    for id in routed.routes.keys().filter(|_| !table.layout.groups().is_empty()) {
        if let Some(marked) =
            Bucket::new(table, id, routed.live.get(id).into_iter().flatten(), &routed.vectors)
                .marked_keys()
                .await?
        {
            for chunk in routed.chunks.iter() {
                if marked.find(chunk)?.count_set_bits() > 0 {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}

/// Takes the rows that are too old out of the routes, and counts them. In the chunks that it returns,
/// only removals are `-D`.
pub(super) async fn settle(table: &Table, routed: &mut Routed) -> Result<(Vec<Chunk>, usize)> {
    let layout = &table.layout;
    let (comparators, keys) = (Comparators::new(layout)?, KeySet::of(layout, routed.chunks.iter())?);
    let sources = routed
        .chunks
        .iter()
        .map(|chunk| Source::new(&comparators, chunk.clone()))
        .collect::<Result<Vec<_>>>()?;
    let mut kinds: Vec<Vec<RowKind>> =
        routed.chunks.iter().map(|chunk| (0..chunk.rows).map(|row| chunk.kind(row)).collect()).collect();
    let owned =
        |times: Vec<Option<&[u8]>>| times.into_iter().map(|time| time.map(Vec::from)).collect::<Vec<_>>();
    let (time_columns, removes, mut late) =
        (Vec::from_iter(layout.time_columns()), layout.removes_by_group(), 0);
    for (id, rows) in &mut routed.routes {
        let mut states: HashMap<Vec<u8>, State> = HashMap::new();
        for chunk in Bucket::new(table, id, routed.live.get(id).into_iter().flatten(), &routed.vectors)
            .look_up(&keys, &time_columns)
            .await?
        {
            let stored = Source::new(&comparators, chunk)?;
            for row in 0..stored.chunk.rows {
                let times = owned(stored.reviving_times(&comparators, row)?);
                let is_removed = stored.chunk.kind(row) == RowKind::Delete
                    && (!removes || times.iter().any(Option::is_some));
                states.insert(stored.key(row).into(), State { times, is_removed });
            }
        }
        for (source, row) in std::mem::take(rows) {
            let (times, kind) = (sources[source].reviving_times(&comparators, row)?, &mut kinds[source][row]);
            let state = states.entry(sources[source].key(row).into()).or_default();
            state.times.resize(times.len(), None);
            // A row with no event time at all is ordered by its arrival.
            let is_current = reaches(&times, &state.times) || !removes && times.iter().all(Option::is_none);
            if state.is_removed && !is_current {
                late += usize::from(!kind.retracts());
                continue;
            }
            state.is_removed = match removes {
                true => is_current && (*kind == RowKind::Delete || kind.retracts() && state.is_removed),
                // Beside aggregates, a retraction is stored as a row.
                false => state.is_removed && kind.retracts() && !layout.aggregates(),
            };
            if state.is_removed && removes {
                (*kind, state.times) = (RowKind::Delete, owned(times));
            } else {
                *kind = if kind.retracts() { RowKind::UpdateBefore } else { *kind };
                state.times = std::mem::take(&mut state.times)
                    .into_iter()
                    .zip(owned(times))
                    .map(|(stored, time)| stored.max(time))
                    .collect();
            }
            rows.push((source, row));
        }
    }
    Ok((
        routed
            .chunks
            .iter()
            .zip(kinds)
            .map(|(chunk, kinds)| Chunk { kinds: Some(kinds.into()), ..chunk.clone() })
            .collect(),
        late,
    ))
}
