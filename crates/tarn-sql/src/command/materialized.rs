//! Creating, changing and showing materialized tables. Each is a table, and a job of the same name that holds its query.

use datafusion::arrow::array::RecordBatch;
use tarn_catalog::{Privilege, TableName};
use tarn_service::{Job, JobKind, Jobs};
use tarn_table::{Error, ErrorKind, Result, SchemaChange, Table, TableDefinition, same_name};

use super::show::{self, identifier, string};
use super::{count_rows, done, history_table, job, text_column, timing, unless};
use crate::materialized::{DECLARED_KEY, Design, Extent, MODE, Refresher};
use crate::parse::{Materialization, MaterializedCommand, Name};
use crate::{Outcome, Rows, Session};

const DEFAULT_FRESHNESS_MILLIS: i64 = 60_000;
/// The starts of the options with which a table would not hold just the rows that it is given.
const CHANGE_ROWS: [&str; 10] = [
    "merge-engine",
    "sequence.field",
    "fields.",
    "rowkind.field",
    "ignore-delete",
    "record-level.",
    "partition.expiration-time",
    "tarn.row-filter",
    Table::MATERIALIZED_BY,
    Table::VERSIONED_BY,
];

impl MaterializedCommand {
    pub(super) async fn run(self, session: &mut Session) -> Result<Outcome> {
        let shown = |batch| Outcome::Rows(Rows::of(batch));
        match self {
            Self::Create { table, if_absent, or_alter } => {
                match job_of(session, &session.table_name(&table.name)?).await?.filter(|_| or_alter) {
                    Some(old) => {
                        old.require_owner(&session.catalog)?;
                        check_same_shape(session, &table).await?;
                        alter(session, declared(session, &table, old)).await
                    }
                    None => unless(if_absent, ErrorKind::AlreadyExists, create(session, table).await),
                }
            }
            Self::CreateHistory { history, if_absent } => unless(
                if_absent,
                ErrorKind::AlreadyExists,
                Box::pin(history_table::create(session, history)).await,
            ),
            Self::Explain(table) => {
                let (design, definition) =
                    designed(session, &declared(session, &table, Job::default()), table.definition).await?;
                let lines = design.explain(&definition.primary_key)?;
                Ok(shown(RecordBatch::try_from_iter([
                    ("item", text_column(&lines, |line| Some(line.0))),
                    ("value", text_column(&lines, |line| Some(&line.1))),
                ])?))
            }
            Self::Suspend(name) => change(session, &name, "Suspended", |job| job.is_stopped = true).await,
            Self::Resume(name) => change(session, &name, "Resumed", |job| job.is_stopped = false).await,
            Self::SetFreshness(name, millis) => {
                change(session, &name, "Altered", |job| job.freshness_millis = Some(millis)).await
            }
            Self::SetQuery(name, query) => {
                let mut job = required(session, &name).await?;
                job.require_owner(&session.catalog)?;
                write_query(session, &mut job, query);
                alter(session, job).await
            }
            Self::Refresh { name, in_full } => {
                refresh(
                    session,
                    &required(session, &name).await?,
                    if in_full { Extent::All } else { Extent::Changes },
                )
                .await
            }
            Self::Drop { name, if_present } => {
                let dropped = async {
                    let (job, name) = (required(session, &name).await?, session.table_name(&name)?);
                    session.catalog.require_on(Privilege::Drop, &name)?;
                    job::remove(session, job).await?;
                    session
                        .catalog
                        .drop_table(&name)
                        .await
                        .map(|()| done(format!("Dropped materialized table {name}")))
                };
                unless(if_present, ErrorKind::NotFound, dropped.await)
            }
            Self::Show { like } => {
                let pattern = string(&like.map_or("%".into(), |pattern| pattern.replace('*', "%")));
                let shown =
                    "name, state, schedule AS freshness, position AS reflects, last_commit, last_error";
                job::select(session, &format!("{shown} FROM sys.jobs WHERE kind = 'materialized' AND name ILIKE {pattern} ORDER BY name")).await
            }
            Self::ShowCreate(name) => {
                create_statement(session, &required(session, &name).await?).await.map(shown)
            }
        }
    }
}

/// `None` unless there is such a table, and it is materialized.
pub(crate) async fn job_of(session: &Session, name: &TableName) -> Result<Option<Job>> {
    let Ok(schema) = session.catalog.table_schema(name).await else { return Ok(None) };
    let Some(id) = schema.options.get(Table::MATERIALIZED_BY) else { return Ok(None) };
    Ok(Jobs::new(&session.catalog).find(&name.to_string()).await?.filter(|job| job.id == *id))
}

async fn required(session: &Session, name: &Name) -> Result<Job> {
    let name = session.catalog.find_table(&session.table_name(name)?).await?;
    let job = job_of(session, &name).await?.ok_or_else(|| {
        Error::invalid(format!("{name} is not a materialized table"))
            .with_help("SHOW MATERIALIZED TABLES lists them")
    })?;
    job.require_operator(&session.catalog).map(|()| job)
}

