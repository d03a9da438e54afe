//! Which merged rows have run out: by their time to live, or by a registered filter.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;
use tarn_format::{DataFile, TableSchema, TypeKind};

use super::options::Stored;
use super::{Layout, find_column};
use crate::merge::Chunk;
use crate::runtime::Extensions;
use crate::scan::file_bounds;
use crate::values::{datum_at, epoch_millis};
use crate::{Error, Result, RowFilter};

#[derive(Debug)]
pub(crate) struct Lifetime {
    /// The column that dates a row, and how many milliseconds it lives.
    time_to_live: Option<(usize, i64)>,
    filter: Option<(Arc<dyn RowFilter>, Vec<usize>)>,
}

impl Lifetime {
    /// `None` if rows live for ever.
    pub(super) fn parse(schema: &TableSchema, extensions: &Extensions) -> Result<Option<Self>> {
        let stored = Stored(&schema.options);
        let time_to_live = stored.duration("record-level.expire-time")?.map(|millis| {
            let name = stored.text("record-level.time-field").ok_or_else(|| {
                Error::invalid("'record-level.expire-time' needs 'record-level.time-field'")
                    .with_help("name the column that dates a row")
            })?;
            let column = find_column(schema, name)
                .map_err(|error| error.within("option 'record-level.time-field'"))?;
            match &schema.fields[column].data_type.kind {
                TypeKind::Int | TypeKind::BigInt | TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) => {
                    Ok((column, millis))
                }
                other => {
                    Err(Error::invalid(format!("'record-level.time-field' names the {other} column {name}"))
                        .with_help("name a TIMESTAMP, an INT of seconds or a BIGINT of milliseconds"))
                }
            }
        });
        let filter = stored.text("tarn.row-filter").map(|name| {
            let filter = extensions.row_filters.get(name).ok_or_else(|| {
                Error::unsupported(format!("this build of Tarn has no row filter '{name}'"))
                    .with_help("use the binary that registers it")
            })?;
            let columns =
                filter.columns().iter().map(|column| find_column(schema, column)).collect::<Result<_>>();
            Ok::<_, Error>((
                filter.clone(),
                columns.map_err(|error| error.within(format!("the row filter '{name}'")))?,
            ))
        });
        let (time_to_live, filter) = (time_to_live.transpose()?, filter.transpose()?);
        Ok((time_to_live.is_some() || filter.is_some()).then_some(Self { time_to_live, filter }))
    }

    /// The time to live. A filter has none.
    pub(crate) fn millis(&self) -> i64 {
        self.time_to_live.map_or(i64::MAX, |(_, millis)| millis)
    }

    pub(crate) fn columns(&self) -> Vec<usize> {
        let filtered = self.filter.iter().flat_map(|(_, columns)| columns.iter().copied());
        self.time_to_live.map(|(column, _)| column).into_iter().chain(filtered).collect()
    }

    /// The rows that have not run out. A NULL time never does.
    pub(crate) fn living(&self, layout: &Layout, chunk: &Chunk, now_millis: i64) -> Result<BooleanBuffer> {
        let mut living = BooleanBuffer::new_set(chunk.rows);
        if let Some((column, millis)) = self.time_to_live
            && let Some(times) = &chunk.columns[column]
        {
            let now_millis = layout.now_in(column, now_millis);
            let time = |row| epoch_millis(&datum_at(times, row)?, layout.kind(column));
            living = BooleanBuffer::collect_bool(chunk.rows, |row| {
                time(row).is_none_or(|time| time.saturating_add(millis) >= now_millis)
            });
        }
        if let Some((filter, columns)) = self.filter.as_ref().filter(|_| chunk.rows > 0) {
            let fields: Vec<_> = columns
                .iter()
                .map(|column| layout.arrow.field(*column).clone().with_nullable(true))
                .collect();
            let arrays = columns.iter().map(|column| chunk.array(layout, *column)).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(chunk.rows));
            let kept = filter.keeps(&RecordBatch::try_new_with_options(
                Arc::new(Schema::new(fields)),
                arrays,
                &options,
            )?)?;
            if kept.len() != chunk.rows {
                return Err(Error::invalid(format!(
                    "the row filter gave {} answers for {} rows",
                    kept.len(),
                    chunk.rows
                )));
            }
            living = &living
                & &BooleanBuffer::collect_bool(chunk.rows, |row| kept.is_null(row) || kept.value(row));
        }
        Ok(living)
    }

    /// False only if the file's statistics show that none of its rows has run out.
    pub(crate) fn may_end_in(
        &self,
        layout: &Layout,
        written_with: &TableSchema,
        file: &DataFile,
        now_millis: i64,
    ) -> bool {
        self.filter.is_some()
            || self.time_to_live.is_some_and(|(column, millis)| {
                let bounds = file_bounds(layout, written_with, file, column);
                let now_millis = layout.now_in(column, now_millis);
                let time = |bound: &Option<_>| epoch_millis(bound.as_ref()?, layout.kind(column));
                // A BIGINT's unit follows its size, so its least value is its earliest only if both ends have one unit.
                let unit = |bound: &Option<_>| {
                    if let Some(crate::Datum::Int(count)) = bound {
                        Some(crate::values::epoch_unit(*count))
                    } else {
                        None
                    }
                };
                !bounds.all_null()
                    && (unit(&bounds.min) != unit(&bounds.max)
                        || time(&bounds.min).is_none_or(|time| time.saturating_add(millis) < now_millis))
            })
    }
}
