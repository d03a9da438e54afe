//! Paimon's data types, and their spelling in schema files.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use crate::{FormatError, Result};

/// A column or a member of a ROW. The id outlives renames.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Field {
    pub id: i32,
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: DataType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_value: Option<String>,
}

impl Field {
    pub fn new(id: i32, name: impl Into<String>, data_type: DataType) -> Self {
        Self { id, name: name.into(), data_type, description: None, default_value: None }
    }

    /// The id of the copy that a data file holds of the key column `id`.
    pub fn key_copy_id(id: i32) -> i32 {
        id.saturating_add(i32::MAX / 2)
    }

    /// The ids of a map's keys, and of its values or a list's elements, `depth` collections below the field `id`.
    pub fn member_ids(id: i32, depth: i32) -> (i32, i32) {
        let (base, offset) = (i32::MAX / 4, id.wrapping_mul(1024).wrapping_add(depth));
        (base.wrapping_sub(offset), base.wrapping_add(offset))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct DataType {
    pub kind: TypeKind,
    pub nullable: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TypeKind {
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    /// Precision and scale.
    Decimal(u8, u8),
    Char(u32),
    VarChar(u32),
    Binary(u32),
    VarBinary(u32),
    Date,
    Time(u8),
    Timestamp(u8),
    /// `TIMESTAMP WITH LOCAL TIME ZONE`: an instant.
    TimestampLtz(u8),
    Array(Box<DataType>),
    Map(Box<DataType>, Box<DataType>),
    Multiset(Box<DataType>),
    Row(Vec<Field>),
}

const UNBOUNDED: u32 = i32::MAX as u32;

impl TypeKind {
    pub const STRING: Self = Self::VarChar(UNBOUNDED);
    pub const BYTES: Self = Self::VarBinary(UNBOUNDED);

    pub fn nullable(self) -> DataType {
        DataType { kind: self, nullable: true }
    }

    pub fn not_null(self) -> DataType {
        DataType { kind: self, nullable: false }
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Char(_) | Self::VarChar(_))
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Multiset(_) | Self::Row(_))
    }

    /// The digits before and after the point that an integer or a decimal can have.
    pub fn exact_digits(&self) -> Option<(u8, u8)> {
        match self {
            Self::TinyInt => Some((3, 0)),
            Self::SmallInt => Some((5, 0)),
            Self::Int => Some((10, 0)),
            Self::BigInt => Some((19, 0)),
            Self::Decimal(precision, scale) => Some((precision - scale, *scale)),
            _ => None,
        }
    }

    /// A scalar type from its upper-case Paimon name and the numbers in its brackets.
    pub fn scalar(name: &str, arguments: &[u32]) -> Result<Self> {
        let within = |what: &str, value: u32, low: u32, high: u32| {
            if (low..=high).contains(&value) {
                Ok(value)
            } else {
                Err(FormatError(format!("the {what} of {name} must be {low} to {high}, not {value}")))
            }
        };
        let first = |default| arguments.first().copied().unwrap_or(default);
        let length = || within("length", first(1), 1, UNBOUNDED);
        let digits = |default| within("precision", first(default), 0, 9).map(|p| p as u8);
        Ok(match (name, arguments.len()) {
            ("BOOLEAN", 0) => Self::Boolean,
            ("TINYINT", 0) => Self::TinyInt,
            ("SMALLINT", 0) => Self::SmallInt,
            ("INT" | "INTEGER", 0) => Self::Int,
            ("BIGINT", 0) => Self::BigInt,
            ("FLOAT", 0) => Self::Float,
            ("DOUBLE", 0) => Self::Double,
            ("DATE", 0) => Self::Date,
            ("STRING", 0) => Self::STRING,
            ("BYTES", 0) => Self::BYTES,
            ("CHAR", 0..=1) => Self::Char(length()?),
            ("VARCHAR", 0..=1) => Self::VarChar(length()?),
            ("BINARY", 0..=1) => Self::Binary(length()?),
            ("VARBINARY", 0..=1) => Self::VarBinary(length()?),
            ("TIME", 0..=1) => Self::Time(digits(0)?),
            ("TIMESTAMP", 0..=1) => Self::Timestamp(digits(6)?),
            ("TIMESTAMP_LTZ", 0..=1) => Self::TimestampLtz(digits(6)?),
            ("DECIMAL", 0..=2) => {
                let precision = within("precision", first(10), 1, 38)?;
                let scale = within("scale", arguments.get(1).copied().unwrap_or(0), 0, precision)?;
                Self::Decimal(precision as u8, scale as u8)
            }
            (_, 0) => return Err(FormatError(format!("the type {name} is not supported"))),
            _ => return Err(FormatError(format!("the type {name}{arguments:?} is not supported"))),
        })
    }

    fn parse_scalar(text: &str) -> Result<Self> {
        let (text, zoned) = match text.strip_suffix(" WITH LOCAL TIME ZONE") {
            Some(rest) => (rest, true),
            None => (text, false),
        };
        let (name, arguments) = text.split_once('(').unwrap_or((text, ""));
        let arguments = arguments
            .split([',', ')', ' '])
            .filter(|number| !number.is_empty())
            .map(str::parse)
            .collect::<std::result::Result<Vec<u32>, _>>()
            .map_err(|_| FormatError(format!("the type {text} is not supported")))?;
        Self::scalar(if zoned { "TIMESTAMP_LTZ" } else { name.trim() }, &arguments)
    }
}

impl fmt::Display for TypeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::TinyInt => f.write_str("TINYINT"),
            Self::SmallInt => f.write_str("SMALLINT"),
            Self::Int => f.write_str("INT"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::Float => f.write_str("FLOAT"),
            Self::Double => f.write_str("DOUBLE"),
            Self::Decimal(precision, scale) => write!(f, "DECIMAL({precision}, {scale})"),
            Self::Char(length) => write!(f, "CHAR({length})"),
            Self::VarChar(UNBOUNDED) => f.write_str("STRING"),
            Self::VarChar(length) => write!(f, "VARCHAR({length})"),
            Self::Binary(length) => write!(f, "BINARY({length})"),
            Self::VarBinary(UNBOUNDED) => f.write_str("BYTES"),
            Self::VarBinary(length) => write!(f, "VARBINARY({length})"),
            Self::Date => f.write_str("DATE"),
            Self::Time(precision) => write!(f, "TIME({precision})"),
            Self::Timestamp(precision) => write!(f, "TIMESTAMP({precision})"),
            Self::TimestampLtz(precision) => write!(f, "TIMESTAMP({precision}) WITH LOCAL TIME ZONE"),
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            Self::Multiset(element) => write!(f, "MULTISET<{element}>"),
            Self::Row(fields) => {
                let members: Vec<_> = fields
                    .iter()
                    .map(|field| format!("`{}` {}", field.name.replace('`', "``"), field.data_type))
                    .collect();
                write!(f, "ROW<{}>", members.join(", "))
            }
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.kind, self.suffix())
    }
}

