//! The three physical types that most columns have, and their values out of Arrow.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::ArrowNativeType;
use parquet::bloom_filter::Sbbf;
use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use crate::file::stats::truncate;

/// How many characters of text statistics keep.
const BOUND_LENGTH: usize = 64;

pub(super) trait Value: Copy + Ord {
    /// Its high bits are the well mixed ones.
    fn hash(self) -> u64;

    fn size(self) -> usize;

    fn write_plain(values: &[Self], out: &mut Vec<u8>);

    fn add_to(self, filter: &mut Sbbf);

    fn statistics(ends: Option<(Self, Self)>, nulls: usize) -> Statistics;
}

fn mix(word: u64) -> u64 {
    (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

macro_rules! integer_value {
    ($integer:ty, $variant:ident) => {
        impl Value for $integer {
            fn hash(self) -> u64 {
                mix(self as u64)
            }

            fn size(self) -> usize {
                size_of::<Self>()
            }

            fn write_plain(values: &[Self], out: &mut Vec<u8>) {
                out.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            }

            fn add_to(self, filter: &mut Sbbf) {
                filter.insert(&self);
            }

            fn statistics(ends: Option<(Self, Self)>, nulls: usize) -> Statistics {
                let (min, max) = ends.unzip();
                Statistics::$variant(ValueStatistics::new(min, max, None, Some(nulls as u64), false))
            }
        }
    };
}

integer_value!(i32, Int32);
integer_value!(i64, Int64);

/// Text with its first eight bytes as a number, which settles most comparisons.
#[derive(Clone, Copy, Eq)]
pub(super) struct Text<'a> {
    head: u64,
    bytes: &'a [u8],
}

impl PartialEq for Text<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.head == other.head
            && self.bytes.len() == other.bytes.len()
            && (self.bytes.len() <= 8 || self.bytes == other.bytes)
    }
}

impl Ord for Text<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.head.cmp(&other.head).then_with(|| self.bytes.cmp(other.bytes))
    }
}

impl PartialOrd for Text<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Value for Text<'_> {
    #[inline]
    fn hash(self) -> u64 {
        let Some(last) = self.bytes.last_chunk().filter(|_| self.bytes.len() > 8) else {
            return mix(self.head);
        };
        let words = self.bytes[8..].as_chunks().0.iter().chain([last]);
        words.fold(mix(self.head), |hash, word| mix(hash ^ u64::from_le_bytes(*word)))
    }

    fn size(self) -> usize {
        4 + self.bytes.len()
    }

    fn write_plain(values: &[Self], out: &mut Vec<u8>) {
        for value in values {
            out.extend((value.bytes.len() as u32).to_le_bytes());
            out.extend_from_slice(value.bytes);
        }
    }

    fn add_to(self, filter: &mut Sbbf) {
        filter.insert(self.bytes);
    }

    fn statistics(ends: Option<(Self, Self)>, nulls: usize) -> Statistics {
        let whole = ends.map(|(min, max)| (min.bytes, max.bytes));
        let is_long = |bytes: &[u8]| bytes.len() > BOUND_LENGTH;
        let cut = whole
            .filter(|(min, max)| is_long(min) || is_long(max))
            .and_then(|(min, max)| truncate(min, max, BOUND_LENGTH, true));
        let is_exact = whole.is_some() && cut.is_none();
        let (min, max) = cut.or(whole.map(|(min, max)| (min.into(), max.into()))).unzip();
        let bounds = ValueStatistics::new(
            min.map(ByteArray::from),
            max.map(ByteArray::from),
            None,
            Some(nulls as u64),
            false,
        );
        Statistics::ByteArray(bounds.with_min_is_exact(is_exact).with_max_is_exact(is_exact))
    }
}

fn extend_valid<T>(values: &mut Vec<T>, array: &dyn Array, value: impl Fn(usize) -> T) {
    match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => values.extend(nulls.valid_indices().map(value)),
        None => values.extend((0..array.len()).map(value)),
    }
}

fn with_room<T>(arrays: &[&ArrayRef]) -> Vec<T> {
    Vec::with_capacity(arrays.iter().map(|array| array.len() - array.null_count()).sum())
}

/// The values that are not null, of arrays that hold `N`.
pub(super) fn integers<N: ArrowNativeType, T>(arrays: &[&ArrayRef], convert: impl Fn(N) -> T) -> Vec<T> {
    let mut values = with_room(arrays);
    for array in arrays {
        let data = array.to_data();
        let numbers = &data.buffer::<N>(0)[..array.len()];
        extend_valid(&mut values, array, |row| convert(numbers[row]));
    }
    values
}

pub(super) fn texts<'a>(arrays: &[&'a ArrayRef]) -> Vec<Text<'a>> {
    let mut values = with_room(arrays);
    for array in arrays {
        let text = array.as_string_view();
        extend_valid(&mut values, text, |row| {
            let bytes = text.value(row).as_bytes();
            // Short text stands in its view, after the length and padded with zeros.
            let head = match bytes.first_chunk().filter(|_| bytes.len() > 12) {
                Some(head) => u64::from_be_bytes(*head),
                None => ((text.views()[row] >> 32) as u64).swap_bytes(),
            };
            Text { head, bytes }
        });
    }
    values
}
