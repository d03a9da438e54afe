//! A schema with its keys, ordering and options resolved to column positions.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use tarn_format::{BinaryRow, Datum, TableSchema, TypeKind};

use super::aggregators::{Aggregator, Function};
use super::lifetime::Lifetime;
use super::mode::Mode;
use super::options::{Options, StatsMode, Stored, split_list};
use super::skipping::Skipping;
use super::{find_column, find_columns, known_options, support};
use crate::runtime::Extensions;
use crate::values::{arrow_field, wall_clock};
use crate::{Error, Result, RowKind};

/// Where keys move between partitions, Java Paimon cannot open a table with `sequence.field`, so that
/// is stored under this name. Only the writer heeds it, by dropping the rows that lose.
pub(super) const MOVING_SEQUENCE: &str = "tarn.sequence.field";

#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) schema: TableSchema,
    pub(crate) arrow: SchemaRef,
    pub(crate) options: Options,
    pub(crate) partition: Vec<usize>,
    /// The primary key without partition columns: what files are sorted by. Empty in an append table.
    pub(crate) key: Vec<usize>,
    pub(crate) bucket_key: Vec<usize>,
    pub(crate) engine: Engine,
    /// `sequence.field`: orders a key's rows before arrival does.
    pub(crate) sequence: Vec<usize>,
    pub(crate) sequence_descending: bool,
    /// By table position. In a partial update, only grouped columns have one.
    pub(crate) aggregators: Vec<Option<Aggregator>>,
    /// `remove-record-on-delete`: a `-D` forgets all that its key held.
    pub(crate) removes_on_delete: bool,
    /// The primary key lacks a partition column, so a key has to be looked for in every partition.
    pub(crate) moves_keys: bool,
    pub(crate) mode: Mode,
    pub(crate) lifetime: Option<Lifetime>,
    pub(crate) row_kind: Option<usize>,
    pub(crate) stats_modes: Vec<StatsMode>,
    pub(crate) skipping: Skipping,
}

/// How the rows of one key become one row.
#[derive(Debug)]
pub(crate) enum Engine {
    Deduplicate,
    PartialUpdate(Vec<SequenceGroup>),
    Aggregation,
    FirstRow,
}

/// Columns that one stream fills, ordered by that stream's own event time.
#[derive(Debug)]
pub(crate) struct SequenceGroup {
    pub(crate) order: Vec<usize>,
    pub(crate) values: Vec<usize>,
    /// `remove-record-on-sequence-group` names it: its delete removes the whole row.
    pub(crate) removes_row: bool,
}

impl Layout {
    /// Refuses a table whose rows we could misread.
    pub(crate) fn new(schema: TableSchema, extensions: &Extensions) -> Result<Self> {
        let stored = Stored(&schema.options);
        support::check_readable(stored)?;
        let listed = |key: &str| {
            find_columns(
                &schema,
                &format!("option '{key}'"),
                split_list(stored.text(key).unwrap_or_default()),
            )
        };
        let partition =
            find_columns(&schema, "the partition key", schema.partition_keys.iter().map(String::as_str))?;
        let mut key =
            find_columns(&schema, "the primary key", schema.primary_keys.iter().map(String::as_str))?;
        key.retain(|column| !partition.contains(column));
        if key.is_empty() && !schema.primary_keys.is_empty() {
            return Err(Error::invalid("the primary key has only partition columns")
                .with_help("add the column that tells a partition's rows apart"));
        }
        let engine = match stored
            .choice("merge-engine", &["deduplicate", "partial-update", "aggregation", "first-row"])?
        {
            None | Some("deduplicate") => Engine::Deduplicate,
            Some("partial-update") => Engine::PartialUpdate(sequence_groups(&schema)?),
            Some("aggregation") => Engine::Aggregation,
            Some(_) => Engine::FirstRow,
        };
        let removes_on_delete = match engine {
            Engine::PartialUpdate(_) => stored.flag("partial-update.remove-record-on-delete")?,
            Engine::Aggregation => stored.flag("aggregation.remove-record-on-delete")?,
            _ => None,
        };
        let mode = Mode::parse(stored, !key.is_empty(), matches!(engine, Engine::FirstRow))?;
        let mut layout = Self {
            aggregators: Vec::new(),
            skipping: Skipping::parse(&schema),
            removes_on_delete: removes_on_delete == Some(true),
            moves_keys: !key.is_empty()
                && schema.partition_keys.iter().any(|column| !schema.primary_keys.contains(column)),
            lifetime: Lifetime::parse(&schema, extensions)?,
            arrow: Arc::new(Schema::new(schema.fields.iter().map(arrow_field).collect::<Vec<_>>())),
            options: Options::parse(stored, !key.is_empty(), mode.looks_up)?,
            mode,
            bucket_key: Some(listed("bucket-key")?)
                .filter(|columns| !columns.is_empty())
                .unwrap_or_else(|| key.clone()),
            partition,
            key,
            engine,
            sequence: [listed("sequence.field")?, listed(MOVING_SEQUENCE)?].concat(),
            sequence_descending: stored.choice("sequence.field.sort-order", &["ascending", "descending"])?
                == Some("descending"),
            row_kind: listed("rowkind.field")?.first().copied(),
            stats_modes: schema
                .fields
                .iter()
                .map(|field| stored.stats_mode(&field.name))
                .collect::<Result<_>>()?,
            schema,
        };
        layout.aggregators =
            (0..layout.width()).map(|column| layout.aggregator(column, extensions)).collect::<Result<_>>()?;
        let compared = [&layout.partition, &layout.key, &layout.bucket_key].into_iter().flatten().copied();
        if let Some(column) =
            compared.chain(layout.time_columns()).find(|column| layout.kind(*column).is_nested())
        {
            return Err(Error::invalid(format!(
                "{} is {}, which cannot be a key or an event time",
                layout.name(column),
                layout.kind(column)
            ))
            .with_help("use a column of a scalar type"));
        }
        Ok(layout)
    }

