//! Creating, changing and showing jobs.

mod apply;
mod plan;

use datafusion::arrow::array::RecordBatch;
use tarn_service::{Job, Jobs};
use tarn_table::{Error, ErrorKind, Result, same_name};

pub(super) use apply::apply;

use super::show::{identifier, string, with_options};
use super::{done, text_column, unless};
use crate::parse::{JobCommand, Options, Query, ResetTo, Sql, shown_sql};
use crate::query::Order;
use crate::{Outcome, Rows, Session};

const SHOWN: &str = "name, state, phase, source, target, lag, lag_unit, applied, quarantined, last_error";

impl JobCommand {
    pub(super) async fn run(self, session: &mut Session) -> Result<Outcome> {
        let jobs = Jobs::new(&session.catalog);
        let (verb, job) = match self {
            Self::Create { name, options, statement, replace, if_absent } => {
                let old = if replace { jobs.find(&name).await? } else { None };
                let job = define(session, &name, options, statement, old.as_ref()).await?;
                let created = save(session, job).await.map(|()| done(format!("Created job {name}")));
                return unless(if_absent, ErrorKind::AlreadyExists, created);
            }
            Self::Alter { name, options, statement } => {
                let mut job = jobs.get(&name).await?;
                for (key, value) in options {
                    job.options.remove(&key);
                    job.options.extend(value.map(|value| (key, value)));
                }
                match statement {
                    Some(statement) => {
                        job = define(session, &name, job.options.clone(), statement, Some(&job)).await?
                    }
                    None => check(session, &mut job).await?,
                }
                ("Altered", job)
            }
            Self::Start(name) => {
                let mut job = jobs.get(&name).await?;
                (job.is_stopped, job.has_left_file) = (false, false);
                job.requests.starts += 1;
                ("Started", job)
            }
            Self::Stop(name) => {
                let mut job = jobs.get(&name).await?;
                job.is_stopped = true;
                ("Stopped", job)
            }
            Self::Reset(name, to) => {
                let mut job = jobs.get(&name).await?;
                job.requests.resets += 1;
                job.requests.reset_to = Some(match to {
                    ResetTo::Start(start) => start,
                    ResetTo::Time(text) => tarn_ingest::Start::Time(session.zone.parse(&text)?),
                });
                check(session, &mut job).await?;
                ("Reset", job)
            }
            Self::Drop { name, if_present } => {
                let dropped = async {
                    remove(session, jobs.get(&name).await?)
                        .await
                        .map(|()| done(format!("Dropped job {name}")))
                };
                return unless(if_present, ErrorKind::NotFound, dropped.await);
            }
            Self::Show { like } => {
                let pattern = string(&like.map_or("%".into(), |pattern| pattern.replace('*', "%")));
                return select(
                    session,
                    &format!("{SHOWN} FROM sys.jobs WHERE name ILIKE {pattern} ORDER BY name"),
                )
                .await;
            }
            Self::Describe(name) => {
                return select(
                    session,
                    &format!("* FROM sys.jobs WHERE name = {}", string(&jobs.get(&name).await?.name)),
                )
                .await;
            }
            Self::ShowLog(name) => {
                let name = string(&jobs.get(&name).await?.name);
                return select(session, &format!("time, level, message FROM sys.job_log WHERE job = {name}"))
                    .await;
            }
            Self::ShowCreate(name) => {
                let job = jobs.get(&name).await?;
                let sql = format!(
                    "CREATE JOB {}{} AS {}",
                    identifier(&job.name),
                    with_options(&job.options),
                    shown_sql(&job.statement)
                );
                return Ok(Outcome::Rows(Rows::of(RecordBatch::try_from_iter([(
                    "create_job",
                    text_column(&[sql], Some),
                )])?)));
            }
        };
        let message = format!("{verb} job {}", job.name);
        save(session, job).await.map(|()| done(message))
    }
}

async fn select(session: &Session, rest: &str) -> Result<Outcome> {
    let query = Query(Sql::default().text("SELECT").text(rest).0);
    Ok(Outcome::Rows(session.plan(query, Order::AsStored).await?.run().await?))
}

/// A condition on `sys.jobs`: the job reads or writes this table, which may leave its database out, and reads this topic.
pub fn job_filter(table: Option<&str>, topic: Option<&str>) -> String {
    let has = |list: &str, item: String| {
        format!("strpos(lower(concat(',', concat_ws(',', {list}), ',')), lower({})) > 0", string(&item))
    };
    let table = table.map(|name| {
        [',', '.'].map(|before| has("source, target, tables", format!("{before}{name},"))).join(" OR ")
    });
    let tests = table.into_iter().chain(topic.map(|name| has("topics", format!(",{name},"))));
    tests.fold("TRUE".into(), |all, test| format!("{all} AND ({test})"))
}

/// A checked job, which goes on from the positions of `old`.
async fn define(
    session: &mut Session,
    name: &str,
    options: Options,
    statement: String,
    old: Option<&Job>,
) -> Result<Job> {
    let mut job = old.cloned().unwrap_or_default();
    if old.is_none() {
        job.name = name.into();
    }
    if job.statement != statement {
        job.columns.clear();
    }
    (job.statement, job.options, job.database, job.time_zone) =
        (statement, options, session.database.clone(), session.time_zone().into());
    check(session, &mut job).await?;
    if let Some(old) = old.filter(|old| !same_name(&old.target, &job.target)) {
        return Err(Error::invalid(format!(
            "job {name} has its position in {}, so it cannot write {}",
            old.target, job.target
        ))
        .with_help("drop the job, and create it again"));
    }
    Ok(job)
}

/// Also notes in it what it reads and writes.
async fn check(session: &mut Session, job: &mut Job) -> Result<()> {
    let feed = session.plan_job(job).await?;
    if job.source.is_none() {
        session.warnings.extend(tarn_ingest::check_source(&feed.source)?);
    }
    feed.check(&session.catalog).await
}

async fn save(session: &mut Session, job: Job) -> Result<()> {
    let jobs = Jobs::new(&session.catalog);
    let job = jobs.save(job).await?;
    if !jobs.settle(&job).await? && !job.is_stopped {
        session.warnings.push(format!("job {} runs while tarn serve does on this warehouse", job.name));
    }
    Ok(())
}

async fn remove(session: &mut Session, job: Job) -> Result<()> {
    let source = session.source_of(&job).await?;
    let problems = Jobs::new(&session.catalog).remove(job, source.as_ref()).await?;
    session.warnings.extend(problems.iter().map(Error::to_string));
    Ok(())
}

/// Has a job try its quarantined records again.
pub(super) async fn replay(session: &mut Session, name: &str) -> Result<RecordBatch> {
    let mut job = Jobs::new(&session.catalog).get(name).await?;
    job.requests.replays += 1;
    let result =
        if job.is_stopped { "replayed when the job is started" } else { "being replayed; see sys.job_log" };
    let row = RecordBatch::try_from_iter([
        ("job", text_column(&[&job.name], Some)),
        ("result", text_column(&[result], Some)),
    ])?;
    save(session, job).await.map(|()| row)
}
