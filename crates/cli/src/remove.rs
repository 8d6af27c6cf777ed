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
    /// Its kind, such as projection, or the name of its file, which is not touched
    #[arg(value_name = "KIND|FILE")]
    first: String,
    /// Its name
    name: Option<String>,
    /// Also delete the streams that it has written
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
    client.send(Method::GET, &format!("/v1/consumers/{path}"), None)?;
    // Without this, nothing is lost that applying it again would not bring back.
    if output {
        consent.ask(&format!("streams that {kind} {name} has written will be deleted"))?;
    }
    client.send(Method::DELETE, &format!("/v1/definitions/{path}?output={output}"), None)?;
    let rest =
        if output { "with all that it wrote" } else { "and any streams that it wrote are now ordinary ones" };
    eprintln!("Removed {kind} {}, {rest}.", printable(&name, &[]));
    Ok(())
}
