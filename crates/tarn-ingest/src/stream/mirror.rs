//! A job that keeps a table for each of its source's: it makes them, follows their columns, and pauses one alone.

use std::collections::BTreeMap;

use tarn_catalog::TableName;
use tarn_table::{
    Error, ErrorKind, Field, Result, SchemaChange, Table, TableDefinition, TypeKind, same_name,
};

use super::mapping::Mapping;
use super::quarantine::Bad;
use super::sink::Sink;
use super::state::{Floor, Paused, floors, rewind};
use super::{Applier, Lanes, Pipeline, Quarantine};
use crate::decode::rows::widen;

pub(super) struct Mirror {
    pub(super) floor: Floor,
    pub(super) has_news: bool,
    options: BTreeMap<String, String>,
    /// For records that belong to no table.
    pub(super) quarantine: Quarantine,
    pub(super) bad: Vec<Bad>,
    /// How many of those the share of bad records knows.
    counted_bad: usize,
    /// The messages come from that quarantine, and cannot be read again.
    pub(super) is_replaying: bool,
    /// Tables that were rolled back, dropped or paused, and where each would go on from.
    behind: BTreeMap<String, Lanes>,
}

/// How far a column's type can be trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Evidence {
    Values,
    /// A message's own schema, which may be older than the table's.
    Message,
    Catalog,
}

impl Mirror {
    pub(super) fn is_dirty(&self) -> bool {
        self.has_news || !self.bad.is_empty()
    }

    pub(super) fn uncounted_bad(&mut self) -> &[Bad] {
        &self.bad[std::mem::replace(&mut self.counted_bad, self.bad.len())..]
    }

    /// Whether the table lacks changes from before the job's position.
    pub(super) fn lags(&self, table: &str) -> bool {
        self.floor.paused.contains_key(table) || self.behind.contains_key(table)
    }

    pub(super) fn reasons(&self) -> impl Iterator<Item = (String, Option<String>)> {
        let named = |(table, paused): (&String, &Paused)| {
            (format!("{}.{table}", self.floor.database), Some(paused.reason.clone()))
        };
        self.floor.paused.iter().map(named)
    }
}

