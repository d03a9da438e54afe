//! Past values of the metrics, in memory. The older they are, the fewer are kept.
//!
//! Only changes are stored, so that thousands of idle tables and jobs do not shorten the history of the busy ones.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use prometheus::proto::{MetricFamily, MetricType};

pub(super) const INTERVAL: Duration = Duration::from_secs(10);
/// In intervals: every reading for ten minutes, one a minute for two hours, and four an hour for two days.
const KEPT: [(u64, u64); 3] = [(1, 60), (6, 720), (90, 17_280)];
const MOST_VALUES: usize = 500_000;

/// A name, and labels as a JSON object.
type Series = Arc<(String, String)>;

#[derive(Debug, Clone)]
pub struct Sample {
    pub time_millis: i64,
    series: Series,
    pub value: f64,
}

impl Sample {
    pub fn name(&self) -> &str {
        &self.series.0
    }

    /// As a JSON object.
    pub fn labels(&self) -> &str {
        &self.series.1
    }
}

/// The series as Prometheus would store them.
pub(super) fn flatten(families: &[MetricFamily], time_millis: i64) -> Vec<Sample> {
    let mut samples = Vec::new();
    for (family, metric) in
        families.iter().flat_map(|family| family.get_metric().iter().map(move |metric| (family, metric)))
    {
        let mut add = |suffix: &str, bound: Option<&str>, value: f64| {
            let labels = metric.get_label().iter().map(|label| (label.name(), label.value()));
            let labels = BTreeMap::from_iter(labels.chain(bound.map(|bound| ("le", bound))));
            let series =
                Arc::new((format!("{}{suffix}", family.name()), serde_json::json!(labels).to_string()));
            samples.push(Sample { time_millis, series, value });
        };
        match family.get_field_type() {
            MetricType::COUNTER => add("", None, metric.get_counter().get_value()),
            MetricType::HISTOGRAM => {
                let histogram = metric.get_histogram();
                for bucket in histogram.get_bucket() {
                    add("_bucket", Some(&bucket.upper_bound().to_string()), bucket.cumulative_count() as f64);
                }
                add("_bucket", Some("+Inf"), histogram.get_sample_count() as f64);
                add("_sum", None, histogram.get_sample_sum());
                add("_count", None, histogram.get_sample_count() as f64);
            }
            _ => add("", None, metric.get_gauge().get_value()),
        }
    }
    samples
}

#[derive(Clone, Copy)]
pub(super) struct Reading {
    number: u64,
    pub(super) time_millis: i64,
}

/// Each value holds from the reading of its number on. NaN stands for none.
pub(super) struct Changes(Vec<(u64, f64)>);

impl Changes {
    pub(super) fn at(&self, reading: Reading) -> Option<f64> {
        let earlier = &self.0[..self.0.partition_point(|(number, _)| *number <= reading.number)];
        earlier.last().map(|(_, value)| *value).filter(|value| !value.is_nan())
    }

    /// Drops what none of these readings shows.
    fn keep_for(&mut self, readings: &[Reading]) {
        let mut kept = 0;
        for position in 0..self.0.len() {
            let (since, value) = self.0[position];
            let until = self.0.get(position + 1).map_or(u64::MAX, |(number, _)| *number);
            let first = readings.get(readings.partition_point(|reading| reading.number < since));
            if first.is_some_and(|reading| reading.number < until) && !(kept == 0 && value.is_nan()) {
                self.0[kept] = (since, value);
                kept += 1;
            }
        }
        self.0.truncate(kept);
    }
}

#[derive(Default)]
pub(super) struct History {
    /// Oldest first.
    pub(super) readings: Vec<Reading>,
    series: BTreeMap<Series, Changes>,
}

impl History {
    pub(super) fn add(&mut self, time_millis: i64, samples: Vec<Sample>) {
        let newest = self.readings.last().map_or(0, |last| last.number + 1);
        let mut values =
            HashMap::<_, _>::from_iter(samples.into_iter().map(|sample| (sample.series, sample.value)));
        for (series, Changes(changes)) in &mut self.series {
            let value = values.remove(series).unwrap_or(f64::NAN);
            if changes.last().is_none_or(|(_, last)| last.to_bits() != value.to_bits()) {
                changes.push((newest, value));
            }
        }
        self.series
            .extend(values.into_iter().map(|(series, value)| (series, Changes(vec![(newest, value)]))));
        self.readings.push(Reading { number: newest, time_millis });
        self.readings.retain(|Reading { number, .. }| {
            KEPT.iter().any(|(step, age)| number % step == 0 && newest - number <= *age)
        });
        while self.thin() > MOST_VALUES && self.readings.len() > 1 {
            // Detail goes before reach, apart from that of the last two minutes.
            let older = &self.readings[..self.readings.len().saturating_sub(12)];
            let finest = KEPT[1..]
                .iter()
                .find_map(|(step, _)| older.iter().position(|reading| reading.number % step != 0));
            self.readings.remove(finest.unwrap_or(0));
        }
    }

