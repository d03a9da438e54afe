//! Refuses an update that the table's merge would drop in whole or in part.

use std::sync::Arc;

use crate::definition::{Engine, Layout};
use crate::merge::{Chunk, Comparators, Source};
use crate::{Error, Result};

pub(super) fn check(layout: &Arc<Layout>, old: Chunk, new: Chunk) -> Result<()> {
    let names =
        |columns: &[usize]| columns.iter().map(|column| layout.name(*column)).collect::<Vec<_>>().join(", ");
    let refuse = |cause: String| {
        Err(Error::invalid(cause).with_help("delete the row, or replace it with INSERT OVERWRITE"))
    };
    let in_group = |column: &usize| {
        layout.groups().iter().any(|group| group.order.contains(column) || group.values.contains(column))
    };
    if matches!(layout.engine, Engine::PartialUpdate(_)) {
        let is_cleared =
            |column: &usize| (&old.any_valid(&[*column]) & &!&new.any_valid(&[*column])).count_set_bits() > 0;
        if let Some(column) = (0..layout.width()).filter(|column| !in_group(column)).find(is_cleared) {
            return refuse(format!(
                "{} cannot be set to NULL: outside a sequence group, a partial update takes NULL for no change",
                layout.name(column)
            ));
        }
    }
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

    let comparators = Comparators::new(layout)?;
    let (old, new) = (Source::new(&comparators, old)?, Source::new(&comparators, new)?);
    let rows = 0..old.chunk.rows;
    if rows.clone().any(|row| old.key(row) != new.key(row))
        || rows.clone().any(|row| old.chunk.partition(layout, row) != new.chunk.partition(layout, row))
    {
        return Err(Error::invalid("the primary key of a row cannot be updated")
            .with_help("insert the row with its new key, and delete the old one"));
    }
    let would_lose = |columns: &[usize]| {
        refuse(format!(
            "the new {} would lose to the stored one, so the update would have no effect",
            names(columns)
        ))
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
    Ok(())
}
