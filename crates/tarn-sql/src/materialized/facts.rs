//! What holds for a plan's rows whatever the tables hold: which columns tell them apart, and which are never NULL.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, NullEquality, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Filter, Join, JoinType, LogicalPlan, Operator, Projection, Window,
};
use tarn_table::Table;

use super::inputs::place_of;

type Columns = BTreeSet<usize>;

/// Functions that give NULL only for a NULL, though DataFusion does not say so.
const STRICT: [&str; 13] = [
    "date_trunc",
    "date_bin",
    "date_part",
    "to_char",
    "to_date",
    "upper",
    "lower",
    "btrim",
    "substr",
    "left",
    "md5",
    "abs",
    "to_local_time",
];
/// A wide join has very many, and a few are enough.
const MOST_KEYS: usize = 64;

#[derive(Default, Clone)]
pub(super) struct Facts {
    /// No two rows are alike in all columns of one of these.
    pub(super) keys: Vec<Columns>,
    pub(super) required: Columns,
    constants: BTreeMap<usize, ScalarValue>,
}

/// Whether a cast keeps different values apart, and can be undone.
fn is_lossless(from: &DataType, to: &DataType) -> bool {
    let scale = |of: &DataType| match of {
        DataType::Decimal128(_, scale) => Some(*scale),
        of => of.is_integer().then_some(0),
    };
    from == to
        || from.is_string() && to.is_string()
        || scale(from).zip(scale(to)).is_some_and(|(from, to)| from <= to)
}

/// The column that an expression only copies, perhaps into a wider type.
pub(super) fn copied_column(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Column(column) => schema.maybe_index_of_column(column),
        Expr::Alias(alias) => copied_column(&alias.expr, schema),
        Expr::Cast(cast) if is_lossless(&cast.expr.get_type(schema).ok()?, cast.field.data_type()) => {
            copied_column(&cast.expr, schema)
        }
        _ => None,
    }
}

/// The window below a filter that keeps only the rows whose `row_number()` is 1.
pub(super) fn first_rows(filter: &Filter) -> Option<(&Window, &WindowFunction)> {
    let LogicalPlan::Window(window) = filter.input.as_ref() else { return None };
    let [only] = &window.window_expr[..] else { return None };
    let function = window_function(only).filter(|function| function.fun.name() == "row_number")?;
    let number = |expr: &Expr| match expr.as_literal()?.cast_to(&DataType::Float64) {
        Ok(ScalarValue::Float64(value)) => value,
        _ => None,
    };
    let keeps_first = |test: &Expr| match test {
        Expr::BinaryExpr(test)
            if copied_column(&test.left, &window.schema) == Some(window.schema.fields().len() - 1) =>
        {
            matches!(
                (test.op, number(&test.right)),
                (Operator::Eq | Operator::LtEq, Some(1.0)) | (Operator::Lt, Some(2.0))
            )
        }
        _ => false,
    };
    split_conjunction(&filter.predicate).into_iter().any(keeps_first).then_some((window, function))
}

/// Puts a filter right on its window, where [`first_rows`] looks for it. The optimizer drops unused columns in between.
pub(super) fn filter_on_window(plan: LogicalPlan) -> datafusion::error::Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Filter(filter) = &plan
        && let LogicalPlan::Projection(kept) = filter.input.as_ref()
        && matches!(kept.input.as_ref(), LogicalPlan::Window(_))
        && kept.expr.iter().all(|expr| matches!(expr, Expr::Column(_)))
    {
        let below = LogicalPlan::Filter(Filter::try_new(filter.predicate.clone(), kept.input.clone())?);
        return Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(
            kept.expr.clone(),
            below.into(),
        )?)));
    }
    Ok(Transformed::no(plan))
}

pub(super) fn window_function(expr: &Expr) -> Option<&WindowFunction> {
    match expr {
        Expr::Alias(alias) => window_function(&alias.expr),
        Expr::WindowFunction(function) => Some(function),
        _ => None,
    }
}

