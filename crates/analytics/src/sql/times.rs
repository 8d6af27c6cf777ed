//! Lengths and formats of time, as PostgreSQL has them.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{
    DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, cast, lit};

use super::comparisons::compared;
use super::function::{function, like_first};

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const DAY_NANOSECONDS: i64 = 86_400_000_000_000;

/// Arrow compares intervals field by field, so that 100 hours are less than a day. This gives each length one spelling.
static IN_DAYS: LazyLock<ScalarUDF> = LazyLock::new(|| {
    function("in_days", Some(1), like_first, |it, _| {
        let in_days = |IntervalMonthDayNano { months, days, nanoseconds }| {
            let days = days
                .saturating_add(months.saturating_mul(30))
                .saturating_add(nanoseconds.div_euclid(DAY_NANOSECONDS) as i32);
            IntervalMonthDayNano::new(0, days, nanoseconds.rem_euclid(DAY_NANOSECONDS))
        };
        Ok(Arc::new(
            it[0]
                .values
                .as_primitive::<IntervalMonthDayNanoType>()
                .unary::<_, IntervalMonthDayNanoType>(in_days),
        ))
    })
});

pub(super) fn rewrite(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    if compared(expr, schema).is_some_and(|fields| fields.iter().all(|field| field.data_type() == &INTERVAL))
    {
        return Ok(Some(expr.clone().map_children(|it| Ok(Transformed::yes(IN_DAYS.call(vec![it]))))?.data));
    }
    let Expr::ScalarFunction(call) = expr else { return Ok(None) };
    let text = |expr: &Expr| expr.as_literal()?.try_as_str()?.map(str::to_lowercase);
    match (call.name(), &call.args[..]) {
        // DataFusion drops the fraction of all but the shortest.
        ("date_part", [part, length])
            if text(part).is_some_and(|part| part == "epoch")
                && let Ok(DataType::Duration(unit)) = length.get_type(schema) =>
        {
            let per_second = match unit {
                TimeUnit::Second => 1.0,
                TimeUnit::Millisecond => 1e3,
                TimeUnit::Microsecond => 1e6,
                TimeUnit::Nanosecond => 1e9,
            };
            Ok(Some(cast(cast(length.clone(), DataType::Int64), DataType::Float64) / lit(per_second)))
        }
        // It would give the pattern back as it is.
        ("to_char", [_, pattern])
            if text(pattern).is_some_and(|pattern| !pattern.contains(['%']) && pattern != "pretty") =>
        {
            plan_err!("to_char takes patterns as strftime does, such as '%Y-%m-%d %H:%M'")
        }
        _ => Ok(None),
    }
}
