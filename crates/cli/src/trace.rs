//! `annals trace`.

use std::collections::HashMap;

use annals_analytics::spell_wait;
use anyhow::{Result, ensure};
use http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::client::{self, escaped};
use crate::output::{self, Format};

const CSV_COLUMNS: &[&str] = &[
    "time",
    "position",
    "stream",
    "type",
    "sender",
    "cause",
    "depth",
    "wait_seconds",
    "deliveries",
    "steps",
    "data",
];
/// A deeper tree is indented no further.
const LEVELS: usize = 24;

#[derive(clap::Args)]
#[command(after_help = "A table shows the tree of causes. JSON and CSV have the events in time order.")]
pub struct Args {
    /// The correlation id
    id: String,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

#[derive(Deserialize)]
struct Answer<E> {
    events: Vec<E>,
    sagas: Vec<Instance>,
    truncated: bool,
}

#[derive(Deserialize)]
struct Event {
    position: u64,
    stream: String,
    r#type: String,
    time: Timestamp,
    sender: Option<String>,
    cause: Option<u64>,
    step: Option<String>,
    wait_seconds: Option<f64>,
    #[serde(default)]
    deliveries: Vec<Delivery>,
    #[serde(default)]
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Delivery {
    sink: String,
    status: String,
    time: Option<Timestamp>,
    attempts: u32,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Step {
    saga: String,
    name: String,
    undoes: bool,
    key: String,
    command: String,
    to: String,
    status: String,
    sent: Timestamp,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Instance {
    saga: String,
    key: String,
    status: String,
    error: Option<String>,
}

/// One line of the tree.
#[derive(Serialize)]
struct Line {
    time: Option<String>,
    wait: Option<String>,
    what: String,
    r#where: String,
    #[serde(skip)]
    at: Option<Timestamp>,
    #[serde(skip)]
    below: Vec<usize>,
}

pub fn run(args: Args) -> Result<()> {
    let text =
        args.client.connect()?.send(Method::GET, &format!("/v1/traces/{}", escaped(&args.id)), None)?;
    let answer: Answer<&RawValue> = serde_json::from_str(&text)?;
    ensure!(!answer.events.is_empty(), "no event that you may read has the correlation id {}", args.id);
    match args.output.format() {
        Format::Table => {
            let Answer { events, sagas, .. } = serde_json::from_str(&text)?;
            let instances = sagas.into_iter().map(|Instance { saga, key, status, error }| {
                Line::new(None, None, with_error(format!("saga {saga} is {status}"), &error), key)
            });
            let lines = tree(&events).into_iter().chain(instances);
            output::print_rows(Format::Table, &["time", "wait", "what", "where"], lines)
        }
        format => output::print_rows(format, CSV_COLUMNS, &answer.events),
    }?;
    if answer.truncated {
        eprintln!(
            "These are only the first {} events; `annals read --correlation` has all.",
            answer.events.len()
        );
    }
    Ok(())
}

impl Line {
    fn new(at: Option<Timestamp>, wait_seconds: Option<f64>, what: String, place: String) -> Self {
        let wait = wait_seconds.map(signed);
        Self { time: at.map(|at| format!("{at:.3}")), wait, what, r#where: place, at, below: Vec::new() }
    }
}

fn signed(seconds: f64) -> String {
    format!("{}{}", if seconds < 0.0 { "" } else { "+" }, spell_wait(seconds))
}

fn with_error(text: String, error: &Option<String>) -> String {
    error.iter().fold(text, |text, error| format!("{text}: {error}"))
}

/// Under each event are its deliveries, its saga steps and the events that it caused. Under a step is its outcome.
fn tree(events: &[Event]) -> Vec<Line> {
    let (mut lines, mut of_event, mut of_step) = (Vec::new(), HashMap::new(), HashMap::new());
    for event in events {
        let place = event
            .sender
            .iter()
            .fold(event.stream.clone(), |stream, sender| format!("{stream}, from {sender}"));
        let own = lines.len();
        lines.push(Line::new(Some(event.time), event.wait_seconds, event.r#type.clone(), place));
        let since = |time: Timestamp| time.duration_since(event.time).as_secs_f64();
        for Delivery { sink, status, time, attempts, error } in &event.deliveries {
            let tries = if *attempts > 1 { format!(" after {attempts} tries") } else { String::new() };
            let what = with_error(format!("message {status}{tries}"), error);
            lines.push(Line::new(*time, time.map(|time| since(time).max(0.0)), what, format!("sink {sink}")));
        }
        for Step { saga, name, undoes, key, command, to, status, sent, error } in &event.steps {
            of_step.insert(key, lines.len());
            let what = with_error(
                format!("{} {name} of {saga}, {status}", if *undoes { "undo" } else { "step" }),
                error,
            );
            lines.push(Line::new(Some(*sent), Some(since(*sent)), what, format!("{command} to {to}")));
        }
        lines[own].below = (own + 1..lines.len()).collect();
        of_event.insert(event.position, own);
    }
    let mut roots = Vec::new();
    for event in events {
        let (own, step) = (of_event[&event.position], event.step.as_ref().and_then(|key| of_step.get(key)));
        if let Some(sent) = step.and_then(|step| lines[*step].at) {
            lines[own].wait = Some(signed(event.time.duration_since(sent).as_secs_f64()));
        }
        step.or_else(|| of_event.get(&event.cause?))
            .map_or(&mut roots, |above| &mut lines[*above].below)
            .push(own);
    }
    draw(lines, roots)
}

/// The lines from top to bottom, with the branches in front of each.
fn draw(lines: Vec<Line>, roots: Vec<usize>) -> Vec<Line> {
    let times: Vec<_> = lines.iter().map(|line| line.at.unwrap_or(Timestamp::MAX)).collect();
    let (mut lines, mut drawn): (Vec<_>, _) = (lines.into_iter().map(Some).collect(), Vec::new());
    let mut waiting: Vec<_> = roots.into_iter().rev().map(|root| (root, String::new(), "")).collect();
    while let Some((place, indent, branch)) = waiting.pop() {
        let Some(mut line) = lines[place].take() else { continue };
        line.what = format!("{indent}{branch}{}", line.what);
        let stem = if indent.chars().count() < 3 * LEVELS {
            branch.replace("├─", "│ ").replace("└─", "  ")
        } else {
            String::new()
        };
        line.below.sort_by_key(|below| times[*below]);
        let branches = std::iter::once("└─ ").chain(std::iter::repeat("├─ "));
        waiting.extend(
            line.below
                .iter()
                .rev()
                .zip(branches)
                .map(|(below, branch)| (*below, indent.clone() + &stem, branch)),
        );
        drawn.push(line);
    }
    drawn
}
