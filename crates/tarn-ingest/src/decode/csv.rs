//! CSV with a header. An empty field is NULL, and `""` is the empty string.

use std::io::BufRead;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use tarn_table::{Error, Result, same_name};

use super::record::{Record, Spelling, Value};
use super::{Action, Event, MAX_RECORD_BYTES, excerpt, not_utf8, too_long, unreadable};

const MAX_TITLE_LINES: u64 = 20;

/// `line` follows the start of the row being read. If columns are `declared`, a first row that names none is no header.
pub(super) fn read(
    mut text: impl BufRead,
    delimiter: Option<u8>,
    declared: &[String],
    line: &mut u64,
    sink: &mut dyn FnMut(&Event<'_>) -> Result<()>,
) -> Result<()> {
    let delimiter = delimiter.map_or_else(|| text.fill_buf().map(guess_delimiter), Ok).map_err(unreadable)?;
    let mut rows = Rows::new(text, delimiter);
    let (mut header, mut record) = (Vec::new(), Record::default());
    let is_declared =
        |field: &[u8]| declared.iter().any(|name| same_name(name, String::from_utf8_lossy(field).trim()));
    let (mut is_assumed, mut has_had_full_row) = (false, false);
    while rows.next(line)? {
        // What passed for the first row of a file with no header may have been a title.
        let may_be_header = header.is_empty() || is_assumed && *line <= MAX_TITLE_LINES;
        if may_be_header && rows.fields.last().is_some_and(|(end, _)| *end > 0) {
            let starts = [0].into_iter().chain(rows.fields.iter().map(|(end, _)| *end));
            let fields = starts.zip(&rows.fields).map(|(start, (end, _))| &rows.buffer[start..*end]);
            let filled = fields.clone().filter(|field| !field.trim_ascii().is_empty()).count();
            let fits = rows.fields.len() == declared.len();
            match fields.filter(|field| is_declared(field)).count() {
                0 if header.is_empty() => (header, is_assumed) = (declared.into(), !declared.is_empty()),
                // Below a row of data, values that happen to be the names of columns are data too.
                named @ 2.. if is_assumed && (named == filled || !fits || !has_had_full_row) => {
                    (header, is_assumed) = (Vec::new(), false)
                }
                _ => {}
            }
            has_had_full_row |= fits && 2 * filled > declared.len();
        }
        match rows.interpret(&mut header, &mut record) {
            Ok(true) => sink(&Event::plain(*line, Action::Insert(&record)))?,
            Ok(false) if std::mem::take(&mut rows.was_header) => {}
            Ok(false) => sink(&Event::plain(*line, Action::Skip))?,
            Err(error) if header.is_empty() => return Err(error),
            Err(error) => sink(&Event::plain(*line, Action::Malformed(&error, &rows.text_of_row())))?,
        }
    }
    Ok(())
}

/// One row with no header above it. False if it is empty.
pub(super) fn read_row(text: &[u8], delimiter: u8, names: &[String], record: &mut Record) -> Result<bool> {
    let mut rows = Rows::new(text, delimiter);
    let is_row = rows.next(&mut 1)? && rows.interpret(&mut names.to_vec(), record)?;
    if rows.next(&mut 1)? {
        Err(Error::invalid("the record holds more than one CSV row"))
    } else {
        Ok(is_row)
    }
}

/// The separator that the header uses most, outside quotes.
fn guess_delimiter(start: &[u8]) -> u8 {
    let header = start
        .split(|byte| matches!(byte, b'\n' | b'\r'))
        .find(|line| !line.trim_ascii().is_empty())
        .unwrap_or_default();
    let count = |candidate: &u8| {
        header.split(|byte| *byte == b'"').step_by(2).flatten().filter(|byte| *byte == candidate).count()
    };
    // The last of equals wins.
    b"|\t;,".iter().copied().max_by_key(count).unwrap_or(b',')
}

struct Rows<R> {
    text: R,
    reader: Reader,
    /// The row's fields, unescaped and end to end.
    buffer: Vec<u8>,
    /// Where each field ends, and whether it was in quotes.
    fields: Vec<(usize, bool)>,
    next_line: u64,
    after_return: bool,
    delimiter: u8,
    was_header: bool,
}

impl<R: BufRead> Rows<R> {
    fn new(text: R, delimiter: u8) -> Self {
        Self {
            text,
            reader: ReaderBuilder::new().delimiter(delimiter).build(),
            buffer: vec![0; 1 << 12],
            fields: Vec::new(),
            next_line: 1,
            after_return: false,
            delimiter,
            was_header: false,
        }
    }

    fn next(&mut self, line: &mut u64) -> Result<bool> {
        self.fields.clear();
        let (mut length, mut started, mut quoted, mut quotes) = (0, false, None, 0usize);
        loop {
            let input = self.text.fill_buf().map_err(unreadable)?;
            let (result, read, written) = self.reader.read_field(input, &mut self.buffer[length..]);
            for &byte in &input[..read] {
                let ends_line = matches!(byte, b'\n' | b'\r');
                if !ends_line && !std::mem::replace(&mut started, true) {
                    *line = self.next_line;
                }
                if started {
                    quoted.get_or_insert(byte == b'"');
                }
                quotes += usize::from(byte == b'"');
                self.next_line += u64::from(ends_line && !(self.after_return && byte == b'\n'));
                self.after_return = byte == b'\r';
            }
            self.text.consume(read);
            length += written;
            if length + self.fields.len() * 16 >= MAX_RECORD_BYTES {
                return Err(too_long());
            }
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull => self.buffer.resize(2 * self.buffer.len(), 0),
                ReadFieldResult::End => return Ok(false),
                ReadFieldResult::Field { record_end } => {
                    let quoted = quoted.take() == Some(true);
                    // The parser forgives what would swallow the following rows, or drop a quote.
                    let inside = memchr::memchr_iter(
                        b'"',
                        &self.buffer[self.fields.last().map_or(0, |(end, _)| *end)..length],
                    )
                    .count();
                    if std::mem::take(&mut quotes) != 2 + 2 * inside && quoted {
                        return Err(Error::invalid(format!(
                            "the quotes of field {} do not pair up",
                            self.fields.len() + 1
                        ))
                        .with_help("close the field with \", and write a quote inside it as \"\""));
                    }
                    self.fields.push((length, quoted));
                    if record_end {
                        return Ok(true);
                    }
                }
            }
        }
    }

    /// Puts the row in `header` if that is empty, and else in `record`. False unless it is a record.
    fn interpret(&mut self, header: &mut Vec<String>, record: &mut Record) -> Result<bool> {
        let mut values = self.values()?;
        let is_blank = |value: Value<'_>| {
            value.is_null() || value.text.chars().all(char::is_whitespace) && !value.text.is_empty()
        };
        // The header comes again where files were joined with `cat`.
        if values.clone().all(is_blank)
            || values.clone().map(|value| value.text.trim_start_matches('\u{feff}').trim()).eq(&*header)
        {
            return Ok(false);
        }
        if header.is_empty() {
            *header = values.map(|name| name.text.trim().to_owned()).collect();
            self.was_header = true;
            return Ok(false);
        }
        if values.len() < header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
            || values.clone().skip(header.len()).any(|value| !value.is_null())
        {
            return Err(Error::invalid(format!("the row has {} fields, but the header has {}", values.len(), header.len()))
                .with_help(format!("the first line must name the columns, and a value that holds {:?} must be in double quotes; --delimiter sets another separator", self.delimiter as char)));
        }
        record.clear();
        for (position, (name, value)) in header.iter().zip(&mut values).enumerate() {
            if !name.is_empty() {
                record.push(name, value);
            } else if !value.text.is_empty() {
                return Err(Error::invalid(format!(
                    "field {} holds {}, but the header gives it no name",
                    position + 1,
                    excerpt(value.text)
                ))
                .with_help("name every column in the first line"));
            }
        }
        Ok(true)
    }

    /// As it was written.
    fn text_of_row(&self) -> Vec<u8> {
        let mut start = 0;
        let field = |&(end, quoted): &(usize, bool)| {
            let field = &self.buffer[std::mem::replace(&mut start, end)..end];
            let escaped = || Vec::from_iter(field.split(|byte| *byte == b'"')).join(&b"\"\""[..]);
            if quoted { [&b"\""[..], &escaped(), b"\""].concat() } else { field.to_vec() }
        };
        Vec::from_iter(self.fields.iter().map(field)).join(&self.delimiter)
    }

    fn values(&self) -> Result<impl ExactSizeIterator<Item = Value<'_>> + Clone> {
        let row = str::from_utf8(&self.buffer[..self.fields.last().map_or(0, |(end, _)| *end)])
            .map_err(|_| not_utf8())?;
        if !self.fields.iter().all(|(end, _)| row.is_char_boundary(*end)) || row.contains('\0') {
            return Err(not_utf8());
        }
        Ok(self.fields.iter().enumerate().map(move |(index, &(end, quoted))| {
            let start = index.checked_sub(1).map_or(0, |previous| self.fields[previous].0);
            if start == end && !quoted {
                Value::NULL
            } else {
                Value { spelling: Spelling::Untyped, text: &row[start..end] }
            }
        }))
    }
}
