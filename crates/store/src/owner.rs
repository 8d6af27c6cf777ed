//! Streams that one writer has to itself, such as a projection's output.
//!
//! - The first owned event of a stream claims it. The claim is an event of the owner's own stream, in the same append.
//! - A claim holds until its owner retires. After that, the first event from anyone else ends it.
//! - What a stream held before a claim, or when its owner cleared it, is hidden for good. No metadata shows it again.
//! - So a stream that bears an owner's name shows only that owner's events, and removing them harms nobody.

use std::sync::Arc;

const PREFIX: &str = "$claims-";
/// Its data is `<revision>@<stream>`, the place of the first event of the claim.
pub(crate) const CLAIMED: &str = "$StreamClaimed";
pub(crate) const RETIRED: &str = "$OwnerRetired";

/// A writer that has its streams to itself.
///
/// A later owner with the same name takes over the streams of a retired one, and hides what they held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner(Arc<str>);

impl Owner {
    /// `name` is what other writers are told, such as `projection totals`. `number` tells owners of that name apart.
    pub fn new(name: &str, number: u64) -> Self {
        Self(format!("{PREFIX}{number}-{name}").into())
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

/// The stream and the revision that a claim's data names.
pub(crate) fn parse_claim(data: &[u8]) -> Option<(&str, u64)> {
    let (revision, stream) = str::from_utf8(data).ok()?.split_once('@')?;
    Some((stream, revision.parse().ok()?))
}
