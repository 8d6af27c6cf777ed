//! Reading: once up to the head, or following the log as it grows.

mod follow;
mod links;
mod log;
mod options;
mod reader;
mod stream;
mod visible;

pub use follow::{Batch, Follower, Start};
pub use options::{Direction, ReadOptions};
pub use reader::{Reader, Screen};
pub(crate) use stream::StreamView;
