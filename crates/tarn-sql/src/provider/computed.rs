//! A relation whose rows are worked out when it is read, with the query's filter at hand to save work.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::{BoxFuture, FutureExt, TryFutureExt};
use futures::stream::{self, BoxStream, StreamExt};
use tarn_table::{Predicate, Result};

use super::exec::{Input, ScanExec};
use super::{Relation, filter, lower_case};

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;
pub(super) type Columns = Vec<(&'static str, ArrayRef)>;
/// It may give rows that fail the filter.
type Open = Arc<dyn Fn(Predicate) -> BoxFuture<'static, Result<Batches>> + Send + Sync>;

struct Computed {
    name: String,
    schema: SchemaRef,
    open: Open,
}

impl Relation {
    pub(super) fn computed<F>(
        name: String,
        schema: SchemaRef,
        open: impl Fn(Predicate) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Batches>> + Send + 'static,
    {
        Self {
            provider: Arc::new(Computed {
                name,
                schema: lower_case(&schema),
                open: Arc::new(move |filter| open(filter).boxed()),
            }),
            schema,
        }
    }

    /// Rows that fit in memory. `describe` must give the same columns for any of them, and for none.
    pub(super) fn listed<T: Send + 'static, F>(
        name: String,
        list: impl Fn(Predicate) -> F + Send + Sync + 'static,
        describe: impl Fn(&[T]) -> Columns + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<Vec<T>>> + Send + 'static,
    {
        let batch = Arc::new(move |rows: &[T]| {
            Ok(RecordBatch::try_from_iter_with_nullable(
                describe(rows).into_iter().map(|(name, array)| (name, array, true)),
            )?)
        });
        let empty: Result<RecordBatch> = batch(&[]);
        Ok(Self::computed(name, empty?.schema(), move |filter| {
            let batch = batch.clone();
            list(filter).map_ok(move |rows| stream::iter([batch(&rows)]).boxed())
        }))
    }
}

impl fmt::Debug for Computed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[async_trait]
impl TableProvider for Computed {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let projection: Arc<[usize]> =
            projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect()).into();
        let (shown, parts): (Vec<_>, Vec<_>) = filters
            .iter()
            .filter_map(|expr| {
                Some((expr.human_display().to_string(), filter::translate(expr, &self.schema)?.0))
            })
            .unzip();
        let facts = [("table", self.name.clone())]
            .into_iter()
            .chain((!shown.is_empty()).then(|| ("filter", shown.join(" AND "))))
            .collect();
        let (schema, open) = (Arc::new(self.schema.project(&projection)?), self.open.clone());
        let read = move |_| {
            let projection = projection.clone();
            open(Predicate::And(parts.clone()))
                .try_flatten_stream()
                .map(move |batch| Ok(batch?.project(&projection)?))
                .boxed()
        };
        Ok(Arc::new(ScanExec::new(
            "SystemScan",
            facts,
            schema,
            1,
            Precision::Absent,
            Input::Streams(Arc::new(read)),
        )))
    }
}
