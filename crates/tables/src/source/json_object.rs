//! Splits one JSON object into keys and values, leaving numbers and nested values as they were written.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::error::excerpt;
use crate::record::{Kind, Record};
use crate::{MAX_COLUMNS, TableError};

#[derive(Default)]
pub(super) struct ObjectParser {
    /// The last record's keys in sorted order, as indexes.
    sorted: Vec<usize>,
}

impl ObjectParser {
    /// Fills `record` from its own input, or marks it as bad.
    pub fn parse(&mut self, record: &mut Record) -> Result<(), TableError> {
        let input = std::mem::take(&mut record.input);
        // Lines cut out of an array keep their commas, and joined files their byte-order marks.
        let object = input.trim_start_matches('\u{feff}').trim_end().trim_end_matches(',');
        let mut parser = serde_json::Deserializer::from_str(object);
        if !object.trim_start().starts_with('{') {
            record.fail(None, "this is not a JSON object; each row must be one, such as {\"id\": 1}");
        } else if let Err(error) = parser.deserialize_map(Members(record)).and_then(|()| parser.end()) {
            if record.fields.len() > MAX_COLUMNS {
                return Err(TableError::TooManyColumns { line: record.line });
            }
            record.fail(None, describe(&error, record.line));
        } else if let Some(key) = self.repeated_key(record) {
            record.fail(None, format!("the key {key:?} appears twice; rename or remove one"));
        }
        record.input = input;
        Ok(())
    }

    fn repeated_key(&mut self, record: &Record) -> Option<String> {
        let key = |index: usize| &record.text.as_bytes()[record.keys[index].clone()];
        // Rows mostly share their keys, so the last order is usually still sorted and costs one pass.
        if self.sorted.len() != record.keys.len() {
            self.sorted.clear();
            self.sorted.extend(0..record.keys.len());
        }
        self.sorted.sort_unstable_by_key(|&index| key(index));
        let pair = self.sorted.windows(2).find(|pair| key(pair[0]) == key(pair[1]))?;
        Some(excerpt(&record.text[record.keys[pair[0]].clone()]))
    }
}

/// Restates the parser's position, which counts from the start of the row, for the file.
fn describe(error: &serde_json::Error, first_line: u64) -> String {
    let message = error.to_string();
    let problem = message.split(" at line ").next().unwrap_or(&message);
    match error.line() as u64 {
        0 | 1 => format!("invalid JSON at byte {} of the row: {problem}", error.column()),
        line => {
            format!("invalid JSON at byte {} of line {}: {problem}", error.column(), first_line + line - 1)
        }
    }
}

struct Members<'a>(&'a mut Record);

impl<'de> Visitor<'de> for Members<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let Members(record) = self;
        while let Some((key, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            let start = record.text.len();
            record.text.push_str(&unquote(key.get())?);
            record.keys.push(start..record.text.len());

            let (start, json) = (record.text.len(), value.get());
            let kind = match json.as_bytes()[0] {
                b'n' => Kind::Null,
                b't' | b'f' => Kind::Bool,
                b'"' => Kind::Text,
                b'{' | b'[' => Kind::Json,
                _ => Kind::Number,
            };
            match kind {
                Kind::Null => {}
                Kind::Text => record.text.push_str(&unquote(json)?),
                Kind::Json => push_compact(json, &mut record.text),
                _ => record.text.push_str(json),
            }
            record.end_field(kind, start);
            if record.fields.len() > MAX_COLUMNS {
                return Err(A::Error::custom("too many keys"));
            }
        }
        Ok(())
    }
}

fn unquote<E: Error>(json: &str) -> Result<Cow<'_, str>, E> {
    if json.contains('\\') {
        serde_json::from_str(json).map(Cow::Owned).map_err(|_| E::custom("a \\u escape is half a character"))
    } else {
        Ok(Cow::Borrowed(&json[1..json.len() - 1]))
    }
}

/// Copies valid JSON without the white space between its parts.
fn push_compact(json: &str, out: &mut String) {
    let (mut in_string, mut is_escaped) = (false, false);
    out.extend(json.chars().filter(|&c| {
        in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        in_string || !c.is_ascii_whitespace()
    }));
}
