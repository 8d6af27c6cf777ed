//! `annals outbox`: what an application's own database needs for a source to read it.

use std::io::{self, Write};

use annals_relay::{Database, outbox_schema};
use anyhow::Result;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  annals outbox schema | psql shop")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the statements that make an outbox table
    Schema {
        /// The kind of database
        #[arg(long, default_value = "postgres", value_parser = ["postgres", "mysql", "mariadb"], ignore_case = true)]
        database: String,
        /// The table's name
        #[arg(long, default_value = "outbox", value_name = "NAME")]
        table: String,
    },
}

pub fn run(Args { action: Action::Schema { database, table } }: Args) -> Result<()> {
    let database =
        if database.eq_ignore_ascii_case("postgres") { Database::Postgres } else { Database::MySql };
    Ok(io::stdout().write_all(outbox_schema(database, &table).map_err(anyhow::Error::msg)?.as_bytes())?)
}
