//! `collect`, `merge_map` and `nested_update`: which elements of a key's arrays or maps remain.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::interleave;
use arrow::datatypes::DataType as Arrow;
use arrow::row::{RowConverter, Rows, SortField};

use super::Pick;
use super::aggregate::{Aggregation, Share, Step};
use crate::definition::Collection;
use crate::values::arrow_type;
use crate::{Error, Result};

/// The elements of one source's rows.
struct Elements {
    /// From the first of `values`.
    offsets: Vec<usize>,
    values: ArrayRef,
    /// What tells one element from another.
    identities: Rows,
}

struct Sources<'a> {
    collection: &'a Collection,
    elements: Vec<Option<Elements>>,
}

pub(super) fn fold(column: &Aggregation<'_>, collection: &Collection) -> Result<ArrayRef> {
    let mut converter = None;
    let elements = column
        .arrays
        .iter()
        .map(|array| array.map(|array| Elements::new(array, collection, &mut converter)).transpose());
    let sources = Sources { collection, elements: elements.collect::<Result<_>>()? };
    let results = column.each_key(|steps, share| {
        Ok(sources.apply(steps.iter().copied().filter(|(row, _)| column.has_value(*row)), share))
    })?;

    let example = sources.elements.iter().flatten().next().expect("a column with no array is not folded");
    let arrays: Vec<&dyn Array> =
        sources.elements.iter().map(|source| &*source.as_ref().unwrap_or(example).values).collect();
    let values = interleave(&arrays, &results.iter().flatten().flatten().copied().collect::<Vec<_>>())?;
    if i32::try_from(values.len()).is_err() {
        return Err(Error::invalid("its rows gather more than two billion elements"));
    }
    let offsets =
        OffsetBuffer::from_lengths(results.iter().map(|elements| elements.as_ref().map_or(0, Vec::len)));
    let nulls = Some(results.iter().map(Option::is_some).collect::<NullBuffer>());
    Ok(match arrow_type(column.kind) {
        Arrow::Map(entries, sorted) => {
            Arc::new(MapArray::try_new(entries, offsets, values.as_struct().clone(), nulls, sorted)?)
        }
        Arrow::List(element) => Arc::new(ListArray::try_new(element, offsets, values, nulls)?),
        _ => unreachable!("only arrays and maps are collected"),
    })
}

impl Elements {
    fn new(array: &dyn Array, collection: &Collection, converter: &mut Option<RowConverter>) -> Result<Self> {
        let (offsets, values): (&[i32], &dyn Array) = match array.as_map_opt() {
            Some(map) => (map.value_offsets(), map.entries()),
            None => (array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values()),
        };
        let offsets_from_first: Vec<usize> =
            offsets.iter().map(|offset| (offset - offsets[0]) as usize).collect();
        let values = values.slice(offsets[0] as usize, offsets_from_first[array.len()]);
        let identity = match collection {
            Collection::Keyed(members) => {
                members.iter().map(|member| values.as_struct().column(*member).clone()).collect()
            }
            _ => vec![values.clone()],
        };
        let converter = match converter {
            Some(converter) => converter,
            None => converter.insert(RowConverter::new(
                identity.iter().map(|array| SortField::new(array.data_type().clone())).collect(),
            )?),
        };
        Ok(Self { identities: converter.convert_columns(&identity)?, offsets: offsets_from_first, values })
    }
}

impl Sources<'_> {
    fn of(&self, source: usize) -> &Elements {
        self.elements[source].as_ref().expect("a row with a value has an array")
    }

    fn identity(&self, (source, element): Pick) -> &[u8] {
        self.of(source).identities.row(element).data()
    }

    /// The elements that `steps` leave, or for [`Share::Retracted`] those that they take from older rows.
    fn apply(&self, steps: impl Iterator<Item = (Pick, Step)>, share: Share) -> Option<Vec<Pick>> {
        let is_bag = matches!(self.collection, Collection::Bag);
        let (mut kept, mut retracted): (Option<Vec<Pick>>, Option<Vec<Pick>>) = (None, None);
        let mut is_merged = false;
        for ((source, row), step) in steps {
            let elements = (self.of(source).offsets[row]..self.of(source).offsets[row + 1])
                .map(|element| (source, element));
            is_merged |= step != Step::Seed;
            match step {
                Step::Seed => kept = Some(elements.collect()),
                Step::AddOlder if !is_bag => drop(kept.get_or_insert_default().splice(..0, elements)),
                Step::Add | Step::AddOlder => kept.get_or_insert_default().extend(elements),
                Step::Retract => {
                    for element in elements {
                        let mut found = false;
                        if let Some(kept) = &mut kept {
                            kept.retain(|kept| {
                                self.identity(*kept) != self.identity(element)
                                    || std::mem::replace(&mut found, true) && is_bag
                            });
                        }
                        retracted.get_or_insert_default().extend((!(found && is_bag)).then_some(element));
                    }
                }
            }
        }
        let result = if share == Share::Retracted { retracted } else { kept };
        result.map(|elements| if is_merged { self.without_repeats(elements) } else { elements })
    }

    fn without_repeats(&self, mut elements: Vec<Pick>) -> Vec<Pick> {
        match self.collection {
            Collection::Bag | Collection::Rows => {}
            Collection::Set => {
                elements.sort_by_key(|element| self.identity(*element));
                elements.dedup_by_key(|element| self.identity(*element));
            }
            Collection::Keyed(_) => {
                let newest: HashMap<&[u8], Pick> =
                    elements.iter().map(|element| (self.identity(*element), *element)).collect();
                elements.retain(|element| newest[self.identity(*element)] == *element);
            }
        }
        elements
    }
}
