//! KurrentDB's JavaScript projections.
//!
//! - A batch's states, emitted events and checkpoint are one append, so each event takes effect once.
//! - States are read back from the log, so only those in use are in memory, and only durable ones are shown.
//! - A projection is the [`Owner`](annals_store::Owner) of the streams that it emits to.
//! - Each run has its own states and checkpoint. A reset is a new run, and leaves nothing to trip over.

mod clearing;
mod fields;
mod fold;
mod inputs;
mod keeper;
mod lineage;
mod outline;
mod outputs;
mod projection;
mod query;
mod runner;
mod script;
mod slots;
mod spec;
mod states;

pub use clearing::{ClearError, Clearing};
pub use projection::{Projection, View};
pub use query::{Answer, Query, QueryError};
pub use runner::check;
pub use spec::{Options, Spec};

/// Their kind, as consumers and as definitions.
pub const KIND: &str = "projection";

/// KurrentDB's system projections. Their streams come from the index, so they are always running.
pub const SYSTEM: [&str; 5] =
    ["$by_category", "$by_correlation_id", "$by_event_type", "$stream_by_category", "$streams"];

/// The declarations of the projection API, for editors.
pub const TYPES: &str = include_str!("projection.d.ts");
