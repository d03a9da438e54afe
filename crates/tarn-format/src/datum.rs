//! One scalar value, as keys, partitions and statistics hold it.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// A non-null scalar. Its column's type says what it means.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Datum {
    Bool(bool),
    /// Any integer; a DATE in days; a TIME in milliseconds.
    Int(i64),
    /// A DOUBLE, or a FLOAT widened without loss.
    Float(#[serde(with = "bits")] f64),
    /// The unscaled value.
    Decimal(i128),
    /// Nanoseconds since 1970.
    Timestamp(i128),
    /// Binary, or text in UTF-8.
    Bytes(Vec<u8>),
}

impl Datum {
    fn variant(&self) -> u8 {
        match self {
            Self::Bool(_) => 0,
            Self::Int(_) => 1,
            Self::Float(_) => 2,
            Self::Decimal(_) => 3,
            Self::Timestamp(_) => 4,
            Self::Bytes(_) => 5,
        }
    }

    /// A decimal from big-endian two's complement bytes, at most 16 of them.
    pub fn decimal_from_be_bytes(bytes: &[u8]) -> Option<Self> {
        let mut wide = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 16];
        wide[16usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
        Some(Self::Decimal(i128::from_be_bytes(wide)))
    }
}

/// The order of keys in a data file.
impl Ord for Datum {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => a.total_cmp(b),
            (Self::Decimal(a), Self::Decimal(b)) | (Self::Timestamp(a), Self::Timestamp(b)) => a.cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            _ => self.variant().cmp(&other.variant()),
        }
    }
}

impl PartialOrd for Datum {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Datum {}

/// Text formats may round a float, and have no NaN.
mod bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(value.to_bits())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        u64::deserialize(deserializer).map(f64::from_bits)
    }
}
