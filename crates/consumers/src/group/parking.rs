//! A group's parked stream as it will be once all is saved, and the replay that is going through it.
//!
//! A replayed event stays in the parked stream until it is finished or parked anew, so a crash cannot lose it.

use std::ops::Range;

use crate::Parked;

pub(super) struct Parking {
    /// The revisions that have not been replayed, those of `unsaved` included.
    waiting: Range<u64>,
    unsaved: Vec<Parked>,
    replay: Option<Replay>,
    /// A replay up to here has been asked for.
    asked: Option<u64>,
}

struct Replay {
    first: u64,
    unread: Range<u64>,
    finished: u64,
}

impl Parking {
    pub fn new(waiting: Range<u64>) -> Self {
        Self { waiting, unsaved: Vec::new(), replay: None, asked: None }
    }

    pub fn add(&mut self, parked: Parked) {
        self.unsaved.push(parked);
        self.waiting.end += 1;
    }

    pub fn unsaved(&self) -> &[Parked] {
        &self.unsaved
    }

    pub fn count_saved(&mut self, count: usize) {
        self.unsaved.drain(..count);
    }

    /// How many events are parked.
    pub fn len(&self) -> u64 {
        self.waiting.end
            - self.replay.as_ref().map_or(self.waiting.start, |replay| replay.first + replay.finished)
    }

    pub fn end(&self) -> u64 {
        self.waiting.end
    }

    pub fn unparked(&self) -> u64 {
        self.waiting.start
    }

    /// Without `in_order`, it joins a replay that is under way.
    pub fn ask_replay(&mut self, stop_at: Option<u64>, in_order: bool) {
        let stop_at = stop_at.unwrap_or(u64::MAX);
        match &mut self.replay {
            Some(replay) if !in_order => {
                replay.unread.end = stop_at.clamp(replay.unread.end, self.waiting.end)
            }
            _ => self.asked = self.asked.max(Some(stop_at)),
        }
    }

    /// Returns whether one began.
    pub fn begin_replay(&mut self) -> bool {
        let Some(stop_at) = self.asked.take_if(|_| self.replay.is_none()) else { return false };
        let unread = self.waiting.start..stop_at.min(self.waiting.end);
        self.replay = (!unread.is_empty()).then_some(Replay { first: unread.start, unread, finished: 0 });
        self.replay.is_some()
    }

    pub fn is_replaying(&self) -> bool {
        self.replay.is_some()
    }

    pub fn unread(&self) -> Range<u64> {
        self.replay.as_ref().map_or(0..0, |replay| replay.unread.clone())
    }

    pub fn count_read(&mut self) {
        self.replay.as_mut().expect("only a replay reads").unread.start += 1;
    }

    pub fn count_replayed(&mut self) {
        self.replay.as_mut().expect("a replay lasts until its events are finished").finished += 1;
    }

    /// How many replayed events have been read and not finished.
    pub fn under_way(&self) -> u64 {
        self.replay.as_ref().map_or(0, |replay| replay.unread.start - replay.first - replay.finished)
    }

    /// Lets go of the events before `oldest`, the first replayed one that is not finished.
    ///
    /// With `in_order` it lets go only at the end. A crash halfway could otherwise leave a stream's later events
    /// ahead of an earlier one that was parked anew.
    pub fn advance(&mut self, oldest: Option<u64>, in_order: bool) {
        let Some(replay) = &self.replay else { return };
        let has_ended = oldest.is_none() && replay.unread.is_empty();
        if has_ended || !in_order {
            self.waiting.start = oldest.unwrap_or(replay.unread.start);
        }
        self.replay.take_if(|_| has_ended);
    }
}
