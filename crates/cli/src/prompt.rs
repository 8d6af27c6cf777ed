//! Asks the user for what a command line should not hold or assume.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail, ensure};

#[derive(clap::Args)]
#[group(skip)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// `consequence` is a sentence about what cannot be undone.
    pub fn ask(&self, consequence: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(io::stdin().is_terminal(), "{consequence}; add --yes to go ahead");
        eprint!("The {}. Go ahead? [y/N] ", crate::output::printable(consequence, &[]));
        match &*line()?.trim().to_lowercase() {
            "y" | "yes" => Ok(()),
            _ => bail!("nothing was changed"),
        }
    }
}

/// Typed twice on a terminal, or else the first line of standard input.
pub fn new_password() -> Result<String> {
    if !io::stdin().is_terminal() {
        return line();
    }
    let password = rpassword::prompt_password("New password: ")?;
    ensure!(password == rpassword::prompt_password("Again: ")?, "the two passwords differ");
    Ok(password)
}

pub fn password(user: &str) -> Result<String> {
    ensure!(io::stderr().is_terminal(), "there is no password for {user}; set ANNALS_PASSWORD");
    Ok(rpassword::prompt_password(format!("Password for {user}: "))?)
}

fn line() -> Result<String> {
    io::stdin().lines().next().unwrap_or_else(|| Ok(String::new())).context("cannot read standard input")
}
