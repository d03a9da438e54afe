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
use super::{CATALOG, Order, Passthrough, Spellings};
use crate::Session;
use crate::error::OrError;
use crate::provider::Relation;

pub(super) async fn register(
    session: &Session,
    state: &mut SessionState,
    statement: &Statement,
    order: Order,
    passthrough: Option<&Passthrough<'_>>,
    spellings: &mut Spellings,
) -> Result<()> {
    let catalog = Arc::new(MemoryCatalogProvider::new());
    for reference in state.resolve_table_references(statement).or_error()? {
        let bare = reference.schema().is_none().then(|| reference.table());
        if bare.is_some_and(|name| state.table_functions().contains_key(name)) {
            continue;
        }
        let database = reference.schema().map_or_else(|| session.database.to_lowercase(), str::to_owned);
        let schema = catalog.schema(&database).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
        if schema.table_exist(reference.table()) {
            continue;
        }
        let relation = match bare.and_then(|name| session.memory_tables.get(name)) {
            Some(relation) => relation.clone(),
            None if database == FILES => Relation::files(reference.table(), order, passthrough).await?,
            None => stored(session, &reference, order, spellings).await?,
        };
        spellings.add_table(reference.table(), &relation.schema);
        schema.register_table(reference.table().into(), relation.provider).or_error()?;
        catalog.register_schema(&database, schema).or_error()?;
    }
    let catalogs = MemoryCatalogProviderList::new();
    catalogs.register_catalog(CATALOG.into(), catalog);
    state.register_catalog_list(Arc::new(catalogs));
    Ok(())
}

async fn stored(
    session: &Session,
    reference: &TableReference,
    order: Order,
    spellings: &Spellings,
) -> Result<Relation> {
    let mut name: Vec<String> =
        reference.to_vec().iter().map(|part| spellings.word(part).to_owned()).collect();
    let written = name.pop().unwrap_or_default();
    let (table, system) =
        written.split_once('$').map_or((written.as_str(), None), |(table, system)| (table, Some(system)));
    name.push(table.into());
    let table_name = session.table_name(&name).map_err(|error| match table.contains(['/', '.']) {
        true => error.with_help(format!("to read a file, put its path in single quotes: '{table}'")),
        false => error,
    })?;
    let table = session.catalog.table(&table_name).await?;
    match system {
        Some(system) => Relation::system(&table, system).await,
        None => Ok(Relation::table(table, order)),
    }
}
