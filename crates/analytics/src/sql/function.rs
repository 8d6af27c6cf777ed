//! Functions and rewrites of our own, made from closures.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Datum, Scalar, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// An argument, which is often one value for all rows.
pub(super) struct Argument {
    pub values: ArrayRef,
    pub is_constant: bool,
}

type Returns = fn(&[FieldRef]) -> Field;
/// It gives a value for each of that many rows.
type Body = fn(&[Argument], usize) -> Result<ArrayRef>;

/// Its name tells it from others.
#[derive(Debug)]
struct Function {
    name: &'static str,
    signature: Signature,
    returns: Returns,
    body: Body,
}

/// It takes arguments of any types. With no `count`, it takes one or more.
pub(super) fn function(name: &'static str, count: Option<usize>, returns: Returns, body: Body) -> ScalarUDF {
    let signature = match count {
        Some(0) => Signature::nullary(Volatility::Immutable),
        Some(count) => Signature::any(count, Volatility::Immutable),
        None => Signature::variadic_any(Volatility::Immutable),
    };
    Function { name, signature, returns, body }.into()
}

pub(super) fn field(data_type: DataType) -> Field {
    Field::new("", data_type, true)
}

/// What a function returns that keeps the type of its first argument.
pub(super) fn like_first(arguments: &[FieldRef]) -> Field {
    field(arguments[0].data_type().clone()).with_nullable(arguments.iter().any(|it| it.is_nullable()))
}

impl Argument {
    /// The place among its values of the one for `row`.
    #[inline]
    pub fn place(&self, row: usize) -> usize {
        if self.is_constant { 0 } else { row }
    }

    pub fn texts(&self) -> Result<StringArray> {
        Ok(cast(&self.values, &DataType::Utf8)?.as_string().clone())
    }

    pub fn datum(&self) -> Box<dyn Datum> {
        let values = self.values.clone();
        if self.is_constant { Box::new(Scalar::new(values)) } else { Box::new(values) }
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let fields: Vec<_> = types.iter().map(|it| field(it.clone()).into()).collect();
        Ok((self.returns)(&fields).data_type().clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new((self.returns)(arguments.arg_fields).with_name(self.name)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let argument = |value| match value {
            ColumnarValue::Array(values) => Ok(Argument { values, is_constant: false }),
            ColumnarValue::Scalar(value) => {
                value.to_array().map(|values| Argument { values, is_constant: true })
            }
        };
        let arguments = call.args.into_iter().map(argument).collect::<Result<Vec<_>>>()?;
        Ok(match arguments.iter().all(|argument| argument.is_constant) {
            true => ScalarValue::try_from_array(&(self.body)(&arguments, 1)?, 0)?.into(),
            false => (self.body)(&arguments, call.number_rows)?.into(),
        })
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// Gives what an expression is to be replaced by, if anything.
type Replacement = fn(&Expr, &DFSchema) -> Result<Option<Expr>>;

/// It is applied to every expression of a plan, from the inside out.
#[derive(Debug)]
pub(super) struct Rewrite(&'static str, Replacement);

impl Rewrite {
    pub fn shared(name: &'static str, replacement: Replacement) -> Arc<dyn FunctionRewrite + Send + Sync> {
        Arc::new(Self(name, replacement))
    }
}

impl FunctionRewrite for Rewrite {
    fn name(&self) -> &str {
        self.0
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        Ok(self.1(&expr, schema)?.map_or(Transformed::no(expr), Transformed::yes))
    }
}
