//! CSV with a header. An empty field is NULL, and `""` is the empty string.

use std::io::BufRead;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use tarn_table::{Error, Result};

use super::record::{Record, Spelling, Value};
use super::{Action, Event, MAX_RECORD_BYTES, excerpt, not_utf8, too_long, unreadable};

/// `line` follows the start of the row being read.
pub(super) fn read(
    mut text: impl BufRead,
    delimiter: Option<u8>,
    line: &mut u64,
    sink: &mut dyn FnMut(&Event<'_>) -> Result<()>,
) -> Result<()> {
    let delimiter = delimiter.map_or_else(|| text.fill_buf().map(guess_delimiter), Ok).map_err(unreadable)?;
    let mut rows = Rows::new(text, delimiter);
    let mut header: Vec<String> = Vec::new();
    let mut record = Record::default();
    while rows.next(line)? {
        let mut values = rows.values()?;
        if values.clone().all(|value| {
            value.is_null() || value.text.chars().all(char::is_whitespace) && !value.text.is_empty()
        }) {
            sink(&Event::plain(*line, Action::Skip))?;
        } else if !header.is_empty()
            && values.clone().map(|value| value.text.trim_start_matches('\u{feff}').trim()).eq(&header)
        {
            // Files were joined with `cat`.
            sink(&Event::plain(*line, Action::Skip))?;
        } else if header.is_empty() {
            header = values.map(|name| name.text.trim().to_owned()).collect();
        } else if values.len() < header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
            || values.clone().skip(header.len()).any(|value| !value.is_null())
        {
            return Err(Error::invalid(format!("the row has {} fields, but the header has {}", values.len(), header.len()))
                .with_help(format!("the first line must name the columns, and a value that holds {:?} must be in double quotes; --delimiter sets another separator", delimiter as char)));
        } else {
            record.clear();
            for (position, (name, value)) in header.iter().zip(&mut values).enumerate() {
                match (name.is_empty(), value.text.is_empty()) {
                    (false, _) => record.push(name, value),
                    (true, true) => {}
                    (true, false) => {
                        return Err(Error::invalid(format!(
                            "field {} holds {}, but the header gives it no name",
                            position + 1,
                            excerpt(value.text)
                        ))
                        .with_help("name every column in the first line"));
                    }
                }
            }
            sink(&Event::plain(*line, Action::Insert(&record)))?;
        }
    }
    Ok(())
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
