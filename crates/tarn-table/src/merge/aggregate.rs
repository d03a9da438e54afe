//! Aggregate functions. Most only choose a row; the others compute a value or gather elements.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef};
use tarn_format::TypeKind;

use super::{Pick, arithmetic, collections, gather_column};
use crate::definition::{Aggregator, Function};
use crate::values::datum_at;
use crate::{Error, ErrorKind, Result};

/// What a row does to its key's running value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// Becomes it, as a key's only row does.
    Seed,
    Add,
    /// Goes in front of it: in a sequence group, a row whose time is not the greatest so far.
    AddOlder,
    Retract,
}

/// How much of a history a result stands for. Applying `Retracted` and then `Remaining` to a stored
/// row does what the whole history would.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Share {
    All,
    /// What it takes from older rows.
    Retracted,
    Remaining,
}

/// Fills in the steps of one key.
pub(super) type Steps<'a> = &'a (dyn Fn(usize, &mut Vec<(Pick, Step)>) -> Share + Sync);

/// One column of a merge's sources.
pub(super) struct Aggregation<'a> {
    pub(super) aggregator: &'a Aggregator,
    pub(super) kind: &'a TypeKind,
    pub(super) arrays: &'a [Option<&'a dyn Array>],
    pub(super) keys: usize,
    pub(super) steps: Steps<'a>,
}

impl Aggregation<'_> {
    pub(super) fn fold(&self) -> Result<Option<ArrayRef>> {
        match &self.aggregator.function {
            Function::Sum | Function::Product | Function::Join { .. } | Function::Custom(_) => {
                arithmetic::fold(self).map(Some)
            }
            Function::Collect(collection) => collections::fold(self, collection).map(Some),
            _ => {
                let null = (self.arrays.len(), 0);
                gather_column(
                    self.arrays,
                    &self.each_key(|steps, share| Ok(self.choose(steps, share).unwrap_or(null)))?,
                )
            }
        }
    }

    /// Runs `fold` on each key's steps, less the retractions that the column ignores.
    pub(super) fn each_key<T>(
        &self,
        mut fold: impl FnMut(&[(Pick, Step)], Share) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut steps = Vec::new();
        let one = |key| {
            steps.clear();
            let share = (self.steps)(key, &mut steps);
            if !self.aggregator.takes_retractions() && steps.iter().any(|(_, step)| *step == Step::Retract) {
                return Err(Error::new(
                    ErrorKind::Corrupt,
                    format!("the table holds a delete, which {} cannot apply", self.aggregator.name),
                )
                .with_help("set 'fields.<column>.ignore-retract' = 'true' on it"));
            }
            steps.retain(|(_, step)| {
                *step != Step::Retract || !self.aggregator.ignores_retractions || share == Share::Retracted
            });
            fold(&steps, share)
        };
        (0..self.keys).map(one).collect()
    }

    pub(super) fn has_value(&self, (source, row): Pick) -> bool {
        self.arrays[source].is_some_and(|array| array.is_valid(row))
    }

    fn choose(&self, steps: &[(Pick, Step)], share: Share) -> Option<Pick> {
        if share == Share::Retracted {
            return steps
                .iter()
                .rfind(|(row, step)| *step == Step::Retract && self.has_value(*row))
                .map(|(row, _)| *row);
        }
        let value = |(source, row): Pick| datum_at(self.arrays[source]?, row);
        let (mut chosen, mut has_first) = (None, false);
        for (row, step) in steps {
            let row = Some(*row).filter(|row| self.has_value(*row));
            let (older, newer) = if *step == Step::AddOlder { (row, chosen) } else { (chosen, row) };
            let beats = |order| {
                older.zip(newer).is_some_and(|(older, newer)| value(newer).cmp(&value(older)) == order)
            };
            chosen =
                match (&self.aggregator.function, step) {
                    (_, Step::Seed) => row,
                    (Function::LastNonNull, Step::Retract) if row.is_none() => chosen,
                    (_, Step::Retract) => None,
                    (Function::Last, _) => newer,
                    (Function::LastNonNull, _) => newer.or(older),
                    (Function::FirstNonNull, _) if newer.is_none() => older,
                    (Function::First | Function::FirstNonNull, _) => {
                        if std::mem::replace(&mut has_first, true) { older } else { newer }
                    }
                    (Function::Min, _) if beats(Ordering::Less) => newer,
                    (Function::Max, _) if beats(Ordering::Greater) => newer,
                    _ => older.or(newer),
                };
        }
        chosen
    }
}
