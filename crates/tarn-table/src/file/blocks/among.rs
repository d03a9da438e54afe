//! Finds many keys in a file's decoded blocks. Scattered keys lie on every page, so reading the file for them costs as
//! much as a scan; in the cache, each costs a binary search.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, make_comparator, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::{Int32Type, Int64Type};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Blocks, Keys, LARGE_ROWS, picked};
use crate::Result;
use crate::lookup::KeySet;
use crate::merge::Chunk;

/// Orders a block's row and a wanted key.
fn comparator(stored: &Keys, wanted: &[ArrayRef]) -> Result<impl Fn(usize, usize) -> Ordering + use<>> {
    let of_column = |(stored_column, wanted): (&Option<ArrayRef>, &ArrayRef)| {
        let own =
            stored_column.clone().unwrap_or_else(|| new_null_array(wanted.data_type(), stored.facts.rows));
        make_comparator(&own, wanted, SortOptions::default())
    };
    let columns =
        stored.columns.iter().zip(wanted).map(of_column).collect::<std::result::Result<Vec<_>, _>>()?;
    Ok(move |row, key| {
        columns.iter().map(|compare| compare(row, key)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    })
}

/// The first number in the range for which `is_before` fails.
fn first_not(range: std::ops::Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (range.start, range.end);
    while low < high {
        let middle = low.midpoint(high);
        if is_before(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

/// As [`first_not`], in steps that double from `start`. Far rows are not in the processor's cache.
fn first_not_near(start: usize, range: std::ops::Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    let mut steps = (0..).map(|bits| 1 << bits);
    let narrowed = if is_before(start) {
        let step =
            steps.find(|step| start + step >= range.end || !is_before(start + step)).expect("it is endless");
        start + step / 2 + 1..range.end.min(start + step)
    } else {
        let step =
            steps.find(|step| start < range.start + step || is_before(start - step)).expect("it is endless");
        range.start.max((start + 1).saturating_sub(step))..start - step / 2
    };
    first_not(narrowed, is_before)
}

/// The row at which a wanted key would be, if the block's keys are whole numbers with even gaps, as ids often are.
fn guesser<'a>(stored: &'a Keys, wanted: &'a [ArrayRef]) -> impl Fn(usize) -> Option<usize> {
    let number = |array: &ArrayRef, row: usize| match array.as_primitive_opt::<Int64Type>() {
        Some(numbers) => Some(numbers.value(row) as f64),
        None => Some(array.as_primitive_opt::<Int32Type>()?.value(row).into()),
    };
    let last = stored.facts.rows - 1;
    let ends = match &stored.columns[..] {
        [Some(only)] => number(only, 0).zip(number(only, last)),
        _ => None,
    };
    move |key| {
        let (least, greatest) = ends?;
        Some((((number(&wanted[0], key)? - least) / (greatest - least) * last as f64) as usize).min(last))
    }
}

impl Blocks<'_> {
    /// The rows of these keys, in order, with these columns and the key's.
    pub(in crate::file) async fn among(
        mut self,
        keys: &Arc<KeySet>,
        columns: &[usize],
    ) -> Result<Option<Chunk>> {
        self.rows = LARGE_ROWS;
        let (this, wanted) = (&self, keys.sorted()?);
        let last = keys.len() - 1;
        let blocks =
            this.first_block(wanted, 0).await?..(this.first_block(wanted, last).await? + 1).min(this.count());
        let in_block = |block| async move {
            let stored = this.keys(block).await?;
            let (compare, count) = (comparator(&stored, wanted)?, stored.facts.rows);
            let own_keys = first_not(0..last + 1, |key| compare(0, key).is_gt())
                ..first_not(0..last + 1, |key| compare(count - 1, key).is_ge());
            let (mut rows, mut next, guess) = (Vec::new(), 0, guesser(&stored, wanted));
            for key in own_keys {
                next = first_not_near(guess(key).unwrap_or(next).max(next), next..count, |row| {
                    compare(row, key).is_lt()
                });
                rows.extend(compare(next, key).is_eq().then_some(next));
            }
            Ok::<_, crate::Error>(if rows.is_empty() {
                None
            } else {
                Some((this.block(block, &stored, columns).await?, rows))
            })
        };
        let found: Vec<_> =
            stream::iter(blocks).map(in_block).buffered(this.table.runtime.threads()).try_collect().await?;
        let (parts, rows): (Vec<Chunk>, Vec<Vec<usize>>) = found.into_iter().flatten().unzip();
        let picks = Vec::from_iter(
            rows.iter().enumerate().flat_map(|(part, rows)| rows.iter().map(move |row| (part, *row))),
        );
        (!picks.is_empty())
            .then(|| Ok(Chunk { level: this.file.level, ..picked(&parts, &picks)? }.without_unused_text()))
            .transpose()
    }

    /// The first that does not end before this one of the wanted keys.
    async fn first_block(&self, wanted: &[ArrayRef], key: usize) -> Result<u64> {
        let (mut low, mut high) = (0, self.count());
        while low < high {
            let middle = low.midpoint(high);
            let stored = self.keys(middle).await?;
            if comparator(&stored, wanted)?(stored.facts.rows - 1, key).is_lt() {
                low = middle + 1
            } else {
                high = middle
            }
        }
        Ok(low)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_search_finds_its_place_from_any_start() {
        for (low, start, place) in (0..4)
            .flat_map(|low| (low..20).flat_map(move |start| (low..=20).map(move |place| (low, start, place))))
        {
            assert_eq!(super::first_not_near(start, low..20, |row| row < place), place);
        }
    }
}
