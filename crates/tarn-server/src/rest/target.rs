//! What a request's path names, and who asks.

use std::sync::Arc;

use axum::extract::{FromRequestParts, MatchedPath};
use axum::http::Uri;
use axum::http::request::Parts;
use percent_encoding::percent_decode_str;
use tarn_catalog::{Catalog, Privilege, TableName};
use tarn_table::{Error, ErrorKind, Outline, Result, Table};

use super::{About, Answer, Refusal};
use crate::engine::{Caller, Engine, Work};
use crate::http::Api;

pub(super) struct Target {
    pub(super) engine: Arc<Engine>,
    pub(super) catalog: Catalog,
    pub(super) caller: Caller,
    /// These are empty if the path has none.
    pub(super) database: String,
    pub(super) object: String,
    pub(super) item: String,
}

impl FromRequestParts<Arc<Api>> for Target {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Answer<Self> {
        let found = &parts.extensions;
        let (Some(route), Some(uri), Some(caller)) =
            (found.get::<MatchedPath>(), found.get::<Uri>(), found.get::<Caller>())
        else {
            return Err(Error::new(ErrorKind::Internal, "the request has no route or no caller").into());
        };
        // Paimon encodes a path as a form, with + for a space.
        let part = |name: &str| {
            let raw = route
                .as_str()
                .split('/')
                .zip(uri.path().split('/'))
                .find(|(part, _)| *part == name)
                .map_or("", |(_, raw)| raw);
            percent_decode_str(&raw.replace('+', " ")).decode_utf8_lossy().into_owned()
        };
        Ok(Self {
            engine: api.engine.clone(),
            catalog: caller.catalog.clone(),
            caller: caller.clone(),
            database: part("{database}"),
            object: part("{object}"),
            item: part("{item}"),
        })
    }
}

impl Target {
    /// The table or view, without any `$branch_name` or system table after it.
    pub(super) fn name(&self) -> Result<TableName> {
        TableName::new(&self.database, self.object.split('$').next().unwrap_or_default())
    }

    pub(super) fn branch(&self) -> Option<&str> {
        self.object.split('$').nth(1)?.strip_prefix("branch_")
    }

    pub(super) async fn database(&self) -> Answer<String> {
        self.catalog.find_database(&self.database).await.about("DATABASE", &self.database)
    }

    /// Engines ask for a table first, and for a view only if they hear that there is none.
    pub(super) async fn table_name(&self) -> Answer<TableName> {
        let found = async { self.catalog.find_table(&self.name()?).await }.await;
        let missing = |error: Error| match error.kind() {
            ErrorKind::Invalid => Error::new(ErrorKind::NotFound, error.message()),
            _ => error,
        };
        found.map_err(missing).about("TABLE", &self.object)
    }

    /// Each must be on all of the table.
    async fn require(&self, privileges: &[Privilege]) -> Answer<TableName> {
        let name = self.table_name().await?;
        privileges.iter().try_for_each(|privilege| self.catalog.require_on(*privilege, &name))?;
        Ok(name)
    }

    pub(super) async fn outline(&self, privileges: &[Privilege]) -> Answer<Outline> {
        let outline =
            self.catalog.outline(&self.require(privileges).await?).await.about("TABLE", &self.object)?;
        let Some(branch) = self.branch() else { return Ok(outline) };
        let outline = outline.branch(branch)?;
        outline.first_schema().await.map(|_| outline).about("TABLE", &self.object)
    }

    pub(super) async fn table(&self, privileges: &[Privilege]) -> Answer<Table> {
        let table = self
            .catalog
            .table_for(privileges[0], &self.require(privileges).await?)
            .await
            .about("TABLE", &self.object)?;
        match self.branch() {
            Some(branch) => table.branch(branch).await.about("TABLE", &self.object),
            None => Ok(table),
        }
    }

    /// Makes a change to its end, even if the client leaves, and puts it on the table's timeline if it fails.
    pub(super) async fn change<T: Send + 'static>(
        &self,
        action: &str,
        change: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let work = match self.name() {
            Ok(name) => Work::write(action, &name, true),
            Err(_) => Work::change(format!("{action} {}", self.database)),
        };
        self.engine.perform(&self.caller, work, change).await
    }
}
