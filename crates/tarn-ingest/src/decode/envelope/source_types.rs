//! The column types that a change stream declares, and the encodings that go with them.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::DateTime;
use tarn_table::{Datum, Error, Result, TypeKind};

use crate::EpochUnit;
use crate::decode::excerpt;
use crate::decode::json::parse_object;
use crate::decode::record::{Record, Spelling, Value};

pub(in crate::decode) struct SourceType {
    /// `None` where the values must tell.
    pub(super) kind: Option<TypeKind>,
    pub(super) encoding: Encoding,
}

pub(super) enum Encoding {
    Plain,
    Days,
    Instant(EpochUnit),
    TimeOfDay(EpochUnit),
    /// The unscaled value as big-endian bytes in base64, with this scale.
    Decimal(i32),
    /// An object with such a `value` and its own `scale`.
    VariableDecimal,
    /// Each character is one byte.
    Latin1,
    /// A position among these labels, from 1.
    Enum(Vec<String>),
    /// A bit for each of these labels.
    Set(Vec<String>),
}

/// A topic may mix the changes of this many tables, and each one's types are still parsed once.
const MAX_REMEMBERED: usize = 256;

/// The types of the latest message. Most messages repeat them, so they are parsed only when they change.
#[derive(Default)]
pub(in crate::decode) struct SourceTypes {
    current: Arc<Declared>,
    remembered: HashMap<String, Arc<Declared>>,
}

#[derive(Default)]
struct Declared {
    text: String,
    columns: HashMap<String, SourceType>,
    any_encoded: bool,
}

impl SourceTypes {
    pub(in crate::decode) fn update(
        &mut self,
        declaration: Option<&str>,
        parse: fn(&serde_json::Value) -> HashMap<String, SourceType>,
    ) -> Result<()> {
        let text = declaration.unwrap_or_default();
        if text == self.current.text {
            return Ok(());
        }
        if !self.remembered.contains_key(text) {
            let json = declaration
                .map(serde_json::from_str)
                .transpose()
                .map_err(|cause| Error::invalid(format!("the message's schema is malformed: {cause}")))?;
            let columns = json.as_ref().map(parse).unwrap_or_default();
            let any_encoded = columns.values().any(|column| !matches!(column.encoding, Encoding::Plain));
            if self.remembered.len() >= MAX_REMEMBERED {
                self.remembered.clear();
            }
            self.remembered
                .insert(text.into(), Arc::new(Declared { text: text.into(), columns, any_encoded }));
        }
        self.current = self.remembered[text].clone();
        Ok(())
    }

    /// Empty if the message has none.
    pub(in crate::decode) fn declaration(&self) -> &str {
        &self.current.text
    }

    pub(in crate::decode) fn kind(&self, column: &str) -> Option<&TypeKind> {
        self.current.columns.get(column)?.kind.as_ref()
    }

    /// Rewrites encoded values as people write them, with binary in base64.
    pub(in crate::decode) fn spell_out(&self, record: &mut Record) -> Result<()> {
        for cell in 0..if self.current.any_encoded { record.len() } else { 0 } {
            let (name, value) = record.cell(cell);
            let Some(column) =
                self.current.columns.get(name).filter(|column| column.encoding.applies_to(value))
            else {
                continue;
            };
            let text = column.encoding.decode(value.text).ok_or_else(|| {
                Error::invalid(format!(
                    "column {name}: {} does not fit the type that the message declares",
                    excerpt(value.text)
                ))
            })?;
            record.set(cell, Value::text(&text));
        }
        Ok(())
    }
}

impl Encoding {
    /// Converters can be set to send some of these already spelt out.
    fn applies_to(&self, value: Value<'_>) -> bool {
        match self {
            Self::Plain => false,
            Self::Days | Self::Instant(_) | Self::TimeOfDay(_) => value.spelling == Spelling::Number,
            Self::Decimal(_) | Self::Latin1 => value.spelling == Spelling::Text,
            Self::VariableDecimal => value.spelling == Spelling::Nested,
            Self::Enum(labels) | Self::Set(labels) => {
                value.text.parse::<u64>().is_ok() && !labels.iter().any(|label| label == value.text)
            }
        }
    }

    fn decode(&self, text: &str) -> Option<String> {
        let time = |nanos_each: i128| {
            let nanos = i128::from(text.parse::<i64>().ok()?) * nanos_each;
            DateTime::from_timestamp(
                nanos.div_euclid(1_000_000_000).try_into().ok()?,
                nanos.rem_euclid(1_000_000_000) as u32,
            )
            .map(|time| time.naive_utc())
        };
        Some(match self {
            Self::Plain => text.into(),
            Self::Days => time(86_400_000_000_000)?.date().to_string(),
            Self::Instant(unit) => time(unit.nanos())?.to_string(),
            Self::TimeOfDay(unit) => time(unit.nanos())
                .filter(|time| time.date() == DateTime::UNIX_EPOCH.date_naive())?
                .time()
                .to_string(),
            Self::Decimal(scale) => decimal(text, *scale)?,
            Self::VariableDecimal => {
                let mut parts = Record::default();
                parse_object(text, &mut parts).ok()?;
                decimal(parts.get("value")?, parts.get("scale")?.parse().ok()?)?
            }
            Self::Latin1 => BASE64_STANDARD.encode(
                text.chars()
                    .map(u8::try_from)
                    .collect::<std::result::Result<Vec<_>, _>>()
                    .unwrap_or_else(|_| text.into()),
            ),
            // MySQL stores a value outside the list as 0, and shows it as empty.
            Self::Enum(labels) => text
                .parse::<usize>()
                .ok()?
                .checked_sub(1)
                .map_or(Some(String::new()), |index| labels.get(index).cloned())?,
            Self::Set(labels) => {
                let bits: u64 = text.parse().ok()?;
                labels
                    .iter()
                    .take(64)
                    .enumerate()
                    .filter(|(bit, _)| bits >> bit & 1 == 1)
                    .map(|(_, label)| label.as_str())
                    .collect::<Vec<_>>()
                    .join(",")
            }
        })
    }
}

fn decimal(base64: &str, scale: i32) -> Option<String> {
    decimal_text(&BASE64_STANDARD.decode(base64).ok()?, scale)
}

/// From the unscaled value's big-endian bytes.
pub(in crate::decode) fn decimal_text(bytes: &[u8], scale: i32) -> Option<String> {
    let Datum::Decimal(unscaled) = Datum::decimal_from_be_bytes(bytes)? else {
        return None;
    };
    let (sign, digits) = (if unscaled < 0 { "-" } else { "" }, unscaled.unsigned_abs());
    Some(match usize::from(u8::try_from(scale.unsigned_abs()).ok()?) {
        zeros if scale <= 0 => format!("{sign}{digits}{}", "0".repeat(zeros)),
        scale => {
            let padded = format!("{digits:0width$}", width = scale + 1);
            format!("{sign}{}.{}", &padded[..padded.len() - scale], &padded[padded.len() - scale..])
        }
    })
}
