//! JSON, read one level at a time: members become the cells of a [`Record`], and anything nested
//! stays text until someone asks for it. No tree of values is built.

mod frames;

use jiter::{Jiter, JiterError, Peek};
use tarn_table::{Error, Result};

pub(super) use frames::each_value;

use super::record::{Record, Spelling, Value};
use super::{excerpt, not_utf8};

pub(super) fn parse_record(json: &[u8], record: &mut Record) -> Result<()> {
    parse_object(str::from_utf8(json).map_err(|_| not_utf8())?, record)
}

/// Replaces `record` with the object's members.
pub(super) fn parse_object(json: &str, record: &mut Record) -> Result<()> {
    parse(json, record, "an object", b'{', |jiter, record| {
        let mut cell = jiter.known_object()?.map(|name| record.push_name(name));
        while let Some(index) = cell {
            let peek = jiter.peek()?;
            read_value(json, jiter, peek, record, index)?;
            cell = jiter.next_key()?.map(|name| record.push_name(name));
        }
        Ok(())
    })
}

/// Replaces `record` with the array's elements, which have no names.
pub(super) fn parse_array(json: &str, record: &mut Record) -> Result<()> {
    parse(json, record, "an array", b'[', |jiter, record| {
        let mut next = jiter.known_array()?;
        while let Some(peek) = next {
            let index = record.push_name("");
            read_value(json, jiter, peek, record, index)?;
            next = jiter.array_step()?;
        }
        Ok(())
    })
}

fn parse<'a>(
    json: &'a str,
    record: &mut Record,
    expected: &str,
    opening: u8,
    members: impl FnOnce(&mut Jiter<'a>, &mut Record) -> std::result::Result<(), JiterError>,
) -> Result<()> {
    record.clear();
    let mut jiter = Jiter::new(json.as_bytes()).with_allow_inf_nan();
    if !jiter.peek().is_ok_and(|peek| peek.into_inner() == opening) {
        return Err(Error::invalid(format!("{} is not {expected} in JSON", excerpt(json.trim()))));
    }
    members(&mut jiter, record).and_then(|()| jiter.finish()).map_err(|cause| {
        let from = json.floor_char_boundary(cause.index.saturating_sub(30));
        Error::invalid(format!(
            "the JSON is malformed near {}: {}",
            excerpt(json[from..].trim()),
            cause.error_type
        ))
        .with_help("correct or remove the record")
    })
}

fn read_value(
    json: &str,
    jiter: &mut Jiter<'_>,
    peek: Peek,
    record: &mut Record,
    cell: usize,
) -> std::result::Result<(), JiterError> {
    let start = jiter.current_index();
    let spelling = match peek {
        Peek::Null => return jiter.known_null(),
        Peek::String => return jiter.known_str().map(|text| record.set(cell, Value::text(text))),
        Peek::True | Peek::False => Spelling::Bool,
        Peek::Array | Peek::Object => Spelling::Nested,
        _ => Spelling::Number,
    };
    jiter.known_skip(peek)?;
    record.set(cell, Value { spelling, text: &json[start..jiter.current_index()] });
    Ok(())
}
