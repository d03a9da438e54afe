//! A procedure's arguments. Each is taken once, and one that is left over is refused, never ignored.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use tarn_catalog::{Object, Privilege, TableName};
use tarn_table::{Comparison, Error, Predicate, Result, Table, TypeKind, conform, datum_at, parse_duration};

use crate::Session;
use crate::parse::lays_out_job;
use crate::zone::Zone;

pub(super) struct Arguments {
    procedure: &'static str,
    /// On each table that it is given.
    privileges: &'static [Privilege],
    zone: Zone,
    /// By the parameter's first name.
    values: BTreeMap<&'static str, String>,
}

impl Arguments {
    /// Flink passes '' for an argument that is left out.
    pub(super) fn bind(
        procedure: &'static str,
        privileges: &'static [Privilege],
        parameters: &'static str,
        given: Vec<(Option<String>, Option<String>)>,
        zone: &Zone,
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
        Ok(Self { procedure, privileges, zone: zone.clone(), values })
    }

    pub(super) fn text(&mut self, name: &str) -> Option<String> {
        self.values.remove(name)
    }

    /// By the parameter's first name.
    pub(super) fn remaining(&self) -> &BTreeMap<&'static str, String> {
        &self.values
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

    /// The argument `id`, which the system table `list` has.
    pub(super) fn id_from(&mut self, list: &str) -> Result<i64> {
        self.parsed("id")?.ok_or_else(|| {
            Error::invalid(format!("sys.{} needs the argument id", self.procedure))
                .with_help(format!("take it from {list}"))
        })
    }

    pub(super) fn time(&mut self, name: &str) -> Result<Option<i64>> {
        self.text(name).map(|text| self.zone.parse(&text)).transpose()
    }

    pub(super) fn duration(&mut self, name: &str) -> Result<Option<i64>> {
        let invalid = |text: &str| {
            Error::invalid(format!("the argument {name} cannot be '{text}'"))
                .with_help("give a duration such as '30 min' or '7 d'")
        };
        self.text(name).map(|text| parse_duration(&text).ok_or_else(|| invalid(&text))).transpose()
    }

    /// From `key=value,key=value`, less those that only lay out a job. Any other must be `allowed`.
    pub(super) fn options(
        &mut self,
        name: &str,
        allowed: impl Fn(&str) -> bool,
    ) -> Result<BTreeMap<String, String>> {
        let text = self.text(name).unwrap_or_default();
        let pairs = text
            .split(',')
            .filter(|pair| !pair.trim().is_empty())
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let options: BTreeMap<String, String> = pairs
            .map(|(key, value)| (key.trim().into(), value.trim().into()))
            .filter(|(key, _): &(String, _)| !lays_out_job(key))
            .collect();
        match options.keys().find(|key| !allowed(key)) {
            Some(key) => Err(Error::unsupported(format!(
                "the option '{key}' of sys.{} is not supported",
                self.procedure
            ))
            .with_help("set it on the table with ALTER TABLE")),
            None => Ok(options),
        }
    }

    /// The partitions that the argument `name` lists, as in `day=1,hour=2;day=3`, and that pass `where`.
    pub(super) async fn partitions(
        &mut self,
        name: &str,
        session: &Session,
        table: &Table,
    ) -> Result<Option<Predicate>> {
        let value = |pair: &str| {
            let (name, value) = pair.split_once('=').ok_or_else(|| {
                Error::invalid(format!("'{pair}' does not name a partition"))
                    .with_help("write partitions => 'day=2026-03-01,hour=8;day=2026-03-02'")
            })?;
            Ok((name.trim().to_owned(), Some(value.trim().trim_matches(['\'', '"']).to_owned())))
        };
        let partition = |values: &str| {
            partition_filter(table, &values.split(',').map(value).collect::<Result<Vec<_>>>()?, &session.zone)
        };
        let listed = self
            .text(name)
            .map(|text| text.split(';').map(partition).collect::<Result<_>>().map(Predicate::Or))
            .transpose()?;
        let Some(condition) = self.text("where") else { return Ok(listed) };
        let filter = session.condition(table, &condition).await?.to_predicate()?;
        Ok(Some(Predicate::And(listed.into_iter().chain([filter]).collect())))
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
        session.table_for(self.privileges, &dotted(&self.required("table")?)).await
    }

    /// The argument `table` as `db.table` or `db.*`. If it is not given, all that the user has the privileges on.
    pub(super) async fn tables(&mut self, session: &Session) -> Result<Vec<TableName>> {
        let Some(name) = self.values.remove("table") else {
            return self.permitted(session, session.catalog.all_tables(&|_| true).await?);
        };
        match name.strip_suffix(".*") {
            Some(database) => {
                self.require(session, Object::database(database))?;
                let database = session.catalog.find_database(database).await?;
                session.catalog.all_tables(&|name| name == database).await
            }
            None => {
                let name = session.table_name(&dotted(&name))?;
                self.require(session, (&name).into())?;
                Ok(vec![session.catalog.find_table(&name).await?])
            }
        }
    }

    /// Those on which the user has the privileges. With none, and none on the whole warehouse, it is refused.
    pub(super) fn permitted(&self, session: &Session, mut names: Vec<TableName>) -> Result<Vec<TableName>> {
        names.retain(|name| self.require(session, name.into()).is_ok());
        if names.is_empty() { self.require(session, Object::WAREHOUSE).map(|()| names) } else { Ok(names) }
    }

    fn require(&self, session: &Session, object: Object) -> Result<()> {
        self.privileges
            .iter()
            .try_for_each(|privilege| session.catalog.require_on(*privilege, object.clone()))
    }

    /// To be called before anything is changed.
    pub(super) fn finish(self) -> Result<()> {
        self.values.keys().next().map_or(Ok(()), |name| {
            Err(Error::unsupported(format!("the argument {name} of sys.{} is not supported", self.procedure)))
        })
    }
}

/// The parts of `db.table`, each of which may be in backticks.
pub(crate) fn dotted(name: &str) -> Vec<String> {
    name.split('.').map(|part| part.trim_matches('`').into()).collect()
}

/// The partitions in which each of these columns has its value.
pub(crate) fn partition_filter(
    table: &Table,
    values: &[(String, Option<String>)],
    zone: &Zone,
) -> Result<Predicate> {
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
        let text: ArrayRef = Arc::new(StringArray::from(vec![text.as_deref()]));
        let assigned = zone.assign(table, RecordBatch::try_from_iter([(name, text)])?)?;
        Ok(datum_at(&conform(assigned.column(0), kind)?, 0)
            .map_or(Predicate::IsNull(column), |value| Predicate::Compare(column, Comparison::Equal, value)))
    };
    values.iter().map(is).collect::<Result<_>>().map(Predicate::And)
}
