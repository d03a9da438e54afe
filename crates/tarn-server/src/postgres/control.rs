//! What drivers send around their queries: transactions and settings.
//!
//! Each statement commits by itself. So `BEGIN` and `COMMIT` change nothing, and a `ROLLBACK` that would have
//! to undo a write is an error: its client must not believe that it did.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use regex::Regex;
use tarn_sql::{Session, Statement};
use tarn_table::{Error, Result, parse_duration};

use super::SERVER_VERSION;
use super::connection::{Connection, Outcome};
use super::cursor::Cursor;
use crate::engine::Batches;

const READ_ONLY: &str = "default_transaction_read_only";

/// The client is told these, and their changes, unasked.
const REPORTED: [&str; 8] = [
    "server_version",
    "server_encoding",
    "client_encoding",
    "DateStyle",
    "TimeZone",
    "integer_datetimes",
    "standard_conforming_strings",
    "application_name",
];

/// With whether a client's value is kept. The others accept only what they are.
const SETTINGS: [(&str, &str, bool); 20] = [
    ("application_name", "", true),
    ("bytea_output", "hex", false),
    ("client_encoding", "UTF8", false),
    ("client_min_messages", "notice", true),
    ("datestyle", "ISO, MDY", false),
    (READ_ONLY, "off", true),
    ("default_transaction_isolation", "read committed", false),
    ("extra_float_digits", "1", true),
    ("idle_in_transaction_session_timeout", "0", true),
    ("integer_datetimes", "on", false),
    ("intervalstyle", "postgres", true),
    ("max_identifier_length", "200", false),
    ("search_path", "default", true),
    ("server_encoding", "UTF8", false),
    ("server_version", SERVER_VERSION, false),
    ("server_version_num", "150000", false),
    ("standard_conforming_strings", "on", false),
    ("statement_timeout", "0", true),
    ("timezone", "UTC", true),
    ("transaction_isolation", "read committed", false),
];

#[derive(Default)]
pub(super) struct Settings {
    changed: BTreeMap<&'static str, String>,
    pub(super) timeout: Option<Duration>,
}

impl Settings {
    pub(super) fn all(&self, session: &Session) -> BTreeMap<&'static str, String> {
        let mut all: BTreeMap<_, _> = SETTINGS
            .iter()
            .map(|(name, value, _)| (*name, (*value).into()))
            .chain(self.changed.clone())
            .collect();
        all.extend([
            ("timezone", flip_offset(session.time_zone())),
            ("search_path", session.database().into()),
        ]);
        all
    }

    pub(super) fn reported(&self, session: &Session) -> Vec<(&'static str, String)> {
        let all = self.all(session);
        REPORTED.iter().map(|name| (*name, all[name.to_lowercase().as_str()].clone())).collect()
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.changed
            .get(READ_ONLY)
            .is_some_and(|value| ["on", "true", "1", "yes"].contains(&value.to_lowercase().as_str()))
    }

    /// `None` is the default.
    pub(super) async fn set(&mut self, name: &str, value: Option<&str>, session: &mut Session) -> Result<()> {
        let Some((name, default, is_kept)) = SETTINGS.into_iter().find(|(known, ..)| *known == name) else {
            return Err(Error::unsupported(format!("SET {name} is not supported")));
        };
        let value = value.unwrap_or(default);
        let letters =
            |text: &str| text.split(',').next().unwrap_or_default().replace(['-', '\''], "").to_lowercase();
        match name {
            "timezone" => {
                session.set_time_zone(&match value.strip_prefix("GMT").or(value.strip_prefix("UTC")) {
                    // POSIX counts westwards, and so does JDBC's driver here.
                    Some(offset) if offset.starts_with(['+', '-']) => flip_offset(offset).replace("UTC", ""),
                    _ => value.into(),
                })?
            }
            "search_path" => {
                let mut names = value.split(',').map(|name| name.trim().trim_matches(['"', '\'']));
                let wanted = names.find(|name| !["$user", "pg_catalog", "public", ""].contains(name));
                session.use_database(wanted.unwrap_or(default)).await?;
            }
            "statement_timeout" => {
                let millis = parse_duration(value)
                    .ok_or_else(|| Error::invalid(format!("'{value}' is not a time such as 30s")))?;
                self.timeout = (millis > 0).then(|| Duration::from_millis(millis as u64));
            }
            // A terminal with no locale asks for this, and takes any bytes.
            "client_encoding" if ["sql_ascii", "unicode", "auto"].contains(&letters(value).as_str()) => {}
            _ if !is_kept && letters(value) != letters(default) => {
                return Err(Error::invalid(format!("{name} cannot be '{value}'"))
                    .with_help(format!("it is always '{default}'")));
            }
            _ => {}
        }
        self.changed.extend(is_kept.then(|| (name, value.replace('\0', ""))));
        Ok(())
    }
}

/// From `+08:00` to POSIX's `UTC-08:00`. A zone's name stays.
fn flip_offset(zone: &str) -> String {
    match zone.split_at_checked(1) {
        Some(("+", rest)) => format!("UTC-{rest}"),
        Some(("-", rest)) => format!("UTC+{rest}"),
        _ => zone.into(),
    }
}

#[derive(Default)]
pub(super) struct Transaction {
    pub(super) is_read_only: bool,
    pub(super) writes: usize,
    /// With the writes before each.
    savepoints: Vec<(String, usize)>,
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
        let is_setting = |name: &str| SETTINGS.iter().any(|(known, ..)| *known == name);
        let last = || text.split_whitespace().last().unwrap_or_default().trim_matches('"').to_owned();
        Some(match words[..] {
            _ if phrase.contains("level serializable") || phrase.contains("level repeatable") => {
                Self::Refused("each statement reads the newest commits, so only READ COMMITTED is supported")
            }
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
            ["show", name] if is_setting(name) => Self::Show(name.into()),
            _ => {
                let (_, [name, value]) = SET.captures(&text)?.extract();
                let value = (!value.eq_ignore_ascii_case("default"))
                    .then(|| value.trim_matches('\'').replace("''", "'"));
                is_setting(&name.to_lowercase()).then(|| Self::Set(name.to_lowercase(), value))?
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
    pub(super) async fn control(&mut self, control: &Control) -> Result<Outcome> {
        let tag = match control {
            Control::Begin(read_only) => {
                let is_read_only = read_only.unwrap_or(self.settings.is_read_only());
                self.transaction
                    .get_or_insert_with(|| Transaction { is_read_only, ..Transaction::default() });
                "BEGIN"
            }
            Control::Commit => {
                self.transaction = None;
                "COMMIT"
            }
            Control::Rollback => {
                check_undoable(self.transaction.take().map_or(0, |open| open.writes)).map(|()| "ROLLBACK")?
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
                let database = self.session.lock().await.database().to_owned();
                (self.session, self.settings) =
                    (self.engine.new_session(Some(&database), None).await?, Settings::default());
                self.report_settings().await;
                "RESET"
            }
            Control::Idle(tag) => tag,
            Control::Refused(cause) => return Err(Error::unsupported(cause)),
        };
        Ok(Outcome::Tag(tag.into()))
    }
}
