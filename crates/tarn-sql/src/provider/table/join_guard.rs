//! Keeps a join's filter from a scan that it may have reached by mistake.
//!
//! DataFusion hands a filter down by its columns' names. Through a step that has two columns of one
//! name, as after another join, a filter on one table's column can turn into one on the other's.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use crate::provider::exec::ScanExec;

/// Must be the last rule. No scan heeds its filters without it.
#[derive(Debug)]
pub(crate) struct JoinGuard;

impl PhysicalOptimizerRule for JoinGuard {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        approve(&plan, false);
        Ok(plan)
    }

    fn name(&self) -> &str {
        "join_guard"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

fn approve(plan: &Arc<dyn ExecutionPlan>, is_below_join: bool) {
    let (schema, mut names) = (plan.schema(), HashSet::new());
    if is_below_join && !schema.fields().iter().all(|field| names.insert(field.name())) {
        return;
    }
    if let Some(read) = plan.downcast_ref::<ScanExec>().and_then(ScanExec::table) {
        read.is_approved.store(true, Relaxed);
    }
    let children = plan.children();
    children.iter().for_each(|child| approve(child, is_below_join || children.len() > 1));
}
