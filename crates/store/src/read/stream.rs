//! One stream, stored or built in, as it stands at one moment.

use std::ops::Range;
use std::sync::Arc;

use jiff::SignedDuration;
use uuid::Uuid;

use super::links;
use crate::index::{Cursor, Kind, Term, View};
use crate::names::{self, BuiltIn};
use crate::store::Shared;
use crate::{Direction, Event, ReadError, Revision, StorageError, StreamMetadata};

pub(crate) struct StreamView {
    pub name: String,
    pub term: Term,
    cursor: Cursor,
    pub metadata: Option<Arc<StreamMetadata>>,
    pub tombstoned: bool,
}

impl StreamView {
    pub fn open(shared: &Shared, name: String) -> Result<Self, StorageError> {
        let index = &*shared.index;
        let own = index.hasher().term(Kind::Stream, &name);
        let term = BuiltIn::parse(&name).map_or(own, |built_in| index.hasher().built_in(built_in));
        let cursor = Cursor::open(index, term)?;
        let (mut metadata, mut tombstoned) = (cursor.list.metadata.clone(), cursor.list.tombstoned);
        if term != own {
            metadata = index.list(own)?.metadata.clone();
        } else if let Some(described) = names::described_by(&name) {
            metadata = Some(Arc::new(StreamMetadata { max_count: Some(1), ..Default::default() }));
            tombstoned = index.list(index.hasher().term(Kind::Stream, described))?.tombstoned;
        }
        Ok(Self { name, term, cursor, metadata, tombstoned })
    }

    /// How many events it has ever had, a tombstone included.
    pub fn len(&self) -> u64 {
        self.cursor.list.len()
    }

    pub fn last_revision(&self) -> Option<Revision> {
        self.len().checked_sub(1).map(Revision)
    }

    pub fn check_not_tombstoned(&self) -> Result<(), ReadError> {
        if self.tombstoned { Err(ReadError::Tombstoned { stream: self.name.clone() }) } else { Ok(()) }
    }

    pub fn check_exists(&self) -> Result<(), ReadError> {
        self.check_not_tombstoned()?;
        if self.len() == 0 || self.metadata.as_ref().is_some_and(|metadata| metadata.is_soft_delete()) {
            return Err(ReadError::NotFound { stream: self.name.clone() });
        }
        Ok(())
    }

    /// The first revision that a deletion, an owner, `$tb` or `$maxCount` leaves visible, or else the length.
    pub fn first_kept(&self) -> u64 {
        let by_metadata = self.metadata.as_ref().map_or(0, |metadata| metadata.first_kept(self.len()));
        if self.tombstoned { self.len() } else { by_metadata.max(self.cursor.list.floor).min(self.len()) }
    }

    /// The latest `recorded` that `$maxAge` hides.
    pub fn expiry(&self, shared: &Shared) -> Option<jiff::Timestamp> {
        let age = SignedDuration::from_secs(self.metadata.as_ref()?.max_age?.try_into().ok()?);
        (shared.clock)().checked_sub(age).ok()?.checked_sub(SignedDuration::from_nanos(1)).ok()
    }

    pub fn first_visible(&mut self, shared: &Shared) -> Result<u64, StorageError> {
        let by_age = self.expiry(shared).map_or(Ok(0), |expiry| self.recorded_by(shared, expiry))?;
        Ok(self.first_kept().max(by_age))
    }

    pub fn has_id_at(&mut self, shared: &Shared, revision: Revision, id: Uuid) -> Result<bool, StorageError> {
        let index = &*shared.index;
        Ok(revision.0 < self.len()
            && self.cursor.entry(index, revision.0)?.fingerprint() == index.hasher().fingerprint(id))
    }

    /// How many of its events had been recorded by `time`.
    pub fn recorded_by(&mut self, shared: &Shared, time: jiff::Timestamp) -> Result<u64, StorageError> {
        let index = &*shared.index;
        shared.segments.count_recorded_by(time, self.len(), |n| Ok(self.cursor.entry(index, n)?.position))
    }

    /// Reads at least one and at most `most` of `revisions`, and takes them out of that range.
    pub fn read(
        &mut self,
        shared: &Shared,
        revisions: &mut Range<u64>,
        direction: Direction,
        most: usize,
        resolve_links: bool,
    ) -> Result<Vec<Event>, StorageError> {
        let first = direction.first_of(revisions);
        let nth = |i: usize| match direction {
            Direction::Forwards => first + i as u64,
            Direction::Backwards => first - i as u64,
        };
        let count = (revisions.end - revisions.start).min(most as u64) as usize;
        let mut positions = Vec::with_capacity(count);
        for i in 0..count {
            positions.push(self.cursor.entry(&*shared.index, nth(i))?.position);
        }
        let mut events = shared.segments.read(&positions)?;

        if let Some(built_in) = BuiltIn::parse(&self.name) {
            let numbered = events.into_iter().enumerate().map(|(i, event)| (Revision(nth(i)), event));
            events = links::built_in(shared, built_in, self, numbered, resolve_links)?;
        } else if resolve_links {
            links::resolve(shared, &mut events)?;
        }
        direction.pass(nth(events.len() - 1), revisions);
        Ok(events)
    }
}
