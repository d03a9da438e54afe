//! From text records to typed rows.

mod batcher;
mod column;
mod infer;
mod scalar;

use tarn_table::same_name;

pub(crate) use batcher::{Batch, Batcher, Counts, Target};
pub(crate) use infer::{Survey, widen};

use super::Event;
use crate::ReadOptions;

impl Event<'_> {
    /// Whether `--source-table` lets this record through.
    fn is_selected(&self, options: &ReadOptions) -> bool {
        let name = self.source_table;
        let matches = |wanted: &String| {
            same_name(wanted, name)
                || name.match_indices('.').any(|(dot, _)| same_name(wanted, &name[dot + 1..]))
        };
        options.source_table.as_ref().is_none_or(matches)
    }
}
