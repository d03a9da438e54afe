//! Reads Kafka topics. Each partition is a lane, whose offset is stored with the rows.

mod client;
mod newest;
mod retention;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::BytesMut;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers, Message as _};
use serde::{Deserialize, Serialize};
use tarn_table::{Error, ErrorKind, Result};
use tokio::task::JoinHandle;

pub(crate) use settings::Kafka;

use crate::Phase;
use crate::decode::file_messages::{CHUNK_BYTES, CHUNK_RECORDS};
use crate::decode::message::{Message, Origin};
use crate::load::blocking;
use crate::stream::{Lag, Lanes, Pipeline};
use client::{Client, Offsets, Partition, list, offsets_in};
use settings::{Begin, Topics};

const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// A live job that is this many messages behind is catching up.
const FAR_BEHIND: i64 = 50_000;
/// Messages are gathered for this long, since each batch has a cost of its own.
const LINGER: Duration = Duration::from_millis(10);

#[derive(Default, Serialize, Deserialize)]
struct Details {
    /// A partition that is found from now on is new, and is read from its beginning.
    has_begun: bool,
    /// Where a bounded job ends.
    ends: BTreeMap<String, i64>,
}

fn lane((topic, partition): &Partition) -> String {
    format!("{topic}/{partition}")
}

fn origin(partition: &Partition) -> Arc<Origin> {
    let (topic, number) = partition;
    let metadata = [("topic".into(), topic.clone()), ("partition".into(), number.to_string())].into();
    let shown = format!("topic {topic}, partition {number}, offset");
    Arc::new(Origin { lane: lane(partition), shown, metadata, ..Origin::default() })
}

fn next_offset(lanes: &Lanes, lane: &str) -> Option<i64> {
    lanes.get(lane).copied().map(offset_after)
}

fn offset_after((offset, rows): (i64, i64)) -> i64 {
    offset + i64::from(rows > 0)
}

struct Reader<'a, 'p> {
    kafka: &'a Kafka,
    pipeline: &'a mut Pipeline<'p>,
    client: Arc<Client>,
    details: Details,
    origins: BTreeMap<Partition, Arc<Origin>>,
    /// What the group was last told.
    told: Lanes,
    is_live: bool,
}

impl Kafka {
    pub(super) fn position(lanes: &Lanes) -> Option<String> {
        let spell = |lane: &String| {
            let (topic, partition) = lane.rsplit_once('/')?;
            Some(format!("topic:{topic},partition:{partition},offset:{}", next_offset(lanes, lane)?))
        };
        Some(Vec::from_iter(lanes.keys().filter_map(spell)).join(";")).filter(|text| !text.is_empty())
    }

    pub(super) async fn run(&self, pipeline: &mut Pipeline<'_>) -> Result<()> {
        for lanes in pipeline.take_behind().values() {
            pipeline.rewind(lanes);
        }
        pipeline.commit().await?;
        let (client, details) =
            (Arc::new(Client::new(self, &pipeline.feed.name)?), pipeline.details(None)?.unwrap_or_default());
        let (origins, told) = Default::default();
        let mut reader =
            Reader { kafka: self, pipeline, client: client.clone(), details, origins, told, is_live: false };
        let outcome = reader.read().await;
        reader.tell_group();
        outcome.map_err(|error| client.explain(error))
    }
}

impl Reader<'_, '_> {
    async fn ask<T: Send + 'static>(
        &mut self,
        question: impl FnOnce(&Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let client = self.client.clone();
        self.pipeline.unless_stopped(blocking(move || question(&client))).await
    }

