//! What one group of events does to the index, held back until the group is durable.
//!
//! Everything here follows from the frames alone, so a replay of the log builds the same lists.

use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustc_hash::FxHashMap;

use super::list::{CHUNK, Entry, RECENT};
use super::{Chunk, Fingerprint, Hasher, Index, Kind, List, Term, View};
use crate::frame::{Frame, Text, flag};
use crate::{Owner, Position, Revision, StorageError, StreamMetadata, names, owner};

/// Clearing a map costs its capacity, so one huge group must not slow all later ones.
const KEPT_CAPACITY: usize = 512;

pub(crate) struct Stage {
    index: Arc<Index>,
    lists: FxHashMap<Term, Staged>,
    chunks: FxHashMap<(Term, u64), Chunk>,
    firsts: FxHashMap<(Term, Fingerprint), u64>,
    head: Position,
    log_bytes: usize,
    changed: Vec<Term>,
    last_terms: [(String, Option<Term>); 8],
}

/// A list is shared with readers until it is first changed.
enum Staged {
    Fetched(Arc<List>),
    Changed(List),
}

impl Staged {
    fn list(&self) -> &List {
        match self {
            Self::Fetched(list) => list,
            Self::Changed(list) => list,
        }
    }
}

impl Stage {
    pub fn new(index: Arc<Index>) -> Self {
        let head = index.head();
        let (lists, chunks, firsts, last_terms) = Default::default();
        Self { index, lists, chunks, firsts, head, log_bytes: 0, changed: Vec::new(), last_terms }
    }

    /// The last position staged, or else committed.
    pub fn head(&self) -> Position {
        self.head
    }

    /// The same as the hasher gives. Neighbouring events mostly share their names, so the last is remembered.
    pub fn term(&mut self, kind: Kind, name: &str) -> Term {
        match &mut self.last_terms[kind as usize] {
            (last, Some(term)) if last == name => *term,
            (last, term) => {
                name.clone_into(last);
                *term.insert(self.index.hasher.term(kind, name))
            }
        }
    }

    /// A list as staged so far. It is kept at hand, since the writer is about to add to it.
    pub fn fetch(&mut self, term: Term) -> Result<&List, StorageError> {
        Ok(self.slot(term)?.list())
    }

    /// The revision of the event with this id, if it was first in its append or is among the stream's newest.
    pub fn find(&mut self, stream: Term, id: Fingerprint) -> Result<Option<u64>, StorageError> {
        let list = self.fetch(stream)?;
        let newest = list.recent.len().saturating_sub(RECENT);
        let found =
            list.recent.iter().enumerate().rposition(|(i, entry)| {
                entry.fingerprint() == id && (i >= newest || entry.is_first_of_append())
            });
        if found.is_some() || list.chunks == 0 {
            return Ok(found.map(|i| list.sealed_len() + i as u64));
        }
        match self.firsts.get(&(stream, id)) {
            Some(revision) => Ok(Some(*revision)),
            None => self.index.sealed_first(stream, id),
        }
    }

    /// Adds the next event. After an error the stage must be discarded.
    pub fn record(&mut self, frame: Frame<'_>) -> Result<(), StorageError> {
        assert_eq!(frame.position().0, self.head.0 + 1, "events are indexed in order, with no gaps");
        self.head = frame.position();
        self.log_bytes += frame.0.len();

        let name = frame.text(Text::Stream);
        let stream = self.term(Kind::Stream, name);
        let id = self.hasher().fingerprint(frame.id());
        self.push(stream, Entry::of_stream(self.head.0, id, frame.has(flag::FIRST_IN_STREAM)))?;
        if !frame.has(flag::OWNED) {
            self.change(stream)?.owner = None;
        }

        if frame.has(flag::UNLISTED) {
            if let Some((owner, (claimed, first))) =
                Owner::of_claims(name).zip(owner::parse_claim(frame.data()))
            {
                self.raise_floor(claimed, |_| first)?.owner = Some(owner.clone());
                self.change(stream)?.owner = Some(owner);
            }
            return names::described_by(name)
                .map_or(Ok(()), |stream| self.set_metadata(stream, frame.data()).map(drop));
        }

        let event_type = frame.text(Text::Type);
        self.add(Kind::Type, event_type)?;
        for tag in frame.tags() {
            self.add(Kind::Tag, tag)?;
        }
        if let correlation = frame.text(Text::Correlation)
            && !correlation.is_empty()
        {
            self.add(Kind::Correlation, correlation)?;
        }

        let deletes = if frame.revision() == Revision::DELETED {
            self.change(stream)?.tombstoned = true;
            self.index.hiding.insert(stream);
            names::category_of(name).map_or(Ok(()), |category| self.add(Kind::Tombstones, category))?;
            true
        } else if let Some(described) = names::described_by(name) {
            let deletes = self.set_metadata(described, frame.data())?;
            if deletes && frame.has(flag::OWNED) {
                self.raise_floor(described, List::len)?;
            }
            deletes
        } else {
            self.add_to_category(name, frame.revision())?;
            false
        };
        if deletes && event_type != names::DELETED {
            self.add(Kind::Type, names::DELETED)?;
        }
        Ok(())
    }

