//! One value as text, and as JSON.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Fields, Int64Type};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use tarn_table::{Error, Result, wall_clock};

const OPTIONS: FormatOptions<'static> = FormatOptions::new()
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));

const OFFSET_SECONDS: FormatOptions<'static> =
    OPTIONS.with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%::z"));

/// Before standard time, a zone's offset was not whole minutes, and rounding it would name another instant.
fn has_offset_seconds(array: &dyn Array) -> bool {
    let DataType::Timestamp(unit, Some(zone)) = array.data_type() else { return false };
    let (Ok(zone), Ok(counts)) = (zone.parse(), cast(array, &DataType::Int64)) else { return false };
    counts.as_primitive::<Int64Type>().iter().flatten().any(|count| {
        let millis = (count / 1000i64.pow(*unit as u32)).saturating_mul(1000);
        (wall_clock(&zone, millis) - millis) % 60_000 != 0
    })
}

/// A value as CSV and tables show it; `None` for NULL.
pub fn cell_text(array: &dyn Array, row: usize) -> Result<Option<String>> {
    Cells::new(array)?.text(row)
}

/// As [`cell_text`], for each value.
pub fn cell_texts(array: &dyn Array) -> Result<Vec<Option<String>>> {
    let cells = Cells::new(array)?;
    (0..array.len()).map(|row| cells.text(row)).collect()
}

/// Each value as JSON; `None` for NULL.
pub fn json_texts(array: &dyn Array) -> Result<Vec<Option<String>>> {
    let cells = Cells::new(array)?;
    (0..array.len()).map(|row| (!cells.is_null(row)).then(|| cells.json(row)).transpose()).collect()
}

pub(super) struct Cells<'a> {
    nulls: Option<NullBuffer>,
    shape: Shape<'a>,
}

enum Shape<'a> {
    /// Whether JSON writes it without quotes.
    Scalar(ArrayFormatter<'a>, bool),
    List(&'a [i32], Box<Cells<'a>>),
    Map(&'a [i32], Box<Cells<'a>>, Box<Cells<'a>>),
    Object(Vec<(String, Cells<'a>)>),
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl<'a> Cells<'a> {
    pub(super) fn new(array: &'a dyn Array) -> Result<Self> {
        let inner = |values: &'a ArrayRef| Self::new(values).map(Box::new);
        let shape = match array.data_type() {
            DataType::List(_) => {
                Shape::List(array.as_list::<i32>().value_offsets(), inner(array.as_list::<i32>().values())?)
            }
            DataType::Map(..) => Shape::Map(
                array.as_map().value_offsets(),
                inner(array.as_map().keys())?,
                inner(array.as_map().values())?,
            ),
            DataType::Struct(fields) => Self::object(fields, array.as_struct().columns())?.shape,
            of => Shape::Scalar(
                ArrayFormatter::try_new(
                    array,
                    if has_offset_seconds(array) { &OFFSET_SECONDS } else { &OPTIONS },
                )?,
                of.is_integer() || of.is_floating() || *of == DataType::Boolean,
            ),
        };
        Ok(Self { nulls: array.logical_nulls(), shape })
    }

    pub(super) fn object(fields: &Fields, arrays: &'a [ArrayRef]) -> Result<Self> {
        let members =
            fields.iter().zip(arrays).map(|(field, array)| Ok((quoted(field.name()), Self::new(array)?)));
        Ok(Self { nulls: None, shape: Shape::Object(members.collect::<Result<_>>()?) })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Nested values are JSON.
    pub(super) fn text(&self, row: usize) -> Result<Option<String>> {
        match &self.shape {
            _ if self.is_null(row) => Ok(None),
            Shape::Scalar(formatter, bare) => {
                let text = formatter
                    .value(row)
                    .try_to_string()
                    .map_err(|cause| Error::invalid(format!("a value cannot be shown: {cause}")))?;
                Ok(Some(if *bare && text.ends_with("inf") { text.replace("inf", "Infinity") } else { text }))
            }
            _ => self.json(row).map(Some),
        }
    }

    pub(super) fn json(&self, row: usize) -> Result<String> {
        let items = |offsets: &[i32]| -> Range<usize> { offsets[row] as usize..offsets[row + 1] as usize };
        let joined = |parts: &mut dyn Iterator<Item = Result<String>>| {
            parts.collect::<Result<Vec<_>>>().map(|parts| parts.join(","))
        };
        Ok(match &self.shape {
            _ if self.is_null(row) => "null".into(),
            Shape::Scalar(_, bare) => match self.text(row)?.unwrap_or_default() {
                text if *bare && text != "NaN" && !text.ends_with("Infinity") => text,
                text => quoted(&text),
            },
            Shape::List(offsets, elements) => {
                format!("[{}]", joined(&mut items(offsets).map(|item| elements.json(item)))?)
            }
            Shape::Map(offsets, keys, values) => {
                let pair = |item| {
                    Ok(format!("{}:{}", quoted(&keys.text(item)?.unwrap_or_default()), values.json(item)?))
                };
                format!("{{{}}}", joined(&mut items(offsets).map(pair))?)
            }
            Shape::Object(members) => format!(
                "{{{}}}",
                joined(&mut members.iter().map(|(name, cells)| Ok(format!("{name}:{}", cells.json(row)?))))?
            ),
        })
    }
}
