//! A filter of fixed size over the streams that may hide events or have an access list, so that a read of the
//! whole log needs no look-up for the others. It never forgets a stream, and a false match only costs that
//! look-up.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::Term;

const WORDS: usize = 1 << 15;

/// Bits are set before the commit that needs them is published, and the head's ordering covers them.
pub(super) struct Hiding {
    words: Box<[AtomicU64]>,
    any: AtomicBool,
}

impl Default for Hiding {
    fn default() -> Self {
        Self { words: (0..WORDS).map(|_| AtomicU64::new(0)).collect(), any: AtomicBool::new(false) }
    }
}

impl Hiding {
    pub fn insert(&self, stream: Term) {
        let (word, bits) = Self::place(stream);
        self.words[word].fetch_or(bits, Relaxed);
        self.any.store(true, Relaxed);
    }

    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub fn may_contain(&self, stream: Term) -> bool {
        let (word, bits) = Self::place(stream);
        self.words[word].load(Relaxed) & bits == bits
    }

    pub fn encode(&self) -> Vec<u8> {
        self.words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).collect()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let words: Box<[_]> =
            bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word).into()).collect();
        (words.len() == WORDS).then_some(Self { words, any: AtomicBool::new(true) })
    }

    fn place(stream: Term) -> (usize, u64) {
        let hash = stream.0 as u64;
        ((hash >> 12) as usize % WORDS, 1 << (hash % 64) | 1 << ((hash >> 6) % 64))
    }
}
