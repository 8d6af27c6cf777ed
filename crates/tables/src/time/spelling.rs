//! Takes a written time apart, without yet deciding its date order or its zone.

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::Offset;

use super::cursor::{Cursor, billionths};
use super::order::Day;
use super::{Problem, TimeError, clock};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DATE_MARKS: &[char] = &['-', '/', '.'];

/// What a written time says by itself.
pub(super) enum Spelling {
    Unix(Timestamp),
    Civil { day: Day, time: Option<Time>, offset: Option<Offset> },
}

pub(super) fn parse(text: &str) -> Result<Spelling, Problem> {
    let mut cursor = Cursor(text);
    let whole = cursor.digits();
    let fraction = if cursor.eat(&['.', ',']) { cursor.digits() } else { "" };
    if !whole.is_empty() && cursor.0.is_empty() {
        return number(whole, fraction).ok_or(TimeError::UnclearNumber);
    }

    let mut cursor = Cursor(text);
    if cursor.eat_name(&WEEKDAYS).is_some() {
        cursor.skip(&['.', ',']);
    }
    let (day, (time, offset)) = match cursor.eat_name(&MONTHS) {
        Some(month) => month_first(&mut cursor, month)?,
        None => {
            (digits_first(&mut cursor).ok_or(TimeError::Unrecognised as Problem)?, after_date(&mut cursor)?)
        }
    };
    if cursor.0.is_empty() { Ok(Spelling::Civil { day, time, offset }) } else { Err(TimeError::Unrecognised) }
}

/// Tells compact dates from Unix times by length. That leaves Unix times from September 2001 to 2286.
fn number(whole: &str, fraction: &str) -> Option<Spelling> {
    let unit: i128 = match whole.len() {
        8 | 12 | 14 if whole.len() == 14 || fraction.bytes().all(|digit| digit == b'0') => {
            let (day, clock) = (compact_day(&whole[..8])?, &whole[8..]);
            let time = match clock {
                "" => None,
                _ => Some(
                    clock::time(&mut Cursor(clock))?
                        .with()
                        .subsec_nanosecond(billionths(fraction))
                        .build()
                        .ok()?,
                ),
            };
            return Some(Spelling::Civil { day, time, offset: None });
        }
        // 2024013114 is a date with an hour just as well as it is a second in 2034.
        10 if whole.starts_with("20") && compact_day(&whole[..8]).is_some() && &whole[8..] < "24" => {
            return None;
        }
        _ if whole.starts_with('0') => return None,
        10 => 1_000_000_000,
        13 => 1_000_000,
        16 => 1_000,
        19 => 1,
        _ => return None,
    };
    let nanos = whole.parse::<i128>().ok()? * unit + i128::from(billionths(fraction)) * unit / 1_000_000_000;
    Timestamp::from_nanosecond(nanos).ok().map(Spelling::Unix)
}

/// `20240131`. The century has to be a near one, or `01022024` would pass as a date in the year 102.
fn compact_day(digits: &str) -> Option<Day> {
    let day = Day::fixed(&digits[..4], &digits[4..6], &digits[6..])?;
    (matches!(&digits[..2], "19" | "20" | "21") && day.resolve(None).is_ok()).then_some(day)
}

/// `2024-01-31`, `31.01.2024`, `1/31/24`, `31 Jan 2024`, `2024-Jan-31` or `20240131`.
fn digits_first(cursor: &mut Cursor<'_>) -> Option<Day> {
    let first = cursor.digits();
    if first.len() == 8 {
        return compact_day(first);
    }
    skip_ordinal(cursor);
    let before_gap = *cursor;
    cursor.skip(DATE_MARKS);
    cursor.eat_word(&["of"]);
    cursor.skip(&[]);
    if let Some(month) = cursor.eat_name(&MONTHS) {
        cursor.skip(&['-', '/', '.', ',']);
        let last = cursor.digits();
        let (year, day) = if first.len() == 4 { (first, last) } else { (last, first) };
        return Day::named(year, month, day);
    }
    *cursor = before_gap;
    let mark = cursor.0.chars().next().filter(|mark| DATE_MARKS.contains(mark))?;
    let mut next = || {
        cursor.eat(&[mark]).then(|| {
            cursor.skip(&[]);
            cursor.digits()
        })
    };
    let (second, third) = (next()?, next()?);
    if first.len() == 4 { Day::fixed(first, second, third) } else { Day::unordered(first, second, third) }
}

type TimeOfDay = (Option<Time>, Option<Offset>);

/// What follows the month in `Jan 31, 2024 14:30`, or in C's `Jan 31 14:30:00 UTC 2024`.
fn month_first(cursor: &mut Cursor<'_>, month: usize) -> Result<(Day, TimeOfDay), Problem> {
    cursor.skip(DATE_MARKS);
    let day = cursor.digits();
    skip_ordinal(cursor);
    cursor.skip(&['-', '/', '.', ',']);
    let mut ahead = *cursor;
    let (year, time) = if ahead.digits().len() <= 2 && ahead.eat(&[':']) {
        let time = after_date(cursor)?;
        cursor.skip(&[]);
        (cursor.digits(), time)
    } else {
        (cursor.digits(), after_date(cursor)?)
    };
    Day::named(year, month, day).map(|day| (day, time)).ok_or(TimeError::Unrecognised)
}

fn skip_ordinal(cursor: &mut Cursor<'_>) {
    cursor.eat_word(&["st", "nd", "rd", "th"]);
}

fn after_date(cursor: &mut Cursor<'_>) -> Result<TimeOfDay, Problem> {
    if cursor.0.is_empty() {
        return Ok((None, None));
    }
    // Web server logs put a colon between the date and the time.
    cursor.skip(&[',', ':', '_']);
    cursor.eat_word(&["t", "at"]);
    cursor.skip(&[]);
    match clock::time(cursor) {
        Some(time) => Ok((Some(time), clock::offset(cursor)?)),
        None => Err(TimeError::Unrecognised),
    }
}
