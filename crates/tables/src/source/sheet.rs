//! Gathers a worksheet's stream of cells into records.

use std::fmt::{self, Write};
use std::fs::File;
use std::io::BufReader;

use calamine::{Cell, DataRef, ExcelDateTime, XlsxCellReader};

use super::workbook::{Workbook, unreadable};
use crate::record::{Kind, Record, Records};
use crate::{MAX_COLUMNS, MAX_ROW_BYTES, TableError};

/// The serial number of the day after 9999-12-31.
const END_OF_DATES: f64 = 2_958_466.0;

pub(super) struct Sheet<'a> {
    cells: XlsxCellReader<'a, BufReader<File>>,
    /// The first cell not yet in a record; `None` at the end of the sheet.
    next: Option<Cell<DataRef<'a>>>,
}

fn line_of(cell: &Cell<DataRef<'_>>) -> u64 {
    u64::from(cell.get_position().0) + 1
}

impl<'a> Sheet<'a> {
    /// Starts at row `first_line`, counted from 1.
    pub fn new(workbook: &'a mut Workbook, name: &str, first_line: u64) -> Result<Sheet<'a>, TableError> {
        let mut sheet =
            Sheet { cells: workbook.worksheet_cells_reader(name).map_err(unreadable)?, next: None };
        sheet.advance()?;
        while sheet.next.as_ref().is_some_and(|cell| line_of(cell) < first_line) {
            sheet.advance()?;
        }
        Ok(sheet)
    }

    /// Moves to the next cell with a value, passing over those that only have a format.
    fn advance(&mut self) -> Result<(), TableError> {
        loop {
            self.next = self.cells.next_cell().map_err(unreadable)?;
            if self.next.as_ref().is_none_or(|cell| *cell.get_value() != DataRef::Empty) {
                return Ok(());
            }
        }
    }
}

impl Records for Sheet<'_> {
    fn read(&mut self, record: &mut Record) -> Result<bool, TableError> {
        while let Some(line) = self.next.as_ref().map(line_of) {
            record.start(line);
            while let Some(cell) = self.next.take_if(|cell| line_of(cell) == line) {
                add_cell(&cell, record)?;
                self.advance()?;
            }
            if !record.is_blank() {
                record.input.push_str(record.text.strip_suffix('\t').unwrap_or(&record.text));
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn progress(&self) -> (u64, u64) {
        // A sheet's stated size is only a hint, and some programs leave it out.
        let (stated, line) = (u64::from(self.cells.dimensions().end.0) + 1, self.next.as_ref().map(line_of));
        (line.unwrap_or(stated), stated.max(line.unwrap_or(0)))
    }
}

/// Follows each field with a tab, so that the record's text can serve as its input too.
fn add_cell(cell: &Cell<DataRef<'_>>, record: &mut Record) -> Result<(), TableError> {
    let position = cell.get_position().1 as usize;
    if position >= MAX_COLUMNS {
        return Err(TableError::TooManyColumns { line: record.line });
    }
    if position < record.fields.len() {
        record.fail(None, "the row's cells are stored out of order; open the workbook and save it again");
    }
    while record.fields.len() < position {
        record.end_field(Kind::Null, record.text.len());
        record.text.push('\t');
    }
    let start = record.text.len();
    let kind = write_value(cell.get_value(), &mut record.text).expect("writing to a string cannot fail");
    record.end_field(if record.text.len() == start { Kind::Null } else { kind }, start);
    record.text.push('\t');
    if record.text.len() > MAX_ROW_BYTES {
        return Err(TableError::RowTooLarge { line: record.line });
    }
    Ok(())
}

fn write_value(value: &DataRef<'_>, out: &mut String) -> Result<Kind, fmt::Error> {
    match value {
        DataRef::Empty => Ok(Kind::Null),
        DataRef::Bool(value) => write!(out, "{value}").map(|()| Kind::Bool),
        DataRef::Int(value) => write!(out, "{value}").map(|()| Kind::Number),
        DataRef::Float(value) => write_float(*value, out),
        DataRef::DateTime(value) => write_date(value, out),
        DataRef::Error(error) => write!(out, "{error}").map(|()| Kind::Text),
        DataRef::SharedString(text) => out.write_str(text).map(|()| Kind::Text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            out.write_str(text).map(|()| Kind::Text)
        }
    }
}

fn write_float(value: f64, out: &mut String) -> Result<Kind, fmt::Error> {
    if value == 0.0 || (1e-7..1e21).contains(&value.abs()) {
        write!(out, "{value}")?;
    } else {
        write!(out, "{value:e}")?;
    }
    Ok(if value.is_finite() { Kind::Number } else { Kind::Text })
}

fn write_date(value: &ExcelDateTime, out: &mut String) -> Result<Kind, fmt::Error> {
    let days = value.as_f64();
    if !(0.0..END_OF_DATES).contains(&days.abs()) || (days < 0.0 && !value.is_duration()) {
        return write_float(days, out);
    }
    // Less than a day is a time of day with no date.
    if value.is_duration() || days < 1.0 {
        let millis = (days.abs() * 86_400_000.0).round() as u64;
        out.push_str(if days < 0.0 { "-" } else { "" });
        write_clock(millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60, millis % 1000, out)?;
        return Ok(Kind::Text);
    }
    let (year, month, day, hour, minute, second, milli) = value.to_ymd_hms_milli();
    write!(out, "{year:04}-{month:02}-{day:02}")?;
    if (hour, minute, second, milli) == (0, 0, 0, 0) {
        return Ok(Kind::Date);
    }
    out.push('T');
    write_clock(hour.into(), minute.into(), second.into(), milli.into(), out)?;
    Ok(Kind::DateTime)
}

fn write_clock(hour: u64, minute: u64, second: u64, milli: u64, out: &mut String) -> fmt::Result {
    write!(out, "{hour:02}:{minute:02}:{second:02}")?;
    if milli > 0 { write!(out, ".{milli:03}") } else { Ok(()) }
}
