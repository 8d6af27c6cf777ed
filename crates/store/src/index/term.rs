//! Turns names and ids into the keyed hashes that the index holds.
//!
//! At 128 bits, two terms never meet by chance, and nobody without the store's key can make them meet.

use siphasher::{sip, sip128};
use uuid::Uuid;

use super::Fingerprint;
use crate::frame::take;
use crate::names::BuiltIn;

/// The name of one list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Term(pub u128);

/// What a list collects. The numbers are part of the format.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Stream = 1,
    Category = 2,
    Type = 3,
    Tag = 4,
    Correlation = 5,
    /// The first event of each stream in a category, or under the empty name, of every user stream.
    Streams = 6,
    /// A category's tombstones, which its selectors pick and its built-in stream leaves out.
    Tombstones = 7,
}

pub(crate) struct Hasher(u64, u64);

impl Hasher {
    pub fn new(key: [u8; 16]) -> Self {
        Self(u64::from_le_bytes(take(&key, 0)), u64::from_le_bytes(take(&key, 8)))
    }

    pub fn term(&self, kind: Kind, name: &str) -> Term {
        Term(sip128::SipHasher13::new_with_keys(self.0 ^ kind as u64, self.1).hash(name.as_bytes()).as_u128())
    }

    pub fn built_in(&self, stream: BuiltIn<'_>) -> Term {
        match stream {
            BuiltIn::ByType(event_type) => self.term(Kind::Type, event_type),
            BuiltIn::ByCorrelation(id) => self.term(Kind::Correlation, id),
            BuiltIn::Streams => self.term(Kind::Streams, ""),
            // No event has an empty category, whereas that name among the streams' lists is taken.
            BuiltIn::ByCategory(category) | BuiltIn::StreamsOfCategory(category @ "") => {
                self.term(Kind::Category, category)
            }
            BuiltIn::StreamsOfCategory(category) => self.term(Kind::Streams, category),
        }
    }

    pub fn fingerprint(&self, id: Uuid) -> Fingerprint {
        Fingerprint::from_hash(sip::SipHasher13::new_with_keys(self.0, self.1).hash(id.as_bytes()))
    }
}
