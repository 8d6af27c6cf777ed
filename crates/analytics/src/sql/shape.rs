//! A result as every front end gets it: under names that differ, in the few types that all clients know, and in pieces.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::sql::sqlparser::ast;

use super::Statement;
use super::syntax::unused;

/// A piece has about this much, unless one row has more.
pub(super) const PIECE_BYTES: usize = 1 << 20;

pub(super) struct Shape {
    pub columns: SchemaRef,
    /// It is the answer to EXPLAIN, and gets a row for each line.
    is_plan: bool,
}

impl Shape {
    pub fn new(statement: &Statement, planned: &Schema) -> Self {
        let (is_plan, mut taken) =
            (matches!(statement.syntax(), ast::Statement::Explain { .. }), Default::default());
        let column = |field: &FieldRef| {
            Field::new(unused(field.name(), &mut taken), usual(field.data_type()), true)
                .with_metadata(field.metadata().clone())
        };
        let columns: Vec<_> = planned.fields().iter().skip(is_plan.into()).map(column).collect();
        Self { columns: Arc::new(Schema::new(columns)), is_plan }
    }

    pub fn fit(&self, batch: &RecordBatch) -> Result<Vec<RecordBatch>, ArrowError> {
        let (values, rows) = if self.is_plan {
            let lines = StringArray::from_iter_values(
                batch.column(1).as_string::<i32>().iter().flatten().flat_map(str::lines).collect::<Vec<_>>(),
            );
            let rows = lines.iter().len();
            (vec![Arc::new(lines) as ArrayRef], rows)
        } else {
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            let cast = |(values, field): (&ArrayRef, &FieldRef)| {
                cast_with_options(values, field.data_type(), &strict)
            };
            (
                batch.columns().iter().zip(self.columns.fields()).map(cast).collect::<Result<_, _>>()?,
                batch.num_rows(),
            )
        };
        let bytes = values.iter().map(|it| it.to_data().get_slice_memory_size()).sum::<Result<usize, _>>()?;
        let counted = RecordBatchOptions::new().with_row_count(Some(rows));
        let (batch, step) = (
            RecordBatch::try_new_with_options(self.columns.clone(), values, &counted)?,
            rows.div_ceil(1 + bytes / PIECE_BYTES).max(1),
        );
        Ok((0..rows).step_by(step).map(|start| batch.slice(start, step.min(rows - start))).collect())
    }
}

fn usual(own: &DataType) -> DataType {
    match own {
        DataType::Null | DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::UInt64 => DataType::Int64,
        DataType::Dictionary(_, values) => usual(values),
        other => other.clone(),
    }
}
