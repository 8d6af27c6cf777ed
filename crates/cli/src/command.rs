//! `annals command`: sends a command to an aggregate.

use anyhow::Result;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::append::{given_data, json, parse_expected, tell_of_models_behind, waits};
use crate::client::{self, escaped};
use crate::output::{self, Format};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  annals command account 7 Deposit '{\"amount\": 40}'\n  annals command account 7 --reverse 0"
)]
pub struct Args {
    /// The kind of aggregate, such as account
    aggregate: String,
    /// Which of them
    id: String,
    /// The command, such as Deposit
    #[arg(required_unless_present = "reverse", value_name = "COMMAND")]
    name: Option<String>,
    /// Its data as JSON, or @FILE, or - for standard input [default: {}]
    #[arg(allow_negative_numbers = true)]
    data: Option<String>,
    /// Undo the event with this revision
    #[arg(long, value_name = "REVISION", conflicts_with = "name")]
    reverse: Option<u64>,
    /// An idempotency key. With the same one, a second run gets the first's answer
    #[arg(long, visible_alias = "idempotency-key")]
    key: Option<String>,
    /// What the stream must be: at this revision, or none, exists or any
    #[arg(long, default_value = "any", value_parser = parse_expected)]
    expected: String,
    /// The id of the business transaction that it is part of
    #[arg(long, value_name = "ID")]
    correlation: Option<String>,
    /// Return once this model has its events, or say that it has not after 5 s; may be repeated
    #[arg(long, value_name = "MODEL")]
    wait_for: Vec<String>,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

#[derive(Deserialize)]
struct Answer {
    events: Box<RawValue>,
}

pub fn run(args: Args) -> Result<()> {
    let data = given_data(args.data.as_deref())?;
    let action = match args.reverse {
        Some(revision) => format!("reverse/{revision}"),
        None => format!("commands/{}", escaped(args.name.as_deref().unwrap_or_default())),
    };
    let path = format!(
        "/v1/aggregates/{}/{}/{action}?{}",
        escaped(&args.aggregate),
        escaped(&args.id),
        waits(&args.wait_for)
    );
    let headers = [
        Some(("content-type", "application/json")),
        args.key.as_deref().map(|key| ("idempotency-key", key)),
        args.correlation.as_deref().map(|id| ("annals-correlation", id)),
        match &*args.expected {
            "any" => None,
            "none" => Some(("if-none-match", "*")),
            "exists" => Some(("if-match", "*")),
            revision => Some(("if-match", revision)),
        },
    ];
    let (headers, body) = (headers.into_iter().flatten().collect::<Vec<_>>(), json("data", &data)?.get());
    let answer = args.client.connect()?.post_with(&path, &headers, body.as_bytes())?;
    tell_of_models_behind(&answer)?;
    match args.output.format() {
        Format::Json => args.output.print_value(answer.trim_end()),
        _ => args.output.print_list(
            &["stream", "revision", "position", "type", "data"],
            serde_json::from_str::<Answer>(&answer)?.events.get(),
        ),
    }
}
