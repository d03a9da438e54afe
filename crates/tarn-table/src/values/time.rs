//! Points in time, as columns and table options spell them.

use tarn_format::{Datum, TypeKind};

/// How many thousandfolds finer than a second a count since 1970 is, judged by its size as Paimon does.
pub(crate) fn epoch_unit(count: i64) -> u32 {
    count.max(1).ilog10().saturating_sub(9) / 3
}

/// Milliseconds since 1970. A time without a zone is taken as UTC.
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
