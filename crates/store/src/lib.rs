#![doc = include_str!("../README.md")]

mod acl;
pub mod disk;
mod envelope;
mod error;
mod event;
mod frame;
mod index;
mod json;
pub mod limits;
mod log;
mod metadata;
mod names;
mod numbers;
mod options;
mod owner;
mod read;
mod selector;
mod signals;
mod store;
mod task;
mod write;

pub use jiff::Timestamp;
pub use uuid::Uuid;

pub use acl::{Acl, Right};
pub use error::{AppendError, BeyondHead, Invalid, OpenError, ReadError, StorageError};
pub use event::Event;
pub use log::TornTail;
pub use metadata::StreamMetadata;
pub use names::category_of;
pub use numbers::{Position, Revision};
pub use options::Options;
pub use owner::Owner;
pub use read::{Batch, Direction, Follower, ReadOptions, Reader, Screen, Start};
pub use selector::{Selector, StreamSelector};
pub use store::Store;
pub use write::{
    Append, Appended, Condition, Conflict, Expected, NewEvent, Pending, Statistics, StreamState,
    StreamWritten,
};

/// The version of the log's format that this build writes.
pub const FORMAT_VERSION: u32 = 1;
