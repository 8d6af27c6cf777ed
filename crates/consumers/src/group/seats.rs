//! A group's consumers, and which of them gets each event that is ready. Older events go first.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::info::{MemberInfo, Rate};
use super::items::Key;
use super::{Joining, Strategy};

/// How many of a consumer's times are kept for `extra_statistics`.
const TIMES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MemberId(pub u64);

/// Events that are ready, each with the hash that pins it.
type Ready = BTreeMap<Key, u64>;

pub(super) struct Seats {
    strategy: Strategy,
    seats: Vec<Seat>,
    /// Those for any consumer. With a pinned strategy, only while there is none.
    ready: Ready,
    /// The seat to try first, with round robin.
    turn: usize,
}

pub(super) struct Seat {
    pub id: MemberId,
    joining: Joining,
    /// How many events it has been given and has not answered.
    out: usize,
    /// How many of them take none of its room.
    pub excused: usize,
    /// Those of them that it has not yet fetched.
    pub unsent: Vec<Key>,
    pinned: Ready,
    bell: Arc<Notify>,
    rate: Rate,
    times: VecDeque<Duration>,
}

impl Seats {
    pub fn new(strategy: Strategy) -> Self {
        Self { strategy, seats: Vec::new(), ready: Ready::new(), turn: 0 }
    }

    pub fn len(&self) -> usize {
        self.seats.len()
    }

    pub fn get(&mut self, id: MemberId) -> Option<&mut Seat> {
        self.seats.iter_mut().find(|seat| seat.id == id)
    }

    pub fn join(&mut self, id: MemberId, joining: Joining, bell: Arc<Notify>) {
        let (unsent, pinned, rate, times) = Default::default();
        self.seats.push(Seat { id, joining, out: 0, excused: 0, unsent, pinned, bell, rate, times });
        self.pin_anew();
    }

    pub fn leave(&mut self, id: MemberId) {
        let Some(index) = self.seats.iter().position(|seat| seat.id == id) else { return };
        let mut seat = self.seats.remove(index);
        self.ready.append(&mut seat.pinned);
        seat.bell.notify_one();
        self.pin_anew();
    }

    fn pin_anew(&mut self) {
        if self.strategy.is_pinned() {
            let pinned = self.seats.iter_mut().map(|seat| &mut seat.pinned);
            let all: Vec<_> = pinned.chain([&mut self.ready]).flat_map(mem::take).collect();
            all.into_iter().for_each(|(key, pin)| self.offer(key, pin));
        }
    }

    pub fn offer(&mut self, key: Key, pin: u64) {
        self.queue(pin).insert(key, pin);
    }

    pub fn withdraw(&mut self, key: Key, pin: u64) {
        self.queue(pin).remove(&key);
    }

    /// Rendezvous hashing, so that a consumer who comes or goes moves only its own share of the streams.
    fn queue(&mut self, pin: u64) -> &mut Ready {
        let weight = |seat: &&mut Seat| {
            let product =
                u128::from(pin ^ seat.id.0.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * 0xd6e8_feb8_6659_fd93;
            product as u64 ^ (product >> 64) as u64
        };
        match self.strategy.is_pinned().then(|| self.seats.iter_mut().max_by_key(weight)).flatten() {
            Some(seat) => &mut seat.pinned,
            None => &mut self.ready,
        }
    }

    /// Gives one ready event to a consumer that has room.
    pub fn assign(&mut self) -> Option<(Key, MemberId)> {
        let count = self.seats.len();
        let index = (0..count).map(|offset| (self.turn + offset) % count).find(|index| {
            let seat = &self.seats[*index];
            seat.has_room() && !(seat.pinned.is_empty() && self.ready.is_empty())
        })?;
        self.turn = if self.strategy == Strategy::DispatchToSingle { 0 } else { index + 1 };
        let seat = &mut self.seats[index];
        let (key, _) = seat.pinned.pop_first().or_else(|| self.ready.pop_first())?;
        if seat.unsent.is_empty() {
            seat.bell.notify_one();
        }
        seat.unsent.push(key);
        seat.out += 1;
        Some((key, seat.id))
    }

    /// How many events are ready.
    pub fn ready(&self) -> usize {
        self.ready.len() + self.seats.iter().map(|seat| seat.pinned.len()).sum::<usize>()
    }

    pub fn any_has_room(&self) -> bool {
        self.seats.iter().any(Seat::has_room)
    }

    pub fn each(&mut self) -> impl Iterator<Item = &mut Seat> {
        self.seats.iter_mut()
    }
}

impl Drop for Seats {
    /// Its consumers then find that they have no seat.
    fn drop(&mut self) {
        self.seats.iter().for_each(|seat| seat.bell.notify_one());
    }
}

impl Seat {
    fn has_room(&self) -> bool {
        self.out.saturating_sub(self.excused) < self.joining.room
    }

    /// One of its events is no longer its to answer.
    pub fn release(&mut self) {
        self.out -= 1;
    }

    pub fn count_sent(&mut self, events: usize) {
        self.rate.total += events as u64;
    }

    pub fn count_time(&mut self, time: Duration) {
        if self.times.len() == TIMES {
            self.times.pop_front();
        }
        self.times.push_back(time);
    }

    pub fn info(&mut self) -> MemberInfo {
        let Joining { room, name, user, from } = self.joining.clone();
        let mut times = Vec::from(self.times.clone());
        times.sort();
        let (per_second, recently) = self.rate.measure();
        MemberInfo {
            name,
            user,
            from,
            room,
            in_flight: self.out,
            sent: self.rate.total,
            per_second,
            recently,
            times,
        }
    }
}
