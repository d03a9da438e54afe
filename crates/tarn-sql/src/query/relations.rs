//! Opens the tables and files that one query names, as that query's own catalog.

use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider,
};
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use tarn_table::Result;

use super::dialect::FILES;
use super::time_travel::Versions;
use super::{CATALOG, Order, Passthrough, Spellings};
use crate::Session;
use crate::error::OrError;
use crate::provider::Relation;

pub(super) struct Relations<'a> {
    pub(super) session: &'a Session,
    pub(super) order: Order,
    pub(super) passthrough: Option<Passthrough<'a>>,
    pub(super) versions: Versions,
    pub(super) spellings: &'a mut Spellings,
    /// The stored tables whose newest rows the query reads.
    pub(super) tables: Vec<String>,
}

impl Relations<'_> {
    pub(super) async fn register(&mut self, state: &mut SessionState, statement: &Statement) -> Result<()> {
        let catalog = Arc::new(MemoryCatalogProvider::new());
        for reference in state.resolve_table_references(statement).or_error()? {
            let bare = reference.schema().is_none().then(|| reference.table());
            if bare.is_some_and(|name| state.table_functions().contains_key(name)) {
                continue;
            }
            let database =
                reference.schema().map_or_else(|| self.session.database.to_lowercase(), str::to_owned);
            let schema = catalog.schema(&database).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
            if schema.table_exist(reference.table()) {
                continue;
            }
            let relation = match bare.and_then(|name| self.session.memory_tables.get(name)) {
                Some(relation) => relation.clone(),
                None if database == FILES => {
                    Relation::files(reference.table(), self.order, self.passthrough.as_ref()).await?
                }
                None => self.stored(&reference).await?,
            };
            self.spellings.add_table(self.versions.split(reference.table()).0, &relation.schema);
            schema.register_table(reference.table().into(), relation.provider).or_error()?;
            catalog.register_schema(&database, schema).or_error()?;
        }
        let catalogs = MemoryCatalogProviderList::new();
        catalogs.register_catalog(CATALOG.into(), catalog);
        state.register_catalog_list(Arc::new(catalogs));
        Ok(())
    }

    /// `table`, then perhaps `$branch_name`, then perhaps a system table such as `$files`.
    async fn stored(&mut self, reference: &TableReference) -> Result<Relation> {
        let mut name: Vec<String> =
            reference.to_vec().iter().map(|part| self.spellings.word(part).to_owned()).collect();
        let written = name.pop().unwrap_or_default();
        let (written, version) = self.versions.split(&written);
        let mut parts = written.split('$').peekable();
        name.extend(parts.next().map(Into::into));
        let table_name =
            self.session.table_name(&name).map_err(|error| match written.contains(['/', '.']) {
                true => {
                    error.with_help(format!("to read a file, put its path in single quotes: '{written}'"))
                }
                false => error,
            })?;
        let mut table = self.session.catalog.table(&table_name).await?;
        if let Some(branch) = parts.next_if(|part| part.starts_with("branch_")) {
            table = table.branch(&branch["branch_".len()..]).await?;
        }
        match version {
            Some(version) => table = table.at(version).await?,
            None => self.tables.push(table.name().into()),
        }
        match Vec::from_iter(parts).join("$").to_lowercase().as_str() {
            "" => Ok(Relation::table(&table, table.scan(), self.order)),
            "ro" => Ok(Relation::table(&table, table.scan().read_optimized(), self.order)),
            system => Relation::system(&table, system).await,
        }
    }
}
