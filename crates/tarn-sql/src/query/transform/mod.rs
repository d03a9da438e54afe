//! A job's query, folded into conditions and expressions on its source's columns, and on those that are put beside them.

mod fold;
mod widening;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Projection, Volatility, lit};
use datafusion::optimizer::OptimizerRule;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::physical_expr::PhysicalExpr;
use futures::future::BoxFuture;
use tarn_catalog::{Source, TableName};
use tarn_ingest::{Output, Transform};
use tarn_table::{Error, Result, Table};

use super::{Order, Planned, rename};
use crate::Session;
use crate::error::OrError;
use crate::parse::{Query, Sql, tokenize};
use crate::provider::Relation;
use crate::rows::{all_nullable, reshaped};
use crate::zone::Zone;
use fold::{Folded, fold};
use widening::{Kind, Widening};

/// What a source goes by while its computed columns are planned.
const STORED: &str = "$source";

pub(crate) struct RowQuery {
    pub(crate) source: (TableName, Source),
    pub(crate) values: Vec<Expr>,
    /// Its result, with names as the user spelt them.
    pub(crate) result: SchemaRef,
    pub(crate) reads: std::collections::BTreeMap<String, String>,
    condition: Option<Expr>,
    widenings: Vec<Widening>,
    /// The source's columns, and then those of each widening.
    schema: DFSchemaRef,
    state: SessionState,
    zone: Zone,
}

impl Session {
    pub(crate) async fn source_relation(&self, name: TableName, source: Source) -> Result<Relation> {
        if source.columns.is_empty() {
            return Err(Error::invalid(format!("{name} declares no columns"))
                .with_help("declare them, or read it with SYNC DATABASE"));
        }
        let mut sql = Sql::default().text("SELECT *");
        for (column, expression) in &source.computed {
            sql = sql.text(",").bracketed(&tokenize(expression)?).text("AS").name(&[column]);
        }
        let (is_plain, stored) =
            (source.computed.is_empty(), Relation::source(name, source, None, &self.zone));
        if is_plain {
            return Ok(stored);
        }
        let mut inner = self.fork();
        inner.memory_tables.insert(STORED.into(), stored);
        let planned =
            Box::pin(inner.plan_as_written(Query(sql.text("FROM").name(&[STORED]).0), Order::Any, &[])).await;
        Ok(Relation::view(planned.map_err(|error| error.within("in a computed column"))?))
    }

    pub(crate) async fn row_query(&self, query: Query) -> Result<RowQuery> {
        let Planned { state, plan, zone, schema: named, reads, .. } =
            self.plan(query, Order::AsStored).await?;
        let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {}).or_error()?;
        let Folded { source, schema, values, conditions, widenings } = fold(&plan)?;
        let fields = plan
            .schema()
            .fields()
            .iter()
            .zip(named.fields())
            .map(|(field, named)| field.as_ref().clone().with_name(named.name()));
        let result = Arc::new(Schema::new(Vec::from_iter(fields)));
        Ok(RowQuery {
            source,
            values,
            result,
            reads,
            condition: conjunction(conditions),
            widenings,
            schema,
            state,
            zone,
        })
    }
}

type Compiled = Arc<Vec<Arc<dyn PhysicalExpr>>>;

struct Bound {
    query: RowQuery,
    table: Table,
    outputs: Vec<Output>,
    filter_inputs: Option<Vec<usize>>,
    rows: Arc<Schema>,
    /// The condition, the values, and then the inputs of each widening. `None` if they read the clock, which compiling stops.
    compiled: Option<Compiled>,
}

