//! Comparing text with numbers and times, and JSON with anything.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast};

use super::{json, parameters};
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
    if is_ordering(expr) && has_text_parameter_for_number(expr)? {
        let remedy = "pass it as a number, as in --param NAME:=100, or write $NAME::text";
        return plan_err!("a parameter is a number given as text, in which 9 comes after 10; {remedy}");
    }
    let Some(other) = fields
        .iter()
        .map(|field| field.data_type())
        .find(|it| texts > 0 && (it.is_integer() || it.is_temporal()))
    else {
        return Ok(None);
    };
    let convert = |operand: Expr| {
        Ok(match other {
            _ if operand.get_type(schema)? != DataType::Utf8 => Transformed::no(operand),
            // DataFusion would read it as nanoseconds, which end in the year 2262.
            DataType::Timestamp(..) => Transformed::yes(cast(operand, other.clone())),
            // It would read it as an integer, and so fail at 40.5.
            _ if other.is_integer() && !operand.column_refs().is_empty() => {
                Transformed::yes(cast(operand, DataType::Decimal128(38, 12)))
            }
            _ => Transformed::no(operand),
        })
    };
    Ok(Some(expr.clone().map_children(convert)?.data))
}

fn is_ordering(expr: &Expr) -> bool {
    use Operator::{Gt, GtEq, Lt, LtEq};

    matches!(expr, Expr::Between(_) | Expr::BinaryExpr(BinaryExpr { op: Lt | LtEq | Gt | GtEq, .. }))
}

/// Whether it compares a field of JSON with such a parameter.
fn has_text_parameter_for_number(expr: &Expr) -> Result<bool> {
    let (mut has_field, mut has_number) = (false, false);
    expr.apply_children(|operand| {
        if let Expr::ScalarFunction(call) = operand {
            let text = call.args.first().and_then(|first| first.as_literal()?.try_as_str()?);
            has_field |= call.name() == json::GET_TEXT.name();
            has_number |=
                call.name() == parameters::DECLARE && text.is_some_and(|text| text.parse::<f64>().is_ok());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(has_field && has_number)
}
