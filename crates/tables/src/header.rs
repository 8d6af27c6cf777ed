//! Finds the header among the first records of delimited text or a sheet.

use crate::columns::{alike, is_padding};
use crate::number::Numeral;
use crate::record::{Kind, Record, Records};
use crate::{Decimal, Options, TableError};

const SAMPLE_RECORDS: usize = 200;
const SAMPLE_BYTES: usize = 4 << 20;

/// The record that names the columns.
#[derive(Debug, Clone)]
pub(crate) struct Header {
    pub line: u64,
    /// By position. An unnamed column has an empty name.
    pub names: Vec<String>,
    /// How many of the caller's names it has.
    pub wanted_found: usize,
}

impl Header {
    /// Chooses the header and returns it with its index in `sample`.
    pub fn find(sample: &[Record], options: &Options) -> Option<(usize, Header)> {
        let index = match options.header_line {
            Some(line) => sample.iter().position(|record| record.line == line)?,
            None => by_names(sample, options).unwrap_or_else(|| by_shape(sample)),
        };
        let record = sample.get(index)?;
        let names = record.trimmed().map(|name| name.trim_matches(is_padding).to_owned()).collect();
        Some((index, Header { line: record.line, names, wanted_found: wanted_in(record, options) }))
    }

    pub fn named(&self) -> usize {
        self.names.iter().filter(|name| !name.is_empty()).count()
    }

    /// Whether `record` is the header again, as joined files and paged reports have it.
    pub fn is_repeated_by(&self, record: &Record) -> bool {
        let mut values = record.trimmed();
        self.names.iter().all(|name| alike(name, values.next().unwrap_or("")))
            && values.all(str::is_empty)
            // With one column, a value may well be the same word as the name.
            && self.named() > 1
    }

    /// Whether `record` has the same names in any order. Ask [`Header::is_repeated_by`] first.
    pub fn is_shuffled_in(&self, record: &Record) -> bool {
        let values = || record.trimmed().filter(|value| !value.is_empty());
        values().all(|value| self.names.iter().any(|name| alike(name, value)))
            && self.named() > 1
            && self.names.iter().all(|name| name.is_empty() || values().any(|value| alike(name, value)))
    }
}

/// The error for a file in which [`Header::find`] finds nothing.
pub(crate) fn missing(options: &Options) -> TableError {
    options.header_line.map_or(TableError::Empty, |line| TableError::NoHeaderAt { line })
}

/// Reads the records that the header is chosen from. After an error, `sample` has those before it.
pub(crate) fn read_sample(records: &mut dyn Records, sample: &mut Vec<Record>) -> Result<(), TableError> {
    let (mut record, mut bytes) = (Record::default(), 0);
    while sample.len() < SAMPLE_RECORDS && bytes < SAMPLE_BYTES && records.read(&mut record)? {
        bytes += record.input.len();
        sample.push(record.clone());
    }
    Ok(())
}

fn wanted(options: &Options) -> impl Iterator<Item = &String> {
    options.wanted.iter().chain(&options.time_columns)
}

/// Whether the caller named columns and `found` is all of them.
fn is_all_wanted(found: usize, options: &Options) -> bool {
    found > 0 && found == wanted(options).count()
}

fn wanted_in(record: &Record, options: &Options) -> usize {
    wanted(options).filter(|name| record.trimmed().any(|value| alike(value, name))).count()
}

/// The first record that has every wanted name, unless it is a title and the names come again below it.
fn by_names(sample: &[Record], options: &Options) -> Option<usize> {
    let has_all = |index: &usize| is_all_wanted(wanted_in(&sample[*index], options), options);
    let first = (0..sample.len()).find(has_all)?;
    let below_titles = by_shape(sample);
    let is_fuller = filled(&sample[below_titles]) > filled(&sample[first]);
    Some(if is_fuller && has_all(&below_titles) { below_titles } else { first })
}

/// The first record that is no title or comment. If that holds values and not names, nothing is skipped.
fn by_shape(sample: &[Record]) -> usize {
    let counts: Vec<_> = sample.iter().map(filled).collect();
    let is_title = |index: usize| {
        let (record, count) = (&sample[index], counts[index]);
        let mut below = counts[index + 1..].to_vec();
        below.sort_unstable();
        let Some(&usual) = below.get(below.len().saturating_sub(1) / 2) else { return false };
        // Data frames and cross tables leave the corner above their row labels empty.
        if count + 1 == usual && indent(record) == indent(&sample[index + 1]) + 1 {
            return false;
        }
        let is_set_apart = sample[index + 1].line > record.line + 1;
        let is_comment = record.input.starts_with('#');
        (count < usual && (count * 2 <= usual || is_set_apart || is_comment))
            || (is_comment && record.fields.len() != sample[sample.len() - 1].fields.len())
    };
    (0..sample.len())
        .find(|&index| !is_title(index))
        .filter(|&index| holds_names(&sample[index]))
        .unwrap_or(0)
}

fn filled(record: &Record) -> usize {
    record.trimmed().filter(|value| !value.is_empty()).count()
}

fn indent(record: &Record) -> usize {
    record.trimmed().take_while(|value| value.is_empty()).count()
}

fn holds_names(record: &Record) -> bool {
    record.fields.iter().zip(record.trimmed()).all(|(field, value)| {
        let is_year = value.len() == 4 && matches!(value.parse(), Ok(1900..2100));
        let is_number =
            [Decimal::Point, Decimal::Comma].iter().any(|&mark| Numeral::parse(value, mark).is_some());
        !matches!(field.kind, Kind::Date | Kind::DateTime) && (is_year || !is_number)
    })
}