fn write_query(session: &Session, job: &mut Job, query: String) {
    (job.statement, job.database, job.time_zone, job.views) =
        (query, session.database.clone(), session.time_zone().into(), session.views_for_job());
}

fn declared(session: &Session, table: &Materialization, mut job: Job) -> Job {
    write_query(session, &mut job, table.query.clone());
    job.freshness_millis = Some(table.freshness_millis.unwrap_or(DEFAULT_FRESHNESS_MILLIS));
    job.options.remove(MODE);
    job.options.extend(table.is_full.then(|| (MODE.into(), "full".into())));
    job
}

pub(super) fn is_as_declared(job: &Job, table: &Materialization) -> bool {
    job.statement == table.query
        && job.freshness_millis == table.freshness_millis.or(Some(DEFAULT_FRESHNESS_MILLIS))
        && job.options.contains_key(MODE) == table.is_full
}

fn check_option(key: &str) -> Result<()> {
    match CHANGE_ROWS.iter().any(|start| key.starts_with(start)) || key.ends_with(".ignore-delete") {
        true => {
            Err(Error::invalid(format!("with '{key}', a materialized table would differ from its query"))
                .with_help("say it in the query"))
        }
        false => Ok(()),
    }
}

/// Only its comments and the options that leave its rows alone can be altered as any table's are.
pub(super) fn check_alteration(table: &Table, changes: &[SchemaChange]) -> Result<()> {
    changes.iter().filter(|_| table.materialized_by().is_some()).try_for_each(|change| match change {
        // That makes it an ordinary table.
        SchemaChange::Option(key, None) if key == Table::MATERIALIZED_BY => Ok(()),
        SchemaChange::Option(key, _) => check_option(key),
        SchemaChange::Comment(..) => Ok(()),
        _ => Err(Error::invalid(format!("the columns of {} are those of its query", table.name()))
            .with_help("use ALTER MATERIALIZED TABLE ... AS SELECT")),
    })
}

/// Gives the definition its columns and its key.
async fn designed(
    session: &Session,
    job: &Job,
    mut definition: TableDefinition,
) -> Result<(Design, TableDefinition)> {
    definition.options.keys().try_for_each(|key| check_option(key))?;
    for (option, names) in
        [("primary-key", &mut definition.primary_key), ("partition", &mut definition.partition_by)]
    {
        names.extend(
            definition
                .options
                .remove(option)
                .iter()
                .flat_map(|list| list.split(','))
                .map(|name| name.trim().to_owned()),
        );
    }
    let design = Design::of(session, job, &definition.partition_by).await?;
    if definition.primary_key.is_empty() {
        definition.primary_key = design.infer_key(&definition.partition_by)?;
    }
    definition.columns.clone_from(&design.columns);
    Ok((design, definition))
}

/// A query that fails leaves nothing. A crash leaves a suspended table, which can be resumed or dropped.
pub(super) async fn create(session: &mut Session, table: Materialization) -> Result<Outcome> {
    let (catalog, mut job) = (session.catalog.clone(), declared(session, &table, Job::default()));
    (job.owner, job.target) = (catalog.principal().clone(), session.table_name(&table.name)?.to_string());
    job.require_privilege(&catalog)?;
    let is_declared =
        !table.definition.primary_key.is_empty() || table.definition.options.contains_key("primary-key");
    job.options.extend(is_declared.then(|| (DECLARED_KEY.into(), "true".into())));
    let (design, mut definition) = designed(session, &job, table.definition).await?;
    (job.id, job.reads) = (catalog.runtime().new_id(), design.reads());
    definition.options.insert(Table::MATERIALIZED_BY.into(), job.id.clone());
    if session.is_rehearsal {
        definition.options.remove("path");
    }
    let name = TableName::parse(
        catalog.create_table_to_fill(&session.table_name(&table.name)?, definition).await?.name(),
        "",
    )?;
    (job.name, job.target) = (name.to_string(), name.to_string());
    let filled = async {
        let jobs = Jobs::new(&catalog);
        // That of a table which was dropped by other means.
        if let Some(stale) = jobs.find(&job.name).await? {
            job::remove(session, stale).await?;
        }
        check_no_cycle(session, &job).await?;
        job.is_stopped = true;
        let mut stored = jobs.save(job).await?;
        match Box::pin(Refresher::new(session, &stored)?.refresh(Extent::Changes)).await {
            Ok(refreshed) => {
                stored.is_stopped = false;
                job::save(session, stored).await.map(|()| refreshed.rows as u64)
            }
            Err(error) => job::remove(session, stored).await.and(Err(error)),
        }
    };
    let rows = catalog.fill_new_table(&name, filled).await?;
    Ok(Outcome::Done {
        message: format!("Created materialized table {name} with {}", count_rows(rows)),
        rows,
    })
}

