//! The events that a group has read and not finished. It touches no disk, socket or clock.
//!
//! - An event leaves only by being acknowledged, skipped or parked, or as a link whose target is gone.
//! - The checkpoint is the oldest event still here, whether or not it was ever sent.

mod remote;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use annals_store::{Event, Position, Uuid};
use tokio::sync::Notify;
use tokio::time::Instant;

pub(super) use self::remote::Tracking;
use super::ids::Ids;
use super::info::{Counts, Rate};
use super::items::{Item, Items, Key, Place};
use super::lanes::{Admission, Lanes};
use super::parking::Parking;
use super::seats::{MemberId, Seats};
use super::settings::millis;
use super::{Joining, Message, Settings, Strategy, Ticket, Verdict};
use crate::ledger::subject;
use crate::source::Page;
use crate::{Mark, Parked};

/// No more is read while this many events, or bytes of them, are in memory.
const EVENTS: usize = 50_000;
const BYTES: usize = 32 << 20;
/// Reading keeps this many events ready, so that an acknowledgement is answered at once.
const READ_AHEAD: usize = 1024;
const HELD_STREAMS: usize = 1_000_000;
/// Clients acknowledge in delayed batches, and count on timeouts being looked for only this often.
const SWEEP: Duration = Duration::from_secs(1);

pub(super) struct Window {
    settings: Settings,
    items: Items,
    /// How far the source has been read.
    pub next: u64,
    position: Position,
    ids: Ids,
    lanes: Lanes,
    hasher: RandomState,
    seats: Seats,
    resting: BTreeSet<(Instant, Key)>,
    sweep_at: Option<Instant>,
    pub parking: Parking,
    pub tracking: Option<Tracking>,
    pub paused: bool,
    pub closed: bool,
    /// Events finished or passed over, which is what makes a checkpoint due.
    pub finished: u64,
    dead_links: u64,
    rate: Rate,
}

impl Window {
    pub fn new(settings: Settings, next: u64, position: Position, parking: Parking, paused: bool) -> Self {
        Self {
            seats: Seats::new(settings.strategy),
            settings,
            items: Items::default(),
            next,
            position,
            ids: Ids::default(),
            lanes: Lanes::default(),
            hasher: RandomState::new(),
            resting: BTreeSet::new(),
            sweep_at: None,
            parking,
            tracking: None,
            paused,
            closed: false,
            finished: 0,
            dead_links: 0,
            rate: Rate::default(),
        }
    }

    /// Notes an event that is in the parked stream.
    pub fn recall(&mut self, parked: &Parked) {
        if self.settings.ordered && parked.holds_stream {
            self.lanes
                .hold(self.hasher.hash_one(&*parked.stream), (!parked.replayed).then_some(parked.number));
        }
    }

    pub fn add_page(&mut self, mut page: Page) {
        if let Some(tracking) = &self.tracking {
            let count = page.events.len();
            page.events.retain(|(position, event)| tracking.takes(*position, event));
            page.passed_over += (count - page.events.len()) as u64;
        }
        (self.next, self.position) = (page.next, page.position);
        self.finished += page.passed_over;
        self.items.begin_page(page.events.iter().map(|(number, _)| Key::Live(*number)).collect());
        for (number, event) in page.events {
            self.add(Key::Live(number), number, Some(event));
        }
    }

    /// `event` is none if it is gone.
    pub fn add(&mut self, key: Key, number: u64, event: Option<Event>) {
        let is_dead =
            |event: &Event| self.settings.resolve_links && event.link().is_some() && event.target().is_none();
        let Some(event) = event.filter(|event| !is_dead(event)) else {
            self.dead_links += 1;
            return self.count_finished(key);
        };
        let (strategy, needs_lane) =
            (self.settings.strategy, self.settings.ordered || self.settings.strategy.is_pinned());
        let lane = if needs_lane { self.hasher.hash_one(subject(&event).0) } else { 0 };
        let correlation =
            (strategy == Strategy::PinnedByCorrelation).then(|| event.resolved().correlation()).flatten();
        let pin = correlation.map_or(lane, |id| self.hasher.hash_one(id));
        self.items.insert(
            key,
            Item { event, number, lane, pin, retries: 0, unanswered: None, place: Place::Behind },
        );
        self.admit(key);
    }

    fn admit(&mut self, key: Key) {
        let admission = match self.settings.ordered {
            true => self.lanes.admit(self.items[key].lane, key),
            false => Admission::Go,
        };
        match admission {
            Admission::Go => self.claim_id(key),
            Admission::Wait => {}
            Admission::Park => self.park_behind(key),
            Admission::Settled => drop(self.remove(key)),
        }
    }

    fn claim_id(&mut self, key: Key) {
        if self.ids.claim(&self.items[key].event, key) {
            self.move_to(key, Place::Ready);
        }
    }

