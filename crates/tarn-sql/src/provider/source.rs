//! A source, as a job's query sees it. It is planned against, and never scanned.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tarn_catalog::{Source, TableName};
use tarn_table::arrow_field;

use super::{Relation, lower_case};
use crate::zone::Zone;

#[derive(Debug)]
pub(crate) struct SourceTable {
    pub(crate) name: TableName,
    pub(crate) source: Source,
    schema: SchemaRef,
}

impl Relation {
    /// Without its computed columns.
    pub(crate) fn source(name: TableName, source: Source, zone: &Zone) -> Self {
        let fields = source.columns.iter().map(|column| arrow_field(column).with_nullable(true));
        let schema = zone.label_columns(&Schema::new(Vec::from_iter(fields)));
        Self { provider: Arc::new(SourceTable { name, source, schema: lower_case(&schema) }), schema }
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
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        datafusion::common::plan_err!("{} is a source, which only a job reads", self.name)
    }
}
