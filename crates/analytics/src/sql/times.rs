//! Lengths, zones and formats of time, as PostgreSQL has them.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
    TimestampMicrosecondType,
};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, exec_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, cast, lit};

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use super::comparisons::compared;
use super::function::{Argument, field, function, like_first};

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
        // DataFusion gives all of a length in each unit, and drops the fraction of all but the shortest.
        ("date_part", [part, length]) if let Ok(DataType::Duration(unit)) = length.get_type(schema) => {
            let (ticks, per_second) = (cast(length.clone(), DataType::Int64), ticks_per_second(unit));
            let whole = |seconds: i64, most: i64| {
                cast(ticks.clone() / lit(per_second * seconds) % lit(most), DataType::Int32)
            };
            Ok(match text(part).unwrap_or_default().trim_end_matches('s') {
                "epoch" => Some(cast(ticks.clone(), DataType::Float64) / lit(per_second as f64)),
                "day" => None,
                "hour" => Some(whole(3600, 24)),
                "minute" => Some(whole(60, 60)),
                "second" => Some(whole(1, 60)),
                _ => {
                    return plan_err!(
                        "the parts of a length of time are day, hour, minute, second and epoch"
                    );
                }
            })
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

fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// What `syntax` turns `at time zone` into. DataFusion's own only changes how an instant is shown.
pub(super) const AT_TIME_ZONE: &str = "at_time_zone";

/// From an instant to what a zone's clocks show then, and from that back to the instant.
pub(super) fn at_time_zone() -> Arc<ScalarUDF> {
    fn times(has_zone: bool) -> DataType {
        DataType::Timestamp(TimeUnit::Microsecond, has_zone.then(|| "UTC".into()))
    }
    fn is_instant(own: &DataType) -> bool {
        !matches!(own, DataType::Timestamp(_, None))
    }

    let convert = |it: &[Argument], rows| -> Result<ArrayRef> {
        let (is_instant, strict) =
            (is_instant(it[0].values.data_type()), CastOptions { safe: false, ..CastOptions::default() });
        let (given, zones) = (cast_with_options(&it[0].values, &times(is_instant), &strict)?, it[1].texts()?);
        let (given, mut last) = (given.as_primitive::<TimestampMicrosecondType>(), None::<(&str, TimeZone)>);
        let one = |row| {
            let (place, of_zone) = (it[0].place(row), it[1].place(row));
            if given.is_null(place) || zones.is_null(of_zone) {
                return Ok(None);
            }
            let name = zones.value(of_zone);
            let zone = last
                .take()
                .filter(|(known, _)| *known == name)
                .map_or_else(|| TimeZone::get(name), |(_, zone)| Ok(zone))?;
            let (time, (_, zone)) =
                (Timestamp::from_microsecond(given.value(place))?, last.insert((name, zone)));
            Ok(Some(
                match is_instant {
                    true => Offset::UTC.to_timestamp(zone.to_datetime(time)),
                    false => zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(time)).later(),
                }?
                .as_microsecond(),
            ))
        };
        let converted = (0..rows).map(one).collect::<Result<TimestampMicrosecondArray, jiff::Error>>();
        Ok(Arc::new(
            converted.map_err(|cause| exec_datafusion_err!("{cause}"))?.with_data_type(times(!is_instant)),
        ))
    };
    function(AT_TIME_ZONE, Some(2), |it| field(times(!is_instant(it[0].data_type()))), convert).into()
}
