//! Splits a user's SQL or Cypher into tokens, to find its parameters and its end. The target does all other parsing.

use crate::comparison;
use crate::graph::hops;

/// A language, as far as its quoting goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
    Cypher,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    /// A keyword or a bare name.
    Word(&'a str),
    /// A name with its quotes.
    Quoted(&'a str),
    Param(&'a str),
    /// White space or a comment.
    Gap,
    /// A literal or a sign.
    Other(&'a str),
}

/// One statement, with no comments, and with its parameters as the target spells them.
#[derive(Clone, Debug)]
pub(crate) struct Statement {
    pub text: String,
    pub params: Vec<String>,
    /// In PostgreSQL, its keywords, names and signs as the server takes them.
    pub words: Vec<String>,
    /// The parameters that are compared with something that does not say whether they are text or numbers.
    pub untyped: Vec<String>,
}

impl Dialect {
    /// The error says what is wrong with the text.
    pub fn statement(self, text: &str) -> Result<Statement, String> {
        match &self.statements(text)?[..] {
            [tokens] => Ok(self.join(tokens)),
            [] => Err("the statement is empty".to_owned()),
            _ => Err("there are several statements; send one at a time".to_owned()),
        }
    }

    /// The tokens between semicolons.
    pub fn statements(self, text: &str) -> Result<Vec<Vec<Token<'_>>>, String> {
        let (mut tokens, mut rest) = (Vec::new(), text);
        while !rest.is_empty() {
            let (token, length) = self.token(rest)?;
            tokens.push(token);
            rest = &rest[length..];
        }
        let statements = tokens.split(|token| *token == Token::Other(";"));
        Ok(statements
            .filter(|tokens| tokens.iter().any(|token| *token != Token::Gap))
            .map(Vec::from)
            .collect())
    }

    pub fn join(self, tokens: &[Token<'_>]) -> Statement {
        let (mut text, mut params) = (String::new(), Vec::new());
        for token in if self == Self::Cypher { hops::without_end(tokens) } else { tokens.to_vec() } {
            match token {
                Token::Word(part) | Token::Quoted(part) | Token::Other(part) => text += part,
                Token::Gap => text.push(' '),
                Token::Param(name) => {
                    let number = 1 + params.iter().position(|other| other == name).unwrap_or_else(|| {
                        params.push(name.to_owned());
                        params.len() - 1
                    });
                    text += &match self {
                        Self::Sqlite => format!("?{number}"),
                        Self::Postgres => format!("${number}"),
                        Self::Cypher => format!("${name}"),
                    };
                }
            }
        }
        let words = tokens.iter().filter(|_| self == Self::Postgres).filter_map(|token| match *token {
            Token::Word(word) => Some(shortened(&word.to_ascii_lowercase())),
            Token::Quoted(name) => Some(shortened(&name[1..name.len() - 1].replace("\"\"", "\""))),
            Token::Other(sign) => Some(shortened(sign)),
            Token::Param(_) | Token::Gap => None,
        });
        Statement {
            text: text.trim().to_owned(),
            params,
            words: words.collect(),
            untyped: comparison::untyped_params(self, tokens),
        }
    }

    /// The token at the start of `text`, and its length.
    fn token(self, text: &str) -> Result<(Token<'_>, usize), String> {
        let word =
            |from: usize| text[from..].find(|c| !is_in_word(c)).map_or(text.len(), |length| from + length);
        let after = |from: usize, end: &str| {
            let unclosed = || format!("a quote or comment is not closed; add {end}");
            text[from..].find(end).map(|at| from + at + end.len()).ok_or_else(unclosed)
        };
        let other = |length| (Token::Other(&text[..length]), length);
        let line = || (Token::Gap, text.find(['\n', '\r']).unwrap_or(text.len()));
        let mut chars = text.chars();
        let (first, second) = (chars.next().expect("it is not empty"), chars.next().unwrap_or(' '));
        Ok(match (self, first, second) {
            (_, '\0', _) => return Err("the statement holds a NUL character".to_owned()),
            (_, c, _) if c.is_ascii_whitespace() => (Token::Gap, text.len() - text.trim_ascii_start().len()),
            (Self::Cypher, '/', '/') | (Self::Sqlite | Self::Postgres, '-', '-') => line(),
            (_, '/', '*') => (Token::Gap, after(2, "*/")?),
            (Self::Cypher, '\'' | '"', _) => other(escaped_length(text, 1, first)?),
            (Self::Postgres, 'e' | 'E', '\'') => other(escaped_length(text, 2, '\'')?),
            (Self::Postgres, 'u' | 'U', '&') if text[2..].starts_with(['"', '\'']) => {
                return Err("U& quotes are not taken; write the characters themselves".to_owned());
            }
            (_, '\'', _) => other(after(1, "'")?),
            (_, '"', _) | (Self::Sqlite | Self::Cypher, '`', _) | (Self::Sqlite, '[', _) => {
                let end = if first == '[' { "]" } else { &text[..1] };
                let mut length = after(1, end)?;
                while first != '[' && text[length..].starts_with(end) {
                    length = after(length + 1, end)?;
                }
                (Token::Quoted(&text[..length]), length)
            }
            (Self::Postgres, ':', ':') => other(2),
            (Self::Sqlite | Self::Postgres, ':', c) | (Self::Cypher, '$', c)
                if c == '_' || c.is_alphabetic() =>
            {
                (Token::Param(&text[1..word(1)]), word(1))
            }
            (Self::Postgres, '$', c) if !c.is_ascii_digit() && text[1..word(1)].contains('$') => {
                let tag = after(1, "$")?;
                other(after(tag, &text[..tag])?)
            }
            (Self::Sqlite, '?' | '@' | '$', _) | (Self::Postgres, '$', _) => {
                return Err("parameters are named; write each as :name".to_owned());
            }
            (_, c, _) if c.is_ascii_digit() => other(1),
            (_, c, _) if is_in_word(c) => (Token::Word(&text[..word(0)]), word(0)),
            _ => other(1),
        })
    }
}

/// PostgreSQL cuts a name to 63 bytes.
fn shortened(name: &str) -> String {
    name[..name.floor_char_boundary(63)].to_owned()
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii()
}

/// The length of a string in which a backslash escapes, as does a doubled quote.
fn escaped_length(text: &str, from: usize, quote: char) -> Result<usize, String> {
    let mut chars = text[from..].char_indices().peekable();
    while let Some((at, c)) = chars.next() {
        if c == '\\' || c == quote && chars.peek().is_some_and(|(_, next)| *next == quote) {
            chars.next();
        } else if c == quote {
            return Ok(from + at + 1);
        }
    }
    Err(format!("a quote is not closed; add {quote}"))
}

/// A name as SQL.
pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
