//! Runs users' tests. Each gets a server of its own in memory, with a clock that only the test moves and no connections.

mod case;
mod matching;
mod stage;

use annals_script::ScriptError;
use serde_json::Value;
use tokio::runtime::Handle;

pub use case::Case;
use stage::Stage;

use crate::definitions::{Kind, named_by};

/// The definitions that tests are run on.
pub struct Rehearsal {
    files: Vec<(String, String)>,
    left_out: Vec<String>,
    runtime: Handle,
}

impl Rehearsal {
    /// Checks `files` as applying them would. The error has each that is at fault. This blocks.
    pub fn new(files: Vec<(String, String)>, runtime: Handle) -> Result<Self, String> {
        let needs_a_connection = |(file, text): &(String, String)| match named_by(file) {
            Ok((Kind::Sink | Kind::Source, _)) => true,
            Ok((Kind::Model, _)) => has_external_target(file, text).unwrap_or_default(),
            _ => false,
        };
        let (left_out, files): (Vec<_>, Vec<_>) = files.into_iter().partition(needs_a_connection);
        let rehearsal =
            Self { files, left_out: left_out.into_iter().map(|(file, _)| file).collect(), runtime };
        Stage::set(&rehearsal, None).map(|_| rehearsal)
    }

    /// The files that tests cannot have, because they need another server.
    pub fn left_out(&self) -> &[String] {
        &self.left_out
    }

    /// The error says why it has failed. This blocks.
    pub fn run(&self, case: &Case) -> Result<(), String> {
        let stage = Stage::set(self, case.now)?;
        self.runtime.block_on(stage.play(case))
    }
}

fn has_external_target(file: &str, text: &str) -> Result<bool, ScriptError> {
    case::inspect(file, text, |sandbox, model| {
        Ok(sandbox.setting::<Value>(&model, "into", "")?.is_some_and(|into| into.is_object()))
    })
}
