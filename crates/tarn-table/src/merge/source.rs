//! A chunk made ready for merging: its keys and event times as bytes that compare with `memcmp`.

use std::sync::{Arc, OnceLock};

use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, Rows, SortField};

use super::Chunk;
use crate::Result;
use crate::definition::Layout;

/// The converters that all sources of one merge share.
pub(crate) struct Comparators {
    pub(crate) layout: Arc<Layout>,
    key: RowConverter,
    sequence: Option<RowConverter>,
    groups: Vec<RowConverter>,
}

impl Comparators {
    pub(crate) fn new(layout: &Arc<Layout>) -> Result<Arc<Self>> {
        // A null time loses in either direction.
        let converter = |columns: &[usize], descending: bool| {
            let field = |column: &usize| {
                SortField::new_with_options(
                    layout.arrow.field(*column).data_type().clone(),
                    SortOptions { descending, nulls_first: true },
                )
            };
            RowConverter::new(columns.iter().map(field).collect())
        };
        Ok(Arc::new(Self {
            key: converter(&layout.key, false)?,
            sequence: (!layout.sequence.is_empty())
                .then(|| converter(&layout.sequence, layout.sequence_descending))
                .transpose()?,
            groups: layout
                .groups()
                .iter()
                .map(|group| converter(&group.order, false))
                .collect::<std::result::Result<_, _>>()?,
            layout: layout.clone(),
        }))
    }

    fn convert(&self, converter: &RowConverter, chunk: &Chunk, columns: &[usize]) -> Result<Rows> {
        let arrays: Vec<_> = columns.iter().map(|column| chunk.array(&self.layout, *column)).collect();
        Ok(converter.convert_columns(&arrays)?)
    }
}

pub(crate) struct Source {
    pub(crate) chunk: Chunk,
    keys: Rows,
    sequence: Option<Rows>,
    groups: Vec<OnceLock<Option<GroupTimes>>>,
}

/// One sequence group's event times in a source.
pub(crate) struct GroupTimes {
    times: Rows,
    present: BooleanBuffer,
}

impl GroupTimes {
    /// `None` where the row does not carry the group.
    #[inline]
    pub(crate) fn get(&self, row: usize) -> Option<&[u8]> {
        self.present.value(row).then(|| self.times.row(row).data())
    }
}

impl Source {
    pub(crate) fn new(comparators: &Comparators, chunk: Chunk) -> Result<Arc<Self>> {
        let layout = &comparators.layout;
        Ok(Arc::new(Self {
            keys: comparators.convert(&comparators.key, &chunk, &layout.key)?,
            sequence: comparators
                .sequence
                .as_ref()
                .map(|converter| comparators.convert(converter, &chunk, &layout.sequence))
                .transpose()?,
            groups: layout.groups().iter().map(|_| OnceLock::new()).collect(),
            chunk,
        }))
    }

    #[inline]
    pub(crate) fn key(&self, row: usize) -> &[u8] {
        self.keys.row(row).data()
    }

    /// The row's `sequence.field` values; empty if the table has none.
    #[inline]
    pub(crate) fn event_time(&self, row: usize) -> &[u8] {
        self.sequence.as_ref().map_or(&[], |times| times.row(row).data())
    }

    /// The row's time in each of the groups that can bring back a removed key.
    pub(crate) fn reviving_times(&self, comparators: &Comparators, row: usize) -> Result<Vec<Option<&[u8]>>> {
        comparators
            .layout
            .reviving_groups()
            .map(|group| Ok(self.group_times(comparators, group)?.and_then(|times| times.get(row))))
            .collect()
    }

    /// `None` if no row carries the group. Converted on first use, so unread groups cost nothing.
    pub(crate) fn group_times(&self, comparators: &Comparators, group: usize) -> Result<Option<&GroupTimes>> {
        if let Some(times) = self.groups[group].get() {
            return Ok(times.as_ref());
        }
        let order = &comparators.layout.groups()[group].order;
        let present = self.chunk.any_valid(order);
        let times = (present.count_set_bits() > 0)
            .then(|| comparators.convert(&comparators.groups[group], &self.chunk, order))
            .transpose()?;
        Ok(self.groups[group].get_or_init(|| times.map(|times| GroupTimes { times, present })).as_ref())
    }
}

/// Whether a row with these `times` is not older than `stored` in some group that it carries.
pub(crate) fn reaches(times: &[Option<&[u8]>], stored: &[Option<impl AsRef<[u8]>>]) -> bool {
    times
        .iter()
        .zip(stored)
        .any(|(time, stored)| time.is_some() && *time >= stored.as_ref().map(AsRef::as_ref))
}
