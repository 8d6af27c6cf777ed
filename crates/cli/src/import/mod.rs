//! `annals import`: checks every row of a file, and only then sends them, in order.
//!
//! An event's id is made from its row, so the server knows a row that it has been sent before:
//! see [`mapping`] for what goes into it, [`repeats`] for equal rows, and [`scope`] for other files.

mod mapping;
mod rejects;
mod repeats;
mod scope;
mod send;
mod template;

use std::collections::HashSet;
use std::path::PathBuf;

use annals_http::JSON_LINES;
use annals_store::Revision;
use annals_tables::{DateOrder, Decimal, Format, Options, Table};
use anyhow::{Context, Result};
use jiff::tz::{Offset, TimeZone};
use serde::Deserialize;

use crate::client::{self, Client, Refusal};
use crate::output;
use mapping::{Mapping, Templates};
use rejects::Rejects;
use repeats::Repeats;
use scope::{Overlap, Scope};

#[derive(clap::Args)]
#[command(
    after_help = "A template is text with column names in braces. A file from `annals export` needs none.\n\n\
    Example:\n  annals import log.csv --stream 'case-{Case ID}' --type '{Activity}' --time '{Timestamp}'"
)]
pub struct Args {
    /// The file to read
    file: PathBuf,
    #[command(flatten)]
    templates: Templates,
    /// Write bad rows to this file (.csv, or else JSON Lines) and import the rest
    #[arg(long, value_name = "FILE")]
    errors: Option<PathBuf>,
    /// What to do with a row that equals one imported from another file, or another version of this one
    #[arg(long)]
    overlap: Option<Overlap>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reading the file")]
struct Reading {
    /// The zone of times that name none, such as Europe/Oslo or +01:00 [default: UTC]
    #[arg(long, value_parser = parse_zone, allow_hyphen_values = true)]
    zone: Option<TimeZone>,
    /// How to read a date such as 01/02/2024: dmy, mdy or ymd
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// The mark before a number's fraction: point or comma
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
    /// The character between fields, or `tab`
    #[arg(long, value_name = "CHAR", value_parser = parse_separator)]
    separator: Option<u8>,
    /// The text's encoding, such as windows-1252 [default: UTF-8, or as a byte-order mark says]
    #[arg(long)]
    encoding: Option<String>,
    /// The worksheet to read
    #[arg(long)]
    sheet: Option<String>,
    /// The line that holds the column names
    #[arg(long, value_name = "N")]
    header_line: Option<u64>,
    /// Take the missing last fields of a short row as empty
    #[arg(long)]
    allow_short_rows: bool,
    /// csv, tsv, json, jsonl or xlsx [default: by the file's extension]
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<Format>,
}

pub fn run(args: Args) -> Result<()> {
    let in_file = || args.file.display().to_string();
    let client = args.client.connect()?;
    let tombstoned = tombstoned_streams(&client)?;

    let table = open(&args).with_context(in_file)?;
    let mut mapping = Mapping::new(&table, &args.templates, &tombstoned).with_context(in_file)?;
    let mut rejects = Rejects::new(&args.file, args.errors.as_deref())?;
    let mut scope =
        Scope::begin(&client, &args.file, &args.templates, mapping.rows_have_times(), args.overlap)?;
    let mut repeats = Repeats::new(table.len()).context("cannot make a temporary file")?;

    let progress = output::progress("Checking", table.len());
    table.each_row(|row| {
        progress.inc(1);
        match row.and_then(|row| mapping.checked(row)) {
            Ok(event) => {
                scope.see(&event);
                repeats.see(event.content).context("cannot write a temporary file")
            }
            Err(bad) => rejects.add(bad),
        }
    })?;
    drop(progress);
    rejects.settle()?;

    let sent = send::all(&client, &table, mapping, scope.settle(&client)?, repeats.count()?, &mut rejects)?;
    if sent.hidden > 0 {
        eprintln!(
            "Of the known events, {} have been deleted or truncated since they were stored, and stay so",
            sent.hidden
        );
    }
    let summary = format!(
        r#"{{"appended":{},"known":{},"rejected":{}}}"#,
        sent.appended,
        sent.known,
        rejects.finish()?
    );
    args.output.print_one(&["appended", "known", "rejected"], &summary)
}

/// The streams that would refuse their rows.
fn tombstoned_streams(client: &Client) -> Result<HashSet<String>> {
    #[derive(Deserialize)]
    struct Event {
        stream: String,
        revision: u64,
    }

    let mut lines = match client.get("/v1/events?type=$streamDeleted&hidden=true", JSON_LINES) {
        // A user who may not ask learns of them when their rows are sent.
        Err(error) if error.downcast_ref().is_some_and(|refusal: &Refusal| refusal.status == 403) => {
            return Ok(HashSet::new());
        }
        lines => lines?,
    };
    let mut streams = HashSet::new();
    while let Some(line) = lines.next()? {
        let Event { stream, revision } = serde_json::from_str(line)?;
        streams.extend((revision == Revision::DELETED.0).then_some(stream));
    }
    Ok(streams)
}

fn open(args: &Args) -> Result<Table> {
    let reading = &args.reading;
    let options = Options {
        format: reading.input_format,
        separator: reading.separator,
        encoding: reading.encoding.clone(),
        decimal: reading.decimal,
        date_order: reading.date_order,
        zone: reading.zone.clone(),
        sheet: reading.sheet.clone(),
        header_line: reading.header_line,
        allow_short_rows: reading.allow_short_rows,
        wanted: args.templates.columns(),
        time_columns: args.templates.time_columns(),
    };
    let progress = output::progress("Reading", 0);
    Ok(Table::open(&args.file, &options, &mut |done, total| {
        progress.set_length(total);
        progress.set_position(done);
    })?)
}

fn parse_zone(text: &str) -> Result<TimeZone, &'static str> {
    let by_offset = || jiff::fmt::strtime::parse("%:::z", text).ok()?.offset().map(Offset::to_time_zone);
    TimeZone::get(text)
        .ok()
        .or_else(by_offset)
        .ok_or("give a name such as Europe/Oslo, or an offset such as +01:00")
}

fn parse_separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        [separator] => Ok(*separator),
        _ => Err("give one ASCII character, or `tab`"),
    }
}
