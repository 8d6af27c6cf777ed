//! A result as PostgreSQL's rows.

use std::sync::Arc;

use annals_analytics::AnalysisError;
use annals_analytics::columns::is_json;
use annals_analytics::sql::{Encoder, decimal_text};
use arrow_pg::datatypes::field_into_pg_type;
use arrow_pg::encoder::encode_value;
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, FieldRef, SchemaRef};
use pgwire::api::Type;
use pgwire::api::results::{DataRowEncoder, FieldFormat, FieldInfo};
use pgwire::error::PgWireError;
use pgwire::messages::data::{DataRow, RowDescription};

pub(crate) enum Piece {
    Columns(RowDescription),
    Rows(Vec<DataRow>),
}

pub(crate) struct Rows {
    /// As the client gave them: none, one for all columns, or one for each.
    formats: Vec<i16>,
    fields: Arc<Vec<FieldInfo>>,
}

impl Rows {
    pub fn new(formats: Vec<i16>) -> Self {
        Self { formats, fields: Arc::default() }
    }

    pub fn describe(&mut self, columns: &SchemaRef) -> Result<RowDescription, AnalysisError> {
        let field = |(place, field): (usize, &FieldRef)| {
            let own =
                if is_json(field) { Type::JSON } else { field_into_pg_type(field).map_err(unsendable)? };
            Ok(FieldInfo::new(field.name().clone(), None, None, own, format_at(&self.formats, place)))
        };
        self.fields =
            Arc::new(columns.fields().iter().enumerate().map(field).collect::<Result<_, AnalysisError>>()?);
        Ok(RowDescription::new(self.fields.iter().map(Into::into).collect()))
    }

    pub fn encode(&self, rows: &RecordBatch) -> Result<Vec<DataRow>, AnalysisError> {
        let mut out = DataRowEncoder::new(self.fields.clone());
        let row = |row| {
            for ((values, column), field) in
                rows.columns().iter().zip(rows.schema_ref().fields()).zip(&*self.fields)
            {
                match *values.data_type() {
                    // The library's numbers have only 28 digits, and keep every zero at their end.
                    DataType::Decimal128(precision, scale) if field.format() == FieldFormat::Text => {
                        let value = values.as_primitive::<Decimal128Type>().value(row);
                        out.encode_field(&values.is_valid(row).then(|| decimal_text(value, precision, scale)))
                    }
                    _ => encode_value(&mut out, values, row, column, field),
                }?;
            }
            Ok(out.take_row())
        };
        (0..rows.num_rows()).map(row).collect::<Result<_, _>>().map_err(unsendable)
    }
}

pub(crate) fn format_at(formats: &[i16], place: usize) -> FieldFormat {
    formats.get(place).or(formats.first()).map_or(FieldFormat::Text, |code| FieldFormat::from(*code))
}

fn unsendable(cause: PgWireError) -> AnalysisError {
    AnalysisError::Value(format!("a column cannot be sent ({cause}); cast it to text"))
}

impl Encoder for Rows {
    type Piece = Piece;

    fn start(&mut self, columns: &SchemaRef) -> Result<Piece, AnalysisError> {
        self.describe(columns).map(Piece::Columns)
    }

    fn rows(&mut self, rows: &RecordBatch) -> Result<Piece, AnalysisError> {
        self.encode(rows).map(Piece::Rows)
    }

    fn end(&mut self) -> Result<Piece, AnalysisError> {
        Ok(Piece::Rows(Vec::new()))
    }
}
