//! A query in PostgreSQL's SQL as one in SQLite's.
//!
//! Each expression that differs is replaced, from the inside out, by an unquoted name whose text is the
//! translation, which then prints as it stands.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArguments, Ident, ObjectName, Select, SelectItem,
    Statement, Subscript, TableAlias, TableFactor, TableWithJoins, UnaryOperator, Value, VisitMut,
    VisitorMut,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use tarn_sql::Parameter;
use tarn_table::{Error, Result};

use super::{SCHEMA, functions, regex};

/// Starts the number that keeps apart the columns which the query does not name.
const NUMBERED: char = '\u{1}';

/// SQLite has neither, so they are told from the expression that makes a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    Json,
    Other,
}

pub(super) struct Translated {
    pub(super) sql: String,
    kinds: HashMap<String, Kind>,
}

impl Translated {
    pub(super) fn kind_of(&self, column: &str) -> Kind {
        static FLAGS: LazyLock<HashSet<String>> = LazyLock::new(|| {
            regex(r"(\w+) BOOL").captures_iter(SCHEMA).map(|found| found[1].into()).collect()
        });
        let known = self.kinds.get(column).copied().filter(|kind| *kind != Kind::Other);
        known.unwrap_or(if FLAGS.contains(shown_name(column)) { Kind::Bool } else { Kind::Other })
    }
}

pub(super) fn shown_name(column: &str) -> &str {
    column.split(NUMBERED).next().unwrap_or_default()
}

pub(super) fn translate(text: &str, parameters: &[Parameter]) -> Result<Translated> {
    let parsed = Parser::parse_sql(&PostgreSqlDialect {}, text)
        .map_err(|cause| Error::invalid(format!("syntax error: {cause}")))?;
    let Some(Statement::Query(mut query)) = parsed.into_iter().next() else {
        return Err(Error::unsupported("the catalog can only be read"));
    };
    let mut translator = Translator { parameters, kinds: HashMap::new(), sets: Vec::new() };
    let _ = query.visit(&mut translator);
    Ok(Translated { sql: query.to_string(), kinds: translator.kinds })
}

struct Translator<'a> {
    parameters: &'a [Parameter],
    kinds: HashMap<String, Kind>,
    /// For each open SELECT, the array that a function in its list makes rows of.
    sets: Vec<Option<String>>,
}

fn raw(sql: String) -> Expr {
    Expr::Identifier(Ident::new(sql))
}

fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''").replace('\0', ""))
}

fn folded(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_lowercase() }
}

/// In backticks, since SQLite takes an unknown name in double quotes for text.
fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn last_part(name: &ObjectName) -> String {
    name.0.last().and_then(|part| part.as_ident()).map(folded).unwrap_or_default()
}

fn literal(parameter: &Parameter) -> String {
    match parameter {
        Parameter::Boolean(flag) => u8::from(*flag).to_string(),
        Parameter::Exact(number) if let Ok(number) = number.parse::<i64>() => format!("({number})"),
        Parameter::Exact(text) | Parameter::Float(text) | Parameter::Text(text) => string(text),
        Parameter::Array(items) => {
            format!("json_array({})", Vec::from_iter(items.iter().map(literal)).join(", "))
        }
        _ => "NULL".into(),
    }
}

fn name_of(expr: &Expr) -> String {
    match expr {
        Expr::Identifier(name) => folded(name),
        Expr::CompoundIdentifier(parts) => parts.last().map(folded).unwrap_or_default(),
        Expr::Function(function) => last_part(&function.name),
        Expr::Cast { expr, .. } | Expr::Nested(expr) | Expr::Collate { expr, .. } => name_of(expr),
        _ => "?column?".into(),
    }
}

fn kind_of(expr: &Expr) -> Kind {
    use BinaryOperator::*;
    match expr {
        Expr::Nested(inner) => kind_of(inner),
        Expr::Case { conditions, else_result, .. } => {
            let results = conditions.iter().map(|when| &when.result).chain(else_result.as_deref());
            results.map(kind_of).find(|kind| *kind != Kind::Other).unwrap_or(Kind::Other)
        }
        Expr::Subquery(query) => match query.body.as_select().and_then(|select| select.projection.first()) {
            Some(SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) => kind_of(expr),
            _ => Kind::Other,
        },
        Expr::Function(function) => match last_part(&function.name).as_str() {
            "array" | "array_agg" | "json_agg" | "json_build_object" | "current_schemas" => Kind::Json,
            name if ["bool_", "has_", "pg_is_"].iter().any(|start| name.starts_with(start))
                || name.ends_with("_is_visible") =>
            {
                Kind::Bool
            }
            _ => Kind::Other,
        },
        Expr::Value(literal) if matches!(literal.value, Value::Boolean(_)) => Kind::Bool,
        Expr::BinaryOp {
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or | PGRegexMatch | PGRegexNotMatch,
            ..
        }
        | Expr::UnaryOp { op: UnaryOperator::Not, .. }
        | Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::InList { .. }
        | Expr::Like { .. }
        | Expr::AnyOp { .. }
        | Expr::Exists { .. } => Kind::Bool,
        _ => Kind::Other,
    }
}

