//! Makes a table of the files of a Hive table, without reading their rows where that is safe.
//!
//! The source's files are only read, and all goes into one commit. So a migration that is killed leaves an empty table, which
//! the same call fills.

mod ending;
mod errand;
mod footers;
mod handover;
mod hudi;
mod rewrite;
mod shape;
mod source;
mod staging;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::TryStreamExt;
use tarn_catalog::{Catalog, Privilege, TableName};
use tarn_table::{
    Error, ErrorKind, Result, SnapshotId, Storage, Table, TableDefinition, TableWriter, same_name,
};

use crate::hive::Listing;
use handover::Handover;
use shape::Shape;
use source::{Named, Opened, Source, check_apart};

/// With the source's location after it, it tells a rerun that this source is in the table.
const AUTHOR: &str = "tarn-migrate-";

/// Hears what is being done, to how many files so far, and of how many.
type Report<'a> = &'a (dyn Fn(&str, usize, usize) + Sync);

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Migration {
    source: Named,
    table: TableName,
    /// These two are for a table that does not exist yet.
    pub primary_key: Vec<String>,
    pub options: BTreeMap<String, String>,
    pub is_dry_run: bool,
    /// The caller will follow the source, which must therefore be a Hudi table.
    pub is_followed: bool,
    /// It rewrites the Hive files that must be.
    pub crew: Option<Arc<dyn tarn_table::Crew>>,
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Migrated {
    pub table: String,
    /// As `name TYPE`.
    pub columns: Vec<String>,
    pub partitions: usize,
    /// Files that the table takes as they are.
    pub kept_files: usize,
    pub rewritten_files: usize,
    pub source_rows: u64,
    /// `None` in a dry run, or if nothing was left to do.
    pub table_rows: Option<u64>,
    pub notes: Vec<String>,
    /// Of a Hudi table: its folder, and the position that the table has its rows of.
    pub hudi: Option<(String, String)>,
}

impl Migration {
    /// `source` is the folder of a Hive table.
    pub fn new(source: &str, table: TableName) -> Self {
        Self::of(Named::Folder(source.into()), table)
    }

    /// Of a table in the metastore `catalog`, or in the only one.
    pub fn from_hive(catalog: Option<&str>, source: TableName, table: TableName) -> Self {
        Self::of(Named::Hive(catalog.map(Into::into), source), table)
    }

    fn of(source: Named, table: TableName) -> Self {
        Self {
            source,
            table,
            primary_key: Vec::new(),
            options: BTreeMap::new(),
            is_dry_run: false,
            is_followed: false,
            crew: None,
        }
    }

    /// One for each table in the folder of a Hive database.
    pub async fn of_database(catalog: &Catalog, source: &str, database: &str) -> Result<Vec<Self>> {
        let listed = async {
            let root = source::existing_folder(catalog, source).await?;
            let mut names = root.folders().await?;
            names.retain(|name| !name.starts_with('_'));
            if names.is_empty() || names.iter().any(|name| name.contains('=')) {
                return Err(Error::invalid("it holds no folders of tables")
                    .with_help("for one table, use sys.migrate_table"));
            }
            names
                .iter()
                .map(|name| Ok(Self::new(&root.join(name).to_string(), TableName::new(database, name)?)))
                .collect()
        };
        listed.await.map_err(|error: Error| error.within(format!("cannot migrate {source}")))
    }

    /// One for each table of a database in a metastore, apart from views and Paimon's tables.
    pub async fn of_hive_database(
        catalog: &Catalog,
        other: Option<&str>,
        source: &str,
        database: &str,
    ) -> Result<Vec<Self>> {
        let other = source::hive_catalog(catalog, other).await?;
        let mut migrations = Vec::new();
        for table in crate::CatalogReader::open(catalog, &other.name).await?.tables(source).await? {
            let name = TableName::new(source, &table)?;
            let entry = Handover::new(catalog, &other, &name)?.source().await?;
            let is_plain = entry.is_some_and(|entry| {
                // Hudi lists a merge-on-read table twice.
                let is_repeat = matches!(tarn_catalog::hudi_location(&entry), Some((_, true)));
                !entry.kind.ends_with("VIEW")
                    && tarn_catalog::paimon_location(&entry).is_none()
                    && catalog.table_of(&entry).is_none()
                    && !is_repeat
            });
            if is_plain && !handover::is_aside(&table) {
                migrations.push(Self::from_hive(Some(&other.name), name, TableName::new(database, &table)?));
            }
        }
        Ok(migrations)
    }

    /// Creates the table and its database if they are missing. A failure before the commit leaves no new table behind.
    pub async fn run(&self, catalog: &Catalog) -> Result<Migrated> {
        self.run_reporting(catalog, &|_| ()).await
    }

    /// As [`Migration::run`]. `report` hears how far it is, every few seconds.
    pub async fn run_reporting(&self, catalog: &Catalog, report: &(dyn Fn(&str) + Sync)) -> Result<Migrated> {
        let now = || catalog.runtime().now_millis();
        let reported = std::sync::atomic::AtomicI64::new(now());
        let now_and_then = |work: &str, done, all| {
            use std::sync::atomic::Ordering::Relaxed;
            if reported
                .fetch_update(Relaxed, Relaxed, |last| Some(now()).filter(|now| now - last >= 2000))
                .is_ok()
            {
                report(&format!("migrating {}: {work} {done} of {all} files", self.source));
            }
        };
        let migrating: futures::future::BoxFuture<_> = Box::pin(self.migrate(catalog, &now_and_then));
        migrating.await.map_err(|error| error.within(format!("cannot migrate {}", self.source)))
    }

    async fn migrate(&self, catalog: &Catalog, report: Report<'_>) -> Result<Migrated> {
        let source = match self.source.open(catalog).await? {
            Opened::Hudi(hudi) => return self.migrate_hudi(catalog, &hudi, report).await,
            Opened::Plain(_) if self.is_followed => {
                return Err(Error::invalid("only a Hudi table can be followed").with_help("leave follow out"));
            }
            Opened::Plain(source) => source,
        };
        let handover = match (&source, &self.source) {
            (Source::Hive(hive), Named::Hive(_, name))
                if hive.0.syncs(name.database()) && same_name(&name.to_string(), &self.table.to_string()) =>
            {
                catalog.require(Privilege::WriteFiles)?;
                Some(&hive.0)
            }
            _ => None,
        };
        let mut migrated = match self.existing(catalog).await? {
            Some(table) if self.earlier_run(&table, &source.location()).await?.is_some() => {
                if let Some(other) = handover
                    && Handover::new(catalog, other, &self.table)?.aside().await?.is_none()
                {
                    check_unwritten(&source, &table).await?;
                }
                Migrated::already(&table)
            }
            existing => self.make(catalog, existing, &source, report).await?,
        };
        if !self.is_dry_run {
            let table = catalog.table_to_fill(&self.table).await?;
            ending::pin_source(&table).await?;
            if let Some(other) = handover {
                let aside = Handover::new(catalog, other, &TableName::of(&table)?)?
                    .take_name()
                    .await
                    .map_err(|error| {
                        error
                            .within("the table is made, but lacks its name in the metastore")
                            .with_help("mend the cause, and run the same call again")
                    })?;
                migrated
                    .notes
                    .push(format!("in {}, it has its source's name, and the source is {aside}", other.name));
            }
        }
        Ok(migrated)
    }

    async fn make(
        &self,
        catalog: &Catalog,
        existing: Option<Table>,
        source: &Source,
        report: Report<'_>,
    ) -> Result<Migrated> {
        let folder = Arc::new(source.list().await?);
        let own = existing
            .iter()
            .map(|table| (table.outline().location(), "the table"))
            .chain([(catalog.location(), "the warehouse")]);
        let root = catalog.folder(&source.location())?;
        let folders = folder.files.iter().map(|file| file.folder()).chain([&root]);
        let folders = BTreeMap::from_iter(folders.map(|folder| (folder.to_string(), folder)));
        for (location, what) in own {
            folders.values().try_for_each(|folder| check_apart(catalog, folder, &location, what))?;
        }
        let mut shape =
            Shape::of(&folder, |done| report("read the footers of", done, folder.files.len())).await?;
        let Some(table) = existing else {
            let definition = match source.hive() {
                Some(hive) => shape.respell(hive.definition()),
                None => shape.definition(&folder)?,
            };
            let table = self.create_table(catalog, definition).await?;
            let filling = self.fill(&table, source, &folder, shape, report);
            return if self.is_dry_run {
                filling.await
            } else {
                catalog.fill_new_table(&self.table, filling).await
            };
        };
        self.fill(&table, source, &folder, shape, report).await
    }

    async fn existing(&self, catalog: &Catalog) -> Result<Option<Table>> {
        match catalog.table_to_fill(&self.table).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            table => table.map(Some),
        }
    }

    /// If the source at `location` is in the table, what its commit says after that. Otherwise it fails unless the table is empty.
    async fn earlier_run(&self, table: &Table, location: &str) -> Result<Option<String>> {
        let (outline, schema) = (table.outline(), table.schema());
        if let Some(first) = outline.snapshot(SnapshotId::FIRST).await?
            && let Some(rest) = first.commit_user.strip_prefix(&commit_user(location))
            && (rest.is_empty() || rest.starts_with(hudi::AT))
        {
            return Ok(Some(rest.into()));
        }
        if outline.latest_snapshot().await?.is_some() {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("{} has been written to", table.name()),
            )
            .with_help("name a new table, or drop this one"));
        }
        let has_key = self.primary_key.is_empty()
            || self.primary_key.len() == schema.primary_keys.len()
                && self
                    .primary_key
                    .iter()
                    .zip(&schema.primary_keys)
                    .all(|(given, own)| same_name(given, own));
        if !has_key || self.options.iter().any(|(key, value)| schema.options.get(key) != Some(value)) {
            return Err(Error::invalid(format!(
                "{} exists, with another primary key or other options",
                table.name()
            ))
            .with_help("leave them out, or drop the table"));
        }
        Ok(None)
    }

    /// For a dry run, in memory.
    async fn create_table(&self, catalog: &Catalog, mut definition: TableDefinition) -> Result<Table> {
        if !self.primary_key.is_empty() {
            definition.primary_key.clone_from(&self.primary_key);
        }
        definition.options.extend(self.options.clone());
        if !definition.partition_by.is_empty() {
            definition
                .options
                .entry("partition.default-name".into())
                .or_insert("__HIVE_DEFAULT_PARTITION__".into());
        }
        if self.is_dry_run {
            let storage =
                Storage::new(Arc::new(object_store::memory::InMemory::new()), "trial.db/table".into());
            return Table::create(&self.table.to_string(), storage, catalog.runtime().clone(), definition)
                .await;
        }
        crate::load::create_missing_database(catalog, &self.table).await?;
        catalog.create_table_to_fill(&self.table, definition).await
    }

    async fn fill(
        &self,
        table: &Table,
        source: &Source,
        folder: &Arc<Listing>,
        shape: Shape,
        progress: Report<'_>,
    ) -> Result<Migrated> {
        let partitions = folder.files.iter().map(|file| &file.partition).filter(|values| !values.is_empty());
        let mut report = Migrated {
            partitions: BTreeSet::from_iter(partitions).len(),
            notes: match source.hive() {
                Some(hive) => shape::check_alike(hive, folder, table).map(|()| Vec::new())?,
                None => shape.check_fit(folder, table)?,
            },
            ..Migrated::of(table)
        };
        let mut writer = table.writer()?;
        let staged = async {
            self.stage(table, &mut writer, folder, shape.footers, &mut report, progress).await?;
            if !source.list().await?.is_same(folder) {
                return Err(Error::new(ErrorKind::Conflict, "its files changed meanwhile")
                    .with_help("stop its writers, and run it again"));
            }
            Ok(())
        }
        .await;
        if staged.is_err() || self.is_dry_run {
            writer.abort().await;
            return staged.map(|()| report);
        }
        report.commit(table, writer, &source.location()).await
    }
}

