//! Gives a table's writer the messages that it can take, and sets the others aside. A message goes whole or not at all.

use std::ops::Range;
use std::sync::Arc;

use tarn_table::{Error, ErrorKind, Overwrite, Result, RowKind, Runtime, Table, TableWriter};

use super::as_json::{to_debezium, to_json};
use super::mapping::Mapping;
use super::quarantine::Bad;
use super::{Filler, OnTruncate};
use crate::decode::message::{Decoder, Layout, Message, Origin, Payload};
use crate::decode::registry::Schemas;
use crate::decode::rows::{Batch, Batcher, Counts, Target};
use crate::load::blocking;
use crate::{Format, ReadOptions};

/// Fewer are not worth a thread.
const MIN_SHARE: usize = 2048;

pub(crate) struct Applier {
    pub(crate) table: Table,
    pub(super) mapping: Arc<Mapping>,
    layout: Arc<Layout>,
    options: ReadOptions,
    pub(super) on_truncate: OnTruncate,
    threads: usize,
    filler_bytes: usize,
    /// They remember what a stream has declared.
    decoders: Vec<Decoder>,
    writer: Option<TableWriter>,
    /// The writer's rows replace the table's.
    pub(super) replaces: bool,
    pub(super) filler: Filler,
    pub(crate) bad: Vec<Bad>,
    pub(crate) counts: Counts,
}

enum Step {
    Rows(Option<Batch>, Counts),
    Bad(usize, Error),
    Truncate(usize),
}

impl Applier {
    pub(crate) fn direct(
        table: Table,
        ignore_unknown_columns: bool,
        options: ReadOptions,
        runtime: &Runtime,
    ) -> Self {
        let mapping = Mapping::direct(&table, ignore_unknown_columns);
        Self::new(table, mapping, Arc::default(), options, runtime)
    }

    pub(super) fn new(
        table: Table,
        mapping: Mapping,
        layout: Arc<Layout>,
        options: ReadOptions,
        runtime: &Runtime,
    ) -> Self {
        let filler_bytes = runtime.memory_limit() / 16;
        Self {
            filler: Filler::new(&table, filler_bytes),
            table,
            mapping: Arc::new(mapping),
            layout,
            options,
            on_truncate: OnTruncate::Stop,
            threads: runtime.threads(),
            filler_bytes,
            decoders: Vec::new(),
            writer: None,
            replaces: false,
            bad: Vec::new(),
            counts: Counts::default(),
        }
    }

    pub(super) fn has_writer(&self) -> bool {
        self.writer.is_some()
    }

    /// With all rows since the last call.
    pub(crate) fn take_writer(&mut self) -> Result<TableWriter> {
        (self.filler, self.replaces) = (Filler::new(&self.table, self.filler_bytes), false);
        self.writer.take().map_or_else(|| self.table.writer(), Ok)
    }

    pub(crate) async fn abort(&mut self) {
        if let Ok(writer) = self.take_writer() {
            writer.abort().await;
        }
    }

    /// The next commit replaces all the table's rows with those that follow.
    pub(super) async fn replace_rows(&mut self) -> Result<()> {
        self.abort().await;
        self.filler.distrust_table();
        self.writer = Some(self.table.overwriter(Overwrite::All, false).await?);
        self.replaces = true;
        Ok(())
    }

