//! Text for files that people open in a spreadsheet.

use std::borrow::Cow;

/// Keeps a spreadsheet from running text as a formula.
pub fn inert(text: &str) -> Cow<'_, str> {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if is_formula { format!("'{text}").into() } else { text.into() }
}
