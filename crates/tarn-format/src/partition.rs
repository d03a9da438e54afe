//! Partition folders. Readers recompute them from manifests, so the spelling must be Java's.

use std::fmt::{Display, LowerExp, Write};

use chrono::{DateTime, Timelike};

use crate::{Datum, FormatError, Result, TypeKind};

/// The table options that decide how partition values are spelt.
#[derive(Debug, Clone)]
pub struct PartitionNaming {
    /// `partition.default-name`: stands for null and blank values.
    pub default_name: String,
    /// `partition.legacy-name`: values are spelt as stored, so a DATE is its day number.
    pub legacy: bool,
}

impl PartitionNaming {
    /// One `column=value` folder name.
    pub fn folder(&self, column: &str, value: Option<&Datum>, kind: &TypeKind) -> Result<String> {
        let text = value.map(|value| self.spell(value, kind)).transpose()?;
        let text = text.filter(|text| !text.chars().all(is_java_whitespace));
        Ok(format!("{}={}", escape(column), escape(text.as_deref().unwrap_or(&self.default_name))))
    }

    /// A value's text, before escaping.
    pub fn spell(&self, value: &Datum, kind: &TypeKind) -> Result<String> {
        let text = match (value, kind) {
            (Datum::Bool(flag), _) => Some(flag.to_string()),
            (Datum::Int(days), TypeKind::Date) if !self.legacy => {
                DateTime::from_timestamp(days * 86_400, 0).map(|day| day.date_naive().to_string())
            }
            (Datum::Int(_), TypeKind::Time(_)) | (Datum::Timestamp(_), _) if !self.legacy => {
                return Err(FormatError(format!(
                    "{kind} partitions are not supported with 'partition.legacy-name' = 'false'"
                )));
            }
            (Datum::Int(n), _) => Some(n.to_string()),
            (Datum::Float(x), TypeKind::Float) => Some(java_float(*x as f32)),
            (Datum::Float(x), _) => Some(java_float(*x)),
            (Datum::Decimal(n), TypeKind::Decimal(_, scale)) => Some(plain_decimal(*n, usize::from(*scale))),
            (Datum::Timestamp(nanos), _) => java_date_time(*nanos),
            (Datum::Bytes(bytes), kind) if kind.is_text() => String::from_utf8(bytes.clone()).ok(),
            _ => None,
        };
        text.ok_or_else(|| FormatError(format!("{value:?} cannot name a {kind} partition")))
    }
}

fn is_java_whitespace(c: char) -> bool {
    matches!(c, '\x1c'..='\x1f')
        || c.is_whitespace() && !matches!(c, '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}')
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_ascii_control() || "\"#%'*/:=?\\{}[]^".contains(c) {
            write!(escaped, "%{:02X}", c as u32).expect("writing to a string");
        } else {
            escaped.push(c);
        }
    }
    escaped
}

fn plain_decimal(unscaled: i128, scale: usize) -> String {
    let mut digits = format!("{:0width$}", unscaled.unsigned_abs(), width = scale + 1);
    if scale > 0 {
        digits.insert(digits.len() - scale, '.');
    }
    if unscaled < 0 { format!("-{digits}") } else { digits }
}

/// `Double.toString`: plain from 0.001 to ten million, otherwise `1.0E7`.
fn java_float<F: Copy + Display + LowerExp + Into<f64>>(value: F) -> String {
    let with_point = |digits: &str| format!("{digits}{}", if digits.contains('.') { "" } else { ".0" });
    let size = value.into().abs();
    match format!("{value:e}").split_once('e') {
        None => value.to_string().replace("inf", "Infinity"),
        Some(_) if size == 0.0 || (1e-3..1e7).contains(&size) => with_point(&value.to_string()),
        Some((digits, exponent)) => format!("{}E{exponent}", with_point(digits)),
    }
}

/// `LocalDateTime.toString`: zero seconds are left out, and fractions come in threes.
fn java_date_time(nanos: i128) -> Option<String> {
    let seconds = nanos.div_euclid(1_000_000_000).try_into().ok()?;
    let time = DateTime::from_timestamp(seconds, nanos.rem_euclid(1_000_000_000) as u32)?;
    let whole_minute = time.second() == 0 && time.nanosecond() == 0;
    Some(time.format(if whole_minute { "%Y-%m-%dT%H:%M" } else { "%Y-%m-%dT%H:%M:%S%.f" }).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_are_spelt_as_java_spells_them() {
        let mut naming = PartitionNaming { default_name: "__DEFAULT_PARTITION__".into(), legacy: true };
        let text = |text: &str| (Datum::Bytes(text.into()), TypeKind::STRING);
        for ((value, kind), expected) in [
            (text("a/b 湖+50%"), "p=a%2Fb 湖+50%25"),
            (text(" \t"), "p=__DEFAULT_PARTITION__"),
            (text("\u{a0}"), "p=\u{a0}"),
            ((Datum::Int(19782), TypeKind::Date), "p=19782"),
            ((Datum::Decimal(-5), TypeKind::Decimal(5, 2)), "p=-0.05"),
            ((Datum::Float(3.0), TypeKind::Double), "p=3.0"),
            ((Datum::Float(1e7), TypeKind::Double), "p=1.0E7"),
            ((Datum::Timestamp(1_709_208_000_000_000_000), TypeKind::Timestamp(6)), "p=2024-02-29T12%3A00"),
            (
                (Datum::Timestamp(1_709_208_000_120_000_000), TypeKind::Timestamp(6)),
                "p=2024-02-29T12%3A00%3A00.120",
            ),
        ] {
            assert_eq!(naming.folder("p", Some(&value), &kind).unwrap(), expected);
        }
        naming.legacy = false;
        assert_eq!(naming.folder("p", Some(&Datum::Int(19782)), &TypeKind::Date).unwrap(), "p=2024-02-29");
    }
}
