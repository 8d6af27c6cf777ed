//! Cuts JSON text into one value per row, holding only that value in memory.

use serde::de::IgnoredAny;

use super::json_object::ObjectParser;
use super::text::Text;
use crate::record::{Record, Records};
use crate::{Format, TableError};

/// How rows follow each other.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    /// The only framing in which a row with unbalanced quotes or brackets leaves the others readable.
    Lines,
    Concatenated,
    Array,
    AfterArray,
}

pub(super) struct Json {
    text: Text,
    framing: Framing,
    parser: ObjectParser,
}

impl Json {
    /// Goes by the start of the file more than by `format`, since either extension is used for any framing.
    pub fn new(open: impl Fn() -> Result<Text, TableError>, format: Format) -> Result<Json, TableError> {
        let mut json =
            Json { text: open()?, framing: Framing::Concatenated, parser: ObjectParser::default() };
        let Some(first) = json.next_token()? else {
            // No lines are how JSON Lines says no rows.
            return if format == Format::Jsonl { Ok(json) } else { Err(TableError::Empty) };
        };
        if first == b'[' {
            json.text.skip(1);
            json.framing = Framing::Array;
            return Ok(json);
        }
        let mut first = Record::default();
        let is_lines = match json.read_line(&mut first) {
            // Too long for one row, but it may be many objects with nothing between them.
            Err(TableError::RowTooLarge { .. }) => false,
            Err(error) => return Err(error),
            Ok(_) if format == Format::Jsonl => first.input.trim() != "{",
            Ok(_) => serde_json::from_str::<IgnoredAny>(&first.input).is_ok(),
        };
        if is_lines {
            json.framing = Framing::Lines;
        }
        json.text = open()?;
        Ok(json)
    }

    /// Skips white space and the commas between rows, and shows the byte after them.
    fn next_token(&mut self) -> Result<Option<u8>, TableError> {
        loop {
            match self.text.peek()?.first().copied() {
                Some(b'\n') => self.text.line += 1,
                Some(b' ' | b'\t' | b'\r' | b',') => {}
                other => return Ok(other),
            }
            self.text.skip(1);
        }
    }

    fn read_line(&mut self, record: &mut Record) -> Result<bool, TableError> {
        loop {
            record.start(self.text.line);
            if self.text.read_line(&mut record.input, record.line)?.is_none() {
                return Ok(false);
            }
            if !record.input.trim().is_empty() {
                return Ok(true);
            }
        }
    }

    fn read_value(&mut self, record: &mut Record) -> Result<bool, TableError> {
        let problem = match (self.next_token()?, self.framing) {
            (None, Framing::Array) => "the file ends before the array does, so it may be cut short",
            (None, _) => return Ok(false),
            (Some(_), Framing::AfterArray) => "there is more after the end of the array",
            (Some(b']'), Framing::Array) => {
                self.text.skip(1);
                self.framing = Framing::AfterArray;
                return self.read_value(record);
            }
            (Some(b'{'), _) => return self.cut_value(record).map(|()| true),
            (Some(b'}' | b':'), _) | (Some(_), Framing::Concatenated) => "expected the start of an object",
            (Some(_), _) => return self.cut_value(record).map(|()| true),
        };
        Err(TableError::Json { line: self.text.line, problem })
    }

    fn cut_value(&mut self, record: &mut Record) -> Result<(), TableError> {
        let line = self.text.line;
        record.start(line);
        let mut scan = Scan::default();
        loop {
            let bytes = self.text.peek()?;
            let (available, end) = (bytes.len(), scan.find_end(bytes));
            let end = end.map_err(|problem| TableError::Json { line: line + scan.lines, problem })?;
            if available == 0 {
                let problem = "the value that starts here is never closed, so the file may be cut short";
                return Err(TableError::Json { line, problem });
            }
            self.text.take(end.unwrap_or(available), line)?;
            if end.is_some() {
                self.text.line += scan.lines;
                return self.text.flush(&mut record.input, line);
            }
        }
    }
}

impl Records for Json {
    fn read(&mut self, record: &mut Record) -> Result<bool, TableError> {
        let found =
            if self.framing == Framing::Lines { self.read_line(record)? } else { self.read_value(record)? };
        if found {
            self.parser.parse(record)?;
        }
        Ok(found)
    }

    fn progress(&self) -> (u64, u64) {
        self.text.progress()
    }
}

/// Follows quotes and brackets to the end of a value. Whether the value is valid is the parser's business.
#[derive(Default)]
struct Scan {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    lines: u64,
}

impl Scan {
    /// Takes the next bytes, and returns how many of them finish the value, if they do.
    fn find_end(&mut self, bytes: &[u8]) -> Result<Option<usize>, &'static str> {
        for (at, &byte) in bytes.iter().enumerate() {
            if self.in_string {
                match byte {
                    b'\n' => return Err("a string is not closed before the end of the line"),
                    _ if self.is_escaped => self.is_escaped = false,
                    b'\\' => self.is_escaped = true,
                    b'"' => self.in_string = false,
                    _ => {}
                }
                continue;
            }
            match byte {
                b':' if self.depth == 0 => return Err("there is a key outside any object"),
                b',' | b']' | b'}' | b'\n' if self.depth == 0 => return Ok(Some(at)),
                b']' | b'}' if self.depth == 1 => return Ok(Some(at + 1)),
                b']' | b'}' => self.depth -= 1,
                b'[' | b'{' => self.depth += 1,
                b'"' => self.in_string = true,
                b'\n' => self.lines += 1,
                _ => {}
            }
        }
        Ok(None)
    }
}
