//! PostgreSQL's operators and functions on JSON, some of which lists share.
//! A value stays the text that was stored, so numbers keep their digits.

mod marks;
mod text;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, ListBuilder, StringArray, StringBuilder,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::functions_nested::expr_fn::{array_has_all, array_has_any};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use serde_json::Value;

use self::text::Step;
use super::function::{Argument, field, function};
use crate::columns::{self, json_field};

/// Each gives a list here, which `syntax` turns into rows.
pub(super) const ROW_FUNCTIONS: [&str; 3] =
    ["json_array_elements", "json_array_elements_text", "json_object_keys"];

static GET: LazyLock<ScalarUDF> = LazyLock::new(|| {
    function("json_get", None, |_| json_field(""), |it, rows| get(it, rows, |value| Some(value.into())))
});
pub(super) static GET_TEXT: LazyLock<ScalarUDF> = LazyLock::new(|| {
    function("json_get_text", None, |_| field(DataType::Utf8), |it, rows| get(it, rows, text::unquoted))
});

pub(super) fn functions() -> Vec<Arc<ScalarUDF>> {
    let of_each =
        |name, body| function(name, Some(1), |_| field(DataType::new_list(DataType::Utf8, true)), body);
    let functions = [
        function(
            "json_typeof",
            Some(1),
            |_| field(DataType::Utf8),
            |it, _| Ok(Arc::new(it[0].texts()?.iter().map(|json| type_of(json?)).collect::<StringArray>())),
        ),
        function(
            "json_array_length",
            Some(1),
            |_| field(DataType::Int64),
            |it, _| {
                let length = |json| Some(text::elements(json)?.count() as i64);
                Ok(Arc::new(it[0].texts()?.iter().map(|json| length(json?)).collect::<Int64Array>()))
            },
        ),
        of_each(ROW_FUNCTIONS[0], |it, _| {
            lists(&it[0], |json| Some(text::elements(json)?.map(|it| Some(it.into())).collect()))
        }),
        of_each(ROW_FUNCTIONS[1], |it, _| {
            lists(&it[0], |json| Some(text::elements(json)?.map(text::unquoted).collect()))
        }),
        of_each(ROW_FUNCTIONS[2], |it, _| {
            lists(&it[0], |json| Some(text::keys(json)?.map(text::unquoted).collect()))
        }),
    ];
    let with_alias = |function: ScalarUDF| {
        // This is done once.
        let alias: &'static str = function.name().replace("json", "jsonb").leak();
        Arc::new(function.with_aliases([alias]))
    };
    functions.into_iter().map(with_alias).collect()
}

#[derive(Debug)]
pub(super) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_on_text = || expr.left.get_type(schema).is_ok_and(|it| it == DataType::Utf8);
        let is_json = |side: &Expr| side.to_field(schema).is_ok_and(|(_, field)| columns::is_json(&field));
        let test = |name, body| function(name, Some(2), |_| field(DataType::Boolean), body);
        Ok(PlannerResult::Planned(match expr.op {
            BinaryOperator::Arrow => GET.call(path(expr.left, expr.right)),
            BinaryOperator::LongArrow => GET_TEXT.call(path(expr.left, expr.right)),
            BinaryOperator::HashArrow => GET.call(path(expr.left, list_literal(expr.right))),
            BinaryOperator::HashLongArrow => GET_TEXT.call(path(expr.left, list_literal(expr.right))),
            BinaryOperator::Question => test("json_has", has).call(vec![expr.left, expr.right]),
            BinaryOperator::AtArrow if is_on_text() => {
                test("json_contains", contains).call(vec![expr.left, expr.right])
            }
            BinaryOperator::StringConcat if is_json(&expr.left) || is_json(&expr.right) => {
                return plan_err!("|| does not merge JSON; to join texts, take them with ->> or ::text");
            }
            BinaryOperator::AtArrow => array_has_all(expr.left, list_literal(expr.right)),
            BinaryOperator::PGOverlap => array_has_any(expr.left, list_literal(expr.right)),
            _ => return Ok(PlannerResult::Original(expr)),
        }))
    }
}

/// A chain of arrows becomes one call, which copies nothing on the way.
fn path(json: Expr, step: Expr) -> Vec<Expr> {
    match json {
        Expr::ScalarFunction(call) if call.name() == GET.name() => [call.args, vec![step]].concat(),
        other => vec![other, step],
    }
}

/// PostgreSQL writes a list as `'{a,b}'`.
fn list_literal(path: Expr) -> Expr {
    let text = path.as_literal().and_then(|it| it.try_as_str()?);
    let Some(inner) = text.and_then(|text| text.trim().strip_prefix('{')?.strip_suffix('}')) else {
        return path;
    };
    let steps: Vec<ScalarValue> =
        inner.split_terminator(',').map(|step| step.trim().trim_matches('"').into()).collect();
    lit(ScalarValue::List(ScalarValue::new_list_nullable(&steps, &DataType::Utf8)))
}

/// One argument of a path.
enum Steps {
    Keys(StringArray),
    Indexes(Int64Array),
    Paths(ListArray),
}

