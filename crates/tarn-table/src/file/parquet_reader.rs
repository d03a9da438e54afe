//! Reads a Parquet data file a row group at a time.
//!
//! Statistics skip row groups, and columns that are all null. A key filter is applied to the key
//! columns first, so that only the pages of wanted rows are fetched for the others. Wide row groups
//! are decoded in lanes of columns, one for each core.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanArray;
use futures::future::try_join_all;
use object_store::path::Path;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use rayon::prelude::*;
use tarn_format::{DataFile, DeletionVector, TableSchema};

use super::footer::Footer;
use super::reader::{Mapping, ReadRequest, Slot, decode_guarded};
use super::stats::chunk_bounds;
use crate::merge::Chunk;
use crate::scan::{Bounds, compares_alike};
use crate::{Error, Predicate, Result, Table};

/// Fewer values than this in a row group are not worth a lane of their own.
const MIN_LANE_VALUES: usize = 1 << 18;

pub(super) struct ParquetReader {
    table: Table,
    footer: Arc<Footer>,
    mapping: Arc<Mapping>,
    request: ReadRequest,
    deleted: Option<Arc<DeletionVector>>,
    /// The first leaf column of each top-level column.
    first_leaves: Vec<usize>,
    unread_groups: Range<usize>,
    /// The open row group's decoders, and how many rows they have left.
    lanes: Vec<Lane>,
    rows_left: usize,
}

struct Lane {
    slots: Vec<Slot>,
    reader: ParquetRecordBatchReader,
}

impl ParquetReader {
    pub(super) async fn open(
        table: &Table,
        path: Path,
        file: &DataFile,
        written_with: &TableSchema,
        request: &ReadRequest,
        deleted: Option<Arc<DeletionVector>>,
    ) -> Result<Self> {
        let footer = Footer::load(table, path, file.size).await?;
        let (metadata, schema) = (footer.metadata.metadata(), footer.metadata.parquet_schema());
        let rows = metadata
            .row_groups()
            .iter()
            .try_fold(0u64, |rows, group| rows.checked_add(group.num_rows().try_into().ok()?));
        if rows != Some(file.row_count) {
            return Err(Error::corrupt(
                format!("/{}", footer.path),
                format!("it does not hold the {} rows that its manifest gives", file.row_count),
            ));
        }
        let names: Vec<&str> = schema.root_schema().get_fields().iter().map(|field| field.name()).collect();
        let mut first_leaves = vec![0; names.len()];
        for leaf in (0..schema.num_columns()).rev() {
            first_leaves[schema.get_column_root_idx(leaf)] = leaf;
        }
        Ok(Self {
            table: table.clone(),
            mapping: Arc::new(Mapping::new(&table.layout, written_with, file, request, &names)?),
            request: request.clone(),
            deleted,
            first_leaves,
            unread_groups: 0..metadata.num_row_groups(),
            lanes: Vec::new(),
            rows_left: 0,
            footer,
        })
    }

    /// Continues from the row group that starts nearest to `row`.
    pub(super) fn seek_row_group(&mut self, row: u64) {
        let sizes = self.footer.metadata.metadata().row_groups().iter().map(|group| group.num_rows() as u64);
        let starts = sizes.scan(0, |next, rows| Some(std::mem::replace(next, *next + rows)));
        self.unread_groups.start =
            starts.enumerate().min_by_key(|(_, start)| start.abs_diff(row)).map_or(0, |(group, _)| group);
        self.rows_left = 0;
    }

    pub(super) fn skip_to(&mut self, filter: &Predicate) -> u64 {
        let may_match = |group: &usize| filter.may_match(&|column| self.view(*group).bounds(column));
        let (first, last) =
            (self.unread_groups.clone().find(may_match), self.unread_groups.clone().rfind(may_match));
        self.unread_groups = first.zip(last).map_or(0..0, |(first, last)| first..last + 1);
        self.view(self.unread_groups.start).first_row()
    }

    pub(super) async fn next(&mut self) -> Result<Option<Chunk>> {
        while self.rows_left == 0 {
            let Some(group) = self.unread_groups.next() else { return Ok(None) };
            (self.lanes, self.rows_left) = Self::open_group(self.view(group)).await?;
        }
        let rows = self.rows_left.min(self.request.chunk_rows);
        self.rows_left -= rows;
        let (mapping, mut lanes) = (self.mapping.clone(), std::mem::take(&mut self.lanes));
        let decoded = decode_guarded(&self.table, &self.footer.path, move || {
            Ok((decode(&mapping, &mut lanes, rows)?, lanes))
        });
        let chunk;
        (chunk, self.lanes) = decoded.await?;
        Ok(Some(chunk))
    }

