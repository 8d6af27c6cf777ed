//! Comparing text with numbers, and JSON with anything.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, cast};

use crate::columns::is_json;

/// The fields of its operands, if it compares them with each other.
pub(super) fn compared(expr: &Expr, schema: &DFSchema) -> Option<Vec<FieldRef>> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};

    let is_comparison = match expr {
        Expr::BinaryExpr(it) => {
            matches!(it.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
        }
        Expr::ScalarFunction(call) => ["greatest", "least", "nullif"].contains(&call.name()),
        other => matches!(other, Expr::Between(_) | Expr::InList(_)),
    };
    let mut fields = Vec::new();
    let note = |operand: &Expr| {
        fields.push(operand.to_field(schema)?.1);
        Ok(TreeNodeRecursion::Continue)
    };
    (is_comparison && expr.apply_children(note).is_ok()).then_some(fields)
}

/// This comes before DataFusion gives the operands one type.
pub(super) fn rewrite(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let Some(fields) = compared(expr, schema) else { return Ok(None) };
    let texts = fields.iter().filter(|field| field.data_type() == &DataType::Utf8).count();
    if texts > 1 && fields.iter().any(|field| is_json(field)) {
        return plan_err!("JSON cannot be compared with text or JSON; take its text with ->>, or use @>");
    }
    if texts == 0 || !fields.iter().any(|field| field.data_type().is_integer()) {
        return Ok(None);
    }
    // DataFusion would cast the text to an integer, and so fail at 40.5.
    let as_number =
        |operand: Expr| match operand.get_type(schema)? == DataType::Utf8 && operand.as_literal().is_none() {
            true => Ok(Transformed::yes(cast(operand, DataType::Decimal128(38, 12)))),
            false => Ok(Transformed::no(operand)),
        };
    Ok(Some(expr.clone().map_children(as_number)?.data))
}

/// JSON is kept as text, in which 10 comes before 9.
pub(super) fn check_json_is_not_ordered(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        let [input] = node.inputs()[..] else { return Ok(TreeNodeRecursion::Continue) };
        let check = |expr: &Expr| match expr.to_field(input.schema()).is_ok_and(|(_, field)| is_json(&field))
        {
            true => plan_err!("JSON has no order; take its text with ->>, and cast that if it is a number"),
            false => Ok(()),
        };
        if let LogicalPlan::Sort(sort) = node {
            sort.expr.iter().try_for_each(|key| check(&key.expr))?;
        }
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                let (name, arguments, keys) = match expr {
                    Expr::AggregateFunction(it) => (it.func.name(), &it.params.args, &it.params.order_by),
                    Expr::WindowFunction(it) => (it.fun.name(), &it.params.args, &it.params.order_by),
                    _ => return Ok(TreeNodeRecursion::Continue),
                };
                let compared = arguments.iter().filter(|_| ["min", "max"].contains(&name));
                compared.chain(keys.iter().map(|key| &key.expr)).try_for_each(check)?;
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })
    .map(drop)
}