impl Migrated {
    fn of(table: &Table) -> Self {
        let columns =
            table.schema().fields.iter().map(|field| format!("{} {}", field.name, field.data_type.kind));
        Self { table: table.name().into(), columns: columns.collect(), ..Self::default() }
    }

    fn already(table: &Table) -> Self {
        Self {
            table: table.name().into(),
            notes: vec!["it has been migrated already".into()],
            ..Self::default()
        }
    }

    /// Commits as from `source`, and checks the table's rows against the source's.
    async fn commit(self, table: &Table, writer: TableWriter, source: &str) -> Result<Self> {
        let mut report = self;
        report.notes.extend(writer.commit_once(&commit_user(source), 1).await?.warnings());
        let has_key = !table.schema().primary_keys.is_empty();
        let rows = match has_key {
            false => table
                .outline()
                .snapshot(SnapshotId::FIRST)
                .await?
                .and_then(|first| first.total_record_count)
                .unwrap_or(0) as u64,
            true => {
                let batches = table.scan().project(Vec::new()).stream().await?;
                batches.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows() as u64)).await?
            }
        };
        if !has_key && rows != report.source_rows {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("{} has {rows} rows, and its source {}", table.name(), report.source_rows),
            )
            .with_help("drop the table, see that nothing else writes to it, and run it again"));
        } else if rows < report.source_rows {
            report.notes.push(format!(
                "{} rows were merged into others that have their key",
                report.source_rows - rows
            ));
        }
        Ok(Migrated { table_rows: Some(rows), ..report })
    }
}

/// A source that still has its name may have been written since it was migrated.
async fn check_unwritten(source: &Source, table: &Table) -> Result<()> {
    let migrated =
        table.outline().snapshot(SnapshotId::FIRST).await?.map_or(i64::MAX, |first| first.time_millis);
    match source.list().await?.files.last().filter(|newest| newest.modified_millis() > migrated) {
        Some(file) => Err(Error::new(ErrorKind::Conflict, format!("{file} is newer than {}", table.name()))
            .with_help("undo the migration, stop the source's writers, and migrate it again")),
        None => Ok(()),
    }
}

fn commit_user(source: &str) -> String {
    format!("{AUTHOR}{source}")
}
