//! PostgreSQL's values, in text and in binary, as parameters.

use arrow::temporal_conversions::{date32_to_datetime, time64us_to_time, timestamp_us_to_datetime};
use tarn_sql::Parameter;
use tarn_table::{Error, Result};

use super::types::{EPOCH_DAYS, EPOCH_MICROS, PgType, TYPES};
use crate::hex;

const UUID: u32 = 2950;
const JSONB: u32 = 3802;

fn kind_of(oid: u32) -> Option<PgType> {
    TYPES.iter().find(|facts| facts.oid == oid).map(|facts| facts.kind)
}

/// Some value of the type, for finding what a query's result would look like.
pub(super) fn sample(oid: u32) -> Parameter {
    match kind_of(oid) {
        Some(PgType::Date) => Parameter::Date("2000-01-01".into()),
        Some(PgType::Numeric) => Parameter::Exact("1.5".into()),
        Some(PgType::Time) => Parameter::Time("00:00:00".into()),
        Some(kind @ (PgType::Timestamp | PgType::TimestampTz)) => {
            from_text(kind, "2000-01-01 00:00:00").unwrap_or(Parameter::Null)
        }
        Some(PgType::Text | PgType::Json) | None => Parameter::Null,
        Some(kind) => from_text(kind, "1").unwrap_or(Parameter::Null),
    }
}

pub(super) fn decode(oid: u32, is_binary: bool, bytes: Option<&[u8]>) -> Result<Parameter> {
    let Some(bytes) = bytes else { return Ok(Parameter::Null) };
    let element = TYPES.iter().find(|facts| oid != 0 && facts.array_oid == oid).map(|facts| facts.kind);
    let text = |bytes| str::from_utf8(bytes).map_err(|_| Error::invalid("it is not UTF-8"));
    let decoded = match (element, kind_of(oid), is_binary) {
        (Some(kind), _, false) => text_array(kind, text(bytes)?),
        (Some(kind), _, true) => binary_array(kind, bytes),
        (_, Some(kind), false) => from_text(kind, text(bytes)?),
        (_, Some(kind), true) => from_binary(kind, bytes),
        (_, None, true) if oid == UUID && bytes.len() == 16 => {
            Some(Parameter::Text([0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&bytes[part])).join("-")))
        }
        (_, None, true) if oid == JSONB => from_binary(PgType::Json, bytes.get(1..).unwrap_or_default()),
        (_, None, true) if oid != 0 => {
            return Err(
                Error::unsupported(format!("type {oid} is not supported")).with_help("send it as text")
            );
        }
        (_, None, _) => Some(Parameter::Text(text(bytes)?.into())),
    };
    decoded.ok_or_else(|| Error::invalid(format!("it is not a value of type {oid}")))
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "t" | "true" | "1" | "on" | "yes" | "y" => Some(true),
        "f" | "false" | "0" | "off" | "no" | "n" => Some(false),
        _ => None,
    }
}

fn from_text(kind: PgType, text: &str) -> Option<Parameter> {
    Some(match kind {
        PgType::Bool => Parameter::Boolean(boolean(text)?),
        PgType::Bytea => Parameter::Bytes(match text.strip_prefix("\\x") {
            Some(digits) => digits.into(),
            None if text.contains('\\') => return None,
            None => hex(text.as_bytes()),
        }),
        PgType::Int2 | PgType::Int4 | PgType::Int8 | PgType::Numeric => Parameter::Exact(text.into()),
        PgType::Float4 | PgType::Float8 => Parameter::Float(text.into()),
        PgType::Text | PgType::Json => Parameter::Text(text.into()),
        PgType::Date => Parameter::Date(text.split(' ').next()?.into()),
        PgType::Time => Parameter::Time(text.into()),
        PgType::Timestamp => Parameter::Timestamp(text.into()),
        PgType::TimestampTz => Parameter::Instant(text.into()),
    })
}

fn from_binary(kind: PgType, bytes: &[u8]) -> Option<Parameter> {
    let long = || bytes.try_into().ok().map(i64::from_be_bytes);
    let int = || bytes.try_into().ok().map(i32::from_be_bytes);
    let timestamp = || timestamp_us_to_datetime(long()?.checked_add(EPOCH_MICROS)?);
    Some(match kind {
        PgType::Bool => Parameter::Boolean(*bytes.first()? != 0),
        PgType::Bytea => Parameter::Bytes(hex(bytes)),
        PgType::Int2 => Parameter::Exact(i16::from_be_bytes(bytes.try_into().ok()?).to_string()),
        PgType::Int4 => Parameter::Exact(int()?.to_string()),
        PgType::Int8 => Parameter::Exact(long()?.to_string()),
        PgType::Numeric => Parameter::Exact(numeric(bytes)?),
        PgType::Float4 => Parameter::Float(f64::from(f32::from_be_bytes(bytes.try_into().ok()?)).to_string()),
        PgType::Float8 => Parameter::Float(format!("{:e}", f64::from_be_bytes(bytes.try_into().ok()?))),
        PgType::Text | PgType::Json => Parameter::Text(str::from_utf8(bytes).ok()?.into()),
        PgType::Date => {
            Parameter::Date(date32_to_datetime(int()?.checked_add(EPOCH_DAYS)?)?.date().to_string())
        }
        PgType::Time => Parameter::Time(time64us_to_time(long()?)?.to_string()),
        PgType::Timestamp => Parameter::Timestamp(timestamp()?.to_string()),
        PgType::TimestampTz => Parameter::Instant(format!("{}+00:00", timestamp()?)),
    })
}

/// `None` also for NaN and the infinities, which no decimal holds.
fn numeric(bytes: &[u8]) -> Option<String> {
    let parts: Vec<i16> = bytes.chunks_exact(2).map(|pair| i16::from_be_bytes([pair[0], pair[1]])).collect();
    let [_, power, sign @ (0 | 0x4000), scale @ 0..=1000, digits @ ..] = &parts[..] else { return None };
    let digit = |of: i32| {
        usize::try_from(i32::from(*power) - of)
            .ok()
            .and_then(|at| digits.get(at))
            .map_or("0000".into(), |digit| format!("{digit:04}"))
    };
    let whole: String = (0..=i32::from(*power)).rev().map(digit).collect();
    let fraction: String = (1..=(i32::from(*scale) + 3) / 4).map(|place| digit(-place)).collect();
    let (sign, whole) = (if *sign == 0 { "" } else { "-" }, whole.trim_start_matches('0'));
    Some(format!("{sign}{whole:0>1}{}{}", if *scale > 0 { "." } else { "" }, &fraction[..*scale as usize]))
}

fn text_array(kind: PgType, text: &str) -> Option<Parameter> {
    let item = |item: Option<String>| item.map_or(Some(Parameter::Null), |text| from_text(kind, &text));
    Parameter::array_items(text)?.into_iter().map(item).collect::<Option<_>>().map(Parameter::Array)
}

/// Its dimensions, flags and type; each dimension's length and start; then each item after its length.
fn binary_array(kind: PgType, bytes: &[u8]) -> Option<Parameter> {
    let (mut rest, mut items) = (bytes.get(20..).unwrap_or_default(), Vec::new());
    if !matches!(bytes.get(..4)?, [0, 0, 0, 0 | 1]) {
        return None;
    }
    while let Some((length, after)) = rest.split_first_chunk() {
        let length = usize::try_from(i32::from_be_bytes(*length)).ok();
        let (item, after) = after.split_at_checked(length.unwrap_or(0))?;
        items.push(if length.is_some() { from_binary(kind, item)? } else { Parameter::Null });
        rest = after;
    }
    Some(Parameter::Array(items))
}
