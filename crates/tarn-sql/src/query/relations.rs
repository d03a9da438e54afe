//! Opens the tables and files that one query names, as that query's own catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider,
};
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use tarn_catalog::{Privilege, TableName};
use tarn_table::{Error, Field, Result};

use super::dialect::FILES;
use super::time_travel::{Past, Versions};
use super::{CATALOG, Order, Passthrough, Spellings};
use crate::Session;
use crate::error::OrError;
use crate::provider::Relation;
use crate::zone::Zone;

pub(super) struct Relations<'a> {
    pub(super) session: &'a Session,
    pub(super) order: Order,
    pub(super) passthrough: Option<Passthrough<'a>>,
    pub(super) versions: Versions,
    pub(super) spellings: &'a mut Spellings,
    /// The stored tables whose newest rows the query reads.
    pub(super) tables: Vec<String>,
    pub(super) reads: BTreeMap<String, String>,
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
                    self.reads.insert(reference.table().into(), "file".into());
                    let verbatim = |columns: &[Field]| {
                        self.passthrough
                            .as_ref()
                            .map(|passthrough| passthrough.verbatim(columns))
                            .unwrap_or_default()
                    };
                    Relation::files(&self.session.catalog, reference.table(), self.order, verbatim).await?
                }
                None if database == "sys" && reference.table() == "audit" => {
                    let table = self.session.catalog.audit_table().await?;
                    Relation::table(&table, table.scan(), self.order, &self.session.zone)
                }
                None if database == "sys" => Relation::warehouse(self.session, reference.table())?,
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
        let (written, past) = self.versions.split(&written);
        let mut parts = written.split('$').peekable();
        name.extend(parts.next().map(Into::into));
        let (session, order) = (self.session, self.order);
        let table_name = session.table_name(&name).map_err(|error| match written.contains(['/', '.']) {
            true => error.with_help(format!("to read a file, put its path in single quotes: '{written}'")),
            false => error,
        })?;
        let (is_job, opened) = (
            session.readable_sources.is_some(),
            session.catalog.table_for(Privilege::Select, &table_name).await,
        );
        let is_temporary =
            matches!(&name[..], [only] if session.temporary_views.contains_key(&only.to_lowercase()));
        if (is_job || opened.is_err() && !is_temporary)
            && matches!(past, None | Some(Past::LookUp))
            && parts.peek().is_none()
            && let Some((name, source)) = session.source(&name).await?
        {
            if past.is_some() && is_job {
                return Err(Error::unsupported(format!(
                    "{name} is a source, and a job looks rows up in tables"
                ))
                .with_help("keep a copy of it in a table, with a job of its own"));
            }
            session.catalog.require_reading(&name)?;
            self.reads.insert(name.to_string(), "source".into());
            return session.source_relation(name, source).await;
        }
        if (opened.is_err() || !session.temporary_views.is_empty())
            && let Some(view) = session.view(&name).await?
        {
            if past.is_some() || parts.next().is_some() {
                return Err(Error::invalid(format!(
                    "{} is a view, which has no past and no system tables",
                    view.name
                )));
            }
            if view.database.is_some() {
                session.catalog.require_reading(&table_name)?;
            }
            let mut planned = session
                .plan_view(&view, order)
                .await
                .map_err(|error| error.within(format!("in view {}", view.name)))?;
            self.tables.append(&mut planned.tables);
            self.reads.append(&mut planned.reads);
            return Ok(Relation::view(planned));
        }
        let mut table = opened?;
        if let Some(branch) = parts.next_if(|part| part.starts_with("branch_")) {
            table = table.branch(&branch["branch_".len()..]).await?;
        }
        let system = Vec::from_iter(parts).join("$").to_lowercase();
        self.reads.insert(table.name().into(), "table".into());
        let is_of_rows = ["", "ro", "audit_log"].contains(&system.as_str());
        // A job follows stored changes. Statistics and partitions' names quote values, and snapshots count rows.
        let needs_all = match system.as_str() {
            _ if is_job => true,
            "schemas" | "options" | "branches" | "consumers" => false,
            "snapshots" | "tags" => {
                session.catalog.restriction(&table_name, &table)?.is_some_and(|own| !own.filters.is_empty())
            }
            _ => !is_of_rows,
        };
        if needs_all {
            session.catalog.require_on(Privilege::Select, &table_name)?;
        }
        if is_job && !matches!(past, Some(Past::LookUp)) && ["", "audit_log"].contains(&system.as_str()) {
            // It could be another reader's.
            if matches!(past, Some(Past::Stream(hints)) if hints.contains_key("consumer-id")) {
                session.catalog.require_on(Privilege::Maintain, &table_name)?;
            }
            let source = tarn_ingest::lake_source(
                &table,
                past.map(Past::as_start).transpose()?.unwrap_or_default(),
                !system.is_empty(),
            );
            return Ok(Relation::source(TableName::parse(table.name(), "")?, source, None, &session.zone));
        }
        let is_present = matches!(past, None | Some(Past::LookUp)) && !table.name().contains('$');
        match past {
            Some(Past::Stream(hints)) => {
                let (key, value) = hints
                    .first_key_value()
                    .map(|(key, value)| (key.as_str(), value.as_str()))
                    .unwrap_or_default();
                return Err(Error::unsupported(format!(
                    "the hint '{key}' = '{value}' is not supported here"
                ))
                .with_help("it is for a job's source"));
            }
            Some(Past::At(_)) if session.is_rehearsal => {}
            Some(Past::At(version)) => table = table.at(version).await?,
            Some(Past::Between(_)) => {}
            None | Some(Past::LookUp) => self.tables.push(table.name().into()),
        }
        let restriction = if is_of_rows { session.catalog.restriction(&table_name, &table)? } else { None };
        let zone = &if restriction.is_some() { Zone::utc() } else { session.zone.clone() };
        let relation = match system.as_str() {
            _ if let Some(Past::Between(range)) = past => {
                Relation::changes(table, range.clone(), &system, zone)?
            }
            "" if is_present => Relation::newest_rows(&table, order, zone),
            "" => Relation::table(&table, table.scan(), order, zone),
            "ro" => Relation::table(&table, table.scan().read_optimized(), order, zone),
            "audit_log" => Relation::audit_log(table, zone),
            system => Relation::system(table, system, zone)?,
        };
        match restriction {
            Some(restriction) => session.restricted(&table_name, relation, restriction, order).await,
            None => Ok(relation),
        }
    }
}
