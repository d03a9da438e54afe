//! Turns events into batches of row changes for one table.

use std::collections::{BTreeSet, HashMap};

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{Field as ArrowField, Schema};
use tarn_table::{Error, Field, Result, RowKind, Table, arrow_field, conform};

use super::Notation;
use super::column::{ColumnBuilder, Conventions, is_dated};
use crate::decode::record::{Record, Spelling, Value};
use crate::decode::{Action, Event, excerpt};
use crate::{Format, ReadOptions};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;

/// What rows are decoded for.
#[derive(Debug, Clone, Default)]
pub(crate) struct Target {
    pub(crate) fields: Vec<Field>,
    pub(crate) primary_key: Vec<String>,
    pub(crate) event_times: Vec<String>,
    pub(crate) ignore_unknown_columns: bool,
    /// The table adds rows up.
    pub(crate) accumulates: bool,
    /// An update has to take its old row back.
    pub(crate) needs_before_images: bool,
    /// A delete that names none of these has only its key, and would leave its amounts in the table.
    pub(crate) subtracted: Vec<String>,
    pub(crate) logs_before_images: bool,
    /// The table stores each change as a row, under its key and its time.
    pub(crate) keeps_versions: bool,
    /// A query's filter may turn an update into a delete.
    pub(crate) is_filtered: bool,
}

impl Target {
    pub(crate) fn of(table: &Table) -> Self {
        let (fields, version) = (table.schema().fields.clone(), table.versioned_by());
        let times = table.event_time_columns().into_iter().map(|column| fields[column].name.as_str());
        let subtracts = subtracts_deletes(table);
        Self {
            event_times: times.chain(version).map(Into::into).collect(),
            primary_key: table
                .schema()
                .primary_keys
                .iter()
                .filter(|column| Some(column.as_str()) != version)
                .cloned()
                .collect(),
            keeps_versions: version.is_some(),
            is_filtered: false,
            ignore_unknown_columns: false,
            accumulates: table.accumulates(),
            needs_before_images: table.accumulates(),
            subtracted: (fields.iter().map(|field| field.name.clone()))
                .filter(|name| subtracts && !table.schema().primary_keys.contains(name))
                .collect(),
            logs_before_images: table.logs_before_images(),
            fields,
        }
    }

    /// The column that a name in the input stands for; `None` if it is to be ignored.
    pub(crate) fn column(&self, name: &str) -> Result<Option<usize>> {
        let names = || self.fields.iter().map(|field| field.name.as_str());
        match names()
            .position(|column| column == name)
            .or_else(|| names().position(|column| tarn_table::same_name(column, name)))
        {
            None if !self.ignore_unknown_columns => {
                let guess = tarn_table::closest(name, names())
                    .map_or(String::new(), |near| format!("did you mean '{near}'? "));
                Err(Error::invalid(format!("the table has no column {}", excerpt(name)))
                    .with_help(format!("{guess}--ignore-unknown-columns loads the other columns")))
            }
            column => Ok(column),
        }
    }
}

pub(crate) fn subtracts_deletes(lake: &Table) -> bool {
    let options = &lake.schema().options;
    // The plain name outranks its older ones.
    let is_outranked = |key: &str| key.ends_with(".ignore-delete") && options.contains_key("ignore-delete");
    let spares = |(key, value): (&String, &String)| {
        (key.ends_with("ignore-delete") && !is_outranked(key) || key.ends_with("remove-record-on-delete"))
            && value.eq_ignore_ascii_case("true")
    };
    lake.accumulates() && !options.iter().any(spares)
}

/// Rows with only the columns that the input named.
pub(crate) struct Batch {
    pub(crate) rows: RecordBatch,
    /// `None` if the input has no notion of changes.
    pub(crate) kinds: Option<Vec<RowKind>>,
    /// Each row's line; in a columnar file, its number.
    pub(crate) places: Vec<u64>,
    /// The row and the column of each value that is null here, because the source left it out as unchanged.
    pub(crate) gaps: Vec<(usize, String)>,
}

impl Batch {
    pub(crate) fn kind(&self, row: usize) -> RowKind {
        self.kinds.as_ref().map_or(RowKind::Insert, |kinds| kinds[row])
    }

    /// Exactly these columns, with NULL for those that it lacks.
    pub(crate) fn as_columns(&self, columns: &[Field]) -> Result<RecordBatch> {
        let schema =
            Schema::new(Vec::from_iter(columns.iter().map(|column| arrow_field(column).with_nullable(true))));
        let array = |column: &Field| match self.rows.column_by_name(&column.name) {
            Some(array) => conform(array, &column.data_type.kind)
                .map_err(|error| error.within(format!("column {}", column.name))),
            None => Ok(new_null_array(arrow_field(column).data_type(), self.places.len())),
        };
        let options = RecordBatchOptions::new().with_row_count(Some(self.places.len()));
        Ok(RecordBatch::try_new_with_options(
            schema.into(),
            columns.iter().map(array).collect::<Result<_>>()?,
            &options,
        )?)
    }

