//! Sends each channel its notices: in order, and again until it has taken them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tarn_table::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::book::{Book, Notice};
use super::{Alert, AlertState, Alerts, Channel, ChannelStatus, State, chat, find, mail};
use crate::{WebClient, back_off, surviving_bugs, time_text};

const NOTICES_AT_ONCE: usize = 200;
/// Alertmanager takes an alert for resolved unless it hears of it again. It is given four such intervals.
const REMINDER: Duration = Duration::from_secs(60);
/// The chat services take 20 messages a minute.
const CHAT_PAUSE: Duration = Duration::from_secs(3);

impl Alerts {
    /// The attempt that is due, if one is.
    pub(super) fn next_delivery(
        self: &Arc<Self>,
        status: &mut ChannelStatus,
        book: &Book,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let (channel, now) = (&status.channel, Instant::now());
        if status.is_sending || status.not_before > now {
            return None;
        }
        let mut notices = Vec::from_iter(
            book.notices(&channel.name)
                .take(if channel.kind == "webhook" { 1 } else { NOTICES_AT_ONCE })
                .cloned(),
        );
        let is_reminder = notices.is_empty();
        if is_reminder
            && channel.kind == "alertmanager"
            && status.reminded.is_none_or(|last| now - last >= REMINDER)
        {
            let told = book.firing().filter(|alert| alert.told.contains(&channel.name));
            notices.extend(told.map(|alert| Notice {
                id: 0,
                channel: channel.name.clone(),
                alert: alert.clone(),
            }));
        }
        if notices.is_empty() {
            return None;
        }
        status.is_sending = true;
        let (alerts, channel, mut client) = (self.clone(), channel.clone(), status.client.clone());
        Some(async move {
            let outcome =
                surviving_bugs("the delivery", send(&channel, &mut client, &notices, alerts.now_millis()))
                    .await;
            alerts.metrics.count_delivery(&channel.name, outcome.is_ok());
            let State { channels, book, .. } = &mut *alerts.state();
            if outcome.is_ok() && !is_reminder {
                book.remove_notices(notices.iter().map(|notice| notice.id).collect());
            }
            let Some(status) = channels.get_mut(&channel.name) else { return };
            (status.is_sending, status.client) = (false, client);
            match outcome {
                _ if status.channel != channel => {}
                Ok(()) => {
                    (status.failures, status.error, status.delivered_millis) =
                        (0, None, Some(alerts.now_millis()));
                    status.reminded = if is_reminder { Some(now) } else { status.reminded };
                    status.not_before =
                        now + if chat::KINDS.contains(&&*channel.kind) { CHAT_PAUSE } else { Duration::ZERO };
                }
                Err(error) => {
                    if status.failures == 0 {
                        tracing::warn!(
                            channel = channel.name,
                            "alerts cannot be delivered: {}",
                            error.message()
                        );
                    }
                    (status.failures, status.error) = (status.failures + 1, Some(error.message().into()));
                    status.not_before = Instant::now()
                        + back_off(status.failures, Duration::from_millis(500), Duration::from_secs(60));
                }
            }
        })
    }

    /// Sends a message at once, and fails if the channel does not take it.
    pub async fn test_channel(&self, name: &str) -> Result<()> {
        let (channel, now_millis) =
            (find("channel", &self.state().channels, name)?.channel.clone(), self.now_millis());
        let id = self.state().book.next_id();
        let alert = Alert {
            id,
            rule: "test".into(),
            state: AlertState::Firing,
            severity: "info".into(),
            message: format!("this is a test of the alert channel {name}"),
            since_millis: now_millis,
            fired_millis: Some(now_millis),
            ..Alert::default()
        };
        let sent = send(
            &channel,
            &mut WebClient::default(),
            &[Notice { id, channel: name.into(), alert }],
            now_millis,
        )
        .await;
        sent.map_err(|error| error.within(format!("alert channel {name}")))
    }
}

async fn send(channel: &Channel, client: &mut WebClient, notices: &[Notice], now_millis: i64) -> Result<()> {
    let (address, alerts) = (channel.address()?, Vec::from_iter(notices.iter().map(|notice| &notice.alert)));
    let sent = match (channel.kind.as_str(), &address.secret) {
        ("webhook", Some(secret)) => {
            client.post_signed(address.url.as_str(), secret, notices[0].id, plain(&notices[0])).await
        }
        ("webhook", None) => client.post(address.url.as_str(), plain(&notices[0])).await.map(drop),
        ("alertmanager", _) => {
            let mut url = address.url.clone();
            url.set_path(&format!(
                "{}/api/v2/alerts",
                url.path().trim_end_matches('/').trim_end_matches("/api/v2/alerts")
            ));
            let body = Value::from_iter(alerts.iter().map(|alert| for_alertmanager(alert, now_millis)));
            client.post(url.as_str(), body.to_string()).await.map(drop)
        }
        ("email", _) => mail::send(channel, &address, &alerts).await,
        (kind, _) => chat::send(kind, client, &address, &alerts, now_millis).await,
    };
    let masked =
        |cause: String| address.hidden.iter().fold(cause, |cause, secret| cause.replace(secret, "****"));
    sent.map_err(|cause| Error::new(ErrorKind::Storage, masked(cause)))
}

fn plain(Notice { id, alert, .. }: &Notice) -> String {
    let body = json!({
        "id": id,
        "alert_id": alert.id,
        "rule": alert.rule,
        "state": alert.state,
        "severity": alert.severity,
        "owner": alert.owner,
        "labels": alert.labels,
        "value": alert.value,
        "message": alert.message,
        "fired": alert.fired_millis.map(time_text),
        "resolved": alert.resolved_millis.map(time_text),
    });
    body.to_string()
}

fn for_alertmanager(alert: &Alert, now_millis: i64) -> Value {
    let own = [
        ("alertname", Some(&alert.rule)),
        ("severity", Some(&alert.severity)),
        ("owner", alert.owner.as_ref()),
    ];
    let mut labels = serde_json::Map::from_iter(
        own.into_iter().filter_map(|(name, value)| Some((name.into(), json!(value?)))),
    );
    for (name, value) in &alert.labels {
        // It refuses a whole request for one name that is not a plain word, and two must not become one.
        let mut name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        while labels.contains_key(&name) || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            name.insert_str(0, "label_");
        }
        labels.insert(name, json!(value));
    }
    let starts = alert.fired_millis.unwrap_or(alert.since_millis);
    let ends = alert.resolved_millis.unwrap_or(now_millis + 4 * REMINDER.as_millis() as i64);
    json!({
        "labels": labels,
        "annotations": {"summary": alert.message},
        "startsAt": time_text(starts),
        "endsAt": time_text(ends.max(starts)),
    })
}
