//! Lets a join be stopped. One that has its inputs in memory can run for hours with no look at the clock.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{ColumnarValue, LogicalPlan, Volatility, create_udf};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;

use crate::analyst::Wanted;

/// For a join that finds no rows for long: its condition fails once the query is no longer wanted.
pub(super) fn watch_conditions(plan: LogicalPlan, wanted: Wanted) -> Result<LogicalPlan> {
    let watch = Arc::new(move |arguments: &[ColumnarValue]| {
        wanted.check().map(|()| arguments[0].clone()).map_err(|error| DataFusionError::External(error.into()))
    });
    let watched =
        create_udf("watched", vec![DataType::Boolean], DataType::Boolean, Volatility::Stable, watch);
    let plan = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(mut join) if join.filter.is_some() => {
            join.filter = join.filter.map(|filter| watched.call(vec![filter]));
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(plan?.data)
}

/// For a join that finds many: it gives way between them.
pub(super) fn make_joins_yield(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let plan = plan.transform_up(|node| match node.name().contains("Join") {
        true => Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as _)),
        false => Ok(Transformed::no(node)),
    });
    Ok(plan?.data)
}
