//! One metric's history, summed over its series, with counters as rates.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::history::{History, Reading};
use crate::Labels;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChartRequest {
    name: String,
    /// Only the series that have these.
    #[serde(default)]
    labels: Labels,
    /// There is a line for each value of these labels.
    #[serde(default)]
    by: Vec<String>,
    /// How far back from the newest reading.
    seconds: u32,
    /// One point, for all of that time.
    #[serde(default)]
    whole: bool,
}

#[derive(Serialize)]
pub struct Chart {
    times: Vec<i64>,
    /// The values of the labels, and a value for each time.
    lines: Vec<(Vec<String>, Vec<Option<f64>>)>,
}

impl ChartRequest {
    pub(super) fn draw(&self, history: &History) -> Chart {
        let start =
            history.readings.last().map_or(0, |last| last.time_millis - 1000 * i64::from(self.seconds));
        let readings =
            &history.readings[history.readings.partition_point(|reading| reading.time_millis < start)..];
        let is_counter =
            ["_total", "_bucket", "_count", "_sum"].iter().any(|ending| self.name.ends_with(ending));
        let spans: Vec<(Reading, Reading)> = match readings {
            [first, .., last] if self.whole => vec![(*first, *last)],
            _ if is_counter => readings.windows(2).map(|pair| (pair[0], pair[1])).collect(),
            _ => readings.iter().map(|reading| (*reading, *reading)).collect(),
        };
        // A job's counts are older than the server, and so are no news when they first show.
        let before_first = (!self.name.starts_with("tarn_job_")).then_some(0.0);
        let mut lines = BTreeMap::<_, Vec<Option<f64>>>::new();
        for (labels, changes) in history.series_of(&self.name) {
            let labels: Labels = serde_json::from_str(labels).unwrap_or_default();
            if !self.labels.iter().all(|(name, value)| labels.get(name) == Some(value)) {
                continue;
            }
            let value = |(from, to): (Reading, Reading)| match changes.at(to)? {
                // A rollback takes a job's counts back.
                now if is_counter => Some(
                    1000.0 * (now - changes.at(from).or(before_first)?).max(0.0)
                        / (to.time_millis - from.time_millis).max(1) as f64,
                ),
                now => Some(now),
            };
            let key =
                Vec::from_iter(self.by.iter().map(|name| labels.get(name).cloned().unwrap_or_default()));
            for (sum, span) in
                lines.entry(key).or_insert_with(|| vec![None; spans.len()]).iter_mut().zip(&spans)
            {
                *sum = value(*span).map(|value| value + sum.unwrap_or(0.0)).or(*sum);
            }
        }
        Chart {
            times: spans.iter().map(|(_, to)| to.time_millis).collect(),
            lines: lines.into_iter().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Of series `a`, which falls back once, and `b`, which starts late.
    fn lines(name: &str, mut request: Value) -> Value {
        let mut history = History::default();
        for values in [&[100.0][..], &[150.0, 700.0], &[120.0, 730.0]] {
            let labels = ["a", "b"].map(|table| json!({"table": table}).to_string());
            history.read(name, labels.into_iter().zip(values.iter().copied()));
        }
        request["name"] = name.into();
        json!(serde_json::from_value::<ChartRequest>(request).unwrap().draw(&history).lines)
    }

    #[test]
    fn gauges_are_summed_and_counters_become_rates() {
        assert_eq!(lines("bytes", json!({"seconds": 60})), json!([[[], [100.0, 850.0, 850.0]]]));
        assert_eq!(
            lines("bytes", json!({"seconds": 10, "labels": {"table": "b"}})),
            json!([[[], [700.0, 730.0]]])
        );
        assert_eq!(lines("rows_total", json!({"seconds": 60})), json!([[[], [75.0, 3.0]]]));
        assert_eq!(lines("rows_total", json!({"seconds": 60, "whole": true})), json!([[[], [37.5]]]));
        assert_eq!(
            lines("tarn_job_rows_total", json!({"seconds": 60, "by": ["table"]})),
            json!([[["a"], [5.0, 0.0]], [["b"], [null, 3.0]]])
        );
    }
}
