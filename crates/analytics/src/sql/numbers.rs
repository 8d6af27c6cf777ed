//! Arithmetic as PostgreSQL has it: integers do not wrap round, and decimals stay exact.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, Decimal128Array};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, DecimalType};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue, exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr, RawWindowExpr};
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Operator, ScalarUDF, TryCast, cast, lit, try_cast,
};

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

pub(super) fn rewrite(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let is_integer = |expr: &Expr| expr.get_type(schema).is_ok_and(|it| it.is_integer());
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let checked =
                ARITHMETIC.iter().find(|(own, _)| own == op && is_integer(right) && is_integer(left));
            checked.map(|(_, checked)| checked.call(vec![*left.clone(), *right.clone()]))
        }
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) => {
            let (is_strict, to) = (matches!(expr, Expr::Cast(_)), field.data_type().clone());
            match (value.get_type(schema), &to) {
                (Ok(DataType::Utf8), DataType::Decimal128(..)) => Some(READ_DECIMAL.call(vec![
                    lit(ScalarValue::try_from(&to)?),
                    *value.clone(),
                    lit(is_strict),
                ])),
                // DataFusion would cut the fraction off.
                (Ok(DataType::Float32 | DataType::Float64 | DataType::Decimal128(_, 1..)), _)
                    if to.is_integer() =>
                {
                    Some(if is_strict { cast } else { try_cast }(round(vec![*value.clone()]), to))
                }
                _ => None,
            }
        }
        _ => None,
    })
}

/// It takes a null of the wanted type, the text, and whether other text is an error. Arrow's cast is several times
/// slower, and refuses the exponents that JSON's numbers may have.
static READ_DECIMAL: LazyLock<ScalarUDF> = LazyLock::new(|| {
    function("read_decimal", Some(3), like_first, |it, _| {
        let (to, is_strict) =
            (it[0].values.data_type(), ScalarValue::try_from_array(&it[2].values, 0)? == true.into());
        let DataType::Decimal128(precision, scale) = *to else { return exec_err!("{to} is no decimal") };
        let read = |text: &str| match read_decimal(text.trim_ascii(), precision, scale) {
            None if is_strict => exec_err!("Cannot cast string '{text}' to numeric({precision}, {scale})"),
            number => Ok(number),
        };
        let numbers = it[1]
            .texts()?
            .iter()
            .map(|text| text.map_or(Ok(None), read))
            .collect::<Result<Decimal128Array>>()?;
        Ok(Arc::new(numbers.with_data_type(to.clone())))
    })
});

/// The number times ten to the `scale`, with a half rounded away from zero.
fn read_decimal(text: &str, precision: u8, scale: i8) -> Option<i128> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text).as_bytes();
    let number = short_decimal(unsigned, scale).or_else(|| any_decimal(unsigned, scale))?;
    Decimal128Type::is_valid_decimal_precision(number, precision).then_some(if text.starts_with('-') {
        -number
    } else {
        number
    })
}

/// Most have few digits and no exponent, and need no rounding.
fn short_decimal(unsigned: &[u8], scale: i8) -> Option<i128> {
    let (mut number, mut point) = (0_u64, None);
    for (place, byte) in Some(unsigned).filter(|it| (1..=18).contains(&it.len()))?.iter().enumerate() {
        match byte {
            b'0'..=b'9' => number = number * 10 + u64::from(byte - b'0'),
            b'.' if place > 0 && point.is_none() => point = Some(place + 1),
            _ => return None,
        }
    }
    let zeros =
        u32::try_from(scale).ok()?.checked_sub(point.map_or(0, |point| unsigned.len() - point) as u32)?;
    Some(i128::from(number) * i128::from(10_u64.checked_pow(zeros)?))
}

fn any_decimal(unsigned: &[u8], scale: i8) -> Option<i128> {
    let (digits, exponent) = match unsigned.iter().position(|byte| matches!(byte, b'e' | b'E')) {
        Some(at) => (&unsigned[..at], str::from_utf8(&unsigned[at + 1..]).ok()?.parse::<i16>().ok()?),
        None => (unsigned, 0),
    };
    let point = digits.iter().position(|byte| *byte == b'.').unwrap_or(digits.len());
    let (whole, fraction) = (&digits[..point], digits.get(point + 1..).unwrap_or_default());
    // How many more digits belong in the number. The one after those decides the rounding.
    let (mut number, mut wanted) = (0_u128, whole.len() as i64 + i64::from(exponent) + i64::from(scale));
    for byte in whole.iter().chain(fraction) {
        let digit = char::from(*byte).to_digit(10)?;
        match wanted {
            1.. => number = number.checked_mul(10)?.checked_add(digit.into())?,
            0 => number = number.checked_add((digit >= 5).into())?,
            _ => {}
        }
        wanted -= 1;
    }
    let number = number.checked_mul(10_u128.checked_pow(wanted.max(0) as u32)?)?;
    number.try_into().ok().filter(|_| whole.len() + fraction.len() > 0)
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

#[cfg(test)]
mod tests {
    use super::read_decimal;

    #[test]
    fn decimals_are_read_in_every_spelling_of_json() {
        let read = |text| read_decimal(text, 5, 2);
        let right =
            [("40", 4000), ("-0.5", -50), ("+.125", 13), ("-1.005", -101), ("1.0049", 100), ("1E2", 10_000)];
        for (text, number) in
            right.into_iter().chain([("12.5e-2", 13), ("5e-3", 1), ("9e-300", 0), ("999.99", 99_999)])
        {
            assert_eq!(read(text), Some(number), "{text}");
        }
        for text in ["", "-", ".", "e1", "1e", "1.2.3", "1,5", "0x1", "NaN", "999.995", "1e300", "--1"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
