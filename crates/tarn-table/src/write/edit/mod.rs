//! Updates and deletes of rows that the caller has read from the table.
//!
//! An edit takes effect or fails. Where a merge would honour a delete marker, it is an ordinary write.
//! Elsewhere (append tables, partial updates, tables that ignore deletes) the files that hold the rows
//! are rewritten without them. The commit fails with a conflict if the partitions it touches were
//! written since the editor was made, so no update is lost.

mod effect;
mod removal;

use arrow::array::RecordBatch;

use super::{Committed, TableWriter, prepare};
use crate::commit::{Removal, Replacement};
use crate::definition::Engine;
use crate::{Result, RowKind, Table};
use removal::OldRows;

pub struct TableEditor {
    writer: TableWriter,
    old_rows: OldRows,
    replacement: Replacement,
}

impl Table {
    /// Read the rows to edit only after this call. With `exclusive`, other writers wait until the editor
    /// is done, so it cannot conflict with them.
    pub async fn editor(&self, exclusive: bool) -> Result<TableEditor> {
        let writer = self.writer()?;
        let lock = if exclusive { Some(self.storage.lock().await?) } else { None };
        let replacement = Replacement {
            removal: Removal::Files(Vec::new()),
            base: Some(self.latest_snapshot().await?),
            lock,
        };
        Ok(TableEditor { writer, old_rows: OldRows::new(&self.layout)?, replacement })
    }
}

impl TableEditor {
    fn table(&self) -> &Table {
        &self.writer.staging.table
    }

    /// As [`TableWriter::write`].
    pub async fn insert(&mut self, rows: RecordBatch) -> Result<()> {
        let kinds = vec![RowKind::Insert; rows.num_rows()];
        self.writer.write_changes(rows, kinds).await
    }

    /// `old` are whole rows as a scan gave them. Each may be edited once.
    pub async fn delete(&mut self, old: RecordBatch) -> Result<()> {
        let layout = self.table().layout.clone();
        let marker_suffices =
            layout.has_key() && matches!(layout.engine, Engine::Deduplicate) && !layout.options.ignore_delete;
        self.old_rows.add(&prepare::as_stored(&layout, &old)?, !marker_suffices)?;
        // A marker with the row's own times wins the tie, and keeps beating late rows.
        let marked = |column: &usize| {
            layout.is_identifying(*column) || layout.time_columns().any(|time| time == *column)
        };
        let can_clear = (0..layout.width()).all(|column| marked(&column) || layout.is_nullable(column));
        if marker_suffices || !layout.groups().is_empty() && can_clear {
            let markers = old.project(&Vec::from_iter((0..layout.width()).filter(marked)))?;
            self.writer.write_changes(markers, vec![RowKind::Delete; old.num_rows()]).await?;
        }
        Ok(())
    }

    /// `old` is as for [`TableEditor::delete`], and `new` has every column of the same rows, with the same keys.
    pub async fn update(&mut self, old: RecordBatch, new: RecordBatch) -> Result<()> {
        let layout = self.table().layout.clone();
        let stored = prepare::as_stored(&layout, &old)?;
        self.old_rows.add(&stored, !layout.has_key())?;
        if layout.has_key() {
            let new = new.clone();
            self.table()
                .runtime
                .compute(move || effect::check(&layout, stored, prepare::as_stored(&layout, &new)?))
                .await?;
        }
        self.insert(new).await
    }

    pub async fn commit(mut self) -> Result<Committed> {
        match self
            .old_rows
            .rewrite_files(&self.writer.staging, self.replacement.base.as_ref().and_then(Option::as_ref))
            .await
        {
            Ok(entries) => self.replacement.removal = Removal::Files(entries),
            Err(error) => {
                self.writer.abort().await;
                return Err(error);
            }
        }
        self.writer.replacement = Some(self.replacement);
        self.writer.commit().await
    }

    pub async fn abort(self) {
        self.writer.abort().await;
    }
}
