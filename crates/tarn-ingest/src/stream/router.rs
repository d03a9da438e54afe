//! Sorts a whole database's messages by table, and learns each table's columns from them where no catalog tells.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tarn_table::{Error, Field, Result, same_name};

use super::Pipeline;
use super::mirror::Evidence;
use super::quarantine::Bad;
use super::sink::take_new;
use crate::decode::message::{Decoder, Message};
use crate::decode::registry::Schemas;
use crate::decode::rows::Survey;
use crate::load::blocking;
use crate::source::{TableFilter, lake_name};

/// A table's messages that declare the same columns.
#[derive(Default)]
struct Run {
    messages: Vec<Message>,
    declaration: String,
    /// The partition and the source table. Only within these does a schema follow the one before.
    stream: String,
    sources: BTreeSet<String>,
    survey: Survey,
    key: Vec<String>,
}

#[derive(Default)]
struct Sorted {
    tables: BTreeMap<String, Vec<Run>>,
    /// With the cause, if it is bad.
    others: Vec<(Message, Option<Error>)>,
}

/// What one stream has declared.
#[derive(Default, PartialEq, Clone, Serialize, Deserialize)]
struct History {
    columns: BTreeSet<String>,
    /// Those that it once had, with their ids in the lake.
    dropped: BTreeMap<String, i32>,
}

fn sort(messages: Vec<Message>, mut decoder: Decoder, filter: &TableFilter) -> Sorted {
    let (mut sorted, options) = (Sorted::default(), Default::default());
    let mut names = BTreeMap::<String, Option<String>>::new();
    for message in messages {
        let mut found = message.origin.table.clone();
        let mut survey = |event: &crate::decode::Event<'_>| {
            let Some(source) = event.source() else { return Ok(()) };
            let topic = message.origin.metadata.get("topic").map_or("", String::as_str);
            let source = if source.is_empty() { topic } else { source };
            let name =
                || filter.admits(source).then(|| lake_name(source.rsplit('.').next().unwrap_or_default()));
            let Some(table) = names.entry(source.into()).or_insert_with(name) else { return Ok(()) };
            let runs = sorted.tables.entry(table.clone()).or_default();
            if runs.last().is_none_or(|run| run.declaration != event.declaration()) {
                let stream = format!("{} {source}", message.origin.lane);
                runs.push(Run { declaration: event.declaration().into(), stream, ..Run::default() });
            }
            found = Some(table.clone());
            let run = runs.last_mut().expect("it has at least one");
            if !run.sources.contains(source) {
                run.sources.insert(source.into());
            }
            run.survey.observe(event, &options)
        };
        let outcome =
            if message.origin.table.is_some() { Ok(()) } else { decoder.decode(0, &message, &mut survey) };
        let Some(table) = found else {
            sorted.others.push((message, outcome.err()));
            continue;
        };
        let runs = sorted.tables.entry(table).or_default();
        runs.resize_with(runs.len().max(1), Run::default);
        let run = runs.last_mut().expect("it has at least one");
        if run.messages.is_empty() {
            run.key = decoder.key_columns(&message);
        }
        run.messages.push(message);
    }
    sorted
}

