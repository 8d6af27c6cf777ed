//! Definitions as the log holds them.

use annals_projections::{Clearing, Options};
use annals_store::{Append, Invalid, NewEvent};
use serde::{Deserialize, Serialize};

/// Like every stream with this prefix, only the server writes it.
pub(super) const STREAM: &str = "$consumer-definitions";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Record {
    Saved(Definition),
    Removed {
        kind: String,
        name: String,
    },
    /// A projection's output is to be removed.
    Clearing(Clearing),
    Cleared(Clearing),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Definition {
    pub name: String,
    pub text: String,
    #[serde(flatten)]
    pub kind: Kind,
    /// The revision at which it was made.
    pub first_run: u64,
    /// The revision at which it was made or last reset.
    pub run: u64,
    /// The revision at which it was last changed.
    pub version: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", content = "options", rename_all = "lowercase")]
pub(super) enum Kind {
    Projection(Options),
}

impl Record {
    pub fn add_to(&self, append: &mut Append) -> Result<(), Invalid> {
        let event_type = match self {
            Self::Saved(_) => "$DefinitionSaved",
            Self::Removed { .. } => "$DefinitionRemoved",
            Self::Clearing(_) => "$OutputClearing",
            Self::Cleared(_) => "$OutputCleared",
        };
        let json = serde_json::to_string(self).expect("records are plain data");
        append.push(STREAM, &NewEvent::new(event_type).json(json).unlisted())
    }
}
