//! Which event an answer is for. Consumers answer by id, and ids can repeat across streams.
//!
//! - Two events with one id are never out together.
//! - An event that timed out may be answered late, after it is finished. That answer must not finish another event
//!   with its id. Mistaking a true answer for such a late one only costs a retry.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use annals_store::{Event, Position, Uuid};
use foldhash::HashMap;
use quick_cache::unsync::Cache;

use super::items::Key;

/// How many finished events are remembered for their late answers.
const OWED: usize = 50_000;

pub(super) struct Ids {
    /// The event that each id now means, and those that wait to have it.
    holders: HashMap<Uuid, (Key, VecDeque<Key>)>,
    /// Finished events, and how many answers may yet come for each.
    owed: Cache<Uuid, (Position, u32)>,
}

impl Default for Ids {
    fn default() -> Self {
        Self { holders: HashMap::default(), owed: Cache::new(OWED) }
    }
}

impl Ids {
    /// Returns whether it has its id now. If not, a [`release`](Self::release) will return it.
    pub fn claim(&mut self, event: &Event, key: Key) -> bool {
        let id = event.id();
        // A late answer is good for a replay of the same event.
        if !self.owed.is_empty()
            && self.owed.peek(&id).is_some_and(|(position, _)| *position == event.position())
        {
            self.owed.remove(&id);
        }
        match self.holders.entry(id) {
            Entry::Occupied(mut taken) => {
                taken.get_mut().1.push_back(key);
                false
            }
            Entry::Vacant(free) => {
                free.insert((key, VecDeque::new()));
                true
            }
        }
    }

    /// Returns the next event with that id.
    pub fn release(&mut self, event: &Event, unanswered: u32) -> Option<Key> {
        let id = event.id();
        if unanswered > 0 {
            self.owed.insert(id, (event.position(), unanswered));
        }
        let (_, mut waiting) = self.holders.remove(&id).expect("it had its id");
        let next = waiting.pop_front()?;
        self.holders.insert(id, (next, waiting));
        Some(next)
    }

    /// Takes one answer, and returns the event that it is for.
    pub fn answered(&mut self, id: Uuid) -> Option<Key> {
        if !self.owed.is_empty()
            && let Some((_, (position, count))) = self.owed.remove(&id)
        {
            if count > 1 {
                self.owed.insert(id, (position, count - 1));
            }
            return None;
        }
        self.holders.get(&id).map(|(key, _)| *key)
    }
}
