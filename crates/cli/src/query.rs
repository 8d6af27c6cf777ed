//! `annals query`: asks a read model.

use std::time::Duration;

use annals_workflows::parse_duration;
use anyhow::Result;
use clap::ArgGroup;
use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::client::{self, escaped};
use crate::output;

#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("ask").required(true).args(["statement", "view", "search"])),
    after_help = "Examples:\n  annals query users --view named --param name=Ola\n  annals query users --search ol\n  \
                  annals query users 'select count(*) as n from users'"
)]
pub struct Args {
    /// The model
    model: String,
    /// A read-only query, in SQL or for a graph in Cypher
    #[arg(value_name = "QUERY")]
    statement: Option<String>,
    /// Run this one of its views
    #[arg(long, value_name = "NAME")]
    view: Option<String>,
    /// Find the rows that have all of these words
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "params")]
    search: Option<String>,
    /// Search for whole words, and not for any part of one
    #[arg(long, requires = "search")]
    words: bool,
    /// A parameter as NAME=TEXT, or as NAME:=JSON for any other type; may be repeated
    #[arg(long = "param", short, value_name = "NAME=VALUE", value_parser = parse_param)]
    params: Vec<(String, Value)>,
    /// A position that the answer must include, or any [default: all that has been appended]
    #[arg(long, value_name = "POSITION")]
    fresh: Option<String>,
    /// How long to wait for that [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// The most rows [default: 10000, or 100 for a search]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// How long the query may run [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    rows: Vec<&'a RawValue>,
    columns: Vec<String>,
    truncated: bool,
    position: u64,
    complete_as_of: String,
}

pub fn run(args: Args) -> Result<()> {
    let milliseconds = |time: Option<Duration>| time.map(|time| format!("{}ms", time.as_millis()));
    let controls = [
        ("_fresh", args.fresh.clone()),
        ("_wait", milliseconds(args.wait)),
        ("_limit", args.limit.map(|limit| limit.to_string())),
        ("_timeout", milliseconds(args.timeout)),
        ("match", args.words.then(|| "word".to_owned())),
        ("q", args.search),
    ];
    let query = client::query(controls);
    let params = Map::from_iter(args.params);
    let (method, route, body) = match (args.statement, args.view) {
        (Some(statement), _) => {
            (Method::POST, "query".to_owned(), Some(json!({"query": statement, "params": params})))
        }
        (_, Some(view)) => (Method::POST, format!("views/{}", escaped(&view)), Some(params.into())),
        _ => (Method::GET, "search".to_owned(), None),
    };
    let text = args.client.connect()?.send(
        method,
        &format!("/v1/models/{}/{route}?{query}", escaped(&args.model)),
        body,
    )?;
    let answer: Answer = serde_json::from_str(&text)?;

    output::print_rows(args.output.format(), &answer.columns, &answer.rows)?;
    if answer.truncated {
        eprintln!("These are only the first {} rows; narrow the query, or raise --limit.", answer.rows.len());
    }
    if args.fresh.is_some() {
        eprintln!(
            "This includes all changes up to {} (position {}).",
            answer.complete_as_of, answer.position
        );
    }
    Ok(())
}

pub fn parse_param(text: &str) -> Result<(String, Value), String> {
    let (name, value) = text.split_once('=').ok_or("give NAME=TEXT or NAME:=JSON")?;
    Ok(match name.strip_suffix(':') {
        Some(name) => (
            name.to_owned(),
            serde_json::from_str(value).map_err(|error| format!("it is not JSON: {error}"))?,
        ),
        None => (name.to_owned(), value.into()),
    })
}
