//! Sequence numbers in primary-key tables.
//!
//! A flush holds each key once, so all its rows share one number, which then takes no space. The
//! number is the wall clock's milliseconds followed by 20 zero bits, raised if need be above every
//! live number of its buckets. So it also tells how old a delete marker is, with no state beside it.

const TICK: i64 = 1 << 20;
/// 2020. Java counts rows from zero, and never gets this far.
const EARLIEST_MILLIS: i64 = 1_577_836_800_000;

/// A number for rows written now, above `highest`.
pub(crate) fn stamp(now_millis: i64, highest: Option<i64>) -> i64 {
    let above = highest.map_or(0, |highest| (highest.div_euclid(TICK) + 1).saturating_mul(TICK));
    above.max(now_millis.saturating_mul(TICK))
}

/// When the row was written at the latest. `None` if another engine numbered it.
pub(crate) fn written_millis(number: i64) -> Option<i64> {
    Some(number / TICK).filter(|millis| number % TICK == 0 && *millis >= EARLIEST_MILLIS)
}
