//! Applies files to a table in one commit: all of their rows, or none.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use tarn_catalog::{Catalog, Privilege, TableName, WriteKey};
use tarn_table::{Error, ErrorKind, Result, Table, TableDefinition, TableWriter, same_name};

use crate::decode::file_messages::FilePart;
use crate::decode::rows::{Counts, Target};
use crate::source::{Input, read_bundle};
use crate::stream::{Applier, BadShare, Filler, Quarantine};
use crate::{FileSet, Format, ReadOptions, Report};

/// Of the latest rows, in which an update may find the large values that it left out.
const MAX_REMEMBERED_BYTES: usize = 128 << 20;

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Load {
    pub table: TableName,
    /// Files, folders, globs, or `-` for standard input.
    pub inputs: Vec<String>,
    pub options: ReadOptions,
    /// The key of a table that the load creates. Canal, Maxwell and GoldenGate streams name their own.
    pub primary_key: Vec<String>,
    pub ignore_unknown_columns: bool,
    /// Bad records go to `<table>_quarantine`, where otherwise they fail the load.
    pub quarantines: bool,
    pub progress: Arc<Progress>,
    /// Makes a repeat of the load do nothing. Only a server can.
    pub key: Option<WriteKey>,
}

/// How far a load has come, for another thread to show.
#[derive(Debug, Default)]
pub struct Progress {
    total_bytes: AtomicU64,
    read_bytes: Arc<AtomicU64>,
    rows: AtomicU64,
}

impl Progress {
    /// Stored bytes read, and to be read. A load that creates its table reads text twice.
    pub fn bytes(&self) -> (u64, u64) {
        (self.read_bytes.load(Relaxed), self.total_bytes.load(Relaxed))
    }

    pub fn rows(&self) -> u64 {
        self.rows.load(Relaxed)
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::new(ErrorKind::Internal, cause))?
}

