//! The write side: aggregates decide commands, and sagas send them.
//!
//! - A command's events and its idempotency key are one append, under a check of all that the decision read.
//! - A saga's states, commands, timers and checkpoint are one append. Only then is a command sent.
//! - Snapshots and sagas' agendas are derived files, and may be deleted.

mod aggregate;
mod derived;
mod draft;
mod error;
mod saga;
mod time;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use annals_consumers::Consumers;
use annals_relay::Relay;
use parking_lot::RwLock;
use tokio::runtime::Handle;

pub use aggregate::{
    AGGREGATE, Accepted, Action, Aggregate, AggregateSpec, Command, Decided, Key, Moment, StateAt, stream_of,
};
pub use draft::Draft;
pub use error::{CommandError, SagaError};
pub use saga::{
    Activity, InstanceView, Intervention, Listing, SAGA, Saga, SagaOutline, SagaSpec, Status, StepStatus,
    StepView, Summary, TracedInstance, TracedStep,
};
pub use time::parse_duration;

/// The declarations of aggregates, sagas and tests, for editors.
pub const TYPES: &str = include_str!("workflows.d.ts");

/// A server's aggregates and sagas. Clones share them.
#[derive(Clone)]
pub struct Workflows {
    consumers: Consumers,
    runtime: Handle,
    relay: Option<Relay>,
    files: derived::Folder,
    snapshots: Arc<aggregate::Snapshots>,
    aggregates: aggregate::Aggregates,
    sagas: Arc<RwLock<BTreeMap<String, Saga>>>,
}

impl Workflows {
    /// Files go in `workflows/` under `data`, or are temporary. With no `relay` nothing leaves the process, and each command
    /// for a connection counts as accepted.
    pub fn new(consumers: Consumers, relay: Option<Relay>, runtime: Handle, data: Option<&Path>) -> Self {
        let files = derived::Folder(data.map(|data| data.join("workflows")));
        let snapshots = Arc::new(aggregate::Snapshots::new(files.clone()));
        Self {
            consumers,
            runtime,
            relay,
            files,
            snapshots,
            aggregates: Default::default(),
            sagas: Arc::default(),
        }
    }

    /// Deletes the derived data that no definition has a use for. This blocks.
    pub fn tidy(&self) {
        self.snapshots.keep_only(self.aggregates().iter().map(|aggregate| aggregate.version()).collect());
        self.files.remove_others(
            saga::AGENDA_PREFIX,
            &self.sagas().iter().map(|saga| saga.spec().agenda_name()).collect::<Vec<_>>(),
        );
    }
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("records are plain data")
}
