//! Aggregate functions that compute a scalar which no row holds.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Decimal128Array, Float64Array, Int64Array, StringViewArray, new_null_array,
};
use arrow::datatypes::i256;
use tarn_format::{Datum, TypeKind};

use super::Pick;
use super::aggregate::{Aggregation, Share, Step};
use crate::definition::Function;
use crate::values::{arrow_type, conform, datum_at, repeat_datum};
use crate::{Error, Result};

pub(super) fn fold(column: &Aggregation<'_>) -> Result<ArrayRef> {
    let misfit = || {
        Error::invalid(format!("its {} does not fit {}", column.aggregator.name, column.kind))
            .with_help("correct the rows, or widen the column with ALTER TABLE")
    };
    let function = &column.aggregator.function;
    let value = |(source, row): Pick| datum_at(column.arrays[source]?, row);
    let totals = column.each_key(|steps, share| {
        let mut operands: Vec<(Datum, Step)> =
            steps.iter().filter_map(|(row, step)| Some((value(*row)?, *step))).collect();
        if share != Share::All {
            operands = take_share(operands, share, matches!(function, Function::Product));
        }
        operands.into_iter().try_fold(None, |total, (value, step)| {
            let retracts = step == Step::Retract;
            let (older, newer) = match (total, step) {
                (_, Step::Seed) => return Ok(Some(value)),
                (None, _) if retracts => {
                    return matches!(function, Function::Sum)
                        .then(|| negate(value).ok_or_else(misfit))
                        .transpose();
                }
                (None, _) => {
                    return Ok(Some(value)
                        .filter(|value| !matches!(function, Function::Join { .. }) || !is_blank(value)));
                }
                (Some(total), Step::AddOlder) => (value, total),
                (Some(total), _) => (total, value),
            };
            let result = match function {
                Function::Custom(function) => Some(function.merge(older, newer)?),
                Function::Join { delimiter, distinct } => join(older, newer, delimiter, *distinct),
                Function::Sum if retracts => negate(newer).and_then(|newer| add(older, newer)),
                Function::Sum => add(older, newer),
                _ => multiply(older, newer, column.kind, retracts),
            };
            Ok(Some(match result.ok_or_else(misfit)? {
                Datum::Float(x) if *column.kind == TypeKind::Float => Datum::Float((x as f32).into()),
                result => result,
            }))
        })
    })?;
    array_of(&totals, column.kind, matches!(function, Function::Custom(_))).map_err(|_| misfit())
}

/// The retracted operands or the others, all to be added up. Dividing is not exact, so with `cancel`
/// a retraction first takes out an earlier equal operand.
fn take_share(operands: Vec<(Datum, Step)>, share: Share, cancel: bool) -> Vec<(Datum, Step)> {
    let (mut added, mut retracted) = (Vec::new(), Vec::new());
    for (value, step) in operands {
        match step {
            Step::Retract if cancel && let Some(earlier) = added.iter().position(|added| *added == value) => {
                drop(added.remove(earlier))
            }
            Step::Retract => retracted.push(value),
            _ => added.push(value),
        }
    }
    (if share == Share::Retracted { retracted } else { added })
        .into_iter()
        .map(|value| (value, Step::Add))
        .collect()
}

fn negate(value: Datum) -> Option<Datum> {
    match value {
        Datum::Int(n) => n.checked_neg().map(Datum::Int),
        Datum::Decimal(n) => Some(Datum::Decimal(-n)),
        Datum::Float(x) => Some(Datum::Float(-x)),
        _ => None,
    }
}

fn add(a: Datum, b: Datum) -> Option<Datum> {
    match (a, b) {
        (Datum::Int(a), Datum::Int(b)) => a.checked_add(b).map(Datum::Int),
        (Datum::Decimal(a), Datum::Decimal(b)) => a.checked_add(b).map(Datum::Decimal),
        (Datum::Float(a), Datum::Float(b)) => Some(Datum::Float(a + b)),
        _ => None,
    }
}

