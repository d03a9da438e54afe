//! How a query is kept fresh: its columns, its key, and the method.

use std::collections::BTreeSet;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::Optimizer;
use tarn_service::Job;
use tarn_table::{Error, ErrorKind, Field, Result, Table, TypeKind, same_name};

use super::facts::{Facts, filter_on_window};
use super::flow::Flow;
use super::inputs::{Placed, place, scans};
use super::partitions::Slicing;
use super::stage::{Cutter, Stage};
use crate::Session;
use crate::command::columns_of;
use crate::error::OrError;
use crate::parse::{Query, tokenize};
use crate::query::{Order, Planned};

/// The job's option that asks for `full` refreshes.
pub(crate) const MODE: &str = "refresh-mode";
/// These only make a plan faster to run, and hide what its expressions copy.
const SKIPPED_RULES: [&str; 3] =
    ["common_sub_expression_eliminate", "extract_leaf_expressions", "push_down_leaf_projections"];

pub(super) enum Method {
    /// The stages, and then what gives the table's rows.
    Incremental(Vec<Stage>, Box<LogicalPlan>, Box<Flow>),
    /// With why it is not incremental.
    ByPartition(Slicing, String),
    Full(String),
}

pub(crate) struct Design {
    /// Its plan has places for the sources.
    pub(super) query: Planned,
    pub(super) sources: Vec<Table>,
    /// Its rows can change though no source has.
    pub(super) drifts: bool,
    pub(crate) columns: Vec<Field>,
    pub(super) method: Method,
    /// Differs if the rows or the state of an earlier design cannot be built on.
    pub(super) signature: String,
    facts: Facts,
}

impl Design {
    /// `job` gives the query.
    pub(crate) async fn of(session: &Session, job: &Job, partition_by: &[String]) -> Result<Self> {
        let mut query =
            Box::pin(session.as_written_in(job)?.plan(Query(tokenize(&job.statement)?), Order::Any)).await?;
        if let Some(source) = query.reads.iter().find_map(|(name, kind)| (kind == "source").then_some(name)) {
            return Err(Error::invalid(format!(
                "{source} is a source, and a materialized table reads tables"
            ))
            .with_help("land its rows in a table with CREATE JOB, and read that"));
        }
        let Placed { plan, sources, drifts } = place(query.plan.clone())?;
        if sources.iter().any(|source| source.name() == job.target) {
            return Err(Error::invalid(format!("{} would be computed from itself", job.target)));
        }
        // A side table's columns may all be NULL, whatever the plan that they stand for says.
        query.state.config_mut().options_mut().execution.skip_physical_aggregate_schema_check = true;
        let state = &query.state;
        let analyzed =
            state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| {}).or_error()?;
        let named = analyzed
            .schema()
            .fields()
            .iter()
            .zip(query.schema.fields())
            .map(|(field, named)| field.as_ref().clone().with_name(named.name()));
        let columns = columns_of(&Schema::new(Vec::from_iter(named)))?;
        let rules = state.optimizers().iter().filter(|rule| !SKIPPED_RULES.contains(&rule.name())).cloned();
        let optimized = Optimizer::with_rules(rules.collect())
            .optimize(analyzed, state, |_, _| {})
            .and_then(|plan| plan.transform_up(filter_on_window))
            .or_error()?
            .data;
        let mut cutter = Cutter { sources: &sources, state, zone: &query.zone, stages: Vec::new() };
        let is_asked = job.options.get(MODE).is_some_and(|mode| mode == "full");
        let cut = match drifts.clone().or(is_asked.then(|| "REFRESH_MODE is FULL".into())) {
            Some(cause) => Err(Error::unsupported(cause)),
            None => cutter.cut(&optimized).and_then(|rest| Ok((Flow::of(&rest, state)?, rest))),
        };
        let method = match cut {
            Ok((flow, rest)) => Method::Incremental(cutter.stages, Box::new(rest), Box::new(flow)),
            Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                let partitions =
                    positions(&columns, partition_by)?.into_iter().filter(|_| drifts.is_none() && !is_asked);
                match partitions
                    .filter_map(|column| Slicing::of(&optimized, column).transpose())
                    .next()
                    .transpose()?
                {
                    Some(slicing) => Method::ByPartition(slicing, cause.message().into()),
                    None => Method::Full(cause.message().into()),
                }
            }
            Err(error) => return Err(error),
        };
        let (facts, signature) =
            (Facts::of(&optimized, &sources), signature(&optimized, &sources, &columns, &job.time_zone)?);
        query.plan = plan;
        Ok(Self { query, sources, drifts: drifts.is_some(), columns, method, signature, facts })
    }

    pub(crate) fn reads(&self) -> std::collections::BTreeMap<String, String> {
        self.query.reads.clone()
    }

    pub(super) fn is_unique(&self, key: &[String]) -> Result<bool> {
        Ok(self.facts.is_unique(&positions(&self.columns, key)?.into_iter().collect()))
    }

    /// Empty if there is none that Paimon could take as a primary key.
    pub(crate) fn infer_key(&self, partition_by: &[String]) -> Result<Vec<String>> {
        let partition = BTreeSet::from_iter(positions(&self.columns, partition_by)?);
        let is_fit = |column: &usize| {
            let kind = &self.columns[*column].data_type.kind;
            self.facts.required.contains(column)
                && !kind.is_nested()
                && !matches!(kind, TypeKind::Float | TypeKind::Double)
        };
        let key = self
            .facts
            .keys
            .iter()
            .map(|key| key | &partition)
            .find(|key| key.len() > partition.len() && key.iter().all(is_fit));
        Ok(key.into_iter().flatten().map(|column| self.columns[column].name.clone()).collect())
    }

    pub(super) fn method_name(&self) -> &'static str {
        match self.method {
            Method::Incremental(..) => "incremental",
            Method::ByPartition(..) => "by partition",
            Method::Full(_) => "full",
        }
    }

    /// What `EXPLAIN` says of a table with this key.
    pub(crate) fn explain(&self, key: &[String]) -> Result<Vec<(&'static str, String)>> {
        let list = |names: Vec<&str>| if names.is_empty() { "none".into() } else { names.join(", ") };
        let (why, state) = match &self.method {
            Method::Incremental(stages, ..) => (
                "each change can be followed through the query".into(),
                stages.iter().map(Stage::keeps).collect(),
            ),
            Method::ByPartition(slicing, cause) => {
                let sources = list(slicing.inputs.keys().map(|input| self.sources[*input].name()).collect());
                (
                    format!(
                        "{cause}; a change of {sources} touches only its own {}",
                        self.columns[slicing.column].name
                    ),
                    Vec::new(),
                )
            }
            Method::Full(cause) => (cause.clone(), Vec::new()),
        };
        let nullable = self
            .facts
            .keys
            .first()
            .into_iter()
            .flatten()
            .filter(|column| !self.facts.required.contains(column));
        let nullable = Vec::from_iter(nullable.map(|column| self.columns[*column].name.as_str()));
        let key = match key {
            [] if !nullable.is_empty() => format!(
                "none, since {} may be NULL; a file that loses a row is rewritten",
                nullable.join(", ")
            ),
            [] => "none; a file that loses a row is rewritten".into(),
            key if self.is_unique(key)? => key.join(", "),
            key => format!("{}; each refresh checks that it is unique", key.join(", ")),
        };
        let sources = list(self.query.reads.keys().map(String::as_str).collect());
        Ok(vec![
            ("refresh", self.method_name().into()),
            ("why", why),
            ("key", key),
            ("state", list(state)),
            ("sources", sources),
        ])
    }
}

