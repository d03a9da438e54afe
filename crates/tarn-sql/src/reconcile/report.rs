//! The differences that a comparison has found: all are counted, and the first are listed.

use std::collections::BTreeMap;

use datafusion::arrow::array::{RecordBatch, StructArray, make_comparator};
use datafusion::arrow::compute::SortOptions;
use tarn_table::{Error, Result};

use super::Layout;
use crate::command::text_column;
use crate::{cell_text, json_texts};

const KINDS: [&str; 4] = ["missing", "extra", "differing", "repeated"];
const COLUMNS: [&str; 5] = ["difference", "key", "column", "table_value", "other_value"];

type Row<'a> = (&'a RecordBatch, usize);

/// One row as JSON.
pub(crate) fn as_object(rows: &RecordBatch, row: usize) -> Result<String> {
    if rows.num_columns() == 0 {
        return Ok("{}".into());
    }
    Ok(json_texts(&StructArray::from(rows.slice(row, 1)))?.remove(0).unwrap_or_default())
}

pub(crate) struct Report {
    title: String,
    /// Of rows, by [`KINDS`].
    counts: [u64; 4],
    by_column: BTreeMap<String, u64>,
    lines: Vec<[Option<String>; 5]>,
    limit: usize,
    is_cut: bool,
    /// What a repair did.
    pub(super) outcome: Option<String>,
}

impl Report {
    pub(super) fn new(title: String, limit: usize) -> Self {
        Self {
            title,
            counts: [0; 4],
            by_column: BTreeMap::new(),
            lines: Vec::new(),
            limit,
            is_cut: false,
            outcome: None,
        }
    }

    fn list(
        &mut self,
        kind: usize,
        layout: &Layout,
        (rows, row): Row<'_>,
        rest: impl FnOnce() -> Result<[Option<String>; 3]>,
    ) -> Result<()> {
        self.is_cut |= self.lines.len() >= self.limit;
        if !self.is_cut {
            let pair = |column| {
                Ok(format!(
                    "{}={}",
                    rows.schema_ref().field(column).name(),
                    cell_text(rows.column(column), row)?.unwrap_or("NULL".into())
                ))
            };
            let key = (0..layout.keys).map(pair).collect::<Result<Vec<_>>>()?.join(",");
            let [column, own, other] = rest()?;
            self.lines.push([
                Some(KINDS[kind].into()),
                Some(key).filter(|key| !key.is_empty()),
                column,
                own,
                other,
            ]);
        }
        Ok(())
    }

    /// A row that only the table has, or only the other side.
    pub(super) fn alone(&mut self, layout: &Layout, (rows, row): Row<'_>, is_extra: bool) -> Result<()> {
        self.counts[usize::from(is_extra)] += 1;
        self.list(is_extra.into(), layout, (rows, row), || {
            let values =
                Some(as_object(&rows.project(&Vec::from_iter(layout.keys..layout.compared.len()))?, row)?);
            Ok(if is_extra { [None, values, None] } else { [None, None, values] })
        })
    }

    pub(super) fn differing(
        &mut self,
        layout: &Layout,
        (own, old): Row<'_>,
        (other, new): Row<'_>,
    ) -> Result<()> {
        self.counts[2] += 1;
        for column in layout.keys..layout.compared.len() {
            let (name, values) =
                (own.schema_ref().field(column).name(), (own.column(column), other.column(column)));
            if make_comparator(values.0, values.1, SortOptions::default())?(old, new).is_ne() {
                *self.by_column.entry(name.clone()).or_default() += 1;
                self.list(2, layout, (own, old), || {
                    Ok([Some(name.clone()), cell_text(values.0, old)?, cell_text(values.1, new)?])
                })?;
            }
        }
        Ok(())
    }

    /// A key that a side has several rows for.
    pub(super) fn repeated(&mut self, layout: &Layout, example: Row<'_>, counts: [usize; 2]) -> Result<()> {
        self.counts[3] += 1;
        let [own, other] = counts.map(|count| Some(crate::command::count_rows(count as u64)));
        self.list(3, layout, example, || Ok([None, own, other]))
    }

    pub(super) fn check_repairable(&self) -> Result<()> {
        match self.summary().filter(|_| self.counts[3] > 0) {
            Some(summary) => {
                Err(Error::invalid(format!("{summary}; a repeated key cannot be repaired, so nothing was"))
                    .with_help("give a key that tells the rows apart"))
            }
            None => Ok(()),
        }
    }

    /// `None` if the two are equal.
    pub(crate) fn summary(&self) -> Option<String> {
        let by_column =
            Vec::from_iter(self.by_column.iter().map(|(column, count)| format!("{column}: {count}")))
                .join(", ");
        let part = |(kind, count): (&&str, &u64)| {
            if *kind == "differing" {
                format!("{count} {kind} ({by_column})")
            } else {
                format!("{count} {kind}")
            }
        };
        let parts = Vec::from_iter(KINDS.iter().zip(&self.counts).filter(|(_, count)| **count > 0).map(part));
        let remarks = self
            .is_cut
            .then(|| format!("the first {} are listed", self.limit))
            .into_iter()
            .chain(self.outcome.clone());
        (!parts.is_empty()).then(|| {
            remarks.fold(format!("{}: {}", self.title, parts.join(", ")), |text, remark| {
                format!("{text}; {remark}")
            })
        })
    }

    pub(crate) fn rows(&self) -> Result<RecordBatch> {
        let columns = COLUMNS
            .iter()
            .enumerate()
            .map(|(position, name)| (name, text_column(&self.lines, |line| line[position].as_ref()), true));
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}
