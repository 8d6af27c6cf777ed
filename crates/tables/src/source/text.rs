//! A file as UTF-8 text, with line numbers and a limit on how much is held at once.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use crate::{MAX_ROW_BYTES, TableError};

const BUFFER_BYTES: usize = 64 << 10;

/// Bytes are gathered with [`Text::take`], then checked and handed over with [`Text::flush`].
pub(super) struct Text {
    reader: BufReader<DecodeReaderBytes<File, Vec<u8>>>,
    /// Shares its offset with the file inside `reader`, which does not expose it.
    file: File,
    size: u64,
    encoding: &'static Encoding,
    taken: Vec<u8>,
    /// The line of the next byte, counted from 1.
    pub line: u64,
}

impl Text {
    pub fn open(path: &Path, label: Option<&str>) -> Result<Text, TableError> {
        let named = label.map_or(Ok(UTF_8), |label| {
            Encoding::for_label_no_replacement(label.as_bytes())
                .ok_or_else(|| TableError::UnknownEncoding { label: label.into() })
        })?;
        let mut file = File::open(path)?;
        let mut start = Vec::new();
        (&file).take(3).read_to_end(&mut start)?;
        file.rewind()?;
        let encoding = Encoding::for_bom(&start).map_or(named, |(marked, _)| marked);
        // UTF-8 passes through untouched, so that `flush` sees invalid bytes and not their replacement.
        let decoder = DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding).filter(|&encoding| encoding != UTF_8))
            .utf8_passthru(true)
            .strip_bom(true)
            .build(file.try_clone()?);
        let (reader, size) = (BufReader::with_capacity(BUFFER_BYTES, decoder), file.metadata()?.len());
        Ok(Text { reader, file, size, encoding, taken: Vec::new(), line: 1 })
    }

    /// Some of the bytes that come next; none only at the end of the file.
    pub fn peek(&mut self) -> Result<&[u8], TableError> {
        Ok(self.reader.fill_buf()?)
    }

    /// Drops `count` peeked bytes.
    pub fn skip(&mut self, count: usize) {
        self.reader.consume(count);
    }

    /// Gathers `count` peeked bytes for the row that starts on `row_line`.
    pub fn take(&mut self, count: usize, row_line: u64) -> Result<(), TableError> {
        if self.taken.len() + count > MAX_ROW_BYTES {
            return Err(TableError::RowTooLarge { line: row_line });
        }
        self.taken.extend_from_slice(&self.reader.buffer()[..count]);
        self.reader.consume(count);
        Ok(())
    }

    /// Appends the gathered bytes, which started on `first_line`, to `out`.
    pub fn flush(&mut self, out: &mut String, first_line: u64) -> Result<(), TableError> {
        let invalid_at = match str::from_utf8(&self.taken) {
            Err(error) => error.valid_up_to(),
            // The decoder reports what it cannot read only by replacing it.
            Ok(text)
                if self.encoding != UTF_8
                    && let Some(at) = text.find('\u{fffd}') =>
            {
                at
            }
            // Text does not open with NULs, but UTF-16 read as UTF-8 does.
            Ok(text)
                if first_line == 1
                    && let Some(at) = text.find('\0') =>
            {
                at
            }
            Ok(text) => {
                out.push_str(text);
                self.taken.clear();
                return Ok(());
            }
        };
        let line = first_line + memchr::memchr_iter(b'\n', &self.taken[..invalid_at]).count() as u64;
        Err(TableError::Encoding { line, encoding: self.encoding.name() })
    }

    /// Appends a line to `out` and returns its ending: LF, CRLF, CR or nothing. `None` is the end of the file.
    pub fn read_line(&mut self, out: &mut String, row_line: u64) -> Result<Option<&'static str>, TableError> {
        let ending = loop {
            let bytes = self.peek()?;
            let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else {
                match bytes.len() {
                    0 if self.taken.is_empty() => return Ok(None),
                    0 => break "",
                    count => self.take(count, row_line)?,
                }
                continue;
            };
            let is_line_feed = bytes[end] == b'\n';
            self.take(end, row_line)?;
            self.skip(1);
            if is_line_feed {
                break "\n";
            }
            if self.peek()?.first() != Some(&b'\n') {
                break "\r";
            }
            self.skip(1);
            break "\r\n";
        };
        self.flush(out, self.line)?;
        self.line += 1;
        Ok(Some(ending))
    }

    pub fn progress(&self) -> (u64, u64) {
        ((&self.file).stream_position().unwrap_or(0), self.size)
    }
}
