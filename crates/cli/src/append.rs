//! `annals append`.

use std::{fs, io};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::read::parse_time;
use crate::{client, output};

#[derive(clap::Args)]
pub struct Args {
    /// The stream, such as order-1
    stream: String,
    /// The event's type, such as OrderPlaced
    #[arg(value_name = "TYPE")]
    event_type: String,
    /// Its data as JSON, or @FILE, or - for standard input [default: {}]
    #[arg(allow_negative_numbers = true)]
    data: Option<String>,
    /// What the stream must be: at this revision, or none, exists or any
    #[arg(long, default_value = "any", value_parser = parse_expected)]
    expected: String,
    /// A UUID. With the same one, a second run stores nothing more
    #[arg(long)]
    id: Option<uuid::Uuid>,
    /// Its metadata as JSON
    #[arg(long, value_name = "JSON")]
    metadata: Option<String>,
    /// When it happened [default: now]
    #[arg(long, value_parser = parse_time)]
    time: Option<Timestamp>,
    /// A tag; may be repeated
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// The id of the business transaction that it is part of
    #[arg(long, value_name = "ID")]
    correlation: Option<String>,
    /// The id of what caused it
    #[arg(long, value_name = "ID")]
    causation: Option<String>,
    /// Return once this model has the event, or say that it has not after 5 s; may be repeated
    #[arg(long, value_name = "MODEL")]
    wait_for: Vec<String>,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

#[derive(Serialize)]
struct Request<'a> {
    expected: &'a str,
    events: [Event<'a>; 1],
}

#[derive(Serialize)]
struct Event<'a> {
    r#type: &'a str,
    id: Option<uuid::Uuid>,
    data: &'a RawValue,
    metadata: Option<&'a RawValue>,
    time: Option<String>,
    tags: &'a [String],
    correlation: Option<&'a str>,
    causation: Option<&'a str>,
}

pub fn run(args: Args) -> Result<()> {
    let data = given_data(args.data.as_deref())?;
    let event = Event {
        r#type: &args.event_type,
        id: args.id,
        data: json("data", &data)?,
        metadata: args.metadata.as_deref().map(|metadata| json("metadata", metadata)).transpose()?,
        time: args.time.map(|time| time.to_string()),
        tags: &args.tags,
        correlation: args.correlation.as_deref(),
        causation: args.causation.as_deref(),
    };
    let request = serde_json::to_vec(&Request { expected: &args.expected, events: [event] })?;
    let query = waits(&args.wait_for);
    let path = format!("{}?{query}", client::stream_path(&args.stream));
    let answer = args.client.connect()?.post(&path, "application/json", &request)?;
    tell_of_models_behind(&answer)?;
    args.output.print_one(&["revision", "position"], &answer)
}

/// The text itself, or that of @FILE, or for - standard input.
pub fn given_data(given: Option<&str>) -> Result<String> {
    match given.unwrap_or("{}") {
        "-" => io::read_to_string(io::stdin()).context("cannot read standard input"),
        text => match text.strip_prefix('@') {
            Some(path) => fs::read_to_string(path).with_context(|| format!("cannot read {path}")),
            None => Ok(text.to_owned()),
        },
    }
}

/// The query string that waits for models.
pub fn waits(models: &[String]) -> String {
    client::query(models.iter().map(|model| ("wait_for", Some(model.clone()))))
}

pub fn tell_of_models_behind(answer: &str) -> Result<()> {
    for model in serde_json::from_str::<serde_json::Value>(answer)?["behind"].as_array().into_iter().flatten()
    {
        let why =
            output::printable(model["error"].as_str().or(model["state"].as_str()).unwrap_or_default(), &[]);
        eprintln!("The event is stored, but model {} does not have it yet: {why}", model["name"]);
    }
    Ok(())
}

pub fn json<'a>(what: &str, text: &'a str) -> Result<&'a RawValue> {
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!(r#"the {what} is not JSON such as '{{"total": 40}}'"#))
}

pub fn parse_expected(text: &str) -> Result<String, &'static str> {
    let valid = ["none", "exists", "any"].contains(&text) || text.parse::<u64>().is_ok();
    valid.then(|| text.to_owned()).ok_or("give a revision, or none, exists or any")
}
