//! What pages refresh: a page of a `sys` table or its totals, and a metric's history.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use tarn_catalog::Privilege;
use tarn_service::{Chart, ChartRequest};
use tarn_table::{Error, Result};

use crate::engine::Caller;
use crate::http::{Answer, JsonBody, Shared, string};

/// These say how the server is doing, and read no table's rows.
const TABLES: [&str; 12] = [
    "table_status",
    "jobs",
    "job_tables",
    "job_log",
    "job_runs",
    "lineage",
    "tasks",
    "alerts",
    "alert_rules",
    "alert_channels",
    "alert_silences",
    "queries",
];
const MAX_ROWS: usize = 50_000;
const MAX_TERMS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Wanted {
    table: String,
    /// Each column has one of its values.
    among: BTreeMap<String, Vec<Value>>,
    /// Each word is in one of `searched`, in any case.
    search: String,
    searched: Vec<String>,
    /// A name that starts with `-` descends.
    order: Vec<String>,
    offset: u32,
    limit: Option<usize>,
    /// In place of rows: their `count` for each value of these columns, with the sums of `sums`.
    groups: Vec<String>,
    sums: Vec<String>,
}

fn column(name: &str) -> Result<String> {
    match !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') {
        true => Ok(format!("`{name}`")),
        false => Err(Error::invalid(format!("'{name}' is not the name of a column"))),
    }
}

fn columns(names: &[String]) -> Result<String> {
    Ok(names.iter().map(|name| column(name)).collect::<Result<Vec<_>>>()?.join(", "))
}

fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => string(text),
        Value::Bool(flag) => flag.to_string(),
        _ => "NULL".into(),
    }
}

impl Wanted {
    /// `FROM` and `WHERE`.
    fn rows(&self) -> Result<String> {
        if !TABLES.contains(&self.table.as_str()) {
            return Err(Error::invalid(format!("the console has no list '{}'", self.table))
                .with_help("query it with SQL"));
        }
        let words = Vec::from_iter(self.search.split_whitespace());
        let names = self.searched.len() + self.order.len() + self.groups.len() + self.sums.len();
        if words.len() + names + self.among.values().map(|values| values.len().max(1)).sum::<usize>()
            > MAX_TERMS
        {
            return Err(
                Error::invalid(format!("the search has more than {MAX_TERMS} terms")).with_help("shorten it")
            );
        }
        let (mut sql, searched) = (format!("FROM sys.{} WHERE TRUE", self.table), columns(&self.searched)?);
        for (name, values) in &self.among {
            sql += &format!(
                " AND {} IN ({})",
                column(name)?,
                Vec::from_iter(values.iter().map(literal)).join(", ")
            );
        }
        for word in words {
            sql += &format!(" AND strpos(lower(concat_ws(' ', {searched})), lower({})) > 0", string(word));
        }
        Ok(sql)
    }

    fn query(&self) -> Result<String> {
        let (rows, groups) = (self.rows()?, columns(&self.groups)?);
        if !self.groups.is_empty() {
            let sum = |name: &String| column(name).map(|name| format!(", sum({name}) AS {name}"));
            let sums = self.sums.iter().map(sum).collect::<Result<String>>()?;
            return Ok(format!("SELECT {groups}, count(*) AS `count`{sums} {rows} GROUP BY {groups}"));
        }
        let key = |name: &String| match name.strip_prefix('-') {
            Some(name) => column(name).map(|name| format!("{name} DESC NULLS LAST")),
            None => column(name).map(|name| format!("{name} NULLS LAST")),
        };
        let order = self.order.iter().map(key).collect::<Result<Vec<_>>>()?.join(", ");
        let (by, limit) =
            (if order.is_empty() { "" } else { "ORDER BY" }, self.limit.unwrap_or(MAX_ROWS).min(MAX_ROWS));
        Ok(format!(
            "SELECT *, count(*) OVER () AS total {rows} {by} {order} LIMIT {limit} OFFSET {}",
            self.offset
        ))
    }
}

pub(super) async fn list(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    JsonBody(wanted): JsonBody<Wanted>,
) -> Answer<Json<Value>> {
    let rows = api.engine.watch(&caller, &wanted.query()?).await?;
    Ok(Json(json!({"total": rows.first().and_then(|row| row["total"].as_u64()).unwrap_or(0), "rows": rows})))
}

pub(super) async fn chart(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    JsonBody(request): JsonBody<ChartRequest>,
) -> Answer<Json<Chart>> {
    caller.catalog.require(Privilege::Monitor)?;
    Ok(Json(api.engine.services.metrics.chart(&request)))
}