    fn view(&self, index: usize) -> RowGroup<'_> {
        RowGroup {
            table: &self.table,
            footer: &self.footer,
            mapping: &self.mapping,
            request: &self.request,
            deleted: self.deleted.as_ref(),
            first_leaves: &self.first_leaves,
            index,
        }
    }

    async fn open_group(group: RowGroup<'_>) -> Result<(Vec<Lane>, usize)> {
        let filters = [&group.request.key_filter, &group.request.value_filter];
        if group.rows() == 0
            || !filters.into_iter().flatten().all(|filter| filter.may_match(&|column| group.bounds(column)))
        {
            return Ok((Vec::new(), 0));
        }
        let selection = group.select().await?;
        let rows = selection.as_ref().map_or(group.rows(), RowSelection::row_count);
        if rows == 0 {
            return Ok((Vec::new(), 0));
        }
        let slots: Vec<_> =
            group.mapping.slots.iter().filter(|slot| !group.stored_bounds(slot).all_null()).collect();
        let lanes = (slots.len() * group.rows() / MIN_LANE_VALUES).clamp(1, group.table.runtime.threads());
        let lanes = slots
            .chunks(slots.len().div_ceil(lanes).max(1))
            .map(|slots| group.lane(slots, selection.clone(), group.request.chunk_rows));
        Ok((try_join_all(lanes).await?, rows))
    }
}

/// What opening one row group needs; unlike the reader, it can be shared between threads.
struct RowGroup<'a> {
    table: &'a Table,
    footer: &'a Footer,
    mapping: &'a Arc<Mapping>,
    request: &'a ReadRequest,
    deleted: Option<&'a Arc<DeletionVector>>,
    first_leaves: &'a [usize],
    index: usize,
}

impl RowGroup<'_> {
    fn rows(&self) -> usize {
        self.footer.metadata.metadata().row_group(self.index).num_rows() as usize
    }

    fn first_row(&self) -> u64 {
        self.footer.metadata.metadata().row_groups()[..self.index]
            .iter()
            .map(|group| group.num_rows() as u64)
            .sum()
    }

    fn stored_bounds(&self, (root, slot): &(usize, Slot)) -> Bounds {
        match slot {
            Slot::Column(_, stored) if !stored.is_nested() => chunk_bounds(
                self.footer.metadata.metadata().row_group(self.index).column(self.first_leaves[*root]),
                stored,
            ),
            _ => Bounds::default(),
        }
    }

    fn bounds(&self, column: usize) -> Bounds {
        let present = self.mapping.layout.kind(column);
        let comparable = |(_, slot): &&(usize, Slot)| matches!(slot, Slot::Column(mapped, stored) if *mapped == column && compares_alike(stored, present));
        self.mapping.slots.iter().find(comparable).map(|slot| self.stored_bounds(slot)).unwrap_or_default()
    }

    /// The rows whose keys match and that are not deleted; `None` if that is all of them.
    async fn select(&self) -> Result<Option<RowSelection>> {
        if self.request.key_filter.is_none() && self.deleted.is_none() {
            return Ok(None);
        }
        let columns = self.request.key_filter.as_ref().map(Predicate::columns).unwrap_or_default();
        let (rows, start) = (self.rows(), self.first_row());
        let slots: Vec<_> = self
            .mapping
            .slots
            .iter()
            .filter(|(_, slot)| matches!(slot, Slot::Column(column, _) if columns.contains(column)))
            .collect();
        let mut lanes =
            if slots.is_empty() { Vec::new() } else { vec![self.lane(&slots, None, rows).await?] };
        let (mapping, request, deleted) = (self.mapping.clone(), self.request.clone(), self.deleted.cloned());
        decode_guarded(self.table, &self.footer.path, move || {
            let wanted = request.wanted(
                &mapping.layout,
                &decode(&mapping, &mut lanes, rows)?,
                deleted.as_deref(),
                start,
            )?;
            Ok((wanted.count_set_bits() < rows)
                .then(|| RowSelection::from_filters(&[BooleanArray::new(wanted, None)])))
        })
        .await
    }

    async fn lane(
        &self,
        slots: &[&(usize, Slot)],
        selection: Option<RowSelection>,
        chunk_rows: usize,
    ) -> Result<Lane> {
        let metadata = &self.footer.metadata;
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(metadata.clone())
            .with_row_groups(vec![self.index])
            .with_projection(ProjectionMask::roots(
                metadata.parquet_schema(),
                slots.iter().map(|(root, _)| *root),
            ))
            .with_batch_size(chunk_rows);
        if let Some(selection) = selection {
            builder = builder.with_row_selection(selection);
        }
        let mut decoder = builder.build()?;
        loop {
            match decoder.try_next_reader()? {
                DecodeResult::NeedsData(ranges) => {
                    let bytes = self.footer.fetch(self.table, &ranges).await?;
                    decoder.push_ranges(ranges, bytes)?;
                }
                DecodeResult::Data(reader) => {
                    return Ok(Lane { slots: slots.iter().map(|(_, slot)| slot.clone()).collect(), reader });
                }
                DecodeResult::Finished => return Err(Error::invalid("a row group has no data")),
            }
        }
    }
}

fn decode(mapping: &Mapping, lanes: &mut [Lane], rows: usize) -> Result<Chunk> {
    let next = |lane: &mut Lane| {
        Ok(lane.reader.next().ok_or_else(|| Error::invalid("a row group ends early"))??)
    };
    let batches: Vec<_> = lanes.par_iter_mut().map(next).collect::<Result<_>>()?;
    mapping.chunk(
        rows,
        lanes.iter().zip(&batches).flat_map(|(lane, batch)| lane.slots.iter().zip(batch.columns())),
    )
}
