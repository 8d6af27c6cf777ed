//! Reads times in their usual spellings. A time that could be two instants is an error, never a guess.

mod clock;
mod cursor;
mod order;
mod spelling;

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, TimeZone};

use crate::DateOrder;
use crate::error::excerpt;
pub(crate) use order::OrderEvidence;
use spelling::Spelling;

/// Why some text is not one instant. Each variant holds the text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TimeError {
    /// It is in no known spelling.
    #[error("{0:?} is not a time; write it like 2024-01-31 or 2024-01-31T14:30:00Z")]
    Unrecognised(String),
    /// It is a number that could count days, seconds or something else.
    #[error(
        "{0:?} is a number that is not clearly a date or a Unix time; \
         format it as a date, or write it like 2024-01-31T14:30:00Z"
    )]
    UnclearNumber(String),
    /// Its zone is an abbreviation that is unknown, or that several zones share.
    #[error("{0:?} does not name one time zone; write an offset such as +01:00 instead")]
    UnclearZone(String),
    /// The calendar has no such day.
    #[error("{0:?} is not a day in the calendar up to 30 December 9999; check its day and month")]
    NoSuchDate(String),
    /// It is a date only in another order than the one in force.
    #[error("{0:?} is not a date in the order given by --date-order; correct one or the other")]
    WrongOrder(String),
    /// Its day and month could be either way round.
    #[error("nothing shows which part of {0:?} is the day; write it like 2024-01-31")]
    AmbiguousOrder(String),
    /// The zone's clocks jumped over it.
    #[error(
        "{0:?} never happened in that zone, because the clocks went forward; correct it or add an offset"
    )]
    Skipped(String),
    /// The zone's clocks showed it twice.
    #[error("{0:?} happened twice in that zone, because the clocks went back; add an offset such as +01:00")]
    Repeated(String),
}

/// A [`TimeError`] that has not been given its text yet, so that failing to parse allocates nothing.
type Problem = fn(String) -> TimeError;

/// Reads one time typed by a user. Without an offset it is in `zone`, and a date alone is the start of that
/// day. A date such as `01/02/2024` is an error.
pub fn parse_time(text: &str, zone: &TimeZone) -> Result<Timestamp, TimeError> {
    read(text.trim(), None, zone)
}

pub(crate) fn read(text: &str, order: Option<DateOrder>, zone: &TimeZone) -> Result<Timestamp, TimeError> {
    resolve(text, order, zone).map_err(|problem| problem(excerpt(text)))
}

fn resolve(text: &str, order: Option<DateOrder>, zone: &TimeZone) -> Result<Timestamp, Problem> {
    let (day, time, offset) = match spelling::parse(text)? {
        Spelling::Unix(instant) => return Ok(instant),
        Spelling::Civil { day, time, offset } => (day, time, offset),
    };
    let civil = day.resolve(order)?.to_datetime(time.unwrap_or_default());
    let offset = match offset {
        Some(offset) => offset,
        None => match zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            // A day has one start even where the clocks change at midnight.
            AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } if time.is_none() => {
                before
            }
            AmbiguousOffset::Gap { .. } => return Err(TimeError::Skipped),
            AmbiguousOffset::Fold { .. } => return Err(TimeError::Repeated),
        },
    };
    offset.to_timestamp(civil).or(Err(TimeError::NoSuchDate))
}