/// A name becomes an id, and an id is shown as its name.
fn cast(value: &Expr, to: &str) -> String {
    let to = to.trim_start_matches("pg_catalog.");
    match to {
        "regclass" | "regtype" | "regnamespace" if value.to_string().starts_with('\'') => {
            format!("_fact('{} id', lower({value}))", &to[3..])
        }
        "regclass" | "regtype" | "regnamespace" => format!("_fact('{} name', {value})", &to[3..]),
        "regproc" => format!("replace({value}, 'pg_catalog.', '')"),
        "text" | "varchar" | "name" => format!("CAST({value} AS TEXT)"),
        "oid" | "int" | "int2" | "int4" | "int8" | "integer" | "smallint" | "bigint" => {
            format!("CAST({value} AS INTEGER)")
        }
        _ => format!("({value})"),
    }
}

fn operation(left: &Expr, operator: &BinaryOperator, right: &Expr) -> Option<String> {
    let symbol = match operator {
        BinaryOperator::PGCustomBinaryOperator(parts) => parts.last()?.clone(),
        other => other.to_string(),
    };
    Some(match symbol.as_str() {
        "~~" => format!("({left} LIKE {right} ESCAPE '\\')"),
        "!~~" => format!("({left} NOT LIKE {right} ESCAPE '\\')"),
        "~" => format!("_matches({left}, {right})"),
        "!~" => format!("(NOT _matches({left}, {right}))"),
        "~*" => format!("_matches({left}, '(?i)' || {right})"),
        "!~*" => format!("(NOT _matches({left}, '(?i)' || {right}))"),
        _ => format!("({left} {symbol} {right})"),
    })
}

fn items(array: &Expr) -> String {
    match array {
        Expr::Subquery(query) => format!("({query})"),
        array => format!("(SELECT value FROM json_each(_array({array})))"),
    }
}

impl Translator<'_> {
    fn call(&mut self, function: &mut Function) -> Option<String> {
        let name = last_part(&function.name);
        let arguments: Vec<String> = match &function.args {
            FunctionArguments::Subquery(query) => {
                return Some(format!(
                    "(WITH _items(_item) AS ({query}) SELECT json_group_array(_item) FROM _items)"
                ));
            }
            FunctionArguments::List(list) => list.args.iter().map(ToString::to_string).collect(),
            FunctionArguments::None => Vec::new(),
        };
        let of_set = match name.as_str() {
            "unnest" => "_set.value",
            "generate_subscripts" => "(_set.key + 1)",
            "_pg_expandarray" => "json_object('x', _set.value, 'n', _set.key + 1)",
            _ => {
                function.name = ObjectName::from(Ident::new(functions::rename(&name)));
                return functions::expand(&name, &arguments);
            }
        };
        // Several such functions in one list step through their arrays together.
        let set = self.sets.last_mut()?.get_or_insert(arguments.first()?.clone());
        Some(if name == "unnest" && *set != arguments[0] {
            format!("(_array({}) ->> _set.key)", arguments[0])
        } else {
            of_set.into()
        })
    }

    fn translation(&mut self, expr: &mut Expr) -> Option<String> {
        Some(match expr {
            Expr::Identifier(name) if name.quote_style.is_none() && folded(name).starts_with("current_") => {
                functions::expand(&folded(name), &[])?
            }
            Expr::Identifier(name) => quoted(&name.value),
            Expr::CompoundIdentifier(parts) => {
                Vec::from_iter(parts.iter().map(|part| quoted(&part.value))).join(".")
            }
            Expr::Value(value) => match &value.value {
                Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => string(text),
                Value::Placeholder(name) => literal(
                    self.parameters.get(name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?)?,
                ),
                _ => return None,
            },
            Expr::Collate { expr, .. } => expr.to_string(),
            Expr::Cast { expr, data_type, .. } => cast(expr, &data_type.to_string().to_lowercase()),
            Expr::BinaryOp { left, op, right } => operation(left, op, right)?,
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => {
                format!("({left} IN {})", items(right))
            }
            Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => {
                format!("({left} NOT IN {})", items(right))
            }
            Expr::Like { negated, expr, pattern, escape_char: None, .. } => {
                format!("({expr} {}LIKE {pattern} ESCAPE '\\')", if *negated { "NOT " } else { "" })
            }
            Expr::ILike { negated, expr, pattern, .. } => format!(
                "(lower({expr}) {}LIKE lower({pattern}) ESCAPE '\\')",
                if *negated { "NOT " } else { "" }
            ),
            Expr::Array(array) => format!(
                "json_array({})",
                Vec::from_iter(array.elem.iter().map(ToString::to_string)).join(", ")
            ),
            Expr::Trim { expr, trim_what: Some(what), .. } => format!("trim({expr}, {what})"),
            Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                format!(
                    "substr({expr}, {from}{})",
                    substring_for.as_ref().map_or(String::new(), |length| format!(", {length}"))
                )
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                access_chain.iter().try_fold(root.to_string(), |sql, step| match step {
                    AccessExpr::Dot(member) if sql.ends_with('`') => Some(format!("{sql}.{member}")),
                    AccessExpr::Dot(member) => {
                        Some(format!("({sql} ->> {})", string(member.to_string().trim_matches('`'))))
                    }
                    // An int2vector counts from 0, and an array from 1.
                    AccessExpr::Subscript(Subscript::Index { index }) if sql.contains("`ind") => {
                        Some(format!("(_array({sql}) ->> ({index}))"))
                    }
                    AccessExpr::Subscript(Subscript::Index { index }) => {
                        Some(format!("(_array({sql}) ->> ({index} - 1))"))
                    }
                    AccessExpr::Subscript(_) => None,
                })?
            }
            Expr::Function(function) => self.call(function)?,
            _ => return None,
        })
    }
}

