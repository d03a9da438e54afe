//! Finds a column chunk's distinct values, if they are few.

use super::value::Value;

/// A reader of one row decodes the whole dictionary, so it stays small.
const MAX_VALUES: usize = 1 << 14;
const MAX_BYTES: usize = 1 << 20;
/// Among this many draws from even the largest dictionary, dozens repeat.
const TRIAL: usize = 1024;

pub(super) struct Dictionary<T> {
    /// Ascending, so that ids compare as their values do.
    pub(super) distinct: Vec<T>,
    pub(super) ids: Vec<u16>,
}

impl<T: Value> Dictionary<T> {
    pub(super) fn of(values: &[T]) -> Option<Self> {
        let limit = (values.len() / 3).min(MAX_VALUES);
        let mut slots = vec![0u16; (4 * limit).next_power_of_two().max(2)];
        let (shift, mask) = (64 - slots.len().ilog2(), slots.len() - 1);
        let (mut distinct, mut ids) = (Vec::<T>::new(), vec![0u16; values.len()]);
        for (row, (value, id)) in values.iter().zip(&mut ids).enumerate() {
            let mut slot = (value.hash() >> shift) as usize;
            // A slot holds an id plus one.
            while slots[slot] != 0 && distinct[usize::from(slots[slot]) - 1] != *value {
                slot = (slot + 1) & mask;
            }
            if slots[slot] == 0 {
                if distinct.len() == limit || distinct.len() == TRIAL && row < TRIAL + 4 {
                    return None;
                }
                distinct.push(*value);
                slots[slot] = distinct.len() as u16;
            }
            *id = slots[slot] - 1;
        }
        if distinct.is_empty() || distinct.iter().map(|value| value.size()).sum::<usize>() > MAX_BYTES {
            return None;
        }
        let mut sorted: Vec<(T, u16)> = distinct.into_iter().zip(0..).collect();
        sorted.sort_unstable_by_key(|(value, _)| *value);
        let mut ranks = vec![0; sorted.len()];
        for (rank, (_, id)) in (0..).zip(&sorted) {
            ranks[usize::from(*id)] = rank;
        }
        ids.iter_mut().for_each(|id| *id = ranks[usize::from(*id)]);
        Some(Self { distinct: sorted.into_iter().map(|(value, _)| value).collect(), ids })
    }
}
