//! The metadata store: SQLite, PostgreSQL or MySQL.
//!
//! One task owns one connection, so a caller who gives up never leaves half a transaction. The connection also
//! holds the lock that keeps a second server out, which therefore ends with the process.

mod connection;
mod migrations;

use std::path::PathBuf;

use sqlx::Row as _;
use sqlx::any::AnyRow;
use tarn_table::{Error, ErrorKind, Result};
use tokio::sync::{mpsc, oneshot};

use connection::{Connection, Target};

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
    /// Without a URL, it is SQLite in `default_file`.
    pub(super) async fn open(url: Option<&str>, default_file: PathBuf) -> Result<Self> {
        let mut connection = Connection::open(Target::new(url, default_file)?).await?;
        migrations::migrate(&mut connection).await?;
        let (name, (requests, mut queue)) =
            (connection.name().to_owned(), mpsc::unbounded_channel::<Request>());
        tokio::spawn(async move {
            while let Some((statements, reply)) = queue.recv().await {
                drop(reply.send(connection.run(statements).await));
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
