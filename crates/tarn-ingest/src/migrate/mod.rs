//! Makes a table of the files of a Hive table, without reading their rows where that is safe.
//!
//! The source is only read, and all goes into one commit. So a migration that is killed leaves an empty table, which
//! the same call fills, and dropping the table undoes it.

mod folder;
mod rewrite;
mod shape;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::TryStreamExt;
use tarn_catalog::{Catalog, Privilege, TableName};
use tarn_table::{
    Error, ErrorKind, ForeignFile, Result, SnapshotId, Storage, Table, TableDefinition, TableWriter, datum_at,
};

use crate::load::blocking;
use folder::Folder;
use shape::Shape;

/// So many footers are in memory at a time.
const FILES_AT_ONCE: usize = 256;

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Migration {
    source: String,
    table: TableName,
    /// These two are for a table that does not exist yet.
    pub primary_key: Vec<String>,
    pub options: BTreeMap<String, String>,
    pub is_dry_run: bool,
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
}

/// `source` as an existing folder, apart from the warehouse.
fn locate(catalog: &Catalog, source: &str) -> Result<PathBuf> {
    catalog.require(Privilege::ReadFiles)?;
    let path = source.strip_prefix("file://").or(source.strip_prefix("file:")).unwrap_or(source);
    if let Some((scheme, _)) = path.split_once("://") {
        return Err(Error::unsupported(format!("{scheme}:// paths are not supported"))
            .with_help("give a local folder"));
    }
    let folder = Path::new(path).canonicalize().ok().filter(|folder| folder.is_dir()).ok_or_else(|| {
        Error::new(ErrorKind::NotFound, "there is no such folder")
            .with_help("check the path; a relative one starts from the current folder")
    })?;
    check_apart(&folder, &catalog.location(), "the warehouse").map(|()| folder)
}

/// Dropping a table or a database deletes its whole folder.
fn check_apart(source: &Path, location: &str, what: &str) -> Result<()> {
    match Path::new(location).canonicalize() {
        Ok(own) if own.starts_with(source) || source.starts_with(&own) => {
            Err(Error::invalid(format!("it overlaps {what}, {location}"))
                .with_help(format!("give {what} a folder of its own")))
        }
        _ => Ok(()),
    }
}

impl Migration {
    /// `source` is the folder of a Hive table.
    pub fn new(source: &str, table: TableName) -> Self {
        Self {
            source: source.into(),
            table,
            primary_key: Vec::new(),
            options: BTreeMap::new(),
            is_dry_run: false,
        }
    }

    /// One for each table in the folder of a Hive database.
    pub async fn of_database(catalog: &Catalog, source: &str, database: &str) -> Result<Vec<Self>> {
        let root =
            locate(catalog, source).map_err(|error| error.within(format!("cannot migrate {source}")))?;
        let mut entries = blocking(move || folder::entries(&root))
            .await
            .map_err(|error| error.within(format!("cannot migrate {source}")))?;
        entries.retain(|(name, _, found)| found.is_dir() && !name.starts_with(['.', '_']));
        if entries.is_empty() || entries.iter().any(|(name, ..)| name.contains('=')) {
            return Err(Error::invalid(format!("cannot migrate {source}: it holds no folders of tables"))
                .with_help("for one table, use sys.migrate_table"));
        }
        entries
            .iter()
            .map(|(name, path, _)| Ok(Self::new(&path.to_string_lossy(), TableName::new(database, name)?)))
            .collect()
    }

    /// Creates the table and its database if they are missing. A failure leaves no new table behind.
    pub async fn run(&self, catalog: &Catalog) -> Result<Migrated> {
        Box::pin(self.migrate(catalog))
            .await
            .map_err(|error| error.within(format!("cannot migrate {}", self.source)))
    }

    async fn migrate(&self, catalog: &Catalog) -> Result<Migrated> {
        let root = locate(catalog, &self.source)?;
        let existing = match catalog.table_to_fill(&self.table).await {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            table => Some(table?),
        };
        if let Some(table) = &existing
            && self.is_done(table, &root).await?
        {
            let notes = vec!["it has been migrated already".into()];
            return Ok(Migrated { table: table.name().into(), notes, ..Migrated::default() });
        }
        let listed = root.clone();
        let (folder, mut shape) = blocking(move || {
            let folder = Folder::list(&listed)?;
            Shape::of(&folder).map(|shape| (Arc::new(folder), shape))
        })
        .await?;
        match existing {
            Some(table) => self.fill(&table, &root, &folder, &shape).await,
            None => {
                let table = self.create_table(catalog, shape.definition(&folder)?).await?;
                let filling = self.fill(&table, &root, &folder, &shape);
                if self.is_dry_run {
                    filling.await
                } else {
                    catalog.fill_new_table(&self.table, filling).await
                }
            }
        }
    }

