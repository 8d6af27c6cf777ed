//! The log: segments of checksummed groups of frames.
//!
//! - A group is written with one write and one sync, and the next begins only after that sync. So only
//!   the last group of the last segment can be torn.
//! - A sealed segment is never written again.
//! - Readers find a position here only after the sync that covers it.

mod folder;
mod group;
mod header;
mod journal;
mod offsets;
mod recovery;
mod segments;

pub(crate) use folder::{Folder, first_segment_name};
pub(crate) use group::Group;
pub(crate) use header::Identity;
pub(crate) use journal::Journal;
pub use recovery::TornTail;
pub(crate) use recovery::find;
pub(crate) use segments::Segments;
