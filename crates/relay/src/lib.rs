//! Messages between the log and other systems, as CloudEvents.
//!
//! - A [`Sink`] has the log as its outbox. An event counts as delivered only on the receiver's confirmation.
//! - A [`Source`] lets go of a message only once it is durable in the log, or parked there.
//! - Both may repeat a message, always under the same source and id. What comes in twice is stored once.

mod cloudevent;
mod courier;
mod incoming;
mod link;
mod outbox;
mod sink;
mod source;
mod template;
mod transport;

use std::panic::AssertUnwindSafe;

use annals_connections::Connections;
use annals_consumers::Consumers;
use futures_util::FutureExt;
use tokio::runtime::Handle;

pub use cloudevent::{Binding, CloudEvent, Wire};
pub use courier::{Courier, RemoteCommand, Turn};
pub use incoming::{Incoming, Taken, take_all};
pub use outbox::{Database, outbox_schema};
pub use sink::{Logged, SINK, Sink, SinkOutline, SinkSpec};
pub use source::{SOURCE, Source, SourceSpec};
pub use template::Template;
pub use transport::{Answer, Unconfirmed};

/// The declarations of sinks and sources, for editors.
pub const TYPES: &str = include_str!("relay.d.ts");

/// What a server's sinks and sources run on.
#[derive(Clone)]
pub struct Relay {
    consumers: Consumers,
    connections: Connections,
    runtime: Handle,
}

impl Relay {
    /// Their tasks run on `runtime`.
    pub fn new(consumers: Consumers, connections: Connections, runtime: Handle) -> Self {
        Self { consumers, connections, runtime }
    }
}

/// None if a client library panics, which must cost only that connection, and not end its task in silence.
async fn unless_panicking<T>(work: impl Future<Output = T>) -> Option<T> {
    AssertUnwindSafe(work).catch_unwind().await.ok()
}

const PANICKED: &str = "its client library has failed; see the server's log, and report it";

/// An error with its causes, on one line.
fn describe(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |error| error.source()).map(ToString::to_string);
    causes.fold(
        error.to_string(),
        |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") },
    )
}
