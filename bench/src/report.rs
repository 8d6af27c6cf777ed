//! Figures, their ratios, and the targets that those are held to.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use tabwriter::TabWriter;

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    unit: &'static str,
    figures: Vec<Figure>,
    targets: Vec<Outcome>,
}

#[derive(Serialize)]
struct Figure {
    contender: &'static str,
    median: f64,
    runs: Vec<f64>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
    /// The ratio is shown, and held to nothing.
    None,
}

#[derive(Serialize)]
struct Outcome {
    contender: &'static str,
    /// The contender that `value` is a ratio to. With none, it is the figure itself.
    against: Option<&'static str>,
    value: f64,
    goal: Goal,
    met: Option<bool>,
}

impl Row {
    pub fn new(name: impl Into<String>, unit: &'static str) -> Self {
        Self { name: name.into(), unit, figures: Vec::new(), targets: Vec::new() }
    }

    pub fn record(&mut self, contender: &'static str, value: f64) {
        eprintln!("{}: {contender} {} {}", self.name, rounded(value), self.unit);
        if self.median(contender).is_none() {
            self.figures.push(Figure { contender, median: value, runs: Vec::new() });
        }
        let figure =
            self.figures.iter_mut().find(|figure| figure.contender == contender).expect("it was just added");
        figure.runs.push(value);
        let mut runs = figure.runs.clone();
        runs.sort_by(f64::total_cmp);
        figure.median = runs[(runs.len() - 1) / 2].midpoint(runs[runs.len() / 2]);
    }

    /// Holds a contender's ratio to the best of `peers` to a goal, or with no peers, its own figure.
    /// Contenders that were not run are passed over.
    pub fn hold(&mut self, contender: &'static str, peers: &[&'static str], goal: Goal) {
        let peers_run = peers.iter().filter_map(|peer| Some((Some(*peer), self.median(peer)?)));
        let best = match goal {
            _ if peers.is_empty() => Some((None, 1.0)),
            Goal::AtMost(_) => peers_run.min_by(|a, b| a.1.total_cmp(&b.1)),
            _ => peers_run.max_by(|a, b| a.1.total_cmp(&b.1)),
        };
        let (Some(own), Some((against, theirs))) = (self.median(contender), best) else { return };
        let value = own / theirs;
        let met = match goal {
            Goal::AtLeast(least) => Some(value >= least),
            Goal::AtMost(most) => Some(value <= most),
            Goal::None => None,
        };
        self.targets.push(Outcome { contender, against, value, goal, met });
    }

    fn median(&self, contender: &str) -> Option<f64> {
        self.figures.iter().find(|figure| figure.contender == contender).map(|figure| figure.median)
    }
}

fn rounded(value: f64) -> String {
    format!(
        "{value:.*}",
        if value >= 100.0 {
            0
        } else if value >= 1.0 {
            2
        } else {
            3
        }
    )
}

pub fn print(rows: &[Row], json: bool) -> Result<()> {
    if json {
        return Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(rows)?)?);
    }
    let mut out = TabWriter::new(io::stdout());
    for row in rows {
        writeln!(out, "\n{} ({})", row.name, row.unit)?;
        for figure in &row.figures {
            let (least, most) =
                figure.runs.iter().fold((f64::MAX, 0.0), |(a, b), run| (run.min(a), run.max(b)));
            write!(
                out,
                "  {}\t{}\t{} to {}",
                figure.contender,
                rounded(figure.median),
                rounded(least),
                rounded(most)
            )?;
            for outcome in row.targets.iter().filter(|outcome| outcome.contender == figure.contender) {
                write!(
                    out,
                    "\t{}\t",
                    outcome.against.map(|peer| format!("{:.2} x {peer}", outcome.value)).unwrap_or_default()
                )?;
                let verdict = if outcome.met == Some(true) { "met" } else { "MISSED" };
                match outcome.goal {
                    Goal::AtLeast(least) => write!(out, "at least {least}: {verdict}")?,
                    Goal::AtMost(most) => write!(out, "at most {most}: {verdict}")?,
                    Goal::None => {}
                }
            }
            writeln!(out)?;
        }
    }
    Ok(out.flush()?)
}
