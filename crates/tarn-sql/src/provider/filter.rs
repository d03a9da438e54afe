//! From DataFusion's filters to the table engine's.

use datafusion::arrow::datatypes::Schema;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::scalar::ScalarValue;
use tarn_table::{Comparison, Predicate, datum_at};

/// The engine tests a list one value at a time; DataFusion hashes it.
const MAX_LISTED_VALUES: usize = 100;

/// A predicate that every matching row passes, and whether only those rows pass it.
pub(crate) fn translate(expr: &Expr, schema: &Schema) -> Option<(Predicate, bool)> {
    let exact = |predicate| Some((predicate, true));
    let position = |expr: &Expr| schema.index_of(&expr.try_as_col()?.name).ok();
    let compare = |column: &Expr, comparison, value: &ScalarValue| {
        let column = position(column)?;
        // Floats are left to DataFusion, whose rules for NaN and -0.0 are the ones that count.
        let comparable =
            value.data_type() == *schema.field(column).data_type() && !value.data_type().is_floating();
        Some(Predicate::Compare(
            column,
            comparison,
            datum_at(&value.to_array().ok().filter(|_| comparable)?, 0)?,
        ))
    };
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            match (translate(left, schema), translate(right, schema)) {
                (Some(left), Some(right)) => Some((Predicate::And(vec![left.0, right.0]), left.1 && right.1)),
                (left, right) => left.or(right).map(|(part, _)| (part, false)),
            }
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            let (left, right) = (translate(left, schema)?, translate(right, schema)?);
            Some((Predicate::Or(vec![left.0, right.0]), left.1 && right.1))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (left.as_literal(), right.as_literal()) {
            (None, Some(value)) => exact(compare(left, comparison(*op)?, value)?),
            (Some(value), None) => exact(compare(right, comparison(op.swap()?)?, value)?),
            _ => None,
        },
        Expr::InList(list) if list.list.len() <= MAX_LISTED_VALUES => {
            let test = if list.negated { Comparison::NotEqual } else { Comparison::Equal };
            let parts = list
                .list
                .iter()
                .map(|value| compare(&list.expr, test, value.as_literal()?))
                .collect::<Option<_>>()?;
            exact(if list.negated { Predicate::And(parts) } else { Predicate::Or(parts) })
        }
        Expr::IsNull(column) => exact(Predicate::IsNull(position(column)?)),
        Expr::IsNotNull(column) => exact(Predicate::IsNotNull(position(column)?)),
        Expr::Column(_) => exact(compare(expr, Comparison::Equal, &true.into())?),
        Expr::Not(column) => exact(compare(column, Comparison::Equal, &false.into())?),
        _ => None,
    }
}

fn comparison(operator: Operator) -> Option<Comparison> {
    Some(match operator {
        Operator::Eq => Comparison::Equal,
        Operator::NotEq => Comparison::NotEqual,
        Operator::Lt => Comparison::Less,
        Operator::LtEq => Comparison::LessOrEqual,
        Operator::Gt => Comparison::Greater,
        Operator::GtEq => Comparison::GreaterOrEqual,
        _ => return None,
    })
}
