//! Databases and tables by name, from a warehouse folder laid out `<db>.db/<table>/`.
//!
//! This crate knows nothing of SQL or of rows. Names keep their case, and match without regard to it.

mod folders;
mod name;
mod views;

use std::path::PathBuf;
use std::sync::Arc;

use tarn_table::{
    Error, ErrorKind, Result, Runtime, Storage, Table, TableDefinition, TableSchema, same_name,
};

pub use name::TableName;
pub use views::View;

/// The database that always exists.
pub const DEFAULT_DATABASE: &str = "default";

#[derive(Clone)]
pub struct Catalog {
    root: PathBuf,
    runtime: Arc<Runtime>,
}

impl Catalog {
    /// The folder is made when something is first created in it.
    pub fn open(warehouse: &str, runtime: Arc<Runtime>) -> Result<Self> {
        let folder = warehouse.strip_prefix("file://").unwrap_or(warehouse);
        if let Some((scheme, _)) = folder.split_once("://") {
            return Err(Error::unsupported(format!("{scheme}:// warehouses are not supported"))
                .with_help("give a local folder"));
        }
        let root = std::path::absolute(folder)
            .map_err(|cause| Error::io(format!("open the warehouse '{warehouse}'"), cause))?;
        if root.is_file() {
            return Err(
                Error::invalid(format!("the warehouse {warehouse} is a file")).with_help("give a folder")
            );
        }
        Ok(Self { root, runtime })
    }

    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    /// The warehouse's folder.
    pub fn location(&self) -> String {
        self.root.display().to_string()
    }

    fn database_folder(&self, database: &str) -> PathBuf {
        self.root.join(format!("{database}.db"))
    }

    fn table_folder(&self, name: &TableName) -> PathBuf {
        self.database_folder(name.database()).join(name.table())
    }

