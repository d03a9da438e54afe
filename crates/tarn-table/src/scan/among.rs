//! Narrows a scan to the rows that a join or a look-up can use.

use arrow::array::ArrayRef;

use super::{Comparison, Predicate, Scan};
use crate::lookup::{FEW_KEYS, KeySet};
use crate::merge::Chunk;
use crate::{Datum, Result, conform, datum_at};

impl Scan {
    /// Needs only the rows whose `columns` equal some row of `values`, where NULL equals NULL. It may give others too.
    /// The cost follows the values if they hold the primary key.
    pub fn among(self, columns: &[usize], values: &[ArrayRef]) -> Result<Self> {
        let layout = self.table.layout.clone();
        let mut wanted =
            Chunk::new(values.first().map_or(0, |first| first.len()), vec![None; layout.width()]);
        let mut tests = Vec::new();
        for (column, array) in columns.iter().zip(values) {
            // Values that the column could not hold, and those with no order, narrow nothing.
            let stored = conform(array, layout.kind(*column)).ok();
            wanted.columns[*column] =
                stored.filter(|array| !array.data_type().is_nested() && !array.data_type().is_floating());
            tests.extend(wanted.columns[*column].as_ref().map(|array| one_of(*column, array)));
        }
        let mut keys = None;
        if layout.has_key() && layout.key.iter().all(|column| wanted.columns[*column].is_some()) {
            let is_whole = layout
                .key
                .iter()
                .map(|column| wanted.any_valid(&[*column]))
                .reduce(|all, valid| &all & &valid);
            let listed = KeySet::of(&layout, [&wanted.keep(&is_whole.expect("it has a key"))?])?;
            tests.push(listed.bounds());
            keys = Some(listed);
        }
        Ok(Self { filter: Predicate::all(self.filter.into_iter().chain(tests)), keys, ..self })
    }
}

/// A list of the values while they are few, and else their range.
fn one_of(column: usize, array: &ArrayRef) -> Predicate {
    let mut values: Vec<Datum> = (0..array.len()).filter_map(|row| datum_at(array, row)).collect();
    values.sort_unstable();
    values.dedup();
    let compare = |comparison, value: &Datum| Predicate::Compare(column, comparison, value.clone());
    let mut tests = match &values[..] {
        [least, .., greatest] if values.len() > FEW_KEYS => {
            vec![Predicate::And(vec![
                compare(Comparison::GreaterOrEqual, least),
                compare(Comparison::LessOrEqual, greatest),
            ])]
        }
        few => few.iter().map(|value| compare(Comparison::Equal, value)).collect(),
    };
    tests.extend((array.null_count() > 0).then_some(Predicate::IsNull(column)));
    Predicate::Or(tests)
}