    async fn read(&mut self) -> Result<()> {
        let partitions = self.ask(Client::partitions).await?;
        // A bounded job cannot tell where it ends before its topic is there.
        let must_wait = self.kafka.is_bounded && partitions.is_empty();
        if !self.details.has_begun && !must_wait {
            self.begin(&partitions).await?;
        }
        if let Topics::Listed(topics) = &self.kafka.topics {
            for topic in topics.iter().filter(|topic| partitions.iter().all(|found| found.0 != **topic)) {
                let missing = Error::new(ErrorKind::NotFound, format!("topic {topic} does not exist"));
                if partitions.is_empty() {
                    return Err(missing.with_help("check 'topic'; the job starts once it is there"));
                }
                self.pipeline.monitor.log("warning", missing);
            }
        }
        if self.kafka.is_bounded == self.details.ends.is_empty() {
            // The source was altered since the job began.
            let asked = partitions.clone();
            let ends = self.ask(move |client| client.offsets(&asked, Offset::End)).await?;
            self.set_ends(&ends);
        }
        self.assign(partitions).await?;
        let (mut discovered, mut discovery) = (Instant::now(), None::<JoinHandle<Result<Vec<Partition>>>>);
        let (mut reported, client) = (Instant::now(), self.client.clone());
        self.report()?;
        loop {
            let is_drained = self.push_queued().await?;
            if reported.elapsed() >= REPORT_INTERVAL || self.kafka.is_bounded && is_drained {
                self.report()?;
                reported = Instant::now();
            }
            if self.kafka.is_bounded
                && self
                    .details
                    .ends
                    .iter()
                    .all(|(lane, end)| next_offset(self.pipeline.lanes(), lane) >= Some(*end))
            {
                self.pipeline.commit().await?;
                return self.report();
            }
            if self.pipeline.checkpoint().await? {
                self.tell_group();
            }
            if let Err(lapsed) = self.kafka.check_login() {
                return self.pipeline.commit().await.and(Err(lapsed));
            }
            if let Some(found) = discovery.take_if(|task| task.is_finished()) {
                self.assign(found.await.map_err(|cause| Error::new(ErrorKind::Internal, cause))??).await?;
                discovered = Instant::now();
            } else if discovery.is_none()
                && self.discovers()
                && discovered.elapsed() >= self.kafka.discovery_interval
            {
                let client = client.clone();
                discovery = Some(tokio::task::spawn_blocking(move || client.partitions()));
            }
            if is_drained
                && self.pipeline.wait(2 * REPORT_INTERVAL, client.has_messages.notified()).await.is_some()
            {
                self.pipeline.wait(LINGER, std::future::pending::<()>()).await;
            }
        }
    }

    fn discovers(&self) -> bool {
        !self.kafka.is_bounded && !self.kafka.discovery_interval.is_zero()
    }

    /// Stores where the job starts, so that a crash cannot move it.
    async fn begin(&mut self, partitions: &[Partition]) -> Result<()> {
        let asked = partitions.to_vec();
        let find = move |client: &Client| {
            Ok((
                client.starts(&asked)?,
                client.offsets(&asked, Offset::Beginning)?,
                client.offsets(&asked, Offset::End)?,
            ))
        };
        let (starts, firsts, ends) = self.ask(find).await?;
        let keeps_others = matches!(self.kafka.begin, Begin::Offsets(_));
        for partition in partitions {
            let is_kept = keeps_others && !starts.contains_key(partition);
            let before =
                is_kept.then(|| self.pipeline.keep_lane(&lane(partition))).flatten().map(offset_after);
            let start = starts.get(partition).copied().or(before).unwrap_or(firsts[partition]);
            self.check_range(partition, start, &firsts, &ends)?;
            self.pipeline.reach(&lane(partition), (start, 0));
        }
        if let Some(dump) = &self.kafka.dump {
            super::watch::load_dump(dump, self.pipeline).await?;
        }
        self.details.has_begun = true;
        self.set_ends(&ends);
        self.pipeline.commit().await
    }

    fn set_ends(&mut self, ends: &Offsets) {
        let ends = ends.iter().filter(|_| self.kafka.is_bounded);
        self.details.ends = ends.map(|(partition, end)| (lane(partition), *end)).collect();
        self.pipeline.set_details(None, &self.details);
    }