impl RowQuery {
    /// Its values go to `columns`.
    pub(crate) fn into_transform(self, table: Table, columns: &[String]) -> Result<Arc<dyn Transform>> {
        let inputs = |expr: &Expr| self.inputs(expr);
        let output = |(column, value): (&String, &Expr)| {
            Ok(Output { column: column.clone(), inputs: inputs(value)?, is_copy: self.is_copy(value) })
        };
        let outputs = columns.iter().zip(&self.values).map(output).collect::<Result<_>>()?;
        let filter_inputs = self.condition.as_ref().map(inputs).transpose()?;
        let is_stable = |expr: &Expr| {
            Ok(
                matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable),
            )
        };
        let reads_clock = self.expressions().any(|expr| expr.exists(is_stable).unwrap_or(true));
        let (compiled, rows) =
            (Some(self.compile()?).filter(|_| !reads_clock), all_nullable(self.schema.as_arrow()));
        Ok(Arc::new(Bound { query: self, table, outputs, filter_inputs, rows, compiled }))
    }

    fn expressions(&self) -> impl Iterator<Item = Expr> {
        let of_widenings = self.widenings.iter().flat_map(|widening| widening.inputs.clone());
        [self.condition.clone().unwrap_or(lit(true))]
            .into_iter()
            .chain(self.values.clone())
            .chain(of_widenings)
    }

    fn positions(&self, expr: &Expr) -> impl Iterator<Item = usize> {
        expr.column_refs().into_iter().filter_map(|column| self.schema.maybe_index_of_column(column))
    }

    /// The source's columns that it is computed from.
    fn inputs(&self, expr: &Expr) -> Result<Vec<usize>> {
        let mut inputs = Vec::new();
        for column in self.positions(expr) {
            match self.widenings.iter().find(|widening| widening.columns.contains(&column)) {
                Some(widening) => widening
                    .inputs
                    .iter()
                    .try_for_each(|input| self.inputs(input).map(|own| inputs.extend(own)))?,
                None => inputs.push(column),
            }
        }
        Ok(inputs)
    }

    fn is_copy(&self, value: &Expr) -> bool {
        matches!(value, Expr::Column(_))
            && self.positions(value).all(|column| column < self.source.1.columns.len())
    }

    fn compile(&self) -> Result<Compiled> {
        let mut state = self.state.clone();
        state.mark_start_execution();
        let named = self
            .expressions()
            .enumerate()
            .map(|(position, expr)| expr.alias(format!("${position}")))
            .collect();
        let input =
            LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: self.schema.clone() });
        let plan = LogicalPlan::Projection(Projection::try_new(named, Arc::new(input)).or_error()?);
        let simplified = SimplifyExpressions::new().rewrite(plan, &state).or_error()?.data.expressions();
        simplified
            .into_iter()
            .map(|expr| state.create_physical_expr(expr, &self.schema).or_error())
            .collect::<Result<_>>()
            .map(Arc::new)
    }
}

impl Bound {
    fn evaluate(&self, rows: &RecordBatch, wanted: std::ops::Range<usize>) -> Result<Vec<ArrayRef>> {
        let (compiled, rows) =
            (self.compiled.clone().map_or_else(|| self.query.compile(), Ok)?, rename(rows, &self.rows)?);
        let one = |expr: &Arc<dyn PhysicalExpr>| {
            expr.evaluate(&rows).and_then(|value| value.into_array(rows.num_rows())).or_error()
        };
        // Whatever DataFusion calls it, it is the fault of some row.
        compiled[wanted]
            .iter()
            .map(one)
            .collect::<Result<_>>()
            .map_err(|error| Error::invalid(error.message()))
    }
}

impl Transform for Bound {
    fn widen(&self, mut rows: RecordBatch) -> BoxFuture<'_, Result<(RecordBatch, Option<Vec<usize>>)>> {
        Box::pin(async move {
            if self.query.widenings.is_empty() {
                return Ok((rows, None));
            }
            // Columns that are still to come are NULL, so that all expressions are on one schema.
            let missing = self.rows.fields()[rows.num_columns()..]
                .iter()
                .map(|field| datafusion::arrow::array::new_null_array(field.data_type(), rows.num_rows()));
            rows = crate::rows::shaped(
                &self.rows,
                rows.columns().iter().cloned().chain(missing),
                rows.num_rows(),
            )?;
            let (mut origins, mut next) = (Vec::from_iter(0..rows.num_rows()), 1 + self.outputs.len());
            for widening in &self.query.widenings {
                let inputs = self.evaluate(&rows, next..next + widening.inputs.len())?;
                next += inputs.len();
                rows = reshaped(&self.rows, &widening.apply(&rows, &inputs, &mut origins).await?)?;
            }
            Ok((rows, self.multiplies().then_some(origins)))
        })
    }

    fn filters_by_look_up(&self) -> bool {
        let looked_up =
            || self.query.widenings.iter().filter(|widening| matches!(widening.kind, Kind::LookUp(..)));
        self.query
            .condition
            .iter()
            .flat_map(|condition| self.query.positions(condition))
            .any(|column| looked_up().any(|own| own.columns.contains(&column)))
    }

    fn multiplies(&self) -> bool {
        self.query.widenings.iter().any(|widening| matches!(widening.kind, Kind::Unnest))
    }

    fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    fn filter_inputs(&self) -> Option<&[usize]> {
        self.filter_inputs.as_deref()
    }

    fn passes(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let answers = self.evaluate(rows, 0..1)?;
        Ok(answers[0].as_boolean_opt().cloned().unwrap_or_else(|| BooleanArray::new_null(rows.num_rows())))
    }

    fn project(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let values = self.evaluate(rows, 1..1 + self.outputs.len())?;
        let named = RecordBatch::try_from_iter(self.outputs.iter().map(|output| &output.column).zip(values))?;
        self.query.zone.assign(&self.table, named)
    }
}
