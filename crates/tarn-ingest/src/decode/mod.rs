//! From a file's bytes to rows.
//!
//! Parquet, ORC and Avro come as Arrow batches already. CSV and JSON become a stream of [`Event`]s,
//! each a flat [`Record`] of names and texts in a reused buffer, which `rows` either surveys for types
//! or parses straight into Arrow builders.

pub(crate) mod blocks;
pub(crate) mod columnar;
mod csv;
mod detect;
mod envelope;
pub(crate) mod file_messages;
mod json;
pub(crate) mod message;
mod record;
pub(crate) mod registry;
pub(crate) mod rows;

use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tarn_table::{Error, Result};

pub(crate) use detect::detect;
use envelope::{Envelopes, SourceTypes};
pub(crate) use envelope::{UNCHANGED_MARKER, mysql_labels, mysql_type};
use record::Record;

use crate::source::Input;
use crate::{Format, ReadOptions};

/// The longest CSV row or JSON record.
pub(crate) const MAX_RECORD_BYTES: usize = 64 << 20;

fn too_long() -> Error {
    Error::invalid(format!("the record is longer than {} MB", MAX_RECORD_BYTES >> 20))
        .with_help("look for a quote or a bracket that is never closed")
}

fn not_utf8() -> Error {
    Error::invalid("the text is not UTF-8")
        .with_help("name its encoding, as in --encoding gb18030 or --encoding windows-1252")
}

/// What one record says.
pub(crate) struct Event<'a> {
    pub(crate) line: u64,
    action: Action<'a>,
    /// `db.table`, or as much of that as a change stream gives.
    source_table: &'a str,
    /// The source's primary key, if the stream names it.
    key: &'a [String],
    types: Option<&'a SourceTypes>,
}

enum Action<'a> {
    Insert(&'a Record),
    /// `before` may be empty, or hold only some columns.
    Update {
        before: &'a Record,
        after: &'a Record,
    },
    Delete(&'a Record),
    Truncate,
    /// Changes no row: DDL, a tombstone, an empty row.
    Skip,
    /// A CSV row that cannot be split into the header's columns, and its text.
    Malformed(&'a Error, &'a [u8]),
}

impl<'a> Event<'a> {
    fn plain(line: u64, action: Action<'a>) -> Self {
        Self { line, action, source_table: "", key: &[], types: None }
    }
}

/// The text of a file as UTF-8, without a byte order mark.
fn open_text(input: &Input, options: &ReadOptions, progress: Arc<AtomicU64>) -> Result<impl BufRead + use<>> {
    let encoding = options.encoding.as_ref().map(|label| {
        encoding_rs::Encoding::for_label(label.as_bytes()).ok_or_else(|| {
            Error::invalid(format!("there is no encoding '{label}'"))
                .with_help("try gb18030, windows-1252 or utf-16le")
        })
    });
    // Passing UTF-8 through lets bad bytes be reported, where decoding it would replace them.
    let encoding = encoding.transpose()?.filter(|encoding| *encoding != encoding_rs::UTF_8);
    let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input.stream(progress)?);
    Ok(BufReader::with_capacity(1 << 18, decoded))
}

/// Gives `sink` each record of a CSV or JSON file. An error that has no place yet gets the file and line.
pub(crate) fn read_events(
    input: &Input,
    format: Format,
    options: &ReadOptions,
    progress: Arc<AtomicU64>,
    sink: &mut dyn FnMut(&Event<'_>) -> Result<()>,
) -> Result<()> {
    let text = open_text(input, options, progress)?;
    let mut line = 1;
    let outcome = match format {
        Format::Csv => csv::read(text, options.delimiter, &[], &mut line, sink),
        _ => {
            let mut decoder = JsonDecoder::new(format);
            json::each_value(text, &mut line, &mut |line, json| decoder.decode(line, json, sink))
        }
    };
    outcome.map_err(|error| at_line(input, line, error))
}

fn at_line(input: &Input, line: u64, error: Error) -> Error {
    error.within(format!("{}, line {line}", input.name))
}

/// From a JSON record to its events.
enum JsonDecoder {
    Rows(Record),
    Changes(Box<Envelopes>),
}

impl JsonDecoder {
    fn new(format: Format) -> Self {
        if format.is_change_stream() {
            Self::Changes(Box::new(Envelopes::new(format)))
        } else {
            Self::Rows(Record::default())
        }
    }

    fn decode(
        &mut self,
        line: u64,
        json: &[u8],
        sink: &mut dyn FnMut(&Event<'_>) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Rows(record) => json::parse_record(json, record)
                .and_then(|()| sink(&Event::plain(line, Action::Insert(record)))),
            Self::Changes(envelopes) => envelopes.decode(line, json, sink),
        }
    }
}

/// A failed read, for a caller that adds the place.
fn unreadable(cause: std::io::Error) -> Error {
    Error::io("read on", cause).with_help("if the file is compressed, it may have been cut short")
}

/// A value for a message: on one line, and not too long.
pub(crate) fn excerpt(text: &str) -> String {
    let start: String = text
        .chars()
        .take(80)
        .map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() })
        .collect();
    format!("'{start}{}'", if text.chars().nth(80).is_some() { "..." } else { "" })
}