    /// The first offset that the job does not take.
    fn end(&self, lane: &str) -> i64 {
        if self.kafka.is_bounded { self.details.ends.get(lane).copied().unwrap_or(0) } else { i64::MAX }
    }

    fn reach(&mut self, lane: &str, next: i64) {
        self.pipeline.reach(lane, (next.min(self.end(lane)), 0));
    }

    fn check_range(&self, partition: &Partition, next: i64, firsts: &Offsets, ends: &Offsets) -> Result<()> {
        let ((topic, number), first, end) = (partition, firsts[partition], ends[partition]);
        let cause = if next < first {
            format!("offsets {next} to {} were deleted before the job read them", first - 1)
        } else if next > end {
            format!(
                "the job is at offset {next}, but the partition ends at {end}, so it was cut back or made again"
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("topic {topic}, partition {number}: {cause}")).with_help(format!(
            "to go on, run RESET JOB {} TO POSITION 'topic:{topic},partition:{number},offset:{first}'",
            self.pipeline.feed.name
        )))
    }

    /// Starts to read those that are not yet being read.
    async fn assign(&mut self, mut partitions: Vec<Partition>) -> Result<()> {
        partitions.retain(|partition| !self.origins.contains_key(partition));
        if partitions.is_empty() {
            return Ok(());
        }
        let (firsts, ends) = self.check_ranges(partitions.clone()).await?;
        let mut starts = Vec::new();
        for partition in &partitions {
            let lane = lane(partition);
            let next = next_offset(self.pipeline.lanes(), &lane).unwrap_or(firsts[partition]);
            self.pipeline.reach(&lane, (next, 0));
            starts.push((partition, Offset::Offset(next)));
            self.origins.insert(partition.clone(), origin(partition));
        }
        self.client.consumer().context().heard().ends.extend(ends);
        self.client
            .consumer()
            .incremental_assign(&list(starts))
            .map_err(|cause| self.client.failure(cause))?;
        let topics = |partitions: &mut dyn Iterator<Item = &Partition>| {
            Vec::from_iter(BTreeSet::from_iter(partitions.map(|found| found.0.clone())))
        };
        let monitor = &self.pipeline.monitor;
        monitor.log(
            "info",
            format!(
                "Reading {} partitions of {}",
                partitions.len(),
                topics(&mut partitions.iter()).join(", ")
            ),
        );
        monitor.readings().topics = topics(&mut self.origins.keys());
        Ok(())
    }

    /// Returns the partitions' beginnings and ends.
    async fn check_ranges(&mut self, partitions: Vec<Partition>) -> Result<(Offsets, Offsets)> {
        let find = move |client: &Client| {
            Ok((client.offsets(&partitions, Offset::Beginning)?, client.offsets(&partitions, Offset::End)?))
        };
        let (firsts, ends) = self.ask(find).await?;
        for partition in firsts.keys() {
            if let Some(next) = next_offset(self.pipeline.lanes(), &lane(partition)) {
                self.check_range(partition, next, &firsts, &ends)?;
            }
        }
        Ok((firsts, ends))
    }

