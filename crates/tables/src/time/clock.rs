//! The time of day and the offset that follow a date.

use jiff::civil::Time;
use jiff::tz::Offset;

use super::cursor::{Cursor, billionths};
use super::{Problem, TimeError};

/// Abbreviations with their hours from UTC. CST, IST and BST are left out, as each names several zones.
const ZONES: [(&str, i8); 13] = [
    ("Z", 0),
    ("UT", 0),
    ("UTC", 0),
    ("GMT", 0),
    ("CET", 1),
    ("CEST", 2),
    ("EST", -5),
    ("EDT", -4),
    ("CDT", -5),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
];

/// Reads `14:30`, `14:30:05.25`, `2:30 PM`, `2pm` or `143005`.
pub(super) fn time(cursor: &mut Cursor<'_>) -> Option<Time> {
    let (hour, minute, second) = parts(cursor)?;
    let has_fraction = second.is_some() && cursor.0.get(1..).is_some_and(starts_with_digit);
    let nanos = if has_fraction && cursor.eat(&['.', ',']) { billionths(cursor.digits()) } else { 0 };
    let hour = match afternoon(cursor) {
        Some(is_afternoon) if (1..=12).contains(&hour) => hour % 12 + if is_afternoon { 12 } else { 0 },
        None if minute.is_some() => hour,
        _ => return None,
    };
    // Timestamps have no leap seconds, so one counts as the second before it.
    let second = second.map_or(0, |second| if second == 60 { 59 } else { second });
    Time::new(hour, minute.unwrap_or(0), second, nanos).ok()
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

/// Reads hours, then perhaps minutes and seconds, with colons or without.
fn parts(cursor: &mut Cursor<'_>) -> Option<(i8, Option<i8>, Option<i8>)> {
    let digits = cursor.digits();
    let pair = |at: usize| digits.get(at..at + 2)?.parse().ok();
    match digits.len() {
        1 | 2 => {}
        4 | 6 => return Some((pair(0)?, pair(2), pair(4))),
        _ => return None,
    }
    let mut next = || {
        let mut ahead = *cursor;
        let digits = ahead.eat(&[':']).then(|| ahead.digits()).filter(|digits| digits.len() == 2)?;
        *cursor = ahead;
        digits.parse().ok()
    };
    Some((digits.parse().ok()?, next(), next()))
}

/// Reads `AM` or `p.m.`, and says whether it is the latter.
fn afternoon(cursor: &mut Cursor<'_>) -> Option<bool> {
    let mut ahead = *cursor;
    ahead.skip(&[]);
    let index = ahead.eat_word(&["am", "pm", "a", "p"])?;
    if index >= 2 {
        ahead.skip(&['.']);
        ahead.eat_word(&["m"])?;
    }
    ahead.eat(&['.']);
    *cursor = ahead;
    Some(index % 2 == 1)
}

/// Reads `Z`, `UTC`, `+01:00`, `-0500`, `GMT+1` or nothing.
pub(super) fn offset(cursor: &mut Cursor<'_>) -> Result<Option<Offset>, Problem> {
    cursor.skip(&[]);
    let hours = match cursor.word() {
        "" => None,
        word => match ZONES.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) {
            Some(&(_, hours)) => Some(hours),
            None => return Err(TimeError::UnclearZone),
        },
    };
    cursor.skip(&[]);
    let is_west = cursor.eat(&['-', '\u{2212}']);
    if !is_west && !cursor.eat(&['+']) {
        return Ok(hours.map(Offset::constant));
    }
    let seconds = match parts(cursor).map(|(h, m, s)| [h, m.unwrap_or(0), s.unwrap_or(0)].map(i32::from)) {
        Some([h @ 0..24, m @ 0..60, s @ 0..60]) if hours.unwrap_or(0) == 0 => h * 3600 + m * 60 + s,
        _ => return Err(TimeError::Unrecognised),
    };
    skip_zone_name(cursor);
    Offset::from_seconds(if is_west { -seconds } else { seconds }).map(Some).or(Err(TimeError::Unrecognised))
}

/// After an offset, `[Europe/Paris]`, `(CET)` or `CET` adds nothing.
fn skip_zone_name(cursor: &mut Cursor<'_>) {
    cursor.skip(&[]);
    if cursor.0.starts_with(['[', '(']) && cursor.0.ends_with([']', ')']) {
        cursor.0 = "";
    } else if cursor.0.len() >= 3 {
        cursor.word();
    }
}
