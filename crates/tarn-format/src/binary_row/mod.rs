//! Paimon's BinaryRow, and the bucket hash taken over it.
//!
//! A row is a header (the row kind, then a null bit per field), an 8-byte little-endian slot per
//! field, and the values too long for a slot. Equal values must give equal bytes, padding included,
//! because partitions are compared and keys are hashed as bytes.

#[cfg(test)]
mod tests;

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::{Datum, FormatError, Result, TypeKind};

const NANOS_PER_MILLI: i128 = 1_000_000;

fn header_len(fields: usize) -> usize {
    (fields + 71) / 64 * 8
}

/// A row as manifests store it: a big-endian field count, then the row.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BinaryRow(pub(crate) Vec<u8>);

impl BinaryRow {
    pub fn empty() -> Self {
        RowWriter::new(0).to_row()
    }

    pub fn encode<'a>(values: impl ExactSizeIterator<Item = (Option<&'a Datum>, &'a TypeKind)>) -> Self {
        let mut writer = RowWriter::new(values.len());
        for (field, (value, kind)) in values.enumerate() {
            writer.put(field, value, kind);
        }
        writer.to_row()
    }

    /// Every field, given the types in order.
    pub fn decode<'a>(&self, kinds: impl IntoIterator<Item = &'a TypeKind>) -> Result<Vec<Option<Datum>>> {
        kinds.into_iter().enumerate().map(|(field, kind)| self.get(field, kind)).collect()
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn field_count(&self) -> usize {
        self.0.first_chunk().map_or(0, |count| u32::from_be_bytes(*count) as usize)
    }

    pub fn get(&self, field: usize, kind: &TypeKind) -> Result<Option<Datum>> {
        self.try_get(field, kind)
            .ok_or_else(|| FormatError(format!("a binary row holds no {kind} as field {field}")))
    }

    fn try_get(&self, field: usize, kind: &TypeKind) -> Option<Option<Datum>> {
        let fields = self.field_count();
        let row = self.0.get(4..).filter(|_| field < fields)?;
        if row.get(1 + field / 8)? & (1 << (field % 8)) != 0 {
            return Some(None);
        }
        let slot: [u8; 8] = *row.get(header_len(fields) + 8 * field..)?.first_chunk()?;
        let long = i64::from_le_bytes(slot);
        let (tail, low) = (|| row.get((long >> 32) as u32 as usize..), long as u32 as usize);
        Some(Some(match kind {
            TypeKind::Boolean => Datum::Bool(slot[0] != 0),
            TypeKind::TinyInt => Datum::Int((long as i8).into()),
            TypeKind::SmallInt => Datum::Int((long as i16).into()),
            TypeKind::Int | TypeKind::Date | TypeKind::Time(_) => Datum::Int((long as i32).into()),
            TypeKind::BigInt => Datum::Int(long),
            TypeKind::Float => Datum::Float(f32::from_bits(long as u32).into()),
            TypeKind::Double => Datum::Float(f64::from_bits(long as u64)),
            TypeKind::Decimal(..=18, _) => Datum::Decimal(long.into()),
            TypeKind::Decimal(..) => Datum::decimal_from_be_bytes(tail()?.get(..low)?)?,
            TypeKind::Timestamp(..=3) | TypeKind::TimestampLtz(..=3) => {
                Datum::Timestamp(i128::from(long) * NANOS_PER_MILLI)
            }
            TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) => {
                let millis = i64::from_le_bytes(*tail()?.first_chunk()?);
                Datum::Timestamp(i128::from(millis) * NANOS_PER_MILLI + low as i128)
            }
            _ if kind.is_nested() => return None,
            _ if slot[7] >= 0x80 => Datum::Bytes(slot.get(..usize::from(slot[7] & 0x7f))?.to_vec()),
            _ => Datum::Bytes(tail()?.get(..low)?.to_vec()),
        }))
    }
}

/// Builds rows in one reused buffer. Fields must be put in order.
pub struct RowWriter {
    fields: usize,
    row: Vec<u8>,
}

impl RowWriter {
    pub fn new(fields: usize) -> Self {
        Self { fields, row: vec![0; header_len(fields) + 8 * fields] }
    }

    pub fn reset(&mut self) {
        self.row.truncate(header_len(self.fields) + 8 * self.fields);
        self.row.fill(0);
    }

