//! The `annals` command: the server, and a client of its HTTP API.

mod append;
mod client;
mod export;
mod import;
mod output;
mod read;
mod serve;

use std::io;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An event-sourcing database that KurrentDB clients use unchanged.
#[derive(Parser)]
#[command(name = "annals", version, max_term_width = 110)]
enum Command {
    /// Run the server
    Serve(serve::Args),
    /// Append one event to a stream
    Append(append::Args),
    /// Print a stream's events, or the whole log's
    Read(read::Args),
    /// Write events to a file that `annals import` reads back
    Export(export::Args),
    /// Append the rows of a CSV, TSV, JSON, JSON Lines or xlsx file as events
    Import(import::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::Append(args) => append::run(args),
        Command::Read(args) => read::run(args),
        Command::Export(args) => export::run(args),
        Command::Import(args) => import::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the output, such as `head`, has had enough.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", output::printable(&format!("{error:#}"), &['\n']));
            ExitCode::FAILURE
        }
    }
}
