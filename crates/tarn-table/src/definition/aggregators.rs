//! The function that folds each column of an `aggregation` table.

use tarn_format::{TableSchema, TypeKind};

use super::options::Stored;
use super::support::lacking;
use crate::Result;

#[derive(Debug)]
pub(crate) struct Aggregator {
    pub(crate) function: Function,
    pub(crate) ignores_retractions: bool,
}

#[derive(Debug)]
pub(crate) enum Function {
    Sum,
    /// Also `bool_and`.
    Min,
    /// Also `bool_or`.
    Max,
    Last,
    LastNonNull,
    First,
    FirstNonNull,
    /// Joins text with this delimiter.
    Join(String),
}

/// By table position. Key columns are not folded, so theirs are never used.
pub(super) fn aggregators(schema: &TableSchema, sequence: &[usize]) -> Result<Vec<Aggregator>> {
    let stored = Stored(&schema.options);
    let aggregator = |(column, field): (usize, &tarn_format::Field)| {
        let option = |setting: &str| format!("fields.{}.{setting}", field.name);
        let name = match stored
            .text(&option("aggregate-function"))
            .or(stored.text("fields.default-aggregate-function"))
        {
            _ if sequence.contains(&column) || schema.primary_keys.contains(&field.name) => "last_value",
            name => name.unwrap_or("last_non_null_value"),
        };
        let kind = &field.data_type.kind;
        let function = match name {
            "sum" if kind.exact_digits().is_some() || matches!(kind, TypeKind::Float | TypeKind::Double) => {
                Function::Sum
            }
            "min" | "bool_and" if !kind.is_nested() => Function::Min,
            "max" | "bool_or" if !kind.is_nested() => Function::Max,
            "last_value" => Function::Last,
            "last_non_null_value" => Function::LastNonNull,
            "first_value" => Function::First,
            "first_non_null_value" | "first_not_null_value" => Function::FirstNonNull,
            "listagg" if kind.is_text() && stored.flag(&option("distinct"))? != Some(true) => Function::Join(
                schema.options.get(&option("list-agg-delimiter")).map_or(",".into(), String::clone),
            ),
            "listagg" => {
                return Err(lacking(&format!(
                    "the aggregate function listagg with '{}'",
                    option("distinct")
                )));
            }
            _ => {
                return Err(lacking(&format!(
                    "the aggregate function {name} for the {kind} column {}",
                    field.name
                )));
            }
        };
        Ok(Aggregator {
            function,
            ignores_retractions: stored.flag(&option("ignore-retract"))?.unwrap_or(false),
        })
    };
    schema.fields.iter().enumerate().map(aggregator).collect()
}
