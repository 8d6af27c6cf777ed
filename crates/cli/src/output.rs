//! Prints rows as a table, JSON Lines or CSV, and shows progress. What users wrote stays text in each.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use annals_tables::inert;
use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::value::RawValue;
use tabwriter::TabWriter;

/// A table's columns are lined up over this many rows at a time.
const TABLE_ROWS: usize = 1000;
const TABLE_CELL_CHARS: usize = 200;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
}

impl Format {
    /// A table on a terminal, and otherwise JSON Lines.
    pub fn usual() -> Self {
        if io::stdout().is_terminal() { Self::Table } else { Self::Json }
    }

    /// CSV for a `.csv` file, and otherwise JSON Lines.
    pub fn of_file(path: &Path) -> Self {
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv")) {
            Self::Csv
        } else {
            Self::Json
        }
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// How to print [default: table on a terminal, otherwise json, one object a line]
    #[arg(long, global = true, env = "ANNALS_FORMAT", help_heading = "Output")]
    format: Option<Format>,
}

impl Args {
    pub fn format(&self) -> Format {
        self.format.unwrap_or_else(Format::usual)
    }

    /// Prints one JSON object, whose keys are `columns`.
    pub fn print_one(&self, columns: &'static [&'static str], json: &str) -> Result<()> {
        self.print_list(columns, &format!("[{json}]"))
    }

    /// Prints any JSON value. As JSON it stays on one line, and on a terminal it is indented.
    pub fn print_value(&self, json: &str) -> Result<()> {
        let text = match self.format() {
            Format::Csv => return self.print_one(&["result"], &format!(r#"{{"result":{json}}}"#)),
            Format::Json => json.to_owned(),
            Format::Table => {
                let mut text = Vec::new();
                let (mut from, mut to) =
                    (serde_json::Deserializer::from_str(json), serde_json::Serializer::pretty(&mut text));
                serde_transcode::transcode(&mut from, &mut to)?;
                printable(str::from_utf8(&text)?, &['\n'])
            }
        };
        Ok(writeln!(io::stdout(), "{text}")?)
    }

    /// Prints a JSON list of such objects.
    pub fn print_list(&self, columns: &'static [&'static str], json: &str) -> Result<()> {
        print_rows(self.format(), columns, serde_json::from_str::<Vec<&RawValue>>(json)?)
    }
}

/// Each row is an object.
pub fn print_rows(
    format: Format,
    columns: &[impl AsRef<str>],
    rows: impl IntoIterator<Item: Serialize>,
) -> Result<()> {
    let mut printer = Printer::new(format, columns, io::stdout().lock())?;
    rows.into_iter().try_for_each(|row| printer.row(&serde_json::to_string(&row)?))?;
    printer.flush()
}

pub struct Printer<W: Write> {
    columns: Vec<String>,
    sink: Sink<W>,
}

enum Sink<W: Write> {
    /// No buffer goes under this one, whose flush would not reach it.
    Table {
        out: TabWriter<W>,
        waiting: usize,
    },
    Json(BufWriter<W>),
    Csv(Box<csv::Writer<W>>),
}

impl<W: Write> Printer<W> {
    /// JSON has each row whole. A table or CSV has only `columns`.
    pub fn new(format: Format, columns: &[impl AsRef<str>], out: W) -> Result<Self> {
        let columns: Vec<_> = columns.iter().map(|name| name.as_ref().to_owned()).collect();
        let sink = match format {
            Format::Json => Sink::Json(BufWriter::with_capacity(256 << 10, out)),
            Format::Table => {
                let mut out = TabWriter::new(out);
                writeln!(
                    out,
                    "{}",
                    columns.iter().map(|name| shortened(&name.to_uppercase())).collect::<Vec<_>>().join("\t")
                )?;
                Sink::Table { out, waiting: 0 }
            }
            Format::Csv => {
                let mut out = csv::Writer::from_writer(out);
                out.write_record(columns.iter().map(|name| inert(name).into_owned())).map_err(io_error)?;
                Sink::Csv(Box::new(out))
            }
        };
        Ok(Self { columns, sink })
    }

    /// `json` is one object on one line.
    pub fn row(&mut self, json: &str) -> Result<()> {
        match &mut self.sink {
            Sink::Json(out) => writeln!(out, "{json}")?,
            Sink::Csv(out) => {
                let cells = cells(&self.columns, json)?
                    .into_iter()
                    .map(|cell| if cell.is_string { inert(&cell.text).into_owned() } else { cell.text });
                out.write_record(cells).map_err(io_error)?;
            }
            Sink::Table { out, waiting } => {
                let cells: Vec<_> =
                    cells(&self.columns, json)?.into_iter().map(|cell| shortened(&cell.text)).collect();
                writeln!(out, "{}", cells.join("\t"))?;
                *waiting = (*waiting + 1) % TABLE_ROWS;
                if *waiting == 0 {
                    out.flush()?;
                }
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(match &mut self.sink {
            Sink::Table { out, .. } => out.flush(),
            Sink::Json(out) => out.flush(),
            Sink::Csv(out) => out.flush(),
        }?)
    }
}

struct Cell {
    text: String,
    is_string: bool,
}

fn cells(columns: &[String], json: &str) -> Result<Vec<Cell>> {
    let row: HashMap<Cow<str>, &RawValue> = serde_json::from_str(json)?;
    let cell = |column: &String| {
        let json = row
            .get(column.as_str())
            .map(|value| value.get())
            .filter(|json| *json != "null")
            .unwrap_or_default();
        match serde_json::from_str(json) {
            Ok(text) => Cell { text, is_string: true },
            Err(_) => Cell { text: json.to_owned(), is_string: false },
        }
    };
    Ok(columns.iter().map(cell).collect())
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(TABLE_CELL_CHARS) {
        Some((end, _)) => printable(&text[..end], &[]) + "…",
        None => printable(text, &[]),
    }
}

/// Keeps a terminal from obeying control characters, other than those in `kept`.
pub fn printable(text: &str, kept: &[char]) -> String {
    let mut printable = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && !kept.contains(&c) {
            printable.extend(c.escape_default())
        } else {
            printable.push(c)
        }
    }
    printable
}

/// The plain error, so that a closed pipe is known for what it is.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// A bar on standard error, if that is a terminal. It goes away when it is dropped.
pub fn progress(doing: &'static str, total: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg:10} {wide_bar} {percent:>3}%  {eta} left").expect("it is valid");
    ProgressBar::new(total).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}

/// The same, for work of unknown length.
pub fn spinner(doing: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(doing).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(std::time::Duration::from_millis(100));
    spinner
}
