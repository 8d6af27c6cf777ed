//! The records below a header: without its repeats, and checked against its width.

use crate::TableError;
use crate::header::Header;
use crate::record::{Record, Records};

/// How many fields a delimited row may have. With any other count its values may have slipped into the wrong
/// columns, even if the odd fields are empty.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Widths {
    least: usize,
    most: usize,
}

impl Widths {
    /// Takes the widths from the header and from the first `rows` below it.
    pub fn new(header: &Header, rows: &[Record], allow_short_rows: bool) -> Widths {
        let width = header.names.len();
        let named = header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        // Some programs end each row with a separator, but not the header.
        let trailing = rows.iter().filter(|row| row.fields.len() == width + 1 && is_empty_from(row, width));
        let most = width + usize::from(trailing.count() * 2 > rows.len());
        Widths { least: if allow_short_rows { 0 } else { named }, most }
    }

    pub fn allow(self, header: &Header, record: &Record) -> bool {
        (self.least..=self.most).contains(&record.fields.len()) && is_empty_from(record, header.names.len())
    }
}

fn is_empty_from(record: &Record, position: usize) -> bool {
    record.fields.iter().skip(position).all(|field| record.value(field).trim().is_empty())
}

/// Wraps records that start at the header.
pub(super) struct Body<'a, R> {
    records: R,
    header: &'a Header,
    /// `None` for a sheet, where every cell has a place of its own.
    widths: Option<Widths>,
}

impl<'a, R> Body<'a, R> {
    pub fn new(records: R, header: &'a Header, widths: Option<Widths>) -> Self {
        Body { records, header, widths }
    }

    fn check_width(&self, record: &mut Record) {
        if self.widths.is_none_or(|widths| widths.allow(self.header, record)) {
            return;
        }
        let (found, expected) = (record.fields.len(), self.header.names.len());
        if found < expected {
            let reason = format!(
                "the row ends after {found} of the header's {expected} fields; \
                 add the rest or, if only empty last fields were left out, use --allow-short-rows"
            );
            record.fail(Some(found), reason);
        } else {
            let reason = format!(
                "the row has {found} fields but the header on line {} has {expected}; \
                 put quotes around values that hold the separator, or check --separator and --header-line",
                self.header.line
            );
            record.fail(None, reason);
        }
    }
}

impl<R: Records> Records for Body<'_, R> {
    fn read(&mut self, record: &mut Record) -> Result<bool, TableError> {
        while self.records.read(record)? {
            if record.line > self.header.line && !self.header.is_repeated_by(record) {
                if self.header.is_shuffled_in(record) {
                    return Err(TableError::HeaderReordered { line: record.line });
                }
                self.check_width(record);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn progress(&self) -> (u64, u64) {
        self.records.progress()
    }
}
