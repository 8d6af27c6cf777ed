//! `annals process`.

use std::io::{self, Write};
use std::path::PathBuf;

use annals_analytics::process::{Edge, Process};
use annals_analytics::spell_wait;
use anyhow::{Result, ensure};
use http::Method;
use serde_json::json;

use crate::output::{self, Format};
use crate::read::Kinds;
use crate::{client, file};

const TABLE_EDGES: usize = 20;
const TABLE_VARIANTS: u64 = 10;
const EDGE_COLUMNS: &[&str] = &[
    "from",
    "to",
    "count",
    "total_seconds",
    "mean_seconds",
    "min_seconds",
    "median_seconds",
    "p95_seconds",
    "max_seconds",
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Table,
    Json,
    /// The paths alone
    Csv,
    /// A map
    Svg,
}

#[derive(clap::Args)]
#[command(
    after_help = "A case is the events of one correlation id, or of one stream where they have none.\n\n\
    Examples:\n  annals process --category order\n  annals process --since 2027-01-01 --to map.svg"
)]
pub struct Args {
    #[command(flatten)]
    kinds: Kinds,
    /// What makes a case [default: correlation]
    #[arg(long, value_parser = ["correlation", "stream"], ignore_case = true)]
    case: Option<String>,
    /// List this many of the commonest variants [default: 10 in a table, otherwise 1000]
    #[arg(long, value_name = "N")]
    variants: Option<u64>,
    /// Show this many paths: the slowest in a table, the commonest on a map [default: about 20]
    #[arg(long, value_name = "N")]
    paths: Option<usize>,
    /// Draw the map in this .svg file
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    to: Option<PathBuf>,
    /// How to print [default: table on a terminal, otherwise json]
    #[arg(long, env = "ANNALS_FORMAT", help_heading = "Output")]
    format: Option<Output>,
    #[command(flatten)]
    client: client::Args,
}

pub fn run(args: Args) -> Result<()> {
    let usual = if Format::usual() == Format::Table { Output::Table } else { Output::Json };
    let output = if args.to.is_some() { Output::Svg } else { args.format.unwrap_or(usual) };
    let is_svg = |to: &PathBuf| to.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    ensure!(
        args.to.iter().all(is_svg),
        "--to draws a map, so its file must end in .svg; --format picks what is printed"
    );

    let variants = args.variants.or((output == Output::Table).then_some(TABLE_VARIANTS));
    let query = client::query(args.kinds.parameters().into_iter().chain([
        ("case", args.case.map(|case| case.to_lowercase())),
        ("variants", variants.map(|count| count.to_string())),
        ("paths", args.paths.filter(|_| output == Output::Svg).map(|count| count.to_string())),
        ("format", (output == Output::Svg).then(|| "svg".to_owned())),
    ]));
    let (client, waiting) = (args.client.connect()?, output::spinner("Analysing"));
    let answer = client.send(Method::GET, &format!("/v1/process?{query}"), None)?;
    drop(waiting);
    match (output, args.to) {
        (_, Some(to)) => file::write(&to, |file| Ok(file.write_all(answer.as_bytes())?)),
        (Output::Json | Output::Svg, _) => Ok(io::stdout().write_all(answer.as_bytes())?),
        (Output::Table, _) => print(&serde_json::from_str(&answer)?, args.paths.unwrap_or(TABLE_EDGES)),
        (Output::Csv, _) => {
            let edges = serde_json::from_str::<Process>(&answer)?.edges;
            output::print_rows(Format::Csv, EDGE_COLUMNS, edges)
        }
    }
}

fn print(process: &Process, most_edges: usize) -> Result<()> {
    let Process { events, cases, activities, variants, durations, edges, variant_counts, .. } = process;
    let mut out = io::stdout().lock();
    let Some(durations) = durations else { return Ok(writeln!(out, "There are no such events.")?) };
    let [median, mean, p95, max] =
        [durations.median_seconds, durations.mean_seconds, durations.p95_seconds, durations.max_seconds]
            .map(spell_wait);
    writeln!(out, "Events: {events}. Cases: {cases}. Activities: {activities}. Variants: {variants}.")?;
    writeln!(out, "Case duration: median {median}, mean {mean}, 95th percentile {p95}, longest {max}.")?;

    let shown = &edges[..most_edges.min(edges.len())];
    writeln!(out, "\nBottlenecks by total wait ({} of {} paths)", shown.len(), edges.len())?;
    let edge = |Edge { from, to, count, waits }: &Edge| {
        let [total, mean, median, p95] =
            [waits.total_seconds, waits.mean_seconds, waits.median_seconds, waits.p95_seconds]
                .map(spell_wait);
        json!({"total": total, "count": count, "mean": mean, "median": median, "p95": p95, "path": format!("{from} → {to}")})
    };
    output::print_rows(
        Format::Table,
        &["total", "count", "mean", "median", "p95", "path"],
        shown.iter().map(edge),
    )?;

    writeln!(out, "\nCommonest variants ({} of {variants})", variant_counts.len())?;
    let variants = variant_counts.iter().map(|it| {
        let share = format!("{:.1}%", 100.0 * it.cases as f64 / *cases as f64);
        json!({"cases": it.cases, "share": share, "mean": spell_wait(it.mean_seconds), "activities": it.activities.join(" → ")})
    });
    output::print_rows(Format::Table, &["cases", "share", "mean", "activities"], variants)
}
