//! The `sys` tables of alerts and metrics.

use std::future::ready;

use tarn_service::{Alert, ChannelStatus, Labels, RuleStatus, Sample, Services, Silence};
use tarn_table::{Predicate, Result};

use super::Relation;
use super::computed::Columns;
use super::system::{double, flag, instant, long, named};
use crate::command::text_column as text;

impl Relation {
    pub(super) fn monitoring(services: &Services, name: &str) -> Result<Self> {
        let (services, title) = (services.clone(), format!("sys.{name}"));
        match name {
            "alerts" => Self::listed(title, move |_| ready(Ok(services.alerts.alerts())), alerts),
            "alert_rules" => Self::listed(title, move |_| ready(Ok(services.alerts.rules())), rules),
            "alert_channels" => Self::listed(title, move |_| ready(Ok(services.alerts.channels())), channels),
            "alert_silences" => Self::listed(title, move |_| ready(Ok(services.alerts.silences())), silences),
            "metrics" => Self::listed(title, move |_| present_samples(services.clone()), samples),
            _ => {
                let list = move |filter: Predicate| {
                    ready(Ok(services.metrics.history(&|name| filter.admits(&[named(0, name)]))))
                };
                Self::listed(title, list, samples)
            }
        }
    }
}

async fn present_samples(services: Services) -> Result<Vec<Sample>> {
    services.samples().await
}

fn json(labels: &Labels) -> Option<String> {
    serde_json::to_string(labels).ok()
}

fn samples(rows: &[Sample]) -> Columns {
    vec![
        ("name", text(rows, |sample| Some(sample.name()))),
        ("labels", text(rows, |sample| Some(sample.labels()))),
        ("value", double(rows, |sample| Some(sample.value))),
        ("time", instant(rows, |sample| Some(sample.time_millis))),
    ]
}

fn alerts(rows: &[Alert]) -> Columns {
    vec![
        ("id", long(rows, |alert| Some(alert.id))),
        ("rule", text(rows, |alert| Some(&alert.rule))),
        ("state", text(rows, |alert| Some(alert.state.name()))),
        ("severity", text(rows, |alert| Some(&alert.severity))),
        ("owner", text(rows, |alert| alert.owner.as_ref())),
        ("labels", text(rows, |alert| json(&alert.labels))),
        ("value", double(rows, |alert| alert.value)),
        ("message", text(rows, |alert| Some(&alert.message))),
        ("silenced", flag(rows, |alert| alert.is_silenced)),
        ("since", instant(rows, |alert| Some(alert.since_millis))),
        ("fired", instant(rows, |alert| alert.fired_millis)),
        ("resolved", instant(rows, |alert| alert.resolved_millis)),
        ("remedy", text(rows, |alert| alert.remedy.as_ref())),
    ]
}

fn rules(rows: &[RuleStatus]) -> Columns {
    let channels = |status: &RuleStatus| match status.rule.channels.as_deref() {
        None => "all".into(),
        Some([]) => "none".into(),
        Some(names) => names.join(","),
    };
    vec![
        ("name", text(rows, |status| Some(&status.rule.name))),
        ("enabled", flag(rows, |status| status.rule.is_enabled)),
        ("description", text(rows, |status| status.rule.description())),
        ("query", text(rows, |status| status.rule.query.as_ref())),
        ("threshold", double(rows, |status| status.rule.threshold)),
        ("every_seconds", double(rows, |status| Some(status.rule.every_millis as f64 / 1000.0))),
        ("hold_seconds", double(rows, |status| Some(status.rule.hold_millis as f64 / 1000.0))),
        ("severity", text(rows, |status| Some(&status.rule.severity))),
        ("owner", text(rows, |status| status.rule.owner.as_ref())),
        ("channels", text(rows, |status| Some::<String>(channels(status)))),
        ("remedy", text(rows, |status| status.rule.remedy.as_ref())),
        ("last_check", instant(rows, |status| status.checked_millis)),
        ("last_error", text(rows, |status| status.error.as_ref())),
    ]
}

fn channels(rows: &[ChannelStatus]) -> Columns {
    vec![
        ("name", text(rows, |status| Some(&status.channel.name))),
        ("type", text(rows, |status| Some(&status.channel.kind))),
        ("url", text(rows, |status| Some(status.channel.shown_url()))),
        (
            "recipients",
            text(rows, |status| Some(status.channel.recipients.join(",")).filter(|list| !list.is_empty())),
        ),
        ("waiting", long(rows, |status| Some(status.waiting as i64))),
        ("last_delivery", instant(rows, |status| status.delivered_millis)),
        ("last_error", text(rows, |status| status.error.as_ref())),
    ]
}

fn silences(rows: &[Silence]) -> Columns {
    vec![
        ("id", long(rows, |silence| Some(silence.id))),
        ("rule", text(rows, |silence| silence.rule.as_ref())),
        ("labels", text(rows, |silence| json(&silence.labels))),
        ("ends", instant(rows, |silence| Some(silence.until_millis))),
        ("reason", text(rows, |silence| silence.reason.as_ref())),
    ]
}
