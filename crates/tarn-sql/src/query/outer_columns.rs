//! Gives a correlated subquery the true types of the outer query's columns.
//!
//! The planner copies each type into the subquery, and coercion leaves the copy as it is. A union has its first
//! input's types until then, so a column that becomes `DOUBLE` would be compared as an `INT`, and 1.5 would equal 1.

use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::function_rewrite::ApplyFunctionRewrites;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

use super::any_step;
use super::floats::keep_floats;

/// `plan` is fresh from the SQL planner, and not yet coerced.
pub(super) fn settle_types(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    if any_step(&plan, LogicalPlan::contains_outer_reference) {
        Ok(settle(plan, &[], state)?.data)
    } else {
        Ok(plan)
    }
}

/// `outer` holds the coerced columns of the queries around `node`, the nearest last.
fn settle(
    node: LogicalPlan,
    outer: &[DFSchemaRef],
    state: &SessionState,
) -> Result<Transformed<LogicalPlan>> {
    let with_inputs = match node {
        LogicalPlan::Join(join) if is_lateral(&join.right) => settle_lateral(join, outer, state)?,
        other => other.map_children(|input| settle(input, outer, state))?,
    };
    let settled = with_inputs
        .transform_data(|node| {
            if node.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))? != TreeNodeRecursion::Stop {
                return Ok(Transformed::no(node));
            }
            let outer = scope(outer, &node.inputs(), state)?;
            node.map_subqueries(|subquery| settle(subquery, &outer, state))
        })?
        .transform_data(|mut node| {
            if let LogicalPlan::Subquery(subquery) = &mut node {
                subquery.outer_ref_columns.iter_mut().for_each(|column| _ = retype(column, outer));
            }
            node.map_expressions(|expr| {
                expr.transform_up(|mut expr| {
                    let changed = retype(&mut expr, outer);
                    Ok(Transformed::new_transformed(expr, changed))
                })
            })
        })?;
    if settled.transformed { settled.map_data(LogicalPlan::recompute_schema) } else { Ok(settled) }
}

/// The left side is an outer query to the right side.
fn settle_lateral(
    join: Join,
    outer: &[DFSchemaRef],
    state: &SessionState,
) -> Result<Transformed<LogicalPlan>> {
    let left = settle(Arc::unwrap_or_clone(join.left), outer, state)?;
    let right = settle(Arc::unwrap_or_clone(join.right), &scope(outer, &[&left.data], state)?, state)?;
    let join = Join { left: Arc::new(left.data), right: Arc::new(right.data), ..join };
    Ok(Transformed::new_transformed(LogicalPlan::Join(join), left.transformed || right.transformed))
}

fn is_lateral(input: &LogicalPlan) -> bool {
    match input {
        LogicalPlan::SubqueryAlias(alias) => is_lateral(&alias.input),
        other => matches!(other, LogicalPlan::Subquery(_)),
    }
}

/// `outer`, and then the columns of `inputs` as coercion will leave them.
fn scope(outer: &[DFSchemaRef], inputs: &[&LogicalPlan], state: &SessionState) -> Result<Vec<DFSchemaRef>> {
    let coerced = |input: &LogicalPlan| {
        let options = state.config_options();
        let rewrites = ApplyFunctionRewrites::new(state.analyzer().function_rewrites().to_vec());
        let plan = rewrites.analyze(keep_floats(input.clone())?, options)?;
        Ok(TypeCoercion::new().analyze(plan, options)?.schema().clone())
    };
    outer.iter().cloned().map(Ok).chain(inputs.iter().copied().map(coerced)).collect()
}

/// Returns whether `expr` is an outer column that had another type.
fn retype(expr: &mut Expr, outer: &[DFSchemaRef]) -> bool {
    let Expr::OuterReferenceColumn(field, column) = expr else { return false };
    let mut columns = outer.iter().rev().flat_map(|schema| schema.iter());
    match columns.find(|(table, of)| *table == column.relation.as_ref() && *of.name() == column.name) {
        Some((_, settled)) if settled.data_type() != field.data_type() => {
            *field = Arc::new(field.as_ref().clone().with_data_type(settled.data_type().clone()));
            true
        }
        _ => false,
    }
}
