//! Mends two results of TIMESTAMP having six digits, where DataFusion's has nine.
//!
//! It compares a timestamp with text, a date or `now()` in nanoseconds, which end in 2262, so
//! `valid_to = '9999-12-31'` would fail; those operands are cast to microseconds first. And a number cast
//! to a timestamp would count microseconds, where everyone means seconds.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, cast};

use super::operands::operands_of_one_type;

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
        let mut operands = operands_of_one_type(&mut expr);
        let types: Vec<_> = operands.iter().map(|operand| operand.get_type(schema).ok()).collect();
        let zone = types.iter().flatten().find_map(|of| match of {
            DataType::Timestamp(unit, zone) if *unit != TimeUnit::Nanosecond => Some(zone.clone()),
            _ => None,
        });
        let Some(zone) = zone else { return Ok(Transformed::no(expr)) };
        let mut changed = false;
        for (operand, of) in operands.iter_mut().zip(&types) {
            let is_now = matches!(operand, Expr::ScalarFunction(call) if call.name() == "now");
            if is_now || matches!(of, Some(DataType::Utf8 | DataType::Utf8View | DataType::Date32)) {
                **operand =
                    cast(std::mem::take(*operand), DataType::Timestamp(TimeUnit::Microsecond, zone.clone()));
                changed = true;
            }
        }
        Ok(Transformed::new_transformed(expr, changed))
    }
}
