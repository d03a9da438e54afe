//! Filters on a table's columns: tested against statistics to skip data, and against rows to drop them.

use arrow::array::{Array, ArrayRef, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use serde::{Deserialize, Serialize};
use tarn_format::{Datum, TypeKind};

use super::bounds::Bounds;
use crate::definition::Layout;
use crate::values::{member_kind, member_values, repeat_datum};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// Columns are positions in the table. A comparison with a null is false; there is no NOT, so
/// dropping a part of an AND only ever lets more rows through.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Predicate {
    Compare(usize, Comparison, Datum),
    IsNull(usize),
    IsNotNull(usize),
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
    /// A member of a ROW column, by the positions that lead to it, and a predicate in which it is column 0.
    Member(usize, Vec<usize>, Box<Predicate>),
}

impl Predicate {
    pub(crate) fn row_is(columns: &[usize], values: Vec<Option<Datum>>) -> Self {
        let is = |(column, value): (&usize, Option<Datum>)| {
            value.map_or(Self::IsNull(*column), |value| Self::Compare(*column, Comparison::Equal, value))
        };
        Self::And(columns.iter().zip(values).map(is).collect())
    }

    /// Compares `columns` with `values` as tuples. `strict` decides on a leading column, `last` on the last.
    pub(crate) fn tuple(columns: &[usize], values: &[Datum], strict: Comparison, last: Comparison) -> Self {
        let first = |comparison| Self::Compare(columns[0], comparison, values[0].clone());
        if columns.len() == 1 {
            return first(last);
        }
        let rest = Self::tuple(&columns[1..], &values[1..], strict, last);
        Self::Or(vec![first(strict), Self::And(vec![first(Comparison::Equal), rest])])
    }

    pub(crate) fn all(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        Some(parts.into_iter().collect::<Vec<_>>()).filter(|parts| !parts.is_empty()).map(Self::And)
    }

