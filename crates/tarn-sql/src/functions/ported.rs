//! Flink's and Spark's functions. None takes a name that DataFusion has, so no query changes its meaning.

use std::sync::Arc;

use chrono::{DateTime, Datelike, Months};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListBuilder, StringBuilder, StringViewArray,
};
use datafusion::arrow::datatypes::{DataType, Int64Type, TimestampMicrosecondType};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use regex::Regex;
use tarn_table::{Error, Result, TypeKind};

use super::SqlFunction;
use super::json::json_functions;
use crate::error::OrError;

/// A macro gives these the types that they insist on, and calls them with `spark_` in front.
const BEHIND_MACROS: [&str; 5] = ["date_add", "date_diff", "add_months", "last_day", "next_day"];
/// These are macros altogether, or are of use only to Spark's planner.
const LEFT_OUT: [&str; 7] = ["date_sub", "hour", "minute", "second", "if", "spark_cast", "json_tuple"];

pub(crate) fn register_all(state: &mut SessionState) -> Result<()> {
    for function in json_functions().into_iter().chain(own_functions()) {
        state.register_udf(function.0).or_error()?;
    }
    for function in datafusion_spark::all_default_scalar_functions() {
        let is_taken = |name: &str| state.scalar_functions().contains_key(name) || LEFT_OUT.contains(&name);
        if BEHIND_MACROS.contains(&function.name()) {
            state.register_udf(Arc::new(renamed(&function))).or_error()?;
        } else if !is_taken(function.name()) && !function.aliases().iter().any(|alias| is_taken(alias)) {
            state.register_udf(function).or_error()?;
        }
    }
    for function in datafusion_spark::all_default_aggregate_functions() {
        if !state.aggregate_functions().contains_key(function.name()) {
            state.register_udaf(function).or_error()?;
        }
    }
    Ok(())
}

fn renamed(function: &Arc<ScalarUDF>) -> ScalarUDF {
    ScalarUDF::from(Renamed(format!("spark_{}", function.name()), function.clone()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Renamed(String, Arc<ScalarUDF>);

impl ScalarUDFImpl for Renamed {
    fn name(&self) -> &str {
        &self.0
    }

    fn signature(&self) -> &Signature {
        self.1.signature()
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(if self.1.name() == "date_diff" { DataType::Int32 } else { DataType::Date32 })
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        _: &SimplifyContext,
    ) -> datafusion::error::Result<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(self.1.call(arguments)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        self.1.invoke_with_args(call)
    }
}

fn own_functions() -> [SqlFunction; 3] {
    let (text, time) = (TypeKind::STRING, TypeKind::Timestamp(6));
    [
        SqlFunction::new(
            "split",
            &[text.clone(), text.clone()],
            TypeKind::Array(Box::new(text.clone().nullable())),
            |arguments| {
                let mut lists = ListBuilder::new(StringBuilder::new());
                lists.extend(with_patterns(arguments, |_, text, pattern| Ok(Some(split(text, pattern))))?);
                Ok(Arc::new(lists.finish()))
            },
        ),
        SqlFunction::new(
            "regexp_group",
            &[text.clone(), text.clone(), TypeKind::BigInt],
            text,
            |arguments| {
                let groups = arguments[2].as_primitive::<Int64Type>();
                let found = with_patterns(arguments, |row, text, pattern| {
                    let group = usize::try_from(groups.value(row))
                        .ok()
                        .filter(|group| *group < pattern.captures_len());
                    let group = group.ok_or_else(|| {
                        Error::invalid(format!("'{pattern}' has no group {}", groups.value(row)))
                    })?;
                    Ok(groups.is_valid(row).then(|| {
                        pattern
                            .captures(text)
                            .and_then(|found| found.get(group))
                            .map_or("", |found| found.as_str())
                    }))
                });
                Ok(Arc::new(StringViewArray::from(found?)))
            },
        ),
        SqlFunction::new("whole_months", &[time.clone(), time], TypeKind::BigInt, |arguments| {
            let [from, to] =
                [0, 1].map(|position| arguments[position].as_primitive::<TimestampMicrosecondType>());
            Ok(Arc::new(Int64Array::from_iter(
                from.iter().zip(to).map(|(from, to)| whole_months(from?, to?)),
            )))
        }),
    ]
}

/// `compute` gets each row's number, its text and its compiled pattern, unless one of them is NULL.
fn with_patterns<'a, T>(
    arguments: &'a [ArrayRef],
    compute: impl Fn(usize, &'a str, &Regex) -> Result<Option<T>>,
) -> Result<Vec<Option<T>>> {
    let mut last: Option<Regex> = None;
    let one = |(row, (text, pattern)): (usize, (Option<&'a str>, Option<&str>))| {
        let Some((text, pattern)) = text.zip(pattern) else { return Ok(None) };
        let compiled = match last.take().filter(|last| last.as_str() == pattern) {
            Some(compiled) => compiled,
            None => Regex::new(pattern).map_err(|cause| {
                Error::invalid(format!("'{pattern}' is not a regular expression: {cause}"))
            })?,
        };
        compute(row, text, last.insert(compiled))
    };
    arguments[0].as_string_view().iter().zip(arguments[1].as_string_view()).enumerate().map(one).collect()
}

/// The empty pattern gives the characters.
fn split<'a>(text: &'a str, pattern: &Regex) -> Vec<Option<&'a str>> {
    let is_padding = |part: &&str| part.is_empty() && pattern.as_str().is_empty() && !text.is_empty();
    pattern.split(text).filter(|part| !is_padding(part)).map(Some).collect()
}

fn whole_months(from: i64, to: i64) -> Option<i64> {
    let (first, last) =
        (DateTime::from_timestamp_micros(from.min(to))?, DateTime::from_timestamp_micros(from.max(to))?);
    let months = (last.year() - first.year()) * 12 + last.month() as i32 - first.month() as i32;
    let is_short = first.checked_add_months(Months::new(months as u32))? > last;
    Some(i64::from(months - i32::from(is_short)) * if from <= to { 1 } else { -1 })
}