impl Facts {
    /// `sources` are by input.
    pub(super) fn of(plan: &LogicalPlan, sources: &[Table]) -> Self {
        let mut facts = match plan {
            LogicalPlan::TableScan(scan) => {
                let key = place_of(scan).and_then(|(input, columns)| {
                    let table = sources.get(input).filter(|table| !table.schema().primary_keys.is_empty())?;
                    table
                        .schema()
                        .primary_keys
                        .iter()
                        .map(|name| {
                            columns.iter().position(|column| table.column(name).ok() == Some(*column))
                        })
                        .collect()
                });
                let required = scan
                    .projected_schema
                    .fields()
                    .iter()
                    .enumerate()
                    .filter(|(_, field)| !field.is_nullable());
                Self {
                    keys: key.into_iter().collect(),
                    required: required.map(|(column, _)| column).collect(),
                    ..Self::default()
                }
            }
            LogicalPlan::Projection(projection) => {
                Self::of(&projection.input, sources).project(&projection.expr, projection.input.schema())
            }
            LogicalPlan::Filter(filter) => Self::of(&filter.input, sources).filter(filter),
            LogicalPlan::Aggregate(aggregate)
                if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) =>
            {
                let mut facts = Self::of(&aggregate.input, sources)
                    .project(&aggregate.group_expr, aggregate.input.schema());
                facts.keys.push(
                    (0..aggregate.group_expr.len())
                        .filter(|column| !facts.constants.contains_key(column))
                        .collect(),
                );
                facts
            }
            LogicalPlan::Join(join) => Self::join(join, sources),
            LogicalPlan::Union(union) => {
                Self::union(Vec::from_iter(union.inputs.iter().map(|input| Self::of(input, sources))))
            }
            LogicalPlan::Window(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Limit(_) => Self::of(plan.inputs()[0], sources),
            _ => Self::default(),
        };
        facts.keys.sort_by_key(|key| (key.len(), key.clone()));
        facts.keys.dedup();
        facts.keys.truncate(MOST_KEYS);
        facts
    }

    pub(super) fn is_unique(&self, columns: &Columns) -> bool {
        self.keys.iter().any(|key| key.is_subset(columns))
    }

