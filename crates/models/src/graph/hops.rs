//! The library ends a pattern such as `-[*]->` at 50 hops, in silence. So each open range is given an end that no graph has.

use crate::statement::Token::{self, Gap, Other};

const NO_END: &str = "1000000000";

pub(crate) fn without_end<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let (mut ended, mut signs) = (Vec::new(), Vec::new());
    for token in tokens {
        if matches!(token, Other("]" | "{")) {
            // Only in a relationship can a star, or two dots after a bracket that follows a dash, come last.
            let opened = signs.iter().rposition(|sign| *sign == Other("["));
            let is_relationship = opened.is_some_and(|at| at > 0 && signs[at - 1] == Other("-"));
            match signs[..] {
                [.., Other("*")] if is_relationship => ended.extend([Other(".."), Other(NO_END)]),
                [.., Other("."), Other(".")] if is_relationship => ended.push(Other(NO_END)),
                _ => {}
            }
        }
        signs.extend(Some(*token).filter(|token| *token != Gap));
        ended.push(*token);
    }
    ended
}
