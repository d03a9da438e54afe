//! What drivers send around their queries: transactions, and changes of settings.
//!
//! Each statement commits by itself. So `BEGIN` and `COMMIT` change nothing, and a `ROLLBACK` that would have
//! to undo a write is an error: its client must not believe that it did.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use regex::Regex;
use tarn_sql::Statement;
use tarn_table::{Error, Result};

use super::connection::{Connection, Outcome};
use super::cursor::Cursor;
use super::settings::{READ_ONLY, Settings};
use crate::engine::Batches;

#[derive(Default)]
pub(super) struct Transaction {
    pub(super) is_read_only: bool,
    pub(super) writes: usize,
    /// With the writes before each.
    savepoints: Vec<(String, usize)>,
    /// What `SET LOCAL` has changed, with the values to go back to.
    local: Vec<(String, String)>,
}

pub(super) enum Control {
    /// With whether it is read-only, if that is said.
    Begin(Option<bool>),
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    SetTransaction(Option<bool>),
    Set(String, Option<String>),
    SetLocal(String, Option<String>),
    Show(String),
    /// `None` is all of them.
    Deallocate(Option<String>),
    Discard,
    /// It has nothing to do here; this is its tag.
    Idle(&'static str),
    Refused(&'static str),
}

impl Control {
    pub(super) fn recognise(statement: &Statement) -> Option<Self> {
        const VERBS: &str =
            "begin start commit end rollback abort savepoint release set reset show deallocate discard";
        static SET: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?is)^set\s+(?:session\s+|local\s+)?(\w+)(?:\s*=|\s+to\s)\s*(.*?)\s*$")
                .expect("it is valid")
        });
        let verb = statement.first_word();
        let text = VERBS.split(' ').any(|known| known == verb).then(|| statement.text())?;
        let lower = text.to_lowercase();
        let words: Vec<&str> = lower.split_whitespace().collect();
        let phrase = words.join(" ");
        let read_only = [("read only", true), ("read write", false)]
            .into_iter()
            .find(|(said, _)| phrase.contains(said))
            .map(|(_, is)| is);
        let last = || text.split_whitespace().last().unwrap_or_default().trim_matches('"').to_owned();
        Some(match words[..] {
            _ if phrase.contains("level serializable") || phrase.contains("level repeatable") => {
                Self::Refused("each statement reads the newest commits, so only READ COMMITTED is supported")
            }
            ["begin", "statement", ..] => return None,
            ["begin", ..] | ["start", "transaction", ..] => Self::Begin(read_only),
            ["commit" | "end"] | ["commit" | "end", "work" | "transaction"] => Self::Commit,
            ["rollback" | "abort"] | ["rollback" | "abort", "work" | "transaction"] => Self::Rollback,
            ["rollback", ..] if words.contains(&"to") => Self::RollbackTo(last()),
            ["savepoint", _] => Self::Savepoint(last()),
            ["release", ..] => Self::Idle("RELEASE"),
            ["deallocate", .., "all"] => Self::Deallocate(None),
            ["deallocate", ..] => Self::Deallocate(Some(last())),
            ["discard" | "reset", "all"] => Self::Discard,
            ["reset", name] => Self::Set(name.into(), None),
            ["set", "transaction", ..] => Self::SetTransaction(read_only),
            ["set", "session", "characteristics", ..] => match read_only {
                Some(is) => Self::Set(READ_ONLY.into(), Some(if is { "on" } else { "off" }.into())),
                None => Self::Idle("SET"),
            },
            ["show", "transaction", "isolation", "level"] => Self::Show("transaction_isolation".into()),
            ["show", "time", "zone"] => Self::Show("timezone".into()),
            ["show", name] if Settings::has(name) => Self::Show(name.into()),
            _ => {
                let (_, [name, value]) = SET.captures(&text)?.extract();
                let value = (!value.eq_ignore_ascii_case("default"))
                    .then(|| value.trim_matches('\'').replace("''", "'"));
                let set = if words[1] == "local" { Self::SetLocal } else { Self::Set };
                Settings::has(&name.to_lowercase()).then(|| set(name.to_lowercase(), value))?
            }
        })
    }
}

