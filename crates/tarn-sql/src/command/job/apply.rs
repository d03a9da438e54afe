//! `CALL sys.apply`: makes sources and jobs as a script declares them. All is checked before anything is changed.

use datafusion::arrow::array::RecordBatch;
use tarn_catalog::{Source, TableName};
use tarn_service::{Job, Jobs};
use tarn_table::{Error, ErrorKind, Result, same_name};

use super::{define, remove, save};
use crate::command::{materialized, source, text_column};
use crate::parse::{Command, JobCommand, MaterializedCommand, Options, Timing};
use crate::{Session, Statement};

enum Work {
    Nothing,
    /// With the session that it is to run in.
    Run(Command, Box<Session>),
    Source(TableName, Source),
    Job(Job),
    Scheduled(Box<Scheduled>),
    Remove(Job),
}

struct Scheduled {
    session: Session,
    name: String,
    options: Options,
    timing: Timing,
    statement: String,
    file: String,
}

struct Step {
    kind: &'static str,
    name: String,
    action: &'static str,
    work: Work,
}

struct Plan {
    /// Follows the script's `USE` and `SET`, and sees its sources.
    session: Session,
    file: String,
    steps: Vec<Step>,
}

/// Jobs that came from an earlier version of `file`, and are not in this one, are stopped, or with `prune` dropped.
pub(in crate::command) async fn apply(
    session: &mut Session,
    script: &str,
    file: &str,
    dry_run: bool,
    prune: bool,
) -> Result<RecordBatch> {
    let mut plan = Plan { session: session.fork(), file: file.into(), steps: Vec::new() };
    plan.session.readable_sources = Some(Vec::new());
    for statement in Statement::split(script).map_err(|error| error.within(file))? {
        let line = statement.line();
        Box::pin(plan.add(statement)).await.map_err(|error| error.within(format!("{file}, line {line}")))?;
    }
    for mut job in Jobs::new(&session.catalog).list().await? {
        // Another tenant's file may have the same name.
        let is_own = job.owner == *session.catalog.principal()
            || job.owner.user().is_none() && job.require_owner(&session.catalog).is_ok();
        if job.file.as_deref() == Some(file)
            && is_own
            && !plan.declares("job", &job.name)
            && (prune || !job.has_left_file)
        {
            (job.is_stopped, job.has_left_file) = (true, true);
            let (name, (action, work)) = (
                job.name.clone(),
                if prune { ("drop", Work::Remove(job)) } else { ("stop", Work::Job(job)) },
            );
            plan.steps.push(Step { kind: "job", name, action, work });
        }
    }
    session.warnings.append(&mut plan.session.warnings);
    let report = RecordBatch::try_from_iter([
        ("kind", text_column(&plan.steps, |step| Some(step.kind))),
        ("name", text_column(&plan.steps, |step| Some(&step.name))),
        ("action", text_column(&plan.steps, |step| Some(step.action))),
    ])?;
    for Step { kind, name, work, .. } in plan.steps.into_iter().filter(|_| !dry_run) {
        let outcome = Box::pin(work.run(session)).await;
        outcome.map_err(|error| {
            error
                .within(format!("{kind} {name}"))
                .with_help("what comes before it has been applied; correct this, and apply the file again")
        })?;
    }
    Ok(report)
}

impl Work {
    async fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Run(command, mut own) => {
                Box::pin(command.run(&mut own)).await.map(|_| session.warnings.append(&mut own.warnings))
            }
            Self::Source(name, source) => source::store(session, &name, &source, true).await,
            Self::Job(mut job) => {
                // Storing its source has restarted it, and its table may have been made only now.
                job.revision = Jobs::new(&session.catalog)
                    .find(&job.name)
                    .await?
                    .filter(|stored| stored.id == job.id)
                    .map_or(0, |stored| stored.revision);
                if !job.has_left_file {
                    session.plan_job(&mut job).await?.check(&session.catalog).await?;
                }
                save(session, job).await
            }
            Self::Scheduled(scheduled) => {
                let Scheduled { session: mut own, name, options, timing, statement, file } = *scheduled;
                own.warnings.clear();
                let old = Jobs::new(&session.catalog).find(&name).await?;
                let mut job = define(&mut own, &name, options, Some(timing), statement, old.as_ref()).await?;
                job.is_stopped &= !std::mem::take(&mut job.has_left_file);
                job.file = Some(file);
                session.warnings.append(&mut own.warnings);
                save(session, job).await
            }
            Self::Remove(job) => remove(session, Jobs::new(&session.catalog).get(&job.name).await?).await,
        }
    }
}

