//! Points in time, as columns and table options spell them.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Offset, TimeZone};
use tarn_format::{Datum, TypeKind};

/// What the zone's clocks show at an instant. Both are in milliseconds since 1970.
pub fn wall_clock(zone: &Tz, millis: i64) -> i64 {
    let offset = DateTime::from_timestamp_millis(millis)
        .map_or(0, |time| zone.offset_from_utc_datetime(&time.naive_utc()).fix().local_minus_utc());
    millis.saturating_add(1000 * i64::from(offset))
}

/// How many thousandfolds finer than a second a count since 1970 is, judged by its size as Paimon does.
pub(crate) fn epoch_unit(count: i64) -> u32 {
    count.max(1).ilog10().saturating_sub(9) / 3
}

/// Milliseconds since 1970. A time without a zone counts from its own wall clock's 1970.
pub(crate) fn epoch_millis(value: &Datum, kind: &TypeKind) -> Option<i64> {
    match (value, kind) {
        (Datum::Timestamp(nanos), _) => nanos.div_euclid(1_000_000).try_into().ok(),
        (Datum::Int(days), TypeKind::Date) => Some(days * 86_400_000),
        (Datum::Int(count), TypeKind::Int | TypeKind::BigInt) => Some(match epoch_unit(*count) {
            0 => count.saturating_mul(1000),
            unit => count / 1000i64.pow(unit - 1),
        }),
        _ => None,
    }
}
