//! Flink's and Spark's functions that are other functions under another name, or with other arguments.

use std::ops::ControlFlow;

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    self, CeilFloorKind, DateTimeField, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    ObjectName, Value, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use tarn_table::{Error, Result};

use crate::zone::Zone;

/// An argument may be written out twice, so nesting could make a query of any size.
const MOST_BYTES: usize = 1 << 16;

const RENAMED: [(&str, &str); 9] = [
    ("explode", "unnest"),
    ("lcase", "lower"),
    ("ucase", "upper"),
    ("regexp", "regexp_like"),
    ("rlike", "regexp_like"),
    ("proctime", "now"),
    ("current_row_timestamp", "now"),
    ("approx_count_distinct", "approx_distinct"),
    ("array_size", "array_length"),
];

/// By name and number of arguments.
const MACROS: &[(&str, usize, &str)] = &[
    ("year", 1, "date_part('year', CAST($1 AS TIMESTAMP))"),
    ("quarter", 1, "date_part('quarter', CAST($1 AS TIMESTAMP))"),
    ("month", 1, "date_part('month', CAST($1 AS TIMESTAMP))"),
    ("week", 1, "date_part('week', CAST($1 AS TIMESTAMP))"),
    ("weekofyear", 1, "date_part('week', CAST($1 AS TIMESTAMP))"),
    ("day", 1, "date_part('day', CAST($1 AS TIMESTAMP))"),
    ("dayofmonth", 1, "date_part('day', CAST($1 AS TIMESTAMP))"),
    ("dayofyear", 1, "date_part('doy', CAST($1 AS TIMESTAMP))"),
    ("dayofweek", 1, "CAST(date_part('dow', CAST($1 AS TIMESTAMP)) + 1 AS INT)"),
    ("hour", 1, "date_part('hour', CAST($1 AS TIMESTAMP))"),
    ("minute", 1, "date_part('minute', CAST($1 AS TIMESTAMP))"),
    ("second", 1, "date_part('second', CAST($1 AS TIMESTAMP))"),
    ("date", 1, "CAST($1 AS DATE)"),
    ("date_add", 2, "spark_date_add(CAST($1 AS DATE), CAST($2 AS INT))"),
    ("date_sub", 2, "spark_date_add(CAST($1 AS DATE), -CAST($2 AS INT))"),
    ("add_months", 2, "spark_add_months(CAST($1 AS DATE), CAST($2 AS INT))"),
    ("last_day", 1, "spark_last_day(CAST($1 AS DATE))"),
    ("next_day", 2, "spark_next_day(CAST($1 AS DATE), $2)"),
    ("unix_timestamp", 0, "to_unixtime(now())"),
    ("unix_timestamp", 1, "to_unixtime(CAST($1 AS TIMESTAMP_LTZ))"),
    ("unix_timestamp", 2, "to_unixtime(CAST(CAST(to_timestamp($1, $2) AS TIMESTAMP) AS TIMESTAMP_LTZ))"),
    ("to_timestamp_ltz", 1, "to_timestamp_millis($1)"),
    (
        "convert_tz",
        3,
        "date_format(from_utc_timestamp(to_utc_timestamp(CAST($1 AS TIMESTAMP), $2), $3), 'yyyy-MM-dd HH:mm:ss')",
    ),
    ("tumble", 2, "date_bin($2, $1)"),
    ("tumble_start", 2, "date_bin($2, $1)"),
    ("tumble_end", 2, "date_bin($2, $1) + $2"),
    ("if", 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    ("isnull", 1, "$1 IS NULL"),
    ("isnotnull", 1, "$1 IS NOT NULL"),
    ("locate", 2, "strpos($2, $1)"),
    (
        "locate",
        3,
        "CAST(coalesce(nullif(strpos(substr($2, $3), $1), 0) + $3 - 1, 0 * strpos($2, $1)) AS INT)",
    ),
    ("split_index", 3, "array_element(string_to_array($1, $2), CASE WHEN $3 >= 0 THEN $3 + 1 END)"),
    ("regexp_extract", 2, "regexp_group($1, $2, 1)"),
    ("regexp_extract", 3, "regexp_group($1, $2, $3)"),
    ("sort_array", 1, "array_sort($1)"),
    ("count_if", 1, "count(CASE WHEN $1 THEN 1 END)"),
    ("listagg", 1, "string_agg($1, ',')"),
    ("listagg", 2, "string_agg($1, $2)"),
    ("max_by", 2, "first_value($1 ORDER BY $2 DESC NULLS LAST)"),
    ("min_by", 2, "first_value($1 ORDER BY $2 ASC NULLS LAST)"),
];

/// A function that the session has under one of these names comes first.
pub(super) fn expand(query: &mut ast::Query, state: &SessionState) -> Result<()> {
    let expanded = visit_expressions_mut(query, |expr| match expansion(expr, state) {
        Ok(expanded) => {
            expanded.into_iter().for_each(|expanded| *expr = expanded);
            ControlFlow::Continue(())
        }
        Err(error) => ControlFlow::Break(error),
    });
    expanded.break_value().map_or(Ok(()), Err)
}

fn expansion(expr: &mut Expr, state: &SessionState) -> Result<Option<Expr>> {
    let function = match expr {
        Expr::Function(function) => function,
        Expr::RLike { negated, expr, pattern, .. } => {
            return filled(
                if *negated { "NOT regexp_like($1, $2)" } else { "regexp_like($1, $2)" },
                &[expr, pattern],
            )
            .map(Some);
        }
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(unit) }
            if *unit != DateTimeField::NoDateTime =>
        {
            return filled(&format!("date_trunc('{}', $1)", unit.to_string().to_lowercase()), &[expr])
                .map(Some);
        }
        _ => return Ok(None),
    };
    let name = function.name.to_string().replace('`', "");
    let arguments = plain_arguments(function);
    let is_taken =
        state.scalar_functions().contains_key(&name) || state.aggregate_functions().contains_key(&name);
    let template = match (name.as_str(), &arguments[..]) {
        // DataFusion's takes a time zone there.
        ("from_unixtime", [_, pattern])
            if text(pattern).is_some_and(|text| {
                ["yy", "MM", "HH", "dd"].iter().any(|part| text.contains(part)) && Zone::named(&text).is_err()
            }) =>
        {
            "date_format(to_timestamp_seconds($1), $2)".into()
        }
        // DataFusion's cuts numbers.
        ("trunc", [_, unit]) if let Some(unit) = text(unit).and_then(|unit| date_unit(&unit)) => {
            format!("CAST(date_trunc('{unit}', CAST($1 AS DATE)) AS DATE)")
        }
        _ if is_taken => return Ok(None),
        ("localtimestamp", []) => "CAST(now() AS TIMESTAMP)".into(),
        ("datediff", [_, _]) => "spark_date_diff(CAST($1 AS DATE), CAST($2 AS DATE))".into(),
        ("to_timestamp_ltz", [_, digits]) if ["0", "3"].contains(&digits.to_string().as_str()) => {
            format!("to_timestamp_millis($1 * {})", if digits.to_string() == "0" { 1000 } else { 1 })
        }
        ("timestampadd" | "dateadd", [unit, _, _]) => {
            format!(
                "$3 + make_interval({})",
                match length_of(unit)? {
                    Length::Months(count) => format!("0, CAST($2 * {count} AS INT)"),
                    Length::Micros(count) if count % DAY == 0 =>
                        format!("0, 0, 0, CAST($2 * {} AS INT)", count / DAY),
                    Length::Micros(count) =>
                        format!("0, 0, 0, 0, 0, 0, CAST($2 AS DOUBLE) * {count} / 1000000"),
                }
            )
        }
        ("timestampdiff" | "datediff", [unit, _, _]) => match length_of(unit)? {
            Length::Micros(micros) => format!(
                "(arrow_cast(CAST($3 AS TIMESTAMP), 'Int64') - arrow_cast(CAST($2 AS TIMESTAMP), 'Int64')) / {micros}"
            ),
            Length::Months(count) => {
                format!("whole_months(CAST($2 AS TIMESTAMP), CAST($3 AS TIMESTAMP)) / {count}")
            }
        },
        ("json_object", _) => {
            let items = Vec::from_iter((1..=arguments.len()).map(|position| format!("${position}")));
            format!("to_json(named_struct({}))", items.join(", "))
        }
        ("json_array", _) => {
            let items = (1..=arguments.len()).map(|position| format!(", to_json(${position})"));
            format!("concat('[', concat_ws(',', NULL{}), ']')", String::from_iter(items))
        }
        _ if let Some((.., template)) =
            MACROS.iter().find(|(known, count, _)| *known == name && *count == arguments.len()) =>
        {
            (*template).into()
        }
        _ => {
            if let Some((_, own)) = RENAMED.iter().find(|(known, _)| *known == name) {
                function.name = ObjectName::from(Ident::new(*own));
            }
            return Ok(None);
        }
    };
    let mut expanded = filled(&template, &arguments)?;
    // An aggregate keeps what it was called with.
    if let Expr::Nested(inner) = &mut expanded
        && let Expr::Function(own) = inner.as_mut()
    {
        (own.filter, own.over) = (function.filter.clone(), function.over.clone());
        if let (FunctionArguments::List(own), FunctionArguments::List(given)) =
            (&mut own.args, &function.args)
        {
            own.duplicate_treatment = given.duplicate_treatment;
            own.clauses.extend(given.clauses.clone());
            let order = Some(function.within_group.clone()).filter(|order| !order.is_empty());
            own.clauses.extend(order.map(ast::FunctionArgumentClause::OrderBy));
        }
    }
    Ok(Some(expanded))
}