/// A decimal is rounded half away from zero.
fn multiply(a: Datum, b: Datum, kind: &TypeKind, divides: bool) -> Option<Datum> {
    match (a, b, kind) {
        (Datum::Int(a), Datum::Int(b), _) => {
            (if divides { a.checked_div(b) } else { a.checked_mul(b) }).map(Datum::Int)
        }
        (Datum::Float(a), Datum::Float(b), _) => Some(Datum::Float(if divides { a / b } else { a * b })),
        (Datum::Decimal(a), Datum::Decimal(b), TypeKind::Decimal(_, scale)) => {
            let one = 10i128.pow((*scale).into());
            let (factor, divisor) = if divides { (one, b) } else { (b, one) };
            let doubled = i256::from_i128(a)
                .checked_mul(i256::from_i128(factor))?
                .checked_mul(2.into())?
                .checked_div(i256::from_i128(divisor))?;
            (doubled + doubled.signum()).checked_div(2.into())?.to_i128().map(Datum::Decimal)
        }
        _ => None,
    }
}

fn is_blank(value: &Datum) -> bool {
    matches!(value, Datum::Bytes(text) if str::from_utf8(text).is_ok_and(|text| text.trim().is_empty()))
}

fn join(older: Datum, newer: Datum, delimiter: &str, distinct: bool) -> Option<Datum> {
    if is_blank(&newer) || is_blank(&older) {
        return Some(if is_blank(&newer) { older } else { newer });
    }
    let (Datum::Bytes(older), Datum::Bytes(newer)) = (older, newer) else { return None };
    let (mut joined, newer) = (String::from_utf8(older).ok()?, String::from_utf8(newer).ok()?);
    let parts = if distinct && !delimiter.is_empty() {
        newer.split(delimiter).collect()
    } else {
        vec![newer.as_str()]
    };
    for part in parts {
        if !distinct || !part.trim().is_empty() && joined.split(delimiter).all(|known| known != part) {
            joined.extend([delimiter, part]);
        }
    }
    Some(Datum::Bytes(joined.into()))
}

/// With `unchecked`, the values may be of any kind, and are made to prove their type one by one.
fn array_of(values: &[Option<Datum>], kind: &TypeKind, unchecked: bool) -> Result<ArrayRef> {
    let values = values.iter().map(Option::as_ref);
    let wide: ArrayRef = match kind {
        _ if unchecked => {
            let one = |value: Option<&Datum>| {
                value.map_or_else(
                    || Ok(new_null_array(&arrow_type(kind), 1)),
                    |value| repeat_datum(value, kind, 1),
                )
            };
            let singles = values
                .map(one)
                .chain([Ok(new_null_array(&arrow_type(kind), 0))])
                .collect::<Result<Vec<_>>>()?;
            arrow::compute::concat(&singles.iter().map(|single| &**single).collect::<Vec<&dyn Array>>())?
        }
        TypeKind::Float | TypeKind::Double => Arc::new(Float64Array::from_iter(
            values.map(|value| if let Datum::Float(x) = value? { Some(*x) } else { None }),
        )),
        TypeKind::Decimal(..) => Arc::new(
            Decimal128Array::from_iter(
                values.map(|value| if let Datum::Decimal(n) = value? { Some(*n) } else { None }),
            )
            .with_data_type(arrow_type(kind)),
        ),
        kind if kind.is_text() => Arc::new(StringViewArray::from_iter(
            values
                .map(|value| if let Datum::Bytes(text) = value? { str::from_utf8(text).ok() } else { None }),
        )),
        _ => Arc::new(Int64Array::from_iter(
            values.map(|value| if let Datum::Int(n) = value? { Some(*n) } else { None }),
        )),
    };
    if let (TypeKind::Decimal(precision, _), Some(decimals)) =
        (kind, wide.as_any().downcast_ref::<Decimal128Array>())
    {
        decimals.validate_decimal_precision(*precision)?;
    }
    conform(&wide, kind)
}
