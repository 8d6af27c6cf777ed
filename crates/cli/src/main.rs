//! The `annals` command: the server, and a client of its HTTP API.

mod append;
mod apply;
mod client;
mod command;
mod consumers;
mod export;
mod file;
mod group;
mod import;
mod log_level;
mod messages;
mod outbox;
mod output;
#[cfg(feature = "sql")]
mod parquet;
mod process;
mod projection;
mod prompt;
mod query;
mod read;
mod remove;
mod saga;
mod scripts;
mod serve;
#[cfg(feature = "sql")]
mod sql;
mod state;
mod test;
mod token;
mod trace;
mod user;

use std::io::{self, Write};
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
    /// Write events to a file
    Export(export::Args),
    /// Append the rows of a CSV, TSV, JSON, JSON Lines or xlsx file as events
    Import(import::Args),
    /// Store and start the definitions in files or folders, all or nothing
    Apply(apply::Args),
    /// Stop a definition and remove it
    Remove(remove::Args),
    /// Print the declarations that let an editor check definitions, as a .d.ts file
    Types,
    /// Run the given-when-then tests in a folder on its definitions, in memory
    Test(test::Args),
    /// Send a command to an aggregate, or undo one of its events
    #[command(name = "command")]
    Send(command::Args),
    /// Print an aggregate's state, now or in the past
    State(state::Args),
    /// Show, pause, resume and retry a saga's instances
    Saga(saga::Args),
    /// Ask a read model: run a view or a query, or search it
    Query(query::Args),
    /// Ask the log in SQL
    #[cfg(feature = "sql")]
    Sql(sql::Args),
    /// Follow one business transaction across streams, senders, sinks and sagas
    Trace(trace::Args),
    /// Show how cases really flow, and where they wait
    Process(process::Args),
    /// Run a one-off query, or show what a projection has found
    Projection(projection::Args),
    /// Show what sinks have sent, and with what result
    Messages(messages::Args),
    /// Print the table that lets a source read an application's own database
    Outbox(outbox::Args),
    /// Show and control whatever follows the log
    Consumers(consumers::Args),
    /// Make and change consumer groups (persistent subscriptions)
    Group(group::Args),
    /// Manage users and their roles
    User(user::Args),
    /// Manage bearer tokens
    Token(token::Args),
    /// Show or change how much a running server logs
    LogLevel(log_level::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::Append(args) => append::run(args),
        Command::Read(args) => read::run(args),
        Command::Export(args) => export::run(args),
        Command::Import(args) => import::run(args),
        Command::Apply(args) => apply::run(args),
        Command::Remove(args) => remove::run(args),
        Command::Types => write!(
            io::stdout(),
            "{}",
            [annals_projections::TYPES, annals_models::TYPES, annals_relay::TYPES, annals_workflows::TYPES]
                .join("\n")
        )
        .map_err(Into::into),
        Command::Test(args) => test::run(args),
        Command::Send(args) => command::run(args),
        Command::State(args) => state::run(args),
        Command::Saga(args) => saga::run(args),
        Command::Query(args) => query::run(args),
        #[cfg(feature = "sql")]
        Command::Sql(args) => sql::run(args),
        Command::Trace(args) => trace::run(args),
        Command::Process(args) => process::run(args),
        Command::Projection(args) => projection::run(args),
        Command::Messages(args) => messages::run(args),
        Command::Outbox(args) => outbox::run(args),
        Command::Consumers(args) => consumers::run(args),
        Command::Group(args) => group::run(args),
        Command::User(args) => user::run(args),
        Command::Token(args) => token::run(args),
        Command::LogLevel(args) => log_level::run(args),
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
