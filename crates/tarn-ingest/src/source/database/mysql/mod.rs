//! MySQL and MariaDB, through the binary log.

mod log;
mod session;
mod statement;
mod values;

use futures::stream::BoxStream;
use tarn_table::{Error, ErrorKind, Result, TypeKind};

pub(super) use session::{Session, string};
pub(super) use statement::Statement;
pub(super) use values::{Value, literal, write_value};

use super::rows::{Cell, Row};
use super::shape::{Column, Difference, Shape};
use super::{Cut, Database, LogSource};
use crate::decode::mysql_type;
use crate::source::hash;

/// A position is a file's number, above this many bits of offset.
const OFFSET_BITS: u32 = 36;

/// A setting, the value that it must have where it exists, and what else that takes.
const SETTINGS: [(&str, &str, &str); 5] = [
    ("log_bin", "ON", ", by starting the server with --log-bin"),
    ("binlog_format", "ROW", ""),
    ("binlog_row_image", "FULL", ""),
    ("binlog_row_value_options", "", ""),
    ("log_bin_compress", "OFF", ""),
];

pub(super) struct Mysql<'a> {
    source: &'a LogSource,
    session: Session,
    server_id: u32,
    /// The log's files when they were last listed, each as the position of its end.
    file_ends: Vec<i64>,
    file_prefix: String,
}

fn position(file: &str, offset: u64) -> Option<i64> {
    let number: i64 = file
        .rsplit_once('.')?
        .1
        .parse()
        .ok()
        .filter(|number| (0..1 << (63 - OFFSET_BITS)).contains(number))?;
    (offset >> OFFSET_BITS == 0).then_some(number << OFFSET_BITS | offset as i64)
}

fn file_start(position: i64) -> i64 {
    position >> OFFSET_BITS << OFFSET_BITS
}

pub(super) fn parse_position(text: &str) -> Option<i64> {
    let (file, offset) = text.trim().rsplit_once(':')?;
    position(file, offset.parse().ok()?)
}

fn file_name(prefix: &str, position: i64) -> String {
    format!("{prefix}.{:06}", position >> OFFSET_BITS)
}

pub(super) fn spell_position(prefix: &str, position: i64) -> String {
    format!("{}:{}", file_name(prefix, position), position - file_start(position))
}

fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn relation(shape: &Shape) -> String {
    format!("{}.{}", identifier(&shape.schema), identifier(&shape.name))
}

impl<'a> Mysql<'a> {
    pub(super) async fn connect(source: &'a LogSource, job_id: &str) -> Result<Self> {
        let mut session = Session::connect(&source.endpoint).await?;
        let names = SETTINGS.map(|(name, ..)| format!("'{name}'")).join(", ");
        for found in session.query(&format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})")).await?
        {
            if let Some((name, wanted, how)) =
                SETTINGS.iter().find(|(name, wanted, _)| *name == found[0] && *wanted != found[1])
            {
                return Err(Error::invalid(format!("MySQL's {name} is {}", found[1]))
                    .with_help(format!("set {name} = '{wanted}'{how}")));
            }
        }
        // A second reader with the same id ends the first, as a job's new owner should.
        let server_id = source.server_id.unwrap_or(hash(job_id.as_bytes()) as u32 | 1 << 30);
        Ok(Self { source, session, server_id, file_ends: Vec::new(), file_prefix: String::new() })
    }

    fn grant(&self, error: Error, rights: &str) -> Error {
        match error.kind() {
            ErrorKind::Denied => Error::invalid(error.message())
                .with_help(format!("GRANT {rights} TO {}", self.source.endpoint.user)),
            _ => error,
        }
    }
}

