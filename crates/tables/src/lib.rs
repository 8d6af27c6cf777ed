//! Reads CSV, TSV, JSON, JSON Lines and xlsx files as people save them.
//!
//! - A file gives the same rows as a clean copy of it would, or an error that names the cause.
//! - Rows keep their order, and numbers their digits.
//! - Memory does not grow with the file, except for a workbook's shared strings.
//!
//! [`Table::open`] reads the file once to settle what single cells cannot: which columns hold numbers, which
//! mark is the decimal one, and whether days come before months. [`Table::each_row`] reads it again.
//!
//! ```no_run
//! use annals_tables::{Options, Table, TableError};
//!
//! let options = Options { time_columns: vec!["Timestamp".into()], ..Options::default() };
//! let table = Table::open("log.csv".as_ref(), &options, &mut |_done, _total| {})?;
//! let timestamp = table.column("Timestamp")?;
//! table.each_row(|row| {
//!     match row.and_then(|row| table.time(row, timestamp)) {
//!         Ok(time) => println!("{time}"),
//!         Err(bad) => eprintln!("{bad}"),
//!     }
//!     Ok::<_, TableError>(())
//! })?;
//! # Ok::<_, TableError>(())
//! ```

mod columns;
mod error;
mod header;
mod number;
mod options;
mod record;
mod row;
mod source;
mod spreadsheet;
mod survey;
mod table;
mod time;
mod typing;

pub use columns::ColumnId;
pub use error::{BadRow, TableError};
pub use options::{DateOrder, Decimal, Format, Options, UnknownChoice};
pub use row::{Cell, Row};
pub use spreadsheet::inert;
pub use table::Table;
pub use time::{TimeError, parse_time};

/// The most bytes that one row may take as UTF-8.
pub const MAX_ROW_BYTES: usize = 32 << 20;
/// The most columns that a table may have. In JSON, every distinct top-level key is a column.
pub const MAX_COLUMNS: usize = 16_384;
/// The most bytes that a workbook may unpack to, going by its zip directory.
pub const MAX_XLSX_BYTES: u64 = 8 << 30;
/// The most bytes that a workbook's shared strings, which are held in memory, may unpack to.
pub const MAX_XLSX_STRING_BYTES: u64 = 512 << 20;
