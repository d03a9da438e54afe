//! Fills in the large values that PostgreSQL leaves out of an update which did not change them.
//!
//! The value is in the key's last row: among those written since the last commit, or else in the table.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::interleave;
use tarn_table::{Comparison, Datum, Error, Predicate, Result, Table, arrow_type, conform, datum_at};

use crate::decode::rows::Batch;

type Key = Vec<Datum>;

pub(crate) fn unknown_value(column: &str) -> Error {
    Error::invalid(format!("column {column}: the source left out a value that did not change"))
        .with_help("set REPLICA IDENTITY FULL on the source table")
}

pub(crate) struct Filler {
    table: Table,
    /// Of `written`.
    max_bytes: usize,
    bytes: usize,
    written: Vec<Batch>,
    /// Each key's last row in the first `indexed` batches. Most streams never need it.
    index: BTreeMap<Key, (usize, usize)>,
    indexed: usize,
    /// Rows have been forgotten, so the table may be out of date.
    pub(super) has_overflowed: bool,
}

impl Filler {
    pub(crate) fn new(table: &Table, max_bytes: usize) -> Self {
        let (written, index) = Default::default();
        Self { table: table.clone(), max_bytes, bytes: 0, written, index, indexed: 0, has_overflowed: false }
    }

    pub(crate) fn is_half_full(&self) -> bool {
        self.bytes > self.max_bytes / 2
    }

    /// Call it for each batch that the writer has taken.
    pub(crate) fn remember(&mut self, batch: Batch) {
        self.bytes += batch.rows.get_array_memory_size();
        self.written.push(batch);
        if self.bytes > self.max_bytes {
            *self = Self { has_overflowed: true, ..Self::new(&self.table, self.max_bytes) };
        }
    }

    /// The table's rows are about to be replaced.
    pub(crate) fn distrust_table(&mut self) {
        self.has_overflowed = true;
    }

    /// `None` for a row that lacks a part of its key.
    fn keys(&self, batch: &Batch) -> Result<Vec<Option<Key>>> {
        let columns = self.table.schema().primary_keys.iter().map(|name| self.column(&batch.rows, name));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        Ok((0..batch.places.len())
            .map(|row| columns.iter().map(|column| datum_at(column, row)).collect())
            .collect())
    }

    fn column(&self, rows: &RecordBatch, name: &str) -> Result<ArrayRef> {
        let kind = &self.table.schema().fields[self.table.column(name)?].data_type.kind;
        rows.column_by_name(name).map_or_else(
            || Ok(new_null_array(&arrow_type(kind), rows.num_rows())),
            |found| conform(found, kind),
        )
    }

    /// The inner error is for a value that cannot be found.
    pub(crate) async fn fill(&mut self, batch: &mut Batch) -> Result<Result<()>> {
        if batch.gaps.is_empty() {
            return Ok(Ok(()));
        }
        for position in std::mem::replace(&mut self.indexed, self.written.len())..self.written.len() {
            let earlier = &self.written[position];
            let keys =
                self.keys(earlier)?.into_iter().enumerate().filter(|(row, _)| !earlier.kind(*row).retracts());
            self.index.extend(keys.filter_map(|(row, key)| Some((key?, (position, row)))));
        }
        let (keys, mut by_column) = (self.keys(batch)?, BTreeMap::<String, Vec<usize>>::new());
        std::mem::take(&mut batch.gaps)
            .into_iter()
            .for_each(|(row, name)| by_column.entry(name).or_default().push(row));
        for (name, gaps) in by_column {
            let mut arrays = vec![self.column(&batch.rows, &name)?];
            let (mut picks, mut seen) = (Vec::new(), BTreeMap::<&Key, (usize, usize)>::new());
            for (row, key) in keys.iter().enumerate() {
                let is_gap = gaps.binary_search(&row).is_ok() && !batch.kind(row).retracts();
                let mut pick = (!is_gap).then_some((0, row));
                // An update that changes the key comes after a delete of the old one.
                let old = row
                    .checked_sub(1)
                    .filter(|old| batch.places[*old] == batch.places[row] && batch.kind(*old).retracts());
                for key in [old.and_then(|old| keys[old].as_ref()), key.as_ref()].into_iter().flatten() {
                    pick = pick.or_else(|| seen.get(key).copied());
                    if pick.is_none()
                        && let Some(value) = self.earlier(key, &name).await?
                    {
                        pick = Some((arrays.len(), 0));
                        arrays.push(value);
                    }
                }
                let Some(pick) = pick else { return Ok(Err(unknown_value(&name).at_row(row))) };
                seen.extend(key.as_ref().filter(|_| !batch.kind(row).retracts()).map(|key| (key, pick)));
                picks.push(pick);
            }
            let filled = interleave(&Vec::from_iter(arrays.iter().map(|array| array as &dyn Array)), &picks)?;
            let schema = batch.rows.schema();
            let columns = schema.fields().iter().zip(batch.rows.columns());
            batch.rows = RecordBatch::try_from_iter(columns.map(|(field, array)| {
                (field.name(), if *field.name() == name { &filled } else { array }.clone())
            }))?;
        }
        Ok(Ok(()))
    }

    /// As an array of one value.
    async fn earlier(&self, key: &Key, name: &str) -> Result<Option<ArrayRef>> {
        let names = &self.table.schema().primary_keys;
        if names.is_empty() {
            return Ok(None);
        } else if let Some((batch, row)) = self.index.get(key) {
            return self.column(&self.written[*batch].rows.slice(*row, 1), name).map(Some);
        } else if self.has_overflowed {
            return Ok(None);
        }
        let is = |(name, value): (&String, &Datum)| {
            Ok(Predicate::Compare(self.table.column(name)?, Comparison::Equal, value.clone()))
        };
        let filter = Predicate::And(names.iter().zip(key).map(is).collect::<Result<_>>()?);
        let found =
            self.table.scan().filter(filter).project(vec![self.table.column(name)?]).look_up().await?;
        found.iter().find(|rows| rows.num_rows() > 0).map(|rows| self.column(rows, name)).transpose()
    }
}
