//! A job's times in its zone: those of its cron, and those that its parameters stand for.

use std::fmt::Write;
use std::str::FromStr;

use arrow::array::timezone::Tz;
use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, TimeZone};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use tarn_table::{Error, Result, to_strftime};

const DATE: &str = "%Y-%m-%d";
const TIME: &str = "%Y-%m-%d %H:%M:%S";

#[derive(Clone, Copy)]
pub struct Clock(Tz);

#[derive(Clone)]
pub(super) struct Timetable {
    cron: Cron,
    clock: Clock,
}

enum Piece<'a> {
    Text(&'a str),
    /// So many days after the logical time, in this `strftime` format.
    Time(i64, String),
}

impl Clock {
    pub fn new(zone: &str) -> Result<Self> {
        Tz::from_str(zone).map(Self).map_err(|_| Error::invalid(format!("there is no time zone '{zone}'")))
    }

    /// As in Vixie cron, a fixed time that a change of the clocks skips runs right after it, and one that it repeats runs once.
    pub(super) fn timetable(&self, cron: &str) -> Result<Timetable> {
        let parser =
            CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).sloppy_ranges(true).build();
        let parsed = parser.parse(cron).map_err(|cause| {
            Error::invalid(format!("the schedule '{cron}' cannot be read: {cause}"))
                .with_help("give minute, hour, day, month and weekday, as in '0 2 * * *'")
        })?;
        Ok(Timetable { cron: parsed, clock: *self })
    }

    fn at(&self, millis: i64) -> DateTime<Tz> {
        DateTime::from_timestamp_millis(millis).unwrap_or_default().with_timezone(&self.0)
    }

    pub(super) fn date(&self, millis: i64) -> NaiveDate {
        self.at(millis).date_naive()
    }

    pub fn text(&self, millis: i64) -> String {
        self.at(millis).format(TIME).to_string()
    }

    /// The first instant at which the zone's clocks show this or more.
    fn instant(&self, wall: NaiveDateTime) -> Option<i64> {
        let shown = |quarters: i64| {
            self.0
                .from_local_datetime(&wall.checked_add_signed(TimeDelta::minutes(15 * quarters))?)
                .earliest()
        };
        (0..=96).find_map(shown).map(|time| time.timestamp_millis())
    }

    /// The first and last millisecond of a date, or twice that of a time.
    pub(super) fn span(&self, text: &str) -> Result<(i64, i64)> {
        let of_date = || {
            let date = NaiveDate::parse_from_str(text, DATE).ok()?;
            Some((self.instant(date.into())?, self.instant(date.succ_opt()?.into())? - 1))
        };
        let of_time = || {
            let wall = [TIME, "%Y-%m-%d %H:%M"]
                .iter()
                .find_map(|format| NaiveDateTime::parse_from_str(&text.replace('T', " "), format).ok());
            let millis = DateTime::parse_from_rfc3339(text)
                .ok()
                .map(|time| time.timestamp_millis())
                .or_else(|| self.instant(wall?))?;
            Some((millis, millis))
        };
        of_date().or_else(of_time).ok_or_else(|| {
            Error::invalid(format!("'{text}' is not a date or a time"))
                .with_help("write '2026-03-01' or '2026-03-01 02:00:00'")
        })
    }

    /// With values in the places of `${logical_date}`, `${logical_time}` and forms such as `${logical_date-1:yyyyMMdd}`.
    pub fn fill(&self, template: &str, logical_millis: i64) -> Result<String> {
        // With its offset fixed, a day later is the same time of day.
        let (wall, mut filled) = (self.at(logical_millis).fixed_offset(), String::new());
        for piece in pieces(template)? {
            let written = match piece {
                Piece::Text(text) => filled.write_str(text),
                Piece::Time(days, format) => {
                    write!(filled, "{}", (wall + TimeDelta::days(days)).format(&format))
                }
            };
            written.map_err(|_| {
                Error::invalid(format!("a pattern in '{template}' asks for more than a date and a time"))
            })?;
        }
        Ok(filled)
    }

    /// The logical time for which the templates give these values.
    pub(super) fn time_of(&self, templates: &[&str], values: &[String]) -> Option<i64> {
        let (mut parsed, mut shift) = (Parsed::new(), 0);
        for (template, value) in templates.iter().zip(values) {
            let spell = |piece| match piece {
                Piece::Text(text) => text.replace('%', "%%"),
                Piece::Time(days, format) => {
                    shift = days;
                    format
                }
            };
            parse(
                &mut parsed,
                value,
                StrftimeItems::new(&String::from_iter(pieces(template).ok()?.into_iter().map(spell))),
            )
            .ok()?;
        }
        // These fail, and change nothing, where a value has set another.
        let _ = (
            parsed.set_day(1),
            parsed.hour_mod_12().is_none().then(|| parsed.set_hour(0)),
            parsed.set_minute(0),
        );
        self.instant(parsed.to_naive_datetime_with_offset(0).ok()? - TimeDelta::days(shift))
    }
}

