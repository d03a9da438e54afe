//! Statements, prepared or not.
//!
//! A statement starts when a client asks where its result is, and that result then waits to be fetched. A prepared
//! statement's handle is its text and its values, so the server keeps nothing for a client that never returns.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use serde::{Deserialize, Serialize};
use tarn_catalog::Principal;
use tarn_sql::{Effect, Parameter, Statement};
use tarn_table::{Error, ErrorKind, Result};

use super::{Call, Flight};
use crate::engine::{Answer, Batches, after_writes, split};
use crate::{locked, random_bytes};

/// A result that nobody fetches holds a turn.
const WAIT_LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Results(Arc<Mutex<HashMap<Bytes, (Principal, Batches)>>>);

impl Results {
    /// Gives the ticket.
    pub(super) fn park(&self, call: &Call, batches: Batches) -> Bytes {
        let ticket = Bytes::copy_from_slice(&random_bytes::<16>());
        locked(&self.0).insert(ticket.clone(), (call.caller.principal().clone(), batches));
        let (results, expiring) = (self.0.clone(), ticket.clone());
        tokio::spawn(async move {
            tokio::time::sleep(WAIT_LIMIT).await;
            locked(&results).remove(&expiring);
        });
        ticket
    }

    pub(super) fn take(&self, call: &Call, ticket: &Bytes) -> Result<Batches> {
        let own = locked(&self.0).remove(ticket).filter(|(owner, _)| owner == call.caller.principal());
        own.map(|(_, batches)| batches).ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format!("the result was fetched before, or not within {WAIT_LIMIT:?}"),
            )
            .with_help("run the query again")
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Handle {
    pub(super) sql: String,
    pub(super) values: Vec<Parameter>,
}

impl Handle {
    pub(super) fn of(sql: String) -> Self {
        Self { sql, values: Vec::new() }
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes)
            .map_err(|_| Error::invalid("this is not the handle of a prepared statement"))
    }

    pub(super) fn encode(&self) -> Bytes {
        serde_json::to_vec(self).expect("a plain struct").into()
    }
}

pub(super) fn rows_of(batch: &RecordBatch) -> impl Iterator<Item = Result<Vec<Parameter>>> {
    (0..batch.num_rows())
        .map(|row| batch.columns().iter().map(|array| Parameter::from_arrow(array, row)).collect())
}

fn bind(statement: &Statement, values: &[Parameter]) -> Result<Statement> {
    if values.len() > statement.parameter_count() {
        return Err(Error::invalid(format!(
            "the statement has {} parameters, but {} values",
            statement.parameter_count(),
            values.len()
        )));
    }
    statement.bind(values)
}

impl Flight {
    /// Runs a script, and gives the result of its last statement, to which the values belong.
    pub(super) async fn run(&self, call: &Call, handle: &Handle) -> Result<Answer> {
        let (session, mut statements) = (call.session(&self.engine).await?, split(&handle.sql)?);
        let last = bind(
            &statements.pop().ok_or_else(|| Error::invalid("the SQL has no statement"))?,
            &handle.values,
        )?;
        if ["use", "set", "create"].contains(&last.first_word().as_str())
            && session.lock().await.purpose(&last)?.effect == Effect::Sets
        {
            return Err(Error::unsupported(
                "Flight SQL has no sessions, so this would hold for no later statement",
            )
            .with_help("put it in the same call as the query, or send the header database or time-zone"));
        }
        let (mut answer, mut has_written) = (Answer::Done { message: String::new(), rows: 0 }, false);
        for statement in statements.into_iter().chain([last]) {
            answer.finish().await?;
            let reply = self.engine.run(&call.caller, &session, statement).await;
            let reply = reply.map_err(|error| if has_written { after_writes(error) } else { error })?;
            (answer, has_written) = (reply.answer, has_written || reply.effect == Effect::Writes);
        }
        Ok(answer)
    }

    /// Once for each row of values, or if none is sent, once. Each run is a commit of its own.
    pub(super) async fn run_for_each(
        &self,
        call: &Call,
        mut handle: Handle,
        values: impl Stream<Item = Result<RecordBatch>>,
    ) -> Result<u64> {
        let (mut values, mut changed, mut has_values) = (std::pin::pin!(values), 0, false);
        let mut runs = 0;
        while let Some(batch) = values.try_next().await? {
            has_values |= batch.num_columns() > 0;
            for row in rows_of(&batch).filter(|_| has_values).collect::<Vec<_>>() {
                handle.values = row?;
                if runs == 0 && split(&handle.sql)?.len() > 1 {
                    return Err(Error::invalid("a statement that runs for rows of values must be alone"));
                }
                let answer = self
                    .run(call, &handle)
                    .await
                    .map_err(|error| if runs > 0 { after_writes(error) } else { error })?;
                (changed, runs) = (changed + answer.finish().await?, runs + 1);
            }
        }
        if has_values { Ok(changed) } else { self.run(call, &handle).await?.finish().await }
    }

    /// The result's columns, where they can be told without running the statement or knowing its values.
    pub(super) async fn columns(&self, call: &Call, sql: &str) -> Result<Option<SchemaRef>> {
        let [statement] = &split(sql)?[..] else { return Ok(None) };
        if statement.parameter_count() > 0
            || !["select", "with", "values"].contains(&statement.first_word().as_str())
        {
            return Ok(None);
        }
        let schema: Arc<Schema> =
            self.engine.columns(&call.caller, &call.session(&self.engine).await?, statement.clone()).await?;
        Ok(Some(Batches::plain_schema(&schema)))
    }
}
