//! `pg_catalog` and `information_schema`, for the tools that list tables through them.
//!
//! Their queries nest correlated subqueries in ways that DataFusion cannot plan. So each is translated for
//! SQLite, and run on a catalog that is made for it in memory.

mod contents;
mod functions;
mod translate;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, BooleanArray, Int64Array, NullArray, RecordBatch, StringArray};
use arrow::datatypes::{Field, Schema};
use regex::Regex;
use rusqlite::types::Value;
use tarn_sql::{Parameter, Statement};
use tarn_table::{Error, ErrorKind, Result};

use super::types::IS_JSON;
use crate::engine::{Batches, Caller, Engine, Work};
use translate::{Kind, Translated};

const SCHEMA: &str = include_str!("schema.sql");
const MAX_ROWS: usize = 1_000_000;

/// What the answers depend on, beside the warehouse.
pub(super) struct Asker {
    pub(super) database: String,
    pub(super) user: String,
    pub(super) process: i32,
    pub(super) settings: BTreeMap<&'static str, String>,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is valid")
}

/// Whether a query reads the catalog's tables, or with no table at all, calls one of its functions.
pub(super) fn is_asked_by(statement: &Statement) -> bool {
    static TEXTS: LazyLock<Regex> = LazyLock::new(|| regex(r"(?s)'[^']*'|--[^\n]*|/\*.*?\*/"));
    static FROM: LazyLock<Regex> = LazyLock::new(|| regex(r"\bfrom\b"));
    static TABLES: LazyLock<Regex> = LazyLock::new(|| {
        let names = Vec::from_iter(
            regex(r"pg_catalog\.(pg_\w+)").captures_iter(SCHEMA).map(|found| found[1].to_owned()),
        )
        .join("|");
        regex(&format!(r#"\b(from|join)[\s(]+"?(pg_catalog"?\.|information_schema"?\.|({names})\b)"#))
    });
    static FUNCTIONS: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"\b(pg_catalog\.\w+|pg_\w+|version|current_(setting|database|schemas)|to_reg\w+|format_type)\s*\(|\b(current_(user|schema|catalog|role)|session_user)\b",
        )
    });
    if !["select", "with", "("].contains(&statement.first_word().as_str()) {
        return false;
    }
    let text = statement.text().to_lowercase();
    if !["pg_", "information_schema", "version", "current_", "session_user", "to_reg", "format_type"]
        .iter()
        .any(|hint| text.contains(hint))
    {
        return false;
    }
    let text = TEXTS.replace_all(&text, " ");
    TABLES.is_match(&text) || !FROM.is_match(&text) && FUNCTIONS.is_match(&text)
}

struct InterruptOnDrop(rusqlite::InterruptHandle);

impl Drop for InterruptOnDrop {
    fn drop(&mut self) {
        self.0.interrupt();
    }
}

fn failure(cause: rusqlite::Error) -> Error {
    let cause = match cause {
        rusqlite::Error::SqlInputError { msg, .. } => msg,
        other => other.to_string(),
    };
    Error::unsupported(format!("this catalog query is not supported: {cause}"))
        .with_help("only a part of pg_catalog is there, and it cannot be joined with tables; use SHOW TABLES, DESCRIBE or sys.tables")
}

pub(super) async fn answer(
    engine: &Arc<Engine>,
    caller: &Caller,
    asker: Asker,
    statement: &Statement,
    parameters: &[Parameter],
) -> Result<Batches> {
    statement.check_nesting()?;
    let (text, source, own) = (statement.text(), engine.clone(), caller.clone());
    let query = translate::translate(&text, parameters)?;
    let answering = async move {
        static NEEDS_TABLES: LazyLock<Regex> = LazyLock::new(|| {
            regex(
                r"(?i)pg_(class|attr|index|constraint|description|tables|views)|information_schema|_fact\('(class|view|visible|comment|index|constraint)",
            )
        });
        let databases = own.catalog.databases().await?;
        let relations =
            if NEEDS_TABLES.is_match(&query.sql) { source.relations(&own, true).await? } else { Vec::new() };
        let database = rusqlite::Connection::open_in_memory().map_err(failure)?;
        let _interrupt = InterruptOnDrop(database.get_interrupt_handle());
        let running = tokio::task::spawn_blocking(move || {
            contents::fill(&database, &asker, &databases, &relations).map_err(failure)?;
            run(&database, &query)
        });
        running.await.map_err(|cause| Error::new(ErrorKind::Internal, cause))?
    };
    let batch = engine.perform(caller, Work::read(text, true), answering).await?;
    Ok(Batches::of(batch.schema(), vec![batch]))
}

fn run(database: &rusqlite::Connection, query: &Translated) -> Result<RecordBatch> {
    let mut statement = database.prepare(&query.sql).map_err(failure)?;
    let names: Vec<String> = statement.column_names().into_iter().map(Into::into).collect();
    let (mut columns, mut rows) = (vec![Vec::new(); names.len()], statement.query([]).map_err(failure)?);
    while let Some(row) = rows.next().map_err(failure)? {
        if columns[0].len() == MAX_ROWS {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!("the catalog query gives more than {MAX_ROWS} rows"),
            ));
        }
        for (position, values) in columns.iter_mut().enumerate() {
            values.push(row.get::<_, Value>(position).map_err(failure)?);
        }
    }
    let column = |(name, values): (&String, &Vec<Value>)| {
        let (kind, array) = (query.kind_of(name), to_array(values, query.kind_of(name)));
        let field = Field::new(translate::shown_name(name), array.data_type().clone(), true);
        (
            field.with_metadata(
                (kind == Kind::Json).then(|| (IS_JSON.into(), String::new())).into_iter().collect(),
            ),
            array,
        )
    };
    let (fields, arrays): (Vec<_>, Vec<_>) = names.iter().zip(&columns).map(column).unzip();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

/// SQLite types values and not columns, so a column is of integers if all its values are.
fn to_array(values: &[Value], kind: Kind) -> ArrayRef {
    let integers =
        || values.iter().map(|value| if let Value::Integer(number) = value { Some(*number) } else { None });
    match kind {
        Kind::Bool => {
            Arc::new(BooleanArray::from_iter(integers().map(|number| number.map(|number| number != 0))))
        }
        _ if values.iter().all(|value| *value == Value::Null) => Arc::new(NullArray::new(values.len())),
        _ if values.iter().all(|value| matches!(value, Value::Null | Value::Integer(_))) => {
            Arc::new(Int64Array::from_iter(integers()))
        }
        _ => Arc::new(StringArray::from_iter(values.iter().map(|value| functions::text_of(value.into())))),
    }
}