    pub(crate) fn slice(&self, rows: std::ops::Range<usize>) -> Self {
        let gaps = self.gaps.iter().filter(|(row, _)| rows.contains(row));
        Self {
            rows: self.rows.slice(rows.start, rows.len()),
            kinds: self.kinds.as_ref().map(|kinds| kinds[rows.clone()].to_vec()),
            places: self.places[rows.clone()].to_vec(),
            gaps: gaps.map(|(row, column)| (row - rows.start, column.clone())).collect(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Counts {
    pub(crate) inserts: u64,
    pub(crate) updates: u64,
    pub(crate) deletes: u64,
    /// Records that change no row.
    pub(crate) skipped: u64,
    /// Records of source tables that were not asked for.
    pub(crate) unselected: u64,
    /// MySQL's `0000-00-00`, which became NULL.
    pub(crate) zero_dates: u64,
    pub(crate) source_tables: BTreeSet<String>,
}

impl Counts {
    pub(crate) fn add(&mut self, later: Self) {
        self.inserts += later.inserts;
        self.updates += later.updates;
        self.deletes += later.deletes;
        self.skipped += later.skipped;
        self.zero_dates += later.zero_dates;
        self.unselected += later.unselected;
        self.source_tables.extend(later.source_tables);
    }
}

pub(crate) struct Batcher<'a> {
    target: &'a Target,
    options: &'a ReadOptions,
    counts: &'a mut Counts,
    conventions: Conventions,
    builders: Vec<ColumnBuilder>,
    /// The name and column of each cell of the last record; the next usually has the same.
    recent: Vec<(String, Option<usize>)>,
    resolved: HashMap<String, Option<usize>>,
    kinds: Vec<RowKind>,
    lines: Vec<u64>,
    gaps: Vec<(usize, String)>,
    bytes: usize,
}

impl<'a> Batcher<'a> {
    /// `records` is how many are known to come.
    pub(crate) fn new(
        target: &'a Target,
        format: Format,
        options: &'a ReadOptions,
        counts: &'a mut Counts,
        records: usize,
    ) -> Self {
        Self {
            target,
            options,
            counts,
            conventions: Conventions {
                change_stream: format.is_change_stream(),
                epoch_unit: options.epoch_unit,
                ..Conventions::default()
            },
            builders: target
                .fields
                .iter()
                .map(|field| ColumnBuilder::new(&field.data_type.kind, records.min(BATCH_ROWS)))
                .collect(),
            recent: Vec::new(),
            resolved: HashMap::new(),
            kinds: Vec::new(),
            lines: Vec::new(),
            gaps: Vec::new(),
            bytes: 0,
        }
    }

    /// Returns a batch when one is full.
    pub(crate) fn push(&mut self, event: &Event<'_>) -> Result<Option<Batch>> {
        self.add(event)?;
        if self.lines.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES { self.finish() } else { Ok(None) }
    }

    /// After an error, the rows so far are unusable.
    pub(crate) fn add(&mut self, event: &Event<'_>) -> Result<()> {
        let changes_rows = !matches!(event.action, Action::Skip);
        if changes_rows
            && !event.source_table.is_empty()
            && !self.counts.source_tables.contains(event.source_table)
        {
            self.counts.source_tables.insert(event.source_table.into());
        }
        match event.action {
            Action::Skip => self.counts.skipped += 1,
            Action::Malformed(error, _) => return Err(error.clone()),
            _ if !event.is_selected(self.options) => self.counts.unselected += 1,
            Action::Truncate => {
                return Err(Error::unsupported("the source table was truncated, which a load cannot apply")
                    .with_help("load only the messages after this one, into a new table"));
            }
            Action::Insert(row) => {
                self.counts.inserts += 1;
                self.append(event, RowKind::Insert, row)?;
            }
            Action::Update { before, after } => {
                self.counts.updates += 1;
                let is_whole = after.iter().all(|(name, _)| before.find(name).is_some());
                if self.target.needs_before_images && !is_whole {
                    return Err(Error::invalid(
                        "the update does not give the old row, whose amounts the table would then keep",
                    )
                    .with_help("have the source send whole old rows, as with REPLICA IDENTITY FULL"));
                }
                let takes_before =
                    self.target.needs_before_images || self.target.logs_before_images && is_whole;
                if !self.delete_old_key(event, before, after)? && takes_before {
                    self.append(event, RowKind::UpdateBefore, before)?;
                }
                self.append(event, RowKind::UpdateAfter, after)?;
            }
            Action::Delete(row) => {
                self.counts.deletes += 1;
                let times = &self.target.event_times;
                if !times.is_empty() && times.iter().all(|column| row.get(column).is_none()) {
                    return Err(Error::invalid(format!(
                        "the delete has no value for {}, so it would lose to the stored row",
                        times.join(" or ")
                    ))
                    .with_help("have the source send whole old rows, as with REPLICA IDENTITY FULL"));
                }
                // A NULL counts as given, since the row may have held one.
                let values = &self.target.subtracted;
                if !values.is_empty() && values.iter().all(|column| row.find(column).is_none()) {
                    return Err(Error::invalid(
                        "the delete does not give the old row, whose amounts the table would then keep",
                    )
                    .with_help("have the source send whole old rows, as with REPLICA IDENTITY FULL"));
                }
                self.append(event, RowKind::Delete, row)?;
            }
        }
        Ok(())
    }

    /// An update that changes the key also deletes the old one. False if the key stays.
    fn delete_old_key(&mut self, event: &Event<'_>, before: &Record, after: &Record) -> Result<bool> {
        let key = &self.target.primary_key;
        if key.iter().any(|column| before.get(column).is_none())
            || key.iter().all(|column| before.get(column) == after.get(column))
        {
            return Ok(false);
        }
        if !self.target.keeps_versions {
            self.append(event, RowKind::Delete, before)?;
        }
        if self.target.event_times.is_empty() || self.target.needs_before_images {
            return Ok(true);
        }
        // Again at the time of the change, so that a late copy of the old row does not bring it back.
        let mut dated = Record::default();
        for (name, value) in after.iter() {
            let is_key = key.iter().any(|column| tarn_table::same_name(column, name));
            dated.push(name, if is_key { before.find(name).unwrap_or(Value::NULL) } else { value });
        }
        self.append(event, RowKind::Delete, &dated).map(|()| true)
    }

    fn append(&mut self, event: &Event<'_>, kind: RowKind, record: &Record) -> Result<()> {
        let row = self.lines.len();
        for (cell, (name, value)) in record.iter().enumerate() {
            let Some(column) = self.column(cell, name)? else { continue };
            let builder = &mut self.builders[column];
            if builder.len() > row {
                return Err(Error::invalid(format!("column {name} is given twice"))
                    .with_help("rename one; names match without regard to case"));
            }
            builder.pad(row);
            let field = &self.target.fields[column];
            let is_date = || is_dated(&field.data_type.kind);
            if value.spelling == Spelling::Unchanged {
                self.gaps.push((row, field.name.clone()));
                builder.pad(row + 1);
                continue;
            } else if self.conventions.change_stream && is_date() && value.text.starts_with("0000-00-00") {
                self.counts.zero_dates += u64::from(!kind.retracts());
                builder.pad(row + 1);
                continue;
            }
            let notation = match builder.needs_notation(value) {
                true => event.notation(name, self.options),
                false => Notation::default(),
            };
            builder
                .append(value, Conventions { notation, ..self.conventions })
                .map_err(|error| error.within(format!("column {name}")))?;
        }
        self.kinds.push(kind);
        self.lines.push(event.line);
        self.bytes += record.bytes();
        Ok(())
    }

    fn column(&mut self, cell: usize, name: &str) -> Result<Option<usize>> {
        if let Some((_, column)) = self.recent.get(cell).filter(|(recent, _)| recent == name) {
            return Ok(*column);
        }
        let column =
            self.resolved.get(name).map_or_else(|| self.target.column(name), |column| Ok(*column))?;
        if column.is_some() {
            self.resolved.insert(name.into(), column);
        }
        self.recent.resize_with(self.recent.len().max(cell + 1), Default::default);
        self.recent[cell] = (name.into(), column);
        Ok(column)
    }

    /// The rows so far, if there are any.
    pub(crate) fn finish(&mut self) -> Result<Option<Batch>> {
        let rows = self.lines.len();
        if rows == 0 {
            return Ok(None);
        }
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (field, builder) in
            self.target.fields.iter().zip(&mut self.builders).filter(|(_, builder)| builder.len() > 0)
        {
            builder.pad(rows);
            let array = builder.finish()?;
            fields.push(ArrowField::new(&field.name, array.data_type().clone(), true));
            arrays.push(array);
        }
        self.bytes = 0;
        Ok(Some(Batch {
            rows: RecordBatch::try_new_with_options(
                Schema::new(fields).into(),
                arrays,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )?,
            kinds: Some(std::mem::take(&mut self.kinds)).filter(|_| self.conventions.change_stream),
            places: std::mem::take(&mut self.lines),
            gaps: std::mem::take(&mut self.gaps),
        }))
    }
}
