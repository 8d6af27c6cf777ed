//! What a projection is made from, and the names that follow from that.

use std::time::Duration;

use annals_script::limits;
use annals_store::Owner;
use serde::{Deserialize, Serialize};

use crate::KIND;

/// What KurrentDB's streams of results start with.
pub(crate) const RESULTS_PREFIX: &str = "$projections-";

/// What a projection is made from.
#[derive(Clone, Debug)]
pub struct Spec {
    /// Unique among projections.
    pub name: String,
    /// Its script.
    pub text: String,
    /// The number of its first run.
    pub first_run: u64,
    /// A number that no other run of any projection has.
    pub run: u64,
    /// What its script does not say.
    pub options: Options,
}

/// What a projection's script does not say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    /// Whether it may emit and link.
    pub emit: bool,
    /// For a one-time projection, the position at which it is complete.
    pub last: Option<u64>,
    /// Whether its run begins paused.
    pub paused: bool,
    /// The time for each call of its script, in place of the usual.
    pub timeout_ms: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Self { emit: true, last: None, paused: false, timeout_ms: None }
    }
}

impl Spec {
    /// For a script that is only checked or queried, and so has no runs.
    pub fn unstored(name: String, text: String) -> Self {
        Self { name, text, first_run: 0, run: 0, options: Options::default() }
    }

    /// The stream of its results, unless its script names another. The right to read that is the right to see its state.
    pub fn result_stream(name: &str) -> String {
        format!("{RESULTS_PREFIX}{name}-result")
    }

    pub(crate) fn file(&self) -> String {
        format!("{}.{KIND}.js", self.name)
    }

    pub(crate) fn call_time(&self) -> Duration {
        self.options.timeout_ms.map_or(limits::CALL_TIME, Duration::from_millis)
    }
}

/// It keeps its streams through resets, so that no stray write can get in while one is empty.
pub(crate) fn owner(name: &str, first_run: u64) -> Owner {
    Owner::new(&format!("{KIND} {name}"), first_run)
}
