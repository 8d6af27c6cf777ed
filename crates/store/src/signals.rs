//! Wakes followers when what they follow has grown.

use event_listener::{Event, EventListener};

use crate::index::Term;

/// Followers of streams share a fixed number of bells, so a commit wakes few of them and no
/// register of followers has to be kept.
const BELLS: usize = 1024;

pub(crate) struct Signals {
    log: Event,
    lists: Box<[Event]>,
}

impl Signals {
    pub fn new() -> Self {
        Self { log: Event::new(), lists: (0..BELLS).map(|_| Event::new()).collect() }
    }

    /// Rings at the next commit that touches `term`, or with none, at any commit. It may ring early.
    pub fn listen(&self, term: Option<Term>) -> EventListener {
        term.map_or(&self.log, |term| self.bell(term)).listen()
    }

    pub fn ring(&self, terms: &[Term]) {
        for bell in terms.iter().map(|term| self.bell(*term)).chain([&self.log]) {
            bell.notify(usize::MAX);
        }
    }

    pub fn ring_all(&self) {
        for bell in self.lists.iter().chain([&self.log]) {
            bell.notify(usize::MAX);
        }
    }

    fn bell(&self, term: Term) -> &Event {
        &self.lists[term.0 as usize % BELLS]
    }
}