    /// Returns how many values are left.
    fn thin(&mut self) -> usize {
        self.series.values_mut().for_each(|changes| changes.keep_for(&self.readings));
        self.series.retain(|_, changes| !changes.0.is_empty());
        self.series.values().map(|changes| changes.0.len()).sum()
    }

    /// Each with its labels, as a JSON object.
    pub(super) fn series_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, &'a Changes)> {
        let from = self.series.range(Arc::new((name.to_owned(), String::new()))..);
        from.take_while(move |(series, _)| series.0 == name).map(|(series, changes)| (&*series.1, changes))
    }

    /// Of as many of the newest readings as fit in memory.
    pub(super) fn samples(&self, is_wanted: &dyn Fn(&str) -> bool) -> Vec<Sample> {
        let (mut verdicts, all) = (BTreeMap::new(), self.series.iter());
        let wanted = Vec::from_iter(
            all.filter(|(series, _)| *verdicts.entry(&series.0).or_insert_with(|| is_wanted(&series.0))),
        );
        let (fitting, mut samples) = ((MOST_VALUES / wanted.len().max(1)).max(1), Vec::new());
        for reading in &self.readings[self.readings.len().saturating_sub(fitting)..] {
            samples.extend(wanted.iter().filter_map(|(series, changes)| {
                Some(Sample {
                    time_millis: reading.time_millis,
                    series: (*series).clone(),
                    value: changes.at(*reading)?,
                })
            }));
        }
        samples
    }
}

#[cfg(test)]
impl History {
    /// Ten seconds after the last.
    pub(super) fn read(&mut self, name: &str, values: impl IntoIterator<Item = (String, f64)>) {
        let time_millis = self.readings.last().map_or(0, |last| last.time_millis + 10_000);
        let sample = |(labels, value)| Sample { time_millis, series: Arc::new((name.into(), labels)), value };
        self.add(time_millis, values.into_iter().map(sample).collect());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_readings_are_thinned_and_then_dropped() {
        let mut history = History::default();
        (0..=18_000).for_each(|number| history.read("m", [("{}".into(), f64::from(number / 4))]));
        let samples = history.samples(&|_| true);
        let ages = Vec::from_iter(samples.iter().rev().map(|sample| 180_000 - sample.time_millis / 1000));
        assert_eq!(
            (ages.len(), &ages[59..63], ages.last()),
            (355, &[590, 600, 660, 720][..], Some(&(48 * 3600)))
        );
        assert!(samples.iter().all(|sample| sample.value == (sample.time_millis / 40_000) as f64));
    }

    #[test]
    fn only_series_that_change_shorten_the_history() {
        for (step, kept) in [(0.0, &[0, 1, 2, 3][..]), (1.0, &[2, 3])] {
            let mut history = History::default();
            for number in 0..4 {
                history.read(
                    "m",
                    (0..=MOST_VALUES / 3).map(|series| (series.to_string(), f64::from(number) * step)),
                );
            }
            assert_eq!(Vec::from_iter(history.readings.iter().map(|reading| reading.number)), kept);
            assert!(history.samples(&|_| true).len() <= MOST_VALUES);
        }
    }

    #[test]
    fn a_full_history_keeps_its_reach() {
        let mut history = History::default();
        for number in 0..20 {
            history.read("m", (0..MOST_VALUES / 15).map(|series| (series.to_string(), f64::from(number))));
        }
        assert_eq!(
            Vec::from_iter(history.readings.iter().take(4).map(|reading| reading.number)),
            [0, 6, 7, 8]
        );
    }

    #[test]
    fn a_series_that_is_gone_has_no_values() {
        let mut history = History::default();
        for value in [Some(1.0), None, Some(1.0), None] {
            history.read("m", value.map(|value| ("{}".into(), value)));
        }
        assert_eq!(
            Vec::from_iter(history.samples(&|_| true).iter().map(|sample| sample.time_millis)),
            [0, 20_000]
        );
    }
}
