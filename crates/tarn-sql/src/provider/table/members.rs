//! Finds the members of ROW columns that a projection takes, so that the scan can leave the others unread.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use crate::provider::filter::follow;

/// By position in `schema`: the paths of the members that `exprs` use, for ROW columns that they do not use whole.
pub(super) fn used_members<'a>(
    exprs: impl Iterator<Item = &'a Arc<dyn PhysicalExpr>>,
    schema: &Schema,
) -> BTreeMap<usize, Vec<Vec<usize>>> {
    let (mut used, mut unseen) = (BTreeMap::<_, Vec<_>>::new(), Vec::from_iter(exprs));
    while let Some(expr) = unseen.pop() {
        match member(expr, schema) {
            Some((column, path, _)) => used.entry(column).or_default().push(path),
            None => unseen.extend(expr.children()),
        }
    }
    used.retain(|_, paths| !paths.iter().any(Vec::is_empty));
    used
}

/// A column, the path to a member of it, which is empty for the column itself, and that member's type.
fn member<'a>(expr: &Arc<dyn PhysicalExpr>, schema: &'a Schema) -> Option<(usize, Vec<usize>, &'a DataType)> {
    if let Some(column) = expr.downcast_ref::<Column>() {
        return Some((column.index(), Vec::new(), schema.fields().get(column.index())?.data_type()));
    }
    let (row, names) = expr
        .downcast_ref::<ScalarFunctionExpr>()
        .filter(|call| call.name() == "get_field")?
        .args()
        .split_first()?;
    follow(member(row, schema)?, names.iter().map(|name| Some(name.downcast_ref::<Literal>()?.value())))
}
