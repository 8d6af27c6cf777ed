//! The header that starts every file of the log: what the file is, its format version, and whose it is.

use uuid::Uuid;

use crate::frame::{put, take};
use crate::{FORMAT_VERSION, Position};

pub(super) const HEADER_BYTES: usize = 80;

const VERSION: usize = 8;
const TIMELINE: usize = 12;
const STORE: usize = 16;
const KEY: usize = 32;
const SEGMENT: usize = 48;
const POSITION: usize = 56;
const CHAIN: usize = 64;
const CHECKSUM: usize = 76;

/// What makes a store itself. Every file repeats it, so that the log alone is enough to open the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub store: Uuid,
    pub timeline: u32,
    /// Keys the index's hashes and the groups' checksums, so that no writer can forge either.
    pub key: [u8; 16],
}

impl Identity {
    pub fn random() -> Self {
        Self { store: Uuid::new_v4(), timeline: 0, key: Uuid::new_v4().into_bytes() }
    }

    /// A checksum's starting value that is peculiar to this store and to `place`.
    pub(super) fn salt(&self, place: u64) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.key);
        hasher.update(&place.to_le_bytes());
        hasher.finalize()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Segment,
    Offsets,
    Closed,
    Torn,
}

impl Kind {
    fn magic(self) -> [u8; 8] {
        match self {
            Self::Segment => *b"ANNALSLG",
            Self::Offsets => *b"ANNALSOF",
            Self::Closed => *b"ANNALSCL",
            Self::Torn => *b"ANNALSTT",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub identity: Identity,
    pub segment: u64,
    /// The first position that the file is about.
    pub position: Position,
    /// The chained checksum of all groups before that position.
    pub chain: u32,
}

pub(super) enum BadHeader {
    Damaged,
    Version(u32),
}

impl Header {
    pub fn encode(&self, kind: Kind) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        put(&mut bytes, 0, kind.magic());
        put(&mut bytes, VERSION, FORMAT_VERSION.to_le_bytes());
        put(&mut bytes, TIMELINE, self.identity.timeline.to_le_bytes());
        put(&mut bytes, STORE, self.identity.store.into_bytes());
        put(&mut bytes, KEY, self.identity.key);
        put(&mut bytes, SEGMENT, self.segment.to_le_bytes());
        put(&mut bytes, POSITION, self.position.0.to_le_bytes());
        put(&mut bytes, CHAIN, self.chain.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..CHECKSUM]);
        put(&mut bytes, CHECKSUM, checksum.to_le_bytes());
        bytes
    }

    /// Every later format keeps the magic, version and checksum where they are, so that damage to the
    /// version is never taken for a newer format.
    pub fn decode(bytes: &[u8; HEADER_BYTES], kind: Kind) -> Result<Self, BadHeader> {
        let sound = crc32fast::hash(&bytes[..CHECKSUM]) == u32::from_le_bytes(take(bytes, CHECKSUM));
        if !sound || take(bytes, 0) != kind.magic() {
            return Err(BadHeader::Damaged);
        }
        match u32::from_le_bytes(take(bytes, VERSION)) {
            FORMAT_VERSION => Ok(Self {
                identity: Identity {
                    store: Uuid::from_bytes(take(bytes, STORE)),
                    timeline: u32::from_le_bytes(take(bytes, TIMELINE)),
                    key: take(bytes, KEY),
                },
                segment: u64::from_le_bytes(take(bytes, SEGMENT)),
                position: Position(u64::from_le_bytes(take(bytes, POSITION))),
                chain: u32::from_le_bytes(take(bytes, CHAIN)),
            }),
            other => Err(BadHeader::Version(other)),
        }
    }
}

/// The CRC-32 of `bytes`, continued from `start`.
pub(super) fn checksum(start: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(start);
    hasher.update(bytes);
    hasher.finalize()
}
