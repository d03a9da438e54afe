//! File indexes: a data file's bloom filters and bitmaps, in its manifest entry or in `<file>.index`.
//!
//! A head names each column's indexes and says where they lie. All numbers are big-endian.

mod bitmap;
mod bloom;

use std::ops::Range;

use crate::{Datum, FormatError, Result, TypeKind};

const MAGIC: i64 = 1_493_475_289_347_502;
const VERSION: i32 = 1;

#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum IndexKind {
    /// Sized for `items` values, or else for those that the file has.
    BloomFilter {
        items: Option<u32>,
        false_positives: f64,
    },
    Bitmap,
}

impl IndexKind {
    /// As options and index files spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::BloomFilter { .. } => "bloom-filter",
            Self::Bitmap => "bitmap",
        }
    }

    pub fn takes(self, kind: &TypeKind) -> bool {
        match kind {
            TypeKind::Boolean => self == Self::Bitmap,
            TypeKind::Binary(_) | TypeKind::VarBinary(_) => self != Self::Bitmap,
            TypeKind::Decimal(..) => false,
            other => !other.is_nested(),
        }
    }
}

/// One index of one column, while its file is written.
pub struct ColumnIndex {
    column: String,
    data_type: TypeKind,
    kind: IndexKind,
    hashes: Vec<i64>,
    bitmaps: bitmap::Builder,
}

impl ColumnIndex {
    /// `kind` must take the type.
    pub fn new(column: &str, data_type: &TypeKind, kind: IndexKind) -> Self {
        let (column, data_type) = (column.to_owned(), data_type.clone());
        Self { column, data_type, kind, hashes: Vec::new(), bitmaps: bitmap::Builder::default() }
    }

    /// Adds the file's next row.
    pub fn push(&mut self, value: Option<Datum>) {
        let value = value.map(|value| as_indexed(value, &self.data_type));
        match self.kind {
            IndexKind::BloomFilter { .. } => {
                self.hashes.extend(value.map(|value| bloom::hash(&value, &self.data_type)))
            }
            IndexKind::Bitmap => self.bitmaps.push(value),
        }
    }

    /// About how many bytes it holds.
    pub fn memory_size(&self) -> usize {
        size_of_val(&self.hashes[..]) + self.bitmaps.bytes
    }

    fn encode(self) -> Result<Vec<u8>> {
        match self.kind {
            IndexKind::BloomFilter { items, false_positives } => {
                Ok(bloom::encode(self.hashes, items, false_positives))
            }
            IndexKind::Bitmap => self.bitmaps.encode(&self.data_type),
        }
    }
}

/// Indexes know a timestamp to the millisecond or the microsecond, and one NaN.
fn as_indexed(value: Datum, kind: &TypeKind) -> Datum {
    match (value, kind) {
        (Datum::Timestamp(nanos), TypeKind::Timestamp(..=3) | TypeKind::TimestampLtz(..=3)) => {
            Datum::Int(nanos.div_euclid(1_000_000) as i64)
        }
        (Datum::Timestamp(nanos), _) => Datum::Int(nanos.div_euclid(1000) as i64),
        (Datum::Float(x), _) if x.is_nan() => Datum::Float(f64::NAN),
        (other, _) => other,
    }
}

pub struct FileIndex {
    bytes: Vec<u8>,
    /// Column, kind and place.
    parts: Vec<(Vec<u8>, Vec<u8>, Range<usize>)>,
}

impl FileIndex {
    /// A column's indexes must be next to each other.
    pub fn encode(indexes: Vec<ColumnIndex>) -> Result<Vec<u8>> {
        let encode = |index: ColumnIndex| {
            Ok((java_text(&index.column), java_text(index.kind.name()), index.encode()?))
        };
        let parts = indexes.into_iter().map(encode).collect::<Result<Vec<_>>>()?;
        let columns: Vec<_> = parts.chunk_by(|a, b| a.0 == b.0).collect();
        let head = 24
            + columns.iter().map(|parts| parts[0].0.len() + 6).sum::<usize>()
            + parts.iter().map(|(_, kind, _)| kind.len() + 10).sum::<usize>();
        let put_text = |out: &mut Vec<u8>, text: &[u8]| {
            out.extend(u16::try_from(text.len()).map_err(FormatError::new)?.to_be_bytes());
            out.extend(text);
            Ok(())
        };
        let (mut out, mut start) = ([&MAGIC.to_be_bytes()[..], &VERSION.to_be_bytes()].concat(), head);
        put_size(&mut out, head)?;
        put_size(&mut out, columns.len())?;
        for parts in columns {
            put_text(&mut out, &parts[0].0)?;
            put_size(&mut out, parts.len())?;
            for (_, kind, body) in parts {
                put_text(&mut out, kind)?;
                put_size(&mut out, start)?;
                put_size(&mut out, body.len())?;
                start += body.len();
            }
        }
        // The length of a part that is reserved for later versions.
        put_size(&mut out, 0)?;
        parts.iter().for_each(|(_, _, body)| out.extend(body));
        Ok(out)
    }

