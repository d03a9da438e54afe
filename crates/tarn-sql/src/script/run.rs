//! One attempt at a scheduled run.
//!
//! A statement that writes a table commits its run and its number with its rows, so an attempt that repeats it can tell.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use serde::Deserialize;
use tarn_catalog::{AuditEvent, AuditRecord};
use tarn_service::{Attempt, Clock, Job};
use tarn_table::{Error, Progress, Result, SnapshotId, Table, TableWriter};

use crate::command::count_rows;
use crate::error::task_failure;
use crate::{Effect, Outcome, Session, Statement};

pub(crate) struct Step {
    job_id: String,
    run_id: String,
    number: usize,
    open_runs: Vec<String>,
    is_retry: bool,
}

/// What a table stores for a job: the runs and statements that it has had, while those runs may be tried again.
type Applied = BTreeSet<(String, usize)>;

pub(crate) enum Claim {
    /// It is no step of a run.
    Free,
    Held(Box<Progress>, Applied),
    /// An earlier attempt has committed it.
    Applied,
}

/// For each statement, one of it and all before it.
fn digests(steps: &[Statement]) -> Vec<u64> {
    let next = |digest: &mut u64, step: &Statement| {
        *digest = twox_hash::XxHash64::oneshot(
            *digest,
            String::from_iter(step.text().split_whitespace()).as_bytes(),
        );
        Some(*digest)
    };
    steps.iter().scan(0, next).collect()
}

impl Session {
    /// Whether an earlier attempt at this statement may have created the table, and has left it empty or filled it.
    pub(crate) async fn has_begun(&self, table: &Table) -> Result<bool> {
        Ok(self.script.step.as_ref().is_some_and(|step| step.is_retry)
            && (table.newest_mark().await?.snapshot().0 == 0
                || matches!(self.claim(table).await?, Claim::Applied)))
    }

    /// Call it before the statement reads anything. It fences an earlier attempt that is still going.
    pub(crate) async fn claim(&self, table: &Table) -> Result<Claim> {
        let Some(step) = &self.script.step else { return Ok(Claim::Free) };
        let progress = table.claim_progress(&step.job_id).await?;
        let mut applied = Applied::deserialize(progress.state()).unwrap_or_default();
        applied.retain(|(run, _)| step.open_runs.contains(run));
        Ok(if applied.insert((step.run_id.clone(), step.number)) {
            Claim::Held(Box::new(progress), applied)
        } else {
            Claim::Applied
        })
    }

    pub(crate) async fn commit(
        &mut self,
        table: &Table,
        writer: TableWriter,
        claim: Claim,
    ) -> Result<Option<SnapshotId>> {
        let committed = match claim {
            // A commit that has begun goes on even if the attempt is cut off, and holds the table's lock until it is over.
            Claim::Held(mut progress, applied) => {
                let commit = tokio::spawn(async move {
                    writer.commit_with(&mut progress, serde_json::json!(applied)).await
                });
                commit.await.map_err(task_failure)?.inspect(|_| self.catalog.expect_change(table))?
            }
            _ => self.catalog.commit(writer).await?,
        };
        self.warnings.extend(committed.warnings());
        Ok(committed.snapshot)
    }

    /// A job's statements, as they are for one logical time.
    pub(crate) fn steps_for(job: &Job, logical_millis: i64) -> Result<Vec<Statement>> {
        let clock = Clock::new(&job.time_zone)?;
        Statement::steps_of(&job.statement)?
            .into_iter()
            .map(|step| step.with_strings(|text| clock.fill(text, logical_millis)))
            .collect()
    }

    pub(crate) async fn attempt(&self, job: &Job, attempt: &Attempt) -> Result<()> {
        let (mut session, steps) = (self.as_written_in(job)?, Self::steps_for(job, attempt.logical_millis)?);
        let (count, digests) = (steps.len(), digests(&steps));
        // A table knows a statement by its number.
        if attempt.first_step > 0 && digests.get(attempt.first_step - 1) != Some(&attempt.digest) {
            return Err(Error::invalid(format!(
                "the first {} statements, which this run has done, have been changed since",
                attempt.first_step
            ))
            .with_help(format!("RUN JOB {} FOR its date starts it afresh", job.name)));
        }
        for (done, statement) in steps.into_iter().enumerate() {
            let (number, is_repeat) = (done + 1, done < attempt.first_step);
            // What the later statements need of the session is set up again.
            if is_repeat && session.purpose(&statement)?.effect != Effect::Sets {
                continue;
            }
            session.script.step = Some(Step {
                job_id: job.id.clone(),
                run_id: attempt.run_id.clone(),
                number,
                open_runs: attempt.open_runs.clone(),
                is_retry: attempt.is_retry && done == attempt.first_step,
            });
            let text = statement.shown_text();
            session.catalog.check_audit_room()?;
            let outcome = Box::pin(session.carry_out(statement)).await;
            session
                .catalog
                .audit(|| AuditRecord::new(AuditEvent::Statement, "job", &text, outcome.as_ref().err()));
            session
                .take_warnings()
                .iter()
                .for_each(|warning| attempt.log("warning", format!("Statement {number}: {warning}")));
            let message = outcome.map_err(|error| error.within(format!("statement {number}")))?;
            if !is_repeat {
                attempt.log("info", format!("Statement {number}: {message}"));
                attempt.reach(number, digests[done], number == count).await?;
            }
        }
        Ok(())
    }

    /// Runs a statement to its end, and says what it did.
    pub(super) async fn carry_out(&mut self, statement: Statement) -> Result<String> {
        Ok(match self.run(statement).await? {
            Outcome::Done { message, .. } => message,
            Outcome::Rows(rows) => format!(
                "Gave {}",
                count_rows(rows.try_fold(0, async |count, batch| Ok(count + batch.num_rows() as u64)).await?)
            ),
        })
    }
}
