//! `annals apply`: stores definitions in the log, all or nothing.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};
use http::Method;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::client::{self, Client, Refusal, escaped};
use crate::output::{self, printable};
use crate::scripts;

#[derive(clap::Args)]
#[command(
    after_help = "A definition's file is named NAME.KIND.js, where KIND is aggregate, saga, model, projection, upcast, sink or source.\n\nExample:\n  annals apply app/ --wait"
)]
pub struct Args {
    /// Files, or folders to look for them in
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Check the files and show what would change, but change nothing
    #[arg(long, conflicts_with = "wait")]
    plan: bool,
    /// Return once each has caught up with the log, and fail if one faults
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

#[derive(Deserialize)]
struct Applied {
    changes: Box<RawValue>,
    position: u64,
}

#[derive(Deserialize)]
struct Named {
    kind: String,
    name: String,
}

#[derive(Deserialize)]
struct Status {
    state: String,
    position: u64,
    error: Option<String>,
    complete_as_of: Option<jiff::Timestamp>,
}

pub fn run(Args { paths, plan, wait, client, output }: Args) -> Result<()> {
    let body = json!({"files": scripts::find(&paths)?.read_definitions()?, "plan": plan});

    let client = client.connect()?;
    let applied: Applied = serde_json::from_str(&client.post(
        "/v1/definitions",
        "application/json",
        body.to_string().as_bytes(),
    )?)?;
    output.print_list(&["kind", "name", "change", "note"], applied.changes.get())?;
    if plan {
        eprintln!("This is a plan, and nothing was changed.");
    }
    let changes: Vec<Named> = serde_json::from_str(applied.changes.get())?;
    for Named { kind, name } in
        changes.iter().filter(|named| wait && !["upcast", "aggregate"].contains(&&*named.kind))
    {
        // A model's next version is listed until it has taken over.
        if kind == "model"
            && let Err(error) = wait_for(&client, kind, &format!("{name}@next"), applied.position, false)
            && error.downcast_ref::<Refusal>().is_none_or(|refusal| refusal.status != 404)
        {
            return Err(error);
        }
        wait_for(&client, kind, name, applied.position, true)?;
    }
    Ok(())
}

fn wait_for(client: &Client, kind: &str, name: &str, position: u64, ends_there: bool) -> Result<()> {
    let (path, progress) =
        (format!("/v1/consumers/{kind}/{}", escaped(name)), output::progress("Catching up", position));
    // A source has caught up once it has found that it has everything, at any time after this first look.
    let (mut told, mut first_seen) = (None, None);
    loop {
        let status: Status = serde_json::from_str(&client.send(Method::GET, &path, None)?)?;
        let is_behind =
            kind == "source" && status.complete_as_of == *first_seen.get_or_insert(status.complete_as_of);
        match &*status.state {
            "faulted" => {
                bail!("{kind} {name} is stored, but has stopped: {}", status.error.unwrap_or_default())
            }
            _ if ends_there && status.position >= position && !is_behind => return Ok(()),
            "paused" => {
                bail!("{kind} {name} is stored, but is paused; resume it with `annals consumers resume`")
            }
            _ => {
                progress.set_position(status.position);
                // It is retrying, as when a database is down.
                if let Some(error) =
                    status.error.filter(|error| told.replace(error.clone()).as_ref() != Some(error))
                {
                    progress.suspend(|| eprintln!("{kind} {name} is waiting: {}", printable(&error, &[])));
                }
            }
        }
        sleep(Duration::from_millis(20));
    }
}