    #[inline]
    pub fn put(&mut self, field: usize, value: Option<&Datum>, kind: &TypeKind) {
        let Some(value) = value else {
            self.row[1 + field / 8] |= 1 << (field % 8);
            // Java reserves the long form's bytes even for a null.
            match kind {
                TypeKind::Decimal(19.., _) => self.put_tail(field, &[0; 16], 0),
                TypeKind::Timestamp(4..) | TypeKind::TimestampLtz(4..) => self.put_tail(field, &[0; 8], 0),
                _ => {}
            }
            return;
        };
        match (value, kind) {
            (Datum::Bool(flag), _) => self.put_slot(field, u64::from(*flag)),
            (Datum::Int(n), TypeKind::TinyInt) => self.put_slot(field, (*n as u8).into()),
            (Datum::Int(n), TypeKind::SmallInt) => self.put_slot(field, (*n as u16).into()),
            (Datum::Int(n), TypeKind::BigInt) => self.put_slot(field, *n as u64),
            (Datum::Int(n), _) => self.put_slot(field, (*n as u32).into()),
            (Datum::Float(x), TypeKind::Float) => self.put_slot(field, (*x as f32).to_bits().into()),
            (Datum::Float(x), _) => self.put_slot(field, x.to_bits()),
            (Datum::Decimal(n), TypeKind::Decimal(..=18, _)) => self.put_slot(field, *n as u64),
            (Datum::Decimal(n), _) => {
                let sign_bits = if *n < 0 { n.leading_ones() } else { n.leading_zeros() };
                let skipped = (sign_bits as usize - 1) / 8;
                self.put_tail(field, &(n << (8 * skipped)).to_be_bytes(), 16 - skipped as u32);
            }
            (Datum::Timestamp(nanos), kind) => {
                let millis = nanos.div_euclid(NANOS_PER_MILLI) as i64;
                if matches!(kind, TypeKind::Timestamp(..=3) | TypeKind::TimestampLtz(..=3)) {
                    self.put_slot(field, millis as u64);
                } else {
                    self.put_tail(field, &millis.to_le_bytes(), nanos.rem_euclid(NANOS_PER_MILLI) as u32);
                }
            }
            (Datum::Bytes(bytes), _) => self.put_bytes(field, bytes),
        }
    }

    /// Puts text or binary without making a [`Datum`] of it.
    #[inline]
    pub fn put_bytes(&mut self, field: usize, bytes: &[u8]) {
        if bytes.len() < 8 {
            let mut slot = [0, 0, 0, 0, 0, 0, 0, 0x80 | bytes.len() as u8];
            slot[..bytes.len()].copy_from_slice(bytes);
            self.put_slot(field, u64::from_le_bytes(slot));
        } else {
            self.put_tail(field, bytes, bytes.len() as u32);
        }
    }

    #[inline]
    fn put_slot(&mut self, field: usize, value: u64) {
        let at = header_len(self.fields) + 8 * field;
        self.row[at..at + 8].copy_from_slice(&value.to_le_bytes());
    }

    fn put_tail(&mut self, field: usize, bytes: &[u8], low: u32) {
        self.put_slot(field, (self.row.len() as u64) << 32 | u64::from(low));
        self.row.extend_from_slice(bytes);
        self.row.resize(self.row.len().next_multiple_of(8), 0);
    }

    /// The row so far, without the field count.
    pub fn bytes(&self) -> &[u8] {
        &self.row
    }

    pub fn to_row(&self) -> BinaryRow {
        BinaryRow([&(self.fields as u32).to_be_bytes(), &self.row[..]].concat())
    }

    /// Murmur3 x86-32 with seed 42. A row is whole words, so there is no tail to mix.
    #[inline]
    pub fn hash(&self) -> i32 {
        let mut hash = self.row.as_chunks().0.iter().fold(42u32, |hash, word| {
            let mixed = u32::from_le_bytes(*word).wrapping_mul(0xcc9e_2d51).rotate_left(15);
            (hash ^ mixed.wrapping_mul(0x1b87_3593)).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
        });
        hash ^= self.row.len() as u32;
        hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
        hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
        (hash ^ hash >> 16) as i32
    }
}

/// The bucket of a key, from the hash of its bucket columns.
#[inline]
pub fn bucket_of(hash: i32, buckets: NonZeroU32) -> i32 {
    (hash.unsigned_abs() % buckets) as i32
}