/// `CREATE OR ALTER` changes only the query and its timing, so it must not seem to change more.
async fn check_same_shape(session: &Session, table: &Materialization) -> Result<()> {
    let name = session.table_name(&table.name)?;
    let (stored, given) = (session.catalog.table_schema(&name).await?, &table.definition);
    let differ = |given: &[String], stored: &[String]| {
        !given.is_empty()
            && (given.len() != stored.len()
                || given.iter().zip(stored).any(|(given, stored)| !same_name(given, stored)))
    };
    if differ(&given.primary_key, &stored.primary_keys) || differ(&given.partition_by, &stored.partition_keys)
    {
        return Err(Error::invalid(format!("the key and the partitions of {name} cannot change"))
            .with_help("drop it, and create it again"));
    }
    let is_new = |(key, value): &(&String, &String)| {
        !["primary-key", "partition"].contains(&key.as_str()) && stored.options.get(*key) != Some(value)
    };
    match given.options.iter().find(is_new) {
        Some((key, _)) => Err(Error::invalid(format!("{name} has another '{key}'"))
            .with_help("change it with ALTER TABLE ... SET")),
        None => Ok(()),
    }
}

async fn alter(session: &mut Session, mut job: Job) -> Result<Outcome> {
    let table = session.catalog.unrestricted().table(&TableName::parse(&job.target, "")?).await?;
    let design = Design::of(&session.fork_for(&job.owner), &job, &table.schema().partition_keys).await?;
    design.check_fits(&table, job.options.contains_key(DECLARED_KEY))?;
    let earlier = std::mem::replace(&mut job.reads, design.reads());
    check_no_cycle(session, &job).await?;
    job::save(session, job.clone()).await?;
    for name in earlier.keys().filter(|name| !job.reads.contains_key(*name)) {
        if let Ok(source) = session.fork_for(&Default::default()).table(&super::dotted(name)).await {
            source.release(&tarn_ingest::reader_name(&job.id)).await?;
        }
    }
    refresh(session, &job, Extent::Changes).await
}

async fn check_no_cycle(session: &Session, job: &Job) -> Result<()> {
    let (jobs, mut left, mut seen) = (
        Jobs::new(&session.catalog),
        Vec::from_iter(job.reads.keys().cloned()),
        std::collections::HashSet::new(),
    );
    while let Some(name) = left.pop() {
        if name == job.name {
            return Err(Error::invalid(format!("{name} would be computed from itself")));
        } else if seen.insert(name.clone()) {
            left.extend(jobs.find(&name).await?.into_iter().flat_map(|other| other.reads.into_keys()));
        }
    }
    Ok(())
}

async fn change(
    session: &mut Session,
    name: &Name,
    verb: &str,
    change: impl FnOnce(&mut Job),
) -> Result<Outcome> {
    let mut job = required(session, name).await?;
    change(&mut job);
    let message = format!("{verb} materialized table {}", job.name);
    job::save(session, job).await.map(|()| done(message))
}

async fn refresh(session: &mut Session, job: &Job, extent: Extent) -> Result<Outcome> {
    let refreshed = Box::pin(Refresher::new(session, job)?.refresh(extent))
        .await
        .map_err(|error| error.within(format!("cannot refresh {}", job.name)))?;
    session.warnings.extend(refreshed.warnings);
    session.warnings.extend(
        refreshed.rebuilt_since.map(|cause| format!("{} was computed afresh, since {cause}", job.name)),
    );
    let rows = refreshed.rows as u64;
    let message = refreshed.how.map_or(format!("{} is up to date", job.name), |how| {
        format!("Refreshed {} {how}: {}", job.name, count_rows(rows))
    });
    Ok(Outcome::Done { message, rows })
}

/// Before the database is dropped.
pub(super) async fn remove_jobs_in(session: &mut Session, database: &str) -> Result<()> {
    for job in Jobs::new(&session.catalog).list().await? {
        if job.kind() == JobKind::Materialized
            && job.name.split('.').next().is_some_and(|own| same_name(own, database))
        {
            job::remove(session, job).await?;
        }
    }
    Ok(())
}

pub(super) async fn create_statement(session: &Session, job: &Job) -> Result<RecordBatch> {
    let name = TableName::parse(&job.target, "")?;
    let mut schema = session.catalog.table_schema(&name).await?;
    schema.options.remove(Table::MATERIALIZED_BY);
    let head = show::declaration(&name, Vec::new(), &schema.primary_keys, &schema.comment).replacen(
        "CREATE TABLE",
        "CREATE MATERIALIZED TABLE",
        1,
    );
    let partitions = Vec::from_iter(schema.partition_keys.iter().map(|column| identifier(column))).join(", ");
    let sql = format!(
        "{head}{}{} {}{} AS {}",
        if partitions.is_empty() { partitions } else { format!(" PARTITIONED BY ({partitions})") },
        show::with_options(&schema.options),
        timing(job).unwrap_or_default(),
        if job.options.contains_key(MODE) { " REFRESH_MODE = FULL" } else { "" },
        job.statement
    );
    Ok(RecordBatch::try_from_iter([("create_table", text_column(&[sql], Some))])?)
}
