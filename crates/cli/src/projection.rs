//! `annals projection`: runs a one-off query, and shows what a stored projection has found.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use http::Method;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::client::{self, Client, escaped};
use crate::output::{self, Printer, printable};
use crate::scripts;

const COLUMNS: &[&str] = &["partition", "result"];

#[derive(clap::Args)]
#[command(
    after_help = "`annals apply` stores a projection. `annals consumers` lists, pauses and resets them."
)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run a script over the log once and print its result, writing nothing
    Run {
        /// The script, or - for standard input
        file: PathBuf,
    },
    /// Print a projection's state, or that of one partition
    State {
        /// The projection
        name: String,
        /// A stream's name, or a key from partitionBy
        partition: Option<String>,
    },
    /// Print every partition's result, which is its state after transformBy and filterBy
    Results {
        /// The projection
        name: String,
    },
}

#[derive(Deserialize)]
struct Answer {
    partitioned: bool,
    emitted: u64,
    log: Vec<String>,
    results: Box<RawValue>,
}

#[derive(Deserialize)]
struct Partition {
    result: Box<RawValue>,
}

pub fn run(Args { action, client, output }: Args) -> Result<()> {
    let client = client.connect()?;
    match action {
        Action::Run { file } => query(&client, &file, &output),
        Action::State { name, partition } => {
            let path = format!(
                "/projection/{}/state?partition={}",
                escaped(&name),
                escaped(&partition.unwrap_or_default())
            );
            let state = client.send(Method::GET, &path, None)?;
            warn_if_stopped(&client, &name);
            ensure!(
                !state.is_empty(),
                "there is no such state; `annals projection results {name}` lists the partitions"
            );
            output.print_value(&state)
        }
        Action::Results { name } => {
            let mut lines = client
                .get(&format!("/v1/projections/{}/results", escaped(&name)), annals_http::JSON_LINES)?;
            let mut printer = Printer::new(output.format(), COLUMNS, io::stdout().lock())?;
            while let Some(line) = lines.next()? {
                printer.row(line)?;
            }
            printer.flush().inspect(|()| warn_if_stopped(&client, &name))
        }
    }
}

fn query(client: &Client, file: &Path, output: &output::Args) -> Result<()> {
    let body = json!({"script": scripts::read(file)?, "file": file.to_string_lossy()});
    let spinner = output::spinner("Running");
    let answer: Answer =
        serde_json::from_str(&client.send(Method::POST, "/v1/projections/run", Some(body))?)?;
    drop(spinner);
    answer.log.iter().for_each(|line| eprintln!("{}", printable(line, &['\n'])));
    if answer.emitted > 0 {
        eprintln!("Events that it would have emitted: {}. A one-off query writes nothing.", answer.emitted);
    }
    if answer.partitioned {
        return output.print_list(COLUMNS, answer.results.get());
    }
    let results: Vec<Partition> = serde_json::from_str(answer.results.get())?;
    output.print_value(results.first().map_or("null", |only| only.result.get()))
}

/// A state that is out of date must not pass for a current one. Not every reader may see the consumer.
fn warn_if_stopped(client: &Client, name: &str) {
    let status = client.send(Method::GET, &format!("/v1/consumers/projection/{}", escaped(name)), None);
    let Some(status) = status.ok().and_then(|json| serde_json::from_str::<serde_json::Value>(&json).ok())
    else {
        return;
    };
    if let Some(state @ ("paused" | "faulted")) = status["state"].as_str() {
        let error =
            status["error"].as_str().map(|error| format!(": {}", printable(error, &[]))).unwrap_or_default();
        eprintln!("This is as of position {}, where the projection is {state}{error}", status["position"]);
    }
}
