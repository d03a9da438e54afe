//! Sorts rows by key and finds where each key ends, comparing integers instead of keys.
//!
//! A range of rows is sorted by the eight bytes that follow the prefix all its keys share; ranges
//! that still tie are refined the same way. The sort is stable, and merges runs that are already in
//! order, so it serves a shuffled write buffer and a window of sorted files alike.

use std::ops::Range;

use rayon::prelude::*;

use super::Pick;

/// A core is given at least this many rows.
const MIN_PARALLEL_ROWS: usize = 1 << 17;

#[derive(Clone, Copy)]
struct Entry {
    digit: u64,
    source: u32,
    row: u32,
}

fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0).take_while(|(a, b)| a == b).count() * 8;
    words + a[words..].iter().zip(&b[words..]).take_while(|(a, b)| a == b).count()
}

#[inline]
fn digit(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(word) => u64::from_be_bytes(*word),
        None => bytes.iter().enumerate().fold(0, |word, (at, byte)| word | u64::from(*byte) << (56 - 8 * at)),
    }
}

/// Returns the rows in key order, and each key's range among them. No key may be a prefix of another,
/// which holds for Arrow's row format.
pub(crate) fn group_by_key<'a>(
    rows: impl Iterator<Item = Pick>,
    key: impl Fn(Pick) -> &'a [u8] + Sync,
) -> (Vec<Pick>, Vec<Range<u32>>) {
    let mut entries: Vec<Entry> =
        rows.map(|(source, row)| Entry { digit: 0, source: source as u32, row: row as u32 }).collect();
    let pick = |entry: &Entry| (entry.source as usize, entry.row as usize);
    let mut starts_key = vec![false; entries.len()];
    let mut unsorted = Vec::from_iter((!entries.is_empty()).then_some((0..entries.len(), 0)));

    while let Some((range, settled)) = unsorted.pop() {
        starts_key[range.start] = true;
        let mut start = range.start;
        let entries = &mut entries[range];
        let mut shared = &key(pick(&entries[0]))[settled..];
        let mut longest = shared.len();
        for entry in &entries[1..] {
            let rest = &key(pick(entry))[settled..];
            longest = longest.max(rest.len());
            shared = &shared[..shared_prefix(shared, rest)];
        }
        if shared.len() == longest {
            continue;
        }
        let offset = settled + shared.len();
        let set_digit = |entry: &mut Entry| entry.digit = digit(&key(pick(entry))[offset..]);
        if entries.len() < 2 * MIN_PARALLEL_ROWS {
            entries.iter_mut().for_each(set_digit);
            entries.sort_by_key(|entry| entry.digit);
        } else {
            entries.par_iter_mut().with_min_len(MIN_PARALLEL_ROWS).for_each(set_digit);
            entries.par_sort_by_key(|entry| entry.digit);
        }
        let digits_decide = longest <= shared.len() + 8;
        for tie in entries.chunk_by(|a, b| a.digit == b.digit) {
            starts_key[start] = true;
            if tie.len() > 1 && !digits_decide && key(pick(&tie[0])).len() > offset + 8 {
                unsorted.push((start..start + tie.len(), offset + 8));
            }
            start += tie.len();
        }
    }

    let mut keys: Vec<Range<u32>> = Vec::with_capacity(entries.len());
    for (position, starts) in (0..).zip(starts_key) {
        match keys.last_mut() {
            Some(last) if !starts => last.end += 1,
            _ => keys.push(position..position + 1),
        }
    }
    (entries.iter().map(pick).collect(), keys)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_a_stable_comparison_sort(texts in prop::collection::vec("(aaaaaaa){0,3}[ab]{0,3}(bbbbbbbbb)?[ab]?", 0..60)) {
            // The terminator keeps keys from being prefixes of each other.
            let keys: Vec<Vec<u8>> = texts.iter().map(|text| [text.as_bytes(), &[0]].concat()).collect();
            let (order, ranges) = group_by_key((0..keys.len()).map(|row| (0, row)), |(_, row)| &keys[row]);

            let mut expected: Vec<Pick> = (0..keys.len()).map(|row| (0, row)).collect();
            expected.sort_by_key(|(_, row)| &keys[*row]);
            let groups: Vec<&[Pick]> = ranges.iter().map(|range| &order[range.start as usize..range.end as usize]).collect();
            prop_assert_eq!(groups, expected.chunk_by(|a, b| keys[a.1] == keys[b.1]).collect::<Vec<_>>());
        }
    }
}
