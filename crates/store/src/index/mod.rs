//! The index: for each term, the list of positions that have it.
//!
//! - It is derived. Replaying the log from the stored watermark gives the same lists, and so does
//!   replaying all of it into an empty index.
//! - It holds only durable events, and only keyed hashes of their names and ids.
//! - The newest changes are in memory (the tail). They go to the shelf in bulk, so a list costs one write
//!   per flush however many events it gained.
//! - A look-up tries the tail, then the tail being flushed, then the shelf. Entries only move in that
//!   direction, so none is missed.

mod cursor;
mod flush;
mod hiding;
mod layer;
mod list;
mod postings;
mod shelf;
mod stage;
mod term;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;

pub(crate) use cursor::Cursor;
pub(crate) use flush::Flusher;
use hiding::Hiding;
use layer::{Key, Layer, Watermark};
pub(crate) use list::{Chunk, Fingerprint, List};
pub(crate) use postings::Postings;
use shelf::Shelf;
pub(crate) use stage::Stage;
pub(crate) use term::{Hasher, Kind, Term};

use crate::log::Identity;
use crate::{Options, Position, StorageError};

/// The lists as some party sees them: readers see what is committed, the writer also what it has staged.
pub(crate) trait View {
    fn hasher(&self) -> &Hasher;

    /// A term's list. It is empty if no event has the term.
    fn list(&self, term: Term) -> Result<Arc<List>, StorageError>;

    /// One of the sealed chunks that a list counts.
    fn chunk(&self, term: Term, number: u64) -> Result<Chunk, StorageError>;
}

pub(crate) struct Index {
    identity: Identity,
    hasher: Hasher,
    head: AtomicU64,
    tails: RwLock<Tails>,
    shelf: Arc<Shelf>,
    hiding: Hiding,
    empty: Arc<List>,
}

#[derive(Default)]
struct Tails {
    active: Layer,
    flushing: Option<Arc<Layer>>,
}

impl Index {
    /// Opens the stored index. One that is unreadable, or is not this store's, is dropped to be rebuilt.
    pub fn open(
        folder: Option<PathBuf>,
        identity: Identity,
        options: &Options,
    ) -> Result<Self, StorageError> {
        let cache_bytes = options.cache_bytes / 4 * 3;
        let (shelf, stored) = match Self::open_stored(folder.clone(), identity, cache_bytes) {
            Ok(opened) => opened,
            Err(cause) => {
                tracing::warn!("rebuilding the index from the log: {cause}");
                (Shelf::replace(folder, cache_bytes)?, None)
            }
        };
        let (head, hiding) = stored.unwrap_or_default();
        Ok(Self {
            identity,
            hasher: Hasher::new(identity.key),
            head: AtomicU64::new(head.0),
            tails: RwLock::default(),
            shelf: Arc::new(shelf),
            hiding,
            empty: Arc::default(),
        })
    }

    fn open_stored(
        folder: Option<PathBuf>,
        identity: Identity,
        cache_bytes: u64,
    ) -> Result<(Shelf, Option<(Position, Hiding)>), StorageError> {
        let shelf = Shelf::open(folder, cache_bytes)?;
        let watermark = shelf.get(Key::Watermark, |bytes| Watermark::decode(bytes, identity))?;
        let hiding = shelf.get(Key::Hiding, Hiding::decode)?.unwrap_or_default();
        Ok((shelf, watermark.map(|watermark| (watermark.position, hiding))))
    }

    /// The last committed position. Every list that is fetched afterwards is complete up to it.
    pub fn head(&self) -> Position {
        Position(self.head.load(Ordering::Acquire))
    }

    /// False only if no stream has ever been deleted or given metadata that hides events or has an access list.
    pub fn may_hide_any(&self) -> bool {
        self.hiding.any()
    }

    /// False only if the stream has never been deleted or given metadata that hides events or has an access list.
    pub fn may_hide(&self, stream: Term) -> bool {
        self.hiding.may_contain(stream)
    }

    fn in_tails<T>(&self, find: impl Fn(&Layer) -> Option<T>) -> Option<T> {
        let tails = self.tails.read();
        find(&tails.active).or_else(|| find(tails.flushing.as_ref()?))
    }

    /// The revision of an append's first event, among the stream's sealed chunks.
    fn sealed_first(&self, stream: Term, id: Fingerprint) -> Result<Option<u64>, StorageError> {
        match self.in_tails(|layer| layer.firsts.get(&(stream, id)).copied()) {
            Some(revision) => Ok(Some(revision)),
            None => self.shelf.get(Key::First(stream, id), layer::decode_revision),
        }
    }
}

impl View for Index {
    fn hasher(&self) -> &Hasher {
        &self.hasher
    }

    fn list(&self, term: Term) -> Result<Arc<List>, StorageError> {
        if let Some(list) = self.in_tails(|layer| layer.lists.get(&term).cloned()) {
            return Ok(list);
        }
        Ok(self.shelf.get(Key::List(term), List::decode)?.map_or_else(|| self.empty.clone(), Arc::new))
    }

    fn chunk(&self, term: Term, number: u64) -> Result<Chunk, StorageError> {
        if let Some(chunk) = self.in_tails(|layer| layer.chunks.get(&(term, number)).cloned()) {
            return Ok(chunk);
        }
        let chunk = self.shelf.get(Key::Chunk(term, number), list::decode_chunk)?;
        chunk.ok_or_else(|| self.shelf.failed("part of a list is missing"))
    }
}
