//! Tables: the folders of a database that hold a schema, and those elsewhere that a link points to.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tarn_table::{Error, ErrorKind, Outline, Result, Runtime, Table, TableDefinition, TableSchema};

use crate::foreign_files::check_empty;
use crate::place::Place;
use crate::{Catalog, Privilege, TableName, find};

/// Paimon's option for a table with a location of its own.
const LOCATION: &str = "path";
const MAX_OPENED: usize = 10_000;

/// `<db>.db/.tables/<table>.json`.
#[derive(Serialize, Deserialize)]
struct Link {
    location: String,
}

struct Found {
    name: TableName,
    folder: Place,
    is_linked: bool,
}

impl Catalog {
    fn links_folder(&self, database: &str) -> Place {
        self.database_folder(database).join(".tables")
    }

    fn link_file(&self, name: &TableName) -> Place {
        self.links_folder(name.database()).join(&format!("{}.json", name.table()))
    }

    /// Sorted.
    pub async fn tables(&self, database: &str) -> Result<Vec<String>> {
        let database = self.find_database(database).await?;
        let mut names = self.tables_folder(&database).await?.tables().await?;
        names.extend(self.links_folder(&database).documents().await?);
        names.sort();
        names.dedup();
        Ok(self.seen_in(&database, names))
    }

    /// The tables of the wanted databases, sorted.
    pub async fn all_tables(&self, wanted: &(dyn Fn(&str) -> bool + Sync)) -> Result<Vec<TableName>> {
        let mut names = Vec::new();
        for database in self.databases().await?.into_iter().filter(|database| wanted(database)) {
            names.extend(
                self.tables(&database)
                    .await?
                    .iter()
                    .filter_map(|table| TableName::new(&database, table).ok()),
            );
        }
        Ok(names)
    }

    /// The table's own spelling of `name`.
    pub async fn find_table(&self, name: &TableName) -> Result<TableName> {
        Ok(self.locate(name).await?.name)
    }

    pub(crate) async fn folder_of(&self, name: &TableName) -> Result<Place> {
        Ok(self.locate(name).await?.folder)
    }

    async fn locate_exactly(&self, name: &TableName) -> Result<Option<Found>> {
        let found = |folder, is_linked| Some(Found { name: name.clone(), folder, is_linked });
        let usual = self.database_folder(name.database()).join(name.table());
        if usual.holds_table().await? {
            return Ok(found(usual, false));
        }
        if let Some(Link { location }) = self.link_file(name).read_json().await? {
            return Ok(found(Place::parse(&location, &self.buckets)?, true));
        }
        let folder = self.tables_folder(name.database()).await?.join(name.table());
        Ok(if folder.holds_table().await? { found(folder, false) } else { None })
    }

    async fn locate(&self, name: &TableName) -> Result<Found> {
        self.require_sight(name)?;
        if let Some(found) = self.locate_exactly(name).await? {
            return Ok(found);
        }
        let database = self
            .find_database(name.database())
            .await
            .map_err(|error| error.within(format!("there is no table {name}")))?;
        let tables = self.tables(&database).await?;
        if let Some(table) = find(&tables, name.table())
            && let Some(found) = self.locate_exactly(&TableName::new(&database, &table)?).await?
        {
            return Ok(found);
        }
        if self.find_view(name).await?.is_some() {
            return Err(Error::invalid(format!("{name} is a view, not a table"))
                .with_help("a view can be queried, replaced, or dropped with DROP VIEW"));
        }
        if let Some((_, source)) = self.source(name).await? {
            if source.hudi_path().is_some() {
                return Err(Error::invalid(format!("{name} is a Hudi table, and this is for Paimon's"))
                    .with_help("sys.migrate_table makes a Paimon table of it"));
            }
            return Err(Error::invalid(format!("{name} is a source, which only a job reads"))
                .with_help(format!("write CREATE JOB name AS INSERT INTO a_table SELECT * FROM {name}")));
        }
        Err(Error::new(ErrorKind::NotFound, format!("table {name} does not exist"))
            .with_help(format!("list the tables with SHOW TABLES IN {database}"))
            .with_suggestion(name.table(), tables.iter().map(String::as_str)))
    }

    /// For one who may read all of it. [`Catalog::table_for`] opens it on another privilege.
    pub async fn table(&self, name: &TableName) -> Result<Table> {
        self.require_on(Privilege::Select, name)?;
        self.open_table(name, &self.runtime).await
    }

    /// As [`Catalog::table`], for reading a few rows. In a server, such reads have threads of their own.
    pub async fn table_for_look_ups(&self, name: &TableName) -> Result<Table> {
        self.require_on(Privilege::Select, name)?;
        self.open_table(name, self.service.as_ref().map_or(&self.runtime, |service| &service.look_ups)).await
    }

