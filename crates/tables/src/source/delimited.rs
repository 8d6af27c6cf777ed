//! Splits delimited text into records.
//!
//! The `csv` crate accepts any quoting without complaint, has no limit on a record, and does not keep a
//! record's input. Reporting bad rows needs all three.

use super::dialect::Dialect;
use super::text::Text;
use crate::record::{Kind, Record, Records};
use crate::{MAX_COLUMNS, MAX_ROW_BYTES, TableError};

pub(super) struct Delimited {
    text: Text,
    dialect: Dialect,
    /// The ending of the last line read, which is part of the value if a quote is open.
    ending: &'static str,
}

impl Delimited {
    /// Starts at `first_line`. The lines above are not split, so a stray quote in a title does no harm.
    pub fn new(mut text: Text, dialect: Dialect, first_line: u64) -> Result<Delimited, TableError> {
        let mut skipped = String::new();
        while text.line < first_line && text.read_line(&mut skipped, text.line)?.is_some() {
            skipped.clear();
        }
        Ok(Delimited { text, dialect, ending: "" })
    }

    fn append_line(&mut self, record: &mut Record) -> Result<bool, TableError> {
        let Some(ending) = self.text.read_line(&mut record.input, record.line)? else { return Ok(false) };
        self.ending = ending;
        if record.input.len() > MAX_ROW_BYTES {
            return Err(TableError::RowTooLarge { line: record.line });
        }
        Ok(true)
    }

    fn split(&mut self, record: &mut Record) -> Result<(), TableError> {
        // Joined files have a byte-order mark wherever one of them began.
        let mut at = record.input.len() - record.input.trim_start_matches('\u{feff}').len();
        loop {
            let start = record.text.len();
            let quote = self.after_spaces(&record.input, at);
            let end = match record.input.as_bytes().get(quote) {
                Some(b'"') => self.quoted(record, at, quote)?,
                _ => self.unquoted(record, at, at),
            };
            record.end_field(if record.text.len() == start { Kind::Null } else { Kind::Untyped }, start);
            if end == record.input.len() {
                return Ok(());
            }
            if record.fields.len() > MAX_COLUMNS + 1 {
                record.fields.pop();
                record.fail(None, format!("the row is over the limit of {MAX_COLUMNS} columns"));
            }
            at = if self.dialect.is_padded { self.after_spaces(&record.input, end + 1) } else { end + 1 };
        }
    }

    /// Copies the input from `start` up to the first separator at or after `from`, and returns where that is.
    fn unquoted(&self, record: &mut Record, start: usize, from: usize) -> usize {
        let rest = &record.input.as_bytes()[from..];
        let end = from + memchr::memchr(self.dialect.separator, rest).unwrap_or(rest.len());
        record.text.push_str(&record.input[start..end]);
        end
    }

    /// Copies the field at `start` that opens at `quote`, reading further lines as needed. Returns its end.
    fn quoted(&mut self, record: &mut Record, start: usize, quote: usize) -> Result<usize, TableError> {
        let (text_start, next_line) = (record.text.len(), self.text.line);
        let position = record.fields.len();
        let unclosed = || TableError::UnclosedQuote { line: next_line - 1, field: position + 1 };
        let mut at = quote + 1;
        loop {
            let Some(length) = memchr::memchr(b'"', &record.input.as_bytes()[at..]) else {
                record.input.push_str(self.ending);
                record.text.push_str(&record.input[at..]);
                at = record.input.len();
                if !self.append_line(record)? {
                    return Err(unclosed());
                }
                continue;
            };
            record.text.push_str(&record.input[at..at + length]);
            at += length + 1;
            if record.input.as_bytes().get(at) != Some(&b'"') {
                break;
            }
            record.text.push('"');
            at += 1;
        }
        let end = self.after_spaces(&record.input, at);
        if record.input.as_bytes().get(end).is_none_or(|&byte| byte == self.dialect.separator) {
            return Ok(end);
        }
        // What closed the quote was most likely the opening of another, some rows further down.
        if self.text.line != next_line {
            return Err(unclosed());
        }
        // Tab-separated text often has no quoting at all, and then `"Hi" she said` is just a value.
        if self.dialect.separator != b'\t' {
            record.fail(Some(position), "text follows the closing quote; double any quote inside the field");
        }
        record.text.truncate(text_start);
        Ok(self.unquoted(record, start, end))
    }

    fn after_spaces(&self, input: &str, at: usize) -> usize {
        let is_padding = |&&byte: &&u8| byte == b' ' && byte != self.dialect.separator;
        at + input.as_bytes()[at..].iter().take_while(is_padding).count()
    }
}

impl Records for Delimited {
    fn read(&mut self, record: &mut Record) -> Result<bool, TableError> {
        loop {
            record.start(self.text.line);
            if !self.append_line(record)? {
                return Ok(false);
            }
            self.split(record)?;
            if !record.is_blank() {
                return Ok(true);
            }
        }
    }

    fn progress(&self) -> (u64, u64) {
        self.text.progress()
    }
}