impl Pipeline<'_> {
    pub(super) async fn open_mirror(
        &mut self,
        database: &str,
        options: &BTreeMap<String, String>,
    ) -> Result<()> {
        let (feed, catalog) = (self.feed, self.catalog);
        match catalog.create_database(database).await {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let database = catalog.find_database(database).await?;
        let stored =
            floors(catalog).read::<Floor>(&feed.id).await?.filter(|floor| floor.database == database);
        let mut floor = stored.unwrap_or(Floor { database: database.clone(), ..Floor::default() });
        let quarantine =
            Quarantine::beside(catalog, &TableName::new(&database, &feed.name)?, Some(&feed.name), &feed.id)?;
        quarantine.remove(&std::mem::take(&mut floor.state.replayed), floor.state.serial).await?;
        self.performed = floor.state.performed();
        let was_reset = floor.state.follow_reset(&feed.requests);
        let mut behind = BTreeMap::new();
        for (name, serial) in &floor.tables {
            let sink = match catalog.table_to_fill(&TableName::new(&database, name)?).await {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                table => Some(self.open_sink(table?).await?),
            };
            let state = sink.as_ref().map(|sink| &sink.state).filter(|state| state.serial > 0);
            if state.is_none_or(|state| state.serial < *serial) {
                let lanes = state.map(|state| if was_reset { &state.before_reset } else { &state.lanes });
                behind.insert(name.clone(), lanes.unwrap_or(&floor.first).clone());
            }
            self.sinks.extend(sink.map(|sink| (name.clone(), sink)));
        }
        for (name, paused) in &mut floor.paused {
            paused.resume = behind.remove(name).unwrap_or(std::mem::take(&mut paused.resume));
        }
        if was_reset {
            let mut before = std::mem::take(&mut floor.resume);
            let paused = std::mem::take(&mut floor.paused).into_values().map(|paused| paused.resume);
            std::mem::take(&mut behind)
                .into_values()
                .chain(paused)
                .for_each(|lanes| rewind(&mut before, &lanes));
            floor.state.before_reset.append(&mut before);
            floor.first.clear();
        }
        self.lanes = floor.resume.clone();
        self.mirror = Some(Mirror {
            floor,
            has_news: false,
            options: options.clone(),
            quarantine,
            bad: Vec::new(),
            counted_bad: 0,
            is_replaying: false,
            behind,
        });
        Ok(())
    }

    fn applier_for(&self, table: Table) -> Applier {
        let (mapping, settings) = (Mapping::direct(&table, true), self.settings);
        Applier::new(table, mapping, settings.layout.clone(), settings.read.clone(), self.catalog.runtime())
    }

    async fn open_sink(&self, table: Table) -> Result<Sink> {
        Sink::open(self.feed, self.applier_for(table), self.performed, self.catalog, &self.monitor).await
    }

    /// The tables that lack changes from before the job's position. The caller must see to each before it commits.
    pub(crate) fn take_behind(&mut self) -> BTreeMap<String, Lanes> {
        let Some(Mirror { floor, behind, has_news, .. }) = &mut self.mirror else { return BTreeMap::new() };
        if std::mem::replace(&mut floor.starts, self.feed.requests.starts) != floor.starts {
            behind.extend(
                std::mem::take(&mut floor.paused).into_iter().map(|(name, paused)| (name, paused.resume)),
            );
        }
        *has_news = true;
        std::mem::take(behind)
    }

    /// Goes back to read again. The tables that have had those records pass over them.
    pub(crate) fn rewind(&mut self, to: &Lanes) {
        rewind(&mut self.lanes, to);
    }

    pub(super) async fn store_floor(&mut self) -> Result<()> {
        let Some(Mirror { floor, has_news, quarantine, bad, counted_bad, behind, .. }) = &mut self.mirror
        else {
            return Ok(());
        };
        if let Some(first) = bad.first() {
            self.monitor.log(
                "warning",
                format!("Bad records go to {}, such as {}", quarantine.name, first.describe()),
            );
        }
        (floor.state.serial, *counted_bad) = (floor.state.serial + 1, 0);
        quarantine.add(std::mem::take(bad), floor.state.serial).await?;
        floor.state.totals.quarantined += quarantine.commit().await?;
        for (name, sink) in &self.sinks {
            floor
                .tables
                .insert(name.clone(), if behind.contains_key(name) { i64::MAX } else { sink.state.serial });
        }
        floor.tables.retain(|name, _| self.sinks.contains_key(name) || behind.contains_key(name));
        floor.resume = self.lanes.clone();
        if floor.first.is_empty() {
            floor.first = self.lanes.clone();
        }
        floors(self.catalog).write(&self.feed.id, floor).await?;
        *has_news = false;
        if !floor.state.replayed.is_empty() {
            quarantine.remove(&std::mem::take(&mut floor.state.replayed), i64::MAX).await?;
        }
        Ok(())
    }

    pub(crate) fn is_paused(&self, table: &str) -> bool {
        self.mirror.as_ref().is_some_and(|mirror| mirror.floor.paused.contains_key(table))
    }

    /// The other tables go on. A job with one table fails.
    pub(crate) async fn pause(&mut self, table: &str, cause: Error) -> Result<()> {
        if self.mirror.is_none() || !matches!(cause.kind(), ErrorKind::Invalid | ErrorKind::Unsupported) {
            return Err(cause);
        }
        self.commit_table(table).await?;
        let remedy = cause.help().map_or(String::new(), |help| format!("{help}; then "));
        let reason = format!("{}\nhelp: {remedy}run START JOB {}", cause.message(), self.feed.name);
        self.monitor.log("error", format!("Paused {table}: {reason}"));
        if let Some(mirror) = &mut self.mirror {
            mirror.floor.paused.insert(table.into(), Paused { reason, resume: self.lanes.clone() });
            mirror.has_news = true;
        }
        Ok(())
    }

    /// Stores one table's rows ahead of the others'.
    pub(crate) async fn commit_table(&mut self, table: &str) -> Result<()> {
        let lanes = self.lanes.clone();
        match self.sink(table).filter(|sink| sink.is_dirty()) {
            Some(sink) => Box::pin(sink.commit(&lanes, None)).await,
            None => Ok(()),
        }
    }

    /// Forgets the rows that the table has been given since its last commit.
    pub(crate) async fn discard(&mut self, table: &str) {
        if let Some(sink) = self.sink(table) {
            sink.applier.bad.clear();
            sink.abort().await;
        }
    }

    pub(crate) fn table(&mut self, table: &str) -> Option<&Table> {
        self.sink(table).map(|sink| &sink.applier.table)
    }

    /// Takes up the table of this name, if there is one. Returns its full name if there is none.
    pub(crate) async fn find(&mut self, table: &str) -> Result<Option<TableName>> {
        let Some(mirror) = self.mirror.as_ref().filter(|_| !self.sinks.contains_key(table)) else {
            return Ok(None);
        };
        let name = TableName::new(&mirror.floor.database, table)?;
        let sink = match self.catalog.table_to_fill(&name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Some(name)),
            found => self.open_sink(found?).await?,
        };
        self.sinks.insert(table.into(), sink);
        Ok(None)
    }

    /// Takes up the table of this name, or makes it.
    pub(crate) async fn adopt(&mut self, table: &str, columns: &[Field], key: &[String]) -> Result<()> {
        let (Some(name), Some(mirror)) = (self.find(table).await?, &self.mirror) else { return Ok(()) };
        let mut definition = TableDefinition::new(columns.into());
        definition.options = mirror.options.clone();
        definition.primary_key = key.into();
        definition.options.retain(|option, _| option != "primary-key" || key.is_empty());
        self.catalog.create_table(&name, definition).await?;
        self.monitor.log("info", format!("Created table {name}"));
        self.find(table).await.map(drop)
    }

    /// Rows that were pushed before it are committed first, under the old columns.
    async fn alter(&mut self, table: &str, changes: Vec<SchemaChange>) -> Result<()> {
        if changes.is_empty() || self.mirror.is_none() {
            return Ok(());
        }
        self.commit_table(table).await?;
        let altered = self.catalog.alter_table(&self.sinks[table].applier.table, changes).await?;
        let columns =
            altered.schema().fields.iter().map(|field| format!("{} {}", field.name, field.data_type.kind));
        self.monitor
            .log("info", format!("{} now has ({})", altered.name(), Vec::from_iter(columns).join(", ")));
        self.catalog.expect_change(&altered);
        let mut applier = self.applier_for(altered);
        applier.on_truncate = self.sinks[table].applier.on_truncate;
        self.sinks.get_mut(table).expect("it was just read").applier = applier;
        Ok(())
    }

    /// Drops and renames as `changes` say, then adds and widens until the table can hold `columns`: all, or nothing.
    pub(crate) async fn reshape(
        &mut self,
        table: &str,
        mut changes: Vec<SchemaChange>,
        columns: &[(Field, Evidence)],
    ) -> Result<()> {
        let Some(sink) = self.sinks.get(table) else { return Ok(()) };
        // Someone may have added the column by hand.
        sink.check_schema().await?;
        let mut present = sink.applier.table.schema().fields.clone();
        for change in &changes {
            match change {
                SchemaChange::Drop(path) => present.retain(|field| !same_name(&field.name, &path[0])),
                SchemaChange::Rename(path, name) => present
                    .iter_mut()
                    .filter(|field| same_name(&field.name, &path[0]))
                    .for_each(|field| field.name.clone_from(name)),
                _ => {}
            }
        }
        for (column, evidence) in columns {
            room_for(column, *evidence, &present, &[], &mut changes)?;
        }
        self.alter(table, changes).await
    }
}

