//! A result as PostgreSQL's rows.

use std::sync::Arc;

use annals_analytics::AnalysisError;
use annals_analytics::columns::is_json;
use annals_analytics::sql::{Encoder, decimal_text};
use arrow_pg::datatypes::field_into_pg_type;
use arrow_pg::encoder::encode_value;
use bytes::{BufMut, BytesMut};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Field, FieldRef, Int64Type, SchemaRef, TimeUnit, TimestampMicrosecondType,
};
use pgwire::api::Type;
use pgwire::api::results::{DataRowEncoder, FieldFormat, FieldInfo};
use pgwire::error::PgWireError;
use pgwire::messages::data::{DataRow, RowDescription};

/// The bytes in front of each value.
const LENGTH: usize = 4;
/// PostgreSQL's times count from here.
const YEAR_2000_MICROSECONDS: i64 = 946_684_800_000_000;

/// Writes the value of one column in a row, which is not null.
type Cell<'a> = Box<dyn FnMut(usize, &mut BytesMut) -> Result<(), PgWireError> + 'a>;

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
        let columns = rows.columns().iter().zip(rows.schema_ref().fields()).zip(&*self.fields);
        let mut cells: Vec<_> = columns
            .map(|((values, column), field)| (values.logical_nulls(), cell(values, column, field)))
            .collect();
        let mut out = BytesMut::with_capacity(64 * rows.num_rows());
        let row = |row| {
            for (nulls, cell) in &mut cells {
                let start = out.len() + LENGTH;
                out.put_i32(-1);
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    cell(row, &mut out)?;
                    let length = (out.len() - start) as i32;
                    out[start - LENGTH..start].copy_from_slice(&length.to_be_bytes());
                }
            }
            Ok(DataRow::new(out.split(), rows.num_columns() as i16))
        };
        (0..rows.num_rows()).map(row).collect::<Result<_, _>>().map_err(unsendable)
    }
}

/// The types of an event's own columns take a short way. The library's numbers also have too few digits.
fn cell<'a>(values: &'a ArrayRef, column: &'a Field, field: &'a FieldInfo) -> Cell<'a> {
    fn plain<'a>(write: impl Fn(usize, &mut BytesMut) + 'a) -> Cell<'a> {
        Box::new(move |row, out| {
            write(row, out);
            Ok(())
        })
    }

    match (values.data_type(), field.format()) {
        (DataType::Utf8, _) if matches!(*field.datatype(), Type::TEXT | Type::JSON) => {
            let texts = values.as_string::<i32>();
            plain(|row, out| out.put_slice(texts.value(row).as_bytes()))
        }
        (DataType::Int64, FieldFormat::Binary) => {
            let numbers = values.as_primitive::<Int64Type>();
            plain(|row, out| out.put_i64(numbers.value(row)))
        }
        (DataType::Timestamp(TimeUnit::Microsecond, _), FieldFormat::Binary) => {
            let times = values.as_primitive::<TimestampMicrosecondType>();
            plain(|row, out| out.put_i64(times.value(row).saturating_sub(YEAR_2000_MICROSECONDS)))
        }
        (DataType::Decimal128(precision, scale), FieldFormat::Text) => {
            let numbers = values.as_primitive::<Decimal128Type>();
            plain(|row, out| out.put_slice(decimal_text(numbers.value(row), *precision, *scale).as_bytes()))
        }
        _ => {
            let mut own = DataRowEncoder::new(vec![field.clone()].into());
            Box::new(move |row, out| {
                encode_value(&mut own, values, row, column, field)?;
                out.put_slice(own.take_row().data.get(LENGTH..).unwrap_or_default());
                Ok(())
            })
        }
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
