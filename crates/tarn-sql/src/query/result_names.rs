//! Names the results whose own names DataFusion would trip over, by their position: `_c0`, `_c1`, ...

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Expr, GroupByExpr, Ident, SelectItem, TypedString};

/// DataFusion refuses two results of one name, as in `SELECT id, NULL, NULL`, and a cast keeps the name.
/// Its name for any subquery is the same.
pub(super) fn rename_repeats(select: &mut ast::Select) {
    let mut seen = HashSet::new();
    for (position, item) in select.projection.iter_mut().enumerate() {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        let named = without_casts(expr);
        let name = if let Expr::TypedString(TypedString { value, .. }) = named {
            value.to_string()
        } else {
            named.to_string()
        };
        if !seen.insert(name) || matches!(named, Expr::Subquery(_) | Expr::Exists { .. }) {
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: positional_name(position) };
        }
    }
}

fn without_casts(mut expr: &Expr) -> &Expr {
    while let Expr::Cast { expr: inner, .. } | Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

fn positional_name(position: usize) -> Ident {
    Ident::new(format!("_c{position}"))
}

/// A cast keeps its column's name, so DataFusion confuses the two when one is a result and the other sorts.
pub(super) fn rename_casts_of_sort_keys(query: &mut ast::Query) {
    let (ast::SetExpr::Select(select), Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), .. })) =
        (&mut *query.body, &mut query.order_by)
    else {
        return;
    };
    let column_name = |expr: &Expr| match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.clone()),
        _ => None,
    };
    let mut sorted_by = HashSet::new();
    let _: ControlFlow<()> = ast::visit_expressions(&*keys, |expr| {
        sorted_by.extend(column_name(expr));
        ControlFlow::Continue(())
    });
    let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    for (position, item) in select.projection.iter_mut().enumerate() {
        let SelectItem::UnnamedExpr(cast @ Expr::Cast { .. }) = item else { continue };
        let sorts_by_column = column_name(without_casts(cast)).is_some_and(|name| sorted_by.contains(&name));
        match (keys.iter_mut().find(|key| key.expr == *cast), &select.distinct) {
            (Some(key), Some(ast::Distinct::Distinct)) => {
                key.expr = Expr::Identifier(positional_name(position))
            }
            (None, None) if sorts_by_column && !is_grouped => {}
            _ => continue,
        }
        *item = SelectItem::ExprWithAlias { expr: cast.clone(), alias: positional_name(position) };
    }
}
