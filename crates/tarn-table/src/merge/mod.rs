//! The columnar merge that flushes, scans and compactions share.
//!
//! It decides on a few columns and moves the rest in bulk. [`sort`] groups rows by key, looking at
//! keys alone. [`fold`] says, for each group of columns, which row of a key supplies it. A [`Window`]
//! holds those decisions, and gathers only the columns and keys that are then asked for.

mod aggregate;
mod arithmetic;
mod chunk;
mod collections;
mod difference;
mod fold;
mod histories;
mod key_join;
mod masked;
mod section;
mod sort;
mod source;
mod stream;
mod window;

pub(crate) use chunk::{Chunk, Sequence};
pub(crate) use difference::{Side, difference};
pub(crate) use fold::Folded;
pub(crate) use histories::Ties;
pub(crate) use masked::{can_mask, mask_section};
pub(crate) use section::{Section, key_range, newest_first};
pub(crate) use sort::group_by_key;
pub(crate) use source::{Comparators, Source, reaches};
pub(crate) use stream::merge_section;
pub(crate) use window::{MIN_PARALLEL_VALUES, Window, gather_column, gather_rows};

/// A row of a merge's input: its source, then its row in that source.
pub(crate) type Pick = (usize, usize);
