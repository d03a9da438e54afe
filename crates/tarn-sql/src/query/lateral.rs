//! Spark's `LATERAL VIEW explode(a) t AS x` and Flink's `CROSS JOIN UNNEST(a) AS t (x)`.
//!
//! DataFusion unnests only in a select list. So the relation that has the array becomes `(SELECT *, unnest(a) AS x FROM r) r`.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, Expr, Ident, JoinConstraint, JoinOperator, SelectItem, SetExpr, TableAlias, TableFactor, Value,
    VisitMut, Visitor, VisitorMut, visit_expressions, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use tarn_table::{Error, Result};

use super::macros::{filled, plain_arguments};

pub(super) fn rewrite(query: &mut ast::Query) -> Result<()> {
    query.visit(&mut Rewriter).break_value().map_or(Ok(()), Err)
}

struct Rewriter;

impl VisitorMut for Rewriter {
    type Break = Error;

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let (mut bodies, mut views) = (vec![&mut *query.body], Vec::new());
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::Select(select) => match in_select(select) {
                    Ok(own) => views.extend(own),
                    Err(error) => return ControlFlow::Break(error),
                },
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&mut **left, &mut **right]),
                _ => {}
            }
        }
        views.iter().for_each(|(view, host)| requalify(&mut query.order_by, view, host));
        ControlFlow::Continue(())
    }
}

struct View {
    alias: String,
    columns: Vec<(Ident, Expr)>,
}

/// Returns each view's alias, and that of the relation which now has its columns.
fn in_select(select: &mut ast::Select) -> Result<Vec<(String, Ident)>> {
    let mut views = take_unnests(select)?;
    for view in std::mem::take(&mut select.lateral_views) {
        let Expr::Function(call) = &view.lateral_view else { return Err(unknown(&view.lateral_view)) };
        views.push(generate(
            &call.name.to_string(),
            &plain_arguments(call),
            view.lateral_view_name.to_string(),
            view.lateral_col_alias.clone(),
            view.outer,
        )?);
    }
    let mut moved = Vec::<(String, Ident)>::new();
    for mut view in views {
        moved.iter().for_each(|(alias, host)| {
            view.columns.iter_mut().for_each(|(_, expr)| requalify(expr, alias, host))
        });
        let host = host_of(select, &view)?;
        let name = name_of(host).unwrap_or_else(|| Ident::with_quote('"', "$rows"));
        let mut rows = Parser::new(&GenericDialect)
            .try_with_sql("SELECT * FROM t")
            .and_then(|mut parser| parser.parse_query())
            .expect("our own SQL is valid");
        if let SetExpr::Select(inner) = rows.body.as_mut() {
            std::mem::swap(&mut inner.from[0].relation, host);
            inner.projection.extend(
                view.columns.iter().cloned().map(|(alias, expr)| SelectItem::ExprWithAlias { expr, alias }),
            );
        }
        let alias = Some(TableAlias { explicit: true, name: name.clone(), columns: Vec::new(), at: None });
        *host = TableFactor::Derived { lateral: false, subquery: rows, alias, sample: None };
        // `t.*` of the view is its own columns.
        let own_columns = |item: SelectItem| match item.to_string() == format!("{}.*", view.alias) {
            true => Vec::from_iter(view.columns.iter().map(|(column, _)| {
                SelectItem::UnnamedExpr(Expr::CompoundIdentifier(vec![name.clone(), column.clone()]))
            })),
            false => vec![item],
        };
        select.projection =
            std::mem::take(&mut select.projection).into_iter().flat_map(own_columns).collect();
        requalify(select, &view.alias, &name);
        moved.push((view.alias, name));
    }
    // Its host's `*` would now also give the views' columns.
    let widened = select
        .projection
        .iter()
        .find(|item| moved.iter().any(|(_, host)| item.to_string() == format!("{host}.*")))
        .map(ToString::to_string);
    if let Some(SelectItem::QualifiedWildcard(_, options)) =
        select.projection.iter_mut().find(|item| Some(item.to_string()) == widened)
    {
        options.opt_except = added_columns(&select.from).split_first().map(|(first, others)| {
            ast::ExceptSelectItem { first_element: first.clone(), additional_elements: others.into() }
        });
    }
    Ok(moved)
}

