//! Finds the parameters whose type decides a comparison.
//!
//! A query string has only text. A SQLite column reads `"10"` as its own type, but `sum(n) > "10"` is always false, and in
//! Cypher so is `a.age > "10"`. Which of the two was meant cannot be told, so such a question is refused.

use crate::statement::Dialect;
use crate::statement::Token::{self, Other, Param, Quoted, Word};

const GIVE_TEXT: [&str; 7] = ["lower", "upper", "trim", "substr", "substring", "strftime", "date"];

pub(crate) fn untyped_params(dialect: Dialect, tokens: &[Token<'_>]) -> Vec<String> {
    let tokens: Vec<_> = tokens.iter().copied().filter(|token| *token != Token::Gap).collect();
    let is_sign = |token: &&Token<'_>| matches!(token, Other("<" | ">" | "=" | "!"));
    let aliases: Vec<_> = tokens.windows(2).filter(|two| is_word(two[0], "as")).map(|two| two[1]).collect();
    let mut names = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        let Param(name) = token else { continue };
        let (before, after) = (&tokens[..at], &tokens[at + 1..]);
        let (operand, signs) = before.split_at(at - before.iter().rev().take_while(is_sign).count());
        let later = &after[..after.iter().take_while(is_sign).count()];
        let orders =
            |signs: &[Token<'_>]| matches!(signs, [Other("<" | ">")] | [Other("<" | ">"), Other("=")]);
        let is_untyped = match (dialect, operand) {
            (Dialect::Postgres, _) => false,
            (Dialect::Cypher, _) => orders(signs) || orders(later),
            (_, [operand @ .., last]) if is_word(*last, "between") => !has_type(operand, &aliases),
            // `->` and `->>` take a path.
            (_, [.., Other("-")]) => false,
            _ if !signs.is_empty() => !has_type(operand, &aliases),
            _ => {
                !later.is_empty() && after.iter().skip(later.len()).take(2).any(|token| *token == Other("("))
            }
        };
        names.extend(is_untyped.then(|| (*name).to_owned()));
    }
    names
}

/// Whether what ends here is a table's column, or surely text.
fn has_type(operand: &[Token<'_>], aliases: &[Token<'_>]) -> bool {
    match operand {
        [rest @ .., name @ (Word(_) | Quoted(_))] => {
            let rest = if let [rest @ .., _, Other(".")] = rest { rest } else { rest };
            !aliases.contains(name) && !matches!(rest.last(), Some(Other("+" | "-" | "*" | "/" | "%")))
        }
        [.., Other(")")] => {
            let mut depth = 0;
            let opened = operand.iter().rposition(|token| {
                depth += i32::from(*token == Other(")")) - i32::from(*token == Other("("));
                depth == 0
            });
            let function = opened.and_then(|at| operand[..at].last());
            function.is_some_and(|function| GIVE_TEXT.iter().any(|name| is_word(*function, name)))
        }
        _ => false,
    }
}

fn is_word(token: Token<'_>, wanted: &str) -> bool {
    matches!(token, Word(word) if word.eq_ignore_ascii_case(wanted))
}