pub(super) fn positions(columns: &[Field], names: &[String]) -> Result<Vec<usize>> {
    let find = |name: &String| {
        columns.iter().position(|column| same_name(&column.name, name)).ok_or_else(|| {
            Error::invalid(format!("the query gives no column {name}"))
                .with_suggestion(name, columns.iter().map(|column| column.name.as_str()))
        })
    };
    names.iter().map(find).collect()
}

/// A column that is dropped and added again has another id. Keys are stored in Arrow's row format, which may change with it.
fn signature(plan: &LogicalPlan, sources: &[Table], columns: &[Field], zone: &str) -> Result<String> {
    let release = datafusion::DATAFUSION_VERSION.split('.').next().unwrap_or_default();
    let mut text = format!("{release} {zone} {}", plan.display_indent());
    // These are left out of a plan's text.
    let unshown = plan.apply_with_subqueries(|node| {
        text += &match node {
            LogicalPlan::Values(rows) => {
                String::from_iter(rows.values.iter().flatten().map(|value| format!(" {value}")))
            }
            LogicalPlan::Join(join) => format!(" {:?}", join.null_equality),
            LogicalPlan::Unnest(unnest) => format!(" {:?}", unnest.options),
            _ => String::new(),
        };
        Ok(TreeNodeRecursion::Continue)
    });
    unshown.or_error()?;
    text.extend(columns.iter().map(|column| format!(" {} {}", column.name, column.data_type)));
    for (input, (_, read)) in scans(plan)? {
        let fields = read.into_iter().map(|column| &sources[input].schema().fields[column]);
        text.extend(
            fields
                .map(|field| {
                    format!(" {} {}", field.id, serde_json::json!(field.data_type.kind.clone().nullable()))
                })
                .chain([sources[input].name().into()]),
        );
    }
    Ok(format!("{:016x}", twox_hash::XxHash64::oneshot(0, text.as_bytes())))
}
