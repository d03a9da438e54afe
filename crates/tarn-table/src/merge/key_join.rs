//! Finds the keys that two sorted chunks share, a column at a time and without converting them.
//!
//! Stretches that cannot match are passed in doubling steps, so a small chunk costs little against a large one.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::ArrowNativeType;
use arrow::row::{RowConverter, Rows, SortField};

use super::Chunk;
use crate::Result;
use crate::definition::Layout;

pub(super) struct Keys {
    rows: usize,
    columns: Vec<Column>,
}

enum Column {
    Int(ScalarBuffer<i32>),
    Long(ScalarBuffer<i64>),
    Text(StringViewArray),
    Other(Rows),
}

fn numbers<N: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<N> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

#[inline]
fn compare_text(a: &StringViewArray, i: usize, b: &StringViewArray, j: usize) -> Ordering {
    let (left, right) = (a.views()[i], b.views()[j]);
    // A view has the length, and then up to 12 bytes of text, or else the first 4.
    let (is_inline, head) =
        (left as u32 <= 12 && right as u32 <= 12, |view: u128| ((view >> 32) as u32).swap_bytes());
    if left == right && (is_inline || std::ptr::eq(a, b)) {
        Ordering::Equal
    } else if is_inline {
        StringViewArray::inline_key_fast(left).cmp(&StringViewArray::inline_key_fast(right))
    } else {
        head(left).cmp(&head(right)).then_with(|| a.value(i).cmp(b.value(j)))
    }
}

/// Evaluates `$body` with `$compare` comparing a row of `$a` with one of `$b`, compiled for each type.
macro_rules! comparing {
    ($a:expr, $b:expr, $compare:ident => $body:expr) => {
        match ($a, $b) {
            (Column::Int(a), Column::Int(b)) => {
                let (a, b) = (&a[..], &b[..]);
                let $compare = |i: usize, j: usize| a[i].cmp(&b[j]);
                $body
            }
            (Column::Long(a), Column::Long(b)) => {
                let (a, b) = (&a[..], &b[..]);
                let $compare = |i: usize, j: usize| a[i].cmp(&b[j]);
                $body
            }
            (Column::Text(a), Column::Text(b)) => {
                let $compare = |i: usize, j: usize| compare_text(a, i, b, j);
                $body
            }
            (Column::Other(a), Column::Other(b)) => {
                let $compare = |i: usize, j: usize| a.row(i).data().cmp(b.row(j).data());
                $body
            }
            _ => unreachable!("chunks of one table have the same types"),
        }
    };
}

/// The first of `rows` that does not pass, where all that pass come first.
#[inline]
fn gallop(rows: Range<usize>, passes: impl Fn(usize) -> bool) -> usize {
    let (mut start, mut step) = (rows.start, 1);
    while start + step <= rows.end && passes(start + step - 1) {
        start += step;
        step *= 2;
    }
    let mut unknown = (step - 1).min(rows.end - start);
    while unknown > 0 {
        let half = unknown / 2;
        (start, unknown) =
            if passes(start + half) { (start + half + 1, unknown - half - 1) } else { (start, half) };
    }
    start
}

impl Keys {
    pub(super) fn of(layout: &Layout, chunk: &Chunk) -> Result<Self> {
        let column = |column: &usize| {
            let array = chunk.array(layout, *column);
            let of = array.data_type();
            Ok(match (array.as_string_view_opt(), of.primitive_width().filter(|_| !of.is_floating())) {
                (Some(text), _) => Column::Text(text.clone()),
                (_, Some(4)) => Column::Int(numbers(&array)),
                (_, Some(8)) => Column::Long(numbers(&array)),
                _ => Column::Other(
                    RowConverter::new(vec![SortField::new(of.clone())])?.convert_columns(&[array])?,
                ),
            })
        };
        Ok(Self { rows: chunk.rows, columns: layout.key.iter().map(column).collect::<Result<_>>()? })
    }

    pub(super) fn compare_last(&self, other: &Self) -> Ordering {
        let orders = self
            .columns
            .iter()
            .zip(&other.columns)
            .map(|(a, b)| comparing!(a, b, compare => compare(self.rows - 1, other.rows - 1)));
        orders.fold(Ordering::Equal, Ordering::then)
    }

    /// Whether each key is greater than the one before.
    pub(super) fn ascend(&self) -> bool {
        ascend(&self.columns, 0..self.rows)
    }

    /// Calls `matched` with the two rows of each shared key.
    pub(super) fn join(&self, other: &Self, matched: &mut impl FnMut(usize, usize)) {
        join(&self.columns, 0..self.rows, &other.columns, 0..other.rows, matched);
    }
}

fn ascend(columns: &[Column], rows: Range<usize>) -> bool {
    let Some((column, rest)) = columns.split_first() else { return false };
    let mut start = rows.start;
    comparing!(column, column, compare => {
        for row in rows.start + 1..rows.end {
            match compare(row - 1, row) {
                Ordering::Equal => {}
                Ordering::Less if row - start == 1 || ascend(rest, start..row) => start = row,
                _ => return false,
            }
        }
    });
    rows.end - start <= 1 || ascend(rest, start..rows.end)
}

fn join(
    a: &[Column],
    mut left: Range<usize>,
    b: &[Column],
    mut right: Range<usize>,
    matched: &mut impl FnMut(usize, usize),
) {
    comparing!(&a[0], &b[0], compare => {
        while !left.is_empty() && !right.is_empty() {
            let (i, j) = (left.start, right.start);
            match compare(i, j) {
                Ordering::Less => left.start = gallop(i + 1..left.end, |i| compare(i, j).is_lt()),
                Ordering::Greater => right.start = gallop(j + 1..right.end, |j| compare(i, j).is_gt()),
                Ordering::Equal if a.len() == 1 => {
                    matched(i, j);
                    (left.start, right.start) = (i + 1, j + 1);
                }
                Ordering::Equal => {
                    left.start = gallop(i + 1..left.end, |i| compare(i, j).is_eq());
                    right.start = gallop(j + 1..right.end, |j| compare(i, j).is_eq());
                    join(&a[1..], i..left.start, &b[1..], j..right.start, matched);
                }
            }
        }
    })
}
