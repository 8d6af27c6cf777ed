//! Steps through the text of a time.

use crate::number::split_digits;

/// The text that is left. Copy it to look ahead.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    /// Takes the next character if it is one of `choices`.
    pub fn eat(&mut self, choices: &[char]) -> bool {
        self.0.strip_prefix(choices).map(|rest| self.0 = rest).is_some()
    }

    /// Passes over white space and any of `marks`.
    pub fn skip(&mut self, marks: &[char]) {
        self.0 = self.0.trim_start_matches(|c: char| c.is_whitespace() || marks.contains(&c));
    }

    pub fn digits(&mut self) -> &'a str {
        let digits;
        (digits, self.0) = split_digits(self.0);
        digits
    }

    pub fn word(&mut self) -> &'a str {
        let word;
        (word, self.0) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_alphabetic).count());
        word
    }

    /// Takes the next word if it is one of `words`, in any case, and returns its index.
    pub fn eat_word(&mut self, words: &[&str]) -> Option<usize> {
        self.eat_matching(words, |word, known| word.eq_ignore_ascii_case(known))
    }

    /// Like [`Cursor::eat_word`], but the first three letters or more will do.
    pub fn eat_name(&mut self, names: &[&str]) -> Option<usize> {
        self.eat_matching(names, |word, name| {
            word.len() >= 3 && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        })
    }

    fn eat_matching(&mut self, words: &[&str], matches: impl Fn(&str, &str) -> bool) -> Option<usize> {
        let mut ahead = *self;
        let word = Some(ahead.word()).filter(|word| !word.is_empty())?;
        let index = words.iter().position(|known| matches(word, known))?;
        *self = ahead;
        Some(index)
    }
}

/// The value of up to nine fraction digits, as billionths. Further digits are dropped.
pub(super) fn billionths(digits: &str) -> i32 {
    let padded = digits.bytes().chain(std::iter::repeat(b'0')).take(9);
    padded.fold(0, |value, digit| value * 10 + i32::from(digit - b'0'))
}
