//! Random requests and reads, drawn from few enough names that they meet.

use annals_store::{Direction, Expected, ReadOptions, Revision, Selector, StreamState, Timestamp};
use fastrand::Rng;
use serde_json::json;

use crate::model::{Model, Request, Stored};

const TYPES: &[&str] = &["Common", "Common", "Common", "Common", "Usual", "Rare"];
const CATEGORIES: &[&str] = &["order", "cart", "nothing"];
const BUILT_IN: &[&str] = &[
    "$ce-order",
    "$ce-cart",
    "$et-Common",
    "$et-Rare",
    "$et-$deleted",
    "$bc-c1",
    "$streams",
    "$category-order",
];

pub struct Random {
    pub rng: Rng,
    last_id: u128,
    sent: Vec<Request>,
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), last_id: 0, sent: Vec::new() }
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        self.rng.u32(..n) == 0
    }

    fn maybe<T>(&mut self, one_in: u32, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.one_in(one_in).then(|| make(self))
    }

    fn some<T>(&mut self, one_in: u32, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let count = self.maybe(one_in, |random| random.rng.usize(1..=2)).unwrap_or(0);
        (0..count).map(|_| make(self)).collect()
    }

    fn pick(&mut self, names: &[&str]) -> String {
        names[self.rng.usize(..names.len())].to_owned()
    }

    pub fn stream(&mut self) -> String {
        match self.rng.u32(..10) {
            0..4 => self.pick(&["order-1", "cart-1"]),
            4 => self.pick(&["plain", "$system-1"]),
            _ => format!("{}-{}", self.pick(&CATEGORIES[..2]), self.rng.u32(2..8)),
        }
    }

    pub fn readable_stream(&mut self) -> String {
        match self.rng.u32(..6) {
            0..2 => self.pick(BUILT_IN),
            2 => format!("$${}", self.stream()),
            _ => self.stream(),
        }
    }

    pub fn types(&mut self) -> Vec<String> {
        self.some(3, |random| random.pick(TYPES))
    }

    fn tag(&mut self) -> String {
        let most = if self.rng.bool() { 2 } else { 30 };
        format!("seat:{}", self.rng.u32(..most))
    }

    fn time(&mut self, model: &Model) -> Timestamp {
        let near =
            model.log.get(self.rng.usize(..=model.log.len())).map_or(0, |event| event.recorded.as_second());
        Timestamp::new(near + self.rng.i64(-2..2), self.rng.i32(0..2) * 500_000_000).unwrap()
    }

    fn expected(&mut self, model: &Model, stream: &str) -> Expected {
        match (self.rng.u32(..20), model.state(stream)) {
            (0..6, _) => Expected::Any,
            (6, _) => Expected::Exists,
            (7, _) => Expected::NoStream,
            (8, _) => Expected::Revision(Revision(self.rng.u64(..6))),
            (9, _) if self.rng.bool() => Expected::SoftDeleted,
            (9, _) => Expected::Tombstoned,
            (_, StreamState::At(last)) | (10..14, StreamState::SoftDeleted(Some(last))) => {
                Expected::Revision(last)
            }
            _ => Expected::NoStream,
        }
    }

    fn event(&mut self, model: &Model, stream: String) -> Stored {
        self.last_id += 1;
        let (event_type, data) = match self.rng.u32(..25) {
            0 => ("$>".to_owned(), format!("{}@{}", self.rng.u32(..5), self.stream())),
            1 => (self.pick(TYPES), "x".repeat(self.rng.usize(..3000))),
            _ => (self.pick(TYPES), format!("data {}", self.last_id)),
        };
        let mut tags = self.some(2, Self::tag);
        tags.dedup();
        let correlation = self.maybe(3, |random| random.pick(&["c1", "c2"]));
        let time = self.maybe(4, |random| random.time(model));
        Stored { stream, id: self.last_id, event_type, data, tags, correlation, time, ..Stored::default() }
    }

    pub fn request(&mut self, model: &Model) -> Request {
        let stream = self.stream();
        let expected = self.expected(model, &stream);
        let request = match self.rng.u32(..100) {
            0..15 if !self.sent.is_empty() => return self.retry(model),
            15..19 => Request::Delete(stream, expected),
            19 if !stream.ends_with("-1") => Request::Tombstone(stream, expected),
            20..23 => Request::Touch(stream, expected),
            23..30 => {
                let rule = self.pick(&["$maxCount", "$maxAge", "$tb", "own"]);
                let data = json!({ rule: self.rng.u32(1..40) }).to_string();
                let metadata = Stored {
                    event_type: "$metadata".into(),
                    data,
                    ..self.event(model, format!("$${stream}"))
                };
                Request::Append { events: vec![metadata], checks: Vec::new(), fail_if: None }
            }
            kind => {
                let count = if self.one_in(12) { self.rng.usize(30..200) } else { self.rng.usize(1..4) };
                let others = if kind < 50 { self.some(1, Self::stream) } else { Vec::new() };
                let mut streams = [vec![stream.clone()], others].concat();
                let events = (0..count).map(|_| {
                    let stream = streams[self.rng.usize(..streams.len())].clone();
                    self.event(model, stream)
                });
                let events = events.collect();
                streams.extend(self.maybe(6, Self::stream));
                streams.sort();
                streams.dedup();
                let checks = streams.into_iter().map(|stream| (self.expected(model, &stream), stream));
                let checks = checks.map(|(expected, stream)| (stream, expected)).collect();
                let fail_if = self.maybe(4, |random| {
                    let back = if random.one_in(4) { 1000 } else { 6 };
                    (
                        random.some(1, Self::selector),
                        (model.log.len() as u64).saturating_sub(random.rng.u64(..back)),
                    )
                });
                Request::Append { events, checks, fail_if }
            }
        };
        self.sent.push(request.clone());
        request
    }

    /// An earlier request: unchanged, cut short, or with an event more.
    fn retry(&mut self, model: &Model) -> Request {
        let mut request = self.sent[self.rng.usize(..self.sent.len())].clone();
        if let Request::Append { events, fail_if, .. } = &mut request {
            // The log may have lost an unacknowledged end since.
            fail_if.iter_mut().for_each(|(_, after)| *after = (*after).min(model.log.len() as u64));
            match self.rng.u32(..6) {
                0 => events.truncate(self.rng.usize(1..=events.len())),
                1 if !events[0].stream.starts_with("$$") => {
                    events.push(self.event(model, events[0].stream.clone()))
                }
                _ => {}
            }
        }
        request
    }

    pub fn selector(&mut self) -> Selector {
        Selector {
            streams: self.some(4, Self::stream),
            categories: self.some(4, |random| random.pick(CATEGORIES)),
            types: self.types(),
            tags: self.some(2, Self::tag),
            correlation: self.maybe(8, |random| random.pick(&["c1", "c3"])),
            system: self.rng.bool(),
            hidden: self.rng.bool(),
        }
    }

    /// `most` is the highest number that the bounds may have.
    pub fn options<N>(&mut self, model: &Model, most: u64, number: fn(u64) -> N) -> ReadOptions<N> {
        let most = if self.rng.bool() { most } else { most.min(10) };
        ReadOptions {
            after: self.maybe(3, |random| number(random.rng.u64(..=most))),
            before: self.maybe(4, |random| number(random.rng.u64(..=most + 2))),
            direction: if self.rng.bool() { Direction::Forwards } else { Direction::Backwards },
            limit: self.maybe(3, |random| random.rng.u64(..200)),
            as_of: self.maybe(5, |random| random.time(model)),
            since: self.maybe(5, |random| random.time(model)),
            until: self.maybe(5, |random| random.time(model)),
            resolve_links: self.rng.bool(),
        }
    }
}
