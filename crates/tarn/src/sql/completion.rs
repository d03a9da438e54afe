//! Tab completion of keywords, functions, databases, tables, columns and paths.

use std::collections::BTreeSet;

use rustyline::completion::{Completer, FilenameCompleter};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper, highlight::Highlighter, hint::Hinter};
use tarn_catalog::{Catalog, TableName};
use tarn_sql::Statement;

use super::Connection;

const KEYWORDS: &str = "SELECT DISTINCT FROM WHERE GROUP HAVING ORDER LIMIT JOIN LEFT RIGHT FULL USING UNION EXCEPT INTERSECT CASE WHEN THEN \
    ELSE BETWEEN LIKE NULL OVER PARTITION PARTITIONED WITH VALUES INSERT INTO UPDATE DELETE MERGE MATCHED OVERWRITE TRUNCATE VERSION CREATE ALTER DROP TABLE TABLES DATABASE DATABASES EXISTS PRIMARY COMMENT \
    SHOW DESCRIBE EXPLAIN ANALYZE COPY CALL BOOLEAN BIGINT DOUBLE DECIMAL STRING TIMESTAMP";

pub(super) struct Names {
    /// `None` on a server, whose tables' columns are not offered.
    catalog: Option<Catalog>,
    database: String,
    names: BTreeSet<String>,
}

impl Names {
    /// Whatever cannot be listed is just not offered.
    pub(super) async fn gather(connection: &Connection) -> Self {
        let session = match connection {
            Connection::Local(session) => session,
            Connection::Remote(session) => {
                let mut names = BTreeSet::new();
                for (database, table) in session.tables().await {
                    names.insert(format!("{database}.{table}"));
                    names.insert(if database == session.database { table } else { database });
                }
                return Self { catalog: None, database: session.database.clone(), names };
            }
        };
        let catalog = session.catalog().clone();
        let mut names: BTreeSet<String> =
            session.function_names().into_iter().chain(["sys.compact".into()]).collect();
        for database in catalog.databases().await.unwrap_or_default() {
            for table in catalog.tables(&database).await.unwrap_or_default() {
                names.insert(format!("{database}.{table}"));
                names.extend((database == session.database()).then_some(table));
            }
            names.insert(database);
        }
        Self { catalog: Some(catalog), database: session.database().into(), names }
    }

    /// The columns of the tables that the line mentions.
    fn columns(&self, line: &str) -> Vec<String> {
        let tables = line
            .split(|c| !is_name_part(c))
            .filter(|word| self.names.contains(*word))
            .filter_map(|word| TableName::parse(word, &self.database).ok());
        let schemas = tables.filter_map(|table| {
            tokio::runtime::Handle::current().block_on(self.catalog.as_ref()?.table_schema(&table)).ok()
        });
        schemas.flat_map(|schema| schema.fields).map(|field| field.name).collect()
    }
}

fn is_name_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '.'
}

impl Completer for Names {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        position: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let typed = &line[..position];
        if typed.matches('\'').count() % 2 == 1 {
            let (start, paths) = FilenameCompleter::new().complete_path(line, position)?;
            return Ok((start, paths.into_iter().map(|path| path.replacement).collect()));
        }
        let matching = |start: usize, names: &mut dyn Iterator<Item = String>| {
            let prefix = typed[start..].to_lowercase();
            (
                start,
                Vec::from_iter(
                    names.filter(|name| name.to_lowercase().starts_with(&prefix)).collect::<BTreeSet<_>>(),
                ),
            )
        };
        let start = typed.trim_end_matches(is_name_part).len();
        let in_lower_case = typed[start..].chars().any(char::is_lowercase);
        let keywords = KEYWORDS
            .split_whitespace()
            .map(|word| if in_lower_case { word.to_lowercase() } else { word.into() });
        let found =
            matching(start, &mut self.names.iter().cloned().chain(keywords).chain(self.columns(line)));
        // After `alias.`, only a column can follow.
        match typed[start..].rfind('.') {
            Some(dot) if found.1.is_empty() => {
                Ok(matching(start + dot + 1, &mut self.columns(line).into_iter()))
            }
            _ => Ok(found),
        }
    }
}

impl Validator for Names {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let complete =
            super::shell::shell_word(context.input()).is_some() || Statement::is_complete(context.input());
        Ok(if complete { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Hinter for Names {
    type Hint = String;
}

impl Highlighter for Names {}

impl Helper for Names {}
