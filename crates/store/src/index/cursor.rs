//! Moves about in one list, by entry number or by position.

use std::sync::Arc;

use super::list::{CHUNK, Entry};
use super::{Chunk, List, Term, View};
use crate::StorageError;

pub(crate) struct Cursor {
    term: Term,
    pub list: Arc<List>,
    /// The chunk last used, and its number.
    loaded: Option<(u64, Chunk)>,
}

impl Cursor {
    pub fn open(view: &impl View, term: Term) -> Result<Self, StorageError> {
        Ok(Self { term, list: view.list(term)?, loaded: None })
    }

    /// Entry number `n`, which must be less than the list's length.
    #[inline]
    pub fn entry(&mut self, view: &impl View, n: u64) -> Result<Entry, StorageError> {
        let part = (n / CHUNK as u64).min(self.list.chunks);
        Ok(self.part(view, part)?[(n - part * CHUNK as u64) as usize])
    }

    /// How many entries are before `position`.
    pub fn rank(&mut self, view: &impl View, position: u64) -> Result<u64, StorageError> {
        if self.list.recent.last().is_none_or(|last| last.position < position) {
            return Ok(self.list.len());
        }
        // Looks for the first part that reaches `position`. Most searches end near where the last one did,
        // so this strides outwards from there, and bisects once it has overshot.
        let (mut low, mut high) = (0, if position <= 1 { 0 } else { self.list.chunks });
        let mut probe = self.loaded.as_ref().map_or(high, |(number, _)| *number).min(high);
        if self.list.recent[0].position <= position {
            low = high;
        }
        let mut stride = 1;
        while low < high {
            let part = self.part(view, probe)?;
            if part[part.len() - 1].position < position {
                (low, probe) = (probe + 1, probe.saturating_add(stride));
            } else if part[0].position <= position {
                (low, high) = (probe, probe);
            } else {
                (high, probe) = (probe, probe.wrapping_sub(stride));
            }
            stride = stride.saturating_mul(2);
            if !(low..high).contains(&probe) {
                probe = low.midpoint(high);
            }
        }
        Ok(low * CHUNK as u64
            + self.part(view, low)?.partition_point(|entry| entry.position < position) as u64)
    }

    /// A sealed chunk, or for the number after the last of them, the recent entries.
    #[inline]
    fn part(&mut self, view: &impl View, number: u64) -> Result<&[Entry], StorageError> {
        if number == self.list.chunks {
            return Ok(&self.list.recent);
        }
        if self.loaded.as_ref().is_none_or(|(loaded, _)| *loaded != number) {
            self.loaded = Some((number, view.chunk(self.term, number)?));
        }
        Ok(&self.loaded.as_ref().expect("it was just loaded").1)
    }
}
