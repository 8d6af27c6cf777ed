//! `annals sql`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use annals_workflows::parse_duration;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::client::{self, Lines};
use crate::file::{self, Kind};
use crate::output::{self, Format, Printer};
use crate::query::parse_param;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  annals sql 'select type, count(*) from events group by type'\n  \
    annals sql \"select sum((data->>'total')::numeric) from events where type = 'OrderPlaced'\"\n  \
    annals sql 'select * from events where stream = $name' --param name=order-1\n  \
    annals sql --to report.parquet < report.sql\n  annals sql 'describe events'")]
pub struct Args {
    /// A query on the table `events` [default: standard input]
    #[arg(allow_hyphen_values = true)]
    query: Option<String>,
    /// The value of $NAME as NAME=TEXT, or as NAME:=JSON for any other type; may be repeated
    #[arg(long = "param", short, value_name = "NAME=VALUE", value_parser = parse_param)]
    params: Vec<(String, Value)>,
    /// Give up sooner than the server would
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Write the rows to this .jsonl, .csv or .parquet file
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

pub fn run(args: Args) -> Result<()> {
    let query = args.query.filter(|query| query != "-").map_or_else(read_query, Ok)?;
    let timeout = args.timeout.map(|time| format!("{}ms", time.as_millis()));
    let body =
        client::given(json!({"query": query, "params": Map::from_iter(args.params), "timeout": timeout}));
    let client = args.client.connect()?;
    let ask = |accept| {
        let _waiting = output::spinner("Asking");
        client.ask("/v1/sql", accept, &body)
    };
    let Some(to) = args.to.filter(|to| to != Path::new("-")) else {
        return copy(ask("application/json")?, args.output.format(), io::stdout().lock()).map(drop);
    };
    let rows = match Kind::of(&to)? {
        Kind::Text(format) => file::write(&to, |file| copy(ask("application/json")?, format, file)),
        Kind::Parquet => file::write(&to, |file| crate::parquet::copy(ask(annals_http::ARROW)?, file)),
    }?;
    args.output.print_one(&["rows", "file"], &json!({"rows": rows, "file": to.to_string_lossy()}).to_string())
}

fn read_query() -> Result<String> {
    ensure!(!io::stdin().is_terminal(), "give a query, such as: annals sql 'select count(*) from events'");
    let mut bytes = Vec::new();
    io::copy(&mut io::stdin(), &mut bytes)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "the query is not UTF-8; save it as that");
    Ok(text.into_owned())
}

/// Returns how many rows there were.
fn copy(mut lines: Lines<'_>, format: Format, out: impl Write) -> Result<u64> {
    #[derive(Deserialize)]
    struct Start {
        columns: Vec<String>,
    }

    let start: Start =
        serde_json::from_str(&format!("{}]}}", lines.next()?.context("the answer is empty")?))?;
    let (mut printer, mut rows) = (Printer::new(format, &start.columns, out)?, 0);
    let printed = (|| {
        while let Some(line) = lines.next()? {
            if let Some(row) = line.strip_prefix([' ', ',']) {
                printer.row(row)?;
                rows += 1;
            }
        }
        Ok(rows)
    })();
    printer.flush().and(printed)
}
