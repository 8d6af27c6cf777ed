//! A surveyed file, ready to give its rows.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::columns::Columns;
use crate::record::{Field, Record};
use crate::source::Source;
use crate::survey::{Keys, Plan, Survey};
use crate::{BadRow, ColumnId, Options, Row, TableError, time};

/// A file whose columns, types and date orders are settled. It holds no rows.
#[derive(Debug)]
pub struct Table {
    source: Source,
    columns: Arc<Columns>,
    plans: Vec<Plan>,
    keys: Keys,
    rows: u64,
    zone: TimeZone,
}

impl Table {
    /// Reads the whole file once, in bounded memory. `progress` gets the work done and the work in all.
    ///
    /// Whatever makes the file as a whole unreadable or ambiguous is found here, before any row is given out.
    pub fn open(
        path: &Path,
        options: &Options,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Table, TableError> {
        let source = Source::open(path, options)?;
        let Survey { columns, plans, keys, rows } = Survey::run(&source, options, progress)?;
        let zone = options.zone.clone().unwrap_or(TimeZone::UTC);
        Ok(Table { source, columns: Arc::new(columns), plans, keys, rows, zone })
    }

    /// The column names, all different, in the file's order. JSON without rows has none.
    pub fn columns(&self) -> &[String] {
        &self.columns.names
    }

    /// Finds a column by its exact name or else ignoring case, white space, `_` and `-`.
    pub fn column(&self, name: &str) -> Result<ColumnId, TableError> {
        self.columns.find(name)
    }

    /// The number of rows, bad ones included.
    pub fn len(&self) -> u64 {
        self.rows
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The line that the column names came from; everything above it is skipped. `None` for JSON.
    pub fn header_line(&self) -> Option<u64> {
        self.source.header().map(|header| header.line)
    }

    /// The worksheet being read, if the file is a workbook.
    pub fn sheet(&self) -> Option<&str> {
        self.source.sheet()
    }

    /// Reads the file again and gives `visit` each row in order. Reading goes on after a bad row, and stops
    /// at the first error that `visit` returns.
    pub fn each_row<E: From<TableError>>(
        &self,
        mut visit: impl FnMut(Result<&Row, BadRow>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.source.read(|records| {
            let (mut record, mut row) = (Record::default(), Row::new(self.columns.clone()));
            for _ in 0..self.rows {
                if !records.read(&mut record)? {
                    return Err(TableError::Changed.into());
                }
                row.start(record.line, &mut record.input);
                if let Some(fault) = record.fault.take() {
                    let column = self.plans.iter().position(|plan| Some(plan.position) == fault.position);
                    visit(Err(row.reject(column.map(ColumnId), fault.reason)))?;
                } else {
                    self.fill(&mut row, &record)?;
                    visit(Ok(&row))?;
                }
            }
            if records.read(&mut record)? { Err(TableError::Changed.into()) } else { Ok(()) }
        })
    }

    /// Reads a cell as a time. Unless the column is one of [`Options::time_columns`] or the date order was
    /// given, each date has to be unambiguous by itself.
    pub fn time(&self, row: &Row, column: ColumnId) -> Result<Timestamp, BadRow> {
        let text = row.text(column).ok_or_else(|| row.reject(Some(column), "the time is missing"))?;
        self.time_of(row, text, [column])
    }

    /// Reads text that was put together from `columns`, such as a date and a time of day, as a time.
    pub fn time_of(
        &self,
        row: &Row,
        text: &str,
        columns: impl IntoIterator<Item = ColumnId>,
    ) -> Result<Timestamp, BadRow> {
        let mut columns = columns.into_iter().peekable();
        let first = columns.peek().copied();
        let date_order = columns.find_map(|column| self.plans[column.0].date_order);
        time::read(text, date_order, &self.zone).map_err(|error| row.reject(first, error.to_string()))
    }

    fn fill(&self, row: &mut Row, record: &Record) -> Result<(), TableError> {
        let mut set = |index: usize, field: &Field| {
            row.set(ColumnId(index), self.plans[index].column_type, field.kind, record.value(field));
        };
        if self.source.header().is_some() {
            for (index, plan) in self.plans.iter().enumerate() {
                set(index, record.fields.get(plan.position).unwrap_or(&Field::default()));
            }
        } else {
            for (nth, (key, field)) in record.keys.iter().zip(&record.fields).enumerate() {
                set(self.keys.find(nth, &record.text[key.clone()]).ok_or(TableError::Changed)?, field);
            }
        }
        Ok(())
    }
}
