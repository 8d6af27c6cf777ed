//! Finds values in JSON text without parsing the rest.
//!
//! The store has checked its events' JSON, so this only looks for where values end. On other text it may find
//! nonsense or nothing, and does not panic.

use std::borrow::Cow;

use super::marks::Marks;

/// One step into a value.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Key(&'a str),
    /// From the end, if it is negative.
    Index(i64),
    /// A key, or in an array, an index as text.
    Either(&'a str),
}

/// A place in a text, just after a bracket, comma or colon.
#[derive(Clone)]
struct Cursor<'a> {
    text: &'a str,
    marks: Marks<'a>,
    at: usize,
}

/// The text of the value that `path` leads to. Of two members with one key, it is the first.
pub(super) fn find<'a>(json: &'a str, path: &[Step]) -> Option<&'a str> {
    if path.is_empty() {
        return Some(json.trim_ascii());
    }
    let mut cursor = Cursor::new(json);
    for step in path {
        match (cursor.pass_mark()?, *step) {
            (b'{', Step::Key(key) | Step::Either(key)) => cursor.seek_member(key)?,
            (b'[', Step::Index(index)) => cursor.seek_element(index)?,
            (b'[', Step::Either(index)) => cursor.seek_element(index.parse().ok()?)?,
            _ => return None,
        }
    }
    cursor.item().map(|(value, _)| value)
}

/// None unless it is an array.
pub(super) fn elements(json: &str) -> Option<impl Iterator<Item = &str>> {
    let mut cursor = Cursor::new(json);
    (cursor.pass_mark()? == b'[').then(|| cursor.items())
}

/// Each with its quotes. None unless it is an object.
pub(super) fn keys(json: &str) -> Option<impl Iterator<Item = &str>> {
    let mut cursor = Cursor::new(json);
    (cursor.pass_mark()? == b'{').then(|| cursor.items().step_by(2))
}

/// A string's content, or any other value as it is written. JSON's null has none.
#[inline]
pub(super) fn unquoted(value: &str) -> Option<Cow<'_, str>> {
    let Some(content) = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return (value != "null").then_some(value.into());
    };
    if !content.contains('\\') {
        return Some(content.into());
    }
    // Half of a surrogate pair is no character, and such a string keeps its escapes.
    Some(serde_json::from_str::<String>(value).map_or(content.into(), Into::into))
}

/// Keys are too short for a call of `memcmp` to pay.
#[inline(always)]
fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(one, other)| one == other)
}

// Inlined, a cursor stays in registers.
impl<'a> Cursor<'a> {
    #[inline(always)]
    fn new(text: &'a str) -> Self {
        Self { text, marks: Marks::new(text.as_bytes()), at: 0 }
    }

    #[inline(always)]
    fn pass_mark(&mut self) -> Option<u8> {
        self.at = self.marks.next_mark()? + 1;
        Some(self.text.as_bytes()[self.at - 1])
    }

    /// Passes the next element, key or member's value, and returns the mark after it.
    #[inline(always)]
    fn pass_item(&mut self) -> Option<u8> {
        match self.pass_mark()? {
            b'{' | b'[' => self.marks.leave_brackets().and_then(|()| self.pass_mark()),
            other => Some(other),
        }
    }

    /// Its text, and whether it is the last.
    #[inline(always)]
    fn item(&mut self) -> Option<(&'a str, bool)> {
        let (start, is_last) = (self.at, matches!(self.pass_item()?, b'}' | b']'));
        Some((self.text[start..self.at - 1].trim_ascii(), is_last)).filter(|(text, _)| !text.is_empty())
    }

    fn items(mut self) -> impl Iterator<Item = &'a str> {
        std::iter::successors(self.item(), move |(_, is_last)| if *is_last { None } else { self.item() })
            .map(|(text, _)| text)
    }

    /// From just inside an object.
    #[inline(always)]
    fn seek_member(&mut self, wanted: &str) -> Option<()> {
        loop {
            let start = self.at;
            self.pass_mark().filter(|mark| *mark == b':')?;
            let is_it = match self.marks.has_met_escapes {
                true => unquoted(self.text[start..self.at - 1].trim_ascii())? == wanted,
                // Most keys are too short to be it, or else have no space around them.
                false => {
                    let key = &self.text.as_bytes()[start..self.at - 1];
                    key.len() >= wanted.len() + 2
                        && matches!(key.trim_ascii(), [_, name @ .., _] if is_same(name, wanted.as_bytes()))
                }
            };
            if is_it {
                return Some(());
            }
            self.pass_item().filter(|mark| *mark == b',')?;
        }
    }

    /// From just inside an array.
    #[inline(always)]
    fn seek_element(&mut self, index: i64) -> Option<()> {
        let from_end = || self.clone().items().count().checked_sub(index.unsigned_abs() as usize);
        for _ in 0..usize::try_from(index).ok().or_else(from_end)? {
            self.pass_item().filter(|mark| *mark == b',')?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const KEYS: [&str; 6] = ["a", "b", "", "a\"b\\", "}]{[,:", "ünïcödé and longer than sixteen bytes"];

    fn value(random: &mut fastrand::Rng, depth: u8) -> Value {
        let count = random.usize(..5);
        match random.u8(..if depth == 0 { 4 } else { 8 }) {
            0 => [Value::Null, true.into(), false.into()][random.usize(..3)].clone(),
            1 => (f64::from(random.i16(..)) / 4.0).into(),
            2 | 3 => (0..count).map(|_| KEYS[random.usize(..6)]).collect::<String>().into(),
            4 | 5 => (0..count).map(|_| value(random, depth - 1)).collect(),
            _ => (0..count).map(|_| (KEYS[random.usize(..6)], value(random, depth - 1))).collect(),
        }
    }

    #[test]
    fn it_finds_what_a_parser_does_and_survives_broken_text() {
        let (mut random, mut found) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let whole = value(&mut random, 3);
            let json = if random.bool() {
                format!("\n{whole:#} ")
            } else {
                whole.to_string().replace("\"b\"", "\"\\u0062\"")
            };
            let mut step = || {
                if random.bool() {
                    Step::Key(KEYS[random.usize(..6)])
                } else {
                    Step::Index(random.i64(-3..3))
                }
            };
            let path = [step(), step()];
            let path = &path[..random.usize(..3)];
            let expected = path.iter().try_fold(&whole, |value, step| match *step {
                Step::Index(index @ 0..) => value.get(index as usize),
                Step::Index(index) => value.as_array()?.iter().nth_back(!index as usize),
                Step::Key(key) | Step::Either(key) => value.get(key),
            });
            let parse = |json| serde_json::from_str::<Value>(json).unwrap();
            assert_eq!(find(&json, path).map(parse).as_ref(), expected, "{json}");
            assert_eq!(elements(&json).map(|all| all.map(parse).collect()).as_ref(), whole.as_array());
            let names = whole.as_object().map(|object| object.keys().cloned().collect::<Vec<_>>());
            assert_eq!(keys(&json).map(|all| all.map(|key| unquoted(key).unwrap().into()).collect()), names);
            found += usize::from(!path.is_empty() && expected.is_some());

            let broken: String = json.chars().filter(|_| random.u8(..8) > 0).collect();
            find(&broken, path).map(unquoted);
            keys(&broken).map(Iterator::count);
            elements(&broken).map(Iterator::count);
        }
        assert!(found > 500, "{found}");
    }
}
