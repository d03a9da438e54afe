//! From a split to Arrow batches: merge, drop deleted and unwanted rows, then gather the rest.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringViewArray};
use arrow::datatypes::{DataType as Arrow, Field, Schema, SchemaRef};
use futures::stream::{BoxStream, StreamExt, TryStreamExt};

use super::{Predicate, ROW_KIND, Scan, Split};
use crate::file::ReadRequest;
use crate::merge::{Chunk, Window, merge_section};
use crate::{Error, ErrorKind, Result, Table};

impl Scan {
    pub(super) fn read_split(&self, split: Split) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (scan, schema) = (self.clone(), self.schema()?);
        Ok(self.merge(split, move |window| {
            let mut window = window.without_retractions()?;
            if let Some(filter) = &scan.filter {
                let tested = window.gather(&filter.columns())?;
                window =
                    window.keep(&filter.evaluate(&scan.table.layout, tested.rows, &tested.columns)?)?;
            }
            let chunk = window.gather(&scan.projection)?;
            to_batch(
                &scan.table,
                &schema,
                chunk.rows,
                scan.projection.iter().map(|column| chunk.array(&scan.table.layout, *column)).collect(),
            )
        }))
    }

    pub(super) fn read_with_kinds(&self, split: Split) -> BoxStream<'static, Result<RecordBatch>> {
        let table = self.table.clone();
        self.merge(split, move |window| with_row_kind(&table, &window.into_chunk()?))
    }

    /// `finish` sees no row whose lifetime is over.
    fn merge(
        &self,
        split: Split,
        finish: impl Fn(Window) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (layout, now_millis) = (self.table.layout.clone(), self.table.runtime.now_millis());
        let on_key = self.filter.as_ref().and_then(|filter| filter.only_on(&layout.key));
        let request = ReadRequest {
            columns: self
                .columns()
                .into_iter()
                .chain(layout.lifetime.iter().flat_map(|lifetime| lifetime.columns()))
                .collect(),
            key_filter: Predicate::all(on_key.into_iter().chain(split.key_range)),
            value_filter: self.filter.clone().filter(|_| split.section.is_one_run()),
            vectors: Arc::new(
                split.deletions.into_iter().map(|range| (range.data_file.clone(), range)).collect(),
            ),
            ..ReadRequest::default()
        };
        let batches = merge_section(&self.table, split.bucket, split.section, request, move |window| {
            match &layout.lifetime {
                Some(lifetime) => {
                    let living =
                        lifetime.living(&layout, &window.gather(&lifetime.columns())?, now_millis)?;
                    finish(window.keep(&living)?)
                }
                None => finish(window),
            }
        });
        split.pin.hold_for(batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed())
    }
}

fn to_batch(table: &Table, schema: &SchemaRef, rows: usize, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )
    .map_err(|cause| {
        Error::new(ErrorKind::Corrupt, format!("the rows of {} break its schema: {cause}", table.name()))
    })
}

impl Table {
    /// Of changes and of the audit log: `rowkind`, then every column.
    pub fn change_schema(&self) -> SchemaRef {
        let columns =
            self.layout.arrow.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        Arc::new(Schema::new(
            [Field::new(ROW_KIND, Arrow::Utf8View, false)].into_iter().chain(columns).collect::<Vec<_>>(),
        ))
    }
}

/// In the columns of [`Table::change_schema`].
pub(crate) fn with_row_kind(table: &Table, chunk: &Chunk) -> Result<RecordBatch> {
    let kinds: ArrayRef =
        Arc::new(StringViewArray::from_iter_values((0..chunk.rows).map(|row| chunk.kind(row).name())));
    let columns = (0..table.layout.width()).map(|column| chunk.array(&table.layout, column));
    to_batch(table, &table.change_schema(), chunk.rows, [kinds].into_iter().chain(columns).collect())
}