    /// The only way that an event's place changes, but for being assigned.
    fn move_to(&mut self, key: Key, place: Place) {
        let item = &mut self.items[key];
        match std::mem::replace(&mut item.place, place) {
            Place::Behind => {}
            Place::Ready => self.seats.withdraw(key, item.pin),
            Place::Resting(until) => drop(self.resting.remove(&(until, key))),
            Place::Out { to, sent, .. } => {
                if let Some(seat) = self.seats.get(to) {
                    seat.release();
                    if !sent {
                        seat.unsent.retain(|other| *other != key);
                    }
                }
            }
        }
        match place {
            Place::Ready => self.seats.offer(key, item.pin),
            Place::Resting(until) => drop(self.resting.insert((until, key))),
            Place::Behind | Place::Out { .. } => {}
        }
    }

    fn remove(&mut self, key: Key) -> Item {
        self.count_finished(key);
        self.items.remove(key)
    }

    fn count_finished(&mut self, key: Key) {
        self.finished += 1;
        if let Key::Parked(_) = key {
            self.parking.count_replayed();
        }
    }

    /// Takes out an event that has its id, and passes the id on.
    fn retire(&mut self, key: Key) -> Item {
        self.move_to(key, Place::Behind);
        let item = self.remove(key);
        if let Some(next) = self.ids.release(&item.event, item.unanswered.unwrap_or(0)) {
            self.move_to(next, Place::Ready);
        }
        item
    }

    fn finish(&mut self, key: Key) {
        let lane = self.retire(key).lane;
        if self.settings.ordered
            && let Some(next) = self.lanes.advance(lane)
        {
            self.claim_id(next);
        }
    }

    fn park(&mut self, key: Key, reason: &str) {
        let item = self.retire(key);
        self.set_aside(key, &item, reason);
        for behind in self.lanes.close(item.lane) {
            self.park_behind(behind);
        }
    }

    fn park_behind(&mut self, key: Key) {
        let item = self.remove(key);
        self.set_aside(key, &item, "an earlier event of its stream is parked");
    }

    fn set_aside(&mut self, key: Key, item: &Item, reason: &str) {
        let (holds_stream, replayed) = (self.settings.ordered, matches!(key, Key::Parked(_)));
        let parked = Parked { holds_stream, replayed, ..Parked::new(item.number, &item.event, reason) };
        self.tracking.iter_mut().for_each(|tracking| tracking.count_parked(key, item, reason));
        self.recall(&parked);
        self.parking.add(parked);
    }

    fn retry(&mut self, key: Key, cause: &str, rest_from: Option<Instant>) {
        let item = &mut self.items[key];
        if item.retries >= self.settings.retries {
            let reason = format!("{cause}, on delivery {}", u64::from(item.retries) + 1);
            return self.park(key, &reason);
        }
        let wait = self.settings.backoff().after(item.retries);
        item.retries += 1;
        let until = rest_from.filter(|_| !wait.is_zero()).map(|now| now + wait);
        self.move_to(key, until.map_or(Place::Ready, Place::Resting));
    }

    /// An id that was never sent, or is finished, is ignored. A late answer counts, unless it asks for a
    /// retry that is under way already.
    pub fn answer(&mut self, by: Option<MemberId>, id: Uuid, verdict: Verdict<'_>, now: Instant) {
        let Some(key) = self.ids.answered(id) else { return };
        let item = &mut self.items[key];
        let Some(unanswered) = &mut item.unanswered else { return };
        *unanswered = unanswered.saturating_sub(1);
        let since = match item.place {
            Place::Out { to, since, sent: true } if by.is_none_or(|by| by == to) => Some((to, since)),
            _ => None,
        };
        match verdict {
            Verdict::Done => {
                if let Some((to, since)) = since.filter(|_| self.settings.extra_statistics)
                    && let Some(seat) = self.seats.get(to)
                {
                    seat.count_time(now - since);
                }
                self.finish(key);
            }
            Verdict::Retry(_) if since.is_none() => {}
            Verdict::Retry("") => self.retry(key, "its consumer asked for a retry", Some(now)),
            Verdict::Retry(reason) => self.retry(key, reason, Some(now)),
            Verdict::Park("") => self.park(key, "its consumer parked it"),
            Verdict::Park(reason) => self.park(key, reason),
        }
    }

    /// Returns false if the group has all the consumers that it may have.
    pub fn join(&mut self, id: MemberId, joining: Joining, bell: Arc<Notify>) -> bool {
        let has_room =
            self.settings.max_consumers == 0 || self.seats.len() < self.settings.max_consumers as usize;
        has_room.then(|| self.seats.join(id, joining, bell)).is_some()
    }

    /// With `keeps_events`, what the consumer was sent stays out until it is answered or times out.
    pub fn leave(&mut self, id: MemberId, keeps_events: bool) {
        let Some(unsent) = self.seats.get(id).map(|seat| std::mem::take(&mut seat.unsent)) else { return };
        self.seats.leave(id);
        unsent.into_iter().for_each(|key| self.move_to(key, Place::Ready));
        if !keeps_events {
            for key in self.out(|to, _| to == id) {
                let unanswered = &mut self.items[key].unanswered;
                *unanswered = unanswered.map(|count| count.saturating_sub(1));
                self.retry(key, "its consumer left without answering", None);
            }
        }
    }

