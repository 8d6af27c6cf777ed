//! Streams that one writer has to itself, such as a projection's output.
//!
//! - The first owned event of a stream claims it. The claim is an event of the owner's own stream, in the same append.
//! - A claim holds until its owner retires. After that, the first event from anyone else ends it.
//! - So a stream that bears an owner's name shows only that owner's events, and removing them harms nobody.

use std::sync::Arc;

const PREFIX: &str = "$claims-";
/// Its data is the name of the stream.
pub(crate) const CLAIMED: &str = "$StreamClaimed";
pub(crate) const RETIRED: &str = "$OwnerRetired";

/// One run of a writer that has its streams to itself.
///
/// A later run under the same name takes over the streams of a retired one, and hides what they held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner(Arc<str>);

impl Owner {
    /// `name` is what other writers are told, such as `projection totals`.
    pub fn new(name: &str, run: u64) -> Self {
        Self(format!("{PREFIX}{run}-{name}").into())
    }

    pub(crate) fn of_claims(stream: &str) -> Option<Self> {
        stream.starts_with(PREFIX).then(|| Self(stream.into()))
    }

    /// The stream that lists its claims. That stream bears the owner's name until it retires.
    pub(crate) fn claims(&self) -> &str {
        &self.0
    }

    pub(crate) fn name(&self) -> &str {
        self.0[PREFIX.len()..].split_once('-').map_or("", |(_, name)| name)
    }
}