impl DataType {
    fn suffix(&self) -> &'static str {
        if self.nullable { "" } else { " NOT NULL" }
    }

    fn from_json(json: &Value) -> Result<Self> {
        let text = json.as_str().or_else(|| json["type"].as_str());
        let text = text.ok_or_else(|| FormatError(format!("{json} is not a type")))?;
        let (name, nullable) = match text.strip_suffix(" NOT NULL") {
            Some(name) => (name, false),
            None => (text, true),
        };
        let child = |key: &str| Self::from_json(&json[key]).map(Box::new);
        let kind = match name {
            "ARRAY" => TypeKind::Array(child("element")?),
            "MULTISET" => TypeKind::Multiset(child("element")?),
            "MAP" => TypeKind::Map(child("key")?, child("value")?),
            "ROW" => TypeKind::Row(Vec::deserialize(&json["fields"]).map_err(FormatError::new)?),
            scalar => TypeKind::parse_scalar(scalar)?,
        };
        Ok(Self { kind, nullable })
    }
}

impl Serialize for DataType {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let name = |name: &str| format!("{name}{}", self.suffix());
        let json = match &self.kind {
            TypeKind::Array(element) => json!({"type": name("ARRAY"), "element": element}),
            TypeKind::Multiset(element) => json!({"type": name("MULTISET"), "element": element}),
            TypeKind::Map(key, value) => json!({"type": name("MAP"), "key": key, "value": value}),
            TypeKind::Row(fields) => json!({"type": name("ROW"), "fields": fields}),
            _ => Value::String(self.to_string()),
        };
        json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for DataType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_survive_json() {
        let json = json!({"type": "MAP NOT NULL", "key": "VARCHAR(3) NOT NULL", "value": {
            "type": "ROW", "fields": [
                {"id": 1, "name": "at", "type": "TIMESTAMP(3) WITH LOCAL TIME ZONE"},
                {"id": 2, "name": "xs", "type": {"type": "ARRAY", "element": "DECIMAL(20, 2)"}}]}});
        let parsed = DataType::from_json(&json).unwrap();
        assert_eq!(serde_json::to_value(&parsed).unwrap(), json);
        assert_eq!(
            parsed.to_string(),
            "MAP<VARCHAR(3) NOT NULL, ROW<`at` TIMESTAMP(3) WITH LOCAL TIME ZONE, \
             `xs` ARRAY<DECIMAL(20, 2)>>> NOT NULL"
        );
    }

    #[test]
    fn unknown_and_impossible_types_are_named() {
        let error = |text: &str| DataType::from_json(&json!(text)).unwrap_err().to_string();
        assert_eq!(error("VARIANT"), "the type VARIANT is not supported");
        assert_eq!(error("DECIMAL(39, 0)"), "the precision of DECIMAL must be 1 to 38, not 39");
    }
}
