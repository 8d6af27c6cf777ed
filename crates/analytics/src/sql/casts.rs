//! Casts as PostgreSQL has them.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, Decimal128Array, StringArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, DecimalType};
use datafusion::common::{DFSchema, ScalarValue, exec_err};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, ScalarUDF, TryCast, cast, lit, try_cast};

use super::decimal_text;
use super::function::{field, function, like_first};

/// DataFusion tells expressions apart by names that leave casts out, and so cannot group by both `time::date` and
/// `time::time`. Until it has named them, each cast stands in a call of this, beside its type.
pub(super) const LABEL: &str = "cast_to";

pub(super) fn label() -> Arc<ScalarUDF> {
    function(LABEL, Some(2), |it| (*it[0]).clone(), |it, _| Ok(it[0].values.clone())).into()
}

pub(super) fn unlabel(expr: &Expr, _: &DFSchema) -> Result<Option<Expr>> {
    let Expr::ScalarFunction(call) = expr else { return Ok(None) };
    Ok(call.args.first().filter(|_| call.name() == LABEL).cloned())
}

pub(super) fn rewrite(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let (Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })) = expr
    else {
        return Ok(None);
    };
    let (is_strict, to) = (matches!(expr, Expr::Cast(_)), field.data_type().clone());
    Ok(match (value.get_type(schema), &to) {
        (Ok(DataType::Utf8), DataType::Decimal128(..)) => {
            Some(READ_DECIMAL.call(vec![lit(ScalarValue::try_from(&to)?), *value.clone(), lit(is_strict)]))
        }
        (Ok(DataType::Decimal128(..)), DataType::Utf8) => Some(WRITE_DECIMAL.call(vec![*value.clone()])),
        // DataFusion would cut the fraction off.
        (Ok(DataType::Float32 | DataType::Float64 | DataType::Decimal128(_, 1..)), _) if to.is_integer() => {
            let rounded = round(vec![*value.clone()]);
            Some(if is_strict { cast(rounded, to) } else { try_cast(rounded, to) })
        }
        _ => None,
    })
}

static WRITE_DECIMAL: LazyLock<ScalarUDF> = LazyLock::new(|| {
    function(
        "write_decimal",
        Some(1),
        |it| field(DataType::Utf8).with_nullable(it[0].is_nullable()),
        |it, _| {
            let numbers = it[0].values.as_primitive::<Decimal128Type>();
            let text = |number| decimal_text(number, numbers.precision(), numbers.scale());
            Ok(Arc::new(numbers.iter().map(|number| number.map(text)).collect::<StringArray>()))
        },
    )
});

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
