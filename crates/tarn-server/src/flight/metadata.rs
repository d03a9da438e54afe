//! What Flight SQL's clients ask about the catalog and the server.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{Command, CommandGetPrimaryKeys, SqlInfo, SqlSupportedTransaction};
use tarn_catalog::{DEFAULT_DATABASE, TableName};
use tarn_table::{Error, ErrorKind, Result, arrow_field};

use super::{CATALOG, Flight};
use crate::engine::{Batches, Caller};

const TABLE: &str = "TABLE";
const VIEW: &str = "VIEW";

fn internal(cause: FlightError) -> Error {
    Error::new(ErrorKind::Internal, cause)
}

impl Flight {
    pub(super) async fn metadata(&self, caller: &Caller, command: Command) -> Result<RecordBatch> {
        match command {
            Command::CommandGetCatalogs(query) => {
                let mut builder = query.into_builder();
                builder.append(CATALOG);
                builder.build()
            }
            Command::CommandGetDbSchemas(query) => {
                let mut builder = query.into_builder();
                caller
                    .catalog
                    .databases()
                    .await?
                    .iter()
                    .for_each(|database| builder.append(CATALOG, database));
                builder.build()
            }
            Command::CommandGetTables(query) => {
                let (relations, mut builder) =
                    (self.engine.relations(caller, query.include_schema).await?, query.into_builder());
                for relation in relations {
                    let schema = Batches::plain_schema(&Schema::new(Vec::from_iter(
                        relation.fields.iter().map(arrow_field),
                    )));
                    let kind = if relation.view_query.is_some() { VIEW } else { TABLE };
                    builder
                        .append(CATALOG, relation.name.database(), relation.name.table(), kind, &schema)
                        .map_err(internal)?;
                }
                builder.build()
            }
            Command::CommandGetTableTypes(query) => {
                let mut builder = query.into_builder();
                [TABLE, VIEW].into_iter().for_each(|kind| builder.append(kind));
                builder.build()
            }
            Command::CommandGetSqlInfo(query) => {
                let mut facts = SqlInfoDataBuilder::new();
                facts.append(SqlInfo::FlightSqlServerName, "Tarn");
                facts.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
                facts.append(SqlInfo::FlightSqlServerReadOnly, false);
                facts.append(SqlInfo::FlightSqlServerSql, true);
                facts.append(SqlInfo::FlightSqlServerSubstrait, false);
                facts.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
                facts.append(SqlInfo::FlightSqlServerBulkIngestion, true);
                facts.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
                query.into_builder(&facts.build().map_err(internal)?).build()
            }
            Command::CommandGetPrimaryKeys(query) => return primary_key(caller, query).await,
            other => return Err(Error::unsupported(format!("{} is not supported", other.type_url()))),
        }
        .map_err(internal)
    }
}

async fn primary_key(caller: &Caller, query: CommandGetPrimaryKeys) -> Result<RecordBatch> {
    let name = TableName::new(query.db_schema.as_deref().unwrap_or(DEFAULT_DATABASE), &query.table)?;
    let key = caller.catalog.table_schema(&name).await?.primary_keys;
    let each = |text: &str| Arc::new(StringArray::from(vec![text; key.len()])) as ArrayRef;
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("catalog_name", each(CATALOG), true),
        ("db_schema_name", each(name.database()), true),
        ("table_name", each(name.table()), false),
        ("column_name", Arc::new(StringArray::from(key.clone())), false),
        ("key_name", each(&format!("{}_pkey", name.table())), true),
        ("key_sequence", Arc::new(Int32Array::from_iter_values(1..=key.len() as i32)), false),
    ])?)
}
