//! The first pass over a file, which settles what no single row can: names, types and date orders.

use std::collections::HashMap;

use crate::columns::{Columns, alike, make_unique};
use crate::record::{Kind, Record};
use crate::source::Source;
use crate::time::OrderEvidence;
use crate::typing::{ColumnType, Evidence, FileMark};
use crate::{ColumnId, DateOrder, MAX_COLUMNS, MAX_ROW_BYTES, Options, TableError};

const ROWS_PER_REPORT: u64 = 1024;

/// How to read one column.
#[derive(Debug)]
pub(crate) struct Plan {
    /// Its place in a record. Unnamed, empty columns are left out, so this can be past its place in a row.
    pub position: usize,
    pub column_type: ColumnType,
    pub date_order: Option<DateOrder>,
}

/// What the first pass found.
#[derive(Debug)]
pub(crate) struct Survey {
    pub columns: Columns,
    pub plans: Vec<Plan>,
    pub keys: Keys,
    pub rows: u64,
}

/// The position of each JSON key, in order of first appearance.
#[derive(Debug, Default)]
pub(crate) struct Keys {
    positions: HashMap<String, usize>,
    names: Vec<String>,
    bytes: usize,
}

impl Keys {
    /// Finds the `nth` key of a row. Most files have the same keys on every row, which saves hashing them.
    pub fn find(&self, nth: usize, key: &str) -> Option<usize> {
        if self.names.get(nth).is_some_and(|name| name == key) {
            return Some(nth);
        }
        self.positions.get(key).copied()
    }

    fn add(&mut self, key: &str, line: u64) -> Result<usize, TableError> {
        self.bytes += key.len();
        if self.names.len() == MAX_COLUMNS {
            return Err(TableError::TooManyColumns { line });
        }
        // The keys together are this format's header row.
        if self.bytes > MAX_ROW_BYTES {
            return Err(TableError::RowTooLarge { line });
        }
        self.positions.insert(key.into(), self.names.len());
        self.names.push(key.into());
        Ok(self.names.len() - 1)
    }
}

/// What has been seen at one position.
struct Tally {
    name: Option<String>,
    has_values: bool,
    has_times_of_day: bool,
    types: Evidence,
    dates: Option<OrderEvidence>,
}

impl Tally {
    fn new(name: Option<&str>, position: usize, options: &Options) -> Tally {
        // Names are not final yet, so follow every column that could turn out to be a time column.
        let label = name.map_or_else(|| default_name(position), str::to_owned);
        let is_time = options.time_columns.iter().any(|time| {
            alike(time, &label) || time.rsplit_once('_').is_some_and(|(stem, _)| alike(stem, &label))
        });
        Tally {
            name: name.map(str::to_owned),
            has_values: false,
            has_times_of_day: false,
            types: Evidence::new(options.decimal),
            dates: (is_time && options.date_order.is_none()).then(OrderEvidence::default),
        }
    }

    fn observe(&mut self, kind: Kind, value: &str, line: u64) {
        if value.is_empty() {
            return;
        }
        self.has_values = true;
        self.has_times_of_day |= kind == Kind::DateTime;
        if kind == Kind::Untyped {
            self.types.observe(value, line);
        }
        if let Some(dates) = &mut self.dates {
            dates.observe(value, line);
        }
    }
}

fn default_name(position: usize) -> String {
    format!("column_{}", position + 1)
}

impl Survey {
    pub fn run(
        source: &Source,
        options: &Options,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Survey, TableError> {
        let names = source.header().map_or(&[][..], |header| &header.names);
        let mut tallies: Vec<_> = (names.iter().enumerate())
            .map(|(at, name)| Tally::new(Some(name.as_str()).filter(|name| !name.is_empty()), at, options))
            .collect();
        let (mut keys, mut rows) = (Keys::default(), 0);
        source.read(|records| {
            let mut record = Record::default();
            while records.read(&mut record)? {
                if rows % ROWS_PER_REPORT == 0 {
                    let (done, total) = records.progress();
                    progress(done.min(total), total);
                }
                rows += 1;
                // A bad row's values may be in the wrong columns.
                if record.fault.is_none() {
                    observe(&record, &mut tallies, &mut keys, options)?;
                }
            }
            let (_, total) = records.progress();
            progress(total, total);
            Ok::<_, TableError>(())
        })?;
        let (columns, plans) = settle(&tallies, source, options)?;
        Ok(Survey { columns, plans, keys, rows })
    }
}

fn observe(
    record: &Record,
    tallies: &mut Vec<Tally>,
    keys: &mut Keys,
    options: &Options,
) -> Result<(), TableError> {
    for (nth, field) in record.fields.iter().enumerate() {
        let key = record.keys.get(nth).map(|span| &record.text[span.clone()]);
        let position = match key {
            Some(key) => keys.find(nth, key).map_or_else(|| keys.add(key, record.line), Ok)?,
            None => nth,
        };
        if position == tallies.len() {
            tallies.push(Tally::new(key, position, options));
        }
        tallies[position].observe(field.kind, record.value(field).trim(), record.line);
    }
    Ok(())
}

fn settle(tallies: &[Tally], source: &Source, options: &Options) -> Result<(Columns, Vec<Plan>), TableError> {
    let kept: Vec<_> =
        tallies.iter().enumerate().filter(|(_, tally)| tally.name.is_some() || tally.has_values).collect();
    let mut names: Vec<_> =
        kept.iter().map(|(at, tally)| tally.name.clone().unwrap_or_else(|| default_name(*at))).collect();
    make_unique(&mut names);
    let columns = Columns::new(names);

    let file_mark = match options.decimal {
        Some(mark) => FileMark::Known(mark),
        None => FileMark::of(tallies.iter().map(|tally| &tally.types), source.separator() == Some(b',')),
    };
    // A time column that does not exist is reported when the caller asks for it.
    let times: Vec<_> = options.time_columns.iter().filter_map(|name| columns.find(name).ok()).collect();
    let mut plans = Vec::new();
    for (index, ((position, tally), name)) in kept.into_iter().zip(&columns.names).enumerate() {
        let column_type = if tally.has_times_of_day {
            ColumnType::DateTime
        } else {
            tally.types.settle(name, file_mark)?
        };
        let date_order = match &tally.dates {
            Some(dates) if times.contains(&ColumnId(index)) => dates.settle(name)?,
            _ => options.date_order,
        };
        plans.push(Plan { position, column_type, date_order });
    }
    Ok((columns, plans))
}
