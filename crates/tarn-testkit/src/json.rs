//! Rows in the JSON encoding of the golden tables, which the Java tool speaks too.

use std::path::Path;

use arrow::array::{Array, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde_json::{Value, json};

pub fn json_rows(batches: &[RecordBatch]) -> Vec<Value> {
    let rows = |batch: &RecordBatch| {
        let row = StructArray::from(batch.clone());
        (0..batch.num_rows()).map(move |index| encode(&row, index))
    };
    batches.iter().flat_map(rows).collect()
}

pub fn json_lines(path: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(path).expect("reading expected rows");
    text.lines().map(|line| serde_json::from_str(line).expect("a line of JSON")).collect()
}

/// Compares rows as multisets.
#[track_caller]
pub fn assert_same_rows(actual: &[Value], expected: &[Value], context: &str) {
    let sorted = |rows: &[Value]| {
        let mut texts: Vec<String> = rows.iter().map(Value::to_string).collect();
        texts.sort();
        texts
    };
    let (actual, expected) = (sorted(actual), sorted(expected));
    for (actual, expected) in actual.iter().zip(&expected) {
        assert_eq!(actual, expected, "{context}: first difference");
    }
    assert_eq!(actual.len(), expected.len(), "{context}: number of rows");
}

fn encode(array: &dyn Array, row: usize) -> Value {
    let all = |items: &dyn Array| (0..items.len()).map(|item| encode(items, item)).collect::<Vec<_>>();
    let text = |timestamp| {
        let options = FormatOptions::new()
            .with_timestamp_format(timestamp)
            .with_timestamp_tz_format(timestamp)
            .with_time_format(Some("%H:%M:%S%.6f"));
        ArrayFormatter::try_new(array, &options).expect("a printable type").value(row).to_string()
    };
    match array.data_type() {
        _ if array.is_null(row) => Value::Null,
        DataType::Struct(fields) => fields
            .iter()
            .zip(array.as_struct().columns())
            .map(|(field, member)| (field.name().clone(), encode(member, row)))
            .collect(),
        DataType::List(_) => all(&array.as_list::<i32>().value(row)).into(),
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let mut pairs: Vec<Value> = all(entries.column(0))
                .into_iter()
                .zip(all(entries.column(1)))
                .map(|pair| json!(pair))
                .collect();
            pairs.sort_by_key(Value::to_string);
            pairs.into()
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => text(Some("%Y-%m-%d %H:%M:%S%.9f")).into(),
        DataType::Timestamp(..) => text(Some("%Y-%m-%d %H:%M:%S%.6f")).into(),
        of if of.is_integer() || of.is_floating() || *of == DataType::Boolean => {
            serde_json::from_str(&text(None)).unwrap_or_else(|_| text(None).replace("inf", "Infinity").into())
        }
        _ => text(None).into(),
    }
}