    /// Shows the staged events to readers, all at once. Returns the terms whose lists changed.
    pub fn publish(&mut self) -> &[Term] {
        self.changed.clear();
        let mut tails = self.index.tails.write();
        let tail = &mut tails.active;
        for (term, staged) in self.lists.drain() {
            if let Staged::Changed(list) = staged {
                tail.insert_list(term, Arc::new(list));
                self.changed.push(term);
            }
        }
        tail.chunks.extend(self.chunks.drain());
        tail.firsts.extend(self.firsts.drain());
        tail.through = self.head;
        tail.log_bytes += self.log_bytes;
        // Under the lock, so that no reader finds an event in a list and then a head below it.
        self.index.head.store(self.head.0, Ordering::Release);
        drop(tails);
        self.discard();
        &self.changed
    }

    pub fn discard(&mut self) {
        self.lists.clear();
        self.lists.shrink_to(KEPT_CAPACITY);
        self.chunks.clear();
        self.chunks.shrink_to(KEPT_CAPACITY);
        self.firsts.clear();
        self.firsts.shrink_to(KEPT_CAPACITY);
        self.head = self.index.head();
        self.log_bytes = 0;
    }

    fn add_to_category(&mut self, stream: &str, revision: Revision) -> Result<(), StorageError> {
        let starts_stream = revision.0 == 0 && !names::is_system(stream);
        if starts_stream {
            self.add(Kind::Streams, "")?;
        }
        if let Some(category) = names::category_of(stream) {
            self.add(Kind::Category, category)?;
            if starts_stream {
                self.add(Kind::Streams, category)?;
            }
        }
        Ok(())
    }

    /// Returns whether the new metadata deletes the stream.
    fn set_metadata(&mut self, stream: &str, json: &[u8]) -> Result<bool, StorageError> {
        let metadata = StreamMetadata::decode(json).expect("metadata was checked before it was stored");
        let (stream, deletes) = (self.hasher().term(Kind::Stream, stream), metadata.is_soft_delete());
        if metadata.hides_events() || metadata.acl.is_some() {
            self.index.hiding.insert(stream);
        }
        self.change(stream)?.metadata = Some(Arc::new(metadata));
        Ok(deletes)
    }

    fn raise_floor(
        &mut self,
        stream: &str,
        to: impl FnOnce(&List) -> u64,
    ) -> Result<&mut List, StorageError> {
        let stream = self.hasher().term(Kind::Stream, stream);
        let floor = to(self.fetch(stream)?);
        if floor > 0 {
            self.index.hiding.insert(stream);
        }
        let list = self.change(stream)?;
        list.floor = list.floor.max(floor);
        Ok(list)
    }

    fn add(&mut self, kind: Kind, name: &str) -> Result<(), StorageError> {
        let term = self.term(kind, name);
        self.push(term, Entry::plain(self.head.0))
    }

    fn push(&mut self, term: Term, entry: Entry) -> Result<(), StorageError> {
        if let Some((number, chunk)) = self.change(term)?.push(entry) {
            let revisions = number * CHUNK as u64..;
            let firsts = chunk.iter().zip(revisions).filter(|(entry, _)| entry.is_first_of_append());
            self.firsts.extend(firsts.map(|(entry, revision)| ((term, entry.fingerprint()), revision)));
            self.chunks.insert((term, number), chunk);
        }
        Ok(())
    }

    fn change(&mut self, term: Term) -> Result<&mut List, StorageError> {
        let staged = self.slot(term)?;
        if let Staged::Fetched(shared) = staged {
            *staged = Staged::Changed(List::clone(shared));
        }
        let Staged::Changed(list) = staged else { unreachable!("it was just made so") };
        Ok(list)
    }

    fn slot(&mut self, term: Term) -> Result<&mut Staged, StorageError> {
        Ok(match self.lists.entry(term) {
            Slot::Occupied(slot) => slot.into_mut(),
            Slot::Vacant(slot) => slot.insert(Staged::Fetched(self.index.list(term)?)),
        })
    }
}

impl View for Stage {
    fn hasher(&self) -> &Hasher {
        &self.index.hasher
    }

    fn list(&self, term: Term) -> Result<Arc<List>, StorageError> {
        match self.lists.get(&term) {
            Some(Staged::Fetched(list)) => Ok(list.clone()),
            Some(Staged::Changed(list)) => Ok(Arc::new(list.clone())),
            None => self.index.list(term),
        }
    }

    fn chunk(&self, term: Term, number: u64) -> Result<Chunk, StorageError> {
        match self.chunks.get(&(term, number)) {
            Some(chunk) => Ok(chunk.clone()),
            None => self.index.chunk(term, number),
        }
    }
}
