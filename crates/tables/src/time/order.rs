//! Which part of a date is the day: for one value, and for a whole column.

use jiff::civil::Date;

use super::spelling::{self, Spelling};
use super::{Problem, TimeError};
use crate::error::excerpt;
use crate::{DateOrder, TableError};

/// In the order of their declaration, so that `order as usize` is an index.
const ORDERS: [DateOrder; 3] = [DateOrder::Dmy, DateOrder::Mdy, DateOrder::Ymd];
/// Every two of `ORDERS`, by index.
const PAIRS: [(usize, usize); 3] = [(0, 1), (0, 2), (1, 2)];

/// The date that some text is in each of `ORDERS`, where the calendar has it.
#[derive(Clone, Copy)]
pub(super) struct Day([Option<Date>; 3]);

impl Day {
    /// A date whose spelling shows its order. `None` if the digits cannot be these parts at all.
    pub fn fixed(year: &str, month: &str, day: &str) -> Option<Day> {
        Some(Day([Date::new(full_year(year)?, small(month)?, small(day)?).ok(); 3]))
    }

    /// A date with a named month, counted from 0.
    pub fn named(year: &str, month: usize, day: &str) -> Option<Day> {
        Some(Day([Date::new(full_year(year)?, month as i8 + 1, small(day)?).ok(); 3]))
    }

    /// Three numbers that do not start with a four-digit year.
    pub fn unordered(first: &str, second: &str, third: &str) -> Option<Day> {
        let readings = [(third, second, first), (third, first, second), (first, second, third)]
            .map(|(year, month, day)| Day::fixed(year, month, day));
        readings.iter().any(Option::is_some).then(|| Day(readings.map(|reading| reading?.0[0])))
    }

    pub fn resolve(self, order: Option<DateOrder>) -> Result<Date, Problem> {
        let mut dates = self.0.into_iter().flatten();
        let Some(first) = dates.next() else { return Err(TimeError::NoSuchDate) };
        match order {
            Some(order) => self.0[order as usize].ok_or(TimeError::WrongOrder),
            None if dates.all(|other| other == first) => Ok(first),
            None => Err(TimeError::AmbiguousOrder),
        }
    }
}

/// Two digits are a year from 1969 to 2068, as in POSIX.
fn full_year(digits: &str) -> Option<i16> {
    match (digits.len(), digits.parse().ok()?) {
        (4, year) => Some(year),
        (2, year @ 69..) => Some(1900 + year),
        (2, year) => Some(2000 + year),
        _ => None,
    }
}

fn small(digits: &str) -> Option<i8> {
    digits.parse().ok().filter(|_| digits.len() <= 2)
}

/// A line and the value on it.
type Example = Option<(u64, String)>;

/// What a column's dates so far say about their order.
#[derive(Debug, Default)]
pub(crate) struct OrderEvidence {
    /// For each of `ORDERS`, the first date that it cannot read.
    against: [Example; 3],
    /// For each of `PAIRS`, the first date on which the two disagree.
    differences: [Example; 3],
}

impl OrderEvidence {
    pub fn observe(&mut self, value: &str, line: u64) {
        // Most times start with the year, and parsing those twice would teach nothing.
        if value.as_bytes().get(..4).is_some_and(|start| start.iter().all(u8::is_ascii_digit)) {
            return;
        }
        let Ok(Spelling::Civil { day: Day(dates), .. }) = spelling::parse(value) else { return };
        // What is no date in any order will be a bad row, and is no evidence.
        if dates == [None; 3] {
            return;
        }
        let example = || (line, excerpt(value));
        for (against, date) in self.against.iter_mut().zip(dates) {
            if date.is_none() {
                against.get_or_insert_with(example);
            }
        }
        for (difference, (left, right)) in self.differences.iter_mut().zip(PAIRS) {
            if dates[left] != dates[right] {
                difference.get_or_insert_with(example);
            }
        }
    }

    /// An order that reads every date, provided that any other such order gives the same dates.
    pub fn settle(&self, column: &str) -> Result<Option<DateOrder>, TableError> {
        let fits = |order: usize| self.against[order].is_none();
        let doubt = (self.differences.iter().zip(PAIRS))
            .filter(|(_, (left, right))| fits(*left) && fits(*right))
            .find_map(|(difference, _)| difference.clone());
        if let Some((line, value)) = doubt {
            return Err(TableError::AmbiguousDate { line, column: column.into(), value });
        }
        if let Some(order) = (0..ORDERS.len()).find(|&order| fits(order)) {
            return Ok(Some(ORDERS[order]));
        }
        // The dates that ruled out the last two orders are the ones that contradict each other.
        let mut examples: Vec<_> = self.against.iter().flatten().cloned().collect();
        examples.sort();
        examples.dedup();
        let [.., (earlier_line, earlier), (line, value)] = &examples[..] else { return Ok(None) };
        Err(TableError::MixedDateOrders {
            line: *line,
            column: column.into(),
            value: value.clone(),
            earlier_line: *earlier_line,
            earlier: earlier.clone(),
        })
    }
}
