//! `annals state`: prints an aggregate's state.

use anyhow::Result;
use http::Method;
use jiff::Timestamp;

use crate::client::{self, escaped};
use crate::output;
use crate::read::parse_time;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  annals state account 7 --as-of 2027-01-02T10:00Z")]
pub struct Args {
    /// The kind of aggregate, such as account
    aggregate: String,
    /// Which of them
    id: String,
    /// As it was just after this event
    #[arg(long)]
    revision: Option<u64>,
    /// As it was at this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    as_of: Option<Timestamp>,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

pub fn run(Args { aggregate, id, revision, as_of, client, output }: Args) -> Result<()> {
    let query = client::query([
        ("revision", revision.map(|it| it.to_string())),
        ("as_of", as_of.map(|it| it.to_string())),
    ]);
    let path = format!("/v1/aggregates/{}/{}?{query}", escaped(&aggregate), escaped(&id));
    output.print_value(client.connect()?.send(Method::GET, &path, None)?.trim_end())
}
