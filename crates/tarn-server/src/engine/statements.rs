//! SQL statements. A result is computed a little ahead of its reader, and holds its turn until it is read.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tarn_sql::{Effect, Outcome, Session, Statement};
use tarn_table::{Error, ErrorKind, Result};
use tokio::sync::{Mutex, mpsc, oneshot};

use super::{Batches, Caller, Engine, Work};

pub(crate) const MAX_SQL_BYTES: usize = 4 << 20;

pub(crate) type SharedSession = Arc<Mutex<Session>>;

pub(crate) struct Reply {
    pub(crate) answer: Answer,
    pub(crate) warnings: Vec<String>,
    /// As in `insert`.
    pub(crate) action: String,
    pub(crate) effect: Effect,
}

pub(crate) enum Answer {
    Rows(Batches),
    Done { message: String, rows: u64 },
}

impl Answer {
    /// Reads any rows to their end, since only then has the statement succeeded. Gives the rows that it changed.
    pub(crate) async fn finish(self) -> Result<u64> {
        match self {
            Self::Rows(batches) => batches.stream.try_for_each(|_| async { Ok(()) }).await.map(|()| 0),
            Self::Done { rows, .. } => Ok(rows),
        }
    }
}

/// "Nothing was done, so try again" is not true of a request whose earlier statements have written.
pub(crate) fn after_writes(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Busy => Error::new(ErrorKind::Cancelled, error.message())
            .with_help("the statements before it stay committed"),
        _ => error,
    }
}

pub(crate) fn split(script: &str) -> Result<Vec<Statement>> {
    if script.len() > MAX_SQL_BYTES {
        return Err(Error::new(
            ErrorKind::TooLarge,
            format!("the SQL is longer than {} MiB", MAX_SQL_BYTES >> 20),
        )
        .with_help("send it in parts, or load the rows with tarn ingest"));
    }
    Statement::split(script)
}

impl Engine {
    pub(crate) async fn new_session(
        &self,
        caller: &Caller,
        database: Option<&str>,
        zone: Option<&str>,
    ) -> Result<SharedSession> {
        let mut session = self.blank_session.fork_for(caller.principal());
        if let Some(database) = database {
            session.use_database(database).await?;
        }
        if let Some(zone) = zone.filter(|zone| *zone != session.time_zone()) {
            session.set_time_zone(zone)?;
        }
        Ok(Arc::new(Mutex::new(session)))
    }

    /// A query that the server wrote, of the `sys` tables that say how it is doing. The console repeats these all day, and
    /// must have them when the server is full. So they queue apart, and are neither listed nor audited.
    pub(crate) async fn watch(&self, caller: &Caller, query: &str) -> Result<Vec<Value>> {
        let _slot = self.watching.enter(self.query_timeout).await?;
        match self.blank_session.fork_for(caller.principal()).run(split(query)?.remove(0)).await? {
            Outcome::Rows(rows) => {
                Batches { schema: rows.schema(), id: None, stream: rows.boxed() }.objects().await
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The columns of a query's result. It is planned, and not run.
    pub(crate) async fn columns(
        self: &Arc<Self>,
        caller: &Caller,
        session: &SharedSession,
        query: Statement,
    ) -> Result<SchemaRef> {
        let (mut session, work) = (session.clone().lock_owned().await, Work::read(query.shown_text(), false));
        let planning = async move {
            if session.purpose(&query)?.effect == Effect::Reads
                && let Outcome::Rows(rows) = session.run(query).await?
            {
                return Ok(rows.schema());
            }
            Err(Error::invalid("the statement is not a query"))
        };
        self.perform(caller, work, planning).await
    }

    pub(crate) async fn run(
        self: &Arc<Self>,
        caller: &Caller,
        session: &SharedSession,
        statement: Statement,
    ) -> Result<Reply> {
        let mut session = session.clone().lock_owned().await;
        session.act_as(caller.principal());
        if statement.first_word() == "select" {
            let whole = async {
                let Some(rows) = session.look_up(&statement).await? else { return Ok(None) };
                Ok(Some(Batches::of(rows.schema(), rows.try_collect().await?)))
            };
            if let Some(found) = self.look_up(caller, || statement.text(), Box::pin(whole)).await? {
                return Ok(Reply {
                    answer: Answer::Rows(found),
                    warnings: Vec::new(),
                    action: "select".into(),
                    effect: Effect::Reads,
                });
            }
        }
        // Where a statement's secrets are is known only once it can be read.
        let unread = |_: &Error| {
            caller.audit(|| "...".into(), Some(&Error::invalid("the statement could not be read")))
        };
        let purpose = session.purpose(&statement).inspect_err(unread)?;
        let (action, effect) = (purpose.action, purpose.effect);
        let work = Work {
            text: statement.shown_text(),
            action: purpose.table.map(|table| (action.clone(), table)),
            writes: effect == Effect::Writes,
            is_light: purpose.is_light,
        };
        let ((started, has_started), (sender, mut receiver)) = (oneshot::channel(), mpsc::channel(2));
        let running = self.start(caller, work, async move {
            let (outcome, warnings) = (session.run(statement).await, session.take_warnings());
            drop(session);
            match outcome? {
                Outcome::Rows(mut rows) => {
                    // A query that fails before its first rows fails as a whole, in any protocol.
                    let first = rows.try_next().await?;
                    drop(started.send((rows.schema(), warnings)));
                    let mut next = first;
                    while let Some(batch) = next
                        && sender.send(batch).await.is_ok()
                    {
                        next = rows.try_next().await?;
                    }
                    Ok(None)
                }
                Outcome::Done { message, rows } => Ok(Some((Answer::Done { message, rows }, warnings))),
                _ => Err(Error::new(ErrorKind::Internal, "the statement has an unknown kind of result")),
            }
        })?;
        let Ok((schema, warnings)) = has_started.await else {
            let (answer, warnings) = running.outcome().await?.expect("a result without rows");
            return Ok(Reply { answer, warnings, action, effect });
        };
        let id = Some(running.id);
        let failure =
            stream::once(running.outcome()).filter_map(|outcome| std::future::ready(outcome.err().map(Err)));
        let stream =
            stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure).boxed();
        Ok(Reply { answer: Answer::Rows(Batches { schema, id, stream }), warnings, action, effect })
    }
}
