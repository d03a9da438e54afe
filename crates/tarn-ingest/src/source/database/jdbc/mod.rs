//! Copies a table or a query: once, at an interval, or by a column that rises.

#[cfg(feature = "odbc")]
mod odbc;

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use tarn_catalog::Source;
use tarn_table::{Error, Result, same_name};

use super::endpoint::Endpoint;
use super::rows::{Cell, Outbox, Row, write_row};
use super::shape::Column;
use super::{Vendor, mysql, postgres};
use crate::decode::message::Origin;
use crate::source::{Options, hash};
use crate::stream::Pipeline;
use crate::{Phase, Start};

pub(crate) struct Jdbc {
    server: Server,
    /// What follows `FROM`.
    relation: String,
    interval: Option<Duration>,
    rising: Option<String>,
    /// The rising column's first value, as text.
    first: Option<String>,
}

enum Server {
    Native(Endpoint),
    /// A connection string.
    #[cfg(feature = "odbc")]
    Odbc(String),
}

enum Client {
    Postgres(postgres::Session),
    Mysql(mysql::Session),
    #[cfg(feature = "odbc")]
    Odbc(String),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Details {
    /// When the last whole pass began.
    passed_millis: Option<i64>,
    /// The rising column's highest value so far, and the hashes of the rows that have it. More may come.
    highest: Option<String>,
    at_highest: Vec<u64>,
}

impl Jdbc {
    pub(in crate::source) fn read(
        source: &Source,
        options: &mut Options,
        reset_to: Option<&Start>,
    ) -> Result<Self> {
        let url = options.required("url")?;
        let server = match url.trim_start_matches("jdbc:").strip_prefix("odbc:") {
            #[cfg(feature = "odbc")]
            Some(text) => Server::Odbc(odbc::connection_string(
                text,
                options.text("username"),
                options.text("password"),
            )),
            #[cfg(not(feature = "odbc"))]
            Some(_) => {
                return Err(Error::unsupported("this build of Tarn has no ODBC")
                    .with_help("install unixODBC, and build with --features odbc"));
            }
            None => Server::Native(Endpoint::of_url(&url, options)?),
        };
        let relation = match (options.text("table-name"), options.text("query")) {
            (Some(table), None) => table,
            (None, Some(query)) => format!("({}\n) q", query.trim().trim_end_matches(';')),
            _ => return Err(Error::invalid("a jdbc source needs one of 'table-name' and 'query'")),
        };
        let rising = options.text("scan.incremental.column");
        if let Some(name) = rising
            .as_ref()
            .filter(|name| !source.columns.iter().any(|column| same_name(&column.name, unquoted(name))))
        {
            return Err(Error::invalid(format!(
                "'scan.incremental.column' is {name}, which the source does not declare"
            )));
        }
        let first = match reset_to {
            None | Some(Start::Earliest) => None,
            Some(Start::Position(value)) if rising.is_some() => Some(value.clone()),
            Some(_) => {
                return Err(Error::invalid("a jdbc source has no such start").with_help(
                    "reset it to EARLIEST, or to a POSITION that is a value of its rising column",
                ));
            }
        };
        let interval = options
            .duration("scan.interval")?
            .or(rising.as_ref().map(|_| Duration::from_secs(1)))
            .filter(|interval| !interval.is_zero());
        options.ignore(&["driver", "scan.partition.", "scan.fetch-size", "scan.auto-commit", "connection."]);
        Ok(Self { server, relation, interval, rising, first })
    }

    pub(in crate::source) fn position(details: &serde_json::Value) -> Option<String> {
        details["highest"].as_str().map(Into::into)
    }

    pub(in crate::source) async fn run(&self, pipeline: &mut Pipeline<'_>) -> Result<()> {
        let mut details =
            pipeline.details(None)?.unwrap_or(Details { highest: self.first.clone(), ..Details::default() });
        let mut client = None;
        loop {
            let now = pipeline.catalog.runtime().now_millis();
            let wait = match (details.passed_millis, self.interval) {
                (None, _) => 0,
                (Some(_), None) => return pipeline.commit().await,
                // The clock may have been put back.
                (Some(passed), Some(interval)) => {
                    if passed > now {
                        0
                    } else {
                        passed + interval.as_millis() as i64 - now
                    }
                }
            };
            if wait > 0 {
                // A server ends a connection that is idle for long.
                client = client.filter(|_| wait < 60_000);
                pipeline.monitor.report(Phase::Live, None);
                pipeline.wait(Duration::from_millis(wait as u64), std::future::pending::<()>()).await;
            } else {
                let connected = match &mut client {
                    Some(connected) => connected,
                    empty => empty.insert(pipeline.unless_stopped(self.connect()).await?),
                };
                let count = self.pass(connected, pipeline, &mut details).await?;
                if details.passed_millis.replace(now).is_none() || count > 0 || self.rising.is_none() {
                    pipeline.set_details(None, &details);
                }
            }
            pipeline.checkpoint().await?;
        }
    }

    pub(super) async fn read_once(&self, decoding: &mut super::once::Decoding<'_>) -> Result<()> {
        let (mut client, sql) = (self.connect().await?, format!("SELECT * FROM {}", self.relation));
        let (mut rows, mut columns) = (client.rows(&sql), Vec::new());
        while let Some(row) = rows.try_next().await? {
            if columns.is_empty() {
                columns = decoding.fields().iter().map(|field| find(&row, field)).collect::<Result<_>>()?;
            }
            decoding.add(&columns, &row).await?;
        }
        Ok(())
    }

