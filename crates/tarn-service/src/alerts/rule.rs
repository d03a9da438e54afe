//! What a rule is, and what a check of it gives.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_table::{Error, Result};
use tokio::time::Instant;

use crate::template;

pub(super) const LONGEST_MILLIS: i64 = 365 * 86_400_000;
const SEVERITIES: [&str; 3] = ["info", "warning", "critical"];

/// What tells one alert of a rule from another.
pub type Labels = BTreeMap<String, String>;

/// Later releases must read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Rule {
    pub name: String,
    /// Each of its rows is an alert. A built-in rule has none.
    pub query: Option<String>,
    /// Of a built-in rule.
    pub threshold: Option<f64>,
    pub every_millis: i64,
    /// How long something must be found before it fires.
    pub hold_millis: i64,
    pub owner: Option<String>,
    pub severity: String,
    /// `None` is all of them.
    pub channels: Option<Vec<String>>,
    /// A `CALL`, which is run once when an alert fires.
    pub remedy: Option<String>,
    pub is_enabled: bool,
    /// Those that its statements were written in.
    pub database: String,
    pub time_zone: String,
}

impl Default for Rule {
    fn default() -> Self {
        Self {
            name: String::new(),
            query: None,
            threshold: None,
            every_millis: 60_000,
            hold_millis: 0,
            owner: None,
            severity: "warning".into(),
            channels: None,
            remedy: None,
            is_enabled: true,
            database: tarn_catalog::DEFAULT_DATABASE.into(),
            time_zone: "UTC".into(),
        }
    }
}

impl Rule {
    /// What a built-in rule looks for.
    pub fn description(&self) -> Option<&'static str> {
        super::built_in::find(self).map(|built_in| built_in.description)
    }

    /// The labels of a built-in rule's alerts.
    pub fn built_in_labels(&self) -> &'static [&'static str] {
        super::built_in::find(self).map_or(&[], |built_in| built_in.labels)
    }

    /// An argument of a remedy, with each `{label}` replaced.
    pub fn fill(argument: &str, labels: &Labels) -> Result<String> {
        match template::placeholders(argument).find(|name| !labels.contains_key(*name)) {
            Some(name) => {
                Err(Error::invalid(format!("the remedy needs the label {{{name}}}, which the alert lacks"))
                    .with_help(format!(
                        "its labels are: {}",
                        Vec::from_iter(labels.keys().map(String::as_str)).join(", ")
                    )))
            }
            None => Ok(template::fill(argument, |name| labels.get(name).map(String::as_str))),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let takes_threshold =
            super::built_in::find(self).is_some_and(|built_in| built_in.threshold.is_some());
        let problem: String = match self.threshold {
            Some(_) if !takes_threshold => "it has no threshold".into(),
            Some(threshold) if !(threshold.is_finite() && threshold >= 0.0) => {
                "its threshold must be a number from 0 up".into()
            }
            _ if !(1000..=LONGEST_MILLIS).contains(&self.every_millis) => {
                "every must be from 1 s to 365 d".into()
            }
            _ if self.hold_millis > LONGEST_MILLIS => "hold must be at most 365 d".into(),
            _ if !SEVERITIES.contains(&&*self.severity) => {
                format!("its severity must be one of {}", SEVERITIES.join(", "))
            }
            _ if self.owner.as_ref().is_some_and(|owner| owner.len() > 200) => {
                "its owner has more than 200 bytes".into()
            }
            _ if [&self.query, &self.remedy].into_iter().flatten().any(|sql| sql.len() > 1 << 16) => {
                "its SQL has more than 64 KiB".into()
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("alert rule {}: {problem}", self.name)))
    }
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RuleStatus {
    pub rule: Rule,
    pub checked_millis: Option<i64>,
    /// Why the last check failed. Its alerts then stay as they were.
    pub error: Option<String>,
    pub(super) due: Instant,
}

impl RuleStatus {
    pub(super) fn new(rule: Rule) -> Self {
        Self { rule, checked_millis: None, error: None, due: Instant::now() }
    }
}

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Finding {
    pub labels: Labels,
    pub value: Option<f64>,
    pub message: Option<String>,
    /// It fires without the hold.
    pub(super) is_dire: bool,
}

/// What one check found.
#[derive(Default)]
pub(super) struct Verdict {
    pub(super) findings: Vec<Finding>,
    /// The alerts that it could say nothing of, which stay as they are.
    pub(super) undecided: Vec<Labels>,
    /// That goes for all that it did not find, but for those that it saw to be fine.
    pub(super) is_partial: bool,
    pub(super) fine: Vec<Labels>,
    pub(super) error: Option<String>,
}

#[async_trait::async_trait]
pub trait SqlRunner: Send + Sync {
    async fn findings(&self, rule: &Rule) -> Result<Vec<Finding>>;

    async fn remedy(&self, rule: &Rule, labels: &Labels) -> Result<()>;
}
