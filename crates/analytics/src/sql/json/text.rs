//! Finds values in JSON text without parsing the rest.
//!
//! The store has checked its events' JSON, so this only looks for where values end. On other text it may find
//! nonsense or nothing, and does not panic.

use std::borrow::Cow;

/// One step into a value.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Key(&'a str),
    /// From the end, if it is negative.
    Index(i64),
    /// A key, or in an array, an index as text.
    Either(&'a str),
}

/// A place in a text.
struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

/// The text of the value that `path` leads to. Of two members with one key, it is the first.
#[inline]
pub(super) fn find<'a>(json: &'a str, path: &[Step]) -> Option<&'a str> {
    let mut cursor = Cursor { text: json, at: 0 };
    for step in path {
        match (cursor.take()?, *step) {
            (b'{', Step::Key(key) | Step::Either(key)) => cursor.seek_member(key)?,
            (b'[', Step::Index(index)) => cursor.seek_element(index)?,
            (b'[', Step::Either(index)) => cursor.seek_element(index.parse().ok()?)?,
            _ => return None,
        }
    }
    cursor.value()
}

/// None unless it is an array.
pub(super) fn elements(json: &str) -> Option<impl Iterator<Item = &str>> {
    let mut cursor = Cursor { text: json, at: 0 };
    (cursor.take()? == b'[').then(|| std::iter::from_fn(move || cursor.item()))
}

/// Each with its quotes. None unless it is an object.
pub(super) fn keys(json: &str) -> Option<impl Iterator<Item = &str>> {
    let mut cursor = Cursor { text: json, at: 0 };
    (cursor.take()? == b'{')
        .then(|| std::iter::from_fn(move || cursor.item().filter(|_| cursor.item().is_some())))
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

impl<'a> Cursor<'a> {
    /// The next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                0..=b' ' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn take(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.at += 1)
    }

    /// From just inside an object.
    #[inline]
    fn seek_member(&mut self, wanted: &str) -> Option<()> {
        while self.take()? == b'"' {
            let start = self.at;
            let has_escapes = self.pass_string()?;
            let is_it = match has_escapes {
                false => self.text.as_bytes()[start..self.at - 1] == *wanted.as_bytes(),
                true => unquoted(self.text.get(start - 1..self.at)?)? == wanted,
            };
            self.take()?;
            if is_it {
                return Some(());
            }
            self.pass_value()?;
            self.take().filter(|byte| *byte == b',')?;
        }
        None
    }

    /// From just inside an array.
    fn seek_element(&mut self, index: i64) -> Option<()> {
        let mut ahead = Self { ..*self };
        let length = || std::iter::from_fn(|| ahead.item()).count();
        let index = usize::try_from(index)
            .ok()
            .or_else(|| { length }().checked_sub(index.unsigned_abs() as usize))?;
        (0..index).try_for_each(|_| self.item().map(drop))
    }

    /// The next element, key or member's value, and then the comma or colon after it.
    fn item(&mut self) -> Option<&'a str> {
        let value = self.value()?;
        self.at += usize::from(matches!(self.peek(), Some(b',' | b':')));
        Some(value)
    }

    #[inline]
    fn value(&mut self) -> Option<&'a str> {
        let start = self.peek().map(|_| self.at)?;
        self.pass_value()?;
        self.text.get(start..self.at)
    }

    #[inline]
    fn pass_value(&mut self) -> Option<()> {
        let bytes = self.text.as_bytes();
        match self.take()? {
            b'"' => return self.pass_string().map(drop),
            b'}' | b']' => return None,
            b'{' | b'[' => {}
            _ => {
                let is_part = |byte: &&u8| !matches!(byte, 0..=b' ' | b',' | b'}' | b']');
                self.at += bytes[self.at..].iter().take_while(is_part).count();
                return Some(());
            }
        }
        let mut depth = 1_usize;
        while depth > 0 {
            self.at += 1;
            match bytes.get(self.at - 1)? {
                b'"' => drop(self.pass_string()?),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        Some(())
    }

    /// From just inside a string. Returns whether it has escapes.
    #[inline]
    fn pass_string(&mut self) -> Option<bool> {
        let (bytes, mut has_escapes) = (self.text.as_bytes(), false);
        loop {
            self.at += quote_or_backslash(bytes.get(self.at..)?)? + 1;
            if bytes[self.at - 1] == b'"' {
                return Some(has_escapes);
            }
            (self.at, has_escapes) = (self.at + 1, true);
        }
    }
}

/// Most strings end within two words, which is sooner than a call of `memchr` gets going.
#[inline]
fn quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const ONES: u128 = u128::MAX / 255;

    if let Some(start) = bytes.first_chunk() {
        // Its lowest set bit is in the first byte that equals `byte`.
        let matching = |byte: u8| {
            let difference = u128::from_le_bytes(*start) ^ (ONES * u128::from(byte));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        let found = matching(b'"') | matching(b'\\');
        if found != 0 {
            return Some(found.trailing_zeros() as usize / 8);
        }
    }
    memchr::memchr2(b'"', b'\\', bytes)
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
