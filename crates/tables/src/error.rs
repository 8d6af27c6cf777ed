//! What can be wrong with a whole file, and with one row of it.

use std::{fmt, io};

use crate::{MAX_COLUMNS, MAX_ROW_BYTES};

/// A file cannot be read, or not without guessing. Messages leave it to the caller to name the file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TableError {
    /// The operating system refused.
    #[error("cannot read the file: {0}")]
    Io(#[from] io::Error),
    /// The path is a directory, a pipe or a device.
    #[error("this is not a regular file, and input is read twice; save the data to a file first")]
    NotAFile,
    /// The file is not the one that was surveyed.
    #[error("the file changed while it was being read; try again once nothing is writing to it")]
    Changed,
    /// Files with different layouts were joined, so the rows below would land in the wrong columns.
    #[error("line {line} repeats the header with its columns in another order; split the file there")]
    HeaderReordered {
        /// The line of the second header.
        line: u64,
    },
    /// There is not even a header.
    #[error("there is no header and no data; check the export that made the file")]
    Empty,
    /// The extension is that of a format this crate does not read.
    #[error(".{extension} files cannot be read; unpack the file, or save it as CSV or xlsx")]
    UnsupportedFormat {
        /// In lower case, without the dot.
        extension: String,
    },
    /// `--encoding` names no encoding.
    #[error("--encoding {label:?} is not known; use a label such as utf-8, windows-1252 or utf-16le")]
    UnknownEncoding {
        /// As given.
        label: String,
    },
    /// Some bytes are not text in the encoding in use.
    #[error(
        "line {line} is not {encoding} text; name the file's encoding with --encoding \
         (such as windows-1252 or utf-16le), or save it as UTF-8"
    )]
    Encoding {
        /// Where the bytes are.
        line: u64,
        /// The encoding that was tried.
        encoding: &'static str,
    },
    /// `--separator` is a character that cannot separate fields.
    #[error("--separator must be one ASCII character other than a quote or a line break")]
    UnusableSeparator,
    /// `--header-line` points at nothing.
    #[error("line {line} holds no column names; give --header-line the line that does, counted from 1")]
    NoHeaderAt {
        /// As given.
        line: u64,
    },
    /// After this, there is no telling where rows start.
    #[error(
        "line {line}: the quote that opens field {field} is not closed at the end of a field; \
         close it, and double any quote inside the field"
    )]
    UnclosedQuote {
        /// Where the quote opens.
        line: u64,
        /// Counted from 1.
        field: usize,
    },
    /// The JSON around the rows is broken.
    #[error("line {line}: {problem}; the file must hold a JSON array of objects, or one object per line")]
    Json {
        /// Where it shows.
        line: u64,
        /// What was found.
        problem: &'static str,
    },
    /// A row exceeds [`MAX_ROW_BYTES`].
    #[error(
        "line {line}: the row is over the limit of {} MiB; look for an unclosed quote or bracket, or split it",
        MAX_ROW_BYTES >> 20
    )]
    RowTooLarge {
        /// Where the row starts.
        line: u64,
    },
    /// The table exceeds [`MAX_COLUMNS`].
    #[error("line {line}: the table is over the limit of {MAX_COLUMNS} columns; leave some out")]
    TooManyColumns {
        /// Where the limit is passed.
        line: u64,
    },
    /// A workbook exceeds [`crate::MAX_XLSX_BYTES`] or [`crate::MAX_XLSX_STRING_BYTES`].
    #[error("{part} would unpack to over the limit of {} MiB; save the sheet as CSV", limit >> 20)]
    WorkbookTooLarge {
        /// What is too large.
        part: &'static str,
        /// In bytes.
        limit: u64,
    },
    /// The file is damaged, encrypted or no workbook.
    #[error(
        "cannot read the file as xlsx ({0}); save it again without a password, \
         or name its real format with --input-format"
    )]
    Workbook(Box<dyn std::error::Error + Send + Sync>),
    /// `--sheet` names no worksheet.
    #[error("there is no sheet {name:?}; give --sheet one of {}", list(sheets))]
    NoSuchSheet {
        /// As given.
        name: String,
        /// The worksheets there are.
        sheets: Vec<String>,
    },
    /// More than one worksheet could be the table.
    #[error("sheets {} could each be the table; choose one with --sheet", list(sheets))]
    AmbiguousSheet {
        /// The candidates.
        sheets: Vec<String>,
    },
    /// No column has the name.
    #[error("there is no column {name:?}; the columns are {}", list(columns))]
    NoSuchColumn {
        /// As given.
        name: String,
        /// The columns there are.
        columns: Vec<String>,
    },
    /// Several columns nearly have the name.
    #[error("{name:?} could be any of the columns {}; spell it exactly as one of them", list(columns))]
    AmbiguousColumn {
        /// As given.
        name: String,
        /// The candidates.
        columns: Vec<String>,
    },
    /// Nothing in the file shows whether a mark is the decimal one.
    #[error(
        "line {line}, column {column:?}: nothing shows whether {value:?} has a fraction or thousands; \
         name the decimal mark with --decimal point or --decimal comma"
    )]
    AmbiguousNumber {
        /// The first line with such a value.
        line: u64,
        /// The column's name.
        column: String,
        /// As in the file.
        value: String,
    },
    /// Nothing in a time column shows which part is the day.
    #[error(
        "line {line}, column {column:?}: nothing shows which part of {value:?} is the day; \
         say so with --date-order dmy, mdy or ymd"
    )]
    AmbiguousDate {
        /// The first line with such a value.
        line: u64,
        /// The column's name.
        column: String,
        /// As in the file.
        value: String,
    },
    /// A time column has its days first in one place and its months in another.
    #[error(
        "line {line}, column {column:?}: {value:?} has its day and month in another order than {earlier:?} \
         on line {earlier_line}; correct one, or name the right order with --date-order dmy, mdy or ymd"
    )]
    MixedDateOrders {
        /// The first line that disagrees.
        line: u64,
        /// The column's name.
        column: String,
        /// The value on that line.
        value: String,
        /// The line that it disagrees with.
        earlier_line: u64,
        /// The value on the earlier line.
        earlier: String,
    },
}

/// Quotes names for a message, stopping before a wide table fills the screen.
fn list(names: &[String]) -> String {
    const SHOWN: usize = 50;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("{:?}", excerpt(name))).collect();
    match names.len() {
        0 => "none".into(),
        1..=SHOWN => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - SHOWN),
    }
}

/// As much of a value as a message has room for.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// One row that cannot be used. The rows after it still can.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct BadRow {
    /// The line or sheet row where the row starts, counted from 1.
    pub line: u64,
    /// The column at fault, if it is a single one.
    pub column: Option<String>,
    /// The cause and, where there is one, the remedy.
    pub reason: String,
    /// The row as in the file, without its line ending. For a sheet, its cells joined by tabs.
    pub input: String,
}

impl fmt::Display for BadRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.column {
            Some(column) => write!(f, "line {}, column {column:?}: {}", self.line, self.reason),
            None => write!(f, "line {}: {}", self.line, self.reason),
        }
    }
}