impl Database for Mysql<'_> {
    type Log = log::Log;
    const ALTERS_SILENTLY: bool = false;

    async fn identity(&mut self) -> Result<String> {
        self.log_end().await?;
        // MariaDB has no uuid.
        let mut ids = self
            .session
            .query("SHOW GLOBAL VARIABLES WHERE Variable_name IN ('server_id', 'server_uuid')")
            .await?;
        ids.sort();
        Ok(format!("{} {}", Vec::from_iter(ids.iter().map(|id| id[1].as_str())).join("/"), self.file_prefix))
    }

    async fn claim_log(&mut self) -> Result<i64> {
        let end = self.log_end().await?;
        Ok(file_start(*self.file_ends.first().unwrap_or(&end)) + log::FIRST_OFFSET)
    }

    async fn log_end(&mut self) -> Result<i64> {
        let files = self
            .session
            .query("SHOW BINARY LOGS")
            .await
            .map_err(|error| self.grant(error, "REPLICATION CLIENT, REPLICATION SLAVE ON *.*"))?;
        self.file_ends = files.iter().filter_map(|file| position(&file[0], file[1].parse().ok()?)).collect();
        self.file_prefix =
            files.last().and_then(|file| file[0].rsplit_once('.')).unwrap_or_default().0.into();
        self.file_ends.last().copied().ok_or_else(|| self.source.endpoint.failure("it lists no binary log"))
    }

    fn distance(&self, from: i64, to: i64) -> i64 {
        let whole = self.file_ends.iter().filter(|end| (from..file_start(to)).contains(end));
        whole.chain([&to]).map(|end| end - from.max(file_start(*end))).sum()
    }

    async fn open_log(&mut self, from: i64) -> Result<log::Log> {
        let opened =
            log::Log::open(&self.source.endpoint, self.server_id, &file_name(&self.file_prefix, from), from)
                .await;
        opened.map_err(|error| self.grant(error, "REPLICATION SLAVE ON *.*"))
    }

    async fn shapes(&mut self, only: Option<(&str, &str)>) -> Result<Vec<Shape>> {
        let schemas = match only {
            Some((schema, _)) => vec![schema.to_owned()],
            None => self.session.query("SHOW DATABASES").await?.concat(),
        };
        let is_wanted = |schema: &&String| {
            self.source.schemas.matches(schema)
                && !["mysql", "sys", "information_schema", "performance_schema"].contains(&schema.as_str())
        };
        let mut shapes = Vec::new();
        for schema in schemas.iter().filter(is_wanted) {
            let table = only.map_or(String::new(), |(_, name)| format!("AND table_name = {}", string(name)));
            let from = |view: &str| {
                format!("FROM information_schema.{view} WHERE table_schema = {} {table}", string(schema))
            };
            let names = self
                .session
                .query(&format!("SELECT table_name {} AND table_type = 'BASE TABLE'", from("tables")))
                .await?
                .concat();
            let keys = format!(
                "SELECT table_name, column_name {} AND index_name = 'PRIMARY' ORDER BY seq_in_index",
                from("statistics")
            );
            let columns = format!(
                "SELECT table_name, column_name, column_type, character_set_name, is_nullable, \
                 COALESCE(column_default, 'NULL') <> 'NULL' OR extra <> '' {} ORDER BY ordinal_position",
                from("columns")
            );
            let (keys, columns) = (self.session.query(&keys).await?, self.session.query(&columns).await?);
            for name in names.into_iter().filter(|name| only.is_none_or(|(_, only)| only == name)) {
                let columns =
                    Vec::from_iter(columns.iter().filter(|row| row[0] == name).map(|row| column(row)));
                let key = keys.iter().filter(|row| row[0] == name).map(|row| row[1].clone()).collect();
                shapes.extend((!columns.is_empty()).then(|| Shape {
                    schema: schema.clone(),
                    name,
                    columns,
                    key,
                    ..Shape::default()
                }));
            }
        }
        Ok(shapes)
    }

    fn compare(old: &Shape, new: &Shape, statement: Option<&Statement>) -> Difference {
        statement
            .and_then(|statement| statement.difference(old, new))
            .unwrap_or(Difference { rows_changed: true, ..Difference::default() })
    }

    async fn watch(&mut self, shape: &Shape) -> Result<()> {
        let Some(column) = shape.columns.iter().find(|column| !values::is_readable(column)) else {
            return Ok(());
        };
        Err(Error::unsupported(format!(
            "column {} of {shape} is {} {}, which Tarn cannot read from the log",
            column.name, column.declared, column.charset
        ))
        .with_help("change its type, or name the table in 'excluding-tables'"))
    }

    async fn begin_snapshot(&mut self, shape: &Shape) -> Result<Option<(Shape, Cut)>> {
        // For these few statements no transaction is writing the table, so the log's end is exactly that of the snapshot.
        let mut locker = Session::connect(&self.source.endpoint).await?;
        match locker.query(&format!("LOCK TABLES {} READ", relation(shape))).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            locked => locked.map_err(|error| {
                self.grant(error, &format!("SELECT, LOCK TABLES ON {}.*", identifier(&shape.schema)))
            })?,
        };
        self.session.query("START TRANSACTION WITH CONSISTENT SNAPSHOT").await?;
        let cut = Cut { before: self.log_end().await?, ..Cut::default() };
        let found = self.shapes(Some((&shape.schema, &shape.name))).await?.pop();
        // This keeps DDL out from now on. It would wait behind any that is waiting for the lock, so that goes first.
        let (hold, started) =
            (format!("SELECT 1 FROM {} LIMIT 1", relation(shape)), std::time::Duration::from_millis(20));
        let unlock = async {
            tokio::time::sleep(started).await;
            locker.query("UNLOCK TABLES").await
        };
        futures::try_join!(self.session.query(&hold), unlock)?;
        if found != self.shapes(Some((&shape.schema, &shape.name))).await?.pop() {
            return Err(Error::new(ErrorKind::Conflict, format!("{shape} was altered as its copy began")));
        }
        match found {
            Some(found) => Ok(Some((found, cut))),
            None => self.end_snapshot().await.map(|()| None),
        }
    }

    async fn end_snapshot(&mut self) -> Result<()> {
        self.session.query("ROLLBACK").await.map(drop)
    }

    fn select(shape: &Shape, after: &[String], limit: Option<usize>) -> String {
        let key = Vec::from_iter(shape.key.iter().map(|name| identifier(name)));
        let columns = Vec::from_iter(shape.columns.iter().map(|column| identifier(&column.name))).join(", ");
        // MySQL reads a whole index to compare a row of values.
        let later = |rest: String, (name, value): (&String, &String)| {
            format!("({name} > {value} OR {name} = {value} AND {rest})")
        };
        let filter = if after.is_empty() {
            "TRUE".into()
        } else {
            key.iter().zip(after).rev().fold("FALSE".into(), later)
        };
        let order =
            limit.map_or(String::new(), |limit| format!(" ORDER BY {} LIMIT {limit}", key.join(", ")));
        format!("SELECT {columns} FROM {} WHERE {filter}{order}", relation(shape))
    }

    fn literal(column: &Column, cell: &Cell) -> Option<String> {
        literal(column, cell)
    }

    fn rows<'b>(&'b mut self, sql: &'b str) -> BoxStream<'b, Result<Row>> {
        self.session.rows(sql)
    }
}

fn column(row: &[String]) -> Column {
    let declared = &row[2];
    let kind = match values::family(declared) {
        "timestamp" => TypeKind::TimestampLtz(6),
        "datetime" => TypeKind::Timestamp(6),
        _ => mysql_type(declared),
    };
    Column {
        charset: row[3].clone(),
        is_required: row[4] == "NO",
        has_default: row[5] == "1",
        ..Column::new(&row[1], kind.nullable(), declared)
    }
}
