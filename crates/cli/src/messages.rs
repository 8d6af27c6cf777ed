//! `annals messages`: shows what sinks have sent, and with what result.

use anyhow::Result;
use http::Method;

use crate::{client, output};

const COLUMNS: &[&str] =
    &["sink", "status", "position", "stream", "type", "time", "attempts", "error", "warning"];

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  annals messages --correlation checkout-12\n  annals messages --sink billing --status parked"
)]
pub struct Args {
    /// Only this sink's
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// Only this event's
    #[arg(long, value_name = "ID|POSITION")]
    event: Option<String>,
    /// Only those of events with this correlation id
    #[arg(long, value_name = "ID")]
    correlation: Option<String>,
    /// Only those that stand so
    #[arg(long, value_parser = ["pending", "delivered", "skipped", "parked"], ignore_case = true)]
    status: Option<String>,
    /// Only those of events before this position
    #[arg(long, value_name = "POSITION")]
    before: Option<u64>,
    /// Of at most this many events, newest first
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: u64,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

pub fn run(args: Args) -> Result<()> {
    let query = client::query([
        ("sink", args.sink),
        ("event", args.event),
        ("correlation", args.correlation),
        ("status", args.status),
        ("before", args.before.map(|before| before.to_string())),
        ("limit", Some(args.limit.to_string())),
    ]);
    args.output.print_list(
        COLUMNS,
        &args.client.connect()?.send(Method::GET, &format!("/v1/messages?{query}"), None)?,
    )
}