/// The columns that have been put beside the `*` of wrapped relations.
fn added_columns(from: &[ast::TableWithJoins]) -> Vec<Ident> {
    let relations = from
        .iter()
        .flat_map(|item| [&item.relation].into_iter().chain(item.joins.iter().map(|join| &join.relation)));
    let of_relation = |relation: &TableFactor| match relation {
        TableFactor::Derived { subquery, .. } if let SetExpr::Select(inner) = subquery.body.as_ref() => {
            let alias = |item: &SelectItem| {
                if let SelectItem::ExprWithAlias { alias, .. } = item { Some(alias.clone()) } else { None }
            };
            let own =
                inner.projection.iter().filter_map(alias).filter(|alias| alias.quote_style == Some(MADE));
            let own = Vec::from_iter(own);
            if own.is_empty() { own } else { [added_columns(&inner.from), own].concat() }
        }
        _ => Vec::new(),
    };
    relations.flat_map(of_relation).collect()
}

/// The quote that tells the columns made here from the user's, who cannot write it.
const MADE: char = '[';

/// Stops at a column outside any subquery. It holds how deep in them it is.
struct ColumnSearch(usize);

impl Visitor for ColumnSearch {
    type Break = ();

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.0 += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) if self.0 == 0 => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    }
}

fn reads_columns(arrays: &[Expr]) -> bool {
    arrays.iter().any(|array| ast::Visit::visit(array, &mut ColumnSearch(0)).is_break())
}

fn as_view(relation: &TableFactor, is_outer: bool) -> Result<Option<View>> {
    let TableFactor::UNNEST { array_exprs, alias, with_offset, with_ordinality, .. } = relation else {
        return Ok(None);
    };
    if !reads_columns(array_exprs) {
        return Ok(None);
    }
    let Some(alias) = alias.as_ref().filter(|_| !with_offset && array_exprs.len() == 1) else {
        return Err(Error::unsupported("that UNNEST of a column is not supported")
            .with_help("write CROSS JOIN UNNEST(column) AS t (item)"));
    };
    let columns = if alias.columns.is_empty() {
        vec![alias.name.clone()]
    } else {
        alias.columns.iter().map(|column| column.name.clone()).collect()
    };
    generate(
        if *with_ordinality { "with ordinality" } else { "explode" },
        &[&array_exprs[0]],
        alias.name.to_string(),
        columns,
        is_outer,
    )
    .map(Some)
}

fn take_unnests(select: &mut ast::Select) -> Result<Vec<View>> {
    let (mut views, mut from) = (Vec::new(), Vec::<ast::TableWithJoins>::new());
    for mut item in std::mem::take(&mut select.from) {
        let joins = std::mem::take(&mut item.joins);
        match as_view(&item.relation, false)?.filter(|_| !from.is_empty()) {
            Some(view) => views.push(view),
            None => from.push(item),
        }
        for join in joins {
            let is_true = |on: &JoinConstraint| matches!(on, JoinConstraint::On(Expr::Value(literal)) if literal.value == Value::Boolean(true));
            let view = match &join.join_operator {
                JoinOperator::CrossJoin(_) => as_view(&join.relation, false)?,
                JoinOperator::Join(on) | JoinOperator::Inner(on) if is_true(on) => {
                    as_view(&join.relation, false)?
                }
                JoinOperator::Left(on) | JoinOperator::LeftOuter(on) if is_true(on) => {
                    as_view(&join.relation, true)?
                }
                _ if as_view(&join.relation, false)?.is_some() => {
                    return Err(Error::unsupported("a join with UNNEST cannot have a condition")
                        .with_help("write ON TRUE, and move the condition to WHERE"));
                }
                _ => None,
            };
            match view {
                Some(view) => views.push(view),
                None => from.last_mut().expect("the first relation stays").joins.push(join),
            }
        }
    }
    select.from = from;
    Ok(views)
}

