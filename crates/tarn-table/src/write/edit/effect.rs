//! Whether writing an updated row is enough to change it.

use std::sync::Arc;

use crate::definition::{Engine, Layout};
use crate::merge::{Chunk, Comparators, Source};
use crate::{Error, Result};

/// False if the old rows must first be taken out of their files. Refuses an update that cannot last.
pub(super) fn merges_to_new(layout: &Arc<Layout>, old: &Chunk, new: Chunk) -> Result<bool> {
    let names =
        |columns: &[usize]| columns.iter().map(|column| layout.name(*column)).collect::<Vec<_>>().join(", ");
    if let Some(group) = layout
        .groups()
        .iter()
        .find(|group| (&new.any_valid(&group.values) & &!&new.any_valid(&group.order)).count_set_bits() > 0)
    {
        return Err(Error::invalid(format!(
            "{} cannot have a value while {} is NULL",
            names(&group.values),
            names(&group.order)
        ))
        .with_help("set the event time too"));
    }
    let deduplicates = matches!(layout.engine, Engine::Deduplicate);
    let is_fixed = |column: &usize| {
        layout.schema.primary_keys.iter().any(|key| key == layout.name(*column))
            || !deduplicates && layout.partition.contains(column)
    };
    let fixed: Vec<usize> = (0..layout.width()).filter(is_fixed).collect();
    let [mut before, mut after] = [old, &new].map(|chunk| chunk.encoder(layout, &fixed));
    if (0..old.rows).any(|row| before.encode(row).bytes() != after.encode(row).bytes()) {
        let what =
            if layout.moves_keys && !deduplicates { "primary key or the partition" } else { "primary key" };
        return Err(Error::invalid(format!("the {what} of a row cannot be updated"))
            .with_help("delete the row, and insert it with its new key"));
    }

    let comparators = Comparators::new(layout)?;
    let (old, new) = (Source::new(&comparators, old.clone())?, Source::new(&comparators, new)?);
    let rows = 0..old.chunk.rows;
    let would_lose = |columns: &[usize]| {
        Err(Error::invalid(format!(
            "the new {} would lose to the stored one, so the update would have no effect",
            names(columns)
        ))
        .with_help("replace the row with INSERT OVERWRITE"))
    };
    if rows.clone().any(|row| new.event_time(row) < old.event_time(row)) {
        return would_lose(&layout.sequence);
    }
    for (index, group) in layout.groups().iter().enumerate() {
        let (old, new) = (old.group_times(&comparators, index)?, new.group_times(&comparators, index)?);
        if rows.clone().any(|row| new.and_then(|times| times.get(row)) < old.and_then(|times| times.get(row)))
        {
            return would_lose(&group.order);
        }
    }
    // Outside a sequence group, a partial update takes NULL for no change.
    let in_group = |column: &usize| layout.groups().iter().any(|group| group.values.contains(column));
    let is_cleared = |column: usize| {
        (&old.chunk.any_valid(&[column]) & &!&new.chunk.any_valid(&[column])).count_set_bits() > 0
    };
    Ok(match layout.engine {
        Engine::Deduplicate => true,
        Engine::PartialUpdate(_) => {
            !layout.aggregates() && !(0..layout.width()).filter(|column| !in_group(column)).any(is_cleared)
        }
        Engine::Aggregation | Engine::FirstRow => false,
    })
}
