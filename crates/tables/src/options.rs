//! What a user can say about a file when the file does not say it itself.

use std::path::Path;
use std::str::FromStr;

use crate::TableError;

/// How to read a file. Whatever is left unset is worked out from the file.
#[derive(Debug, Default, Clone)]
pub struct Options {
    /// `--input-format`. By default the extension decides, and an unknown one means delimited text.
    pub format: Option<Format>,
    /// `--separator`: the ASCII character between fields.
    pub separator: Option<u8>,
    /// `--encoding`: a WHATWG label such as `windows-1252`. UTF-8 by default; a byte-order mark wins.
    pub encoding: Option<String>,
    /// `--decimal`: the mark before a number's fraction.
    pub decimal: Option<Decimal>,
    /// `--date-order`: how to read a date such as `01/02/2024`.
    pub date_order: Option<DateOrder>,
    /// `--zone`: where times without an offset were taken. UTC by default.
    pub zone: Option<jiff::tz::TimeZone>,
    /// `--sheet`: the name of the worksheet to read.
    pub sheet: Option<String>,
    /// `--header-line`: the line or sheet row, counted from 1, that holds the column names.
    pub header_line: Option<u64>,
    /// `--allow-short-rows`: read the missing last fields of a delimited row as null. Otherwise such a row is
    /// bad, because nothing shows which of its fields are the missing ones.
    pub allow_short_rows: bool,
    /// Columns that the caller needs. They help to find the header, the separator and the sheet.
    pub wanted: Vec<String>,
    /// Columns that will be read as times, so that their date order is settled from all their values.
    pub time_columns: Vec<String>,
}

/// A kind of file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Delimited text with any of the usual separators.
    Csv,
    /// Delimited text, separated by tabs unless it clearly is not.
    Tsv,
    /// An array of objects, or one object after another.
    Json,
    /// One object on each line.
    Jsonl,
    /// An Excel workbook.
    Xlsx,
}

/// The mark between a number's whole part and its fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decimal {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

/// The order of the parts of an all-digit date that does not start with a four-digit year.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    /// `31/01/2024`
    Dmy,
    /// `01/31/2024`
    Mdy,
    /// `24/01/31`
    Ymd,
}

/// An option was given a value that it does not have.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{given:?} is not known; use {choices}")]
pub struct UnknownChoice {
    /// The value as typed.
    pub given: String,
    /// The values that would do.
    pub choices: &'static str,
}

impl Format {
    pub(crate) fn of(path: &Path) -> Result<Format, TableError> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match extension.as_str() {
            "xls" | "xlsb" | "ods" | "numbers" | "parquet" | "gz" | "zip" | "zst" | "bz2" | "xz" => {
                Err(TableError::UnsupportedFormat { extension })
            }
            other => Ok(other.parse().unwrap_or(Format::Csv)),
        }
    }
}

impl FromStr for Format {
    type Err = UnknownChoice;

    fn from_str(text: &str) -> Result<Self, UnknownChoice> {
        match text.trim().to_lowercase().as_str() {
            "csv" => Ok(Format::Csv),
            "tsv" | "tab" => Ok(Format::Tsv),
            "json" => Ok(Format::Json),
            "jsonl" | "ndjson" => Ok(Format::Jsonl),
            "xlsx" | "xlsm" => Ok(Format::Xlsx),
            _ => Err(UnknownChoice { given: text.into(), choices: "csv, tsv, json, jsonl or xlsx" }),
        }
    }
}

impl FromStr for Decimal {
    type Err = UnknownChoice;

    fn from_str(text: &str) -> Result<Self, UnknownChoice> {
        match text.trim().to_lowercase().as_str() {
            "point" | "dot" | "." => Ok(Decimal::Point),
            "comma" | "," => Ok(Decimal::Comma),
            _ => Err(UnknownChoice { given: text.into(), choices: "point or comma" }),
        }
    }
}

impl FromStr for DateOrder {
    type Err = UnknownChoice;

    fn from_str(text: &str) -> Result<Self, UnknownChoice> {
        match text.trim().to_lowercase().as_str() {
            "dmy" => Ok(DateOrder::Dmy),
            "mdy" => Ok(DateOrder::Mdy),
            "ymd" => Ok(DateOrder::Ymd),
            _ => Err(UnknownChoice { given: text.into(), choices: "dmy, mdy or ymd" }),
        }
    }
}
