//! `INSERT`, `TRUNCATE` and `CREATE TABLE`, with or without `AS`. Each is one commit.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;

use tarn_catalog::{Privilege, TableName};
use tarn_table::{
    Error, ErrorKind, Field, Overwrite, Result, Table, TableDefinition, TableWriter, paimon_type,
};

use super::call::partition_filter;
use super::{Filling, count_rows, done};
use crate::parse::{Command, Insert, Name, PartitionValues, Query};
use crate::query::{Order, Planned};
use crate::script::Claim;
use crate::{Outcome, Rows, Session, Statement};

/// Where a query's columns go, and the columns that get one value in every row.
struct Destination {
    table: Table,
    /// For messages.
    name: String,
    columns: Vec<String>,
    constants: PartitionValues,
    overwrite: Option<Overwrite>,
}

/// What is to be written.
enum Input {
    Query(Box<Planned>),
    Constants(RecordBatch),
}

/// An overwrite that is computed from its own table starts again this often if others write meanwhile.
const MAX_ATTEMPTS: usize = 20;

pub(super) async fn insert(session: &mut Session, statement: Insert) -> Result<Outcome> {
    let mut attempt = 1;
    loop {
        let (destination, query) = plan_insert(session, &statement).await?;
        if let Input::Query(query) = &query
            && let Some(name) = Box::pin(super::job::stream_name(session, &statement, query)).await?
        {
            return Box::pin(super::job::create_stream(session, &name, &statement)).await;
        }
        let may_repeat = statement.overwrite && attempt < MAX_ATTEMPTS && destination.is_read_by(&query);
        match destination.write(session, query).await {
            Err(error) if error.kind() == ErrorKind::Conflict && may_repeat => attempt += 1,
            rows => {
                let rows = rows?;
                session.publish(&destination.table).await?;
                return Ok(Outcome::Done {
                    message: format!("Wrote {} to {}", count_rows(rows), destination.name),
                    rows,
                });
            }
        }
    }
}

/// A statement set. Each is a commit, or a job, of its own.
pub(super) async fn all(session: &mut Session, statements: Vec<Statement>) -> Result<Outcome> {
    let mut inserts = Vec::new();
    for statement in statements {
        let place = format!("line {}", statement.line());
        if let Command::Insert(insert) = statement.parse().map_err(|error| error.within(&place))? {
            inserts.push((place, insert));
        }
    }
    for (place, insert) in &inserts {
        plan_insert(session, insert).await.map_err(|error| error.within(place))?;
    }
    let (mut messages, mut total) = (Vec::new(), 0);
    for (place, statement) in inserts {
        let is_first = messages.is_empty();
        let outcome = insert(session, statement).await.map_err(|error| {
            error.within(if is_first { place } else { format!("{place}, after those before it took effect") })
        })?;
        if let Outcome::Done { message, rows } = outcome {
            messages.push(message);
            total += rows;
        }
    }
    Ok(Outcome::Done { message: messages.join("\n"), rows: total })
}

async fn plan_insert(session: &Session, statement: &Insert) -> Result<(Destination, Input)> {
    let table = session.table_to_change(&[Privilege::Insert], &statement.table).await?;
    if statement.overwrite {
        session.check_overwritable(&table).await?;
    }
    let spelt = |name: &String| Ok(table.schema().fields[table.column(name)?].name.clone());
    let constants: Vec<_> = statement
        .constants
        .iter()
        .map(|(name, value)| Ok((spelt(name)?, value.clone())))
        .collect::<Result<_>>()?;
    let columns: Vec<String> = match &statement.columns {
        Some(listed) => listed.iter().map(spelt).collect::<Result<_>>()?,
        None => table
            .schema()
            .fields
            .iter()
            .map(|field| field.name.clone())
            .filter(|name| constants.iter().all(|(constant, _)| constant != name))
            .collect(),
    };
    let kind = |name: &String| Ok(table.schema().fields[table.column(name)?].data_type.kind.clone());
    let kinds = columns.iter().map(kind).collect::<Result<Vec<_>>>()?;
    let names_one_partition = constants.len() == table.schema().partition_keys.len();
    let overwrite = match statement.overwrite {
        false => None,
        true if table.overwrites_written_partitions() && !names_one_partition => Some(Overwrite::Written),
        true => Some(scope(session, &table, &constants)?),
    };
    let query = match statement.rows.as_literal_rows(&kinds) {
        Some(rows) => Input::Constants(rows),
        None => Input::Query(Box::new(
            match Box::pin(session.plan_into(statement.rows.clone(), Order::AsStored, &kinds)).await {
                Ok(query) => query,
                Err(error) => Box::pin(super::job::plan_as_stream(session, statement, error)).await?,
            },
        )),
    };
    let name = session.name_as_meant(&statement.table, &table).into();
    Ok((Destination { table, name, columns, constants, overwrite }, query))
}

fn scope(session: &Session, table: &Table, partition: &PartitionValues) -> Result<Overwrite> {
    Ok(if partition.is_empty() {
        Overwrite::All
    } else {
        Overwrite::Matching(partition_filter(table, partition, &session.zone)?)
    })
}

