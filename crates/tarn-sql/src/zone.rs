//! The session's time zone: what a plain timestamp means where an instant is needed, and how instants are shown.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef, TimeUnit};
use tarn_table::{Error, Result, Table};

pub(crate) const TABLE_ZONE: &str = "tarn.time-zone";

#[derive(Debug, Clone)]
pub(crate) struct Zone {
    pub(crate) name: Arc<str>,
    rules: Tz,
}

impl Zone {
    pub(crate) fn utc() -> Self {
        Self::named("UTC").expect("UTC is a zone")
    }

    /// Flink spells an offset `GMT+08:00`.
    pub(crate) fn named(text: &str) -> Result<Self> {
        let offset = ["GMT", "UTC"]
            .iter()
            .find_map(|prefix| text.strip_prefix(prefix))
            .filter(|offset| offset.starts_with(['+', '-']));
        let name = offset.unwrap_or(text);
        let rules = name.parse().map_err(|_| {
            Error::invalid(format!("there is no time zone '{text}'"))
                .with_help("give one such as Asia/Shanghai, UTC or +08:00")
        })?;
        Ok(Self { name: name.into(), rules })
    }

    pub(crate) fn is_utc(&self) -> bool {
        &*self.name == "UTC"
    }

    /// Milliseconds since 1970, from that number or from a timestamp.
    pub(crate) fn parse(&self, text: &str) -> Result<i64> {
        text.parse()
            .or_else(|_| string_to_datetime(&self.rules, text).map(|time| time.timestamp_millis()))
            .map_err(|_| {
                Error::invalid(format!("'{text}' is not a time, or not one single time in {}", self.name))
                    .with_help(
                        "write '2026-03-01 08:00:00', which is in the session's time zone, or add an offset",
                    )
            })
    }

    /// What the zone's clocks showed at an instant. Both are in milliseconds.
    pub(crate) fn wall_clock(&self, millis: i64) -> i64 {
        tarn_table::wall_clock(&self.rules, millis)
    }

    /// The option that ties a table to this zone, if it gets a setting that compares its times with the clock.
    pub(crate) fn option_beside<'a>(
        &self,
        settings: impl IntoIterator<Item = &'a String>,
    ) -> Option<(String, String)> {
        const READ_CLOCK: [&str; 5] = [
            "tarn.maintenance.window",
            "record-level.expire-time",
            "partition.expiration-time",
            "tarn.max-future-skew",
            "tag.automatic-creation",
        ];
        let settings = Vec::from_iter(settings.into_iter().map(String::as_str));
        (!self.is_utc()
            && !settings.contains(&TABLE_ZONE)
            && READ_CLOCK.iter().any(|key| settings.contains(key)))
        .then(|| (TABLE_ZONE.into(), self.name.to_string()))
    }

    /// The same type, with an instant shown in this zone.
    pub(crate) fn label(&self, of: &DataType) -> DataType {
        match of {
            DataType::Timestamp(unit, Some(_)) if !self.is_utc() => {
                DataType::Timestamp(*unit, Some(self.name.clone()))
            }
            other => other.clone(),
        }
    }

    pub(crate) fn label_columns(&self, schema: &Schema) -> SchemaRef {
        Arc::new(Schema::new(
            schema
                .fields()
                .iter()
                .map(|field| field.as_ref().clone().with_data_type(self.label(field.data_type())))
                .collect::<Vec<_>>(),
        ))
    }

    /// Converts between instants and plain timestamps where the table's columns need it, which the table
    /// would do in UTC.
    pub(crate) fn assign(&self, table: &Table, batch: RecordBatch) -> Result<RecordBatch> {
        if self.is_utc() {
            return Ok(batch);
        }
        let (schema, target) = (batch.schema(), table.arrow_schema());
        let convert = |name: &String, array: &ArrayRef| {
            Ok::<_, Error>(match (array.data_type(), target.field(table.column(name)?).data_type()) {
                (DataType::Timestamp(unit, Some(_)), DataType::Timestamp(_, None)) => {
                    self.to_wall_clock(array, *unit)?
                }
                (from, to @ DataType::Timestamp(_, Some(_))) if !from.is_numeric() => cast_with_options(
                    array,
                    &self.label(to),
                    &CastOptions { safe: false, ..Default::default() },
                )
                .map_err(|cause| Error::invalid(format!("column {name}: {cause}")))?,
                _ => array.clone(),
            })
        };
        let columns = schema
            .fields()
            .iter()
            .zip(batch.columns())
            .map(|(field, array)| Ok((field.name(), convert(field.name(), array)?)));
        Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
    }

    fn to_wall_clock(&self, instants: &ArrayRef, unit: TimeUnit) -> Result<ArrayRef> {
        let per_second = 1000i64.pow(unit as u32);
        let shifted: Int64Array =
            cast(instants, &DataType::Int64)?.as_primitive::<Int64Type>().unary(|count| {
                let millis = count.div_euclid(per_second).saturating_mul(1000);
                count.saturating_add((self.wall_clock(millis) - millis) / 1000 * per_second)
            });
        Ok(cast(&shifted, &DataType::Timestamp(unit, None))?)
    }
}
