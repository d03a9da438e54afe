//! Which operands of an expression coercion will bring to a common type.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};

/// Casts some of a group of operands, given their types, and returns whether it cast any.
pub(super) type Unify = fn(Vec<&mut Expr>, &[DataType]) -> bool;

/// Applies `unify` to each such group of `expr`.
pub(super) fn unify_operands(expr: &mut Expr, schema: &DFSchema, unify: Unify) -> bool {
    unify_group(operands_of_one_type(expr), schema, unify) | unify_group(alternatives(expr), schema, unify)
}

/// An operand whose type is not yet known counts as a null.
pub(super) fn unify_group(operands: Vec<&mut Expr>, schema: &DFSchema, unify: Unify) -> bool {
    let types: Vec<_> =
        operands.iter().map(|operand| operand.get_type(schema).unwrap_or(DataType::Null)).collect();
    unify(operands, &types)
}

/// Those of a comparison, or the results of a `CASE`.
fn operands_of_one_type(expr: &mut Expr) -> Vec<&mut Expr> {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(binary)
            if matches!(
                binary.op,
                Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
            ) =>
        {
            vec![&mut binary.left, &mut binary.right]
        }
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InList(list) => list.list.iter_mut().chain([&mut *list.expr]).collect(),
        Expr::Case(case) => case
            .when_then_expr
            .iter_mut()
            .map(|(_, then)| &mut **then)
            .chain(case.else_expr.as_deref_mut())
            .collect(),
        _ => Vec::new(),
    }
}

/// The arguments of a function that picks or collects among them, or what a `CASE x WHEN` compares.
fn alternatives(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::ScalarFunction(call) => {
            let first = match call.name() {
                "coalesce" | "greatest" | "least" | "nullif" | "nvl" | "make_array" => 0,
                "nvl2" => 1,
                _ => return Vec::new(),
            };
            call.args.iter_mut().skip(first).collect()
        }
        Expr::Case(case) => match case.expr.as_deref_mut() {
            Some(subject) => {
                case.when_then_expr.iter_mut().map(|(when, _)| &mut **when).chain([subject]).collect()
            }
            None => Vec::new(),
        },
        _ => Vec::new(),
    }
}
