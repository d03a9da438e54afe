//! The metadata store: SQLite, PostgreSQL or MySQL.
//!
//! One task owns one connection, so a caller who gives up never leaves half a transaction. The connection also
//! holds the lock that keeps a second server out, which therefore ends with the process.

mod connection;
mod migrations;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use sqlx::Row as _;
use sqlx::any::AnyRow;
use tarn_table::{Error, ErrorKind, Result};
use tokio::sync::{mpsc, oneshot};

use connection::{Connection, Target};

/// How often an idle connection is tried, since its lock would end with it unnoticed.
const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) enum Value {
    Int(i64),
    Text(String),
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

/// Its parameters are written `?`. None is ever NULL, whose type PostgreSQL would want.
#[derive(Clone)]
pub(super) struct Sql(String, Vec<Value>);

pub(super) fn sql(text: &str, values: impl IntoIterator<Item = Value>) -> Sql {
    Sql(text.into(), values.into_iter().collect())
}

/// As in `(?, ?), (?, ?)`.
pub(super) fn placeholders(rows: usize, columns: usize) -> String {
    vec![format!("({})", vec!["?"; columns].join(", ")); rows].join(", ")
}

pub(super) struct Row(AnyRow);

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Corrupt, format!("the metadata store is damaged: {cause}"))
}

impl Row {
    pub(super) fn int(&self, column: usize) -> Result<i64> {
        self.0.try_get(column).map_err(damaged)
    }

    /// MySQL's driver gives long and case-sensitive text as bytes.
    pub(super) fn text(&self, column: usize) -> Result<String> {
        self.0
            .try_get(column)
            .or_else(|_| String::from_utf8(self.0.try_get(column).map_err(damaged)?).map_err(damaged))
    }

    pub(super) fn json<T: serde::de::DeserializeOwned>(&self, column: usize) -> Result<T> {
        serde_json::from_str(&self.text(column)?).map_err(damaged)
    }
}

pub(super) fn to_json(value: &impl serde::Serialize) -> Value {
    Value::Text(serde_json::to_string(value).expect("a plain struct"))
}

type Request = (Vec<Sql>, oneshot::Sender<Result<Vec<Row>>>);

pub(super) struct Store {
    requests: mpsc::UnboundedSender<Request>,
    /// Without its password.
    pub(super) name: String,
}

impl Store {
    /// Without a URL, it is SQLite in `default_file`. `is_held` is kept true while no other server can have the store.
    pub(super) async fn open(
        url: Option<&str>,
        default_file: PathBuf,
        is_held: Arc<AtomicBool>,
    ) -> Result<Self> {
        let mut connection = Connection::open(Target::new(url, default_file)?).await?;
        migrations::migrate(&mut connection).await?;
        let (name, (requests, mut queue)) =
            (connection.name().to_owned(), mpsc::unbounded_channel::<Request>());
        is_held.store(true, Relaxed);
        tokio::spawn(async move {
            loop {
                match tokio::time::timeout(HEARTBEAT, queue.recv()).await {
                    Ok(Some((statements, reply))) => drop(reply.send(connection.run(statements).await)),
                    Ok(None) => return,
                    Err(_) => drop(connection.run(Vec::new()).await),
                }
                is_held.store(connection.holds_lock(), Relaxed);
            }
        });
        Ok(Self { requests, name })
    }

    async fn run(&self, statements: Vec<Sql>) -> Result<Vec<Row>> {
        let (reply, replied) = oneshot::channel();
        drop(self.requests.send((statements, reply)));
        replied.await.map_err(|_| Error::new(ErrorKind::Internal, "the metadata store has stopped"))?
    }

    pub(super) async fn query(&self, query: Sql) -> Result<Vec<Row>> {
        self.run(vec![query]).await
    }

    /// All or nothing, and durable. After an error it is not known which.
    pub(super) async fn transact(&self, statements: Vec<Sql>) -> Result<()> {
        if statements.is_empty() { Ok(()) } else { self.run(statements).await.map(drop) }
    }
}