pub(super) async fn truncate(
    session: &mut Session,
    name: &Name,
    partition: &PartitionValues,
) -> Result<Outcome> {
    let table = session.table_to_change(&[Privilege::Delete], name).await?;
    let (name, claim) = (session.name_as_meant(name, &table), session.claim(&table).await?);
    if matches!(claim, Claim::Applied) {
        return Ok(done(format!("Nothing to do: an earlier attempt has removed the rows from {name}")));
    }
    let writer = table.overwriter(scope(session, &table, partition)?, false).await?;
    let snapshot = session.commit(&table, writer, claim).await?;
    session.publish(&table).await?;
    Ok(done(match snapshot {
        Some(id) if name == table.name() => format!("Removed the rows from {name} in snapshot {id}"),
        // The snapshot is its staging table's.
        Some(_) => format!("Removed the rows from {name}"),
        None => format!("Nothing to do: {name} has no such rows"),
    }))
}

pub(super) async fn create_table(
    session: &mut Session,
    name: TableName,
    mut definition: TableDefinition,
    rows: Option<Query>,
) -> Result<Outcome> {
    let query = match rows {
        Some(rows) => Some(session.plan(rows, Order::AsStored).await?),
        None => None,
    };
    if let Some(query) = query.as_ref().filter(|_| definition.columns.is_empty()) {
        definition.columns = columns_of(&query.schema)?;
    }
    if session.is_rehearsal && definition.options.remove("path").is_some() {
        session.catalog.require(Privilege::Locations)?;
    }
    definition.options.retain(|key, value| !session.leaves_out_secret(key, value));
    definition.options.extend(session.zone.option_beside(definition.options.keys()));
    let foreign: Vec<String> = definition
        .foreign_options()
        .iter()
        .map(|key| format!("'{key}' is not a Paimon option; it is stored, and has no effect"))
        .collect();
    let columns = definition.columns.iter().map(|column| column.name.clone()).collect();
    let created = match query {
        Some(_) => session.catalog.create_table_to_fill(&name, definition).await,
        None => session.catalog.create_table(&name, definition).await,
    };
    let table = match created {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && query.is_some() => {
            match session.catalog.table_for(Privilege::Insert, &name).await {
                Ok(table) if session.has_begun(&table).await? => table,
                _ => return Err(error),
            }
        }
        created => created?,
    };
    session.warnings.extend(foreign.into_iter().chain(table.obstacles_to_java()));
    let created = format!("Created table {}", table.name());
    let Some(query) = query else { return Ok(done(created)) };
    let (catalog, destination) = (
        session.catalog.clone(),
        Destination { name: table.name().into(), table, columns, constants: Vec::new(), overwrite: None },
    );
    let rows =
        catalog.fill_new_table(&name, destination.write(session, Input::Query(Box::new(query)))).await?;
    Ok(Outcome::Done { message: format!("{created} with {}", count_rows(rows)), rows })
}

pub(crate) fn columns_of(schema: &Schema) -> Result<Vec<Field>> {
    let column = |field: &datafusion::arrow::datatypes::FieldRef| {
        let kind = paimon_type(field.data_type())
            .map_err(|error| error.within(format!("column {}", field.name())))?;
        Ok(Field::new(0, field.name(), kind.nullable()))
    };
    schema.fields().iter().map(column).collect()
}

impl Destination {
    fn is_read_by(&self, query: &Input) -> bool {
        matches!(query, Input::Query(query) if query.tables.iter().any(|name| name == self.table.name()))
    }

    async fn write(&self, session: &mut Session, query: Input) -> Result<u64> {
        let given = match &query {
            Input::Query(query) => query.schema.fields().len(),
            Input::Constants(rows) => rows.num_columns(),
        };
        if given != self.columns.len() {
            return Err(Error::invalid(format!(
                "{} columns of {} are to be filled, but each row has {given} values",
                self.columns.len(),
                self.name
            ))
            .with_help(format!(
                "give values for {}, or list the columns after the table's name",
                self.columns.join(", ")
            )));
        }
        let claim = session.claim(&self.table).await?;
        if matches!(claim, Claim::Applied) {
            session.warnings.push("an earlier attempt has committed its rows".into());
            return Ok(0);
        }
        let mut writer = match &self.overwrite {
            Some(scope) => self.table.overwriter(scope.clone(), self.is_read_by(&query)).await?,
            None => self.table.writer()?,
        };
        let rows = match self.fill(session, &mut writer, query).await {
            Ok(rows) => rows,
            Err(error) => {
                writer.abort().await;
                return Err(error);
            }
        };
        session.commit(&self.table, writer, claim).await.map(|_| rows)
    }

    async fn fill(&self, session: &Session, writer: &mut TableWriter, query: Input) -> Result<u64> {
        let (columns, constants) = (self.columns.clone(), self.constants.clone());
        let filling =
            Filling { columns, constants, time_zone: session.time_zone().into(), has_all_rows: true };
        let batches = match query {
            Input::Query(mut query) => {
                query.keep_order_for(&self.table);
                if let Some(cluster) = &query.cluster
                    && let Some(rows) = Box::pin(cluster.fill(&query, writer, &filling)).await?
                {
                    return Ok(rows);
                }
                Box::pin(query.run()).await?
            }
            Input::Constants(rows) => Rows::of(rows),
        };
        filling.feed(writer, batches).await
    }
}
