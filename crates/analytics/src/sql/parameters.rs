//! A query's parameters. Their values never become part of its text.

use std::ops::ControlFlow;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{self as logical, LogicalPlan};
use datafusion::sql::sqlparser::ast::{Expr, Statement, Value, visit_expressions, visit_expressions_mut};
use serde_json::Value as Json;

use super::Parameters;
use super::syntax::call;
use crate::AnalysisError;

/// The function that gives a parameter its type.
pub(super) const DECLARE: &str = "arrow_cast";

/// Takes a list for `$1`, `$2` and so on, or an object for `$name`.
pub fn from_json(given: Json) -> Result<Parameters, AnalysisError> {
    let named: Vec<_> = match given {
        Json::Null => Vec::new(),
        Json::Array(values) => (1..).map(|n: u32| n.to_string()).zip(values).collect(),
        Json::Object(values) => values.into_iter().collect(),
        _ => return Err(AnalysisError::Invalid("the parameters must be a list or an object".into())),
    };
    let convert = |(name, json)| match scalar(json) {
        Ok(value) => Ok((name, value)),
        Err(_) => Err(AnalysisError::Invalid(format!("the list for ${name} has values of different types"))),
    };
    named.into_iter().map(convert).collect()
}

fn scalar(json: Json) -> Result<ScalarValue> {
    Ok(match json {
        Json::Null => ScalarValue::Null,
        Json::Bool(value) => value.into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Into::into),
        Json::String(text) => text.into(),
        Json::Object(_) => json.to_string().into(),
        Json::Array(values) => {
            let values = values.into_iter().map(scalar).collect::<Result<Vec<_>>>()?;
            let mut types = values.iter().map(ScalarValue::data_type).filter(|it| !it.is_null());
            let first = types.next().unwrap_or(DataType::Utf8);
            let common = types.find(|other| *other == DataType::Float64).unwrap_or(first);
            let values = values.iter().map(|value| value.cast_to(&common)).collect::<Result<Vec<_>>>()?;
            ScalarValue::List(ScalarValue::new_list_nullable(&values, &common))
        }
    })
}

fn name_of(expr: &Expr) -> Option<&str> {
    let Expr::Value(value) = expr else { return None };
    if let Value::Placeholder(name) = &value.value { name.get(1..) } else { None }
}

/// Gives each of `types` to its parameter, and returns the names of the others.
pub(super) fn declare(statement: &mut Statement, types: &Parameters<DataType>) -> Vec<String> {
    let mut others = Vec::new();
    let _ = visit_expressions_mut(statement, |expr| {
        match name_of(expr).map(|name| (name, types.get(name))) {
            Some((_, Some(DataType::Null))) | None => {}
            Some((_, Some(declared))) => {
                let declared = Expr::value(Value::SingleQuotedString(declared.to_string()));
                *expr = call(DECLARE, [expr.clone(), declared]);
            }
            Some((name, None)) => others.push(name.to_owned()),
        }
        ControlFlow::<()>::Continue(())
    });
    others
}

/// What the text alone says of those that are not declared: in `= any($1)`, it is a list.
pub(super) fn note_lists(statement: &Statement, types: &mut Parameters<DataType>) {
    let _ = visit_expressions(statement, |expr| {
        if let Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } = expr
            && let Some(name) = name_of(right)
        {
            types.entry(name.to_owned()).or_insert_with(|| DataType::new_list(DataType::Utf8, true));
        }
        ControlFlow::<()>::Continue(())
    });
}

/// The types that the plan suggests, by what each is compared with or cast to.
pub(super) fn inferred(plan: &LogicalPlan) -> Result<Parameters<DataType>> {
    let mut types = Parameters::new();
    let mut note = |expr: &logical::Expr| {
        let (inner, cast) = match expr {
            logical::Expr::Cast(cast) => (&*cast.expr, Some(&cast.field)),
            other => (other, None),
        };
        if let logical::Expr::Placeholder(parameter) = inner
            && let Some(field) =
                parameter.field.as_ref().or(cast).filter(|field| !field.data_type().is_null())
        {
            types.insert(parameter.id[1..].to_owned(), field.data_type().clone());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut note)))?;
    Ok(types)
}