/// `present` are the columns of the table, or the members of the ROW at `parent`.
fn room_for(
    column: &Field,
    evidence: Evidence,
    present: &[Field],
    parent: &[String],
    changes: &mut Vec<SchemaChange>,
) -> Result<()> {
    let Some(own) = present.iter().find(|own| same_name(&own.name, &column.name)) else {
        changes.push(SchemaChange::Add(parent.into(), column.clone()));
        return Ok(());
    };
    let path = [parent, std::slice::from_ref(&own.name)].concat();
    widen_to(&own.data_type.kind, &column.data_type.kind, evidence, path, changes)
}

fn widen_to(
    own: &TypeKind,
    new: &TypeKind,
    evidence: Evidence,
    path: Vec<String>,
    changes: &mut Vec<SchemaChange>,
) -> Result<()> {
    use TypeKind::*;
    let wider = match (own, new) {
        (Row(own), Row(new)) => {
            return new.iter().try_for_each(|member| room_for(member, evidence, own, &path, changes));
        }
        (Array(own), Array(new)) | (Map(_, own), Map(_, new)) if matches!(new.kind, Row(_)) => {
            return widen_to(&own.kind, &new.kind, evidence, path, changes);
        }
        (Binary(_) | VarBinary(_), Binary(_) | VarBinary(_)) | (Time(_), Time(_)) => return Ok(()),
        _ if own.is_text() && (new.is_text() || evidence != Evidence::Catalog) => return Ok(()),
        // A number that was whole at first. As a double, the largest would lose digits.
        (BigInt, Double) if evidence == Evidence::Values => Decimal(38, 18),
        (BigInt, Decimal(..)) if evidence == Evidence::Values => widen(own, new),
        // A value that does not fit is a bad record, and no reason to change the table.
        _ if evidence == Evidence::Values => return Ok(()),
        _ => widen(own, new),
    };
    if wider.is_text() && !new.is_text() {
        return Err(Error::invalid(format!(
            "column {} is now {new} at the source, but {own} in the lake",
            path.join(".")
        ))
        .with_help("rename or drop the column in the lake"));
    }
    changes.extend((wider.to_string() != own.to_string()).then_some(SchemaChange::Widen(path, wider)));
    Ok(())
}