    fn is_required(&self, expr: &Expr, schema: &DFSchema) -> bool {
        match expr {
            Expr::Column(column) => {
                schema.maybe_index_of_column(column).is_some_and(|column| self.required.contains(&column))
            }
            Expr::Literal(value, _) => !value.is_null(),
            Expr::Alias(alias) => self.is_required(&alias.expr, schema),
            Expr::Cast(cast) => self.is_required(&cast.expr, schema),
            Expr::BinaryExpr(binary)
                if matches!(
                    binary.op,
                    Operator::Plus
                        | Operator::Minus
                        | Operator::Multiply
                        | Operator::Divide
                        | Operator::Modulo
                        | Operator::StringConcat
                ) =>
            {
                self.is_required(&binary.left, schema) && self.is_required(&binary.right, schema)
            }
            Expr::ScalarFunction(call) if STRICT.contains(&call.name()) => {
                call.args.iter().all(|argument| self.is_required(argument, schema))
            }
            Expr::Case(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => {
                expr.nullable(schema).is_ok_and(|nullable| !nullable)
            }
            _ => false,
        }
    }

    fn project(self, exprs: &[Expr], schema: &DFSchema) -> Self {
        let copies = Vec::from_iter(exprs.iter().map(|expr| copied_column(expr, schema)));
        let moved = |key: &Columns| {
            key.iter().map(|column| copies.iter().position(|copy| *copy == Some(*column))).collect()
        };
        let constant = |(column, expr): (usize, &Expr)| {
            let own = expr.clone().unalias().as_literal().cloned();
            Some((column, own.or_else(|| self.constants.get(&copies[column]?).cloned())?))
        };
        Self {
            keys: self.keys.iter().filter_map(moved).collect(),
            required: (0..exprs.len()).filter(|column| self.is_required(&exprs[*column], schema)).collect(),
            constants: exprs.iter().enumerate().filter_map(constant).collect(),
        }
    }

    fn filter(mut self, filter: &Filter) -> Self {
        let column = |expr: &Expr| copied_column(expr, filter.input.schema());
        for test in split_conjunction(&filter.predicate) {
            match test {
                Expr::IsNotNull(tested) => self.required.extend(column(tested)),
                Expr::BinaryExpr(test)
                    if matches!(
                        test.op,
                        Operator::Eq
                            | Operator::NotEq
                            | Operator::Lt
                            | Operator::LtEq
                            | Operator::Gt
                            | Operator::GtEq
                    ) =>
                {
                    self.required.extend(column(&test.left).into_iter().chain(column(&test.right)));
                    if let (Operator::Eq, Some(fixed), Some(_)) =
                        (test.op, column(&test.left), test.right.as_literal())
                    {
                        self.keys.extend(self.keys.clone().into_iter().map(|key| &key - &[fixed].into()));
                    }
                }
                _ => {}
            }
        }
        self.keys.extend(first_rows(filter).and_then(|(_, function)| {
            function.params.partition_by.iter().map(column).collect::<Option<Columns>>()
        }));
        self
    }

    fn join(join: &Join, sources: &[Table]) -> Self {
        let (left, right) = (Self::of(&join.left, sources), Self::of(&join.right, sources));
        let (keeps_left, keeps_right) = match join.join_type {
            JoinType::Inner => (false, false),
            JoinType::Left => (true, false),
            JoinType::Right => (false, true),
            JoinType::LeftSemi | JoinType::LeftAnti => return left,
            JoinType::RightSemi | JoinType::RightAnti => return right,
            _ => return Self::default(),
        };
        let width = join.left.schema().fields().len();
        let shifted = |columns: &Columns| Columns::from_iter(columns.iter().map(|column| column + width));
        let pairs = Vec::from_iter(
            join.on
                .iter()
                .map(|(a, b)| (copied_column(a, join.left.schema()), copied_column(b, join.right.schema()))),
        );
        let (on_left, on_right) = (
            Columns::from_iter(pairs.iter().filter_map(|pair| pair.0)),
            Columns::from_iter(pairs.iter().filter_map(|pair| pair.1)),
        );
        let mut facts = Self::default();
        // The rows that an outer join pads are alike in all columns of the other side.
        facts.keys.extend(left.keys.iter().filter(|_| !keeps_right && right.is_unique(&on_right)).cloned());
        facts.keys.extend(right.keys.iter().filter(|_| !keeps_left && left.is_unique(&on_left)).map(shifted));
        if !keeps_left && !keeps_right {
            facts.keys.extend(
                left.keys.iter().flat_map(|own| right.keys.iter().map(move |other| own | &shifted(other))),
            );
            for (a, b) in pairs.iter().filter_map(|(a, b)| Some(((*a)?, (*b)? + width))) {
                let swapped = |key: &Columns, from, to| {
                    key.iter().map(|column| if *column == from { to } else { *column }).collect()
                };
                let others = Vec::from_iter(
                    facts
                        .keys
                        .iter()
                        .take(MOST_KEYS)
                        .flat_map(|key| [swapped(key, a, b), swapped(key, b, a)]),
                );
                facts.keys.extend(others);
            }
            if join.null_equality == NullEquality::NullEqualsNothing {
                facts.required = &on_left | &shifted(&on_right);
            }
        }
        facts.required.extend(left.required.iter().filter(|_| !keeps_right));
        facts.required.extend(shifted(&right.required).iter().filter(|_| !keeps_left));
        facts
    }

    /// A column that has another constant in each branch tells the branches apart.
    fn union(branches: Vec<Self>) -> Self {
        let Some(first) = branches.first() else { return Self::default() };
        let tells_apart = |column: &&usize| {
            let constants = branches.iter().filter_map(|branch| branch.constants.get(column));
            constants.collect::<std::collections::HashSet<_>>().len() == branches.len()
        };
        let mut keys = Vec::new();
        for label in first.constants.keys().filter(tells_apart) {
            let smallest = branches.iter().map(|branch| branch.keys.first()).collect::<Option<Vec<_>>>();
            keys.extend(smallest.map(|own| own.into_iter().flatten().copied().chain([*label]).collect()));
        }
        let required = first
            .required
            .iter()
            .filter(|column| branches.iter().all(|branch| branch.required.contains(column)));
        Self { keys, required: required.copied().collect(), ..Self::default() }
    }
}
