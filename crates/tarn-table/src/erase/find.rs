//! Which stored rows an erasure takes.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_format::{BinaryRow, SchemaId};

use super::RowTest;
use super::history::History;
use crate::definition::{Engine, Function, Layout};
use crate::file::{FileReader, ReadRequest};
use crate::lookup::Bucket;
use crate::merge::{Chunk, Window};
use crate::metadata::BucketId;
use crate::scan::with_row_kind;
use crate::{Result, Table};

pub(super) struct Matcher {
    /// One for each line of the history.
    tests: Vec<Arc<[RowTest]>>,
    /// Whole primary keys.
    keys: BTreeSet<BinaryRow>,
}

impl Matcher {
    /// `keys` are those of an erasure that did not finish.
    pub(super) async fn find(
        history: &History,
        tests: Vec<Arc<[RowTest]>>,
        mut keys: BTreeSet<BinaryRow>,
    ) -> Result<Arc<Self>> {
        let main = &history.lines[0];
        if !main.layout.has_key() {
            return Ok(Arc::new(Self { tests, keys }));
        }
        let mut added: Vec<Arc<[usize]>> = Vec::new();
        for table in &history.lines {
            let first = table.schema_of(SchemaId(0)).await?;
            let is_new = |column: &usize| {
                first.fields.iter().all(|field| field.id != table.schema().fields[*column].id)
            };
            added.push((0..table.layout.width()).filter(is_new).collect());
        }
        let searches: Vec<_> = history
            .files
            .values()
            .flat_map(|file| file.lines.iter().map(move |line| (file, *line)))
            .map(|(file, line)| {
                let (table, test, added) = (&history.lines[line], &tests[line], &added[line]);
                async move {
                    let request = ReadRequest {
                        columns: [table.layout.primary_key(), tested_columns(test)].concat(),
                        chunk_rows: 8192,
                        ..ReadRequest::default()
                    };
                    let (mut reader, mut keys) = (
                        FileReader::open(table, &BucketId::of(&file.entry), &file.entry.file, &request)
                            .await?,
                        Vec::new(),
                    );
                    while let Some(chunk) = reader.next().await? {
                        let (owner, test, added) = (table.clone(), test.clone(), added.clone());
                        keys.extend(
                            table
                                .runtime
                                .compute(move || {
                                    let rows = test_rows(&owner, &test, &chunk, |test| {
                                        &speaks_for_key(&owner.layout, &chunk, test)
                                            & &filled(&chunk, test, &added)
                                    })?;
                                    Ok(keys_of(&owner.layout, &chunk, &rows))
                                })
                                .await?,
                        );
                    }
                    Ok::<_, crate::Error>(keys)
                }
            })
            .collect();
        keys.extend(stream::iter(searches).buffer_unordered(main.runtime.threads()).try_concat().await?);

        // These engines show rows that no one file holds.
        let builds_rows = matches!(main.layout.engine, Engine::PartialUpdate(_) | Engine::Aggregation);
        let mut merged = HashSet::new();
        for version in &history.versions {
            let (table, is_newest) = (&history.lines[version.line], history.is_newest(version));
            let columns = [table.layout.primary_key(), tested_columns(&tests[version.line])].concat();
            let tests_added = columns.iter().any(|column| added[version.line].contains(column));
            if !(builds_rows || is_newest && tests_added) {
                continue;
            }
            let added = if is_newest { Arc::default() } else { added[version.line].clone() };
            if columns.iter().all(|column| table.layout.is_identifying(*column)) {
                continue;
            }
            let vectors = table.vectors(Some(&version.snapshot)).await?;
            for (id, entries) in table.live_files(Some(&version.snapshot), None, |_| true).await? {
                let files: BTreeSet<_> = entries.iter().map(|entry| entry.file.name.clone()).collect();
                if merged.insert((version.line, files)) || is_newest && tests_added {
                    let (owner, test) = (table.clone(), tests[version.line].clone());
                    let (gathered, added) = (columns.clone(), added.clone());
                    let search = move |window: Window| {
                        let chunk = window.without_retractions()?.gather(&gathered)?;
                        Ok(keys_of(
                            &owner.layout,
                            &chunk,
                            &test_rows(&owner, &test, &chunk, |test| filled(&chunk, test, &added))?,
                        ))
                    };
                    keys.extend(
                        Bucket::new(table, &id, &entries, &vectors)
                            .merge(None, columns.clone(), search)?
                            .try_concat()
                            .await?,
                    );
                }
            }
        }
        Ok(Arc::new(Self { tests, keys }))
    }

