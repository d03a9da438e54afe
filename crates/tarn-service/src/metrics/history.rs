//! Past values of the metrics, in memory. The older they are, the fewer are kept.

use std::collections::{BTreeMap, HashSet, VecDeque};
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

#[derive(Default)]
pub(super) struct History {
    /// Each with its number.
    readings: VecDeque<(u64, Vec<Sample>)>,
    count: u64,
}

impl History {
    pub(super) fn add(&mut self, mut samples: Vec<Sample>) {
        let last = self.readings.back().into_iter().flat_map(|(_, samples)| samples);
        let known: HashSet<&Series> = last.map(|sample| &sample.series).collect();
        for sample in &mut samples {
            sample.series = known.get(&sample.series).map_or(&sample.series, |shared| *shared).clone();
        }
        samples.shrink_to_fit();
        self.readings.push_back((self.count, samples));
        let newest = self.count;
        self.count += 1;
        self.readings.retain(|(number, _)| {
            KEPT.iter().any(|(step, age)| number % step == 0 && newest - number <= *age)
        });
        while self.readings.len() > 1
            && self.readings.iter().map(|(_, samples)| samples.len()).sum::<usize>() > MOST_VALUES
        {
            self.readings.pop_front();
        }
    }

    pub(super) fn samples(&self, is_wanted: &dyn Fn(&str) -> bool) -> Vec<Sample> {
        let (mut verdicts, all) = (BTreeMap::new(), self.readings.iter().flat_map(|(_, samples)| samples));
        all.filter(|sample| *verdicts.entry(sample.name()).or_insert_with(|| is_wanted(sample.name())))
            .cloned()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(number: i64, series: usize) -> Vec<Sample> {
        vec![
            Sample { time_millis: number * 10_000, series: Arc::new(("m".into(), "{}".into())), value: 1.0 };
            series
        ]
    }

    #[test]
    fn old_readings_are_thinned_and_then_dropped() {
        let mut history = History::default();
        (0..=18_000).for_each(|number| history.add(reading(number, 1)));
        let ages = Vec::from_iter(
            history.samples(&|_| true).iter().rev().map(|sample| 180_000 - sample.time_millis / 1000),
        );
        assert_eq!(
            (ages.len(), &ages[59..63], ages.last()),
            (355, &[590, 600, 660, 720][..], Some(&(48 * 3600)))
        );
    }

    #[test]
    fn many_series_shorten_the_history() {
        let mut history = History::default();
        (0..4).for_each(|number| history.add(reading(number, MOST_VALUES / 3 + 1)));
        assert_eq!(Vec::from_iter(history.readings.iter().map(|(number, _)| *number)), [2, 3]);
    }
}
