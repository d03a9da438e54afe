//! Mends what follows from TIMESTAMP having six digits or three, where DataFusion's has nine.
//!
//! It compares a timestamp with text, a date or `now()` in nanoseconds, which end in 2262, so
//! `valid_to = '9999-12-31'` would fail; and of two timestamps it cuts the finer. Such operands are cast to
//! microseconds first. And a number cast to a timestamp would count microseconds, where everyone means seconds.

use datafusion::arrow::compute::kernels::cast_utils::Parser;
use datafusion::arrow::datatypes::{DataType, Date32Type, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::datetime::expr_fn::to_local_time;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use datafusion::sql::sqlparser::ast::{self, helpers::attached_token::AttachedToken};

use super::operands::unify_operands;

#[derive(Debug)]
pub(super) struct Timestamps;

impl FunctionRewrite for Timestamps {
    fn name(&self) -> &str {
        "timestamps"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        if let Expr::Cast(outer) = &mut expr
            && matches!(
                outer.field.data_type(),
                DataType::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, _)
            )
            && outer.expr.get_type(schema).is_ok_and(|of| of.is_numeric())
        {
            *outer.expr = cast(std::mem::take(&mut *outer.expr), DataType::Timestamp(TimeUnit::Second, None));
            return Ok(Transformed::yes(expr));
        }
        if let Expr::Cast(outer) = &mut expr
            && matches!(outer.field.data_type(), DataType::Timestamp(_, None))
            && outer.expr.get_type(schema).is_ok_and(|of| is_local_instant(&of))
        {
            *outer.expr = to_local_time(vec![std::mem::take(&mut *outer.expr)]);
            return Ok(Transformed::yes(expr));
        }
        let compares = matches!(expr, Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_));
        let changed = (compares && unify_operands(&mut expr, schema, constants_to_wall_clock))
            | unify_operands(&mut expr, schema, to_wall_clock)
            | unify_operands(&mut expr, schema, unify)
            | unify_operands(&mut expr, schema, widen_times);
        Ok(Transformed::new_transformed(expr, changed))
    }
}

/// A stored TIME is in milliseconds and a literal in nanoseconds, and DataFusion does not compare the two.
fn widen_times(operands: Vec<&mut Expr>, types: &[DataType]) -> bool {
    let Some(wide) = types.iter().find(|of| matches!(of, DataType::Time64(_))) else { return false };
    let narrow = operands.into_iter().zip(types).filter(|(_, of)| matches!(of, DataType::Time32(_)));
    narrow.map(|(operand, _)| *operand = cast(std::mem::take(operand), wide.clone())).count() > 0
}

/// An instant in a session whose zone is not UTC.
fn is_local_instant(of: &DataType) -> bool {
    matches!(of, DataType::Timestamp(_, Some(zone)) if !["UTC", "+00:00"].contains(&&**zone))
}

/// Beside a plain timestamp or a date, `now()` and what is computed from it mean the session's wall clock.
fn to_wall_clock(operands: Vec<&mut Expr>, types: &[DataType]) -> bool {
    let is_now =
        |of: &DataType| is_local_instant(of) && matches!(of, DataType::Timestamp(TimeUnit::Nanosecond, _));
    let meets_plain = types.iter().any(|of| matches!(of, DataType::Timestamp(_, None) | DataType::Date32));
    let mut changed = false;
    for (operand, _) in operands.into_iter().zip(types).filter(|(_, of)| meets_plain && is_now(of)) {
        *operand = cast(
            to_local_time(vec![std::mem::take(operand)]),
            DataType::Timestamp(TimeUnit::Microsecond, None),
        );
        changed = true;
    }
    changed
}

/// The optimizer would move the cast from a plain column to a constant instant, and convert that in UTC.
fn constants_to_wall_clock(operands: Vec<&mut Expr>, types: &[DataType]) -> bool {
    let is_plain_column = |(operand, of): (&&mut Expr, &DataType)| {
        operand.any_column_refs() && matches!(of, DataType::Timestamp(_, None) | DataType::Date32)
    };
    if !operands.iter().zip(types).any(is_plain_column) {
        return false;
    }
    let instants = operands
        .into_iter()
        .zip(types)
        .filter(|(operand, of)| is_local_instant(of) && !operand.any_column_refs());
    let in_micros = DataType::Timestamp(TimeUnit::Microsecond, None);
    instants
        .map(|(operand, _)| *operand = cast(to_local_time(vec![std::mem::take(operand)]), in_micros.clone()))
        .count()
        > 0
}

fn unify(operands: Vec<&mut Expr>, types: &[DataType]) -> bool {
    let zone = types.iter().find_map(|of| match of {
        DataType::Timestamp(unit, zone) if *unit != TimeUnit::Nanosecond => Some(zone.clone()),
        _ => None,
    });
    let Some(zone) = zone else { return false };
    // A cast keeps a column from pruning files, so milliseconds stay if they hold the other operands.
    let needs_micros = operands.iter().zip(types).any(|(operand, of)| has_micros(operand, Some(of)));
    let mut changed = false;
    for (operand, of) in operands.into_iter().zip(types) {
        let is_now = matches!(operand, Expr::ScalarFunction(call) if call.name() == "now");
        let mut in_micros =
            |zone| cast(std::mem::take(operand), DataType::Timestamp(TimeUnit::Microsecond, zone));
        *operand = match of {
            _ if is_now => in_micros(zone.clone()),
            DataType::Utf8 | DataType::Utf8View | DataType::Date32 => in_micros(zone.clone()),
            // Without the addition, the optimizer would move the cast to a literal, and cut that.
            DataType::Timestamp(TimeUnit::Millisecond, own) if needs_micros => {
                in_micros(own.clone()) + lit(ScalarValue::DurationMicrosecond(Some(0)))
            }
            _ => continue,
        };
        changed = true;
    }
    changed
}

fn has_micros(operand: &Expr, of: Option<&DataType>) -> bool {
    match operand {
        Expr::Cast(literal) if matches!(*literal.expr, Expr::Literal(..)) => has_micros(&literal.expr, None),
        Expr::Literal(value, _) => {
            let fraction =
                value.try_as_str().flatten().and_then(|text| text.split_once('.')).unwrap_or_default().1;
            fraction.bytes().take_while(u8::is_ascii_digit).skip(3).any(|digit| digit != b'0')
        }
        _ => matches!(of, Some(DataType::Timestamp(TimeUnit::Microsecond, _))),
    }
}

/// `coalesce(valid_to, '9999-12-31')` as a `CASE`, since the planner refuses the function's mix of types.
pub(super) fn coalesce_as_case(function: &ast::Function) -> Option<ast::Expr> {
    let ast::FunctionArguments::List(list) = &function.args else { return None };
    if !["coalesce", "ifnull", "nvl"].contains(&function.name.to_string().as_str()) {
        return None;
    }
    let arguments = list.args.iter().map(|argument| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    let arguments: Vec<&ast::Expr> = arguments.collect::<Option<_>>()?;
    let (last @ ast::Expr::Value(literal), others @ [_, ..]) = arguments.split_last()? else { return None };
    let ast::Value::SingleQuotedString(text) = &literal.value else { return None };
    Date32Type::parse(text.get(..10)?)?;
    let if_present = |value: &&ast::Expr| ast::CaseWhen {
        condition: ast::Expr::IsNotNull(Box::new((*value).clone())),
        result: (*value).clone(),
    };
    Some(ast::Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: others.iter().map(if_present).collect(),
        else_result: Some(Box::new((*last).clone())),
    })
}
