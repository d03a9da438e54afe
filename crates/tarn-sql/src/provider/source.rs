//! A source. A job's query is only planned against it; any other query can read one that is a database.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tarn_catalog::{Source, TableName};
use tarn_table::{Error, arrow_field};

use super::exec::{Input, ScanExec};
use super::{Relation, lower_case};
use crate::error::to_datafusion;
use crate::zone::Zone;

#[derive(Debug)]
pub(crate) struct SourceTable {
    pub(crate) name: TableName,
    pub(crate) source: Source,
    /// Of a whole database: the lake's name for the table to read.
    part: Option<String>,
    schema: SchemaRef,
}

impl Relation {
    /// Without its computed columns.
    pub(crate) fn source(name: TableName, source: Source, part: Option<String>, zone: &Zone) -> Self {
        let fields = source.columns.iter().map(|column| arrow_field(column).with_nullable(true));
        let schema = zone.label_columns(&Schema::new(Vec::from_iter(fields)));
        Self { provider: Arc::new(SourceTable { name, source, part, schema: lower_case(&schema) }), schema }
    }
}

#[async_trait]
impl TableProvider for SourceTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        if !["jdbc", "postgres-cdc", "mysql-cdc"]
            .contains(&self.source.options.get("connector").map_or("", String::as_str))
        {
            return Err(to_datafusion(
                Error::invalid(format!("{} is a source, which only a job reads", self.name)).with_help(
                    format!("write CREATE JOB name AS INSERT INTO a_table SELECT * FROM {}", self.name),
                ),
            ));
        }
        let projection = projection.cloned().unwrap_or_else(|| (0..self.source.columns.len()).collect());
        let columns = Vec::from_iter(projection.iter().map(|column| self.source.columns[*column].clone()));
        let (source, part) = (self.source.clone(), self.part.clone());
        let open = move |_| tarn_ingest::read_database(source.clone(), part.clone(), columns.clone());
        let (facts, schema) =
            (vec![("source", self.name.to_string())], Arc::new(self.schema.project(&projection)?));
        Ok(Arc::new(ScanExec::new(
            "SourceScan",
            facts,
            schema,
            1,
            Precision::Absent,
            Input::Streams(Arc::new(open)),
        )))
    }
}