pub(super) fn plain_arguments(function: &ast::Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &function.args else { return Vec::new() };
    list.args
        .iter()
        .filter_map(|argument| {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument { Some(expr) } else { None }
        })
        .collect()
}

fn text(expr: &Expr) -> Option<String> {
    if let Expr::Value(literal) = expr { literal.value.clone().into_string() } else { None }
}

fn date_unit(spelling: &str) -> Option<&'static str> {
    match spelling.to_lowercase().as_str() {
        "year" | "yyyy" | "yy" => Some("year"),
        "quarter" => Some("quarter"),
        "month" | "mm" | "mon" => Some("month"),
        "week" => Some("week"),
        _ => None,
    }
}

enum Length {
    Micros(i64),
    Months(i64),
}

const DAY: i64 = 86_400_000_000;

fn length_of(unit: &Expr) -> Result<Length> {
    Ok(match text(unit).unwrap_or(unit.to_string()).to_lowercase().as_str() {
        "millisecond" => Length::Micros(1000),
        "second" => Length::Micros(1_000_000),
        "minute" => Length::Micros(60_000_000),
        "hour" => Length::Micros(3_600_000_000),
        "day" => Length::Micros(DAY),
        "week" => Length::Micros(7 * DAY),
        "month" => Length::Months(1),
        "quarter" => Length::Months(3),
        "year" => Length::Months(12),
        _ => {
            return Err(Error::invalid(format!("{unit} is not a unit of time"))
                .with_help("give one from MILLISECOND to YEAR"));
        }
    })
}

/// Our own text, with the arguments in the places of `$1` and so on.
pub(super) fn filled(template: &str, arguments: &[&Expr]) -> Result<Expr> {
    if arguments.iter().any(|argument| argument.to_string().len() > MOST_BYTES) {
        return Err(Error::invalid("a function's argument is too long, or nested too deeply")
            .with_help("compute it in a subquery"));
    }
    let mut expr = Parser::new(&GenericDialect)
        .try_with_sql(template)
        .and_then(|mut parser| parser.parse_expr())
        .expect("our own SQL is valid");
    let _: ControlFlow<()> = visit_expressions_mut(&mut expr, |expr| {
        if let Expr::Value(literal) = expr
            && let Value::Placeholder(name) = &literal.value
        {
            *expr = match arguments[name[1..].parse::<usize>().expect("our own SQL is valid") - 1].clone() {
                plain @ (Expr::Value(_)
                | Expr::Identifier(_)
                | Expr::CompoundIdentifier(_)
                | Expr::Function(_)) => plain,
                other => Expr::Nested(Box::new(other)),
            };
        }
        ControlFlow::Continue(())
    });
    Ok(Expr::Nested(Box::new(expr)))
}
