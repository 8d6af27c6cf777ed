//! What a query's conditions tell the index.
//!
//! Every condition is tested on the events anyway, so all that must hold here is that no wanted event is left out.

use std::ops::Range;

use annals_store::{ReadError, ReadOptions, Selector, Timestamp, category_of, limits};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};

use crate::Log;
use crate::scan::{Bounds, Scan};

/// What an event costs in a scan, what it costs through the index, and what each further list adds to that.
const SCAN_COST: u64 = 8;
const EVENT_COST: u64 = 14;
const LIST_COST: u64 = 1;
/// Either way is quick in a log of this size.
const SMALL_LOG: u64 = 10_000;
const DAY_SECONDS: i64 = 86_400;

/// With `is_limited`, only the first events are wanted, which the index always finds sooner.
pub(super) fn scan(log: &Log, conditions: &[Expr], is_limited: bool) -> Result<Scan, ReadError> {
    let every = || vec![Selector::default()];
    let mut selectors = conditions.iter().filter_map(alternatives).fold(every(), both);
    // No event has such a name.
    selectors.retain(|selector| selector.check().is_ok());

    let [positions, time, recorded] = ["position", "time", "recorded"].map(|column| {
        let ranges = conditions.iter().filter_map(|condition| range_of(column, condition));
        ranges.fold(i64::MIN..i64::MAX, |one, other| one.start.max(other.start)..one.end.min(other.end))
    });
    let instant = |second| Timestamp::from_second(second).ok();
    let after =
        |as_of| Ok::<_, ReadError>(log.read([], ReadOptions { as_of, ..Default::default() })?.head().0 + 1);
    let start = instant(recorded.start).map_or(Ok(1), |time| after(Some(time)))?;
    let end = after(instant(recorded.end))?;
    let positions = start.max(positions.start.max(1) as u64)..end.min(positions.end.max(1) as u64);

    let listed = log.read(selectors.clone(), ReadOptions::default())?.most_events();
    let is_slower =
        listed * (EVENT_COST + LIST_COST * selectors.len() as u64) > SCAN_COST * log.head().0.max(SMALL_LOG);
    let selectors = if is_slower && !is_limited { every() } else { selectors };
    Scan::new(
        log.clone(),
        Bounds {
            selectors: selectors.into(),
            positions,
            since: instant(time.start),
            until: instant(time.end),
        },
    )
}

/// Selectors of which each wanted event matches one. None if the condition says nothing that is indexed.
fn alternatives(condition: &Expr) -> Option<Vec<Selector>> {
    let found = match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            [left, right].into_iter().filter_map(|side| alternatives(side)).reduce(both)?
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            [alternatives(left)?, alternatives(right)?].concat()
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            vec![term(left, right).or_else(|| term(right, left))?]
        }
        Expr::InList(InList { expr, list, negated: false }) => {
            list.iter().map(|name| term(expr, name)).collect::<Option<_>>()?
        }
        Expr::Like(Like { negated: false, case_insensitive: false, escape_char: None, expr, pattern }) => {
            let category = category_of(text(pattern)?).filter(|it| !it.contains(['%', '_', '\\']));
            vec![Selector::default().category(category.filter(|_| column(expr) == Some("stream"))?)]
        }
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            (_, [list, _]) if column(list) != Some("tags") => return None,
            ("array_has", [_, tag]) => vec![Selector::default().tag(text(tag)?)],
            ("array_has_all", [_, tags]) => vec![Selector { tags: texts(tags)?, ..Selector::default() }],
            ("array_has_any", [_, tags]) => {
                texts(tags)?.into_iter().map(|it| Selector::default().tag(it)).collect()
            }
            _ => return None,
        },
        _ => return None,
    };
    let names: usize = found.iter().map(|selector| selector.tags.len().max(1)).sum();
    (names <= limits::SELECTOR_NAMES).then_some(found)
}

