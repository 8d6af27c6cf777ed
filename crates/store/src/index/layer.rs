//! Changes to the index that are still in memory, and the keys and values that they become on the shelf.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::list::{self, CHUNK, Entry};
use super::{Chunk, Fingerprint, List, Term};
use crate::frame::take;
use crate::log::Identity;
use crate::{Position, StorageError};

/// A stored index of any other version is rebuilt.
const INDEX_VERSION: u32 = 3;

/// The order of the variants is the order of their bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    List(Term),
    Chunk(Term, u64),
    /// An append's first event that is now in a sealed chunk. The value is its revision.
    First(Term, Fingerprint),
    Hiding,
    Watermark,
}

impl Key {
    pub fn with_bytes<T>(self, visit: impl FnOnce(&[u8]) -> T) -> T {
        let (space, term, number, length) = match self {
            Self::List(term) => (1, term.0, 0, 17),
            Self::Chunk(term, number) => (2, term.0, number, 25),
            Self::First(term, id) => (3, term.0, id.0, 25),
            Self::Hiding => (4, 0, 0, 1),
            Self::Watermark => (5, 0, 0, 1),
        };
        let mut bytes = [space; 25];
        bytes[1..17].copy_from_slice(&term.to_be_bytes());
        bytes[17..].copy_from_slice(&number.to_be_bytes());
        visit(&bytes[..length])
    }
}

/// Takes one key and its value.
pub(super) type Write<'a> = &'a mut dyn FnMut(Key, &[u8]) -> Result<(), StorageError>;

/// How far the shelf is complete. It is written in the same step as what it covers.
pub(super) struct Watermark {
    pub position: Position,
}

impl Watermark {
    fn owner(identity: Identity) -> Vec<u8> {
        [&INDEX_VERSION.to_le_bytes()[..], identity.store.as_bytes(), &identity.timeline.to_le_bytes()]
            .concat()
    }

    pub fn encode(&self, identity: Identity) -> Vec<u8> {
        [Self::owner(identity), self.position.0.to_le_bytes().to_vec()].concat()
    }

    pub fn decode(bytes: &[u8], identity: Identity) -> Option<Self> {
        let position = bytes.strip_prefix(Self::owner(identity).as_slice()).filter(|rest| rest.len() == 8)?;
        Some(Self { position: Position(u64::from_le_bytes(take(position, 0))) })
    }
}

pub(super) fn decode_revision(mut bytes: &[u8]) -> Option<u64> {
    list::read_number(&mut bytes)
}

#[derive(Default)]
pub(super) struct Layer {
    pub lists: FxHashMap<Term, Arc<List>>,
    pub chunks: FxHashMap<(Term, u64), Chunk>,
    pub firsts: FxHashMap<(Term, Fingerprint), u64>,
    /// The last position that these changes cover.
    pub through: Position,
    /// Bytes of log that they cover, which a restart would read again.
    pub log_bytes: usize,
    list_memory: usize,
}

impl Layer {
    pub fn insert_list(&mut self, term: Term, list: Arc<List>) {
        self.list_memory += list.memory();
        if let Some(old) = self.lists.insert(term, list) {
            self.list_memory -= old.memory();
        }
    }

    pub fn memory(&self) -> usize {
        self.list_memory + self.chunks.len() * (CHUNK * size_of::<Entry>() + 100) + self.firsts.len() * 96
    }

    /// Gives `write` every key and value, in key order.
    pub fn write_sorted(&self, write: Write<'_>) -> Result<(), StorageError> {
        let mut value = Vec::new();
        let mut emit = |key, encode: &dyn Fn(&mut Vec<u8>)| {
            value.clear();
            encode(&mut value);
            write(key, &value)
        };
        for (term, list) in sorted(&self.lists) {
            emit(Key::List(term), &|out| list.encode(out))?;
        }
        for ((term, number), chunk) in sorted(&self.chunks) {
            emit(Key::Chunk(term, number), &|out| list::encode_entries(chunk, out))?;
        }
        for ((term, id), revision) in sorted(&self.firsts) {
            emit(Key::First(term, id), &|out| list::write_number(*revision, out))?;
        }
        Ok(())
    }
}

fn sorted<K: Copy + Ord, V>(map: &FxHashMap<K, V>) -> Vec<(K, &V)> {
    let mut entries: Vec<_> = map.iter().map(|(key, value)| (*key, value)).collect();
    entries.sort_unstable_by_key(|(key, _)| *key);
    entries
}
