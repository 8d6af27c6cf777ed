//! Appending: describe it, queue it, decide it, commit it, apply it.

mod append;
mod claims;
mod decide;
mod new_event;
mod outcome;
mod own;
mod queue;
mod writer;

pub use append::{Append, Condition, Expected};
pub use new_event::NewEvent;
pub use outcome::{Appended, Conflict, StreamState, StreamWritten};
pub(crate) use queue::Queue;
pub use queue::{Pending, Statistics};
pub(crate) use writer::Writer;
