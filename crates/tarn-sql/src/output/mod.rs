//! Writes results for people and for programs. What `tarn ingest` reads back is what was written.

mod cells;
mod parquet;

use std::collections::HashSet;
use std::io::Write;
use std::str::FromStr;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::util::pretty::pretty_format_batches;
use tarn_table::{Error, ErrorKind, Result};

use cells::Cells;
pub use cells::{cell_text, cell_texts, json_texts};

/// A table is drawn in blocks of about this many rows, so that a huge result needs little memory.
const TABLE_BLOCK_ROWS: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputFormat {
    Table,
    /// With a header. NULL is an empty field, and the empty string is `""`.
    Csv,
    /// An array with an object for each row. Decimals are strings, and binary is hex.
    Json,
    JsonLines,
    Parquet,
}

impl FromStr for OutputFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.to_lowercase().as_str() {
            "table" => Self::Table,
            "csv" => Self::Csv,
            "json" => Self::Json,
            "jsonl" | "ndjson" => Self::JsonLines,
            "parquet" => Self::Parquet,
            _ => {
                return Err(Error::invalid(format!("results cannot be written as '{text}'"))
                    .with_help("give table, csv, json, jsonl or parquet"));
            }
        })
    }
}

/// Nothing is written before the first rows, so a query that fails at once leaves no header behind.
pub struct RowWriter<W: Write + Send> {
    schema: SchemaRef,
    sink: Sink<W>,
}

enum Sink<W: Write + Send> {
    Text { out: W, format: OutputFormat, started: bool, block: Vec<RecordBatch> },
    Parquet(Box<parquet::ParquetWriter<W>>),
}

fn failure(cause: std::io::Error) -> Error {
    Error::io("write the result", cause)
}

impl<W: Write + Send> RowWriter<W> {
    pub fn new(out: W, format: OutputFormat, schema: SchemaRef) -> Result<Self> {
        let schema = if matches!(format, OutputFormat::Table | OutputFormat::Csv) {
            schema
        } else {
            with_unique_names(&schema)
        };
        let sink = match format {
            OutputFormat::Parquet => {
                Sink::Parquet(Box::new(parquet::ParquetWriter::new(out, schema.clone())?))
            }
            _ => Sink::Text { out, format, started: false, block: Vec::new() },
        };
        Ok(Self { schema, sink })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.sink {
            _ if batch.num_rows() == 0 => Ok(()),
            Sink::Parquet(writer) => writer.write(batch),
            Sink::Text { out, format: OutputFormat::Table, started, block } => {
                block.push(displayed(&self.schema, batch)?);
                if block.iter().map(RecordBatch::num_rows).sum::<usize>() < TABLE_BLOCK_ROWS {
                    return Ok(());
                }
                *started = true;
                writeln!(out, "{}", pretty_format_batches(&std::mem::take(block))?).map_err(failure)
            }
            Sink::Text { out, format, started, .. } => {
                let text = match (*format, std::mem::replace(started, true)) {
                    (OutputFormat::Csv, true) => csv_rows(batch)?,
                    (OutputFormat::Csv, false) => csv_header(&self.schema) + &csv_rows(batch)?,
                    (OutputFormat::Json, started) => format!(
                        "{}\n{}",
                        if started { "," } else { "[" },
                        json_rows(&self.schema, batch)?.join(",\n")
                    ),
                    _ => json_rows(&self.schema, batch)?.join("\n") + "\n",
                };
                out.write_all(text.as_bytes()).map_err(failure)
            }
        }
    }

    pub fn finish(self) -> Result<()> {
        let (mut out, format, started, mut block) = match self.sink {
            Sink::Parquet(writer) => return writer.finish(),
            Sink::Text { out, format, started, block } => (out, format, started, block),
        };
        if !started && block.is_empty() {
            block.push(displayed(&self.schema, &RecordBatch::new_empty(self.schema.clone()))?);
        }
        let end = match (format, started) {
            (OutputFormat::Table, _) if !block.is_empty() => format!("{}\n", pretty_format_batches(&block)?),
            (OutputFormat::Csv, false) => csv_header(&self.schema),
            (OutputFormat::Json, false) => "[]\n".into(),
            (OutputFormat::Json, true) => "\n]\n".into(),
            _ => String::new(),
        };
        out.write_all(end.as_bytes()).and_then(|()| out.flush()).map_err(failure)
    }
}

/// A join can give two columns one name; the second becomes `name_2`.
fn with_unique_names(schema: &Schema) -> SchemaRef {
    let mut taken = HashSet::new();
    let fields = schema.fields().iter().map(|field| {
        let mut candidates = std::iter::once(field.name().clone())
            .chain((2..).map(|number| format!("{}_{number}", field.name())));
        field
            .as_ref()
            .clone()
            .with_name(candidates.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default())
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Every cell as text. Control characters are escaped, so that data cannot drive the terminal.
fn displayed(schema: &Schema, batch: &RecordBatch) -> Result<RecordBatch> {
    let visible = |text: &str| {
        text.chars()
            .map(|c| if c.is_control() && c != '\n' { c.escape_debug().to_string() } else { c.into() })
            .collect::<String>()
    };
    let column = |(field, array): (&datafusion::arrow::datatypes::FieldRef, &ArrayRef)| {
        let cells = Cells::new(array)?;
        let texts =
            (0..array.len()).map(|row| Ok(cells.text(row)?.map_or("NULL".into(), |text| visible(&text))));
        Ok((
            visible(field.name()),
            Arc::new(StringArray::from(texts.collect::<Result<Vec<_>>>()?)) as ArrayRef,
        ))
    };
    let columns = schema.fields().iter().zip(batch.columns()).map(column).collect::<Result<Vec<_>>>()?;
    RecordBatch::try_from_iter(columns)
        .map_err(|_| Error::new(ErrorKind::Invalid, "the result has no columns"))
}

fn push_csv_field(line: &mut String, position: usize, value: Option<&str>) {
    line.extend((position > 0).then_some(','));
    match value {
        Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
            line.extend(["\"", &text.replace('"', "\"\""), "\""])
        }
        text => line.extend(text),
    }
}

fn csv_header(schema: &Schema) -> String {
    let mut line = String::new();
    schema
        .fields()
        .iter()
        .enumerate()
        .for_each(|(position, field)| push_csv_field(&mut line, position, Some(field.name())));
    line + "\n"
}

fn csv_rows(batch: &RecordBatch) -> Result<String> {
    let columns = batch.columns().iter().map(|array| Cells::new(array)).collect::<Result<Vec<_>>>()?;
    let mut text = String::new();
    for row in 0..batch.num_rows() {
        for (position, cells) in columns.iter().enumerate() {
            push_csv_field(&mut text, position, cells.text(row)?.as_deref());
        }
        text.push('\n');
    }
    Ok(text)
}

fn json_rows(schema: &Schema, batch: &RecordBatch) -> Result<Vec<String>> {
    let object = Cells::object(schema.fields(), batch.columns())?;
    (0..batch.num_rows()).map(|row| object.json(row)).collect()
}
