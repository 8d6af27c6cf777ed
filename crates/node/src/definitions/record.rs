//! Definitions as the log holds them.

use annals_projections::{Clearing, Options};
use annals_relay::{SinkSpec, SourceSpec};
use annals_store::{Append, Invalid, NewEvent};
use annals_workflows::{AggregateSpec, SagaSpec};
use serde::{Deserialize, Serialize};

use super::Kind;
use super::models::Stored;

/// Like every stream with this prefix, only the server writes it.
pub(super) const STREAM: &str = "$consumer-definitions";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Record {
    /// A projection.
    Saved(Definition),
    Model(Stored),
    Sink(Box<SinkSpec>),
    Source(SourceSpec),
    Aggregate(AggregateSpec),
    Saga(Box<SagaSpec>),
    Upcaster {
        name: String,
        text: String,
    },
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
    pub options: Options,
    /// The revision at which it was made.
    pub first_run: u64,
    /// The revision at which it was made or last reset.
    pub run: u64,
    /// The revision at which it was last changed.
    pub version: u64,
}

impl Record {
    /// The kind and name of what it saves.
    pub fn key(&self) -> Option<(String, String)> {
        let (kind, name) = match self {
            Self::Saved(definition) => (Kind::Projection, &definition.name),
            Self::Model(stored) => (Kind::Model, &stored.name),
            Self::Upcaster { name, .. } => (Kind::Upcast, name),
            Self::Sink(spec) => (Kind::Sink, &spec.name),
            Self::Source(spec) => (Kind::Source, &spec.name),
            Self::Aggregate(spec) => (Kind::Aggregate, &spec.name),
            Self::Saga(spec) => (Kind::Saga, &spec.name),
            _ => return None,
        };
        Some((kind.name().to_owned(), name.clone()))
    }

    pub fn add_to(&self, append: &mut Append) -> Result<(), Invalid> {
        let event_type = match self {
            Self::Removed { .. } => "$DefinitionRemoved",
            Self::Clearing(_) => "$OutputClearing",
            Self::Cleared(_) => "$OutputCleared",
            _ => "$DefinitionSaved",
        };
        let json = serde_json::to_string(self).expect("records are plain data");
        append.push(STREAM, &NewEvent::new(event_type).json(json).unlisted())
    }
}
