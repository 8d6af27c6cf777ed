//! Has the log read in the order that a query sorts by, so that "the last ten events" reads only those.
//!
//! This only turns the scan round. DataFusion drops the sort where it can prove that nothing else disturbs the order.

use std::sync::Arc;

use annals_store::Direction;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::source::RISING;
use super::table::Events;

#[derive(Debug)]
pub(super) struct ScanInOrder;

impl OptimizerRule for ScanInOrder {
    fn name(&self) -> &str {
        "scan_in_order"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Sort(sort) = &plan else { return Ok(Transformed::no(plan)) };
        let is_rising = |name: &str| RISING.contains(&name);
        let Some(key) =
            sort.expr.first().filter(|key| key.expr.try_as_col().is_some_and(|it| is_rising(it.name())))
        else {
            return Ok(Transformed::no(plan));
        };
        let direction = if key.asc { Direction::Forwards } else { Direction::Backwards };
        let is_limited = sort.fetch.is_some();
        plan.map_children(|input| {
            input.transform_down(|node| match node {
                LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
                    Ok(Transformed::no(node))
                }
                LogicalPlan::TableScan(mut scan)
                    if source_as_provider(&scan.source).is_ok_and(|table| table.is::<Events>()) =>
                {
                    scan.source = provider_as_source(Arc::new(Events { direction, is_limited }));
                    Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
                }
                other => Ok(Transformed::new(other, false, TreeNodeRecursion::Jump)),
            })
        })
    }
}
