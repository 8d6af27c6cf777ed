//! `annals saga`: shows and controls a saga's instances.

use anyhow::Result;
use http::Method;
use serde::Deserialize;
use serde_json::Value;

use crate::client::{self, Client, escaped};
use crate::output::{self, Format};
use crate::prompt;

const STATUSES: [&str; 7] =
    ["waiting", "running", "completed", "compensating", "compensated", "paused", "failed"];
const PAGE: u64 = 10_000;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  annals saga list checkout --status failed\n  annals saga show checkout order-7\n  annals saga resume checkout --all"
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
    /// List its instances by key, or with no saga, list the sagas
    List {
        /// The saga
        saga: Option<String>,
        /// Only those that stand so
        #[arg(long, value_parser = STATUSES, ignore_case = true, requires = "saga")]
        status: Option<String>,
        /// Only those whose keys sort after this
        #[arg(long, value_name = "KEY", requires = "saga")]
        after: Option<String>,
        /// At most this many
        #[arg(long, default_value_t = 1000, value_name = "N")]
        limit: u64,
    },
    /// Show an instance's state, steps, timers and waiting events
    Show(Which),
    /// Stop an instance until it is resumed. It keeps the events that come meanwhile
    Pause(Which),
    /// Let a paused instance go on
    Resume(Several),
    /// Try again what has failed in an instance
    Retry(Several),
    /// Give an instance up, and undo its steps
    Compensate {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        consent: prompt::Consent,
    },
}

#[derive(clap::Args)]
struct Which {
    /// The saga
    saga: String,
    /// The instance's key
    key: String,
}

#[derive(clap::Args)]
struct Several {
    /// The saga
    saga: String,
    /// The instance's key
    #[arg(required_unless_present = "all")]
    key: Option<String>,
    /// Each that is paused, or for retry, each that has failed
    #[arg(long, conflicts_with = "key")]
    all: bool,
}

#[derive(Deserialize)]
struct Listed {
    key: String,
}

pub fn run(Args { action, client, output }: Args) -> Result<()> {
    let client = client.connect()?;
    let (action, saga, keys) = match action {
        Action::List { saga: None, .. } => {
            let mut all: Vec<Value> =
                serde_json::from_str(&client.send(Method::GET, "/v1/consumers", None)?)?;
            all.retain(|consumer| consumer["kind"] == "saga");
            return output.print_list(crate::consumers::COLUMNS, &Value::from(all).to_string());
        }
        Action::List { saga: Some(saga), status, after, limit } => {
            let listed = list(&client, &saga, status, after, limit)?;
            output.print_list(&["key", "status", "updated", "due", "error"], &listed)?;
            if serde_json::from_str::<Vec<Listed>>(&listed)?.len() as u64 == limit {
                eprintln!("There may be more; go on with --after, or raise --limit.");
            }
            return Ok(());
        }
        Action::Show(Which { saga, key }) => {
            return show(&output, &client.send(Method::GET, &path(&saga, &key), None)?);
        }
        Action::Pause(Which { saga, key }) => ("pause", saga, vec![key]),
        Action::Compensate { which: Which { saga, key }, consent } => {
            consent.ask(&format!("steps of {key} will be undone"))?;
            ("compensate", saga, vec![key])
        }
        Action::Resume(several) => ("resume", several.saga.clone(), several.keys(&client, "paused")?),
        Action::Retry(several) => ("retry", several.saga.clone(), several.keys(&client, "failed")?),
    };
    let answers =
        keys.iter().map(|key| client.send(Method::POST, &format!("{}/{action}", path(&saga, key)), None));
    output.print_list(
        &["key", "status", "error"],
        &format!("[{}]", answers.collect::<Result<Vec<_>>>()?.join(",")),
    )
}

impl Several {
    fn keys(self, client: &Client, status: &str) -> Result<Vec<String>> {
        if let Some(key) = self.key {
            return Ok(vec![key]);
        }
        let mut keys = Vec::new();
        loop {
            let page = list(client, &self.saga, Some(status.to_owned()), keys.last().cloned(), PAGE)?;
            let page: Vec<Listed> = serde_json::from_str(&page)?;
            if page.is_empty() {
                return Ok(keys);
            }
            keys.extend(page.into_iter().map(|listed| listed.key));
        }
    }
}

fn path(saga: &str, key: &str) -> String {
    format!("/v1/sagas/{}/{}", escaped(saga), escaped(key))
}

fn list(
    client: &Client,
    saga: &str,
    status: Option<String>,
    after: Option<String>,
    limit: u64,
) -> Result<String> {
    let query = client::query([("status", status), ("after", after), ("limit", Some(limit.to_string()))]);
    client.send(Method::GET, &format!("/v1/sagas/{}?{query}", escaped(saga)), None)
}

/// On a terminal, its steps are a table below the rest.
fn show(output: &output::Args, instance: &str) -> Result<()> {
    if output.format() != Format::Table {
        return output.print_value(instance.trim_end());
    }
    let mut rest: serde_json::Map<String, Value> = serde_json::from_str(instance)?;
    let steps = rest.remove("steps").unwrap_or_default();
    rest.retain(|key, value| key == "state" || !["null", "[]", "{}"].contains(&&*value.to_string()));
    output.print_value(&Value::from(rest).to_string())?;
    output.print_list(&["name", "status", "command", "key", "undoes", "error"], &steps.to_string())
}
