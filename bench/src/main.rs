//! Measures Annals side by side with UmaDB, PostgreSQL, NATS, Restate, DuckDB, pm4py and Node. `bench/run` builds and starts it.
//!
//! - Contenders take turns, round by round, and a figure is the median of its rounds.
//! - Every client runs on one thread, does the same work with what it reads, and checks its results.

mod ceiling;
mod commands;
mod contenders;
mod data;
mod fold;
mod groups;
mod models;
mod peer;
mod process;
mod report;
mod sagas;
mod scale;
mod servers;
mod sinks;
mod sql;
mod table;
mod totals;
mod work;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Measures Annals side by side with UmaDB, PostgreSQL, NATS, Restate, DuckDB, pm4py and Node
    #[command(override_usage = "bench/run [OPTIONS]")]
    Measure(Box<Args>),
    /// Serves gRPC calls without doing anything
    Ceiling { port: u16 },
    /// Counts requests
    Webhook { port: u16 },
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, hide = true)]
    annals: PathBuf,
    #[arg(long, hide = true)]
    umadb: PathBuf,
    #[arg(long, hide = true)]
    postgres: PathBuf,
    #[arg(long, hide = true)]
    python: PathBuf,
    #[arg(long, hide = true)]
    nats: PathBuf,
    #[arg(long, hide = true)]
    rabbitmq: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Only the rows whose names start with one of these: log, stream, disk, 1-writer, 64-writers, batches, latency, group, fold-usual, fold-wide, model-usual, model-wide, model-graph, model-fresh, sink-nats, sink-rabbitmq, sink-webhook, command, saga, sql-group, sql-rows, sql-appends, sql-look-up, process, scale
    #[arg(long, value_delimiter = ',')]
    rows: Vec<String>,
    /// Only these contenders, such as "Annals HTTP,PostgreSQL"
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<String>,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..100))]
    rounds: u32,
    /// The length of each timed run
    #[arg(long, default_value = "2", value_parser = |text: &str| text.parse().map(Duration::from_secs_f64))]
    seconds: Duration,
    /// The usual size of the log. The scale check uses ten times this
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(40_000..))]
    events: u64,
    /// Where the servers keep their data. It must be a real disk
    #[arg(long, default_value = "/var/tmp")]
    folder: PathBuf,
}

impl Args {
    fn wants_row(&self, name: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|start| name.starts_with(start))
    }

    fn wants_contender(&self, name: &str) -> bool {
        self.contenders.is_empty() || self.contenders.iter().any(|wanted| wanted.eq_ignore_ascii_case(name))
    }
}

fn main() -> Result<()> {
    let args = match Command::parse() {
        Command::Measure(args) => args,
        Command::Ceiling { port } => return ceiling::serve(port),
        Command::Webhook { port } => return sinks::serve_webhook(port),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let rows = tokio::task::LocalSet::new().block_on(&runtime, async {
        let mut rows = table::measure(&args).await?;
        if args.wants_row("group") {
            rows.extend(groups::measure(&args).await?);
        }
        rows.extend(fold::measure(&args).await?);
        rows.extend(models::measure(&args).await?);
        rows.extend(sinks::measure(&args).await?);
        rows.extend(commands::measure(&args).await?);
        rows.extend(sagas::measure(&args).await?);
        rows.extend(sql::measure(&args).await?);
        rows.extend(process::measure(&args).await?);
        if args.wants_row("scale") {
            rows.extend(scale::measure(&args).await?);
        }
        anyhow::Ok(rows)
    })?;
    report::print(&rows, args.json)
}
