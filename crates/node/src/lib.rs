//! One running Annals server, apart from its sockets: its settings, its store, and the operations that
//! every front end calls. Front ends only translate; a rule that two of them need lives here or below.
//!
//! Every operation is a method of [`Session`], which checks its caller's rights first. The only way to a session
//! is through a [`Door`].

mod analysis;
mod apply;
mod commands;
mod consumers;
mod definitions;
mod door;
mod error;
mod import;
mod lease;
mod membership;
mod messages;
mod metrics;
mod models;
mod node;
mod operations;
mod plan;
mod projections;
mod rehearsal;
mod results;
mod sagas;
mod session;
mod settings;
mod subscription;
mod trace;
mod users;

pub use apply::Stored;
pub use commands::{Carried, NewCommand};
pub use definitions::{DefinitionError, Output};
pub use door::Door;
pub use error::Error;
pub use import::{ImportEvent, Imported};
pub use membership::{Answers, Membership};
pub use messages::{EventName, MessageQuery};
pub use metrics::Metric;
pub use models::{Answered, Freshness};
pub use node::{Node, PROTOCOL_VERSION, StartError};
pub use plan::Change;
pub use projections::{NewProjection, ProjectionChange};
pub use rehearsal::{Case, Rehearsal};
pub use results::{ProjectionInfo, Viewed};
pub use session::Session;
pub use settings::{LogLevel, Settings, SettingsError};
pub use subscription::{Subscription, Update};
pub use trace::{Traced, TracedEvent};