/// Each selector here has at most one name of each kind, apart from tags. Where two meet, either will do.
fn both(ones: Vec<Selector>, others: Vec<Selector>) -> Vec<Selector> {
    if ones.len() * others.len() > limits::SELECTOR_NAMES {
        return std::cmp::min_by_key(ones, others, Vec::len);
    }
    let either =
        |one: &Vec<String>, other: &Vec<String>| if one.is_empty() { other.clone() } else { one.clone() };
    let merge = |one: &Selector, other: &Selector| {
        let streams = either(&one.streams, &other.streams);
        Selector {
            // A stream and a category would be alternatives.
            categories: if streams.is_empty() {
                either(&one.categories, &other.categories)
            } else {
                Vec::new()
            },
            streams,
            types: either(&one.types, &other.types),
            tags: one.tags.iter().chain(&other.tags).take(limits::TAGS).cloned().collect(),
            correlation: one.correlation.clone().or_else(|| other.correlation.clone()),
            ..Selector::default()
        }
    };
    let mut merged: Vec<_> =
        ones.iter().flat_map(|one| others.iter().map(|other| merge(one, other))).collect();
    merged.dedup();
    merged
}

fn term(side: &Expr, name: &Expr) -> Option<Selector> {
    let (selector, name) = (Selector::default(), text(name)?);
    Some(match column(side)? {
        "stream" => selector.stream(name),
        "category" => selector.category(name),
        "type" => selector.event_type(name),
        "correlation" => selector.correlation(name),
        _ => return None,
    })
}

/// A range that holds the column's value in each wanted event. Times are in seconds.
fn range_of(name: &str, condition: &Expr) -> Option<Range<i64>> {
    let hull = |one: Range<i64>, other: Range<i64>| one.start.min(other.start)..one.end.max(other.end);
    let is_it = |expr: &Expr| match expr {
        // Such a cast keeps the instant, to within the slack of `around`.
        Expr::Cast(cast) if matches!(cast.field.data_type(), DataType::Timestamp(..) | DataType::Date32) => {
            name != "position" && column(&cast.expr) == Some(name)
        }
        other => column(other) == Some(name),
    };
    let (operator, Range { start, end }) = match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            return Some(hull(range_of(name, left)?, range_of(name, right)?));
        }
        Expr::InList(InList { expr, list, negated: false }) if is_it(expr) => {
            return list.iter().map(around).collect::<Option<Vec<_>>>()?.into_iter().reduce(hull);
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_it(left) => (*op, around(right)?),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_it(right) => (op.swap()?, around(left)?),
        _ => return None,
    };
    match operator {
        Operator::Eq => Some(start..end),
        Operator::Gt | Operator::GtEq => Some(start..i64::MAX),
        Operator::Lt | Operator::LtEq => Some(i64::MIN..end),
        _ => None,
    }
}

/// The positions or seconds that can count as equal to a literal.
fn around(literal: &Expr) -> Option<Range<i64>> {
    let second = |value: i64, per_second: i64| {
        (value / per_second).saturating_sub(2)..(value / per_second).saturating_add(2)
    };
    Some(match *literal.as_literal()? {
        ScalarValue::Int64(Some(position)) => position..position.saturating_add(1),
        ScalarValue::TimestampSecond(Some(value), _) => second(value, 1),
        ScalarValue::TimestampMillisecond(Some(value), _) => second(value, 1_000),
        ScalarValue::TimestampMicrosecond(Some(value), _) => second(value, 1_000_000),
        ScalarValue::TimestampNanosecond(Some(value), _) => second(value, 1_000_000_000),
        ScalarValue::Date32(Some(day)) => {
            i64::from(day) * DAY_SECONDS - 2..(i64::from(day) + 1) * DAY_SECONDS + 2
        }
        _ => return None,
    })
}

fn column(expr: &Expr) -> Option<&str> {
    expr.try_as_col().map(|column| column.name())
}

fn text(literal: &Expr) -> Option<&str> {
    literal.as_literal()?.try_as_str()?
}

fn texts(literal: &Expr) -> Option<Vec<String>> {
    let ScalarValue::List(list) = literal.as_literal()? else { return None };
    list.iter().next()??.as_string_opt::<i32>()?.iter().map(|text| Some(text?.to_owned())).collect()
}