    fn aggregator(&self, column: usize, extensions: &Extensions) -> Result<Option<Aggregator>> {
        let (stored, field) = (Stored(&self.schema.options), &self.schema.fields[column]);
        let name = match (&self.engine, Aggregator::name_for(stored, field)) {
            _ if self.is_identifying(column) => return Ok(None),
            (Engine::Aggregation, _) if self.sequence.contains(&column) => "last_value",
            (Engine::Aggregation, name) => name.unwrap_or("last_non_null_value"),
            (Engine::PartialUpdate(groups), Some(name))
                if groups.iter().any(|group| group.values.contains(&column)) =>
            {
                name
            }
            (Engine::PartialUpdate(_), Some(name))
                if name != "last_non_null_value" && !self.is_time(column) =>
            {
                return Err(Error::invalid(format!(
                    "in a partial update, {name} of {} needs a sequence group",
                    field.name
                ))
                .with_help(format!(
                    "add 'fields.<time column>.sequence-group' = '{}', or use 'merge-engine' = 'aggregation'",
                    field.name
                )));
            }
            _ => return Ok(None),
        };
        let aggregator = Aggregator::new(name, field, stored, extensions)?;
        // Java Paimon keeps these from starting again after a delete, until it compacts.
        if matches!(aggregator.function, Function::First | Function::FirstNonNull) && self.removes_rows() {
            return Err(Error::unsupported(format!("beside a remove-record option, {name} of {} would depend on when the table is compacted", field.name))
                .with_help("use min of an event time, or 'sequence.field.sort-order' = 'descending' in a table of its own"));
        }
        Ok(Some(aggregator))
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        support::check_writable(self)
    }

    pub(crate) fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    /// With the partition columns that belong to it.
    pub(crate) fn primary_key(&self) -> Vec<usize> {
        self.schema.primary_keys.iter().filter_map(|name| self.schema.position(name)).collect()
    }

    pub(crate) fn width(&self) -> usize {
        self.schema.fields.len()
    }

    pub(crate) fn name(&self, column: usize) -> &str {
        &self.schema.fields[column].name
    }

    pub(crate) fn kind(&self, column: usize) -> &TypeKind {
        &self.schema.fields[column].data_type.kind
    }

    pub(crate) fn is_nullable(&self, column: usize) -> bool {
        self.schema.fields[column].data_type.nullable
    }

    pub(crate) fn column(&self, name: &str) -> Result<usize> {
        find_column(&self.schema, name)
    }

    /// Whether every row of a key has the same value in this column.
    pub(crate) fn is_identifying(&self, column: usize) -> bool {
        self.key.contains(&column) || self.partition.contains(&column)
    }

    pub(crate) fn groups(&self) -> &[SequenceGroup] {
        match &self.engine {
            Engine::PartialUpdate(groups) => groups,
            _ => &[],
        }
    }

    /// Whether a delete can make the merge forget a key's earlier rows.
    pub(crate) fn removes_rows(&self) -> bool {
        self.removes_on_delete || self.removes_by_group()
    }

    /// Whether a row of this kind, if it wins, leaves nothing of its key.
    pub(crate) fn removes(&self, kind: RowKind) -> bool {
        kind.retracts() && matches!(self.engine, Engine::Deduplicate)
            || kind == RowKind::Delete && self.removes_on_delete
    }

    pub(crate) fn removes_by_group(&self) -> bool {
        self.groups().iter().any(|group| group.removes_row)
    }

    /// A compaction adds floating-point numbers in another order, which can change their last digits.
    pub(crate) fn rounds_on_compaction(&self) -> bool {
        let is_float = |column: usize| self.arrow.field(column).data_type().is_floating();
        self.aggregators
            .iter()
            .enumerate()
            .any(|(column, own)| own.as_ref().is_some_and(|own| own.adds_up()) && is_float(column))
    }