    async fn connect(&self) -> Result<Client> {
        Ok(match &self.server {
            Server::Native(endpoint) if endpoint.vendor == Vendor::Postgres => {
                Client::Postgres(postgres::Session::connect(endpoint).await?)
            }
            Server::Native(endpoint) => Client::Mysql(mysql::Session::connect(endpoint).await?),
            #[cfg(feature = "odbc")]
            Server::Odbc(text) => Client::Odbc(text.clone()),
        })
    }

    /// Returns how many rows were new.
    async fn pass(
        &self,
        client: &mut Client,
        pipeline: &mut Pipeline<'_>,
        details: &mut Details,
    ) -> Result<i64> {
        let mut declared = pipeline.target().fields;
        let rising = self.rising.as_ref().and_then(|name| {
            pipeline.feed.source.columns.iter().find(|column| same_name(&column.name, unquoted(name)))
        });
        declared.extend(
            rising.filter(|rising| !declared.iter().any(|column| column.name == rising.name)).cloned(),
        );
        let mut sql = format!("SELECT * FROM {}", self.relation);
        if let Some((name, column)) = self.rising.as_ref().zip(rising) {
            let literal = |text: &String| {
                if column.data_type.kind.exact_digits().is_some() && text.parse::<f64>().is_ok() {
                    text.clone()
                } else {
                    client.string(text)
                }
            };
            let test =
                details.highest.as_ref().map_or("IS NOT NULL".into(), |text| format!(">= {}", literal(text)));
            sql += &format!(" WHERE {name} {test} ORDER BY {name}");
        }
        if details.passed_millis.is_none() || rising.is_none() {
            pipeline.monitor.report(Phase::Copying, None);
        }
        let is_repeat = details.passed_millis.is_some()
            || pipeline.feed.requests.resets > 0 && self.first.is_none() && details.highest.is_none();
        if is_repeat
            && (rising.is_none() || details.passed_millis.is_none())
            && !pipeline.is_told_to_keep_rows()
        {
            pipeline.check_repeatable("")?;
            if pipeline.may_replace("") {
                pipeline.replace_rows("").await?;
            }
        }
        let origin = Arc::new(Origin { shown: "copied row".into(), ..Origin::default() });
        let (mut rows, mut outbox, mut columns, mut count) =
            (client.rows(&sql), Outbox::default(), Vec::new(), 0);
        let mut repeats = std::collections::HashMap::<u64, usize>::new();
        details.at_highest.iter().for_each(|row| *repeats.entry(*row).or_default() += 1);
        while let Some(row) = pipeline.unless_stopped(rows.try_next()).await? {
            if columns.is_empty() {
                columns = declared.iter().map(|field| find(&row, field)).collect::<Result<_>>()?;
            }
            let mut json = Vec::new();
            let fault = write_row(
                &mut json,
                columns.iter().map(|(position, column)| (column, &row.cells[*position])),
            )
            .err();
            if let Some((position, column)) =
                columns.iter().find(|(_, column)| rising.is_some_and(|rising| rising.name == column.name))
            {
                let (value, id) = (text(column, &row.cells[*position])?, hash(&json));
                if let Some(left @ 1..) = repeats.get_mut(&id) {
                    *left -= 1;
                    continue;
                } else if details.highest.replace(value.clone()) != Some(value) {
                    details.at_highest.clear();
                }
                details.at_highest.push(id);
            }
            count += 1;
            if outbox.add(&origin, (count, 0), None, json, fault) {
                outbox.flush(pipeline).await?;
                if rising.is_some() {
                    pipeline.set_details(None, details);
                    pipeline.checkpoint().await?;
                }
            }
        }
        outbox.flush(pipeline).await.map(|()| count)
    }
}

fn unquoted(name: &str) -> &str {
    name.trim_matches(['"', '`'])
}

fn find(row: &Row, field: &tarn_table::Field) -> Result<(usize, Column)> {
    let names = || row.columns.iter().map(|(name, _)| name.as_str());
    let position = names()
        .position(|name| name == field.name)
        .or_else(|| names().position(|name| same_name(name, &field.name)));
    let position = position.ok_or_else(|| {
        Error::invalid(format!("the database gives no column {}", field.name))
            .with_help(format!("it gives {}", Vec::from_iter(names()).join(", ")))
    })?;
    Ok((position, Column::new(&field.name, field.data_type.clone(), row.columns[position].1)))
}

/// As the database would read it back.
fn text(column: &Column, cell: &Cell) -> Result<String> {
    let (mut json, as_text) =
        (Vec::new(), Column { data_type: tarn_table::TypeKind::STRING.nullable(), ..column.clone() });
    write_row(&mut json, [(&as_text, cell)])?;
    let text = serde_json::from_slice::<serde_json::Value>(&json)
        .ok()
        .and_then(|row| row[&column.name].as_str().map(str::to_owned))
        .unwrap_or_default();
    Ok(if column.declared == "timestamp" { text.trim_end_matches('Z').into() } else { text })
}

impl Client {
    fn rows<'a>(&'a mut self, sql: &'a str) -> BoxStream<'a, Result<Row>> {
        match self {
            Self::Postgres(session) => session.rows(sql),
            Self::Mysql(session) => session.rows(sql),
            #[cfg(feature = "odbc")]
            Self::Odbc(text) => odbc::rows(text.clone(), sql.into()),
        }
    }

    fn string(&self, text: &str) -> String {
        match self {
            Self::Postgres(_) => postgres::string(text),
            Self::Mysql(_) => mysql::string(text),
            #[cfg(feature = "odbc")]
            Self::Odbc(_) => format!("'{}'", text.replace('\'', "''")),
        }
    }
}
