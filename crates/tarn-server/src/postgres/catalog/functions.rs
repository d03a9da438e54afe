//! PostgreSQL's functions as SQLite expressions, and the few functions that those need.

use std::collections::HashMap;

use regex::Regex;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, Result};
use serde_json::json;
use tarn_sql::Parameter;

use crate::postgres::types::{PgType, TYPES};

/// With the call's arguments, already translated. `None` for a function that SQLite has, or that is unknown.
pub(super) fn expand(name: &str, arguments: &[String]) -> Option<String> {
    let argument = |position: usize| arguments.get(position).map_or("NULL", String::as_str);
    let (first, second) = (argument(0), argument(1));
    Some(match name {
        "version" => "_fact('version', '')".into(),
        "current_user" | "session_user" | "current_role" | "user" | "pg_get_userbyid" => {
            "_fact('user', '')".into()
        }
        "current_database" | "current_catalog" => format!("'{}'", crate::postgres::DATABASE),
        "current_schema" => "_fact('schema', '')".into(),
        "current_schemas" => format!(
            "iif({first}, json_array('pg_catalog', _fact('schema', '')), json_array(_fact('schema', '')))"
        ),
        "current_setting" => format!("_fact('setting', lower({first}))"),
        "pg_backend_pid" => "_fact('process', '')".into(),
        "pg_table_is_visible" => format!("_fact('visible', {first})"),
        "obj_description" => format!("_fact('comment', {first} || ' 0')"),
        "col_description" => format!("_fact('comment', {first} || ' ' || {second})"),
        "pg_get_viewdef" => format!("_fact('view', {first})"),
        "pg_get_constraintdef" => format!("_fact('constraint', {first})"),
        "pg_get_indexdef" => format!("_fact('index', {first} || ' ' || coalesce({second}, 0))"),
        "to_regclass" | "to_regtype" | "to_regnamespace" => {
            format!("_fact('{} id', lower({first}))", &name["to_reg".len()..])
        }
        "pg_get_expr" | "pg_size_pretty" => format!("({first})"),
        "pg_encoding_to_char" => "'UTF8'".into(),
        "pg_type_is_visible" | "pg_function_is_visible" | "pg_collation_is_visible" | "pg_has_role" => {
            "1".into()
        }
        _ if name.starts_with("has_") && name.ends_with("_privilege") => "1".into(),
        "pg_relation_is_publishable"
        | "pg_is_in_recovery"
        | "pg_my_temp_schema"
        | "pg_is_other_temp_schema" => "0".into(),
        "shobj_description"
        | "pg_get_serial_sequence"
        | "pg_get_partkeydef"
        | "pg_get_statisticsobjdef_columns"
        | "pg_get_ruledef"
        | "pg_get_triggerdef"
        | "pg_get_function_result"
        | "pg_get_function_arguments"
        | "pg_table_size"
        | "pg_relation_size"
        | "pg_total_relation_size"
        | "pg_database_size"
        | "pg_indexam_has_property" => "NULL".into(),
        "array_length" | "array_upper" | "cardinality" => format!("json_array_length(_array({first}))"),
        "array_to_string" => format!(
            "(SELECT coalesce(group_concat(value, {second}), iif({first} IS NULL, NULL, '')) FROM json_each(_array({first})))"
        ),
        "array_remove" => format!(
            "(SELECT json_group_array(value) FROM json_each(_array({first})) WHERE value IS NOT {second})"
        ),
        _ => return None,
    })
}

/// SQLite's name for an aggregate or a function that takes the same arguments.
pub(super) fn rename(name: &str) -> &str {
    match name {
        "array_agg" | "json_agg" => "json_group_array",
        "json_build_object" => "json_object",
        "bool_and" | "every" | "least" => "min",
        "bool_or" | "greatest" => "max",
        "strpos" => "instr",
        other => other,
    }
}

/// What `_fact(kind, key)` gives.
#[derive(Default)]
pub(super) struct Facts(HashMap<(String, String), Value>);

impl Facts {
    pub(super) fn add(&mut self, kind: &str, key: impl ToString, value: impl Into<Value>) {
        self.0.insert((kind.into(), key.to_string()), value.into());
    }

    /// Both ways, for casts such as `regclass`. The last name that is added for an id is the one shown.
    pub(super) fn add_name(&mut self, kind: &str, oid: i64, name: &str) {
        self.add(&format!("{kind} id"), name.to_lowercase(), oid);
        self.add(&format!("{kind} id"), oid, oid);
        self.add(&format!("{kind} name"), oid, name.to_owned());
    }
}

pub(super) fn quote(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && !name.starts_with(|c: char| c.is_ascii_digit());
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

pub(super) fn text_of(value: ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(number.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into()),
    }
}

pub(super) fn register(database: &Connection, facts: Facts) -> Result<()> {
    let flags =
        FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    let text = |call: &Context<'_>, position| text_of(call.get_raw(position));
    database.create_scalar_function("_fact", 2, flags, move |call| {
        Ok(text(call, 0).zip(text(call, 1)).and_then(|key| facts.0.get(&key).cloned()))
    })?;
    database.create_scalar_function("quote_ident", 1, flags, move |call| {
        Ok(text(call, 0).map(|name| quote(&name)))
    })?;
    // PostgreSQL's text for an array becomes JSON, which all other arrays are already.
    database.create_scalar_function("_array", 1, flags, move |call| {
        Ok(text(call, 0)
            .map(|array| Parameter::array_items(&array).map_or(array, |items| json!(items).to_string())))
    })?;
    database.create_scalar_function("_matches", 2, flags, move |call| {
        let (Some(value), Some(pattern)) = (text(call, 0), text(call, 1)) else { return Ok(None) };
        let pattern = call.get_or_create_aux(1, |_| Regex::new(&pattern))?;
        Ok(Some(pattern.is_match(&value)))
    })?;
    database.create_scalar_function("format_type", 2, flags, move |call| {
        let of = text(call, 0).and_then(|oid| TYPES.iter().find(|of| of.oid.to_string() == oid));
        let modifier =
            text(call, 1).and_then(|modifier| modifier.parse::<i32>().ok()).filter(|modifier| *modifier >= 4);
        Ok(of.map(|of| match modifier.filter(|_| of.kind == PgType::Numeric) {
            Some(modifier) => format!("numeric({},{})", (modifier - 4) >> 16, (modifier - 4) & 0xffff),
            None => of.sql_name.into(),
        }))
    })
}