impl Plan {
    fn declares(&self, kind: &str, name: &str) -> bool {
        self.steps.iter().any(|step| step.kind == kind && same_name(&step.name, name))
    }

    async fn check_database(&self, name: &str) -> Result<()> {
        if self.declares("database", name) {
            Ok(())
        } else {
            self.session.catalog.find_database(name).await.map(drop)
        }
    }

    async fn add(&mut self, statement: Statement) -> Result<()> {
        let (command, catalog) = (statement.parse()?, self.session.catalog.clone());
        let create = |command, session: &Session| {
            let mut own = session.fork();
            own.readable_sources = None;
            ("create", Work::Run(command, Box::new(own)))
        };
        let (kind, name, (action, work)) = match command {
            Command::Use(name) => {
                return self.check_database(&name).await.map(|()| self.session.database = name);
            }
            Command::SetTimeZone(zone) => return self.session.set_time_zone(&zone),
            Command::CreateDatabase { ref name, .. } => {
                let exists = catalog.databases().await?.iter().any(|known| same_name(known, name));
                (
                    "database",
                    name.clone(),
                    if exists { ("none", Work::Nothing) } else { create(command, &self.session) },
                )
            }
            Command::CreateTable { ref name, ref definition, rows: None, .. } => {
                let name = self.session.table_name(name)?;
                self.check_database(name.database()).await?;
                let step = match catalog.table_schema(&name).await {
                    Err(error) if error.kind() == ErrorKind::NotFound => create(command, &self.session),
                    schema => {
                        let schema = schema?;
                        let is_alike = |(a, b): (&tarn_table::Field, &tarn_table::Field)| {
                            same_name(&a.name, &b.name)
                                && a.data_type.kind.to_string() == b.data_type.kind.to_string()
                        };
                        let is_same = schema.fields.len() == definition.columns.len()
                            && schema.fields.iter().zip(&definition.columns).all(is_alike)
                            && definition
                                .options
                                .iter()
                                .all(|(key, value)| schema.options.get(key).is_none_or(|own| own == value));
                        (
                            if is_same { "none" } else { "none, though it differs: use ALTER TABLE" },
                            Work::Nothing,
                        )
                    }
                };
                ("table", name.to_string(), step)
            }
            Command::CreateSource { name, source, .. } => {
                let name = self.session.table_name(&name)?;
                self.check_database(name.database()).await?;
                let source = source::check(&mut self.session, &name, source).await?;
                self.session.readable_sources.get_or_insert_default().push((name.clone(), source.clone()));
                let step = match catalog.source(&name).await? {
                    Some((_, stored)) if stored == source => ("none", Work::Nothing),
                    stored => (
                        if stored.is_some() { "update" } else { "create" },
                        Work::Source(name.clone(), source),
                    ),
                };
                ("source", name.to_string(), step)
            }
            Command::Job(JobCommand::Create { name, options, timing, statement, .. }) => {
                let step = self.job(&name, options, timing, statement).await?;
                ("job", name, step)
            }
            Command::Materialized(MaterializedCommand::Create { table, .. }) => {
                let name = self.session.table_name(&table.name)?;
                self.check_database(name.database()).await?;
                let old = materialized::job_of(&self.session, &name).await?;
                let is_same = old.as_ref().is_some_and(|old| materialized::is_as_declared(old, &table));
                let command = Command::Materialized(MaterializedCommand::Create {
                    table,
                    if_absent: false,
                    or_alter: true,
                });
                let (action, work) = create(command, &self.session);
                (
                    "table",
                    name.to_string(),
                    if is_same { ("none", Work::Nothing) } else { (old.map_or(action, |_| "update"), work) },
                )
            }
            Command::Materialized(ref history @ MaterializedCommand::CreateHistory { .. }) => {
                let name = self.session.table_name(history.table().expect("it names one"))?;
                self.check_database(name.database()).await?;
                let exists = materialized::job_of(&self.session, &name).await?.is_some();
                (
                    "table",
                    name.to_string(),
                    if exists { ("none", Work::Nothing) } else { create(command, &self.session) },
                )
            }
            _ => {
                return Err(Error::invalid("this statement cannot be applied").with_help(
                    "the file may hold USE, SET TIME ZONE, and the CREATE statements of databases, tables of any kind and jobs",
                ));
            }
        };
        if self.declares(kind, &name) {
            return Err(Error::invalid(format!("{kind} {name} is declared twice")));
        }
        self.steps.push(Step { kind, name, action, work });
        Ok(())
    }