    /// The messages share a payload's conventions.
    pub(crate) async fn apply(&mut self, messages: Vec<Message>, schemas: &Arc<Schemas>) -> Result<()> {
        let Some(first) = messages.first() else { return Ok(()) };
        let payload = first.origin.payload.unwrap_or(self.layout.value.payload);
        // GoldenGate's updates are checked against its inserts.
        let most = if payload == Payload::Changes(Format::GoldenGate) { 1 } else { self.threads };
        let shares = (messages.len() / MIN_SHARE).clamp(1, most);
        let mut decoders = std::mem::take(&mut self.decoders);
        decoders
            .resize_with(decoders.len().max(shares), || Decoder::new(self.layout.clone(), Arc::default()));
        decoders.iter_mut().for_each(|decoder| decoder.use_schemas(schemas.clone()));
        let (mapping, options) = (self.mapping.clone(), self.options.clone());
        let (messages, steps, decoders) = blocking(move || {
            let work = Decoding { messages: &messages, target: &mapping.target, options: &options, payload };
            let share = |number| messages.len() * number / shares..messages.len() * (number + 1) / shares;
            let steps = std::thread::scope(|scope| {
                let (own, others) =
                    decoders[..shares].split_first_mut().expect("there is at least one share");
                let threads = (1..).zip(others).map(|(number, decoder)| (share(number), decoder));
                let threads = Vec::from_iter(
                    threads.map(|(share, decoder)| scope.spawn(|| work.steps(share, decoder))),
                );
                let mut steps = work.steps(share(0), own);
                for thread in threads {
                    steps.extend(
                        thread.join().map_err(|_| Error::new(ErrorKind::Internal, "decoding failed"))?,
                    );
                }
                Ok::<_, Error>(steps)
            })?;
            Ok((messages, steps, decoders))
        })
        .await?;
        self.decoders = decoders;
        for step in steps {
            match step {
                Step::Bad(index, error) => self.bad.push(Bad::new(&messages[index], error)),
                Step::Truncate(index) => self.truncate(&messages[index].position()).await?,
                Step::Rows(batch, counts) => {
                    self.counts.add(counts);
                    let Some(batch) = batch else { continue };
                    let may_have_gaps =
                        matches!(payload, Payload::Changes(Format::Debezium) | Payload::RegisteredDebezium);
                    self.write(batch, may_have_gaps, &|rows| Ok(messages[rows.places[0] as usize].clone()))
                        .await?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn truncate(&mut self, position: &str) -> Result<()> {
        self.counts.skipped += 1;
        match self.on_truncate {
            OnTruncate::Apply => self.replace_rows().await,
            OnTruncate::Ignore => Ok(()),
            OnTruncate::Stop => Err(Error::unsupported(format!(
                "{position}: the source table was truncated, and {} may hold rows from elsewhere",
                self.table.name()
            ))
            .with_help(
                "give the job 'on-truncate' = 'apply' to empty the table, or 'ignore' to keep its rows",
            )),
        }
    }

    /// Rows of a columnar file, or changes of a table. One that is bad is kept as JSON.
    pub(crate) async fn apply_rows(&mut self, batch: Batch, origin: &Arc<Origin>) -> Result<()> {
        self.counts.add(changes_in(&batch));
        let as_message = |row: &Batch| {
            let value = if row.kinds.is_some() { to_debezium(row)? } else { to_json(&row.rows)? };
            Ok(Message {
                origin: origin.clone(),
                offset: (row.places[0] as i64, 0),
                value: Some(value),
                ..Message::default()
            })
        };
        self.write(batch, false, &as_message).await
    }

    /// Halves a batch that is refused, until the messages at fault stand alone.
    async fn write(
        &mut self,
        batch: Batch,
        may_have_gaps: bool,
        message_of: &(dyn Fn(&Batch) -> Result<Message> + Sync),
    ) -> Result<()> {
        let mut parts = vec![batch];
        while let Some(part) = parts.pop() {
            let (error, lacks_value) = match self.try_write(&part, may_have_gaps).await {
                Ok(Ok(())) => continue,
                Ok(Err(error)) => (error, true),
                Err(error) if error.kind() == ErrorKind::Invalid => (error, false),
                Err(error) => return Err(error),
            };
            let (places, middle) = (&part.places, part.places[part.places.len() / 2]);
            let cuts = [
                places.partition_point(|place| *place < middle),
                places.partition_point(|place| *place <= middle),
            ];
            if let Some(cut) = cuts.into_iter().find(|cut| (1..places.len()).contains(cut)) {
                parts.extend([part.slice(cut..places.len()), part.slice(0..cut)]);
                continue;
            }
            self.uncount(&part);
            let message = message_of(&part)?;
            // The copy lacks the row because a later change removed it.
            let is_known_absent = lacks_value && !self.filler.has_overflowed && !self.mapping.filters();
            if is_known_absent && message.origin.may_be_superseded {
                self.counts.skipped += 1;
            } else {
                self.bad.push(Bad::new(&message, error));
            }
        }
        Ok(())
    }

    fn uncount(&mut self, refused: &Batch) {
        let Counts { inserts, updates, deletes, .. } = changes_in(refused);
        self.counts.inserts -= inserts;
        self.counts.updates -= updates;
        self.counts.deletes -= deletes;
    }

    async fn try_write(&mut self, batch: &Batch, may_have_gaps: bool) -> Result<Result<()>> {
        let mut batch = self.mapping.map(batch).await?;
        if batch.places.is_empty() {
            return Ok(Ok(()));
        } else if batch.rows.num_columns() == 0 {
            return Err(Error::invalid(format!("none of its columns is in {}", self.table.name())));
        } else if let Err(unknown) = self.filler.fill(&mut batch).await? {
            return Ok(Err(unknown));
        }
        let writer = match &mut self.writer {
            Some(writer) => writer,
            empty => empty.insert(self.table.writer()?),
        };
        match batch.kinds.clone() {
            Some(kinds) => writer.write_changes(batch.rows.clone(), kinds).await?,
            None => writer.write(batch.rows.clone()).await?,
        }
        if may_have_gaps {
            self.filler.remember(batch);
        }
        Ok(Ok(()))
    }
}

/// An update that changes its key is one change, though it has a delete.
fn changes_in(batch: &Batch) -> Counts {
    let rows = || 0..batch.places.len();
    let count = |kind| rows().filter(|row| batch.kind(*row) == kind).count() as u64;
    let is_alone = |row: usize| batch.places.get(row + 1) != Some(&batch.places[row]);
    let deletes = rows().filter(|row| batch.kind(*row) == RowKind::Delete && is_alone(*row)).count() as u64;
    Counts {
        inserts: count(RowKind::Insert),
        updates: count(RowKind::UpdateAfter),
        deletes,
        ..Counts::default()
    }
}

struct Decoding<'a> {
    messages: &'a [Message],
    target: &'a Target,
    options: &'a ReadOptions,
    payload: Payload,
}

impl Decoding<'_> {
    fn steps(&self, mut left: Range<usize>, decoder: &mut Decoder) -> Vec<Step> {
        let mut steps = Vec::new();
        while !left.is_empty() {
            let step = self.attempt(left.clone(), decoder, if steps.is_empty() { left.len() } else { 0 });
            let (Step::Bad(index, _) | Step::Truncate(index)) = step else {
                steps.push(step);
                break;
            };
            // Builders cannot take back half a row, so the messages before it are decoded again.
            if index > left.start {
                steps.extend(self.steps(left.start..index, decoder));
            }
            steps.push(step);
            left.start = index + 1;
        }
        steps
    }

    fn attempt(&self, range: Range<usize>, decoder: &mut Decoder, room: usize) -> Step {
        let mut counts = Counts::default();
        let mut batcher =
            Batcher::new(self.target, self.payload.conventions(), self.options, &mut counts, room);
        for index in range.clone() {
            let mut truncates = false;
            let decoded = decoder.decode(index as u64, &self.messages[index], &mut |event| {
                truncates = event.truncates() && event.is_selected(self.options);
                batcher.add(event)
            });
            match decoded {
                _ if truncates => return Step::Truncate(index),
                Err(error) => return Step::Bad(index, error),
                Ok(()) => {}
            }
        }
        match batcher.finish() {
            Ok(batch) => Step::Rows(batch, counts),
            Err(error) if range.len() == 1 => Step::Bad(range.start, error),
            // Only decoding them apart tells which it is.
            Err(error) => {
                let mut alone = range.clone().map(|index| self.attempt(index..index + 1, decoder, 1));
                alone.find(|step| matches!(step, Step::Bad(..))).unwrap_or(Step::Bad(range.start, error))
            }
        }
    }
}
