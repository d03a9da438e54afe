//! The settings that drivers read and set.

use std::collections::BTreeMap;
use std::time::Duration;

use tarn_sql::Session;
use tarn_table::{Error, Result, parse_duration};

use super::SERVER_VERSION;

pub(super) const READ_ONLY: &str = "default_transaction_read_only";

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

pub(super) struct Settings {
    /// What the client connected with, which a reset goes back to.
    pub(super) initial: Vec<(String, String)>,
    changed: BTreeMap<&'static str, String>,
    pub(super) timeout: Option<Duration>,
}

impl Settings {
    /// Those of `initial` that are unknown are passed over.
    pub(super) async fn new(initial: Vec<(String, String)>, session: &mut Session) -> Result<Self> {
        let mut settings = Self { initial: initial.clone(), changed: BTreeMap::new(), timeout: None };
        for (name, value) in initial.iter().filter(|(name, _)| Self::has(name)) {
            settings.set(name, Some(value), session).await?;
        }
        Ok(settings)
    }

    pub(super) fn has(name: &str) -> bool {
        SETTINGS.iter().any(|(known, ..)| *known == name)
    }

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
        self.changed.get(READ_ONLY).is_some_and(|value| value == "on")
    }

    /// `None` is the value that the connection began with.
    pub(super) async fn set(&mut self, name: &str, value: Option<&str>, session: &mut Session) -> Result<()> {
        let Some((name, default, is_kept)) = SETTINGS.into_iter().find(|(known, ..)| *known == name) else {
            return Err(Error::unsupported(format!("SET {name} is not supported")));
        };
        let initial = self.initial.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.clone());
        let mut value = value.or(initial.as_deref()).unwrap_or(default);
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
                let mut missing = None;
                for name in value.split(',').map(|name| name.trim().trim_matches(['"', '\''])) {
                    match session.use_database(name).await {
                        Ok(()) => return Ok(()),
                        // PostgreSQL's own default path.
                        Err(_) if ["$user", "pg_catalog", "public", ""].contains(&name) => {}
                        Err(error) => missing = Some(error),
                    }
                }
                missing.map_or(Ok(()), Err)?;
                session.use_database(default).await?;
            }
            READ_ONLY => {
                let flag = super::parameters::boolean(value)
                    .ok_or_else(|| Error::invalid(format!("{name} must be on or off")))?;
                value = if flag { "on" } else { "off" };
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