impl Pipeline<'_> {
    /// Returns how many of the messages are new.
    pub(super) async fn route(&mut self, messages: Vec<Message>, schemas: &Arc<Schemas>) -> Result<usize> {
        let (decoder, filter) =
            (Decoder::new(self.settings.layout.clone(), schemas.clone()), self.settings.tables.clone());
        let Sorted { tables, mut others } = blocking(move || Ok(sort(messages, decoder, &filter))).await?;
        let replay =
            self.mirror.as_ref().filter(|mirror| mirror.is_replaying).map(|_| self.feed.requests.replays);
        let mut count = 0;
        for (name, runs) in tables {
            let name = self.sinks.keys().find(|known| same_name(known, &name)).cloned().unwrap_or(name);
            // A crash may have come between the table's commit and the job's.
            if self.sinks.get(&name).is_some_and(|sink| Some(sink.state.job_replays) == replay) {
                continue;
            }
            for mut run in runs {
                if !self.is_paused(&name)
                    && let Err(error) = self.prepare_for(&name, &mut run).await
                {
                    self.pause(&name, error).await?;
                }
                if self.is_paused(&name) {
                    let kept = run.messages.into_iter().filter(|_| replay.is_some());
                    others.extend(
                        kept.map(|message| (message, Some(Error::invalid(format!("{name} is paused"))))),
                    );
                } else if let Some(sink) = self.sinks.get_mut(&name) {
                    sink.note_sources(run.sources);
                    count += sink.apply(run.messages, schemas).await?;
                }
            }
            if let Some((sink, replay)) = self.sinks.get_mut(&name).zip(replay) {
                sink.state.job_replays = replay;
            }
        }
        let mirror = self.mirror.as_mut().expect("only a whole database is routed");
        for (message, cause) in others {
            let mut new = vec![message];
            take_new(&mut mirror.floor.state.lanes, &mut new);
            match (new.first(), cause) {
                (Some(message), Some(cause)) => mirror.bad.push(Bad::new(message, cause)),
                _ => mirror.floor.state.totals.skipped += new.len() as u64,
            }
            count += new.len();
        }
        Ok(count)
    }

    /// Makes or alters the table.
    async fn prepare_for(&mut self, table: &str, run: &mut Run) -> Result<()> {
        if let Some(sink) = self.sinks.get(table) {
            take_new(&mut sink.state.lanes.clone(), &mut run.messages);
        }
        let evidence = |is_declared| if is_declared { Evidence::Message } else { Evidence::Values };
        let columns = Vec::from_iter(
            run.survey.typed_fields().into_iter().map(|(field, is_declared)| (field, evidence(is_declared))),
        );
        if !columns.is_empty() && !run.messages.is_empty() {
            let key = if run.survey.primary_key.is_empty() { &run.key } else { &run.survey.primary_key };
            let fields = Vec::from_iter(columns.iter().map(|(field, _)| field.clone()));
            let is_keyed = key.iter().all(|name| fields.iter().any(|field| same_name(&field.name, name)));
            self.adopt(table, &fields, if is_keyed { key } else { &[] }).await?;
            if run.survey.updates_or_deletes
                && self.sinks[table].applier.table.schema().primary_keys.is_empty()
            {
                return Err(Error::invalid(
                    "the source updates or deletes rows, but the table has no primary key",
                )
                .with_help("make the table again with one, or give the job's tables 'primary-key'"));
            }
            let history = (!run.declaration.is_empty())
                .then(|| self.follow_history(table, &run.stream, &fields))
                .transpose()?;
            self.reshape(table, Vec::new(), &columns).await?;
            history.into_iter().for_each(|history| self.set_details(Some(table), &history));
        }
        Ok(())
    }

    /// Schemas give names and no identities, so some changes cannot be told apart. Returns each stream's history.
    fn follow_history(
        &mut self,
        table: &str,
        stream: &str,
        declared: &[Field],
    ) -> Result<BTreeMap<String, History>> {
        let mut histories: BTreeMap<String, History> = self.details(Some(table))?.unwrap_or_default();
        let lake = &self.sinks[table].applier.table;
        let id = |name: &str| lake.column(name).ok().map(|column| lake.schema().fields[column].id);
        let columns: BTreeSet<String> = declared.iter().map(|field| field.name.clone()).collect();
        let history = histories.entry(stream.into()).or_default();
        let gone = BTreeMap::from_iter(
            history.columns.difference(&columns).filter_map(|name| Some((name.clone(), id(name)?))),
        );
        let own = lake.name();
        if let (Some(old), Some(new)) = (gone.keys().next(), columns.iter().find(|name| id(name).is_none())) {
            return Err(Error::invalid(format!(
                "column {old} is gone and column {new} is new, which may or may not be a rename"
            ))
            .with_help(format!("run ALTER TABLE {own} RENAME COLUMN {old} TO {new}, or else add {new}")));
        }
        if let Some(name) =
            columns.iter().find(|name| id(name).is_some() && history.dropped.get(*name).copied() == id(name))
        {
            return Err(Error::invalid(format!(
                "column {name} was dropped and added again, so its old values no longer hold"
            ))
            .with_help(format!("run ALTER TABLE {own} DROP COLUMN {name}")));
        }
        history.dropped.extend(gone);
        history.columns = columns;
        Ok(histories)
    }
}
