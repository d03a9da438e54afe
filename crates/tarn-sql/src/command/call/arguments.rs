//! A procedure's arguments. Each is taken once, and one that is left over is refused, never ignored.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray};
use tarn_catalog::TableName;
use tarn_table::{Comparison, Datum, Error, Predicate, Result, Table, TypeKind, conform, datum_at};

use crate::Session;

pub(super) struct Arguments {
    procedure: &'static str,
    /// By the parameter's first name.
    values: BTreeMap<&'static str, String>,
}

impl Arguments {
    /// Flink passes '' for an argument that is left out.
    pub(super) fn bind(
        procedure: &'static str,
        parameters: &'static str,
        given: Vec<(Option<String>, Option<String>)>,
    ) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (position, (name, value)) in given.into_iter().enumerate() {
            let parameter = match &name {
                Some(name) => parameters
                    .split(' ')
                    .find(|names| names.split('|').any(|known| known.eq_ignore_ascii_case(name))),
                None => parameters.split(' ').nth(position),
            };
            let name = name.unwrap_or_else(|| format!("number {}", position + 1));
            let parameter = parameter.and_then(|names| names.split('|').next()).ok_or_else(|| {
                Error::invalid(format!("sys.{procedure} has no argument {name}"))
                    .with_help(format!("it takes {}", parameters.replace(' ', ", ").replace('|', " or ")))
                    .with_suggestion(&name, parameters.split([' ', '|']))
            })?;
            if value
                .filter(|value| !value.is_empty())
                .is_some_and(|value| values.insert(parameter, value).is_some())
            {
                return Err(Error::invalid(format!("the argument {parameter} is given twice")));
            }
        }
        Ok(Self { procedure, values })
    }

    pub(super) fn text(&mut self, name: &str) -> Option<String> {
        self.values.remove(name)
    }

    pub(super) fn required(&mut self, name: &str) -> Result<String> {
        self.text(name).ok_or_else(|| {
            Error::invalid(format!("sys.{} needs the argument {name}", self.procedure))
                .with_help(format!("add {name} => '...'"))
        })
    }

    /// A number or a boolean.
    pub(super) fn parsed<T: FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        self.text(name)
            .map(|text| {
                text.parse().map_err(|_| Error::invalid(format!("the argument {name} cannot be '{text}'")))
            })
            .transpose()
    }

    pub(super) fn time(&mut self, name: &str) -> Result<Option<i64>> {
        self.text(name).map(|text| parse_time(&text)).transpose()
    }

    /// Whether a name matches the regular expression whole; `default` if the argument is not given.
    pub(super) fn pattern(&mut self, name: &str, default: bool) -> Result<impl Fn(&str) -> bool + use<>> {
        let pattern = self.text(name).map(|text| regex::Regex::new(&format!("^(?:{text})$"))).transpose();
        let pattern = pattern.map_err(|cause| {
            Error::invalid(format!("the argument {name} is not a regular expression: {cause}"))
        })?;
        Ok(move |name: &str| pattern.as_ref().map_or(default, |pattern| pattern.is_match(name)))
    }

    pub(super) async fn table(&mut self, session: &Session) -> Result<Table> {
        session.catalog.table(&TableName::parse(&self.required("table")?, &session.database)?).await
    }

    /// To be called before anything is changed.
    pub(super) fn finish(self) -> Result<()> {
        self.values.keys().next().map_or(Ok(()), |name| {
            Err(Error::unsupported(format!("the argument {name} of sys.{} is not supported", self.procedure)))
        })
    }
}

fn parse_value(text: &str, kind: &TypeKind) -> Result<Option<Datum>> {
    Ok(datum_at(&conform(&(Arc::new(StringArray::from(vec![text])) as ArrayRef), kind)?, 0))
}

/// Milliseconds since 1970, from that number or from a timestamp. One with no offset is in UTC.
pub(crate) fn parse_time(text: &str) -> Result<i64> {
    let from_timestamp = || match parse_value(text, &TypeKind::Timestamp(3)) {
        Ok(Some(Datum::Timestamp(nanos))) => Some((nanos / 1_000_000) as i64),
        _ => None,
    };
    text.parse().ok().or_else(from_timestamp).ok_or_else(|| {
        Error::invalid(format!("'{text}' is not a time"))
            .with_help("write '2026-03-01 08:00:00', which is in UTC, or add an offset")
    })
}

/// The partitions in which each of these columns has its value.
pub(crate) fn partition_filter(table: &Table, values: &[(String, Option<String>)]) -> Result<Predicate> {
    let is = |(name, text): &(String, Option<String>)| {
        let column = table.column(name)?;
        let kind = &table.schema().fields[column].data_type.kind;
        // Rounding would name another partition.
        if let (
            Some((_, fraction)),
            TypeKind::Decimal(_, digits) | TypeKind::Timestamp(digits) | TypeKind::TimestampLtz(digits),
        ) = (text.as_ref().and_then(|text| text.split_once('.')), kind)
            && fraction
                .bytes()
                .take_while(u8::is_ascii_digit)
                .skip((*digits).into())
                .any(|digit| digit != b'0')
        {
            return Err(Error::invalid(format!(
                "the value for partition column {name} has more digits than {kind}"
            )));
        }
        let value = text.as_ref().map(|text| parse_value(text, kind)).transpose()?;
        Ok(value
            .flatten()
            .map_or(Predicate::IsNull(column), |value| Predicate::Compare(column, Comparison::Equal, value)))
    };
    values.iter().map(is).collect::<Result<_>>().map(Predicate::And)
}
