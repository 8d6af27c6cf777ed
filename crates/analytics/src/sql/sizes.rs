//! Limits on what the memory limit does not see: a plan, and single values that a query makes.

use std::sync::LazyLock;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::{cast, max};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF};

use super::function::{function, like_first};

/// Each makes one value of any size. As tables, the last two are still there.
pub(super) const UNBOUNDED_FUNCTIONS: [&str; 4] =
    ["array_repeat", "array_resize", "range", "generate_series"];
/// These take such a size too, as their second argument.
const BOUNDED_FUNCTIONS: [&str; 3] = ["repeat", "lpad", "rpad"];
const BOUND: i64 = 1000;
/// A few lines of WITH can stand for millions of these.
const PLAN_NODES: usize = 2000;

static BOUNDED: LazyLock<ScalarUDF> = LazyLock::new(|| {
    function("bounded", Some(1), like_first, |it, _| {
        match max(cast(&it[0].values, &DataType::Int64)?.as_primitive::<Int64Type>()) > Some(BOUND) {
            true => exec_err!("the count for {} is at most {BOUND}", BOUNDED_FUNCTIONS.join(", ")),
            false => Ok(it[0].values.clone()),
        }
    })
});

pub(super) fn rewrite(expr: &Expr, _: &DFSchema) -> Result<Option<Expr>> {
    Ok(match expr {
        Expr::ScalarFunction(call) if BOUNDED_FUNCTIONS.contains(&call.name()) && call.args.len() > 1 => {
            let mut arguments = call.args.clone();
            arguments[1] = BOUNDED.call(vec![call.args[1].clone()]);
            Some(call.func.call(arguments))
        }
        _ => None,
    })
}

pub(super) fn check_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut nodes = 0;
    plan.apply_with_subqueries(|_| {
        nodes += 1;
        match nodes > PLAN_NODES {
            true => {
                plan_err!("the query has more than {PLAN_NODES} steps, counting each use of a WITH; split it")
            }
            false => Ok(TreeNodeRecursion::Continue),
        }
    })?;
    Ok(plan)
}
