//! Finds the separator of delimited text, by trying each usual one on the start of the file.

use std::cmp::Reverse;
use std::path::Path;

use super::body::Widths;
use super::delimited::Delimited;
use super::text::Text;
use crate::header::{self, Header};
use crate::record::Record;
use crate::{Format, Options, TableError};

/// How fields are set apart.
#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub separator: u8,
    /// Whether spaces after a separator belong to it, as in `id, name`.
    pub is_padded: bool,
}

/// How well a separator explains a sample. Earlier fields count for more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    wanted_found: usize,
    splits_header: bool,
    well_formed_percent: usize,
    header_line: Reverse<u64>,
    named: usize,
}

pub(super) fn find(
    path: &Path,
    format: Format,
    options: &Options,
) -> Result<(Dialect, Header, Widths), TableError> {
    let open = || Text::open(path, options.encoding.as_deref());
    let hint = excel_hint(open()?)?;
    let separators = match options.separator.or(hint) {
        Some(b'"' | b'\r' | b'\n' | 0x80..) => return Err(TableError::UnusableSeparator),
        Some(separator) => vec![separator],
        None if format == Format::Tsv => b"\t,;|".to_vec(),
        None => b",;\t|".to_vec(),
    };
    let first_line = options.header_line.unwrap_or(if hint.is_some() { 2 } else { 1 });

    let mut best: Option<(Fit, (Dialect, Header, Widths))> = None;
    let mut first_error = None;
    for separator in separators {
        let mut sample = Vec::new();
        let mut records = Delimited::new(open()?, Dialect { separator, is_padded: false }, first_line)?;
        // A wrong separator can make good quoting look broken. If it is broken, the survey will say so.
        if let Err(error) = header::read_sample(&mut records, &mut sample) {
            first_error.get_or_insert(error);
        }
        let Some((index, header)) = Header::find(&sample, options) else { continue };
        let widths = Widths::new(&header, &sample[index + 1..], options.allow_short_rows);
        let table = &sample[index..];
        let well_formed = table.iter().filter(|row| row.fault.is_none() && widths.allow(&header, row));
        let fit = Fit {
            wanted_found: header.wanted_found,
            splits_header: header.named() > 1,
            well_formed_percent: well_formed.count() * 100 / table.len(),
            header_line: Reverse(header.line),
            named: header.named(),
        };
        if best.as_ref().is_none_or(|(best, _)| fit > *best) {
            let dialect = Dialect { separator, is_padded: is_padded(&sample[index], separator) };
            best = Some((fit, (dialect, header, widths)));
        }
    }
    best.map(|(_, found)| found).ok_or_else(|| first_error.unwrap_or_else(|| header::missing(options)))
}

/// The separator named by a first line such as `sep=;`.
fn excel_hint(mut text: Text) -> Result<Option<u8>, TableError> {
    let mut line = String::new();
    text.read_line(&mut line, 1)?;
    Ok(match line.trim_matches(['"', ' ']).as_bytes().split_at_checked(4) {
        Some((key, [separator, padding @ ..]))
            if key.eq_ignore_ascii_case(b"sep=") && padding.iter().all(|byte| byte == separator) =>
        {
            Some(*separator)
        }
        _ => None,
    })
}

/// Whether the header has a space after each of its separators.
fn is_padded(header: &Record, separator: u8) -> bool {
    let padded = header.input.as_bytes().windows(2).filter(|pair| *pair == [separator, b' ']).count();
    let separators = header.fields.len() - 1 - usize::from(header.input.ends_with(char::from(separator)));
    padded > 0 && padded >= separators
}