fn raw_table(sql: String) -> TableFactor {
    TableFactor::Table {
        name: ObjectName::from(Ident::new(sql)),
        alias: None,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

/// A function in FROM gives one column, which is called as the table unless it is named.
fn table_function(name: &str, arguments: &[String], alias: Option<&TableAlias>) -> Option<TableFactor> {
    let table = alias.map_or(name.into(), |alias| quoted(&alias.name.value));
    let column = alias
        .and_then(|alias| alias.columns.first())
        .map_or(table.clone(), |column| quoted(&column.name.value));
    let rows = match (name, arguments) {
        ("unnest", [array]) => format!("SELECT value AS {column} FROM json_each(_array({array}))"),
        ("generate_series", [first, last]) => format!(
            "WITH RECURSIVE _series(_n) AS (SELECT {first} WHERE {first} <= {last} UNION ALL SELECT _n + 1 FROM _series WHERE _n < {last})
             SELECT _n AS {column} FROM _series"
        ),
        ("pg_get_keywords", []) => "SELECT NULL AS word, NULL AS catcode WHERE 0".into(),
        _ => return None,
    };
    Some(raw_table(format!("({rows}) AS {table}")))
}

impl VisitorMut for Translator<'_> {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        self.sets.push(None);
        for item in &mut select.projection {
            let (expr, name) = match item {
                SelectItem::ExprWithAlias { expr, alias } => (expr.clone(), folded(alias)),
                SelectItem::UnnamedExpr(expr) if name_of(expr) == "?column?" => {
                    (expr.clone(), format!("?column?{NUMBERED}{}", self.kinds.len()))
                }
                SelectItem::UnnamedExpr(expr) => (expr.clone(), name_of(expr)),
                _ => continue,
            };
            let kind = self.kinds.entry(name.clone()).or_insert(Kind::Other);
            if *kind == Kind::Other {
                *kind = kind_of(&expr);
            }
            *item = SelectItem::ExprWithAlias { expr, alias: Ident::new(quoted(&name)) };
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let set =
            self.sets.pop().flatten().map(|array| raw_table(format!("json_each(_array({array})) AS _set")));
        select.from.extend(set.map(|relation| TableWithJoins { relation, joins: Vec::new() }));
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        let translated = match &*table {
            TableFactor::Table { name, alias, args: Some(call), .. } => table_function(
                &last_part(name),
                &Vec::from_iter(call.args.iter().map(ToString::to_string)),
                alias.as_ref(),
            ),
            TableFactor::UNNEST { alias, array_exprs, .. } => table_function(
                "unnest",
                &Vec::from_iter(array_exprs.iter().map(ToString::to_string)),
                alias.as_ref(),
            ),
            _ => None,
        };
        translated.into_iter().for_each(|translated| *table = translated);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Some(sql) = self.translation(expr) {
            *expr = raw(sql);
        }
        ControlFlow::Continue(())
    }
}