pub(crate) async fn create_missing_database(catalog: &Catalog, table: &TableName) -> Result<()> {
    match catalog.create_database(table.database()).await {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

fn for_table(files: FileSet, table: &Table) -> Arc<FileSet> {
    Arc::new(files.expecting(&table.schema().fields))
}

impl Load {
    pub fn new(table: TableName, inputs: Vec<String>) -> Self {
        Self {
            table,
            inputs,
            options: ReadOptions::default(),
            primary_key: Vec::new(),
            ignore_unknown_columns: false,
            quarantines: false,
            progress: Arc::default(),
            key: None,
        }
    }

    /// Creates the table and its database if they are missing. A failed load leaves no new table behind.
    pub async fn run(self, catalog: &Catalog) -> Result<Report> {
        if self.inputs.is_empty() {
            return Err(
                Error::invalid("there is nothing to load").with_help("name a file, or - for standard input")
            );
        }
        catalog.require(Privilege::ReadFiles)?;
        let (inputs, options) = (self.inputs.clone(), self.options.clone());
        let files = blocking(move || FileSet::find(&inputs, options)).await?;
        self.load(catalog, files).await
    }

    /// As [`Load::run`], for the files that [`write_bundle`](crate::write_bundle) wrote, in place of `inputs`.
    pub async fn run_bundle(
        self,
        catalog: &Catalog,
        bundle: impl std::io::Read + Send + 'static,
    ) -> Result<Report> {
        // Before the upload is taken in.
        if let Err(error) = catalog.table_to_fill(&self.table).await
            && error.kind() == ErrorKind::Forbidden
        {
            return Err(error);
        }
        let options = self.options.clone();
        let files = blocking(move || FileSet::of(read_bundle(bundle)?, options)).await?;
        self.load(catalog, files).await
    }

    /// Loads `bytes`, by default JSON Lines, into a table that exists. `name` is what messages call them.
    pub async fn run_bytes(mut self, catalog: &Catalog, name: &str, bytes: Bytes) -> Result<Report> {
        self.options.format.get_or_insert(Format::JsonLines);
        let files = FileSet::of(vec![Input::in_memory(name, bytes)], self.options.clone())?;
        let table = catalog.table_for(Privilege::Insert, &self.table).await?;
        let files = for_table(files, &table);
        self.apply(catalog, table, &files, 1).await
    }

    async fn load(&self, catalog: &Catalog, files: FileSet) -> Result<Report> {
        self.progress.total_bytes.store(files.size(), Relaxed);
        let (files, (table, created_table)) = match catalog.table_to_fill(&self.table).await {
            Ok(table) => (for_table(files, &table), (table, false)),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let files = Arc::new(files);
                (files.clone(), self.create_table(catalog, &files).await?)
            }
            Err(error) => return Err(error),
        };
        let load = Box::pin(self.apply(catalog, table, &files, catalog.runtime().threads()));
        let outcome =
            if created_table { catalog.fill_new_table(&self.table, load).await } else { load.await };
        outcome.map(|report| Report { created_table, ..report })
    }

    /// Also says whether the table is ours, since another load may create it first.
    async fn create_table(&self, catalog: &Catalog, files: &Arc<FileSet>) -> Result<(Table, bool)> {
        self.progress.total_bytes.store(2 * files.size(), Relaxed);
        let (surveyed, read) = (files.clone(), self.progress.read_bytes.clone());
        let quarantines = self.quarantines;
        let (columns, survey) = blocking(move || surveyed.survey(&read, quarantines)).await?;
        self.progress.read_bytes.store(files.size(), Relaxed);

        let mut definition = TableDefinition::new(columns);
        definition.primary_key =
            if self.primary_key.is_empty() { survey.primary_key } else { self.primary_key.clone() };
        if definition.primary_key.is_empty() && survey.updates_or_deletes {
            return Err(Error::invalid(format!(
                "cannot create {}: the input updates or deletes rows, but does not name their key",
                self.table
            ))
            .with_help("name it, as in --primary-key id"));
        }
        create_missing_database(catalog, &self.table).await?;
        match catalog.create_table_to_fill(&self.table, definition).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Ok((catalog.table_for(Privilege::Insert, &self.table).await?, false))
            }
            created => Ok((created?, true)),
        }
    }

    async fn apply(
        &self,
        catalog: &Catalog,
        table: Table,
        files: &Arc<FileSet>,
        threads: usize,
    ) -> Result<Report> {
        let key = &table.schema().primary_keys;
        let is_the_key = self.primary_key.len() == key.len()
            && self.primary_key.iter().all(|given| key.iter().any(|column| same_name(column, given)));
        if !self.primary_key.is_empty() && !is_the_key {
            return Err(Error::invalid(format!(
                "the primary key of {} is ({}), not ({})",
                table.name(),
                key.join(", "),
                self.primary_key.join(", ")
            ))
            .with_help("leave --primary-key out, or load into a new table"));
        }
        let own_name = TableName::parse(table.name(), "")?;
        let quarantine = || Quarantine::beside(catalog, &own_name, None, &catalog.runtime().new_id());
        let mut quarantine = self.quarantines.then(quarantine).transpose()?;
        let (mut writer, mut quarantined) = (table.writer()?, 0);
        let fill = async {
            let counts = match &mut quarantine {
                Some(quarantine) => {
                    let counts = self.write_or_set_aside(catalog, files, quarantine, &mut writer).await?;
                    quarantined = quarantine.commit().await?;
                    counts
                }
                None => self.write(catalog, files, threads, &mut writer).await?,
            };
            self.check_selection(counts)
        };
        let counts = match fill.await {
            Ok(counts) => counts,
            Err(error) => {
                writer.abort().await;
                if let Some(quarantine) = &mut quarantine {
                    quarantine.abort().await;
                }
                return Err(error);
            }
        };
        let outcome = match self.key.clone() {
            Some(key) => {
                catalog.commit_once(writer, key).await.map(|receipt| (receipt.committed, receipt.is_repeat))
            }
            None => catalog.commit(writer).await.map(|committed| (committed, false)),
        };
        let did_nothing = outcome
            .as_ref()
            .map_or_else(|error| error.kind() != ErrorKind::Storage, |(_, is_repeat)| *is_repeat);
        if let Some(quarantine) = quarantine.filter(|_| did_nothing && quarantined > 0) {
            quarantine.remove(&[], -1).await?;
        }
        let (committed, is_repeat) = outcome?;
        let Counts { inserts, updates, deletes, skipped, unselected, zero_dates, source_tables } = counts;
        Ok(Report {
            table,
            created_table: false,
            committed,
            is_repeat,
            files: files.file_count(),
            formats: files.formats(),
            inserts,
            updates,
            deletes,
            skipped,
            unselected,
            quarantined,
            zero_dates,
            source_tables: source_tables.into_iter().collect(),
            remarks: files.remarks(),
        })
    }

    /// Decodes while the writer works.
    async fn write(
        &self,
        catalog: &Catalog,
        files: &Arc<FileSet>,
        threads: usize,
        writer: &mut TableWriter,
    ) -> Result<Counts> {
        let table = writer.table().clone();
        let target = Target { ignore_unknown_columns: self.ignore_unknown_columns, ..Target::of(&table) };
        let mut filler =
            Filler::new(&table, (catalog.runtime().memory_limit() / 16).min(MAX_REMEMBERED_BYTES));
        let (sender, mut batches) = tokio::sync::mpsc::channel(4);
        let (decoded, read) = (files.clone(), self.progress.read_bytes.clone());
        let decoding = blocking(move || {
            let mut counts = Counts::default();
            for file in (0..decoded.file_count()).take_while(|_| !sender.is_closed()) {
                decoded.decode(file, &target, threads, &read, &mut counts, &mut |batch| {
                    Ok(sender.blocking_send((file, batch)).is_ok())
                })?;
            }
            Ok(counts)
        });
        let writing = async move {
            while let Some((file, mut batch)) = batches.recv().await {
                let written = match (filler.fill(&mut batch).await.flatten(), batch.kinds.clone()) {
                    (Err(error), _) => Err(error),
                    _ if batch.rows.num_columns() == 0 => {
                        Err(Error::invalid(format!("none of its columns is in {}", table.name()))
                            .with_help("check the header, and --format"))
                    }
                    (_, Some(kinds)) => writer.write_changes(batch.rows.clone(), kinds).await,
                    (_, None) => writer.write(batch.rows.clone()).await,
                };
                written.map_err(|error| {
                    if error.kind() == ErrorKind::Invalid {
                        files.locate(file, &batch.places, error)
                    } else {
                        error
                    }
                })?;
                self.progress.rows.fetch_add(batch.places.len() as u64, Relaxed);
                if files.formats().contains(&Format::Debezium) {
                    filler.remember(batch);
                }
            }
            Ok(())
        };
        // The writer's error is about an earlier record than the decoder's.
        let (written, counts): (Result<()>, _) = tokio::join!(writing, decoding);
        written.and(counts)
    }

    /// As [`Load::write`], but a bad record does not end it.
    async fn write_or_set_aside(
        &self,
        catalog: &Catalog,
        files: &Arc<FileSet>,
        quarantine: &mut Quarantine,
        writer: &mut TableWriter,
    ) -> Result<Counts> {
        let (table, mut bad_share) = (writer.table().clone(), BadShare::new(BadShare::DEFAULT));
        let target = Target { ignore_unknown_columns: self.ignore_unknown_columns, ..Target::of(&table) };
        let mut applier =
            Applier::direct(table, self.ignore_unknown_columns, self.options.clone(), catalog.runtime());
        let apply = async {
            for file in 0..files.file_count() {
                let (origin, mut parts) = (
                    Arc::new(files.origin(file)),
                    files.parts(file, target.clone(), self.progress.read_bytes.clone()),
                );
                while let Some(part) = parts.recv().await.transpose()? {
                    let count = part.len();
                    match part {
                        FilePart::Messages(messages) => applier.apply(messages, &Arc::default()).await?,
                        FilePart::Rows(batch) => applier.apply_rows(batch, &origin).await?,
                    }
                    bad_share.check(count, &Vec::from_iter(&applier.bad))?;
                    quarantine.add(std::mem::take(&mut applier.bad), 0).await?;
                    self.progress.rows.fetch_add(count as u64, Relaxed);
                }
            }
            Ok(())
        };
        let outcome: Result<()> = apply.await;
        *writer = applier.take_writer()?;
        outcome.map(|()| applier.counts)
    }

    fn check_selection(&self, counts: Counts) -> Result<Counts> {
        if let Some(wanted) = self
            .options
            .source_table
            .as_ref()
            .filter(|_| counts.unselected > 0 && counts.inserts + counts.updates + counts.deletes == 0)
        {
            let found = Vec::from_iter(counts.source_tables).join(", ");
            return Err(Error::invalid(format!("the input has no changes of the source table {wanted}"))
                .with_help(format!("its source tables are: {found}")));
        }
        Ok(counts)
    }
}