    /// Fails unless the table is empty, or is what this migration made.
    async fn is_done(&self, table: &Table, root: &Path) -> Result<bool> {
        let (outline, schema) = (table.outline(), table.schema());
        check_apart(root, &outline.location(), "the table")?;
        if outline
            .snapshot(SnapshotId::FIRST)
            .await?
            .is_some_and(|first| first.commit_user == commit_user(root))
        {
            return Ok(true);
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
                    .all(|(given, own)| tarn_table::same_name(given, own));
        if !has_key || self.options.iter().any(|(key, value)| schema.options.get(key) != Some(value)) {
            return Err(Error::invalid(format!(
                "{} exists, with another primary key or other options",
                table.name()
            ))
            .with_help("leave them out, or drop the table"));
        }
        Ok(false)
    }

    /// For a dry run, in memory.
    async fn create_table(&self, catalog: &Catalog, mut definition: TableDefinition) -> Result<Table> {
        (definition.primary_key, definition.options) = (self.primary_key.clone(), self.options.clone());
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
        catalog.create_table(&self.table, definition).await
    }

    async fn fill(
        &self,
        table: &Table,
        root: &Path,
        folder: &Arc<Folder>,
        shape: &Shape,
    ) -> Result<Migrated> {
        let columns =
            table.schema().fields.iter().map(|field| format!("{} {}", field.name, field.data_type.kind));
        let mut report = Migrated {
            table: table.name().into(),
            columns: columns.collect(),
            partitions: BTreeSet::from_iter(
                folder.files.iter().map(|file| &file.partition).filter(|values| !values.is_empty()),
            )
            .len(),
            source_rows: shape.rows,
            notes: shape.check_fit(folder, table)?,
            ..Migrated::default()
        };
        let (mut writer, listed) = (table.writer()?, root.to_owned());
        let mut staged = self.stage(table, &mut writer, folder, &mut report).await;
        if staged.is_ok()
            && blocking(move || Folder::list(&listed)).await.ok().is_none_or(|now| now != **folder)
        {
            staged = Err(Error::new(ErrorKind::Conflict, "its files changed meanwhile")
                .with_help("stop its writers, and run it again"));
        }
        if staged.is_err() || self.is_dry_run {
            writer.abort().await;
            return staged.map(|()| report);
        }
        report.notes.extend(writer.commit_once(&commit_user(root), 1).await?.warnings());
        let rows = match table.schema().primary_keys.is_empty() {
            true => table.latest_snapshot().await?.and_then(|latest| latest.total_record_count).unwrap_or(0)
                as u64,
            false => {
                let batches = table.scan().project(Vec::new()).stream().await?;
                batches.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows() as u64)).await?
            }
        };
        if rows < shape.rows {
            report
                .notes
                .push(format!("{} rows were merged into others that have their key", shape.rows - rows));
        }
        Ok(Migrated { table_rows: Some(rows), ..report })
    }

    /// Gives the writer each file, or its rows.
    async fn stage(
        &self,
        table: &Table,
        writer: &mut TableWriter,
        folder: &Arc<Folder>,
        report: &mut Migrated,
    ) -> Result<()> {
        let (fields, mut copies, mut causes) =
            (shape::data_columns(folder, table), 0, BTreeMap::<String, usize>::new());
        for sources in folder.files.chunks(FILES_AT_ONCE) {
            let paths = Vec::from_iter(sources.iter().map(|source| source.path.clone()));
            let files: Vec<ForeignFile> =
                blocking(move || paths.iter().map(|path| ForeignFile::open(path)).collect()).await?;
            for (source, file) in sources.iter().zip(files).filter(|(_, file)| file.rows() > 0) {
                let staged = async {
                    let constants = shape::folder_columns(folder, source, table)?;
                    let is_alike = constants.iter().map(|(name, _)| name).eq(&table.schema().partition_keys);
                    match file
                        .objection(table)
                        .or((!is_alike).then(|| "the table has other partitions".into()))
                    {
                        Some(cause) => {
                            *causes.entry(cause).or_default() += 1;
                            if !self.is_dry_run {
                                rewrite::rewrite(
                                    writer,
                                    file,
                                    fields.iter().copied().cloned().collect(),
                                    &constants,
                                )
                                .await?;
                            }
                        }
                        None => {
                            report.kept_files += 1;
                            let partition =
                                Vec::from_iter(constants.iter().map(|(_, value)| datum_at(value, 0)));
                            copies +=
                                usize::from(!self.is_dry_run && !writer.adopt(&file, &partition).await?);
                        }
                    }
                    Ok::<_, Error>(())
                };
                staged.await.map_err(|error| error.within(source.path.display()))?;
            }
        }
        report.rewritten_files = causes.values().sum();
        report.notes.extend(
            causes.iter().map(|(cause, files)| format!("{files} files are rewritten, since {cause}")),
        );
        report.notes.extend(
            (copies > 0).then(|| format!("{copies} files were copied, since they could not be linked")),
        );
        Ok(())
    }
}

/// It tells a rerun that this source is in the table.
fn commit_user(root: &Path) -> String {
    format!("tarn-migrate-{}", root.display())
}
