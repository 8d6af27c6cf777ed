//! `annals test`: runs given-when-then tests on a folder's definitions.

use std::io::{self, Write};
use std::path::PathBuf;

use annals_node::{Case, Rehearsal};
use anyhow::{Error, Result, ensure};

use crate::output::printable;
use crate::scripts;

#[derive(clap::Args)]
#[command(
    after_help = "Tests are in files named NAME.test.js. No server is needed.\n\nExample:\n  annals test examples/shop"
)]
pub struct Args {
    /// Files, or folders to look for them in
    #[arg(default_value = ".", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Only the tests whose names have this in them
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
}

pub fn run(Args { paths, only }: Args) -> Result<()> {
    let (found, runtime) =
        (scripts::find(&paths)?, tokio::runtime::Builder::new_multi_thread().enable_all().build()?);
    ensure!(!found.tests.is_empty(), "there is no test there; name each file NAME.test.js");
    let files = found.read_definitions()?.into_iter().collect();
    let rehearsal = Rehearsal::new(files, runtime.handle().clone()).map_err(Error::msg)?;
    for file in rehearsal.left_out() {
        eprintln!("{} is left out, because it needs another server", printable(file, &[]));
    }
    let (mut out, mut count, mut failed) = (io::stdout(), 0, 0);
    for path in &found.tests {
        let file = path.to_string_lossy();
        let mut cases = Case::read_all(&file, &scripts::read(path)?)?;
        cases.retain(|case| only.as_ref().is_none_or(|only| case.name.contains(only)));
        for case in cases {
            let (outcome, name) = (rehearsal.run(&case), printable(&format!("{file}: {}", case.name), &[]));
            (count, failed) = (count + 1, failed + usize::from(outcome.is_err()));
            match outcome {
                Ok(()) => writeln!(out, "ok      {name}")?,
                Err(cause) => writeln!(
                    out,
                    "FAILED  {name}\n        {}",
                    printable(&cause, &['\n']).replace('\n', "\n        ")
                )?,
            }
        }
    }
    ensure!(count > 0, "no test was run");
    ensure!(failed == 0, "{failed} of {count} tests failed");
    Ok(writeln!(out, "All {count} passed.")?)
}
