//! How input is to be read, where that cannot be told from the input.

use std::fmt;
use std::str::FromStr;

use tarn_table::Error;

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// Detected for each file when not given.
    pub format: Option<Format>,
    /// A WHATWG label such as `gb18030`. The default is UTF-8, or what a byte order mark says.
    pub encoding: Option<String>,
    /// Of CSV. Detected from the header when not given.
    pub delimiter: Option<u8>,
    /// What a number in a timestamp or time column counts.
    pub epoch_unit: Option<EpochUnit>,
    /// Of a change stream: take only this source table, given as `table` or `db.table`.
    pub source_table: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Format {
    Csv,
    JsonLines,
    Json,
    Parquet,
    Orc,
    Avro,
    Debezium,
    Canal,
    Maxwell,
    GoldenGate,
    AwsDms,
}

const FORMATS: [(Format, &str); 11] = [
    (Format::Csv, "csv"),
    (Format::JsonLines, "jsonl"),
    (Format::Json, "json"),
    (Format::Parquet, "parquet"),
    (Format::Orc, "orc"),
    (Format::Avro, "avro"),
    (Format::Debezium, "debezium-json"),
    (Format::Canal, "canal-json"),
    (Format::Maxwell, "maxwell-json"),
    (Format::GoldenGate, "ogg-json"),
    (Format::AwsDms, "aws-dms-json"),
];

impl Format {
    pub(crate) fn is_columnar(self) -> bool {
        matches!(self, Self::Parquet | Self::Orc | Self::Avro)
    }

    pub(crate) fn is_change_stream(self) -> bool {
        !self.is_columnar() && !matches!(self, Self::Csv | Self::JsonLines | Self::Json)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(FORMATS.iter().find(|(format, _)| format == self).map_or("", |(_, name)| name))
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        choose("format", text, &FORMATS)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EpochUnit {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl EpochUnit {
    pub(crate) fn nanos(self) -> i128 {
        match self {
            Self::Seconds => 1_000_000_000,
            Self::Millis => 1_000_000,
            Self::Micros => 1_000,
            Self::Nanos => 1,
        }
    }
}

impl FromStr for EpochUnit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        choose(
            "unit",
            text,
            &[(Self::Seconds, "s"), (Self::Millis, "ms"), (Self::Micros, "us"), (Self::Nanos, "ns")],
        )
    }
}

fn choose<T: Copy>(what: &str, text: &str, choices: &[(T, &str)]) -> Result<T, Error> {
    let names = || choices.iter().map(|(_, name)| *name);
    choices.iter().find(|(_, name)| name.eq_ignore_ascii_case(text)).map(|(choice, _)| *choice).ok_or_else(
        || {
            Error::invalid(format!("there is no {what} '{text}'"))
                .with_help(format!("give one of {}", names().collect::<Vec<_>>().join(", ")))
                .with_suggestion(text, names())
        },
    )
}
