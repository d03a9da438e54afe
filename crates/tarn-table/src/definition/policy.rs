//! How the table service treats a table. Databases and the server give defaults under the same keys.

use std::collections::BTreeMap;

use arrow::array::timezone::Tz;
use chrono::{NaiveTime, Timelike};

use super::options::{Stored, split_list};
use crate::values::wall_clock;
use crate::{Error, Result, parse_duration, parse_size};

const MINUTE_MILLIS: i64 = 60_000;
const DAY_MILLIS: i64 = 1440 * MINUTE_MILLIS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Favours {
    Balance,
    Writes,
    Reads,
    Off,
}

#[derive(Debug, Clone)]
pub struct Policy {
    pub(crate) favours: Favours,
    /// From and to, in milliseconds of the day. Always, if there are none.
    windows: Vec<(i64, i64)>,
    window_text: String,
    zone: Tz,
    queue: String,
    pub(crate) grace_millis: i64,
    pub(crate) orphan_age_millis: Option<i64>,
    pub(crate) bucket_bytes: Option<u64>,
    stale_after_millis: Option<i64>,
    /// The service itself has another engine compact the table.
    pub is_compacted_by_command: bool,
}

impl Policy {
    pub(crate) const KEYS: [&str; 7] = [
        "tarn.maintenance",
        "tarn.maintenance.window",
        "tarn.maintenance.queue",
        "tarn.maintenance.reader-grace",
        "tarn.maintenance.orphan-age",
        "tarn.maintenance.bucket-size",
        "tarn.stale-after",
    ];

    /// For each key, the first of these that has it counts.
    pub fn read(layers: &[&BTreeMap<String, String>]) -> Result<Self> {
        let set = |key: &str| Some((key.to_owned(), layers.iter().find_map(|layer| layer.get(key))?.clone()));
        let merged = Self::KEYS.into_iter().chain(["tarn.time-zone"]).filter_map(set).collect();
        let (options, names) = (Stored(&merged), ["balance", "writes", "reads", "off"]);
        let duration = |key, least: i64, default| {
            let expected =
                format!("off, or a duration of {} s or more, such as '30 min' or '7 d'", least / 1000);
            let parse = |text: &str| match text {
                "off" => Some(None),
                _ => parse_duration(text).filter(|millis| *millis >= least).map(Some),
            };
            Ok::<_, Error>(options.get(key, &expected, parse)?.unwrap_or(default))
        };
        let size = |text: &str| match text {
            "off" => Some(None),
            _ => parse_size(text).filter(|size| *size > 0).map(|size| Some(size as u64)),
        };
        Ok(Self {
            favours: match options.choice("tarn.maintenance", &names)? {
                Some("writes") => Favours::Writes,
                Some("reads") => Favours::Reads,
                Some("off") => Favours::Off,
                _ => Favours::Balance,
            },
            windows: options
                .get(
                    "tarn.maintenance.window",
                    "always, or times such as '22:00-06:00,12:00-13:00'",
                    windows,
                )?
                .unwrap_or_default(),
            window_text: options.text("tarn.maintenance.window").unwrap_or_default().into(),
            zone: options.zone(&["tarn.time-zone"])?,
            queue: options.text("tarn.maintenance.queue").unwrap_or("default").into(),
            grace_millis: duration("tarn.maintenance.reader-grace", 0, Some(10 * MINUTE_MILLIS))?
                .unwrap_or(0),
            // A Flink job that was stopped with a savepoint commits its last files only when it is restored.
            orphan_age_millis: duration("tarn.maintenance.orphan-age", 1000, Some(7 * DAY_MILLIS))?,
            bucket_bytes: options
                .get("tarn.maintenance.bucket-size", "off, or a size such as '1 gb'", size)?
                .unwrap_or(Some(1 << 30)),
            is_compacted_by_command: false,
            stale_after_millis: duration("tarn.stale-after", 1000, None)?,
        })
    }

    /// Refuses wrong values among a database's or a server's defaults, and any other key that starts with `tarn.maintenance`.
    pub fn check_defaults(options: &BTreeMap<String, String>) -> Result<()> {
        match options
            .keys()
            .find(|key| key.starts_with("tarn.maintenance") && !Self::KEYS.contains(&key.as_str()))
        {
            Some(key) => Err(Error::invalid(format!("option '{key}' cannot have a default"))
                .with_help(format!("these can: {}", Self::KEYS.join(", ")))
                .with_suggestion(key, Self::KEYS)),
            None => Self::read(&[options]).map(drop),
        }
    }

    pub fn name(&self) -> &'static str {
        ["balance", "writes", "reads", "off"][self.favours as usize]
    }

    pub fn is_off(&self) -> bool {
        self.favours == Favours::Off
    }

    /// For work that was asked for by hand.
    pub fn switched_on(self) -> Self {
        Self { favours: if self.is_off() { Favours::Balance } else { self.favours }, ..self }
    }

    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// How long the table may go without a write.
    pub fn stale_after_millis(&self) -> Option<i64> {
        self.stale_after_millis
    }

    /// The table's windows as they were given, if none of them is open.
    pub fn closed_window(&self, now_millis: i64) -> Option<&str> {
        let time = wall_clock(&self.zone, now_millis).rem_euclid(DAY_MILLIS);
        let is_open = |(from, to): &(i64, i64)| match from < to {
            true => (*from..*to).contains(&time),
            false => !(*to..*from).contains(&time),
        };
        (!self.windows.is_empty() && !self.windows.iter().any(is_open)).then_some(&self.window_text)
    }
}

fn windows(text: &str) -> Option<Vec<(i64, i64)>> {
    let time = |text: &str| match text.trim() {
        "24:00" => Some(DAY_MILLIS),
        text => {
            Some(1000 * i64::from(NaiveTime::parse_from_str(text, "%H:%M").ok()?.num_seconds_from_midnight()))
        }
    };
    let window = |text: &str| {
        let (from, to) = text.split_once('-')?;
        Some((time(from)?, time(to)?)).filter(|(from, to)| from != to && *from < DAY_MILLIS)
    };
    split_list(text).filter(|_| text != "always").map(window).collect()
}