    pub(super) fn keys(&self) -> &BTreeSet<BinaryRow> {
        &self.keys
    }

    /// The columns that [`Matcher::takes`] needs.
    pub(super) fn columns(&self, layout: &Layout, line: usize) -> Vec<usize> {
        if layout.has_key() { layout.primary_key() } else { tested_columns(&self.tests[line]) }
    }

    /// `table` is the history's line of that number.
    pub(super) fn takes(&self, table: &Table, line: usize, chunk: &Chunk) -> Result<BooleanBuffer> {
        if !table.layout.has_key() {
            return test_rows(table, &self.tests[line], chunk, |_| BooleanBuffer::new_set(chunk.rows));
        }
        let mut encoder = chunk.encoder(&table.layout, &table.layout.primary_key());
        Ok(BooleanBuffer::collect_bool(chunk.rows, |row| self.keys.contains(&encoder.encode(row).to_row())))
    }
}

fn tested_columns(tests: &[RowTest]) -> Vec<usize> {
    tests.iter().flat_map(|test| test.columns.iter().copied()).collect()
}

/// The rows that pass a test, among those that `counts` gives for it.
fn test_rows(
    table: &Table,
    tests: &[RowTest],
    chunk: &Chunk,
    counts: impl Fn(&RowTest) -> BooleanBuffer,
) -> Result<BooleanBuffer> {
    let mut rows: RecordBatch = with_row_kind(table, chunk)?;
    rows.remove_column(0);
    tests.iter().try_fold(BooleanBuffer::new_unset(chunk.rows), |any, test| {
        let counted = counts(test);
        let answers = (test.matches)(&arrow::compute::filter_record_batch(
            &rows,
            &BooleanArray::new(counted.clone(), None),
        )?)?;
        let mut answers = answers.iter();
        Ok(&any | &counted.iter().map(|counts| counts && answers.next() == Some(Some(true))).collect())
    })
}

/// The rows with a value in each tested column among `added`. Every key that is older than such a column
/// has had NULL in it, so only the newest rows may match by that.
fn filled(chunk: &Chunk, test: &RowTest, added: &[usize]) -> BooleanBuffer {
    let tested = test.columns.iter().filter(|column| added.contains(column));
    tested.fold(BooleanBuffer::new_set(chunk.rows), |all, column| &all & &chunk.any_valid(&[*column]))
}

/// A stored row may be only a part of what its key showed. Its NULLs, its placeholders and its share of
/// an aggregate must not match, or `IS NULL` and `total < 10` would take keys that never had such a row.
fn speaks_for_key(layout: &Layout, chunk: &Chunk, test: &RowTest) -> BooleanBuffer {
    let is_part = matches!(layout.engine, Engine::PartialUpdate(_) | Engine::Aggregation);
    test.columns.iter().filter(|column| !layout.is_identifying(**column)).fold(
        BooleanBuffer::new_set(chunk.rows),
        |all, column| {
            let is_value = |row: usize| match &layout.aggregators[*column] {
                Some(aggregator)
                    if matches!(
                        aggregator.function,
                        Function::Sum | Function::Product | Function::Custom(_)
                    ) =>
                {
                    false
                }
                _ if chunk.kind(row).retracts() && !layout.is_nullable(*column) => false,
                _ => {
                    !is_part && !chunk.kind(row).retracts()
                        || chunk.columns[*column].as_ref().is_some_and(|values| values.is_valid(row))
                }
            };
            &all & &BooleanBuffer::collect_bool(chunk.rows, is_value)
        },
    )
}

fn keys_of(layout: &Layout, chunk: &Chunk, rows: &BooleanBuffer) -> Vec<BinaryRow> {
    let mut encoder = chunk.encoder(layout, &layout.primary_key());
    rows.set_indices().map(|row| encoder.encode(row).to_row()).collect()
}
