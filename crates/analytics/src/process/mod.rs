//! How cases really flow: which activity follows which, how often, and after how long.
//!
//! A case is the events of one correlation id, or of one stream where they have none, by `time` and then by position.
//! An activity is an event's type.

mod cases;
mod figures;
mod map;
mod names;
mod paths;
mod svg;

use annals_store::{Selector, Timestamp};
use serde::{Deserialize, Serialize};

pub use figures::Spread;
pub use paths::MOST_PATHS;

use crate::scan::{Bounds, Scan};
use crate::{AnalysisError, Analyst, Log};

/// Which events to look at.
#[derive(Clone, Debug, Default)]
pub struct ProcessQuery {
    /// As for a read.
    pub selector: Selector,
    /// Only events whose `time` is at or after this.
    pub since: Option<Timestamp>,
    /// Only events whose `time` is before this.
    pub until: Option<Timestamp>,
    /// Each stream is a case, whatever its events' correlation ids.
    pub by_stream: bool,
    /// How many of the commonest variants to list.
    pub variants: usize,
}

/// What was found.
#[derive(Debug, Serialize, Deserialize)]
pub struct Process {
    /// It has every event up to here.
    pub position: u64,
    /// How many events it has.
    pub events: u64,
    /// How many cases.
    pub cases: u64,
    /// How many different activities.
    pub activities: u64,
    /// How many different sequences of them the cases have.
    pub variants: u64,
    /// From each case's first event to its last.
    pub durations: Option<Spread>,
    /// The commonest first.
    pub activity_counts: Vec<Activity>,
    /// The longest total wait first.
    pub edges: Vec<Edge>,
    /// The commonest first.
    pub variant_counts: Vec<Variant>,
}

/// One type of event.
#[derive(Debug, Serialize, Deserialize)]
pub struct Activity {
    /// The type.
    pub activity: String,
    /// How many events have it.
    pub count: u64,
    /// How many cases start with it.
    pub starts: u64,
    /// How many end with it.
    pub ends: u64,
}

/// One activity directly after another.
#[derive(Debug, Serialize, Deserialize)]
pub struct Edge {
    /// The earlier.
    pub from: String,
    /// The later.
    pub to: String,
    /// How often that happens.
    pub count: u64,
    /// The time between them.
    #[serde(flatten)]
    pub waits: Spread,
}

/// One sequence of activities.
#[derive(Debug, Serialize, Deserialize)]
pub struct Variant {
    /// In order.
    pub activities: Vec<String>,
    /// How many cases have exactly these.
    pub cases: u64,
    /// The mean duration of those.
    pub mean_seconds: f64,
}

impl Analyst {
    /// Finds the process that the events follow.
    pub async fn process(&self, log: Log, query: ProcessQuery) -> Result<Process, AnalysisError> {
        let memory = self.memory.clone();
        self.finish(async move {
            let ProcessQuery { selector, since, until, by_stream, variants } = query;
            let (head, positions) = (log.head(), 1..u64::MAX);
            let scan = Scan::new(log, Bounds { selectors: [selector].into(), positions, since, until })?;
            let cases = cases::gather(&scan, by_stream, &memory).await?;
            tokio::task::block_in_place(|| figures::work_out(cases, variants, head))
        })
        .await
    }

    /// Draws it as SVG, with its `paths` commonest paths, or else with as many as a person can follow.
    pub async fn draw(&self, process: Process, paths: Option<usize>) -> Result<String, AnalysisError> {
        self.finish(async move { Ok(tokio::task::block_in_place(|| map::draw(&process, paths))) }).await
    }
}
