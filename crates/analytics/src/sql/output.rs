//! A result as JSON, CSV or Arrow.

use std::mem;
use std::sync::Arc;

use annals_store::{Position, Timestamp};
use annals_tables::inert;
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, DecimalType, FieldRef, SchemaRef, TimeUnit, TimestampMicrosecondType,
};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::arrow::json::writer::{self, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use jiff::fmt::temporal::DateTimePrinter;
use serde::de::IgnoredAny;

use super::Encoder;
use super::shape::PIECE_BYTES;
use crate::AnalysisError;
use crate::columns::is_json;

/// What a result is written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One object, with `columns`, `position` and `rows`. Each row is on a line of its own, after a space or a comma.
    Json,
    /// With a header. Text that a spreadsheet would run gets an apostrophe in front.
    Csv,
    /// An IPC stream.
    Arrow,
}

/// Writes a result as bytes.
pub struct Formatter {
    format: Format,
    position: Position,
    has_rows: bool,
    arrow: Option<StreamWriter<Vec<u8>>>,
}

/// A number of type `numeric`. One whose precision was not given has no zeros at its end, as in PostgreSQL.
pub fn decimal_text(value: i128, precision: u8, scale: i8) -> String {
    let mut text = Decimal128Type::format_decimal(value, Decimal128Type::MAX_PRECISION + 1, scale);
    if precision == Decimal128Type::MAX_PRECISION && scale >= 10 {
        text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
    }
    text
}

impl Formatter {
    /// `position` is the one that the query has the log up to.
    pub fn new(format: Format, position: Position) -> Self {
        Self { format, position, has_rows: false, arrow: None }
    }

    fn arrow(
        &mut self,
        write: impl FnOnce(&mut StreamWriter<Vec<u8>>) -> Result<(), ArrowError>,
    ) -> Result<Vec<u8>, AnalysisError> {
        let writer = self.arrow.as_mut().expect("a result starts with its columns");
        write(writer)?;
        Ok(mem::take(writer.get_mut()))
    }

    fn json(&mut self, rows: &RecordBatch, mut cells: Vec<NullableEncoder>) -> Vec<u8> {
        let keys: Vec<_> =
            rows.schema_ref().fields().iter().map(|field| quoted(field.name()) + ":").collect();
        let mut out = Vec::with_capacity(2 * rows.get_array_memory_size().min(PIECE_BYTES));
        for row in 0..rows.num_rows() {
            out.extend_from_slice(if mem::replace(&mut self.has_rows, true) { b",{" } else { b" {" });
            for (n, (key, cell)) in keys.iter().zip(&mut cells).enumerate() {
                out.extend((n > 0).then_some(b','));
                out.extend_from_slice(key.as_bytes());
                if cell.is_null(row) { out.extend_from_slice(b"null") } else { cell.encode(row, &mut out) }
            }
            out.extend_from_slice(b"}\n");
        }
        out
    }
}

impl Encoder for Formatter {
    type Piece = Vec<u8>;

    fn start(&mut self, columns: &SchemaRef) -> Result<Vec<u8>, AnalysisError> {
        let names = columns.fields().iter().map(|field| field.name().as_str());
        match self.format {
            Format::Json => {
                let names = names.map(quoted).collect::<Vec<_>>().join(",");
                Ok(format!("{{\"columns\":[{names}],\"position\":{},\"rows\":[\n", self.position).into())
            }
            Format::Csv => Ok(csv(|out| out.write_record(names.map(|name| inert(name).into_owned())))),
            Format::Arrow => {
                self.arrow = Some(StreamWriter::try_new(Vec::new(), columns)?);
                self.arrow(|_| Ok(()))
            }
        }
    }

    fn rows(&mut self, rows: &RecordBatch) -> Result<Vec<u8>, AnalysisError> {
        if self.format == Format::Arrow {
            return self.arrow(|writer| writer.write(rows));
        }
        let options =
            EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(OwnCells));
        let columns = || rows.schema_ref().fields().iter().zip(rows.columns());
        let mut cells = columns()
            .map(|(field, values)| make_encoder(field, values, &options))
            .collect::<Result<Vec<_>, _>>()?;
        if self.format == Format::Json {
            return Ok(self.json(rows, cells));
        }
        let mut json = Vec::new();
        Ok(csv(|out| {
            for row in 0..rows.num_rows() {
                for ((field, values), cell) in columns().zip(&mut cells) {
                    json.clear();
                    match values.as_string_opt::<i32>().filter(|_| !is_json(field)) {
                        _ if cell.is_null(row) => out.write_field(""),
                        Some(texts) => out.write_field(&*inert(texts.value(row))),
                        None => {
                            cell.encode(row, &mut json);
                            match json.starts_with(b"\"").then(|| serde_json::from_slice::<String>(&json)) {
                                Some(Ok(text)) => out.write_field(&*inert(&text)),
                                _ => out.write_field(&json),
                            }
                        }
                    }?;
                }
                out.write_record(None::<&[u8]>)?;
            }
            Ok(())
        }))
    }

    fn end(&mut self) -> Result<Vec<u8>, AnalysisError> {
        match self.format {
            Format::Json => Ok(b"]}\n".into()),
            Format::Csv => Ok(Vec::new()),
            Format::Arrow => self.arrow(StreamWriter::finish),
        }
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn csv(write: impl FnOnce(&mut csv::Writer<&mut Vec<u8>>) -> csv::Result<()>) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut csv::Writer::from_writer(&mut out))
        .expect("rows are of one length, and a vector takes every write");
    out
}

/// The cells that Arrow's own encoder would write otherwise, or slowly.
#[derive(Debug)]
struct OwnCells;

struct Cell<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> writer::Encoder for Cell<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        (self.0)(row, out);
    }
}

impl EncoderFactory for OwnCells {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        values: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let cell: Box<dyn writer::Encoder> = match *values.data_type() {
            DataType::Decimal128(precision, scale) => Box::new(Cell(move |row, out: &mut Vec<u8>| {
                out.extend(
                    decimal_text(values.as_primitive::<Decimal128Type>().value(row), precision, scale)
                        .bytes(),
                );
            })),
            // As a read has them, and far quicker than by way of a table of zones.
            DataType::Timestamp(TimeUnit::Microsecond, Some(ref zone)) if &**zone == "UTC" => {
                let times = values.as_primitive::<TimestampMicrosecondType>();
                let Some(times) = times
                    .values()
                    .iter()
                    .map(|time| Timestamp::from_microsecond(*time).ok())
                    .collect::<Option<Vec<_>>>()
                else {
                    return Ok(None);
                };
                Box::new(Cell(move |row: usize, out: &mut Vec<u8>| {
                    out.push(b'"');
                    DateTimePrinter::new()
                        .print_timestamp(&times[row], &mut *out)
                        .expect("a vector takes every write");
                    out.push(b'"');
                }))
            }
            DataType::Utf8 if !is_json(field) => {
                let texts = values.as_string::<i32>();
                Box::new(Cell(move |row, out: &mut Vec<u8>| {
                    serde_json::to_writer(out, texts.value(row)).expect("a vector takes every write");
                }))
            }
            DataType::Utf8 => Box::new(Cell(move |row, out: &mut Vec<u8>| {
                // A cast can put the mark of JSON on any text.
                let text = values.as_string::<i32>().value(row);
                match serde_json::from_str::<IgnoredAny>(text) {
                    // A line break in it can only be white space.
                    Ok(_) => out.extend(text.bytes().map(|byte| byte.max(b' '))),
                    Err(_) => out.extend(quoted(text).bytes()),
                }
            })),
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(cell, values.nulls().cloned())))
    }
}
