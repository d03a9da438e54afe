//! Where a float meets a decimal, the decimal becomes a float, as in standard SQL, Flink and Spark.
//!
//! DataFusion goes the other way, to 15 decimal places. Since `0.5` is a decimal, `x > 0.5` would fail
//! on NaN or 1e300, and `coalesce(x, 0.5)` would turn 1e-20 into zero.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Union, Values, cast};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::DataType::{Dec, Decimal, Numeric};

use super::operands::{unify_group, unify_operands};

/// The planner casts the cells of `VALUES` itself. Doubling the user's own casts tells the two apart.
pub(super) fn mark_casts(values: &mut ast::Values) {
    for mut cell in values.rows.iter_mut().flat_map(|row| &mut row.content) {
        while let ast::Expr::Nested(inner) = cell {
            cell = inner;
        }
        if matches!(cell, ast::Expr::Cast { data_type: Decimal(_) | Numeric(_) | Dec(_), .. }) {
            let whole = cell.clone();
            if let ast::Expr::Cast { expr, .. } = cell {
                **expr = whole;
            }
        }
    }
}

/// `plan` is fresh from the SQL planner, and not yet coerced.
pub(super) fn keep_floats(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut types_changed = false;
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let node = match node {
            LogicalPlan::Values(values) => in_values(values)?,
            LogicalPlan::Union(union) => in_union(union, types_changed)?,
            other => in_expressions(other)?,
        };
        types_changed |= node.transformed;
        if types_changed { node.data.recompute_schema().map(Transformed::yes) } else { Ok(node) }
    });
    Ok(rewritten?.data)
}

fn in_expressions(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = merge_schema(&node.inputs());
    let mut changed = false;
    if let LogicalPlan::Join(join) = &mut node {
        for (left, right) in &mut join.on {
            changed |= unify_group(vec![left, right], &schema, unify);
        }
    }
    let names = NamePreserver::new(&node);
    let mut node = node.map_expressions(|expr| {
        let name = names.save(&expr);
        let expr = expr.transform_up(|mut expr| {
            let changed =
                unify_operands(&mut expr, &schema, unify) | unify_with_subquery(&mut expr, &schema)?;
            Ok(Transformed::new_transformed(expr, changed))
        })?;
        Ok(expr.update_data(|expr| name.restore(expr)))
    })?;
    node.transformed |= changed;
    Ok(node)
}

fn unify(operands: Vec<&mut Expr>, types: &[DataType]) -> bool {
    let Some(float) = widest_float(types) else { return false };
    let mut changed = false;
    for (operand, _) in operands.into_iter().zip(types).filter(|(_, of)| of.is_decimal()) {
        *operand = as_float(std::mem::take(operand), &float);
        changed = true;
    }
    changed
}

fn widest_float(types: &[DataType]) -> Option<DataType> {
    [DataType::Float64, DataType::Float32].into_iter().find(|float| types.contains(float))
}

/// A literal becomes the nearest value of `float`, so that it equals what the same digits were stored as.
fn as_float(decimal: Expr, float: &DataType) -> Expr {
    match decimal {
        Expr::Literal(..) => cast(cast(decimal, DataType::Utf8), float.clone()),
        _ => cast(decimal, DataType::Float64),
    }
}

fn unify_with_subquery(expr: &mut Expr, schema: &DFSchema) -> Result<bool> {
    let (operand, plan) = match expr {
        Expr::InSubquery(test) => (&mut *test.expr, &mut test.subquery.subquery),
        Expr::SetComparison(test) => (&mut *test.expr, &mut test.subquery.subquery),
        _ => return Ok(false),
    };
    let (Ok(outer), [inner]) = (operand.get_type(schema), &plan.schema().fields()[..]) else {
        return Ok(false);
    };
    if outer.is_decimal() && inner.data_type().is_floating() {
        *operand = as_float(std::mem::take(operand), inner.data_type());
    } else if outer.is_floating() && inner.data_type().is_decimal() {
        *plan = cast_columns(plan.clone(), &[Some(DataType::Float64)])?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn cast_columns(plan: Arc<LogicalPlan>, types: &[Option<DataType>]) -> Result<Arc<LogicalPlan>> {
    let columns = plan.schema().columns().into_iter().zip(types).map(|(column, to)| match to {
        Some(to) => {
            cast(Expr::Column(column.clone()), to.clone()).alias_qualified(column.relation, column.name)
        }
        None => Expr::Column(column),
    });
    LogicalPlanBuilder::from(plan).project(columns)?.build().map(Arc::new)
}

/// A union has its first input's types until coercion, so integers and nulls are cast too, for the nodes above.
fn in_union(union: Union, types_changed: bool) -> Result<Transformed<LogicalPlan>> {
    let common_type = |column: usize| {
        let mut types: Vec<_> =
            union.inputs.iter().map(|input| input.schema().field(column).data_type().clone()).collect();
        let float = widest_float(&types)?;
        types.retain(|of| *of != float);
        let is_mixed = !types.is_empty() && types.iter().all(|of| of.is_numeric() || of.is_null());
        is_mixed.then(|| if types.iter().all(DataType::is_null) { float } else { DataType::Float64 })
    };
    let types: Vec<_> = (0..union.schema.fields().len()).map(common_type).collect();
    if !types_changed && types.iter().all(Option::is_none) {
        return Ok(Transformed::no(LogicalPlan::Union(union)));
    }
    let inputs = union.inputs.into_iter().map(|input| cast_columns(input, &types)).collect::<Result<_>>()?;
    Ok(Transformed::yes(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?)))
}

fn in_values(mut values: Values) -> Result<Transformed<LogicalPlan>> {
    let (no_columns, mut changed) = (DFSchema::empty(), false);
    for (column, field) in values.schema.fields().iter().enumerate() {
        let was_float = |cell: &Expr| matches!(cell, Expr::Cast(cell) if cell.expr.get_type(&no_columns).is_ok_and(|of| of.is_floating()));
        if field.data_type().is_decimal() && values.values.iter().any(|row| was_float(&row[column])) {
            for row in &mut values.values {
                let written = match std::mem::take(&mut row[column]) {
                    Expr::Cast(planned) => *planned.expr,
                    other => other,
                };
                row[column] = as_float(written, &DataType::Float64);
            }
            changed = true;
        }
    }
    if changed {
        LogicalPlanBuilder::values(values.values)?.build().map(Transformed::yes)
    } else {
        Ok(Transformed::no(LogicalPlan::Values(values)))
    }
}