    pub(crate) fn columns(&self) -> Vec<usize> {
        let mut columns = match self {
            Self::Compare(column, ..)
            | Self::IsNull(column)
            | Self::IsNotNull(column)
            | Self::Member(column, ..) => vec![*column],
            Self::And(parts) | Self::Or(parts) => parts.iter().flat_map(Self::columns).collect(),
        };
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// What this predicate implies about the `allowed` columns alone, if anything.
    pub(crate) fn only_on(&self, allowed: &[usize]) -> Option<Self> {
        match self {
            Self::And(parts) => Self::all(parts.iter().filter_map(|part| part.only_on(allowed))),
            Self::Or(parts) => {
                parts.iter().map(|part| part.only_on(allowed)).collect::<Option<_>>().map(Self::Or)
            }
            Self::Compare(column, ..)
            | Self::IsNull(column)
            | Self::IsNotNull(column)
            | Self::Member(column, ..) => allowed.contains(column).then(|| self.clone()),
        }
    }

    /// The parts that are neither AND nor OR.
    pub(crate) fn tests(&self) -> Vec<&Self> {
        match self {
            Self::And(parts) | Self::Or(parts) => parts.iter().flat_map(Self::tests).collect(),
            test => vec![test],
        }
    }

    /// The parts that must all hold.
    pub(crate) fn conjuncts(&self) -> Vec<&Self> {
        match self {
            Self::And(parts) => parts.iter().flat_map(Self::conjuncts).collect(),
            other => vec![other],
        }
    }

    /// The only ones of `rows` rows that can match, given those of each test. `None` is all of them.
    pub(crate) fn candidates(
        &self,
        rows: usize,
        of_test: &dyn Fn(&Self) -> Result<Option<BooleanBuffer>>,
    ) -> Result<Option<BooleanBuffer>> {
        match self {
            Self::And(parts) => parts.iter().try_fold(None, |all: Option<BooleanBuffer>, part| {
                Ok(match (all, part.candidates(rows, of_test)?) {
                    (Some(all), Some(own)) => Some(&all & &own),
                    (all, own) => all.or(own),
                })
            }),
            Self::Or(parts) => {
                parts.iter().try_fold(Some(BooleanBuffer::new_unset(rows)), |any, part| match any {
                    Some(any) => Ok(part.candidates(rows, of_test)?.map(|own| &any | &own)),
                    None => Ok(None),
                })
            }
            test => of_test(test),
        }
    }

    /// Without the parts that every row within the bounds passes. `None` if that is all of them.
    pub(crate) fn left_to_test(&self, bounds_of: &dyn Fn(usize) -> Bounds) -> Option<Self> {
        Self::all(self.conjuncts().into_iter().filter(|part| !part.holds_throughout(bounds_of)).cloned())
    }

    /// True only if every row within the bounds matches.
    pub(crate) fn holds_throughout(&self, bounds_of: &dyn Fn(usize) -> Bounds) -> bool {
        match self {
            Self::And(parts) => parts.iter().all(|part| part.holds_throughout(bounds_of)),
            Self::Or(parts) => parts.iter().any(|part| part.holds_throughout(bounds_of)),
            Self::IsNull(column) => bounds_of(*column).all_null(),
            Self::IsNotNull(column) => bounds_of(*column).nulls == Some(0),
            Self::Compare(_, _, Datum::Float(_)) | Self::Member(..) => false,
            Self::Compare(column, comparison, value) => {
                let Bounds { min: Some(min), max: Some(max), nulls: Some(0), .. } = &bounds_of(*column)
                else {
                    return false;
                };
                // A value of the wrong type must get its error.
                std::mem::discriminant(min) == std::mem::discriminant(value)
                    && match comparison {
                        Comparison::Equal => min == value && max == value,
                        Comparison::NotEqual => value < min || max < value,
                        Comparison::Less => max < value,
                        Comparison::LessOrEqual => max <= value,
                        Comparison::Greater => min > value,
                        Comparison::GreaterOrEqual => min >= value,
                    }
            }
        }
    }

    /// The only values that `wanted` can have in a matching row, if they are listed.
    pub(crate) fn values_of(&self, wanted: usize) -> Option<Vec<&Datum>> {
        match self {
            Self::Compare(column, Comparison::Equal, value) if *column == wanted => Some(vec![value]),
            Self::And(parts) => parts.iter().filter_map(|part| part.values_of(wanted)).min_by_key(Vec::len),
            Self::Or(parts) => {
                Some(parts.iter().map(|part| part.values_of(wanted)).collect::<Option<Vec<_>>>()?.concat())
            }
            _ => None,
        }
    }

    /// False only if no row can match that has these values in these columns.
    pub fn admits(&self, known: &[(usize, Datum)]) -> bool {
        let value = |wanted| {
            known
                .iter()
                .find(|(column, _)| *column == wanted)
                .map(|(_, value)| Bounds::exactly(Some(value.clone())))
        };
        self.may_match(&|column| value(column).unwrap_or_default())
    }

    /// False only if no row within the bounds can match.
    pub(crate) fn may_match(&self, bounds_of: &dyn Fn(usize) -> Bounds) -> bool {
        match self {
            Self::And(parts) => parts.iter().all(|part| part.may_match(bounds_of)),
            Self::Or(parts) => parts.iter().any(|part| part.may_match(bounds_of)),
            Self::IsNull(column) => bounds_of(*column).nulls != Some(0),
            Self::IsNotNull(column) => !bounds_of(*column).all_null(),
            Self::Member(..) => true,
            // Writers disagree on where NaN and -0.0 go in statistics.
            Self::Compare(column, _, Datum::Float(_)) if !bounds_of(*column).is_exact => true,
            Self::Compare(column, comparison, value) => {
                let bounds = bounds_of(*column);
                let (min, max) = (bounds.min.as_ref(), bounds.max.as_ref());
                !bounds.all_null()
                    && match comparison {
                        Comparison::Equal => {
                            min.is_none_or(|min| min <= value) && max.is_none_or(|max| max >= value)
                        }
                        Comparison::NotEqual => min != Some(value) || max != Some(value),
                        Comparison::Less => min.is_none_or(|min| min < value),
                        Comparison::LessOrEqual => min.is_none_or(|min| min <= value),
                        Comparison::Greater => max.is_none_or(|max| max > value),
                        Comparison::GreaterOrEqual => max.is_none_or(|max| max >= value),
                    }
            }
        }
    }

    /// Which rows match. `columns` is by table position, with `None` for a column of nulls.
    pub(crate) fn evaluate(
        &self,
        layout: &Layout,
        rows: usize,
        columns: &[Option<ArrayRef>],
    ) -> Result<BooleanBuffer> {
        self.evaluate_as(&|column| layout.kind(column), rows, columns)
    }

    fn evaluate_as<'a>(
        &self,
        kind_of: &dyn Fn(usize) -> &'a TypeKind,
        rows: usize,
        columns: &[Option<ArrayRef>],
    ) -> Result<BooleanBuffer> {
        let valid = |column: usize| match &columns[column] {
            Some(array) => {
                array.nulls().map_or_else(|| BooleanBuffer::new_set(rows), |nulls| nulls.inner().clone())
            }
            None => BooleanBuffer::new_unset(rows),
        };
        match self {
            Self::And(parts) => parts.iter().try_fold(BooleanBuffer::new_set(rows), |all, part| {
                Ok(&all & &part.evaluate_as(kind_of, rows, columns)?)
            }),
            Self::Or(parts) => parts.iter().try_fold(BooleanBuffer::new_unset(rows), |any, part| {
                Ok(&any | &part.evaluate_as(kind_of, rows, columns)?)
            }),
            Self::IsNull(column) => Ok(!&valid(*column)),
            Self::IsNotNull(column) => Ok(valid(*column)),
            Self::Member(column, path, inner) => {
                let kind = member_kind(kind_of(*column), path)
                    .filter(|_| inner.columns().iter().all(|column| *column == 0));
                let kind = kind.ok_or_else(|| {
                    Error::invalid(format!("the column at position {column} has no such member"))
                })?;
                let values =
                    columns[*column].clone().map(|array| member_values(array, path, kind)).transpose()?;
                inner.evaluate_as(&|_| kind, rows, &[values])
            }
            Self::Compare(column, comparison, value) => {
                let Some(array) = &columns[*column] else { return Ok(BooleanBuffer::new_unset(rows)) };
                let kernel = match comparison {
                    Comparison::Equal => cmp::eq,
                    Comparison::NotEqual => cmp::neq,
                    Comparison::Less => cmp::lt,
                    Comparison::LessOrEqual => cmp::lt_eq,
                    Comparison::Greater => cmp::gt,
                    Comparison::GreaterOrEqual => cmp::gt_eq,
                };
                let matches = kernel(array, &Scalar::new(repeat_datum(value, kind_of(*column), 1)?))?;
                Ok(matches.values() & &valid(*column))
            }
        }
    }
}
