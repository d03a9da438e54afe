//! Flink's and Spark's functions on JSON text. What is missing, or is not JSON, gives NULL.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int32Array, ListBuilder, StringBuilder, StringViewArray,
};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use tarn_table::{Result, TypeKind};

use super::SqlFunction;
use super::json_path::{JsonPath, as_text, children, is_json};
use crate::error::to_datafusion;
use crate::output::json_texts;

pub(crate) fn json_functions() -> Vec<SqlFunction> {
    let is_nested = |json: &String| json.starts_with(['{', '[']);
    let list_of_text = TypeKind::Array(Box::new(TypeKind::STRING.nullable()));
    vec![
        at_path("get_json_object", as_text),
        at_path("json_value", move |json| Some(json).filter(|json| !is_nested(json)).and_then(as_text)),
        at_path("json_query", move |json| Some(json).filter(is_nested)),
        SqlFunction::new(
            "json_exists",
            &[TypeKind::STRING, TypeKind::STRING],
            TypeKind::Boolean,
            |arguments| {
                let found = find(arguments)?.into_iter().map(|found| found.map(|found| found.is_some()));
                Ok(Arc::new(found.collect::<BooleanArray>()))
            },
        ),
        SqlFunction::new("json_valid", &[TypeKind::STRING], TypeKind::Boolean, |arguments| {
            Ok(Arc::new(
                arguments[0].as_string_view().iter().map(|json| json.map(is_json)).collect::<BooleanArray>(),
            ))
        }),
        SqlFunction::new("json_array_length", &[TypeKind::STRING], TypeKind::Int, |arguments| {
            let length = |json| Some(children_if(json?, '[')?.len() as i32);
            Ok(Arc::new(arguments[0].as_string_view().iter().map(length).collect::<Int32Array>()))
        }),
        SqlFunction::new("json_object_keys", &[TypeKind::STRING], list_of_text.clone(), |arguments| {
            Ok(lists(&arguments[0], '{', |(name, _)| name))
        }),
        SqlFunction::new("json_array_elements", &[TypeKind::STRING], list_of_text, |arguments| {
            Ok(lists(&arguments[0], '[', |(_, json)| as_text(json.into())))
        }),
        SqlFunction(Arc::new(
            ScalarUDF::from(ToJson(Signature::any(1, Volatility::Immutable))).with_aliases(["json_string"]),
        )),
    ]
}

fn at_path(name: &str, convert: impl Fn(String) -> Option<String> + Send + Sync + 'static) -> SqlFunction {
    SqlFunction::new(name, &[TypeKind::STRING, TypeKind::STRING], TypeKind::STRING, move |arguments| {
        Ok(Arc::new(find(arguments)?.into_iter().map(|found| convert(found??)).collect::<StringViewArray>()))
    })
}

/// For each row, `None` if an argument is NULL, and else what is at the path.
fn find(arguments: &[ArrayRef]) -> Result<Vec<Option<Option<String>>>> {
    let mut last: Option<(&str, JsonPath)> = None;
    let row = |(json, path)| {
        let (Some(json), Some(path)) = (json, path) else { return Ok(None) };
        if last.as_ref().is_none_or(|(text, _)| *text != path) {
            last = Some((path, JsonPath::parse(path)?));
        }
        Ok(last.as_ref().map(|(_, path)| path.find(json)))
    };
    arguments[0].as_string_view().iter().zip(arguments[1].as_string_view()).map(row).collect()
}

fn children_if(json: &str, opening: char) -> Option<Vec<(Option<String>, &str)>> {
    children(Some(json).filter(|json| json.trim_start().starts_with(opening) && is_json(json))?)
}

fn lists(texts: &ArrayRef, opening: char, item: fn((Option<String>, &str)) -> Option<String>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    lists.extend(
        texts.as_string_view().iter().map(|json| Some(children_if(json?, opening)?.into_iter().map(item))),
    );
    Arc::new(lists.finish())
}

/// Any value as `--format json` writes it.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ToJson(Signature);

impl ScalarUDFImpl for ToJson {
    fn name(&self) -> &str {
        "to_json"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let texts = json_texts(&call.args[0].to_array(call.number_rows)?).map_err(to_datafusion)?;
        Ok(ColumnarValue::Array(Arc::new(StringViewArray::from(texts))))
    }
}
