//! Views: named queries, each a JSON file in its database's `.views` folder, where other engines do not look.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_table::{Error, ErrorKind, Field, Result};

use crate::place::Place;
use crate::{Catalog, Privilege, TableName, find};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct View {
    /// Its unqualified names are in the view's database.
    pub query: String,
    /// Empty to keep the query's own.
    pub columns: Vec<String>,
    /// The query's columns that those stand for, so that they do not shift when a table under `*` changes.
    /// Empty to go by position.
    #[serde(default)]
    pub sources: Vec<String>,
    pub comment: Option<String>,
    /// The columns' types, if the engine that made the view gave them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Field>,
    /// The query as other engines spell it, by their name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dialects: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, String>,
}

impl Catalog {
    fn view_folder(&self, database: &str) -> Place {
        self.database_folder(database).join(".views")
    }

    fn view_file(&self, name: &TableName) -> Place {
        self.view_folder(name.database()).join(&format!("{}.json", name.table()))
    }

    /// Sorted.
    pub async fn views(&self, database: &str) -> Result<Vec<String>> {
        Ok(self.seen_in(database, self.view_folder(&self.find_database(database).await?).documents().await?))
    }

    /// The view's own spelling of `name`, if there is such a view.
    pub(crate) async fn find_view(&self, name: &TableName) -> Result<Option<TableName>> {
        let Some(database) = find(&self.databases().await?, name.database()) else { return Ok(None) };
        find(&self.views(&database).await?, name.table())
            .map(|view| TableName::new(&database, &view))
            .transpose()
    }

    pub async fn view(&self, name: &TableName) -> Result<Option<(TableName, View)>> {
        let Some(name) = self.find_view(name).await? else { return Ok(None) };
        let view = self.view_file(&name).read_json().await.map_err(|error| match error.kind() {
            ErrorKind::Corrupt => error.with_help("create the view again"),
            _ => error,
        })?;
        Ok(view.map(|view| (name, view)))
    }

    pub async fn create_view(&self, name: &TableName, view: &View, replace: bool) -> Result<()> {
        let old = self.find_view(name).await?;
        match &old {
            Some(old) if replace => self.require_on(Privilege::Alter, old)?,
            _ => self.require_creation(name)?,
        }
        let database = self.find_database(name.database()).await?;
        if let Some(table) = find(&self.tables(&database).await?, name.table()) {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("table {database}.{table} already exists"),
            ));
        }
        self.check_no_source(name).await?;
        let name = old.clone().map_or_else(|| TableName::new(&database, name.table()), Ok)?;
        self.database_folder(&database).create_folder().await?;
        self.view_folder(&database).create_folder().await?;
        match self.view_file(&name).write_json(view, replace, self.runtime.new_id()).await? {
            true if old.is_none() => self.note_created((&name).into()).await,
            true => Ok(()),
            false => Err(Error::new(ErrorKind::AlreadyExists, format!("view {name} already exists"))
                .with_help("use CREATE OR REPLACE VIEW")),
        }
    }

    pub async fn drop_view(&self, name: &TableName) -> Result<()> {
        self.require_sight(name)?;
        match self.find_view(name).await? {
            Some(name) => {
                self.require_on(Privilege::Drop, &name)?;
                self.note_dropping((&name).into()).await?;
                self.view_file(&name).remove_file().await
            }
            None => Err(Error::new(ErrorKind::NotFound, format!("view {name} does not exist"))),
        }
    }

    pub(crate) async fn check_no_view(&self, name: &TableName) -> Result<()> {
        self.find_view(name).await?.map_or(Ok(()), |view| {
            Err(Error::new(ErrorKind::AlreadyExists, format!("view {view} already exists")))
        })
    }
}
