//! Gives each column of delimited text one type, from all of its values.
//!
//! - A column is text unless every value fits another type, so typing never loses a value.
//! - A mark that could be a decimal or a thousands one is never guessed.

use crate::number::Numeral;
use crate::{Decimal, TableError};

/// What people and programs write for "no value". These stay text, but do not make their column text.
const MISSING: &[&str] = &[
    "na",
    "n/a",
    "n.a.",
    "<na>",
    "null",
    "nil",
    "none",
    "nan",
    "inf",
    "-inf",
    "infinity",
    "-infinity",
    "-",
    "--",
    "\u{2013}",
    "\u{2014}",
    ".",
    "?",
    "\\N",
    "#N/A",
    "#DIV/0!",
    "#VALUE!",
    "#REF!",
    "#NUM!",
    "#NAME?",
    "#NULL!",
];

/// How to read a column's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ColumnType {
    Text,
    Bool,
    Number(Decimal),
    /// A sheet's dates, some of which have a time of day, so that those at midnight show one too.
    DateTime,
}

pub(crate) fn parse_bool(text: &str) -> Option<&'static str> {
    ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(text))
}

/// What a column's values so far allow.
#[derive(Debug, Clone)]
pub(crate) struct Evidence {
    has_values: bool,
    all_bools: bool,
    point: Reading,
    comma: Reading,
    /// The first number with a point or comma in it, and its line.
    first_marked: Option<(u64, String)>,
}

/// A column's values as read with one decimal mark.
#[derive(Debug, Default, Clone)]
struct Reading {
    ruled_out: bool,
    has_fraction: bool,
    has_doubtful: bool,
}

impl Reading {
    fn observe(&mut self, value: &str, decimal: Decimal) -> bool {
        let Some(numeral) = Numeral::parse(value, decimal) else { return false };
        self.has_fraction |= numeral.fraction.is_some();
        self.has_doubtful |= numeral.is_doubtful();
        true
    }

    /// Doubtful spellings count as numbers only in a column that has fractions.
    fn fits(&self) -> bool {
        !self.ruled_out && (self.has_fraction || !self.has_doubtful)
    }
}

impl Evidence {
    pub fn new(decimal: Option<Decimal>) -> Evidence {
        let reading =
            |mark| Reading { ruled_out: decimal.is_some_and(|given| given != mark), ..Reading::default() };
        Evidence {
            has_values: false,
            all_bools: true,
            point: reading(Decimal::Point),
            comma: reading(Decimal::Comma),
            first_marked: None,
        }
    }

    /// Takes in a trimmed value that is not empty.
    pub fn observe(&mut self, value: &str, line: u64) {
        let is_bool = self.all_bools && parse_bool(value).is_some();
        let is_point = !self.point.ruled_out && self.point.observe(value, Decimal::Point);
        let is_comma = !self.comma.ruled_out && self.comma.observe(value, Decimal::Comma);
        if is_point || is_comma {
            if self.first_marked.is_none() && value.bytes().any(|byte| matches!(byte, b'.' | b',')) {
                self.first_marked = Some((line, crate::error::excerpt(value)));
            }
        } else if !is_bool && (self.is_text() || MISSING.iter().any(|word| word.eq_ignore_ascii_case(value)))
        {
            return;
        }
        self.has_values = true;
        self.all_bools = is_bool;
        self.point.ruled_out = !is_point;
        self.comma.ruled_out = !is_comma;
    }

    fn is_text(&self) -> bool {
        !self.all_bools && self.point.ruled_out && self.comma.ruled_out
    }

    /// The decimal mark that this column has to be using, if its values leave only one.
    fn proven_mark(&self) -> Option<Decimal> {
        match (self.point.fits(), self.comma.fits()) {
            (true, false) => self.first_marked.as_ref().map(|_| Decimal::Point),
            // `192.168.100.200` proves nothing.
            (false, true) => self.comma.has_fraction.then_some(Decimal::Comma),
            _ => None,
        }
    }

    /// The column's type, given the decimal mark of the file as a whole.
    pub fn settle(&self, column: &str, file: FileMark) -> Result<ColumnType, TableError> {
        if !self.has_values || !(self.all_bools || self.point.fits() || self.comma.fits()) {
            return Ok(ColumnType::Text);
        }
        if self.all_bools {
            return Ok(ColumnType::Bool);
        }
        let Some((line, value)) = &self.first_marked else { return Ok(ColumnType::Number(Decimal::Point)) };
        let mark = match file {
            FileMark::Known(mark) => Some(mark),
            FileMark::LikelyPoint if !value.contains(',') => Some(Decimal::Point),
            FileMark::LikelyPoint | FileMark::Unknown => None,
        };
        match self.proven_mark().or(mark) {
            Some(Decimal::Point) if self.point.fits() => Ok(ColumnType::Number(Decimal::Point)),
            Some(Decimal::Comma) if self.comma.fits() => Ok(ColumnType::Number(Decimal::Comma)),
            Some(_) => Ok(ColumnType::Text),
            None => {
                Err(TableError::AmbiguousNumber { line: *line, column: column.into(), value: value.clone() })
            }
        }
    }
}

/// The decimal mark for the columns that do not show their own.
#[derive(Debug, Clone, Copy)]
pub(crate) enum FileMark {
    Known(Decimal),
    /// Where commas are decimal marks, programs separate fields with something else.
    LikelyPoint,
    Unknown,
}

impl FileMark {
    pub fn of<'a>(columns: impl Iterator<Item = &'a Evidence>, is_comma_separated: bool) -> FileMark {
        let mut proven = columns.filter_map(Evidence::proven_mark);
        match proven.next() {
            // Here `"1,2"` may be a list, which is too little to turn `1.234` into a thousand.
            Some(Decimal::Comma) if is_comma_separated => FileMark::Unknown,
            Some(mark) if proven.all(|other| other == mark) => FileMark::Known(mark),
            None if is_comma_separated => FileMark::LikelyPoint,
            _ => FileMark::Unknown,
        }
    }
}
