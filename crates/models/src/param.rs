//! The value of one parameter of a statement.

/// The largest whole number below which JavaScript has them all.
const EXACT: f64 = (1_u64 << 53) as f64;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Param {
    Null,
    Bool(bool),
    Whole(i64),
    Real(f64),
    Text(String),
    /// An object or a list.
    Json(String),
}

impl Param {
    pub fn number(number: f64) -> Self {
        if number.fract() == 0.0 && number.abs() <= EXACT {
            Self::Whole(number as i64)
        } else {
            Self::Real(number)
        }
    }
}

impl From<&serde_json::Value> for Param {
    fn from(value: &serde_json::Value) -> Self {
        use serde_json::Value;

        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Number(number) => {
                number.as_i64().map_or_else(|| Self::number(number.as_f64().unwrap_or_default()), Self::Whole)
            }
            Value::String(text) => Self::Text(text.clone()),
            Value::Array(_) | Value::Object(_) => Self::Json(value.to_string()),
        }
    }
}
