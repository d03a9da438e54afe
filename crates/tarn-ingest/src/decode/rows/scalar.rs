//! Scalars from text. Nothing is rounded, wrapped or guessed.

use arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use chrono::{NaiveDate, Utc};

pub(super) const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// How exports write a missing number or date.
pub(super) fn means_null(text: &str) -> bool {
    matches!(text, "" | "\\N") || text.eq_ignore_ascii_case("null")
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    is_any(["true", "t", "yes", "y", "1"])
        .then_some(true)
        .or_else(|| is_any(["false", "f", "no", "n", "0"]).then_some(false))
}

/// A number as written in decimal.
pub(super) struct Digits<'a> {
    negative: bool,
    pub(super) whole: &'a str,
    pub(super) fraction: &'a str,
    pub(super) exponent: Option<i32>,
}

impl<'a> Digits<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (number, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((number, exponent)) => (number, Some(exponent.parse::<i16>().ok()?.into())),
            None => (unsigned, None),
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = Self { negative: text.starts_with('-'), whole, fraction, exponent };
        (whole.len() + fraction.len() > 0 && digits.all().all(|digit| digit.is_ascii_digit()))
            .then_some(digits)
    }

    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = u8> + use<'a> {
        self.whole.bytes().chain(self.fraction.bytes())
    }

    /// The value times ten to the `scale`, if that is whole and fits.
    pub(super) fn scaled(&self, scale: u8) -> Option<i128> {
        let shift =
            self.exponent.unwrap_or(0) + i32::from(scale) - i32::try_from(self.fraction.len()).ok()?;
        let kept =
            (self.whole.len() + self.fraction.len()).saturating_sub(shift.min(0).unsigned_abs() as usize);
        let mut digits = self.all();
        let value = digits
            .by_ref()
            .take(kept)
            .try_fold(0i128, |value, digit| value.checked_mul(10)?.checked_add((digit - b'0').into()))?;
        let value =
            if value == 0 { 0 } else { value.checked_mul(10i128.checked_pow(shift.max(0) as u32)?)? };
        digits.all(|dropped| dropped == b'0').then_some(if self.negative { -value } else { value })
    }
}

pub(super) fn integer(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| Digits::parse(text)?.scaled(0)?.try_into().ok())
}

/// A date or a timestamp with the year first.
pub(super) struct Moment {
    /// Since 1970; in UTC if the text has an offset.
    pub(super) nanos: i128,
    pub(super) has_time: bool,
    pub(super) has_offset: bool,
}

pub(super) fn moment(text: &str) -> Option<Moment> {
    let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, ""));
    let mut parts = date.trim_end_matches('日').splitn(3, ['-', '/', '.', '年', '月']);
    let mut part = |digits: std::ops::RangeInclusive<usize>| {
        parts
            .next()
            .filter(|part| digits.contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit()))?
            .parse::<u32>()
            .ok()
    };
    let date = NaiveDate::from_ymd_opt(part(4..=4)? as i32, part(1..=2)?, part(1..=2)?)?;
    let midnight = i128::from(date.to_epoch_days()) * NANOS_PER_DAY;
    if time.is_empty() {
        return Some(Moment { nanos: midnight, has_time: false, has_offset: false });
    }
    let (clock, zone) =
        time.split_at(time.find(|c: char| !c.is_ascii_digit() && c != ':' && c != '.').unwrap_or(time.len()));
    let (clock, offset_seconds) = match zone.trim() {
        "" => (clock, None),
        "AM" | "PM" | "am" | "pm" => (time, None),
        "Z" | "z" | "UTC" => (clock, Some(0)),
        zone if zone.starts_with(['+', '-']) => {
            (clock, Some(string_to_datetime(&Utc, &format!("1970-01-01T00:00:00{zone}")).ok()?.timestamp()))
        }
        _ => return None,
    };
    let nanos =
        midnight + i128::from(time_of_day(clock)?) + i128::from(offset_seconds.unwrap_or(0)) * 1_000_000_000;
    Some(Moment { nanos, has_time: true, has_offset: offset_seconds.is_some() })
}

/// Nanoseconds since midnight.
pub(super) fn time_of_day(text: &str) -> Option<i64> {
    string_to_time_nanoseconds(text).ok().filter(|nanos| i128::from(*nanos) < NANOS_PER_DAY)
}

pub(crate) fn hex(text: &str) -> Option<Vec<u8>> {
    let (pairs, odd) = text.strip_prefix("\\x").unwrap_or(text).as_bytes().as_chunks::<2>();
    let digit = |byte: u8| char::from(byte).to_digit(16);
    pairs
        .iter()
        .map(|[high, low]| Some((digit(*high)? << 4 | digit(*low)?) as u8))
        .collect::<Option<_>>()
        .filter(|_| odd.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_exact_or_refused() {
        let cents = |text| Digits::parse(text).and_then(|digits| digits.scaled(2));
        for (text, expected) in [
            ("-12.3", -1230),
            ("12.3400", 1234),
            (".5", 50),
            ("1.5e3", 150_000),
            ("1200E-4", 12),
            ("0e999", 0),
        ] {
            assert_eq!(cents(text), Some(expected), "{text}");
        }
        for text in ["12.345", "1e-3", "1e40", "1,5", "", "-", ".", "1e", "--1"] {
            assert_eq!(cents(text), None, "{text}");
        }
    }

    #[test]
    fn moments_need_the_year_first() {
        let seconds = |text| moment(text).map(|moment| moment.nanos / 1_000_000_000);
        for text in [
            "2024-03-02 07:00:00",
            "2024/3/2 7:00",
            "2024年3月2日 07:00",
            "2024-03-02T15:00:00+08:00",
            "2024-03-02 7:00 AM",
        ] {
            assert_eq!(seconds(text), Some(1_709_362_800), "{text}");
        }
        for text in
            ["03/04/2025", "2024-02-30", "2024-03-02 25:00", "2024-03-02 07:00 CET", "20240302", "0000-00-00"]
        {
            assert_eq!(seconds(text), None, "{text}");
        }
    }
}