    pub(crate) async fn open_table(&self, name: &TableName, runtime: &Arc<Runtime>) -> Result<Table> {
        let opened = || self.opened.lock().expect("nothing panics under this lock");
        let known = opened().get(name).cloned();
        if let Some(known) = known {
            match known.reopen(runtime.clone()).await {
                Ok(table) if table.schema().id == known.schema().id => return Ok(table),
                _ => drop(opened().remove(name)),
            }
        }
        let found = self.locate(name).await?;
        let storage = self.with_metastore_lock(found.folder.storage()?, &found.name);
        let table = Table::open(&found.name.to_string(), storage, runtime.clone()).await?;
        // A linked table's files outlive its name, so finding them again would prove nothing.
        if !found.is_linked && found.name == *name && opened().len() < MAX_OPENED {
            opened().insert(found.name, table.clone());
        }
        Ok(table)
    }

    /// For an errand. Whoever sent it has checked the rights.
    pub async fn table_for_errand(&self, address: &tarn_table::TableAddress) -> Result<Table> {
        self.require(Privilege::Admin)?;
        address.open(Place::parse(address.location(), &self.buckets)?.storage()?, self.runtime.clone()).await
    }

    /// A table's schemas and snapshots, even if it has features that Tarn cannot read.
    pub async fn outline(&self, name: &TableName) -> Result<Outline> {
        let found = self.locate(name).await?;
        Ok(Outline::new(
            &found.name.to_string(),
            self.with_metastore_lock(found.folder.storage()?, &found.name),
        ))
    }

    /// `None` unless a table is spelt exactly so.
    pub(crate) async fn exact_outline(&self, name: &TableName) -> Result<Option<Outline>> {
        let found = self.locate_exactly(name).await?;
        found.map(|found| Ok(Outline::new(&name.to_string(), found.folder.storage()?))).transpose()
    }

    /// A table's definition, even if it has features that Tarn cannot read.
    pub async fn table_schema(&self, name: &TableName) -> Result<TableSchema> {
        self.outline(name).await?.schema().await
    }

    /// Whether the table has a location of its own, where its files stay when it is dropped.
    pub async fn is_external(&self, name: &TableName) -> Result<bool> {
        Ok(self.locate(name).await?.is_linked)
    }

    /// `name` in its database's spelling, if nothing has it.
    pub(crate) async fn vacant(&self, name: &TableName) -> Result<TableName> {
        self.require_creation(name)?;
        let database = self.find_database(name.database()).await?;
        if let Some(existing) = find(&self.tables(&database).await?, name.table()) {
            return Err(already_exists(&TableName::new(&database, &existing)?));
        }
        self.check_no_view(name).await?;
        self.check_no_source(name).await?;
        TableName::new(&database, name.table())
    }

    async fn link(&self, name: &TableName, folder: &Place) -> Result<()> {
        self.database_folder(name.database()).create_folder().await?;
        self.links_folder(name.database()).create_folder().await?;
        let link = Link { location: folder.to_string() };
        let is_new = self.link_file(name).write_json(&link, false, self.runtime.new_id()).await?;
        is_new.then_some(()).ok_or_else(|| already_exists(name))
    }

    /// The option `path` gives the table a location of its own.
    pub async fn create_table(&self, name: &TableName, definition: TableDefinition) -> Result<Table> {
        self.create(name, definition, false).await
    }

    /// For [`Self::fill_new_table`]. Whoever hears of the table may cancel the call before it returns, which takes the table back.
    pub async fn create_table_to_fill(&self, name: &TableName, definition: TableDefinition) -> Result<Table> {
        self.create(name, definition, true).await
    }

    async fn create(
        &self,
        name: &TableName,
        mut definition: TableDefinition,
        is_to_fill: bool,
    ) -> Result<Table> {
        let name = self.vacant(name).await?;
        definition.options.iter().try_for_each(|(key, value)| self.check_option(key, value))?;
        self.check_synced(&name, &definition.options).await?;
        let own =
            definition.options.remove(LOCATION).map(|location| self.own_location(&location)).transpose()?;
        let folder = match &own {
            Some(folder) if folder.holds_table().await? => {
                return Err(Error::invalid(format!("cannot create {name}: {folder} already holds a table"))
                    .with_help(format!("name it with CALL sys.register_table('{name}', '{folder}')")));
            }
            Some(folder) => {
                check_empty(&name, folder, "give an empty folder").await?;
                folder.clone()
            }
            None => {
                self.check_folder_is_free(&name).await?;
                self.tables_folder(name.database()).await?.join(name.table())
            }
        };
        let lock = folder.lock_for_creation().await?;
        let storage = self.with_metastore_lock(folder.storage()?, &name);
        let table = Table::create(&name.to_string(), storage, self.runtime.clone(), definition).await?;
        drop(lock);
        if own.is_some() {
            self.link(&name, &folder).await?;
        }
        self.note_created((&name).into()).await?;
        let mut unless_finished = TakeBack(is_to_fill.then(|| (self.clone(), name.clone())));
        self.notice(std::slice::from_ref(&name)).await;
        unless_finished.0 = None;
        // A filter or mask that outlived an earlier table of the name holds for its maker too.
        Ok(self.guarded(table, &name))
    }

