//! Where a row lies in a clustering's order, as bytes that compare with `memcmp`.
//!
//! On a curve a value counts by its rank in a sample, so each column gets an equal share whatever its range.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::datatypes::DataType as Arrow;
use arrow::row::{RowConverter, Rows, SortField};

use crate::Result;
use crate::definition::{Clustering, Curve, Layout};
use crate::merge::Chunk;

/// Two columns of this many bits make more cells than a table has pages.
const MAX_RANK_BITS: usize = 12;

pub(super) struct Positions {
    layout: Arc<Layout>,
    clustering: Clustering,
    converter: RowConverter,
    /// For each column; empty without a curve.
    scales: Vec<Scale>,
    bits: usize,
}

impl Positions {
    pub(super) fn new(layout: &Arc<Layout>, clustering: &Clustering, sample: &[Chunk]) -> Result<Self> {
        let field = |column: &usize| SortField::new(layout.arrow.field(*column).data_type().clone());
        let bits = MAX_RANK_BITS.min(64 / clustering.columns.len());
        let scale = |column: &usize| {
            let arrays: Vec<_> = sample.iter().map(|chunk| chunk.array(layout, *column)).collect();
            Scale::new(RowConverter::new(vec![field(column)])?, arrays, bits)
        };
        let (fields, scales) = match clustering.curve {
            Curve::Order => (clustering.columns.iter().map(field).collect(), Vec::new()),
            _ => (
                vec![SortField::new(Arrow::UInt64)],
                clustering.columns.iter().map(scale).collect::<Result<_>>()?,
            ),
        };
        Ok(Self {
            layout: layout.clone(),
            clustering: clustering.clone(),
            converter: RowConverter::new(fields)?,
            scales,
            bits,
        })
    }

    pub(super) fn of(&self, chunk: &Chunk) -> Result<Rows> {
        let arrays: Vec<ArrayRef> =
            self.clustering.columns.iter().map(|column| chunk.array(&self.layout, *column)).collect();
        if self.scales.is_empty() {
            return Ok(self.converter.convert_columns(&arrays)?);
        }
        let ranks = self
            .scales
            .iter()
            .zip(arrays)
            .map(|(scale, array)| scale.ranks(array))
            .collect::<Result<Vec<_>>>()?;
        let mut point = vec![0; ranks.len()];
        let position = |row: usize| {
            point.iter_mut().zip(&ranks).for_each(|(rank, ranks)| *rank = ranks[row]);
            if self.clustering.curve == Curve::Hilbert {
                to_hilbert(&mut point, self.bits);
            }
            interleave(&point, self.bits)
        };
        Ok(self
            .converter
            .convert_columns(&[Arc::new(UInt64Array::from_iter_values((0..chunk.rows).map(position)))])?)
    }
}

/// A value's first 16 bytes, which settle most comparisons.
fn head(value: &[u8]) -> u128 {
    let (mut head, length) = ([0; 16], value.len().min(16));
    head[..length].copy_from_slice(&value[..length]);
    u128::from_be_bytes(head)
}

/// One column's values, cut into steps of equally many rows.
struct Scale {
    converter: RowConverter,
    /// The least value of each step, its head, and its rank.
    steps: Vec<(Box<[u8]>, u16)>,
    heads: Vec<u128>,
}

impl Scale {
    fn new(converter: RowConverter, sample: Vec<ArrayRef>, bits: usize) -> Result<Self> {
        let mut rows = converter.empty_rows(0, 0);
        sample.into_iter().try_for_each(|array| converter.append(&mut rows, &[array]))?;
        let mut values: Vec<&[u8]> = rows.iter().map(|row| row.data()).collect();
        values.sort_unstable();
        let quantiles: Vec<(usize, &[u8])> = (0..1 << bits)
            .filter_map(|rank| Some((rank, *values.get((rank * values.len()) >> bits)?)))
            .collect();
        // A frequent value takes the middle of the ranks that it spans.
        let step = |equal: &[(usize, &[u8])]| (Box::from(equal[0].1), equal[equal.len() / 2].0 as u16);
        let steps: Vec<(Box<[u8]>, u16)> = quantiles.chunk_by(|a, b| a.1 == b.1).map(step).collect();
        Ok(Self { converter, heads: steps.iter().map(|(value, _)| head(value)).collect(), steps })
    }

    fn ranks(&self, array: ArrayRef) -> Result<Vec<u16>> {
        let rank = |value: &[u8]| {
            let own = head(value);
            let mut reached = self.heads.partition_point(|head| *head <= own);
            if value.len() > 16 {
                let tied = self.heads.partition_point(|head| *head < own);
                reached = tied + self.steps[tied..reached].partition_point(|(least, _)| **least <= *value);
            }
            self.steps.get(reached.saturating_sub(1)).map_or(0, |(_, rank)| *rank)
        };
        Ok(self.converter.convert_columns(&[array])?.iter().map(|row| rank(row.data())).collect())
    }
}

fn interleave(point: &[u16], bits: usize) -> u64 {
    (0..bits).rev().fold(0, |position, bit| {
        point.iter().fold(position, |position, rank| position << 1 | u64::from(rank >> bit & 1))
    })
}

/// Changes a point so that its interleaved bits count along the Hilbert curve. The method is John
/// Skilling's, from "Programming the Hilbert curve" (2004).
fn to_hilbert(point: &mut [u16], bits: usize) {
    for bit in (1..bits).rev() {
        let lower = (1 << bit) - 1;
        for axis in 0..point.len() {
            // Where the bit is set the first axis is reflected, and elsewhere the two swap.
            let is_set = 0u16.wrapping_sub(point[axis] >> bit & 1);
            let swapped = (point[0] ^ point[axis]) & lower & !is_set;
            point[0] ^= swapped | lower & is_set;
            point[axis] ^= swapped;
        }
    }
    (1..point.len()).for_each(|axis| point[axis] ^= point[axis - 1]);
    let last = point[point.len() - 1];
    let flipped = (1..bits).fold(0, |flipped, bit| flipped ^ (((1 << bit) - 1) * (last >> bit & 1)));
    point.iter_mut().for_each(|rank| *rank ^= flipped);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hilbert_curve_visits_every_cell_once_and_never_jumps() {
        for (axes, bits) in [(2, 4), (3, 3)] {
            let cell = |number: u16| {
                (0..axes).map(|axis| number >> (bits * axis) & ((1 << bits) - 1)).collect::<Vec<u16>>()
            };
            let position = |mut point: Vec<u16>| {
                to_hilbert(&mut point, bits);
                interleave(&point, bits)
            };
            let mut cells: Vec<_> =
                (0..1 << (axes * bits)).map(|number| (position(cell(number)), cell(number))).collect();
            cells.sort();
            for pair in cells.windows(2) {
                assert_eq!(pair[1].0, pair[0].0 + 1);
                assert_eq!(pair[0].1.iter().zip(&pair[1].1).map(|(a, b)| a.abs_diff(*b)).sum::<u16>(), 1);
            }
        }
    }
}
