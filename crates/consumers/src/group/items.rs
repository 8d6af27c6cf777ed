//! A window's events, by key and by age.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use annals_store::Event;
use foldhash::HashMap;
use tokio::time::Instant;

use super::lanes::Lane;
use super::seats::MemberId;

/// An event shares the memory of the page that it was read in. One that outlasts this many pages gets a copy.
const SHARED_PAGES: usize = 8;

/// Replayed events sort first, and so are sent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Key {
    /// A revision of the parked stream.
    Parked(u64),
    /// A number in the source.
    Live(u64),
}

pub(super) struct Item {
    pub event: Event,
    /// In the source.
    pub number: u64,
    pub lane: Lane,
    /// The hash that picks its consumer, with a pinned strategy.
    pub pin: u64,
    pub retries: u32,
    /// How many of its deliveries may yet be answered. None if there has been no delivery.
    pub unanswered: Option<u32>,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// Behind an event of the same stream or id.
    Behind,
    Ready,
    /// Given to a consumer, and `sent` once that has fetched it.
    Out {
        to: MemberId,
        since: Instant,
        sent: bool,
    },
    /// Waiting for its retry.
    Resting(Instant),
}

#[derive(Default)]
pub(super) struct Items {
    by_key: HashMap<Key, Item>,
    /// The keys of each kind, oldest first. The first is of an event that is here, and later ones may not be.
    parked: VecDeque<Key>,
    live: VecDeque<Key>,
    /// The live keys of the last few pages.
    pages: VecDeque<Vec<Key>>,
    bytes: usize,
}

impl Items {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// `keys` are those of a page that is about to be inserted.
    pub fn begin_page(&mut self, keys: Vec<Key>) {
        self.pages.push_back(keys);
        if self.pages.len() > SHARED_PAGES {
            for key in self.pages.pop_front().unwrap_or_default() {
                self.by_key.entry(key).and_modify(|item| item.event = item.event.detached());
            }
        }
    }

    /// Keys of each kind must come in order.
    pub fn insert(&mut self, key: Key, item: Item) {
        self.bytes += item.event.size();
        self.by_key.insert(key, item);
        if let Key::Live(_) = key { &mut self.live } else { &mut self.parked }.push_back(key);
    }

    pub fn remove(&mut self, key: Key) -> Item {
        let item = self.by_key.remove(&key).expect("a key in use has its event");
        self.bytes -= item.event.size();
        let order = if let Key::Live(_) = key { &mut self.live } else { &mut self.parked };
        if order.front() == Some(&key) {
            while order.pop_front_if(|first| !self.by_key.contains_key(first)).is_some() {}
        } else if order.len() > 2 * self.by_key.len() + 1024 {
            order.retain(|key| self.by_key.contains_key(key));
        }
        item
    }

    pub fn oldest_live(&self) -> Option<&Item> {
        self.live.front().map(|key| &self[*key])
    }

    /// Its revision in the parked stream.
    pub fn oldest_parked(&self) -> Option<u64> {
        self.parked.front().map(|(Key::Parked(revision) | Key::Live(revision))| *revision)
    }

    /// In order.
    pub fn find(&self, wanted: impl Fn(&Item) -> bool) -> Vec<Key> {
        let mut keys: Vec<_> =
            self.by_key.iter().filter(|(_, item)| wanted(item)).map(|(key, _)| *key).collect();
        keys.sort_unstable();
        keys
    }
}

impl Index<Key> for Items {
    type Output = Item;

    fn index(&self, key: Key) -> &Item {
        &self.by_key[&key]
    }
}

impl IndexMut<Key> for Items {
    fn index_mut(&mut self, key: Key) -> &mut Item {
        self.by_key.get_mut(&key).expect("a key in use has its event")
    }
}
