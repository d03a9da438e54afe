//! From a split to Arrow batches: merge, drop deleted and unwanted rows, then gather the rest.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringViewArray};
use arrow::datatypes::{DataType as Arrow, Field, Schema, SchemaRef};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::{Predicate, ROW_KIND, Scan, Split};
use crate::definition::Layout;
use crate::file::ReadRequest;
use crate::merge::{Chunk, Section, Window, can_mask, mask_section, merge_section};
use crate::values::required_siblings;
use crate::{Error, ErrorKind, Result, Table};

impl Scan {
    pub(super) async fn read_split(self, split: Split) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (scan, schema, mut request) = (self.clone(), self.schema()?, self.request(&split));
        let mut section = split.section();
        if !self.prune(&split, &mut section).await? || !self.probe(&split, &section, &mut request).await? {
            return Ok(stream::empty().boxed());
        }
        Ok(self.merge(split, section, request, move |window| scan.finish(&schema, window)))
    }

    /// The wanted columns of a window's rows that are not deleted, and pass the filter.
    pub(super) fn finish(&self, schema: &SchemaRef, window: Window) -> Result<RecordBatch> {
        let (layout, mut window) = (&self.table.layout, window.without_retractions()?);
        if let Some(filter) = &self.filter {
            let tested = window.gather(&filter.columns())?;
            window = window.keep(&filter.evaluate(layout, tested.rows, &tested.columns)?)?;
        }
        let chunk = window.gather(&self.projection)?;
        to_batch(
            &self.table,
            schema,
            chunk.rows,
            self.projection.iter().map(|column| chunk.array(layout, *column)).collect(),
        )
    }

    pub(super) fn read_with_kinds(&self, split: Split) -> BoxStream<'static, Result<RecordBatch>> {
        let table = self.table.clone();
        let (section, request) = (split.section(), self.request(&split));
        self.merge(split, section, request, move |window| with_row_kind(&table, &window.into_chunk()?))
    }

    fn request(&self, split: &Split) -> ReadRequest {
        let layout = &self.table.layout;
        let lifetime = layout.lifetime.as_ref().map(|lifetime| lifetime.columns()).unwrap_or_default();
        let mut members = self.members.clone();
        members.retain(|column, paths| {
            *column < layout.width() && !lifetime.contains(column) && !paths.is_empty()
        });
        for test in self.filter.iter().flat_map(Predicate::tests) {
            match test {
                Predicate::Member(column, path, _) => {
                    members.entry(*column).and_modify(|paths| paths.push(path.clone()))
                }
                _ => continue,
            };
        }
        for (column, paths) in &mut members {
            paths.extend(paths.clone().iter().flat_map(|path| required_siblings(layout.kind(*column), path)));
        }
        let on_key = self.filter.as_ref().and_then(|filter| filter.only_on(&layout.key));
        ReadRequest {
            columns: [self.columns(), lifetime].concat(),
            key_filter: Predicate::all(on_key.into_iter().chain(split.key_range.as_deref().cloned())),
            value_filter: self.filter.clone().filter(|_| split.is_one_run()),
            vectors: Arc::new(
                split
                    .deletions
                    .as_deref()
                    .into_iter()
                    .map(|range| (range.data_file.clone(), range.clone()))
                    .collect(),
            ),
            keys: self.keys.clone().filter(|_| split.key_range.is_none()),
            keeps_decoded: self.keys.is_some()
                && self.table.pinned.as_ref().is_some_and(|snapshot| {
                    self.table.fits_in_cache(snapshot, &layout.merge_columns(&self.columns()))
                }),
            rows: split.row_range.clone(),
            members: Arc::new(members),
            counters: Some(self.counters.clone()),
            ..ReadRequest::default()
        }
    }

    /// `finish` sees no row whose lifetime is over.
    fn merge(
        &self,
        split: Split,
        section: Section,
        request: ReadRequest,
        finish: impl Fn(Window) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (layout, now_millis) = (self.table.layout.clone(), self.table.runtime.now_millis());
        let masks = self.in_any_order && !section.is_one_run() && can_mask(&layout);
        let finish = move |window: Window| finish(living(&layout, window, now_millis)?);
        let merge = if masks { mask_section } else { merge_section };
        let batches = merge(&self.table, split.bucket, section, request, finish);
        split.pin.hold_for(batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed())
    }
}

/// Without the rows whose lifetime is over.
pub(super) fn living(layout: &Layout, window: Window, now_millis: i64) -> Result<Window> {
    let Some(lifetime) = &layout.lifetime else { return Ok(window) };
    let living = lifetime.living(layout, &window.gather(&lifetime.columns())?, now_millis)?;
    window.keep(&living)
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
