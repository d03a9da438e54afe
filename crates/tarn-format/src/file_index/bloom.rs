//! A bloom filter: the number of probes, then the bits.

use std::f64::consts::LN_2;

use super::Input;
use crate::{Datum, FormatError, Result, TypeKind};

/// Positions are 31-bit numbers.
const MAX_BYTES: usize = (1 << 28) - 1;

/// Text and bytes take XXH64, and numbers Thomas Wang's mix with signed shifts.
pub(super) fn hash(value: &Datum, kind: &TypeKind) -> i64 {
    let mut key = match value {
        Datum::Bytes(bytes) => return twox_hash::XxHash64::oneshot(0, bytes) as i64,
        Datum::Float(x) if *kind == TypeKind::Float => i64::from((*x as f32).to_bits() as i32),
        Datum::Float(x) => x.to_bits() as i64,
        Datum::Int(n) => *n,
        Datum::Bool(flag) => i64::from(*flag),
        Datum::Decimal(n) | Datum::Timestamp(n) => *n as i64,
    };
    key = (!key).wrapping_add(key << 21);
    for (shift, factor) in [(24, 265), (14, 21), (28, (1 << 31) + 1)] {
        key = (key ^ key >> shift).wrapping_mul(factor);
    }
    key
}

/// Each probe's byte, and the bit in it.
fn probes(hash: i64, count: i32, bytes: usize) -> impl Iterator<Item = (usize, u8)> {
    (1..=count).map(move |probe| {
        let mixed = (hash as i32).wrapping_add(probe.wrapping_mul((hash >> 32) as i32));
        let position = mixed.max(!mixed) as usize % (8 * bytes);
        (position / 8, 1 << (position % 8))
    })
}

pub(super) fn encode(mut hashes: Vec<i64>, items: Option<u32>, false_positives: f64) -> Vec<u8> {
    hashes.sort_unstable();
    hashes.dedup();
    let items = items.map_or(hashes.len() as f64, f64::from).max(1.0);
    let bytes = ((-items * false_positives.ln() / (LN_2 * LN_2)) as usize / 8 + 1).min(MAX_BYTES);
    // Java Paimon misreads a count above 127.
    let count = ((8.0 * bytes as f64 / items * LN_2).round() as i32).clamp(1, 127);
    let mut filter = Vec::from(count.to_be_bytes());
    filter.resize(4 + bytes, 0);
    for (byte, bit) in hashes.into_iter().flat_map(|hash| probes(hash, count, bytes)) {
        filter[4 + byte] |= bit;
    }
    filter
}

pub(super) fn may_hold(filter: &[u8], hash: i64) -> Result<bool> {
    let mut bits = Input(filter);
    let count = bits.int()?;
    if bits.0.is_empty() || count > 1 << 16 {
        return Err(FormatError::new("a bloom filter is malformed"));
    }
    Ok(probes(hash, count, bits.0.len()).all(|(byte, bit)| bits.0[byte] & bit != 0))
}
