//! `annals export`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use annals_http::JSON_LINES;
use anyhow::Result;
use serde::Deserialize;

use crate::client::{self, Lines};
use crate::file::{self, Kind};
use crate::output::{self, Format, Printer};
use crate::read::{ALL_COLUMNS, Selection};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write: JSON Lines, which `annals import` reads back, or else .csv or .parquet [default: standard output]
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

pub fn run(args: Args) -> Result<()> {
    let (client, path) = (args.client.connect()?, format!("/v1/events?{}", args.selection.query()));
    let lines = || client.get(&format!("{path}&target_ids=true"), JSON_LINES);
    let Some(to) = args.to.filter(|to| to != Path::new("-")) else {
        let format =
            Some(args.output.format()).filter(|format| *format == Format::Csv).unwrap_or(Format::Json);
        return copy(&mut lines()?, format, io::stdout().lock()).map(drop);
    };
    let events = match Kind::of(&to)? {
        Kind::Text(format) => file::write(&to, |file| copy(&mut lines()?, format, file)),
        #[cfg(feature = "sql")]
        Kind::Parquet => {
            file::write(&to, |file| crate::parquet::copy(client.get(&path, annals_http::ARROW)?, file))
        }
    }?;
    let summary = serde_json::json!({ "events": events, "file": to.to_string_lossy() });
    args.output.print_one(&["events", "file"], &summary.to_string())
}

/// Returns how many events there were.
fn copy(lines: &mut Lines<'_>, format: Format, out: impl Write) -> Result<u64> {
    #[derive(Deserialize)]
    struct Placed {
        position: u64,
    }

    let progress = output::progress("Exporting", lines.head.unwrap_or_default());
    let mut printer = Printer::new(format, ALL_COLUMNS, out)?;
    let mut events = 0_u64;
    while let Some(line) = lines.next()? {
        if events.is_multiple_of(1024) {
            progress.set_position(serde_json::from_str::<Placed>(line)?.position);
        }
        printer.row(line)?;
        events += 1;
    }
    printer.flush().map(|()| events)
}
