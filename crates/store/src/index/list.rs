//! The positions of one term, in order.
//!
//! The newest entries are in the list itself, so a short stream is one look-up. Older ones are sealed into
//! chunks of a fixed size that never change. So entry `n` is found by arithmetic, and a reader that holds
//! a list holds a snapshot.

use std::sync::Arc;

use integer_encoding::VarInt;

use crate::{Owner, StreamMetadata};

pub(super) const CHUNK: usize = 128;
/// A list keeps at least this many entries unsealed. A retry is known by any of their ids.
pub(super) const RECENT: usize = 32;

/// A keyed 63-bit hash of an event id. Ids are compared only within one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Fingerprint(pub(super) u64);

impl Fingerprint {
    pub(super) fn from_hash(hash: u64) -> Self {
        Self(hash & !1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub position: u64,
    /// In a stream's list, the fingerprint, with the low bit set for an append's first event. Else zero.
    id: u64,
}

impl Entry {
    pub(super) fn plain(position: u64) -> Self {
        Self { position, id: 0 }
    }

    pub(super) fn of_stream(position: u64, id: Fingerprint, first_of_append: bool) -> Self {
        Self { position, id: id.0 | u64::from(first_of_append) }
    }

    pub fn fingerprint(self) -> Fingerprint {
        Fingerprint::from_hash(self.id)
    }

    pub(super) fn is_first_of_append(self) -> bool {
        self.id & 1 == 1
    }
}

pub(crate) type Chunk = Arc<[Entry]>;

#[derive(Debug, Default)]
pub(crate) struct List {
    pub(super) chunks: u64,
    pub(super) recent: Vec<Entry>,
    pub metadata: Option<Arc<StreamMetadata>>,
    /// The last entry is the stream's tombstone.
    pub tombstoned: bool,
    /// Who claimed the stream, if nobody else has written it since.
    pub owner: Option<Owner>,
    /// Revisions below this were there before a claim or were cleared by an owner, and never show again.
    pub floor: u64,
}

impl Clone for List {
    /// A list is cloned to be added to, so the clone has room.
    fn clone(&self) -> Self {
        let mut recent = Vec::with_capacity(self.recent.len() + 1);
        recent.extend_from_slice(&self.recent);
        let (metadata, owner) = (self.metadata.clone(), self.owner.clone());
        Self { chunks: self.chunks, recent, metadata, tombstoned: self.tombstoned, owner, floor: self.floor }
    }
}

impl List {
    pub fn len(&self) -> u64 {
        self.sealed_len() + self.recent.len() as u64
    }

    pub(super) fn sealed_len(&self) -> u64 {
        self.chunks * CHUNK as u64
    }

    /// The first revision that its floor, `$tb` and `$maxCount` leave visible. It can be past the end.
    pub fn first_kept(&self) -> u64 {
        self.metadata.as_ref().map_or(0, |metadata| metadata.first_kept(self.len())).max(self.floor)
    }

    pub fn is_soft_deleted(&self) -> bool {
        self.metadata.as_ref().is_some_and(|metadata| metadata.is_soft_delete())
    }

    /// Adds an entry. Returns a chunk and its number if that sealed one.
    pub(super) fn push(&mut self, entry: Entry) -> Option<(u64, Chunk)> {
        self.recent.push(entry);
        (self.recent.len() == CHUNK + RECENT).then(|| {
            self.chunks += 1;
            (self.chunks - 1, self.recent.drain(..CHUNK).collect())
        })
    }

    /// Roughly what it takes up in the tail, its slot in the map included.
    pub(super) fn memory(&self) -> usize {
        let metadata = self.metadata.as_ref().map_or(0, |metadata| 100 + metadata.json.len());
        let owner = self.owner.as_ref().map_or(0, |owner| owner.claims().len());
        184 + self.recent.capacity() * size_of::<Entry>() + metadata + owner
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let was_owned = self.owner.is_some() || self.floor > 0;
        write_number(self.chunks << 2 | u64::from(was_owned) << 1 | u64::from(self.tombstoned), out);
        encode_entries(&self.recent, out);
        if was_owned {
            let owner = self.owner.as_ref().map_or("", Owner::claims);
            write_number(self.floor, out);
            write_number(owner.len() as u64, out);
            out.extend_from_slice(owner.as_bytes());
        }
        if let Some(metadata) = &self.metadata {
            out.extend_from_slice(metadata.json.as_bytes());
        }
    }

    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let first = read_number(&mut bytes)?;
        let recent = decode_entries(&mut bytes)?;
        let (mut owner, mut floor) = (None, 0);
        if first & 2 != 0 {
            floor = read_number(&mut bytes)?;
            let length = read_number(&mut bytes)? as usize;
            owner = Owner::of_claims(str::from_utf8(bytes.split_off(..length)?).ok()?);
        }
        let metadata = match bytes {
            [] => None,
            json => Some(Arc::new(StreamMetadata::decode(json).ok()?)),
        };
        Some(Self { chunks: first >> 2, recent, metadata, tombstoned: first & 1 == 1, owner, floor })
    }
}

pub(super) fn encode_entries(entries: &[Entry], out: &mut Vec<u8>) {
    let has_ids = entries.iter().any(|entry| entry.id != 0);
    write_number((entries.len() as u64) << 1 | u64::from(has_ids), out);
    let mut previous = 0;
    for entry in entries {
        write_number(entry.position - previous, out);
        previous = entry.position;
        if has_ids {
            out.extend_from_slice(&entry.id.to_le_bytes());
        }
    }
}

fn decode_entries(bytes: &mut &[u8]) -> Option<Vec<Entry>> {
    let first = read_number(bytes)?;
    let (count, has_ids) = ((first >> 1) as usize, first & 1 == 1);
    let mut entries = Vec::with_capacity(count.min(bytes.len()) + 1);
    let mut position = 0;
    for _ in 0..count {
        position += read_number(bytes)?;
        let id = if has_ids { u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?) } else { 0 };
        entries.push(Entry { position, id });
    }
    Some(entries)
}

pub(super) fn decode_chunk(mut bytes: &[u8]) -> Option<Chunk> {
    decode_entries(&mut bytes).filter(|entries| entries.len() == CHUNK).map(Chunk::from)
}

pub(super) fn write_number(number: u64, out: &mut Vec<u8>) {
    let mut bytes = [0; 10];
    let length = number.encode_var(&mut bytes);
    out.extend_from_slice(&bytes[..length]);
}

pub(super) fn read_number(bytes: &mut &[u8]) -> Option<u64> {
    let (number, length) = u64::decode_var(bytes)?;
    *bytes = &bytes[length..];
    Some(number)
}
