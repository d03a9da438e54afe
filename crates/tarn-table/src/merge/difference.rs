//! From keys' rows before and after to a changelog.

use arrow::array::make_comparator;
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;

use super::{Chunk, Sequence, gather_column};
use crate::definition::Layout;
use crate::{Result, RowKind};

/// One state of a window's keys.
pub(crate) struct Side {
    /// For each key, whether `rows` has a row for it. A retraction is as good as none.
    pub(crate) present: BooleanBuffer,
    pub(crate) rows: Chunk,
}

impl Side {
    /// Each key's visible row.
    fn visible(&self) -> impl Iterator<Item = Option<usize>> {
        let mut rows = 0..;
        self.present
            .iter()
            .map(move |present| present.then(|| rows.next())?.filter(|row| !self.rows.kind(*row).retracts()))
    }
}

/// `+I`, `-D`, or `-U` and `+U` for each `touched` key. With `only_differences`, nothing for an equal pair.
pub(crate) fn difference(
    layout: &Layout,
    before: &Side,
    after: &Side,
    touched: &BooleanBuffer,
    only_differences: bool,
) -> Result<Chunk> {
    let sides = [&before.rows, &after.rows];
    let compared = (0..layout.width())
        .filter(|column| only_differences && sides.iter().any(|side| side.columns[*column].is_some()));
    let comparators = compared
        .map(|column| {
            Ok(make_comparator(
                &before.rows.array(layout, column),
                &after.rows.array(layout, column),
                SortOptions::default(),
            )?)
        })
        .collect::<Result<Vec<_>>>()?;
    let mut changes = Vec::new();
    for (rows, _) in before.visible().zip(after.visible()).zip(touched).filter(|(_, touched)| *touched) {
        match rows {
            (None, None) => {}
            (None, Some(new)) => changes.push(((1, new), RowKind::Insert)),
            (Some(old), None) => changes.push(((0, old), RowKind::Delete)),
            (Some(old), Some(new))
                if only_differences && comparators.iter().all(|compare| compare(old, new).is_eq()) => {}
            (Some(old), Some(new)) => {
                changes.extend([((0, old), RowKind::UpdateBefore), ((1, new), RowKind::UpdateAfter)])
            }
        }
    }
    let (picks, kinds): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
    let column = |column: usize| {
        if picks.is_empty() {
            Ok(None)
        } else {
            gather_column(&sides.map(|side| side.columns[column].as_deref()), &picks)
        }
    };
    Ok(Chunk {
        sequence: Sequence::PerRow(
            picks.iter().map(|(side, row)| sides[*side].sequence_number(*row)).collect(),
        ),
        kinds: Some(kinds.into()),
        ..Chunk::new(picks.len(), (0..layout.width()).map(column).collect::<Result<_>>()?)
    })
}