impl Steps {
    fn of(argument: &Argument) -> Result<Self> {
        let values = &argument.values;
        Ok(match values.data_type() {
            it if it.is_integer() => Self::Indexes(cast(values, &DataType::Int64)?.as_primitive().clone()),
            it if it.is_nested() => {
                Self::Paths(cast(values, &DataType::new_list(DataType::Utf8, true))?.as_list().clone())
            }
            _ => Self::Keys(argument.texts()?),
        })
    }

    /// None if it is null.
    fn add<'a>(&'a self, place: usize, path: &mut Vec<Step<'a>>) -> Option<()> {
        match self {
            Self::Keys(keys) => path.push(Step::Key(at(keys, place)?)),
            Self::Indexes(indexes) => {
                path.push(Step::Index(indexes.is_valid(place).then(|| indexes.value(place))?))
            }
            Self::Paths(paths) => {
                let offsets = paths.is_valid(place).then(|| paths.value_offsets())?;
                for step in offsets[place]..offsets[place + 1] {
                    path.push(Step::Either(at(paths.values().as_string(), step as usize)?));
                }
            }
        }
        Some(())
    }
}

#[inline]
fn at(texts: &StringArray, place: usize) -> Option<&str> {
    texts.is_valid(place).then(|| texts.value(place))
}

fn get(arguments: &[Argument], rows: usize, finish: impl Fn(&str) -> Option<Cow<str>>) -> Result<ArrayRef> {
    let (json, given) = (arguments[0].texts()?, &arguments[1..]);
    let steps = given.iter().map(Steps::of).collect::<Result<Vec<_>>>()?;
    let is_constant = given.iter().all(|argument| argument.is_constant);
    let (mut found, mut path, mut is_null) =
        (StringBuilder::with_capacity(rows, 8 * rows), Vec::new(), false);
    for row in 0..rows {
        if row == 0 || !is_constant {
            path.clear();
            is_null =
                steps.iter().zip(given).any(|(steps, it)| steps.add(it.place(row), &mut path).is_none());
        }
        let json = at(&json, arguments[0].place(row)).filter(|_| !is_null);
        found.append_option(json.and_then(|json| finish(text::find(json, &path)?)));
    }
    Ok(Arc::new(found.finish()))
}

fn has(arguments: &[Argument], rows: usize) -> Result<ArrayRef> {
    let (json, keys) = (arguments[0].texts()?, arguments[1].texts()?);
    let has = |row| {
        let (json, key) = (at(&json, arguments[0].place(row))?, at(&keys, arguments[1].place(row))?);
        let is_key =
            |value: &str| value.starts_with('"') && text::unquoted(value).is_some_and(|it| it == key);
        let is_element =
            || text::elements(json).map_or_else(|| is_key(json.trim()), |mut all| all.any(is_key));
        Some(text::find(json, &[Step::Key(key)]).is_some() || is_element())
    };
    Ok(Arc::new((0..rows).map(has).collect::<BooleanArray>()))
}

fn contains(arguments: &[Argument], rows: usize) -> Result<ArrayRef> {
    fn includes(json: &str, part: &Value) -> bool {
        match part {
            Value::Object(members) => {
                let has = |(key, part): (&String, _)| {
                    text::find(json, &[Step::Key(key)]).is_some_and(|it| includes(it, part))
                };
                type_of(json) == Some("object") && members.iter().all(has)
            }
            Value::Array(parts) => {
                let has = |part| text::elements(json).is_some_and(|mut all| all.any(|it| includes(it, part)));
                type_of(json) == Some("array") && parts.iter().all(has)
            }
            _ => serde_json::from_str::<Value>(json).is_ok_and(|it| {
                it == *part || (it.is_f64() || part.is_f64()) && it.as_f64() == part.as_f64()
            }),
        }
    }

    let parse = |text| {
        serde_json::from_str(text)
            .map_err(|cause| exec_datafusion_err!("the right of @> is not JSON: {cause}"))
    };
    let (json, parts) = (arguments[0].texts()?, arguments[1].texts()?);
    let parts =
        parts.iter().map(|text| text.map(parse).transpose()).collect::<Result<Vec<Option<Value>>>>()?;
    let contains = |row| {
        let (json, part) = (at(&json, arguments[0].place(row))?, parts[arguments[1].place(row)].as_ref()?);
        // At the top, an array also contains each of its plain values.
        let is_element =
            || !part.is_object() && !part.is_array() && includes(json, &vec![part.clone()].into());
        Some(includes(json, part) || is_element())
    };
    Ok(Arc::new((0..rows).map(contains).collect::<BooleanArray>()))
}

fn type_of(json: &str) -> Option<&'static str> {
    Some(match json.trim_start().bytes().next()? {
        b'{' => "object",
        b'[' => "array",
        b'"' => "string",
        b't' | b'f' => "boolean",
        b'n' => "null",
        _ => "number",
    })
}

fn lists(json: &Argument, items: impl Fn(&str) -> Option<Vec<Option<Cow<str>>>>) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    json.texts()?.iter().for_each(|json| lists.append_value(json.and_then(&items).unwrap_or_default()));
    Ok(Arc::new(lists.finish()))
}
