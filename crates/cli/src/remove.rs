//! `annals remove`: removes a definition.

use std::path::Path;

use anyhow::{Context, Result};
use http::Method;

use crate::client::{self, escaped};
use crate::output::printable;
use crate::prompt;

#[derive(clap::Args)]
#[command(
    override_usage = "annals remove [OPTIONS] <KIND> <NAME>\n       annals remove [OPTIONS] <FILE>",
    after_help = "Examples:\n  annals remove projection totals\n  annals remove app/totals.projection.js --output"
)]
pub struct Args {
    /// Its kind, such as model, or the name of its file, which is not touched
    #[arg(value_name = "KIND|FILE")]
    first: String,
    /// Its name
    name: Option<String>,
    /// Also delete a projection's streams, or a model's tables in another server
    #[arg(long)]
    output: bool,
    #[command(flatten)]
    consent: prompt::Consent,
    #[command(flatten)]
    client: client::Args,
}

pub fn run(Args { first, name, output, consent, client }: Args) -> Result<()> {
    let of_file = || {
        let (name, kind) = Path::new(&first).file_stem()?.to_str()?.rsplit_once('.')?;
        Some((kind.to_lowercase(), name.to_owned()))
    };
    let (kind, name) = name.map(|name| (first.clone(), name)).or_else(of_file).with_context(|| {
        format!("give a kind and a name, as in `annals remove projection {first}`, or a definition's file")
    })?;
    let (client, path) = (client.connect()?, format!("{}/{}", escaped(&kind), escaped(&name)));
    // Without these, nothing is lost that applying it again would not bring back.
    if kind == "sink" || kind == "source" {
        let status: serde_json::Value =
            serde_json::from_str(&client.send(Method::GET, &format!("/v1/consumers/{path}"), None)?)?;
        if status["lag"] != 0 || status["parked"] != 0 {
            consent.ask(&format!(
                "{kind} {name} has a lag of {} and {} parked, which will be given up",
                status["lag"], status["parked"]
            ))?;
        }
    } else if output {
        client.send(Method::GET, &format!("/v1/consumers/{path}"), None)?;
        consent.ask(&format!("data that {kind} {name} has written will be deleted"))?;
    }
    client.send(Method::DELETE, &format!("/v1/definitions/{path}?output={output}"), None)?;
    let rest = match &*kind {
        "sink" | "source" => "",
        _ if output => ", with all that it wrote",
        "projection" => ", and any streams that it wrote are now ordinary ones",
        "model" => "; any tables of its in another server are kept",
        _ => "",
    };
    eprintln!("Removed {kind} {}{rest}.", printable(&name, &[]));
    Ok(())
}