    /// The events that a consumer has been given since it last fetched, or none if it has lost its seat.
    pub fn fetch(&mut self, id: MemberId, now: Instant) -> Option<Vec<Message>> {
        let seat = self.seats.get(id)?;
        seat.count_sent(seat.unsent.len());
        self.rate.total += seat.unsent.len() as u64;
        let messages = seat.unsent.drain(..).map(|key| {
            let item = &mut self.items[key];
            item.place = Place::Out { to: id, since: now, sent: true };
            *item.unanswered.get_or_insert(0) += 1;
            Message { event: item.event.clone(), retries: item.retries, ticket: Ticket(key) }
        });
        Some(messages.collect())
    }

    /// Does all that is due: timeouts, the ends of backoffs and of a replay, and giving out what is ready.
    pub fn advance(&mut self, now: Instant) {
        if self.sweep_at.is_some_and(|at| at <= now) {
            let timeout = millis(self.settings.timeout_ms);
            for key in self.out(|_, since| since + timeout <= now) {
                self.retry(key, "no consumer answered in time", Some(now));
            }
            self.sweep_at = (!self.out(|_, _| true).is_empty()).then(|| now + SWEEP);
        }
        while let Some(&(_, key)) = self.resting.first().filter(|(until, _)| *until <= now) {
            self.move_to(key, Place::Ready);
        }
        // Once every replayed event is in its lane, new ones can queue behind them.
        if self.parking.unread().is_empty() {
            self.lanes.end_replay().into_iter().for_each(|key| self.admit(key));
        }
        self.parking.advance(self.items.oldest_parked(), self.settings.ordered);
        if self.parking.begin_replay() && self.settings.ordered {
            self.lanes.begin_replay();
        }
        while !self.paused
            && let Some((key, to)) = self.seats.assign()
        {
            let item = &mut self.items[key];
            item.place = Place::Out { to, since: now, sent: false };
            if self.tracking.is_none() {
                self.sweep_at.get_or_insert(now + SWEEP);
            }
        }
    }

    fn out(&self, wanted: impl Fn(MemberId, Instant) -> bool) -> Vec<Key> {
        self.items.find(|item| matches!(item.place, Place::Out { to, since, .. } if wanted(to, since)))
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub fn wake_at(&self) -> Option<Instant> {
        self.sweep_at.into_iter().chain(self.resting.first().map(|(until, _)| *until)).min()
    }

    pub fn wants_events(&self) -> bool {
        let is_full =
            self.items.len() + self.parking.unsaved().len() >= EVENTS || self.items.bytes() >= BYTES;
        !is_full && !self.holds_too_many() && (self.items.len() == 0 || self.is_hungry())
    }

    /// A replay goes on in a full window too, because what fills it may be waiting for that replay.
    pub fn wants_parked(&self) -> bool {
        let has_room = self.items.len() < 2 * EVENTS && self.items.bytes() < 2 * BYTES;
        !self.parking.unread().is_empty()
            && (self.items.oldest_parked().is_none() || has_room && self.is_hungry())
    }

    fn is_hungry(&self) -> bool {
        !self.paused && (self.seats.any_has_room() || self.seats.len() > 0 && self.seats.ready() < READ_AHEAD)
    }

    pub fn holds_too_many(&self) -> bool {
        self.lanes.held() >= HELD_STREAMS
    }

    pub fn mark(&self) -> Mark {
        Mark {
            next: self.items.oldest_live().map_or(self.next, |item| item.number),
            unparked: self.parking.unparked(),
        }
    }

    pub fn position(&self) -> Position {
        self.items.oldest_live().map_or(self.position, |item| Position(item.event.position().0 - 1))
    }

    /// How many events of the source are here.
    pub fn unfinished(&self) -> u64 {
        self.items.len() as u64 - self.parking.under_way()
    }

    /// `end` is the number that the source's next event will have.
    pub fn counts(&mut self, end: u64) -> Counts {
        let in_flight = self.out(|_, _| true).len();
        let retrying =
            self.items.find(|item| item.retries > 0 && !matches!(item.place, Place::Out { .. })).len();
        let (per_second, recently) = self.rate.measure();
        Counts {
            live: self.next >= end,
            replaying: self.parking.is_replaying(),
            buffered: self.items.len() - in_flight - retrying,
            retrying,
            in_flight,
            held_streams: self.lanes.held(),
            dead_links: self.dead_links,
            sent: self.rate.total,
            per_second,
            recently,
            consumers: self.seats.each().map(|seat| seat.info()).collect(),
        }
    }

    /// Takes every consumer's seat away, and lets no other join.
    pub fn close(&mut self) {
        self.closed = true;
        let ids: Vec<_> = self.seats.each().map(|seat| seat.id).collect();
        ids.into_iter().for_each(|id| self.leave(id, true));
    }
}
