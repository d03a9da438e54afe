//! A connection whose results are text, printed as the log prints it.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use sqlx::postgres::{PgConnectOptions, PgConnection, PgSslMode};
use sqlx::{Column as _, Connection, Executor, Row as _};
use tarn_table::{Error, ErrorKind, Result};

use crate::source::database::endpoint::{Endpoint, Tls};
use crate::source::database::rows::{Cell, Row};
use crate::source::root_cause;

/// Whatever the server's and the user's defaults are.
pub(super) const SETTINGS: [(&str, &str); 8] = [
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("statement_timeout", "0"),
    // A policy that would hide rows from a copy fails it.
    ("row_security", "off"),
];

pub(in crate::source::database) struct Session {
    connection: PgConnection,
    endpoint: Endpoint,
}

pub(in crate::source::database) fn string(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

fn failure(endpoint: &Endpoint, cause: sqlx::Error) -> Error {
    let sqlx::Error::Database(refusal) = &cause else { return endpoint.failure(root_cause(&cause)) };
    let error = endpoint.failure(refusal.message());
    match refusal.code().as_deref() {
        Some("42501") => Error::new(ErrorKind::Denied, error.message()),
        Some("42P01" | "3F000") => Error::new(ErrorKind::NotFound, error.message()),
        Some("53400") => error.with_help("drop a slot that is not used, or raise max_replication_slots"),
        _ => error,
    }
}

impl Session {
    pub(in crate::source::database) async fn connect(endpoint: &Endpoint) -> Result<Self> {
        let mode = match endpoint.tls {
            Tls::Disable => PgSslMode::Disable,
            Tls::Prefer => PgSslMode::Prefer,
            Tls::Require => PgSslMode::Require,
            Tls::VerifyAuthority => PgSslMode::VerifyCa,
            Tls::VerifyName => PgSslMode::VerifyFull,
        };
        let options = PgConnectOptions::new_without_pgpass()
            .host(&endpoint.host)
            .port(endpoint.port)
            .username(&endpoint.user)
            .password(&endpoint.password)
            .database(endpoint.database.as_ref().unwrap_or(&endpoint.user))
            .application_name("tarn")
            .ssl_mode(mode);
        let options = endpoint.authority.iter().fold(options, PgConnectOptions::ssl_root_cert);
        let connecting =
            async { PgConnection::connect_with(&options).await.map_err(|cause| failure(endpoint, cause)) };
        let mut session =
            Self { connection: endpoint.in_time(connecting).await?, endpoint: endpoint.clone() };
        let settings = SETTINGS
            .into_iter()
            .chain([("idle_in_transaction_session_timeout", "0"), ("lock_timeout", "30s")]);
        session
            .query(&String::from_iter(settings.map(|(name, value)| format!("SET {name} = '{value}';"))))
            .await?;
        Ok(session)
    }

    pub(in crate::source::database) fn rows<'a>(&'a mut self, sql: &'a str) -> BoxStream<'a, Result<Row>> {
        let (endpoint, mut known) = (&self.endpoint, None);
        let convert = move |row: sqlx::postgres::PgRow| {
            let names =
                || Arc::new(row.columns().iter().map(|column| (column.name().to_owned(), "")).collect());
            let cell = |position| {
                let text = row.try_get_raw(position).ok().and_then(|value| value.as_bytes().ok());
                text.map_or(Cell::Null, |text| Cell::Text(Bytes::copy_from_slice(text)))
            };
            Row {
                columns: Arc::clone(known.get_or_insert_with(names)),
                cells: (0..row.len()).map(cell).collect(),
            }
        };
        self.connection.fetch(sql).map_ok(convert).map_err(|cause| failure(endpoint, cause)).boxed()
    }

    /// NULL is the empty string.
    pub(super) async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let text = |cell: Cell| {
            if let Cell::Text(text) = cell {
                String::from_utf8_lossy(&text).into_owned()
            } else {
                String::new()
            }
        };
        self.rows(sql).map_ok(move |row| row.cells.into_iter().map(text).collect()).try_collect().await
    }

    /// Empty if there is no row.
    pub(super) async fn value(&mut self, sql: &str) -> Result<String> {
        Ok(self.query(sql).await?.into_iter().flatten().next().unwrap_or_default())
    }
}
