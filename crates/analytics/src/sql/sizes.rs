//! Limits on what the memory limit does not see: a plan, and single values that a query makes.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::{cast, max};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{DFSchema, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ScalarUDF};
use datafusion::sql::sqlparser::ast::{ObjectName, Query, Statement, Visit, Visitor};
use foldhash::HashMap;

use super::function::{function, like_first};
use crate::AnalysisError;

/// Each makes one value of any size. As tables, the last two are still there.
pub(super) const UNBOUNDED_FUNCTIONS: [&str; 4] =
    ["array_repeat", "array_resize", "range", "generate_series"];
/// These take such a size too, as their second argument.
const BOUNDED_FUNCTIONS: [&str; 3] = ["repeat", "lpad", "rpad"];
const BOUND: i64 = 1000;
/// A few lines of WITH can stand for millions.
const PARTS: usize = 500;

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

/// Counts a statement's tables and subqueries, with each WITH as often as it is used. Planning takes as long.
#[derive(Default)]
struct Parts {
    /// For each query that is being counted, from the outside in.
    counts: Vec<usize>,
    /// The queries that a WITH names.
    named: HashMap<*const Query, String>,
    sizes: HashMap<String, usize>,
}

pub(super) fn check_parts(statement: &Statement) -> Result<(), AnalysisError> {
    let too_many = || {
        format!(
            "the query has more than {PARTS} tables and subqueries, counting each use of a WITH; split it"
        )
    };
    statement.visit(&mut Parts::default()).continue_value().ok_or_else(|| AnalysisError::Invalid(too_many()))
}

impl Parts {
    fn add(&mut self, size: usize) -> ControlFlow<()> {
        let Some(count) = self.counts.last_mut() else { return ControlFlow::Continue(()) };
        *count += size;
        if *count > PARTS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Visitor for Parts {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        self.named.extend(named.map(|it| (&raw const *it.query, it.alias.name.value.to_lowercase())));
        self.counts.push(1);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let size = self.counts.pop().unwrap_or_default();
        let Some(name) = self.named.remove(&(&raw const *query)) else { return self.add(size) };
        self.sizes.entry(name).and_modify(|known| *known = size.max(*known)).or_insert(size);
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
        let size = name.0.last().and_then(|it| self.sizes.get(&it.as_ident()?.value.to_lowercase()));
        self.add(size.copied().unwrap_or(1))
    }
}
