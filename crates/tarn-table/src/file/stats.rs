//! From Parquet's column statistics to bounds, and from bounds to a manifest's statistics.

use parquet::basic::LogicalType;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescriptor;
use tarn_format::{BinaryRow, Datum, Stats, TypeKind};

use crate::definition::StatsMode;
use crate::scan::Bounds;

/// The bounds of a scalar column's chunk, where `kind` is the type it was written as.
pub(super) fn chunk_bounds(chunk: &ColumnChunkMetaData, kind: &TypeKind) -> Bounds {
    let Some(stats) = chunk.statistics() else { return Bounds::default() };
    Bounds { rows: chunk.num_values().try_into().ok(), ..bounds_of(stats, chunk.column_descr(), kind) }
}

/// How many nanoseconds a timestamp column counts in.
pub(super) fn nanos_per_count(column: &ColumnDescriptor) -> Option<i128> {
    let Some(LogicalType::Timestamp(stored)) = column.logical_type_ref() else { return None };
    Some(match stored.unit {
        parquet::basic::TimeUnit::MILLIS => 1_000_000,
        parquet::basic::TimeUnit::MICROS => 1_000,
        parquet::basic::TimeUnit::NANOS => 1,
    })
}

/// Without the number of rows.
pub(super) fn bounds_of(stats: &Statistics, column: &ColumnDescriptor, kind: &TypeKind) -> Bounds {
    fn ends<T>(
        stats: &ValueStatistics<T>,
        convert: impl Fn(&T) -> Option<Datum>,
    ) -> (Option<Datum>, Option<Datum>) {
        (stats.min_opt().and_then(&convert), stats.max_opt().and_then(&convert))
    }
    let integer = |n: i64| match kind {
        TypeKind::Decimal(..) => Some(Datum::Decimal(n.into())),
        TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) => {
            Some(Datum::Timestamp(i128::from(n) * nanos_per_count(column)?))
        }
        _ => Some(Datum::Int(n)),
    };
    let (min, max) = match (stats, kind) {
        (Statistics::Boolean(stats), _) => ends(stats, |flag| Some(Datum::Bool(*flag))),
        (Statistics::Int32(stats), _) => ends(stats, |n| integer((*n).into())),
        (Statistics::Int64(stats), _) => ends(stats, |n| integer(*n)),
        (Statistics::Float(stats), _) => ends(stats, |x| Some(Datum::Float((*x).into()))),
        (Statistics::Double(stats), _) => ends(stats, |x| Some(Datum::Float(*x))),
        // Old writers compared bytes as signed.
        _ if stats.is_min_max_deprecated() => (None, None),
        (Statistics::FixedLenByteArray(stats), TypeKind::Decimal(..)) => {
            ends(stats, |bytes| Datum::decimal_from_be_bytes(bytes.data()))
        }
        (Statistics::ByteArray(_), TypeKind::Decimal(..)) => (None, None),
        (Statistics::ByteArray(stats), _) => ends(stats, |bytes| Some(Datum::Bytes(bytes.data().into()))),
        _ => (None, None),
    };
    Bounds { min, max, nulls: stats.null_count_opt(), rows: None, is_exact: false }
}

/// The bounds of two sets of rows together.
pub(super) fn union(a: Bounds, b: Bounds) -> Bounds {
    let sum = |a: Option<u64>, b: Option<u64>| Some(a? + b?);
    let (nulls, rows) = (sum(a.nulls, b.nulls), sum(a.rows, b.rows));
    let (min, max) = match (a.all_null(), b.all_null()) {
        (true, _) => (b.min, b.max),
        (_, true) => (a.min, a.max),
        _ => (a.min.zip(b.min).map(|(a, b)| a.min(b)), a.max.zip(b.max).map(|(a, b)| a.max(b))),
    };
    Bounds { min, max, nulls, rows, is_exact: false }
}

pub(super) fn manifest_stats<'a>(
    columns: impl Iterator<Item = (&'a Bounds, &'a TypeKind, StatsMode)>,
) -> Stats {
    let (mut kinds, mut mins, mut maxes, mut null_counts) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (bounds, kind, mode) in columns {
        let (min, max) = match (mode, &bounds.min, &bounds.max) {
            (StatsMode::Truncate(length), Some(Datum::Bytes(min)), Some(Datum::Bytes(max))) => {
                truncate(min, max, length, kind.is_text())
                    .map(|(min, max)| (Datum::Bytes(min), Datum::Bytes(max)))
                    .unzip()
            }
            (StatsMode::Truncate(_), Some(min), Some(max)) => (Some(min.clone()), Some(max.clone())),
            _ => (None, None),
        };
        kinds.push(kind);
        mins.push(min);
        maxes.push(max);
        null_counts.push(bounds.nulls.filter(|_| mode != StatsMode::None).map(|nulls| nulls as i64));
    }
    let row = |values: &[Option<Datum>]| {
        BinaryRow::encode(values.iter().map(Option::as_ref).zip(kinds.iter().copied()))
    };
    Stats { min: row(&mins), max: row(&maxes), null_counts }
}

/// Bounds of at most `length` characters or bytes. A cut maximum is raised, so that it still bounds.
pub(super) fn truncate(min: &[u8], max: &[u8], length: usize, is_text: bool) -> Option<(Vec<u8>, Vec<u8>)> {
    fn cut<T: Copy>(
        units: impl Iterator<Item = T>,
        length: usize,
        successor: impl Fn(T) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut units: Vec<T> = units.take(length.saturating_add(1)).collect();
        if units.len() <= length {
            return Some(units);
        }
        units.pop();
        let raised = std::iter::from_fn(|| units.pop()).find_map(successor)?;
        units.push(raised);
        Some(units)
    }
    if !is_text {
        return Some((
            min[..min.len().min(length)].to_vec(),
            cut(max.iter().copied(), length, |byte| byte.checked_add(1))?,
        ));
    }
    let min: String = str::from_utf8(min).ok()?.chars().take(length).collect();
    let max = cut(str::from_utf8(max).ok()?.chars(), length, |c| (c..=char::MAX).nth(1))?;
    Some((min.into(), String::from_iter(max).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_maximum_still_bounds() {
        let text = |max: &str| {
            truncate(b"abc", max.as_bytes(), 2, true).map(|(min, max)| (min, String::from_utf8(max).unwrap()))
        };
        assert_eq!(text("湖水"), Some((b"ab".into(), "湖水".into())));
        assert_eq!(text("湖a水").unwrap().1, "湖b");
        assert_eq!(text("a\u{10ffff}x").unwrap().1, "b");
        assert_eq!(text("a\u{d7ff}x").unwrap().1, "a\u{e000}");
        assert_eq!(truncate(&[0], &[255, 255, 1], 2, false), None);
    }
}