fn check_undoable(writes: usize) -> Result<()> {
    (writes == 0).then_some(()).ok_or_else(|| {
        Error::unsupported(format!(
            "nothing was rolled back: each statement commits by itself, and {writes} had written"
        ))
        .with_help("to undo them, use CALL sys.rollback_to_timestamp")
    })
}

impl Connection<'_> {
    /// Gives the number of its writes.
    async fn end_transaction(&mut self) -> Result<usize> {
        let Some(ended) = self.transaction.take() else { return Ok(0) };
        for (name, value) in ended.local.iter().rev() {
            self.settings.set(name, Some(value), &mut *self.session.lock().await).await?;
        }
        self.report_settings().await;
        Ok(ended.writes)
    }

    pub(super) async fn control(&mut self, control: &Control) -> Result<Outcome> {
        let tag = match control {
            Control::Begin(read_only) => {
                let is_read_only = self.settings.is_read_only();
                let open = self
                    .transaction
                    .get_or_insert_with(|| Transaction { is_read_only, ..Transaction::default() });
                open.is_read_only = read_only.unwrap_or(open.is_read_only);
                "BEGIN"
            }
            Control::Commit => self.end_transaction().await.map(|_| "COMMIT")?,
            Control::Rollback => check_undoable(self.end_transaction().await?).map(|()| "ROLLBACK")?,
            Control::SetLocal(name, value) => {
                if let Some(open) = &mut self.transaction {
                    let session = &mut *self.session.lock().await;
                    open.local.extend(
                        self.settings.all(session).remove(name.as_str()).map(|old| (name.clone(), old)),
                    );
                    self.settings.set(name, value.as_deref(), session).await?;
                }
                self.report_settings().await;
                "SET"
            }
            Control::Savepoint(name) => {
                if let Some(open) = &mut self.transaction {
                    open.savepoints.retain(|(earlier, _)| earlier != name);
                    open.savepoints.push((name.clone(), open.writes));
                }
                "SAVEPOINT"
            }
            Control::RollbackTo(name) => {
                let since = |open: &Transaction| {
                    Some(open.writes - open.savepoints.iter().find(|(known, _)| known == name)?.1)
                };
                let writes = self
                    .transaction
                    .as_ref()
                    .and_then(since)
                    .ok_or_else(|| Error::invalid(format!("there is no savepoint {name}")))?;
                check_undoable(writes).map(|()| "ROLLBACK")?
            }
            Control::SetTransaction(read_only) => {
                self.transaction.iter_mut().zip(read_only).for_each(|(open, is)| open.is_read_only = *is);
                "SET"
            }
            Control::Set(name, value) => {
                self.settings.set(name, value.as_deref(), &mut *self.session.lock().await).await?;
                self.report_settings().await;
                "SET"
            }
            Control::Show(name) => {
                let value = self.settings.all(&*self.session.lock().await).remove(name.as_str());
                let batch = RecordBatch::try_from_iter([(
                    name,
                    Arc::new(StringArray::from(vec![value])) as ArrayRef,
                )])?;
                return Cursor::new(Batches::of(batch.schema(), vec![batch])).map(Outcome::Rows);
            }
            Control::Deallocate(name) => {
                self.extended.statements.retain(|known, _| name.as_ref().is_some_and(|name| name != known));
                "DEALLOCATE"
            }
            Control::Discard => {
                self.session = self.engine.new_session(&self.caller(), None, None).await?;
                self.settings =
                    Settings::new(self.settings.initial.clone(), &mut *self.session.lock().await).await?;
                self.report_settings().await;
                "RESET"
            }
            Control::Idle(tag) => tag,
            Control::Refused(cause) => return Err(Error::unsupported(cause)),
        };
        Ok(Outcome::Tag(tag.into()))
    }
}
