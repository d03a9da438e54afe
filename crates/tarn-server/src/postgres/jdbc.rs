//! The JDBC driver sends a `java.sql.Date`, `Time` or `Timestamp` as text of no stated type, with an offset that
//! PostgreSQL ignores unless the column has a zone.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use regex::Regex;
use tarn_sql::Parameter;
use tarn_table::{Error, Result};

/// Only that driver opens with these two, spelt so.
pub(super) fn is_the_client(startup: &BTreeMap<String, String>) -> bool {
    startup.contains_key("DateStyle") && startup.contains_key("TimeZone")
}

/// With the type that its form shows. `zone` is the session's.
pub(super) fn typed(parameter: Parameter, zone: &str) -> Result<Parameter> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(\d{4}-\d\d-\d\d)? ?(\d\d:\d\d:\d\d(?:\.\d+)?)?[+-]\d\d(?::\d\d)?$")
            .expect("it is valid")
    });
    let Parameter::Text(text) = &parameter else { return Ok(parameter) };
    let Some(found) = FORM.captures(text) else { return Ok(parameter) };
    Ok(match [1, 2].map(|part| found.get(part).map(|part| part.as_str())) {
        [Some(date), None] => Parameter::Date(date.into()),
        [None, Some(time)] => Parameter::Time(time.into()),
        [Some(date), Some(time)] => {
            // An instant means the same to both kinds of column only if the session's clocks show it as written.
            let [sent, written] =
                [text.clone(), format!("{date} {time}")].map(|text| string_to_datetime(&chrono::Utc, &text));
            let (sent, written) = (
                sent.map_err(Error::invalid)?.timestamp_millis(),
                written.map_err(Error::invalid)?.timestamp_millis(),
            );
            if tarn_table::wall_clock(&zone.parse::<Tz>()?, sent) != written {
                return Err(Error::invalid(format!(
                    "'{text}' is not in the session's time zone, {zone}, so it could mean two times"
                ))
                .with_help("pass a LocalDateTime or an OffsetDateTime to setObject"));
            }
            Parameter::Instant(text.clone())
        }
        [None, None] => parameter,
    })
}
