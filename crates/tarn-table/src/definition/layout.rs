//! A schema with its keys, ordering and options resolved to column positions.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use tarn_format::{BinaryRow, Datum, TableSchema, TypeKind};

use super::aggregators::{Aggregator, aggregators};
use super::options::{Options, StatsMode, Stored, split_list};
use super::{find_column, find_columns, known_options, support};
use crate::values::arrow_field;
use crate::{Error, Result};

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
    /// Rows count only once compacted, and then each key is in one file, so nothing is merged.
    pub(crate) hides_level_0: bool,
    /// Above level 0, a row already includes its key's rows in higher levels.
    pub(crate) stores_complete_rows: bool,
    pub(crate) row_kind: Option<usize>,
    pub(crate) stats_modes: Vec<StatsMode>,
}

/// How the rows of one key become one row.
#[derive(Debug)]
pub(crate) enum Engine {
    Deduplicate,
    PartialUpdate(Vec<SequenceGroup>),
    Aggregation(Vec<Aggregator>),
    FirstRow,
}

/// Columns that one stream fills, ordered by that stream's own event time.
#[derive(Debug)]
pub(crate) struct SequenceGroup {
    pub(crate) order: Vec<usize>,
    pub(crate) values: Vec<usize>,
}

impl Layout {
    /// Refuses a table whose rows we could misread.
    pub(crate) fn new(schema: TableSchema) -> Result<Self> {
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
            Some("aggregation") => Engine::Aggregation(aggregators(&schema, &listed("sequence.field")?)?),
            Some(_) => Engine::FirstRow,
        };
        let hides_level_0 = matches!(engine, Engine::FirstRow)
            || !key.is_empty() && stored.flag("deletion-vectors.enabled")? == Some(true);
        let looks_up =
            stored.text("changelog-producer").is_some_and(|producer| producer.eq_ignore_ascii_case("lookup"));
        let layout = Self {
            hides_level_0,
            stores_complete_rows: looks_up || stored.flag("force-lookup")? == Some(true),
            arrow: Arc::new(Schema::new(schema.fields.iter().map(arrow_field).collect::<Vec<_>>())),
            options: Options::parse(stored, !key.is_empty())?,
            bucket_key: Some(listed("bucket-key")?)
                .filter(|columns| !columns.is_empty())
                .unwrap_or_else(|| key.clone()),
            partition,
            key,
            engine,
            sequence: listed("sequence.field")?,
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

    pub(crate) fn check_writable(&self) -> Result<()> {
        support::check_writable(self)
    }

    pub(crate) fn has_key(&self) -> bool {
        !self.key.is_empty()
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

    pub(crate) fn orders_by_time(&self) -> bool {
        self.time_columns().next().is_some()
    }

    /// The columns that hold event times.
    pub(crate) fn time_columns(&self) -> impl Iterator<Item = usize> {
        self.sequence.iter().chain(self.groups().iter().flat_map(|group| &group.order)).copied()
    }

    /// `wanted`, and the columns that a merge needs to decide them.
    pub(crate) fn merge_columns(&self, wanted: &[usize]) -> Vec<usize> {
        let touched = self
            .groups()
            .iter()
            .filter(|group| group.order.iter().chain(&group.values).any(|column| wanted.contains(column)));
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

    /// The values of a partition or key row, whose fields are `columns`.
    pub(crate) fn decode(&self, row: &BinaryRow, columns: &[usize]) -> Result<Vec<Option<Datum>>> {
        Ok(row.decode(columns.iter().map(|column| self.kind(*column)))?)
    }
}

fn sequence_groups(schema: &TableSchema) -> Result<Vec<SequenceGroup>> {
    let mut groups = Vec::new();
    let mut taken = Vec::new();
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
        groups.push(SequenceGroup { order, values });
    }
    Ok(groups)
}