    /// Whether a removed key of a table with sequence groups can leave a marker, which a later row is merged with.
    pub(crate) fn keeps_group_markers(&self) -> bool {
        !self.groups().is_empty()
            && !self.options.ignore_delete
            && self.groups().iter().flat_map(|group| &group.values).all(|column| self.is_nullable(*column))
            && (self.removes_by_group()
                || self.aggregators.iter().flatten().all(Aggregator::takes_retractions))
    }

    /// The groups that a removed row keeps the times of, and that can bring it back.
    pub(crate) fn reviving_groups(&self) -> impl Iterator<Item = usize> {
        (0..self.groups().len()).filter(|group| self.groups()[*group].removes_row || !self.removes_by_group())
    }

    /// Whether a retraction can be folded only together with all of its key's older rows.
    pub(crate) fn retractions_need_history(&self) -> bool {
        let aggregates_groups = !self.groups().is_empty() && self.aggregates();
        self.removes_rows()
            || aggregates_groups
            || self.aggregators.iter().flatten().any(Aggregator::must_see_retractions)
    }

    pub(crate) fn logs_before_images(&self) -> bool {
        self.mode.changelog == super::Changelog::Input
            && matches!(self.engine, Engine::Deduplicate)
            && !self.options.ignore_delete
    }

    pub(crate) fn aggregates(&self) -> bool {
        self.aggregators.iter().any(Option::is_some)
    }

    pub(crate) fn is_time(&self, column: usize) -> bool {
        self.time_columns().any(|time| time == column)
    }

    pub(crate) fn orders_by_time(&self) -> bool {
        self.time_columns().next().is_some()
    }

    /// The first column of each ordering in which the greatest time wins.
    pub(crate) fn leading_time_columns(&self) -> impl Iterator<Item = usize> {
        let sequence = self.sequence.first().filter(|_| !self.sequence_descending);
        sequence.into_iter().chain(self.groups().iter().filter_map(|group| group.order.first())).copied()
    }

    /// The columns that hold event times.
    pub(crate) fn time_columns(&self) -> impl Iterator<Item = usize> {
        self.sequence.iter().chain(self.groups().iter().flat_map(|group| &group.order)).copied()
    }

    /// `wanted`, and the columns that a merge needs to decide them.
    pub(crate) fn merge_columns(&self, wanted: &[usize]) -> Vec<usize> {
        let touched = self.groups().iter().filter(|group| {
            group.removes_row || group.order.iter().chain(&group.values).any(|column| wanted.contains(column))
        });
        let mut columns: Vec<usize> = wanted
            .iter()
            .chain(&self.key)
            .chain(&self.sequence)
            .chain(touched.flat_map(|group| &group.order))
            .copied()
            .collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// The present moment as this column counts time: a value without a zone is the table's wall clock.
    pub(crate) fn now_in(&self, column: usize, now_millis: i64) -> i64 {
        match self.kind(column) {
            TypeKind::Timestamp(_) | TypeKind::Date => wall_clock(&self.options.zone, now_millis),
            _ => now_millis,
        }
    }

    /// The values of a partition or key row, whose fields are `columns`.
    pub(crate) fn decode(&self, row: &BinaryRow, columns: &[usize]) -> Result<Vec<Option<Datum>>> {
        Ok(row.decode(columns.iter().map(|column| self.kind(*column)))?)
    }
}

fn sequence_groups(schema: &TableSchema) -> Result<Vec<SequenceGroup>> {
    let mut groups = Vec::new();
    let mut taken = Vec::new();
    let option = "partial-update.remove-record-on-sequence-group";
    let removing = find_columns(
        schema,
        &format!("option '{option}'"),
        split_list(Stored(&schema.options).text(option).unwrap_or_default()),
    )?;
    for (key, value) in &schema.options {
        let Some((order, "sequence-group")) = known_options::field_option(key) else { continue };
        let place = format!("option '{key}'");
        let order = find_columns(schema, &place, split_list(order))?;
        let mut values = find_columns(schema, &place, split_list(value))?;
        values.retain(|column| !order.contains(column));
        for column in order.iter().chain(&values) {
            let name = &schema.fields[*column].name;
            if taken.contains(column) {
                return Err(Error::invalid(format!("{place}: {name} is already in another sequence group"))
                    .with_help("give each column to one stream"));
            }
            taken.push(*column);
        }
        // Old releases let key columns into a group, where they change nothing.
        values.retain(|column| !schema.primary_keys.contains(&schema.fields[*column].name));
        groups.push(SequenceGroup {
            removes_row: order.iter().any(|column| removing.contains(column)),
            order,
            values,
        });
    }
    if let Some(column) =
        removing.iter().find(|column| !groups.iter().any(|group| group.order.contains(column)))
    {
        return Err(Error::invalid(format!(
            "option '{option}': {} orders no sequence group",
            schema.fields[*column].name
        ))
        .with_help("name the event time of the group whose delete removes the row"));
    }
    Ok(groups)
}
