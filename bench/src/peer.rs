//! Peers that are scripts. Each prints the seconds that its work took, and then its results as JSON Lines.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use crate::Args;
use crate::servers::PEERS;

pub fn python(args: &Args, script: &str) -> Command {
    let mut command = Command::new(&args.python);
    command.arg(format!("{PEERS}/{script}"));
    command
}

pub fn run<T: DeserializeOwned>(command: &mut Command) -> Result<(f64, Vec<T>)> {
    let ran = command.output()?;
    ensure!(ran.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&ran.stderr));
    let mut lines = str::from_utf8(&ran.stdout)?.lines();
    let seconds = lines.find_map(|line| line.parse().ok()).context("a peer printed no time")?;
    Ok((seconds, lines.map(serde_json::from_str).collect::<Result<_, _>>()?))
}
