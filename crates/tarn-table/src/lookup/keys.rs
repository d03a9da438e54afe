//! A set of primary keys, to read just their rows from sorted files.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::row::{RowConverter, Rows, SortField};
use tarn_format::{DataFile, Datum};

use crate::Comparison::{Greater, GreaterOrEqual, Less, LessOrEqual};
use crate::definition::Layout;
use crate::merge::{Chunk, key_range};
use crate::{Predicate, Result, datum_at};

/// So few keys are each sought in the page index, and not as one range.
pub(crate) const FEW_KEYS: usize = 32;

/// Keys as files are sorted by them: without the partition columns.
#[derive(Debug)]
pub(crate) struct KeySet {
    layout: Arc<Layout>,
    converter: RowConverter,
    keys: HashSet<Box<[u8]>>,
    /// The least and the greatest.
    range: Option<(Vec<Datum>, Vec<Datum>)>,
    /// Every key, while they are few.
    listed: Vec<Vec<Datum>>,
    sorted: OnceLock<Vec<ArrayRef>>,
}

impl KeySet {
    pub(crate) fn new(layout: &Arc<Layout>) -> Result<Self> {
        let fields =
            layout.key.iter().map(|column| SortField::new(layout.arrow.field(*column).data_type().clone()));
        Ok(Self {
            layout: layout.clone(),
            converter: RowConverter::new(fields.collect())?,
            keys: HashSet::new(),
            range: None,
            listed: Vec::new(),
            sorted: OnceLock::new(),
        })
    }

    pub(crate) fn of<'a>(
        layout: &Arc<Layout>,
        chunks: impl IntoIterator<Item = &'a Chunk>,
    ) -> Result<Arc<Self>> {
        let mut keys = Self::new(layout)?;
        chunks.into_iter().try_for_each(|chunk| keys.add(chunk))?;
        Ok(Arc::new(keys))
    }

    fn convert(&self, chunk: &Chunk) -> Result<Rows> {
        Ok(self.converter.convert_columns(
            &self.layout.key.iter().map(|column| chunk.array(&self.layout, *column)).collect::<Vec<_>>(),
        )?)
    }

    pub(crate) fn add(&mut self, chunk: &Chunk) -> Result<()> {
        let keys = self.convert(chunk)?;
        let values = |row: usize| -> Vec<Datum> {
            self.layout
                .key
                .iter()
                .filter_map(|column| datum_at(chunk.columns[*column].as_ref()?, row))
                .collect()
        };
        let ends = (0..chunk.rows)
            .min_by_key(|row| keys.row(*row))
            .zip((0..chunk.rows).max_by_key(|row| keys.row(*row)));
        if let Some((min, max)) = ends.map(|(min, max)| (values(min), values(max))) {
            self.range = Some(match self.range.take() {
                Some((least, greatest)) => (least.min(min), greatest.max(max)),
                None => (min, max),
            });
        }
        self.keys.reserve(chunk.rows);
        for (row, key) in keys.iter().enumerate() {
            if self.keys.insert(key.data().into()) && self.keys.len() <= FEW_KEYS {
                self.listed.push(values(row));
            }
        }
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    /// The key columns of all keys, in order. No more may be added after this.
    pub(crate) fn sorted(&self) -> Result<&[ArrayRef]> {
        if let Some(sorted) = self.sorted.get() {
            return Ok(sorted);
        }
        let (mut keys, parser) = (Vec::from_iter(&self.keys), self.converter.parser());
        keys.sort_unstable();
        let columns = self.converter.convert_rows(keys.into_iter().map(|key| parser.parse(key)))?;
        Ok(self.sorted.get_or_init(|| columns))
    }

    /// Which rows have one of the keys.
    pub(crate) fn find(&self, chunk: &Chunk) -> Result<BooleanBuffer> {
        Ok(self.convert(chunk)?.iter().map(|key| self.keys.contains(key.data())).collect())
    }

    /// A filter on all key columns that every key passes.
    pub(crate) fn bounds(&self) -> Predicate {
        let columns = &self.layout.key;
        match &self.range {
            Some(_) if self.len() <= FEW_KEYS => Predicate::Or(
                self.listed
                    .iter()
                    .map(|key| Predicate::row_is(columns, key.iter().cloned().map(Some).collect()))
                    .collect(),
            ),
            Some((min, max)) => Predicate::And(vec![
                Predicate::tuple(columns, min, Greater, GreaterOrEqual),
                Predicate::tuple(columns, max, Less, LessOrEqual),
            ]),
            None => Predicate::Or(Vec::new()),
        }
    }

    pub(crate) fn may_be_in(&self, file: &DataFile) -> Result<bool> {
        let (first, last) = key_range(&self.layout, file)?;
        Ok(self
            .range
            .as_ref()
            .is_some_and(|(min, max)| first.iter().flatten().le(max) && last.iter().flatten().ge(min)))
    }
}
