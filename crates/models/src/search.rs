//! What search means, the same on every target: which rows match, and in what order.
//!
//! Text and terms are both folded. A row matches if each term is somewhere in its searched columns. The terms have no
//! syntax, so a quote or a star is only itself.

use unicode_normalization::UnicodeNormalization;

const MOST_CHARS: usize = 256;
const MOST_TERMS: usize = 16;

/// Letters that people type without their stroke or as two, and that Unicode does not decompose.
pub(crate) const RESPELT: [(char, &str); 10] = [
    ('ø', "o"),
    ('ł', "l"),
    ('đ', "d"),
    ('ð', "d"),
    ('ħ', "h"),
    ('ı', "i"),
    ('ς', "σ"),
    ('ß', "ss"),
    ('æ', "ae"),
    ('œ', "oe"),
];

/// What a term is worth as a whole column, a whole word, the start of a word, and any other part.
pub(crate) const WORTH: [f64; 4] = [8.0, 4.0, 2.0, 1.0];

pub(crate) struct Search {
    pub terms: Vec<String>,
    pub whole_words: bool,
}

pub(crate) struct Hit {
    pub score: f64,
    /// As a JSON object.
    pub row: Vec<u8>,
}

impl Search {
    /// The error says what is wrong with the text.
    pub fn new(text: &str, whole_words: bool) -> Result<Self, String> {
        if text.chars().count() > MOST_CHARS || text.split_whitespace().count() > MOST_TERMS {
            return Err(format!(
                "a search has at most {MOST_CHARS} characters and {MOST_TERMS} words; shorten it"
            ));
        }
        let folded = fold(text);
        let terms =
            folded.split(|c: char| c.is_whitespace() || c.is_control()).filter(|term| !term.is_empty());
        Ok(Self { terms: terms.map(str::to_owned).collect(), whole_words })
    }

    /// The score of folded columns with line feeds between them, if they match. Of equals, the shorter is better.
    pub fn score(&self, text: &str) -> Option<f64> {
        let worth = |term: &String| {
            let places = text.char_indices().filter(|(at, _)| text[*at..].starts_with(term));
            let ranks = places.map(|(at, _)| {
                let ends = [text[..at].chars().next_back(), text[at + term.len()..].chars().next()];
                match ends.map(|end| end.is_none_or(|c| !c.is_alphanumeric())) {
                    _ if ends.iter().all(|end| end.is_none_or(|c| c == '\n')) => 0,
                    [true, true] => 1,
                    [true, false] => 2,
                    [false, _] => 3,
                }
            });
            ranks.min().filter(|rank| *rank <= 1 || !self.whole_words).map(|rank| WORTH[rank])
        };
        let sum = self.terms.iter().map(worth).sum::<Option<f64>>()?;
        Some(sum + 1.0 / (1 + text.chars().count()) as f64)
    }
}

/// Without case or accents, and with each of Unicode's spellings of a letter made the same.
pub(crate) fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let mut folded = String::with_capacity(text.len());
    for c in text.nfkd().filter(|c| !is_accent(*c)).flat_map(char::to_lowercase) {
        match RESPELT.iter().find(|(letter, _)| *letter == c) {
            Some((_, spelling)) => folded += spelling,
            None => folded.push(c),
        }
    }
    folded.nfc().collect()
}

/// Other marks, such as Indic vowels, are letters to their readers.
fn is_accent(c: char) -> bool {
    ('\u{300}'..='\u{36f}').contains(&c)
}