    async fn job(
        &mut self,
        name: &str,
        options: Options,
        timing: Option<Timing>,
        statement: String,
    ) -> Result<(&'static str, Work)> {
        let old = Jobs::new(&self.session.catalog).find(name).await?;
        if let Some(timing) = timing {
            return self.scheduled_job(name, options, timing, statement, old).await;
        }
        let job =
            match define(&mut self.session, name, options.clone(), None, statement.clone(), old.as_ref())
                .await
            {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Forbidden)
                        && old.is_none() =>
                {
                    // Its table is yet to be made, so only its query can be checked.
                    let mut job = Job::default();
                    (job.name, job.options, job.statement) = (name.into(), options, statement);
                    job.owner = self.session.catalog.principal().clone();
                    (job.database, job.time_zone) =
                        (self.session.database.clone(), self.session.time_zone().into());
                    drop(self.session.plan_job(&mut job).await);
                    // A job that reads a table of the file cannot be planned at all.
                    let may_read_new = job.target.is_empty()
                        && self.steps.iter().any(|step| step.kind == "table" && step.action == "create");
                    if self.declares("table", &job.target)
                        || may_read_new
                        || error.kind() == ErrorKind::Forbidden
                            && self.steps.iter().any(|step| step.kind == "source" && step.action == "create")
                    {
                        job
                    } else {
                        return Err(error);
                    }
                }
                job => job?,
            };
        Ok(self.step_for(job, old))
    }

    /// The tables and jobs that it names may be made by this file, so it is defined again when its turn comes.
    async fn scheduled_job(
        &mut self,
        name: &str,
        options: Options,
        timing: Timing,
        statement: String,
        old: Option<Job>,
    ) -> Result<(&'static str, Work)> {
        for other in timing.after.iter().filter(|other| !self.declares("job", other)) {
            Jobs::seen_by(&self.session.catalog)
                .get(other)
                .await
                .map_err(|error| error.with_help("declare it further up"))?;
        }
        let mut own = self.session.fork();
        let defined = match define(
            &mut own,
            name,
            options.clone(),
            Some(timing.clone()),
            statement.clone(),
            old.as_ref(),
        )
        .await
        {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            defined => Some(self.step_for(defined?, old.clone())),
        };
        let action = defined.map_or(if old.is_some() { "update" } else { "create" }, |(action, _)| action);
        let (name, file) = (name.into(), self.file.clone());
        Ok((
            action,
            if action == "none" {
                Work::Nothing
            } else {
                Work::Scheduled(Box::new(Scheduled { session: own, name, options, timing, statement, file }))
            },
        ))
    }

    fn step_for(&self, mut job: Job, old: Option<Job>) -> (&'static str, Work) {
        job.is_stopped &= !std::mem::take(&mut job.has_left_file);
        job.file = Some(self.file.clone());
        match old {
            Some(old) if is_same_but_for_notes(&old, &job) => ("none", Work::Nothing),
            old => (if old.is_some() { "update" } else { "create" }, Work::Job(job)),
        }
    }
}

/// A job that an earlier release stored may not say what it reads or alters.
fn is_same_but_for_notes(old: &Job, new: &Job) -> bool {
    let mut new = new.clone();
    new.reads.retain(|_, _| !old.reads.is_empty());
    new.alters.retain(|_| !old.alters.is_empty());
    new == *old
}