fn pieces(template: &str) -> Result<Vec<Piece<'_>>> {
    let (mut pieces, mut rest) = (Vec::new(), template);
    while let Some((before, after)) = rest.split_once("${") {
        let Some((inside, beyond)) = after.split_once('}') else { break };
        // The last two are a source's secrets.
        if before.ends_with('$') || inside.starts_with("env:") || inside.starts_with("file:") {
            pieces.extend([Piece::Text(before.strip_suffix('$').unwrap_or(before)), Piece::Text("${")]);
            rest = after;
            continue;
        }
        let unknown = || {
            Error::invalid(format!("there is no parameter ${{{inside}}}")).with_help(
                "write ${logical_date}, ${logical_time} or ${logical_date-1:yyyyMMdd}; $${ stands for ${",
            )
        };
        pieces.extend([Piece::Text(before), parameter(inside).ok_or_else(unknown)?]);
        rest = beyond;
    }
    pieces.push(Piece::Text(rest));
    Ok(pieces)
}

fn parameter(inside: &str) -> Option<Piece<'static>> {
    let (name, pattern) =
        inside.split_once(':').map_or((inside, None), |(name, pattern)| (name, Some(pattern)));
    let name = name.replace(' ', "");
    let (days, format) = name
        .strip_prefix("logical_date")
        .zip(Some(DATE))
        .or(name.strip_prefix("logical_time").zip(Some(TIME)))?;
    let days: i16 =
        if days.starts_with(['+', '-']) { days.parse().ok()? } else { days.is_empty().then_some(0)? };
    Some(Piece::Time(days.into(), pattern.map_or(Some(format.into()), to_strftime)?))
}

impl Timetable {
    pub(super) fn after(&self, millis: i64) -> Option<i64> {
        self.cron
            .find_next_occurrence(&self.whole_second(millis), false)
            .ok()
            .map(|time| time.timestamp_millis())
    }

    pub(super) fn at_or_before(&self, millis: i64) -> Option<i64> {
        self.cron
            .find_previous_occurrence(&self.whole_second(millis), true)
            .ok()
            .map(|time| time.timestamp_millis())
    }

    /// Both ends count.
    pub(super) fn between(&self, first: i64, last: i64) -> impl Iterator<Item = i64> {
        std::iter::successors(self.after(first - 1), |time| self.after(*time))
            .take_while(move |time| *time <= last)
    }

    fn whole_second(&self, millis: i64) -> DateTime<Tz> {
        self.clock.at(millis - millis.rem_euclid(1000))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(zone: &str, cron: &str, day: &str) -> Vec<String> {
        let clock = Clock::new(zone).unwrap();
        let (first, last) = clock.span(day).unwrap();
        clock
            .timetable(cron)
            .unwrap()
            .between(first, last)
            .map(|time| clock.text(time)[11..].into())
            .collect()
    }

    #[test]
    fn a_fixed_time_runs_once_when_the_clocks_change() {
        assert_eq!(times("Europe/Berlin", "30 2 * * *", "2026-03-29"), ["03:00:00"]);
        assert_eq!(times("Europe/Berlin", "30 2 * * *", "2026-10-25"), ["02:30:00"]);
        assert_eq!(times("Europe/Berlin", "0 * * * *", "2026-10-25").len(), 25);
        assert_eq!(times("+08:00", "0 0,12 * * *", "2026-03-01"), ["00:00:00", "12:00:00"]);
    }

    #[test]
    fn parameters_are_filled_and_read_back() {
        let clock = Clock::new("Asia/Shanghai").unwrap();
        let (midnight, _) = clock.span("2026-03-01").unwrap();
        let filled =
            clock.fill("${logical_date-1:yyyyMMdd} ${logical_time} $${x} ${env:A} 5%", midnight + 7_200_000);
        assert_eq!(filled.unwrap(), "20260228 2026-03-01 02:00:00 ${x} ${env:A} 5%");
        assert!(clock.fill("${bizdate}", 0).is_err());
        assert_eq!(clock.fill("${logical_time:HH:mmXXX}", 0).unwrap(), "08:00+08:00");
        let templates = ["${logical_date-1:yyyyMMdd}", "${logical_time-1:HH}", "cn"];
        assert_eq!(
            clock.time_of(&templates, &["20260228", "02", "cn"].map(Into::into)),
            Some(midnight + 7_200_000)
        );
        assert_eq!(clock.time_of(&templates, &["20260228", "02", "us"].map(Into::into)), None);
    }
}