    pub fn decode(bytes: Vec<u8>) -> Result<Self> {
        let (mut head, mut parts) = (Input(&bytes), Vec::new());
        if i64::from_be_bytes(head.array()?) != MAGIC {
            return Err(FormatError::new("it is not a file index"));
        }
        // A later version only costs the chance to skip.
        if head.int()? == VERSION {
            head.int()?;
            for _ in 0..head.size()? {
                let column = head.text()?;
                for _ in 0..head.size()? {
                    let (kind, start, length) = (head.text()?, head.int()?, head.size()?);
                    // A negative start marks an index with nothing in it.
                    if let Ok(start) = usize::try_from(start) {
                        Input(&bytes).take(start + length)?;
                        parts.push((column.to_vec(), kind.to_vec(), start..start + length));
                    }
                }
            }
        }
        Ok(Self { bytes, parts })
    }

    fn part(&self, column: &str, kind: &str) -> Option<&[u8]> {
        let column = java_text(column);
        let (.., place) = self.parts.iter().find(|part| part.0 == column && part.1 == kind.as_bytes())?;
        Some(&self.bytes[place.clone()])
    }

    /// Whether it has these indexes, by column, and no others.
    pub fn has_just(&self, indexes: &[(&str, IndexKind)]) -> bool {
        self.parts.len() == indexes.len()
            && indexes.iter().all(|(column, kind)| self.part(column, kind.name()).is_some())
    }

    /// The only rows that can have `value`, ascending. `None` if no index tells.
    pub fn rows_with(
        &self,
        column: &str,
        kind: &TypeKind,
        value: Option<&Datum>,
    ) -> Result<Option<Vec<u32>>> {
        let value = value.map(|value| as_indexed(value.clone(), kind));
        if let Some(bitmaps) = self.part(column, "bitmap") {
            return bitmap::find(bitmaps, kind, value.as_ref());
        }
        match self.part(column, "bloom-filter").zip(value) {
            Some((filter, value)) => {
                Ok((!bloom::may_hold(filter, bloom::hash(&value, kind))?).then(Vec::new))
            }
            None => Ok(None),
        }
    }
}

/// Java's modified UTF-8: each UTF-16 unit on its own, and zero in two bytes.
fn java_text(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for unit in text.encode_utf16() {
        let six_bits = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
        match unit {
            1..0x80 => bytes.push(unit as u8),
            0 | 0x80..0x800 => bytes.extend([0xc0 | (unit >> 6) as u8, six_bits(0)]),
            _ => bytes.extend([0xe0 | (unit >> 12) as u8, six_bits(6), six_bits(0)]),
        }
    }
    bytes
}

fn to_size(size: usize) -> Result<i32> {
    size.try_into().map_err(|_| FormatError::new("a file index would be larger than 2 GB"))
}

fn put_size(out: &mut Vec<u8>, size: usize) -> Result<()> {
    to_size(size).map(|size| out.extend(size.to_be_bytes()))
}

/// The bytes that are left to read.
#[derive(Clone, Copy)]
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, bytes: usize) -> Result<&'a [u8]> {
        self.0.split_off(..bytes).ok_or_else(|| FormatError::new("a file index is cut short"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(FormatError::new)
    }

    fn int(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn size(&mut self) -> Result<usize> {
        self.int()?.try_into().map_err(|_| FormatError::new("a file index has a negative size"))
    }

    fn text(&mut self) -> Result<&'a [u8]> {
        let length = u16::from_be_bytes(self.array()?);
        self.take(length.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<u8> {
        let bloom = IndexKind::BloomFilter { items: None, false_positives: 0.01 };
        let mut indexes = vec![
            ColumnIndex::new("湖😀", &TypeKind::STRING, IndexKind::Bitmap),
            ColumnIndex::new("n", &TypeKind::BigInt, bloom),
        ];
        for row in 0..6000 {
            indexes[0].push((row % 1000 != 7).then(|| Datum::Bytes(format!("v{}", row % 5000).into())));
            indexes[1].push(Some(Datum::Int(2 * row)));
        }
        FileIndex::encode(indexes).unwrap()
    }

    #[test]
    fn bitmaps_give_rows_and_bloom_filters_rule_values_out() {
        let index = FileIndex::decode(sample()).unwrap();
        let text = |value: Option<&str>| {
            index
                .rows_with("湖😀", &TypeKind::STRING, value.map(|text| Datum::Bytes(text.into())).as_ref())
                .unwrap()
        };
        assert_eq!(text(Some("v3")), Some(vec![3, 5003]));
        assert_eq!(text(Some("v4999")), Some(vec![4999]));
        assert_eq!(text(None), Some(vec![7, 1007, 2007, 3007, 4007, 5007]));
        assert_eq!([text(Some("a")), text(Some("v7")), text(Some("z"))], [const { Some(Vec::new()) }; 3]);

        let is_ruled_out =
            |n: &i64| index.rows_with("n", &TypeKind::BigInt, Some(&Datum::Int(*n))).unwrap().is_some();
        assert_eq!((0..12_000).step_by(2).filter(is_ruled_out).count(), 0);
        assert!((1..12_000).step_by(2).filter(is_ruled_out).count() > 5850);
    }

    #[test]
    fn a_cut_index_is_an_error() {
        let whole = sample();
        assert!(
            (0..whole.len()).step_by(997).all(|length| FileIndex::decode(whole[..length].into()).is_err())
        );
    }
}
