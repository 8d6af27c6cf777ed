//! `annals log-level`.

use annals_node::LogLevel;
use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use http::Method;
use serde_json::json;

use crate::{client, output};

#[derive(clap::Args)]
pub struct Args {
    /// The new level, which lasts until the server stops [default: only show it]
    #[arg(value_parser = parser(), ignore_case = true)]
    level: Option<LogLevel>,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

pub fn parser() -> impl TypedValueParser<Value = LogLevel> {
    PossibleValuesParser::new(["error", "warn", "info", "debug"])
        .try_map(|name| serde_json::from_value(json!(name.to_lowercase())))
}

pub fn run(args: Args) -> Result<()> {
    let method = if args.level.is_some() { Method::PUT } else { Method::GET };
    let answer = args.client.connect()?.send(
        method,
        "/v1/log-level",
        args.level.map(|level| json!({ "level": level })),
    )?;
    args.output.print_one(&["level"], &answer)
}
