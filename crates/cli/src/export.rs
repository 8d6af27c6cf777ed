//! `annals export`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use annals_http::JSON_LINES;
use anyhow::{Context, Result, bail};
use serde::Deserialize;
use tempfile::NamedTempFile;

use crate::client::{self, Lines};
use crate::output::{self, Format, Printer};
use crate::read::{ALL_COLUMNS, Selection};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write: JSON Lines, or CSV for spreadsheets if it ends in .csv [default: standard output]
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
    let client = args.client.connect()?;
    let mut lines =
        client.get(&format!("/v1/events?target_ids=true&{}", args.selection.query()), JSON_LINES)?;
    let Some(path) = args.to.filter(|path| path != Path::new("-")) else {
        let format =
            Some(args.output.format()).filter(|format| *format == Format::Csv).unwrap_or(Format::Json);
        return copy(&mut lines, format, io::stdout().lock()).map(drop);
    };
    if let Some(extension @ ("xlsx" | "xls" | "tsv" | "parquet" | "gz" | "zip")) =
        path.extension().and_then(|e| e.to_str())
    {
        bail!("an export cannot be a .{extension} file; use .jsonl or .csv");
    }

    // The file appears whole or not at all, so a broken export cannot pass for a short one or spoil an old one.
    let cannot_write = || format!("cannot write {}", path.display());
    let folder = path.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
    if path.exists() && !path.is_file() {
        bail!("{} is not a plain file; leave out --to to write to standard output", path.display());
    }
    let mut file = NamedTempFile::new_in(folder).with_context(cannot_write)?;
    let events = copy(&mut lines, Format::of_file(&path), &mut file)?;
    file.as_file().sync_all().and_then(|()| Ok(file.persist(&path)?)).with_context(cannot_write)?;

    let summary = serde_json::json!({ "events": events, "file": path.to_string_lossy() });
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
