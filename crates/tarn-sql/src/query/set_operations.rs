//! Makes `EXCEPT ALL` and `INTERSECT ALL` count copies, which reconciling two tables depends on.
//!
//! DataFusion plans them as an anti and a semi join, so one row on the right matches any number on the
//! left. Here the copies of each row are numbered on both sides, and the number joins too.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder};

/// `plan` is fresh from the SQL planner, where only set operations let nulls join.
pub(super) fn count_copies(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(join)
            if matches!(join.join_type, JoinType::LeftAnti | JoinType::LeftSemi)
                && join.null_equality == NullEquality::NullEqualsNull
                && !matches!(*join.left, LogicalPlan::Distinct(_)) =>
        {
            join_copies(join).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(rewritten?.data)
}

fn join_copies(join: Join) -> Result<LogicalPlan> {
    let numbered = |side: Arc<LogicalPlan>, number: &str| -> Result<(LogicalPlanBuilder, Vec<Column>)> {
        let mut columns = side.schema().columns();
        let copy = row_number().partition_by(columns.iter().cloned().map(Expr::Column).collect()).build()?;
        columns.push(Column::from_name(number));
        Ok((LogicalPlanBuilder::from(side).window([copy.alias(number)])?, columns))
    };
    let (left, left_keys) = numbered(join.left, "$left_copy")?;
    let (right, right_keys) = numbered(join.right, "$right_copy")?;
    left.join_detailed(right.build()?, join.join_type, (left_keys, right_keys), None, join.null_equality)?
        .project(join.schema.columns().into_iter().map(Expr::Column))?
        .build()
}
