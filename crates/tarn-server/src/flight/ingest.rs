//! Bulk ingest: a stream of batches into a table, in one commit.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use futures::TryStreamExt;
use tarn_catalog::{Catalog, DEFAULT_DATABASE, TableName};
use tarn_table::{
    Error, ErrorKind, Field, Overwrite, Result, Table, TableDefinition, TableWriter, paimon_type,
};

use super::{CATALOG, Call, Flight};
use crate::engine::Work;

pub(super) fn broken(cause: arrow_flight::error::FlightError) -> Error {
    Error::invalid(format!("the rows did not arrive whole: {cause}"))
        .with_help("a batch may have at most 64 MiB")
}

impl Flight {
    pub(super) async fn ingest(
        &self,
        call: &Call,
        command: CommandStatementIngest,
        messages: FlightDataDecoder,
    ) -> Result<u64> {
        if command.temporary
            || command.catalog.as_ref().is_some_and(|name| !["", CATALOG].contains(&name.as_str()))
        {
            return Err(Error::unsupported(format!(
                "rows can be ingested only into lasting tables of the catalog {CATALOG}"
            )));
        }
        let database = command.schema.as_deref().filter(|name| !name.is_empty()).or(call.database.as_deref());
        let (name, catalog) = (
            TableName::parse(&command.table, database.unwrap_or(DEFAULT_DATABASE))?,
            call.caller.catalog.clone(),
        );
        let work = Work::write("load", &name, false);
        self.engine
            .perform(&call.caller, work, async move { ingest(&catalog, &name, command, messages).await })
            .await
    }
}

async fn ingest(
    catalog: &Catalog,
    name: &TableName,
    command: CommandStatementIngest,
    mut messages: FlightDataDecoder,
) -> Result<u64> {
    let Some(DecodedPayload::Schema(schema)) =
        messages.try_next().await.map_err(broken)?.map(|first| first.payload)
    else {
        return Err(Error::invalid("the rows came without a schema"));
    };
    let wanted = command.table_definition_options.unwrap_or_default();
    let (table, is_new) = match catalog.table_to_fill(name).await {
        Err(error)
            if error.kind() == ErrorKind::NotFound
                && wanted.if_not_exist() == TableNotExistOption::Create =>
        {
            let mut definition = TableDefinition::new(columns_of(&schema)?);
            definition.options = command.options.into_iter().collect();
            (catalog.create_table_to_fill(name, definition).await?, true)
        }
        Ok(_) if wanted.if_exists() == TableExistsOption::Fail => {
            return Err(Error::new(ErrorKind::AlreadyExists, format!("table {name} already exists"))
                .with_help("use the mode append or replace"));
        }
        opened => (opened?, false),
    };
    let load = write(catalog, &table, !is_new && wanted.if_exists() == TableExistsOption::Replace, messages);
    if is_new { catalog.fill_new_table(name, load).await } else { load.await }
}

fn columns_of(schema: &Schema) -> Result<Vec<Field>> {
    let column = |field: &arrow::datatypes::FieldRef| {
        let kind = paimon_type(field.data_type())
            .map_err(|error| error.within(format!("column {}", field.name())))?;
        Ok(Field::new(0, field.name(), kind.nullable()))
    };
    schema.fields().iter().map(column).collect()
}

/// Replacing keeps the table and its history, and swaps its rows at once.
async fn write(catalog: &Catalog, table: &Table, replaces: bool, messages: FlightDataDecoder) -> Result<u64> {
    let mut writer =
        if replaces { table.overwriter(Overwrite::All, false).await? } else { table.writer()? };
    match fill(&mut writer, messages).await {
        Ok(rows) => catalog.commit(writer).await.map(|_| rows),
        Err(error) => {
            writer.abort().await;
            Err(error)
        }
    }
}

async fn fill(writer: &mut TableWriter, mut messages: FlightDataDecoder) -> Result<u64> {
    let mut rows = 0;
    while let Some(message) = messages.try_next().await.map_err(broken)? {
        let DecodedPayload::RecordBatch(batch) = message.payload else { continue };
        let count = RecordBatch::num_rows(&batch) as u64;
        let outcome = writer.write(batch).await;
        outcome.map_err(|error| match error.row() {
            Some(row) => error.within(format!(
                "cannot write row {} to {}",
                rows + row as u64 + 1,
                writer.table().name()
            )),
            None => error.within(format!("cannot write to {}", writer.table().name())),
        })?;
        rows += count;
    }
    Ok(rows)
}
