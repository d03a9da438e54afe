//! `CREATE HISTORY TABLE`: a table that keeps each change under its key and time, a job that fills that, and a
//! materialized table of the versions. A late change is one more row there, and its neighbours' ends are worked out again.

use tarn_catalog::TableName;
use tarn_service::Job;
use tarn_table::{Error, Field, Result, Table, TableDefinition, TypeKind, same_name};

use super::show::identifier;
use super::{columns_of, done, job, materialized};
use crate::parse::{HistoryTable, Materialization, Options, Query, tokenize};
use crate::{Outcome, Session};

const DEFAULT_FRESHNESS_MILLIS: i64 = 1000;

pub(super) async fn create(
    session: &mut Session,
    HistoryTable { mut table, time }: HistoryTable,
) -> Result<Outcome> {
    let name = session.table_name(&table.name)?;
    let changes = TableName::new(name.database(), &format!("{}_changes", name.table()))?;
    let mut columns = std::mem::take(&mut table.definition.columns);
    if columns.is_empty() {
        let mut job = Job::default();
        (job.database, job.time_zone, job.views) =
            (session.database.clone(), session.time_zone().into(), session.views_for_job());
        columns = columns_of(&session.as_in(&job)?.row_query(Query(tokenize(&table.query)?)).await?.result)?;
    }
    let spelt = |name: &String| {
        let found =
            columns.iter().find(|column| same_name(&column.name, name)).map(|column| column.name.clone());
        found.ok_or_else(|| {
            Error::invalid(format!("there is no column {name}"))
                .with_suggestion(name, columns.iter().map(|column| column.name.as_str()))
        })
    };
    let (key, time) = (
        std::mem::take(&mut table.definition.primary_key).iter().map(spelt).collect::<Result<Vec<_>>>()?,
        spelt(&time)?,
    );
    let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
    if session.catalog.table_schema(&name).await.is_err()
        && session.catalog.table_schema(&changes).await.is_ok()
    {
        return Err(Error::invalid(format!(
            "{changes}, which would keep the changes of {name}, already exists"
        ))
        .with_help("drop it and its job, or choose another name"));
    }
    session.catalog.create_table_to_fill(&changes, changes_definition(columns, &key, &time)).await?;
    let (source, stored) = (
        std::mem::take(&mut table.query),
        format!("{}.{}", identifier(changes.database()), identifier(changes.table())),
    );
    let catalog = session.catalog.clone();
    let created = async {
        let (job_name, statement) = (
            format!("{}_{}", changes.database(), changes.table()),
            format!("INSERT INTO {stored} ({}) {source}", list(&names)),
        );
        // The source's truncate is no reason to forget what its rows were.
        let options = Options::from([("on-truncate".into(), "ignore".into())]);
        let job = if source.is_empty() {
            None
        } else {
            Some(job::define(session, &job_name, options, None, statement, None).await?)
        };
        let freshness_millis = table.freshness_millis.or(Some(DEFAULT_FRESHNESS_MILLIS));
        materialized::create(
            session,
            Materialization { query: versions(&stored, &names, &key, &time), freshness_millis, ..table },
        )
        .await?;
        let Some(job) = job else { return Ok(format!("write its changes to {changes}")) };
        job::save(session, job).await.map(|()| format!("job {job_name} keeps its changes in {changes}"))
    };
    catalog
        .fill_new_table(&changes, created)
        .await
        .map(|how| done(format!("Created history table {name}; {how}")))
}

fn list(names: &[String]) -> String {
    Vec::from_iter(names.iter().map(|name| identifier(name))).join(", ")
}

/// Of two changes at one time the later counts, but a delete does not hide that there was a version.
fn changes_definition(mut columns: Vec<Field>, key: &[String], time: &str) -> TableDefinition {
    // A delete may have only its key.
    columns.iter_mut().for_each(|column| column.data_type.nullable = true);
    columns.extend(Table::VERSION_FLAGS.map(|name| Field::new(0, name, TypeKind::Boolean.nullable())));
    let mut definition = TableDefinition::new(columns);
    definition.primary_key = [key, &[time.into()]].concat();
    let (written, key) = (format!("fields.{}.aggregate-function", Table::VERSION_FLAGS[1]), key.join(","));
    let options = [
        ("merge-engine", "aggregation"),
        ("fields.default-aggregate-function", "last_value"),
        (&written, "bool_or"),
        ("bucket-key", &key),
        (Table::VERSIONED_BY, time),
    ];
    definition.options.extend(options.map(|(key, value)| (key.into(), value.into())));
    definition
}

fn versions(changes: &str, columns: &[String], key: &[String], time: &str) -> String {
    let values = list(&Vec::from_iter(columns.iter().filter(|name| *name != time).cloned()));
    let ([deleted, written], time, key) = (Table::VERSION_FLAGS, identifier(time), list(key));
    format!(
        "SELECT {values}, {time} AS valid_from, CASE WHEN {deleted} THEN {time} ELSE _next END AS valid_to \
         FROM (SELECT *, lead({time}) OVER (PARTITION BY {key} ORDER BY {time}) AS _next FROM {changes}) WHERE {written}"
    )
}