    /// Pushes a batch of what has been fetched. True if that was all.
    async fn push_queued(&mut self) -> Result<bool> {
        let (mut messages, failure) = self.take_queued();
        let is_drained = messages.len() < CHUNK_RECORDS
            && messages.iter().map(Message::bytes).sum::<usize>() < CHUNK_BYTES;
        let runs = messages.chunk_by(|a, b| Arc::ptr_eq(&a.origin, &b.origin)).filter_map(<[_]>::last);
        let reached = Vec::from_iter(runs.map(|last| (last.origin.clone(), last.offset.0 + 1)));
        messages.retain(|message| message.offset.0 < self.end(&message.origin.lane));
        if !messages.is_empty() {
            self.pipeline.push(messages).await?;
        }
        reached.into_iter().for_each(|(origin, next)| self.reach(&origin.lane, next));
        let Some(failure) = failure else { return Ok(is_drained) };
        self.pipeline.commit().await?;
        if failure.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset) {
            self.check_ranges(self.origins.keys().cloned().collect()).await?;
        }
        Err(self.client.failure(failure))
    }

    fn take_queued(&self) -> (Vec<Message>, Option<KafkaError>) {
        let wants_headers = self.pipeline.feed.source.metadata.values().any(|key| key == "headers");
        let (mut messages, mut bytes, mut misses) = (Vec::<Message>::new(), 0, 0);
        let (mut buffer, mut current) = (BytesMut::new(), None::<(&Partition, &Arc<Origin>)>);
        let mut copy = |part: &[u8]| {
            if buffer.capacity() < part.len() {
                buffer = BytesMut::with_capacity(part.len().max(1 << 16));
            }
            buffer.extend_from_slice(part);
            buffer.split().freeze()
        };
        // Serving an event of its own looks like an empty queue.
        while misses < 3 && messages.len() < CHUNK_RECORDS && bytes < CHUNK_BYTES {
            let found = match self.client.consumer().poll(Duration::ZERO) {
                Some(Ok(found)) => found,
                // The client connects again by itself.
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::BrokerTransportFailure)))
                | None => {
                    misses += 1;
                    continue;
                }
                Some(Err(failure)) => return (messages, Some(failure)),
            };
            misses = 0;
            current = current
                .filter(|((topic, number), _)| *number == found.partition() && topic == found.topic())
                .or_else(|| self.origins.get_key_value(&(found.topic().into(), found.partition())));
            let Some((_, origin)) = current else { continue };
            let message = Message {
                origin: origin.clone(),
                offset: (found.offset(), 0),
                key: found.key().map(&mut copy),
                value: found.payload().map(&mut copy),
                millis: found.timestamp().to_millis(),
                headers: wants_headers.then(|| headers(&found)),
                fault: None,
            };
            bytes += message.bytes();
            messages.push(message);
        }
        (messages, None)
    }

    /// All that was polled must have been pushed.
    fn report(&mut self) -> Result<()> {
        // Transactions' markers take offsets too.
        let positions = self.client.consumer().position().map_err(|cause| self.client.failure(cause))?;
        offsets_in(&positions).iter().for_each(|(partition, next)| self.reach(&lane(partition), *next));
        let heard = self.client.consumer().context().heard();
        let behind = |lanes: &Lanes| {
            let left = |(partition, end): (&Partition, &i64)| {
                Some((self.end(&lane(partition)).min(*end) - next_offset(lanes, &lane(partition))?).max(0))
            };
            heard.ends.iter().filter_map(left).sum::<i64>()
        };
        let (unread, unstored) = (behind(self.pipeline.lanes()), behind(self.pipeline.stored()));
        self.is_live = unread <= if self.is_live { FAR_BEHIND } else { 0 };
        let phase = if self.is_live { Phase::Live } else { Phase::CatchingUp };
        self.pipeline.monitor.report(phase, Some(Lag::Records(unstored)));
        Ok(())
    }

    /// Only lag monitors read these offsets, so a failure is no reason to stop.
    fn tell_group(&mut self) {
        let stored = self.pipeline.stored();
        let offset = |partition| Some((partition, Offset::Offset(next_offset(stored, &lane(partition))?)));
        if *stored != self.told
            && self
                .client
                .consumer()
                .commit(&list(self.origins.keys().filter_map(offset)), CommitMode::Async)
                .is_ok()
        {
            self.told = stored.clone();
        }
    }
}

fn headers(message: &BorrowedMessage<'_>) -> String {
    // rdkafka panics on a name that is not UTF-8.
    let read = std::panic::AssertUnwindSafe(|| {
        let all = message.headers().into_iter().flat_map(Headers::iter);
        all.map(|header| {
            (header.key.to_owned(), header.value.map(|value| BASE64_STANDARD.encode(value)).into())
        })
        .collect()
    });
    serde_json::Value::Object(std::panic::catch_unwind(read).unwrap_or_default()).to_string()
}