    /// Sorted.
    pub async fn databases(&self) -> Result<Vec<String>> {
        let folders = folders::list(self.root.clone(), |path| path.is_dir()).await?;
        let mut names: Vec<String> = folders
            .iter()
            .filter_map(|folder| folder.strip_suffix(".db"))
            .chain([DEFAULT_DATABASE])
            .map(Into::into)
            .collect();
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// The database's own spelling of `name`.
    pub async fn find_database(&self, name: &str) -> Result<String> {
        let databases = self.databases().await?;
        find(&databases, name).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("database {name} does not exist"))
                .with_help(format!("create it with CREATE DATABASE {name}"))
                .with_suggestion(name, databases.iter().map(String::as_str))
        })
    }

    pub async fn create_database(&self, name: &str) -> Result<()> {
        name::check("database", name)?;
        if same_name(name, "sys") {
            return Err(Error::invalid("the database name sys is reserved"));
        }
        if find(&self.databases().await?, name).is_some()
            || !folders::create(self.database_folder(name)).await?
        {
            return Err(Error::new(ErrorKind::AlreadyExists, format!("database {name} already exists")));
        }
        Ok(())
    }

    /// Without `cascade`, only an empty database is dropped.
    pub async fn drop_database(&self, name: &str, cascade: bool) -> Result<()> {
        let name = self.find_database(name).await?;
        if name == DEFAULT_DATABASE {
            return Err(Error::invalid("the database default cannot be dropped"));
        }
        let tables = self.tables(&name).await?;
        let contents = [tables.clone(), self.views(&name).await?].concat();
        if !contents.is_empty() && !cascade {
            return Err(Error::invalid(format!("database {name} still has tables: {}", contents.join(", ")))
                .with_help("drop them first, or add CASCADE"));
        }
        for table in tables {
            self.drop_table(&TableName::new(&name, &table)?).await?;
        }
        folders::remove(self.database_folder(&name), self.runtime.new_id()).await
    }

    /// Sorted.
    pub async fn tables(&self, database: &str) -> Result<Vec<String>> {
        folders::list(self.database_folder(&self.find_database(database).await?), folders::holds_table).await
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
        if folders::holds_table(&self.table_folder(name)) {
            return Ok(name.clone());
        }
        let database = self
            .find_database(name.database())
            .await
            .map_err(|error| error.within(format!("there is no table {name}")))?;
        let tables = self.tables(&database).await?;
        match find(&tables, name.table()) {
            Some(table) => TableName::new(&database, &table),
            None if self.find_view(name).await?.is_some() => {
                Err(Error::invalid(format!("{name} is a view, not a table"))
                    .with_help("a view can be queried, replaced, or dropped with DROP VIEW"))
            }
            None => Err(Error::new(ErrorKind::NotFound, format!("table {name} does not exist"))
                .with_help(format!("list the tables with SHOW TABLES IN {database}"))
                .with_suggestion(name.table(), tables.iter().map(String::as_str))),
        }
    }

    async fn locate(&self, name: &TableName) -> Result<(TableName, Storage)> {
        let name = self.find_table(name).await?;
        Storage::local(self.table_folder(&name)).map(|storage| (name, storage))
    }

    pub async fn table(&self, name: &TableName) -> Result<Table> {
        let (name, storage) = self.locate(name).await?;
        Table::open(&name.to_string(), storage, self.runtime.clone()).await
    }

    /// A table's definition, even if it has features that Tarn cannot read.
    pub async fn table_schema(&self, name: &TableName) -> Result<TableSchema> {
        let (name, storage) = self.locate(name).await?;
        Table::read_schema(&name.to_string(), &storage).await
    }

    pub async fn create_table(&self, name: &TableName, definition: TableDefinition) -> Result<Table> {
        let database = self.find_database(name.database()).await?;
        if let Some(existing) = find(&self.tables(&database).await?, name.table()) {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("table {database}.{existing} already exists"),
            ));
        }
        self.check_no_view(name).await?;
        let name = TableName::new(&database, name.table())?;
        Table::create(
            &name.to_string(),
            Storage::local(self.table_folder(&name))?,
            self.runtime.clone(),
            definition,
        )
        .await
    }

    /// Deletes the table and its data. It vanishes at once, between two commits.
    pub async fn drop_table(&self, name: &TableName) -> Result<()> {
        let (name, storage) = self.locate(name).await?;
        let _lock = storage.lock().await?;
        folders::remove(self.table_folder(&name), self.runtime.new_id()).await
    }

    /// Happens between two commits. Writers that still hold the old name fail.
    pub async fn rename_table(&self, name: &TableName, new_name: &TableName) -> Result<()> {
        let (name, storage) = self.locate(name).await?;
        let new_name = TableName::new(&self.find_database(new_name.database()).await?, new_name.table())?;
        if self.find_table(&new_name).await.is_ok_and(|existing| existing != name) {
            return Err(Error::new(ErrorKind::AlreadyExists, format!("table {new_name} already exists")));
        }
        self.check_no_view(&new_name).await?;
        folders::create(self.database_folder(new_name.database())).await?;
        let _lock = storage.lock().await?;
        folders::rename(self.table_folder(&name), self.table_folder(&new_name)).await
    }

    /// Takes back a table that was created for a load which failed, unless anything was committed to it.
    pub async fn drop_table_if_unused(&self, name: &TableName) -> Result<()> {
        let table = self.table(name).await?;
        let (name, storage) = self.locate(name).await?;
        let _lock = storage.lock().await?;
        match table.latest_snapshot().await? {
            Some(_) => Ok(()),
            None => folders::remove(self.table_folder(&name), self.runtime.new_id()).await,
        }
    }
}

/// Other engines can make names that differ only in case, so the exact spelling goes first.
fn find(names: &[String], wanted: &str) -> Option<String> {
    names
        .iter()
        .find(|name| *name == wanted)
        .or_else(|| names.iter().find(|name| same_name(name, wanted)))
        .cloned()
}
