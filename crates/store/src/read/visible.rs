//! Whether an event that was found outside its own stream is one that its stream still shows.

use std::collections::hash_map::Entry;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::StreamView;
use crate::index::{Kind, Term, View};
use crate::store::Shared;
use crate::{Event, Revision, StorageError, names};

/// Remembers each stream's rules, so it should last for one page only.
pub(super) struct Visible<'a> {
    shared: &'a Shared,
    rules: FxHashMap<Term, Rules>,
}

struct Rules {
    first_kept: u64,
    expiry: Option<Timestamp>,
}

impl<'a> Visible<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self { shared, rules: FxHashMap::default() }
    }

    pub fn includes(&mut self, event: &Event) -> Result<bool, StorageError> {
        let index = &self.shared.index;
        let is_metadata = event.is_system() && names::described_by(event.stream()).is_some();
        if !is_metadata && !index.may_hide_any() {
            return Ok(true);
        }
        let term = index.hasher().term(Kind::Stream, event.stream());
        if !is_metadata && !index.may_hide(term) {
            return Ok(true);
        }
        let rules = match self.rules.entry(term) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                let stream = StreamView::open(self.shared, event.stream().to_owned())?;
                slot.insert(Rules { first_kept: stream.first_kept(), expiry: stream.expiry(self.shared) })
            }
        };
        let kept = (rules.first_kept..Revision::DELETED.0).contains(&event.revision().0);
        Ok(kept && rules.expiry.is_none_or(|expiry| event.recorded() > expiry))
    }
}
