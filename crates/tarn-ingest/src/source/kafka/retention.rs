//! How near a job's oldest unread message is to being deleted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use tarn_table::{Error, ErrorKind, Result};

use super::client::{Client, Offsets, Partition, configuration};
use super::settings::{Begin, Kafka, offsets};
use crate::load::blocking;

/// A topic's `retention.ms`, and whether it has a `retention.bytes`.
type Limits = (Option<i64>, bool);

impl Kafka {
    /// From 0 for a job with nothing to read, to 1 once that message is due for deletion. `position` is as stored.
    pub(crate) async fn retention_used(&self, job: &str, position: &str, now_millis: i64) -> Result<f64> {
        let Some(Begin::Offsets(listed)) = offsets(position) else { return Ok(0.0) };
        let stored =
            listed.into_iter().filter_map(|(topic, number, offset)| Some(((topic?, number), offset)));
        let (stored, client): (Offsets, _) = (stored.collect(), Arc::new(Client::new(self, job)?));
        let admin: AdminClient<DefaultClientContext> =
            configuration(self, job).create().map_err(|cause| client.failure(cause))?;
        let mut topics = BTreeMap::<String, Offsets>::new();
        for (partition, offset) in stored {
            topics.entry(partition.0.clone()).or_default().insert(partition, offset);
        }
        let mut most = 0f64;
        for (topic, stored) in topics {
            let options = AdminOptions::new().request_timeout(Some(Duration::from_secs(5)));
            let described = admin.describe_configs([&ResourceSpecifier::Topic(&topic)], &options).await;
            let described = described.map_err(|cause| client.failure(cause))?.pop().transpose();
            // The client drops a refusal, and gives no settings.
            let config =
                described.map_err(|cause| client.failure(cause))?.filter(|config| !config.entries.is_empty());
            let config = config.ok_or_else(|| {
                Error::new(ErrorKind::Denied, format!("topic {topic} is gone, or its retention is hidden for lack of the DescribeConfigs right"))
            })?;
            let text = |key| config.get(key).and_then(|entry| entry.value.as_deref());
            let limit = |key| text(key)?.parse::<i64>().ok().filter(|limit| *limit > 0);
            if text("cleanup.policy").is_none_or(|policy| policy.contains("delete")) {
                let (limits, client) =
                    ((limit("retention.ms"), limit("retention.bytes").is_some()), client.clone());
                most = most.max(blocking(move || used(&client, &stored, limits, now_millis)).await?);
            }
        }
        Ok(most)
    }
}

fn used(client: &Client, stored: &Offsets, (millis, has_size_limit): Limits, now_millis: i64) -> Result<f64> {
    let partitions: Vec<Partition> = stored.keys().cloned().collect();
    let (starts, ends) =
        (client.offsets(&partitions, Offset::Beginning)?, client.offsets(&partitions, Offset::End)?);
    let mut most = 0f64;
    for (partition, next) in stored {
        let (start, end) = (starts[partition], ends[partition]);
        // Once a partition has begun to lose its oldest messages, what is left is about all that fits.
        if *next < start || has_size_limit && start > 0 {
            most = most.max(((end - next) as f64 / (end - start).max(1) as f64).min(1.0));
        }
    }
    let Some(millis) = millis else { return Ok(most) };
    // Brokers tell offsets by time, so the age is found by halving, and no message is fetched.
    let mut share = 0.0;
    for step in (1..=7).map(|halvings| 0.5f64.powi(halvings)) {
        let time = now_millis - ((share + step) * millis as f64) as i64;
        let firsts = client.offsets(&partitions, Offset::Offset(time.max(0)))?;
        if stored.iter().any(|(partition, next)| next < firsts.get(partition).unwrap_or(&ends[partition])) {
            share += step;
        }
    }
    Ok(most.max(share))
}
