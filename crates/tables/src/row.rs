//! A row with named, typed cells.

use std::ops::Range;
use std::sync::Arc;

use crate::columns::Columns;
use crate::number::{Numeral, split_digits};
use crate::record::{Field, Kind};
use crate::typing::{ColumnType, parse_bool};
use crate::{BadRow, ColumnId, Decimal};

/// One value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cell<'a> {
    /// An empty cell, a JSON `null`, or a key that the row does not have.
    Null,
    /// True or false.
    Bool(bool),
    /// A number in JSON's spelling, with the digits that the file had.
    Number(&'a str),
    /// Text, exactly as in the file.
    Text(&'a str),
    /// A JSON array or object, without white space between its parts.
    Json(&'a str),
}

/// One row of a [`crate::Table`].
#[derive(Debug, Clone)]
pub struct Row {
    columns: Arc<Columns>,
    line: u64,
    input: String,
    text: String,
    /// By column.
    fields: Vec<Field>,
    /// The columns that this row has, in the file's order.
    present: Vec<usize>,
    /// Where `text` has each of those as the file wrote it.
    written: Vec<Range<usize>>,
}

impl Row {
    /// The line or sheet row where the row starts, counted from 1.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// The value in `column`.
    pub fn cell(&self, column: ColumnId) -> Cell<'_> {
        let field = &self.fields[column.0];
        let text = &self.text[field.span.clone()];
        match field.kind {
            Kind::Null => Cell::Null,
            Kind::Bool => Cell::Bool(text == "true"),
            Kind::Number => Cell::Number(text),
            Kind::Json => Cell::Json(text),
            Kind::Untyped | Kind::Text | Kind::Date | Kind::DateTime => Cell::Text(text),
        }
    }

    /// The value in `column` for use in a name: trimmed, and `None` if that leaves nothing or it is null.
    /// `12.0` is `12` here, because that is how pandas saves the ids of a column with a gap in it.
    pub fn text(&self, column: ColumnId) -> Option<&str> {
        let text = self.text[self.fields[column.0].span.clone()].trim();
        let text = text.strip_suffix(".0").filter(|whole| split_digits(whole).1.is_empty()).unwrap_or(text);
        Some(text).filter(|text| !text.is_empty())
    }

    /// Each name and value, in the file's order. A JSON row has only its own keys.
    pub fn cells(&self) -> impl Iterator<Item = (&str, Cell<'_>)> {
        self.present.iter().map(|&index| (self.columns.names[index].as_str(), self.cell(ColumnId(index))))
    }

    /// Gives `visit` each value that is not empty, in a form by which the row can be known again: `1,50` and
    /// `1.5` are the same, as are `TRUE` and `true`. Unlike a cell's type, it does not depend on other rows.
    pub fn each_plain_value(&self, mut visit: impl FnMut(ColumnId, &str)) {
        let mut digits = String::new();
        for (&index, written) in self.present.iter().zip(&self.written) {
            let text = self.text[written.clone()].trim();
            if text.is_empty() || self.fields[index].kind == Kind::Null {
                continue;
            }
            let number =
                Numeral::parse(text, Decimal::Point).or_else(|| Numeral::parse(text, Decimal::Comma));
            let plain = number.map(|mut number| {
                number.fraction =
                    number.fraction.map(|all| all.trim_end_matches('0')).filter(|left| !left.is_empty());
                digits.clear();
                number.write_json(&mut digits);
                digits.as_str()
            });
            visit(ColumnId(index), plain.or(parse_bool(text)).unwrap_or(text));
        }
    }

    /// Appends [`Row::cells`] to `out` as a JSON object on one line.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        for (count, &index) in self.present.iter().enumerate() {
            if count > 0 {
                out.push(b',');
            }
            out.extend_from_slice(self.columns.json_keys[index].as_bytes());
            match self.cell(ColumnId(index)) {
                Cell::Null => out.extend_from_slice(b"null"),
                Cell::Bool(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
                Cell::Number(json) | Cell::Json(json) => out.extend_from_slice(json.as_bytes()),
                Cell::Text(text) => {
                    serde_json::to_writer(&mut *out, text).expect("writing a string to memory cannot fail");
                }
            }
        }
        out.push(b'}');
    }

    /// Describes this row as bad, for a reason of the caller's.
    pub fn reject(&self, column: Option<ColumnId>, reason: impl Into<String>) -> BadRow {
        BadRow {
            line: self.line,
            column: column.map(|column| self.columns.names[column.0].clone()),
            reason: reason.into(),
            input: self.input.clone(),
        }
    }

    pub(crate) fn new(columns: Arc<Columns>) -> Row {
        let fields = vec![Field::default(); columns.names.len()];
        Row {
            columns,
            line: 0,
            input: String::new(),
            text: String::new(),
            fields,
            present: Vec::new(),
            written: Vec::new(),
        }
    }

    /// Empties the row, and takes `input` in exchange for a spare buffer.
    pub(crate) fn start(&mut self, line: u64, input: &mut String) {
        self.line = line;
        std::mem::swap(&mut self.input, input);
        self.text.clear();
        self.written.clear();
        // Only the cells in use, so that sparse rows of a wide table stay cheap.
        for index in self.present.drain(..) {
            self.fields[index] = Field::default();
        }
    }

    pub(crate) fn set(&mut self, column: ColumnId, column_type: ColumnType, kind: Kind, value: &str) {
        let start = self.text.len();
        let kind = match (kind, column_type) {
            (Kind::Untyped, ColumnType::Bool | ColumnType::Number(_)) if value.trim().is_empty() => {
                Kind::Null
            }
            (Kind::Untyped, ColumnType::Bool) if let Some(word) = parse_bool(value.trim()) => {
                self.text.push_str(word);
                Kind::Bool
            }
            (Kind::Untyped, ColumnType::Number(mark))
                if let Some(number) = Numeral::parse(value.trim(), mark) =>
            {
                number.write_json(&mut self.text);
                Kind::Number
            }
            (Kind::Date, ColumnType::DateTime) => {
                self.text.extend([value, "T00:00:00"]);
                Kind::DateTime
            }
            _ => {
                self.text.push_str(value);
                kind
            }
        };
        self.fields[column.0] = Field { kind, span: start..self.text.len() };
        self.present.push(column.0);
        let mut written = start..self.text.len();
        if self.text[start..] != *value {
            self.text.push_str(value);
            written = written.end..self.text.len();
        }
        self.written.push(written);
    }
}
