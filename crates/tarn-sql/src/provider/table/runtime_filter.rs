//! Filters that DataFusion learns while a query runs: the keys on a join's smaller side.
//!
//! It still tests every row itself, so any part that the table engine lacks can be taken as true.

use std::sync::Arc;

use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, Operator, binary_expr, ident, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr, IsNullExpr, Literal,
};

/// A condition that all rows which pass `filter` as it stands now also pass.
pub(super) fn present_condition(filter: &Arc<dyn PhysicalExpr>) -> Expr {
    condition(filter).unwrap_or_else(|| lit(true))
}

fn condition(expr: &Arc<dyn PhysicalExpr>) -> Option<Expr> {
    if let Some(dynamic) = expr.downcast_ref::<DynamicFilterPhysicalExpr>() {
        return condition(&dynamic.current().ok()?);
    }
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        let (left, right) = match binary.op() {
            Operator::And | Operator::Or => {
                (present_condition(binary.left()), present_condition(binary.right()))
            }
            _ => (operand(binary.left())?, operand(binary.right())?),
        };
        return Some(binary_expr(left, *binary.op(), right));
    }
    if let Some(list) = expr.downcast_ref::<InListExpr>() {
        return Some(
            operand(list.expr())?
                .in_list(list.list().iter().map(operand).collect::<Option<_>>()?, list.negated()),
        );
    }
    // A partitioned join has a branch for each partition, which is false if that is empty.
    if let Some(case) = expr.downcast_ref::<CaseExpr>() {
        let branches = case.when_then_expr().iter().map(|(_, then)| then).chain(case.else_expr());
        return disjunction(branches.map(present_condition).filter(|branch| *branch != lit(false)));
    }
    let is_null = || Some(operand(expr.downcast_ref::<IsNullExpr>()?.arg())?.is_null());
    let is_not_null = || Some(operand(expr.downcast_ref::<IsNotNullExpr>()?.arg())?.is_not_null());
    is_null().or_else(is_not_null).or_else(|| operand(expr))
}

fn operand(expr: &Arc<dyn PhysicalExpr>) -> Option<Expr> {
    match expr.downcast_ref::<Column>() {
        Some(column) => Some(ident(column.name())),
        None => Some(lit(expr.downcast_ref::<Literal>()?.value().clone())),
    }
}
