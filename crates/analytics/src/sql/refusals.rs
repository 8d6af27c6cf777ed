//! What DataFusion takes and answers wrongly, and we refuse.

use datafusion::common::plan_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{merge_schema, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};
use datafusion::sql::sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};

use crate::columns::is_json;

/// The cause, if this expression is refused.
pub(super) fn of_expression(expr: &ast::Expr) -> Option<&'static str> {
    matches!(expr, ast::Expr::SimilarTo { .. })
        .then_some("SIMILAR TO is not supported; use LIKE, or ~ with a regular expression")
}

/// The same, for the body of a query.
pub(super) fn of_body(body: &SetExpr) -> Option<&'static str> {
    match body {
        SetExpr::SetOperation {
            op: SetOperator::Except | SetOperator::Intersect,
            set_quantifier: SetQuantifier::All,
            ..
        } => Some("EXCEPT ALL and INTERSECT ALL are not supported; leave out ALL, or compare counts"),
        SetExpr::SetOperation { left, right, .. } => of_body(left).or_else(|| of_body(right)),
        _ => None,
    }
}

pub(super) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|node| check_nulls_of_in(node).and_then(|_| check_json_is_not_ordered(node)))
        .map(drop)
}

/// `in (select …)` is false where it should be null. That does no harm where false and null both drop the row, and
/// DataFusion has it right for a plain `not in` that is a whole condition.
fn check_nulls_of_in(node: &LogicalPlan) -> Result<TreeNodeRecursion> {
    fn doubtful<'a>(condition: &'a Expr, found: &mut Vec<&'a Expr>) {
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
                [left, right].into_iter().for_each(|side| doubtful(side, found));
            }
            Expr::InSubquery(test) if !test.negated => {}
            other => found.push(other),
        }
    }

    let check = |expr: &Expr| {
        expr.apply(|expr| {
            let Expr::InSubquery(test) = expr else { return Ok(TreeNodeRecursion::Continue) };
            let is_nullable =
                test.subquery.subquery.schema().fields().iter().any(|field| field.is_nullable());
            if is_nullable || test.expr.nullable(&merge_schema(&node.inputs())).unwrap_or(true) {
                return plan_err!(
                    "IN (SELECT …) on what can be null is not supported here; use EXISTS or NOT EXISTS"
                );
            }
            Ok(TreeNodeRecursion::Continue)
        })
    };
    let LogicalPlan::Filter(filter) = node else { return node.apply_expressions(check) };
    let mut found = Vec::new();
    for condition in split_conjunction(&filter.predicate) {
        if !matches!(condition, Expr::InSubquery(test) if test.subquery.outer_ref_columns.is_empty()) {
            doubtful(condition, &mut found);
        }
    }
    found.into_iter().try_fold(TreeNodeRecursion::Continue, |_, expr| check(expr))
}

/// JSON is kept as text, in which 10 comes before 9.
fn check_json_is_not_ordered(node: &LogicalPlan) -> Result<TreeNodeRecursion> {
    let [input] = node.inputs()[..] else { return Ok(TreeNodeRecursion::Continue) };
    let check = |expr: &Expr| match expr.to_field(input.schema()).is_ok_and(|(_, field)| is_json(&field)) {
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
}