    /// Gives a name to a table that lies outside the warehouse.
    pub async fn register_table(&self, name: &TableName, location: &str) -> Result<()> {
        let (name, folder) = (self.vacant(name).await?, self.own_location(location)?);
        if !folder.holds_table().await? {
            return Err(Error::invalid(format!("{folder} holds no Paimon table"))
                .with_help("give the folder that has schema/ and snapshot/ in it"));
        }
        self.link(&name, &folder).await?;
        self.note_created((&name).into()).await?;
        self.notice(&[name]).await;
        Ok(())
    }

    /// Deletes the table and its data, between two commits. One with a location of its own keeps its files.
    pub async fn drop_table(&self, name: &TableName) -> Result<()> {
        let Found { name, folder, is_linked } = self.locate(name).await?;
        self.require_on(Privilege::Drop, &name)?;
        self.note_dropping((&name).into()).await?;
        let names = [name];
        if is_linked {
            self.notice(&names).await;
            self.link_file(&names[0]).remove_file().await?;
        } else {
            let _lock = folder.storage()?.lock().await?;
            self.notice(&names).await;
            withdraw_iceberg(&names[0], &folder).await?;
            folder.remove_folder(self.runtime.new_id()).await?;
        }
        self.notice(&names).await;
        Ok(())
    }

    /// Happens between two commits. Writers that still hold the old name fail, unless the table has its own location.
    pub async fn rename_table(&self, name: &TableName, new_name: &TableName) -> Result<()> {
        // Under another name, other grants would show its rows.
        [Privilege::Alter, Privilege::Select]
            .into_iter()
            .try_for_each(|privilege| self.require_on(privilege, name))?;
        self.require_creation(new_name)?;
        let Found { name, folder, is_linked } = self.locate(name).await?;
        let new_name = TableName::new(&self.find_database(new_name.database()).await?, new_name.table())?;
        if self.find_table(&new_name).await.is_ok_and(|existing| existing != name) {
            return Err(already_exists(&new_name));
        }
        self.check_no_view(&new_name).await?;
        self.check_no_source(&new_name).await?;
        let rename = async {
            if is_linked {
                self.link(&new_name, &folder).await?;
                return self.link_file(&name).remove_file().await;
            }
            let database = self.tables_folder(new_name.database()).await?;
            database.create_folder().await?;
            let _lock = folder.storage()?.lock().await?;
            withdraw_iceberg(&name, &folder).await?;
            folder.rename_folder(&database.join(new_name.table())).await
        };
        let renamed = self.with_rules_moved(&name, &new_name, rename).await;
        // An Iceberg view spells out the table's folder. If it cannot be written now, the next commit will.
        if let Ok(table) =
            self.open_table(if renamed.is_ok() { &new_name } else { &name }, &self.runtime).await
        {
            drop(table.publish_iceberg().await);
        }
        renamed?;
        self.notice(&[name, new_name]).await;
        Ok(())
    }

    /// Runs the first load of a table that was made for it. If that fails or is dropped, so is the table.
    pub async fn fill_new_table<T>(
        &self,
        name: &TableName,
        load: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut unless_finished = TakeBack(Some((self.clone(), name.clone())));
        let outcome = load.await;
        if outcome.is_err() {
            drop(self.drop_table_if_unused(name).await);
        }
        unless_finished.0 = None;
        outcome
    }

    /// Takes back a table that was created for a load which failed, unless anything was committed to it.
    pub async fn drop_table_if_unused(&self, name: &TableName) -> Result<()> {
        let Found { name, folder, is_linked } = self.locate(name).await?;
        let storage = folder.storage()?;
        let (lock, outline) = (storage.lock().await?, Outline::new(&name.to_string(), storage));
        if outline.latest_snapshot().await?.is_some() {
            return Ok(());
        }
        outline.withdraw_iceberg().await?;
        if is_linked {
            self.link_file(&name).remove_file().await?;
        }
        if self.principal.user().is_some() {
            self.note_dropping((&name).into()).await?;
        }
        // A location that the user chose may hold files that are not ours.
        let ours = if is_linked { folder.join("schema") } else { folder };
        ours.remove_folder(self.runtime.new_id()).await?;
        drop(lock);
        self.notice(&[name]).await;
        Ok(())
    }
}

struct TakeBack(Option<(Catalog, TableName)>);

impl Drop for TakeBack {
    fn drop(&mut self) {
        if let Some(((catalog, name), threads)) =
            self.0.take().zip(tokio::runtime::Handle::try_current().ok())
        {
            let ending = catalog.buckets.ending_tasks();
            ending.spawn_on(async move { catalog.drop_table_if_unused(&name).await }, &threads);
        }
    }
}

/// A view that stayed would name files that have gone, so a failure stops the drop or the rename.
async fn withdraw_iceberg(name: &TableName, folder: &Place) -> Result<()> {
    Outline::new(&name.to_string(), folder.storage()?).withdraw_iceberg().await.map_err(|error| {
        error.within(format!("cannot remove the Iceberg view of {name}")).with_help(format!(
            "mend the cause, or give the view up with ALTER TABLE {name} RESET ('metadata.iceberg.storage')"
        ))
    })
}

pub(crate) fn already_exists(name: &TableName) -> Error {
    Error::new(ErrorKind::AlreadyExists, format!("table {name} already exists"))
}
