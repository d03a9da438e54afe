//! A job's query, folded into conditions and expressions on its source's columns.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Projection, Volatility, lit};
use datafusion::optimizer::OptimizerRule;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::physical_expr::PhysicalExpr;
use tarn_catalog::{Source, TableName};
use tarn_ingest::{Output, Transform};
use tarn_table::{Error, Result, Table};

use super::{Order, Planned, rename};
use crate::Session;
use crate::error::OrError;
use crate::parse::{Query, Sql, tokenize};
use crate::provider::{Relation, SourceTable};
use crate::zone::Zone;

/// What a source goes by while its computed columns are planned.
const STORED: &str = "$source";

pub(crate) struct RowQuery {
    pub(crate) source: (TableName, Source),
    pub(crate) values: Vec<Expr>,
    condition: Option<Expr>,
    schema: DFSchemaRef,
    state: SessionState,
    zone: Zone,
}

struct Folded {
    source: (TableName, Source),
    schema: DFSchemaRef,
    values: Vec<Expr>,
    conditions: Vec<Expr>,
}

impl Session {
    pub(crate) async fn source_relation(&self, name: TableName, source: Source) -> Result<Relation> {
        if source.columns.is_empty() {
            return Err(Error::invalid(format!("{name} declares no columns"))
                .with_help("declare them, or read it with SYNC DATABASE"));
        }
        let mut sql = Sql::default().text("SELECT *");
        for (column, expression) in &source.computed {
            // Flink's name for the time at which a row is handled.
            let expression = if expression.replace(' ', "").eq_ignore_ascii_case("proctime()") {
                "now()"
            } else {
                expression
            };
            sql = sql.text(",").bracketed(&tokenize(expression)?).text("AS").name(&[column]);
        }
        let (is_plain, stored) = (source.computed.is_empty(), Relation::source(name, source, &self.zone));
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
        let Planned { state, plan, zone, .. } = self.plan(query, Order::AsStored).await?;
        let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {}).or_error()?;
        let Folded { source, schema, values, conditions } = fold(&plan)?;
        Ok(RowQuery { source, values, condition: conjunction(conditions), schema, state, zone })
    }
}

fn refusal(what: &str) -> Error {
    Error::unsupported(format!("a job's query takes one source row by row, so it cannot have {what}"))
        .with_help("let the table's merge engine sum, stitch or keep the latest; or land the rows, and query the table")
}

fn fold(plan: &LogicalPlan) -> Result<Folded> {
    let input = match plan {
        LogicalPlan::TableScan(scan) => {
            let provider = source_as_provider(&scan.source).or_error()?;
            let table = (provider.as_ref() as &dyn Any).downcast_ref::<SourceTable>().ok_or_else(|| {
                Error::unsupported(format!("{} is not a source", scan.table_name))
                    .with_help("a job reads a table that has a 'connector' option")
            })?;
            let (schema, source) =
                (scan.projected_schema.clone(), (table.name.clone(), table.source.clone()));
            return Ok(Folded {
                source,
                values: schema.columns().into_iter().map(Expr::Column).collect(),
                schema,
                conditions: Vec::new(),
            });
        }
        LogicalPlan::SubqueryAlias(alias) => return fold(&alias.input),
        LogicalPlan::Projection(projection) => &projection.input,
        LogicalPlan::Filter(filter) => &filter.input,
        LogicalPlan::Join(_) => return Err(refusal("a join")),
        LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Distinct(_) => {
            return Err(refusal("an aggregate, a window or DISTINCT"));
        }
        LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => return Err(refusal("ORDER BY or LIMIT")),
        LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => return Err(refusal("constant rows")),
        _ => return Err(refusal("UNION, UNNEST or recursion")),
    };
    let mut folded = fold(input)?;
    let substitute = |expr: Expr| {
        if expr
            .exists(|expr| {
                Ok(matches!(expr, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_)))
            })
            .or_error()?
        {
            return Err(refusal("a subquery"));
        }
        let replaced = expr.transform_up(|expr| {
            Ok(Transformed::yes(match expr {
                Expr::Column(column) => folded.values[input.schema().index_of_column(&column)?].clone(),
                other => other.unalias(),
            }))
        });
        Ok(replaced.or_error()?.data)
    };
    let expressions = plan.expressions().into_iter().map(substitute).collect::<Result<Vec<_>>>()?;
    if matches!(plan, LogicalPlan::Filter(_)) {
        folded.conditions.extend(expressions)
    } else {
        folded.values = expressions
    }
    Ok(folded)
}

type Compiled = Arc<Vec<Arc<dyn PhysicalExpr>>>;

struct Bound {
    query: RowQuery,
    table: Table,
    outputs: Vec<Output>,
    filter_inputs: Option<Vec<usize>>,
    rows: Arc<Schema>,
    /// The condition, then the values. `None` if they read the clock, which compiling stops.
    compiled: Option<Compiled>,
}

impl RowQuery {
    /// Its values go to `columns`.
    pub(crate) fn into_transform(self, table: Table, columns: &[String]) -> Result<Arc<dyn Transform>> {
        let inputs = |expr: &Expr| {
            expr.column_refs()
                .into_iter()
                .map(|column| self.schema.index_of_column(column).or_error())
                .collect::<Result<Vec<_>>>()
        };
        let output = |(column, value): (&String, &Expr)| {
            Ok(Output { column: column.clone(), inputs: inputs(value)?, is_copy: is_copy(value) })
        };
        let outputs = columns.iter().zip(&self.values).map(output).collect::<Result<_>>()?;
        let filter_inputs = self.condition.as_ref().map(inputs).transpose()?;
        let is_stable = |expr: &Expr| {
            Ok(
                matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable),
            )
        };
        let reads_clock =
            self.values.iter().chain(&self.condition).any(|expr| expr.exists(is_stable).unwrap_or(true));
        let (compiled, rows) = (Some(self.compile()?).filter(|_| !reads_clock), self.schema.inner().clone());
        Ok(Arc::new(Bound { query: self, table, outputs, filter_inputs, rows, compiled }))
    }

    fn compile(&self) -> Result<Compiled> {
        let mut state = self.state.clone();
        state.mark_start_execution();
        let all = [self.condition.clone().unwrap_or(lit(true))].into_iter().chain(self.values.clone());
        let named = all.enumerate().map(|(position, expr)| expr.alias(format!("${position}"))).collect();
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

fn is_copy(value: &Expr) -> bool {
    matches!(value, Expr::Column(_))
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
