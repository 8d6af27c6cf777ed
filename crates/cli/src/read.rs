//! `annals read`, and the options that pick events, which `annals export` shares.

use std::io::{self, Write};

use annals_http::JSON_LINES;
use anyhow::{Result, bail};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::client::{self, Client, Refusal};
use crate::output::{self, Format, Printer};

const TABLE_COLUMNS: &[&str] = &["position", "stream", "revision", "type", "time", "data"];
pub const ALL_COLUMNS: &[&str] = &[
    "stream",
    "revision",
    "position",
    "id",
    "type",
    "time",
    "recorded",
    "data",
    "data_base64",
    "metadata",
    "metadata_base64",
    "tags",
    "correlation",
    "causation",
];

#[derive(clap::Args)]
pub struct Args {
    /// The stream, which may be a built-in one such as '$ce-order' [default: the whole log]
    #[arg(value_name = "STREAM", conflicts_with_all = ["streams", "categories", "tags", "correlation", "system", "hidden"])]
    name: Option<String>,
    /// Keep printing events as they are appended
    #[arg(long, short, conflicts_with_all = ["backwards", "before", "as_of"])]
    follow: bool,
    /// Newest first
    #[arg(long)]
    backwards: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which events")]
pub struct Selection {
    /// Events of this stream; may be repeated
    #[arg(long = "stream", value_name = "STREAM")]
    streams: Vec<String>,
    #[command(flatten)]
    kinds: Kinds,
    /// Only events with this correlation id
    #[arg(long, value_name = "ID")]
    correlation: Option<String>,
    /// Only events after this position, or this revision if one stream is read; `end` with --follow
    #[arg(long, value_name = "N")]
    after: Option<String>,
    /// Only events before this position or revision
    #[arg(long, value_name = "N")]
    before: Option<u64>,
    /// At most this many events
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Only events that had been recorded by this time; a time with no zone is UTC
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    as_of: Option<Timestamp>,
    /// Include the streams whose names start with $
    #[arg(long)]
    system: bool,
    /// Include events that a deletion or stream metadata hides
    #[arg(long)]
    hidden: bool,
}

/// The part of a selection that `annals process` has too.
#[derive(clap::Args)]
#[group(skip)]
pub struct Kinds {
    /// Events of the streams named CATEGORY-...; may be repeated
    #[arg(long = "category", value_name = "CATEGORY")]
    categories: Vec<String>,
    /// Only events of this type; may be repeated
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// Only events with this tag; if repeated, with all of them
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Only events that happened at or after this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only events that happened before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
}

pub fn parse_time(text: &str) -> Result<Timestamp, annals_tables::TimeError> {
    annals_tables::parse_time(text, &TimeZone::UTC)
}

type Parameter = (&'static str, Option<String>);

fn each<T: ToString>(key: &'static str, values: impl IntoIterator<Item = T>) -> Vec<Parameter> {
    values.into_iter().map(|value| (key, Some(value.to_string()))).collect()
}

impl Kinds {
    pub fn parameters(&self) -> Vec<Parameter> {
        let Self { categories, types, tags, since, until } = self;
        [
            each("category", categories),
            each("type", types),
            each("tag", tags),
            each("since", since),
            each("until", until),
        ]
        .concat()
    }
}

impl Selection {
    pub fn query(&self) -> String {
        let parameters = [
            each("stream", &self.streams),
            self.kinds.parameters(),
            each("correlation", &self.correlation),
            each("after", &self.after),
            each("before", self.before),
            each("limit", self.limit),
            each("as_of", self.as_of),
            each("system", self.system.then_some(true)),
            each("hidden", self.hidden.then_some(true)),
        ];
        client::query(parameters.concat())
    }
}

pub fn run(args: Args) -> Result<()> {
    let route = args.name.as_deref().map_or("/v1/events".to_owned(), client::stream_path);
    let direction = if args.backwards { "&direction=backwards" } else { "" };
    let path = format!("{route}?{}{direction}", args.selection.query());
    let client = args.client.connect()?;
    let format = args.output.format();
    let columns = if format == Format::Table { TABLE_COLUMNS } else { ALL_COLUMNS };
    let printer = || Printer::new(format, columns, io::stdout().lock());
    if args.follow {
        return follow(&client, &path, args.selection.limit, printer);
    }

    let mut lines = client.get(&path, JSON_LINES)?;
    let mut printer = printer()?;
    let printed = (|| {
        while let Some(line) = lines.next()? {
            printer.row(line)?;
        }
        Ok(())
    })();
    printer.flush().and(printed)
}

fn follow<W: Write>(
    client: &Client,
    path: &str,
    limit: Option<u64>,
    printer: impl FnOnce() -> Result<Printer<W>>,
) -> Result<()> {
    let mut lines = client.get(path, "text/event-stream")?;
    let mut printer = printer()?;
    let (mut failed, mut printed) = (false, 0);
    while let Some(line) = lines.next()? {
        match line.strip_prefix("data: ") {
            Some(problem) if failed => {
                return printer.flush().and(Err(serde_json::from_str::<Refusal>(problem)?.into()));
            }
            Some(event) => {
                printer.row(event)?;
                printed += 1;
            }
            None => failed |= line == "event: error",
        }
        if lines.is_drained() {
            printer.flush()?;
        }
    }
    if limit != Some(printed) {
        bail!("the server ended the subscription");
    }
    printer.flush()
}
