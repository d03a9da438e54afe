//! The `aggregation` engine. Most functions only choose a row; sums and joins compute a value.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Decimal128Array, Float64Array, Int64Array, StringViewArray};
use tarn_format::{Datum, TypeKind};

use super::{Pick, gather_column};
use crate::definition::{Aggregator, Function};
use crate::values::{arrow_type, conform, datum_at};
use crate::{Error, ErrorKind, Result};

/// One column of a merge's sources.
pub(super) struct Aggregation<'a> {
    pub(super) aggregator: &'a Aggregator,
    pub(super) kind: &'a TypeKind,
    pub(super) arrays: &'a [Option<&'a dyn Array>],
    pub(super) retracts: &'a dyn Fn(Pick) -> bool,
}

fn cannot_retract() -> Error {
    Error::new(
        ErrorKind::Corrupt,
        "the table holds a delete, which the column's aggregate function cannot apply",
    )
    .with_help("set 'fields.<column>.ignore-retract' = 'true' on it with Java Paimon")
}

fn overflow() -> Error {
    Error::new(ErrorKind::Corrupt, "a sum does not fit its column")
        .with_help("widen the column with Java Paimon")
}

impl Aggregation<'_> {
    /// `histories` are each key's rows, oldest first.
    pub(super) fn fold<'a>(&self, histories: impl Iterator<Item = &'a [Pick]>) -> Result<Option<ArrayRef>> {
        if let Function::Sum | Function::Join(_) = self.aggregator.function {
            let values = histories.map(|rows| self.compute(rows)).collect::<Result<Vec<_>>>()?;
            return self.array_of(&values).map(Some);
        }
        let null = (self.arrays.len(), 0);
        gather_column(
            self.arrays,
            &histories.map(|rows| Ok(self.choose(rows)?.unwrap_or(null))).collect::<Result<Vec<_>>>()?,
        )
    }

    fn value(&self, (source, row): Pick) -> Option<Datum> {
        datum_at(self.arrays[source]?, row)
    }

    /// Each row, and whether it retracts. A key's only row is taken as it is.
    fn applied<'a>(&'a self, rows: &'a [Pick]) -> impl Iterator<Item = (Pick, bool)> {
        let marked = rows.iter().map(|row| (*row, rows.len() > 1 && (self.retracts)(*row)));
        marked.filter(|(_, retracts)| !(*retracts && self.aggregator.ignores_retractions))
    }

    fn choose(&self, rows: &[Pick]) -> Result<Option<Pick>> {
        let mut chosen = None;
        for (row, retracts) in self.applied(rows) {
            let is_null = self.arrays[row.0].is_none_or(|array| array.is_null(row.1));
            let beats = |order| chosen.is_none_or(|chosen| self.value(row).cmp(&self.value(chosen)) == order);
            chosen = match (&self.aggregator.function, retracts) {
                (Function::LastNonNull, _) if is_null => chosen,
                (Function::Last | Function::LastNonNull, _) => (!retracts).then_some(row),
                (_, true) => return Err(cannot_retract()),
                (Function::First, _) => chosen.or(Some(row)),
                _ if is_null => chosen,
                (Function::Min, _) if beats(std::cmp::Ordering::Less) => Some(row),
                (Function::Max, _) if beats(std::cmp::Ordering::Greater) => Some(row),
                _ => chosen.or(Some(row)),
            };
        }
        Ok(chosen)
    }

    fn compute(&self, rows: &[Pick]) -> Result<Option<Datum>> {
        let is_blank = |text: &[u8]| str::from_utf8(text).is_ok_and(|text| text.trim().is_empty());
        let mut total = None;
        for (row, retracts) in self.applied(rows) {
            let sign: i8 = if retracts { -1 } else { 1 };
            total = match (&self.aggregator.function, total, self.value(row)) {
                (Function::Join(_), ..) if retracts => return Err(cannot_retract()),
                (_, total, None) => total,
                (_, total, Some(Datum::Bytes(text))) if rows.len() > 1 && is_blank(&text) => total,
                (Function::Join(delimiter), Some(Datum::Bytes(joined)), Some(Datum::Bytes(text))) => {
                    Some(Datum::Bytes([&joined, delimiter.as_bytes(), &text].concat()))
                }
                (_, total, Some(Datum::Int(n))) => {
                    let before = if let Some(Datum::Int(before)) = total { before } else { 0 };
                    Some(Datum::Int(
                        (i128::from(before) + i128::from(n) * i128::from(sign))
                            .try_into()
                            .map_err(|_| overflow())?,
                    ))
                }
                (_, total, Some(Datum::Decimal(n))) => {
                    let before = if let Some(Datum::Decimal(before)) = total { before } else { 0 };
                    Some(Datum::Decimal(before.checked_add(n * i128::from(sign)).ok_or_else(overflow)?))
                }
                (_, total, Some(Datum::Float(x))) => {
                    let sum = if let Some(Datum::Float(before)) = total { before } else { -0.0 }
                        + x * f64::from(sign);
                    Some(Datum::Float(if *self.kind == TypeKind::Float { (sum as f32).into() } else { sum }))
                }
                (_, _, first) => first,
            };
        }
        Ok(total)
    }

    fn array_of(&self, values: &[Option<Datum>]) -> Result<ArrayRef> {
        let values = values.iter().map(Option::as_ref);
        let wide: ArrayRef = match self.kind {
            TypeKind::Float | TypeKind::Double => Arc::new(Float64Array::from_iter(
                values.map(|value| if let Datum::Float(x) = value? { Some(*x) } else { None }),
            )),
            TypeKind::Decimal(precision, _) => {
                let sums = Decimal128Array::from_iter(
                    values.map(|value| if let Datum::Decimal(n) = value? { Some(*n) } else { None }),
                )
                .with_data_type(arrow_type(self.kind));
                sums.validate_decimal_precision(*precision).map_err(|_| overflow())?;
                Arc::new(sums)
            }
            kind if kind.is_text() => Arc::new(StringViewArray::from_iter(values.map(|value| {
                if let Datum::Bytes(text) = value? { str::from_utf8(text).ok() } else { None }
            }))),
            _ => Arc::new(Int64Array::from_iter(
                values.map(|value| if let Datum::Int(n) = value? { Some(*n) } else { None }),
            )),
        };
        conform(&wide, self.kind).map_err(|_| overflow())
    }
}
