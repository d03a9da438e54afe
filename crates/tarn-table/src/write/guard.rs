//! Lets a caller's rights decide on each batch, by what it would change and not by what it names.

use std::sync::Arc;

use arrow::datatypes::Schema;
use tarn_format::Field;

use crate::definition::{Engine, Layout};
use crate::merge::Chunk;
use crate::{Result, Table};

pub trait WriteGuard: Send + Sync {
    /// `columns` are those whose stored values could change, beside the primary key.
    fn check(&self, columns: &[&Field], removes_rows: bool) -> Result<()>;
}

impl Table {
    /// The same table, whose writers ask `guard` first.
    pub fn guarded(self, guard: Arc<dyn WriteGuard>) -> Self {
        let mut table = self;
        table.guard = Some(guard);
        table
    }

    /// For a handle that is opened from another.
    pub(crate) fn guarded_as(mut self, other: &Self) -> Self {
        self.guard.clone_from(&other.guard);
        self
    }

    pub(super) fn check_all_columns_allowed(&self, removes_rows: bool) -> Result<()> {
        self.guard
            .iter()
            .try_for_each(|guard| guard.check(&Vec::from_iter(&self.schema().fields), removes_rows))
    }

    pub(super) fn check_rows_allowed(&self, given: &Schema, chunk: &Chunk) -> Result<()> {
        let (Some(guard), layout) = (&self.guard, &self.layout) else { return Ok(()) };
        let key = layout.primary_key();
        let changed = (0..layout.width())
            .filter(|column| !key.contains(column) && changes(layout, given, chunk, *column));
        // Otherwise a delete only clears the groups that it carries.
        let deletes_remove = !matches!(layout.engine, Engine::PartialUpdate(_)) || layout.removes_rows();
        guard.check(
            &Vec::from_iter(changed.map(|column| &layout.schema.fields[column])),
            deletes_remove && chunk.retractions().count_set_bits() > 0,
        )
    }
}

fn changes(layout: &Layout, given: &Schema, chunk: &Chunk, column: usize) -> bool {
    let is_filled = |column: &usize| chunk.columns[*column].is_some();
    match &layout.engine {
        // A default replaces nothing here.
        _ if !layout.has_key() => {
            is_filled(&column)
                && given.fields().iter().any(|field| layout.column(field.name()).is_ok_and(|at| at == column))
        }
        Engine::PartialUpdate(groups) => {
            let mut own =
                groups.iter().filter(|group| group.order.contains(&column) || group.values.contains(&column));
            is_filled(&column) || own.any(|group| group.order.iter().any(is_filled))
        }
        _ => true,
    }
}
