//! Keeps `=` and `IS NOT DISTINCT FROM` apart in joins.
//!
//! A join has one flag for whether its keys match NULLs. Two of DataFusion's rules move keys between joins and filters
//! without regard to it, which gives wrong rows. They are kept away from joins that match NULLs.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::{JoinType, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

use super::any_step;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

#[derive(Debug)]
struct Guarded {
    rule: Rule,
    skips: fn(&LogicalPlan) -> bool,
}

pub(super) fn optimizer_rules() -> Vec<Rule> {
    let guarded = |rule: Rule| -> Rule {
        match rule.name() {
            "eliminate_cross_join" => Arc::new(Guarded { rule, skips: has_inner_join_on_nulls }),
            "extract_equijoin_predicate" => Arc::new(Guarded { rule, skips: matches_nulls }),
            _ => rule,
        }
    };
    Optimizer::new().rules.into_iter().map(guarded).collect()
}

fn matches_nulls(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNull)
}

fn has_inner_join_on_nulls(plan: &LogicalPlan) -> bool {
    any_step(plan, |node| {
        matches!(node, LogicalPlan::Join(join) if join.join_type == JoinType::Inner) && matches_nulls(node)
    })
}

impl OptimizerRule for Guarded {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if (self.skips)(&plan) { Ok(Transformed::no(plan)) } else { self.rule.rewrite(plan, config) }
    }
}
