//! Arithmetic as PostgreSQL has it: integers do not wrap round, and decimals stay exact.

use std::sync::LazyLock;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    DECIMAL_DEFAULT_SCALE, DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType,
};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr, RawWindowExpr};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, ScalarUDF, cast, lit};

use super::function::{Argument, field, function, like_first};

/// Integers are summed as these. Nobody asks for such a precision, so their sum is known by it.
const SUMMAND: DataType = DataType::Decimal128(21, 0);
const SUM: DataType = DataType::Decimal128(31, 0);

static ARITHMETIC: LazyLock<[(Operator, ScalarUDF); 3]> = LazyLock::new(|| {
    let checked = |name, body| function(name, Some(2), like_first, body);
    [
        (Operator::Plus, checked("add", |it, _| Ok(numeric::add(&*it[0].datum(), &*it[1].datum())?))),
        (Operator::Minus, checked("subtract", |it, _| Ok(numeric::sub(&*it[0].datum(), &*it[1].datum())?))),
        (
            Operator::Multiply,
            checked("multiply", |it, _| Ok(numeric::mul(&*it[0].datum(), &*it[1].datum())?)),
        ),
    ]
});

/// This comes before DataFusion gives operands one type, which for a decimal and `1.1` would be a float.
pub(super) fn exact_literals(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let Expr::BinaryExpr(BinaryExpr { left, right, .. }) = expr else { return Ok(None) };
    let is_decimal = |side: &Expr| matches!(side.get_type(schema), Ok(DataType::Decimal128(..)));
    let exact = |side: &Expr| {
        let ScalarValue::Float64(Some(number)) = side.as_literal()? else { return None };
        let text = number.to_string();
        let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let digits = Some(text.replace('.', "")).filter(|digits| digits.len() <= 18)?;
        Some(lit(ScalarValue::Decimal128(digits.parse().ok(), digits.len() as u8, scale as i8)))
    };
    if !(exact(left).is_some() && is_decimal(right) || exact(right).is_some() && is_decimal(left)) {
        return Ok(None);
    }
    Ok(Some(expr.clone().map_children(|side| Ok(Transformed::yes(exact(&side).unwrap_or(side))))?.data))
}

/// This too comes first. Arrow gives a quotient only four more digits than its dividend, which may have none.
pub(super) fn exact_quotients(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right }) = expr else { return Ok(None) };
    let scale = |side: &Expr| match side.get_type(schema).ok()? {
        DataType::Decimal128(_, scale) => Some(Some(scale)),
        other => other.is_integer().then_some(None),
    };
    let (Some(of_left), Some(of_right)) = (scale(left), scale(right)) else { return Ok(None) };
    Ok(of_left.max(of_right).map(|_| {
        let wide =
            |side: &Expr, scale| cast(side.clone(), DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale));
        let scale = of_left.unwrap_or(0).max(DECIMAL_DEFAULT_SCALE);
        cast(
            wide(left, scale) / wide(right, of_right.unwrap_or(0)),
            DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale),
        )
    }))
}

pub(super) fn rewrite(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return Ok(None) };
    let is_integer = |expr: &Expr| expr.get_type(schema).is_ok_and(|it| it.is_integer());
    let checked = ARITHMETIC.iter().find(|(own, _)| own == op && is_integer(right) && is_integer(left));
    Ok(checked.map(|(_, checked)| checked.call(vec![*left.clone(), *right.clone()])))
}

/// Has `sum` add integers as decimals, and turn the result back.
#[derive(Debug)]
pub(super) struct CheckedSums;

impl ExprPlanner for CheckedSums {
    fn plan_aggregate(&self, expr: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        if expr.func.name() != "sum" {
            return Ok(PlannerResult::Original(expr));
        }
        let RawAggregateExpr { func, args, distinct, filter, order_by, null_treatment } = expr;
        Ok(PlannerResult::Planned(checked_sum(args, |args| {
            Expr::AggregateFunction(AggregateFunction::new_udf(
                func,
                args,
                distinct,
                filter,
                order_by,
                null_treatment,
            ))
        })))
    }

    fn plan_window(&self, expr: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        if expr.func_def.name() != "sum" {
            return Ok(PlannerResult::Original(expr));
        }
        let RawWindowExpr {
            func_def,
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct,
        } = expr;
        Ok(PlannerResult::Planned(checked_sum(args, |args| {
            let params = WindowFunctionParams {
                args,
                partition_by,
                order_by,
                window_frame,
                filter,
                null_treatment,
                distinct,
            };
            WindowFunction { fun: func_def, params }.into()
        })))
    }
}

/// `sum` makes the call from its arguments.
fn checked_sum(arguments: Vec<Expr>, sum: impl FnOnce(Vec<Expr>) -> Expr) -> Expr {
    fn wide(own: &DataType) -> DataType {
        if matches!(own, DataType::Int64 | DataType::UInt64) { SUMMAND } else { own.clone() }
    }
    fn narrow(own: &DataType) -> DataType {
        if *own == SUM { DataType::Int64 } else { own.clone() }
    }
    fn convert(arguments: &[Argument], to: fn(&DataType) -> DataType) -> Result<ArrayRef> {
        let (values, strict) = (&arguments[0].values, CastOptions { safe: false, ..CastOptions::default() });
        cast_with_options(values, &to(values.data_type()), &strict).map_err(|_| {
            exec_datafusion_err!("a sum is too large for bigint; cast what is summed to numeric")
        })
    }

    let widen = function("widen", Some(1), |it| field(wide(it[0].data_type())), |it, _| convert(it, wide));
    let narrow =
        function("narrow", Some(1), |it| field(narrow(it[0].data_type())), |it, _| convert(it, narrow));
    narrow.call(vec![sum(arguments.into_iter().map(|argument| widen.call(vec![argument])).collect())])
}
