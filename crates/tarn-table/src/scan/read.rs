//! From a split to Arrow batches: merge, drop deleted and unwanted rows, then gather the rest.

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};

use super::{Predicate, Scan, Split};
use crate::file::ReadRequest;
use crate::merge::{Window, merge_section};
use crate::{Error, ErrorKind, Result};

impl Scan {
    pub(super) fn read_split(&self, split: Split) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let layout = &self.table.layout;
        let schema = self.schema()?;
        let on_key = self.filter.as_ref().and_then(|filter| filter.only_on(&layout.key));
        let mut request =
            ReadRequest { columns: self.columns(), deletions: split.deletions, ..ReadRequest::default() };
        if request.deletions.is_none() {
            request.key_filter = Predicate::all(on_key.into_iter().chain(split.key_range));
            request.value_filter = self.filter.clone().filter(|_| split.section.is_one_run());
        }
        let scan = self.clone();
        let batches = merge_section(&self.table, split.bucket, split.section, request, move |window| {
            scan.finish(window, &schema)
        });
        Ok(batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed())
    }

    fn finish(&self, window: Window, schema: &SchemaRef) -> Result<RecordBatch> {
        let layout = &self.table.layout;
        let mut window = window.without_retractions()?;
        if let Some(filter) = &self.filter {
            let tested = window.gather(&filter.columns())?;
            window = window.keep(&filter.evaluate(layout, tested.rows, &tested.columns)?)?;
        }
        let chunk = window.gather(&self.projection)?;
        let columns = self.projection.iter().map(|column| chunk.array(layout, *column)).collect();
        RecordBatch::try_new_with_options(
            schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(chunk.rows)),
        )
        .map_err(|cause| {
            Error::new(
                ErrorKind::Corrupt,
                format!("the rows of {} break its schema: {cause}", self.table.name()),
            )
        })
    }
}