fn unknown(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("{what} with these columns is not supported in FROM"))
        .with_help("write explode(array) t AS item, explode(map) t AS k, v, posexplode(array) t AS i, item, or json_tuple(j, 'a') t AS a")
}

fn generate(
    function: &str,
    arguments: &[&Expr],
    alias: String,
    columns: Vec<Ident>,
    is_outer: bool,
) -> Result<View> {
    let is_outer = is_outer || function.ends_with("_outer");
    let (items, from_0, from_1) = (
        "$1",
        "range(0, CAST(array_length($1) AS BIGINT))",
        "range(1, CAST(array_length($1) AS BIGINT) + 1)",
    );
    let arrays: &[&str] = match (function.trim_end_matches("_outer"), arguments.len(), columns.len()) {
        ("explode", 1, 1) => &[items],
        ("explode", 1, 2) => &["map_keys($1)", "map_values($1)"],
        ("posexplode", 1, 2) => &[from_0, items],
        ("with ordinality", 1, 2) => &[items, from_1],
        ("json_tuple", given, named) if given == named + 1 => &[],
        _ => return Err(unknown(function)),
    };
    let value = |position: usize| match arrays.get(position) {
        Some(array) if is_outer => filled(
            &format!("unnest(CASE WHEN array_length({array}) > 0 THEN {array} ELSE make_array(NULL) END)"),
            arguments,
        ),
        Some(array) => filled(&format!("unnest({array})"), arguments),
        None => filled(
            &format!("get_json_object($1, concat('$[', chr(39), ${}, chr(39), ']'))", position + 2),
            arguments,
        ),
    };
    let column =
        |(position, name): (usize, Ident)| Ok((Ident { quote_style: Some(MADE), ..name }, value(position)?));
    Ok(View { alias, columns: columns.into_iter().enumerate().map(column).collect::<Result<_>>()? })
}

fn name_of(relation: &TableFactor) -> Option<Ident> {
    match relation {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(alias.name.clone())
        }
        TableFactor::Table { name, .. } => name.0.last()?.as_ident().cloned(),
        _ => None,
    }
}

/// The relation whose columns the view reads. Its rows must not be padded by a join.
fn host_of<'a>(select: &'a mut ast::Select, view: &View) -> Result<&'a mut TableFactor> {
    let mut qualifiers = Vec::new();
    for (_, expr) in &view.columns {
        let _: ControlFlow<()> = visit_expressions(expr, |expr| {
            if let Expr::CompoundIdentifier(parts) = expr {
                qualifiers.push(parts[0].value.clone());
            }
            ControlFlow::Continue(())
        });
    }
    let mut hosts = Vec::new();
    for ast::TableWithJoins { relation, joins } in &mut select.from {
        let pads_left = joins.iter().any(|join| {
            matches!(
                join.join_operator,
                JoinOperator::Right(_) | JoinOperator::RightOuter(_) | JoinOperator::FullOuter(_)
            )
        });
        hosts.push((relation, !pads_left));
        for join in joins {
            let is_inner = matches!(
                join.join_operator,
                JoinOperator::Join(_) | JoinOperator::Inner(_) | JoinOperator::CrossJoin(_)
            );
            hosts.push((&mut join.relation, is_inner && !pads_left));
        }
    }
    let named = hosts
        .iter()
        .position(|(relation, _)| name_of(relation).is_some_and(|name| qualifiers.contains(&name.value)));
    let host = hosts.into_iter().nth(named.unwrap_or(0)).filter(|(_, is_whole)| *is_whole);
    host.map(|(relation, _)| relation).ok_or_else(|| {
        Error::unsupported("an array cannot be taken apart beside an outer join that pads its rows")
            .with_help("put the join in a subquery")
    })
}

fn requalify(node: &mut impl VisitMut, alias: &str, host: &Ident) {
    let _: ControlFlow<()> = visit_expressions_mut(node, |expr| {
        if let Expr::CompoundIdentifier(parts) = expr
            && parts[0].to_string() == alias
        {
            parts[0] = host.clone();
        }
        ControlFlow::Continue(())
    });
}
