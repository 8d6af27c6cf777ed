//! The events that every contender gets, and the tally by which reads are checked.

use std::sync::LazyLock;

use serde_json::value::RawValue;

pub const EVENT_BYTES: usize = 241;
pub const TYPES: [&str; 4] = ["OrderPlaced", "ItemAdded", "PaymentTaken", "OrderShipped"];

static PAYLOADS: LazyLock<Vec<Box<RawValue>>> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(1);
    let mut payload = |_| {
        let mut text = |length| (0..length).map(|_| random.alphanumeric()).collect::<String>();
        let (order, customer, first, second, note) = (text(16), text(12), text(8), text(8), text(100));
        let start = format!(
            r#"{{"order":"{order}","customer":"{customer}","items":[{{"sku":"{first}","quantity":{},"price":{}.95}},{{"sku":"{second}","quantity":1,"price":{}.50}}],"currency":"EUR","gift":false,"note":""#,
            random.u8(1..10),
            random.u16(1..500),
            random.u16(1..500),
        );
        RawValue::from_string(format!("{start}{}\"}}", &note[..EVENT_BYTES - start.len() - 2]))
            .expect("it is JSON")
    };
    (0..4093).map(&mut payload).collect()
});

/// One of a few thousand distinct events, by number.
#[derive(Clone, Copy)]
pub struct Sample(pub u64);

impl Sample {
    pub fn data(self) -> &'static str {
        self.raw().get()
    }

    pub fn raw(self) -> &'static RawValue {
        &PAYLOADS[self.0 as usize % PAYLOADS.len()]
    }

    pub fn event_type(self) -> &'static str {
        TYPES[self.0 as usize % TYPES.len()]
    }
}

/// What a reader does with each event. It depends on their order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub events: u64,
    sum: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, event_type: &str, data: &[u8]) {
        let order =
            data.get(10..18).map_or(0, |bytes| u64::from_le_bytes(bytes.try_into().expect("eight bytes")));
        self.events += 1;
        self.sum = self.sum.rotate_left(1) ^ order.wrapping_add((event_type.len() + data.len()) as u64);
    }

    pub fn of(samples: impl IntoIterator<Item = u64>) -> Self {
        let mut tally = Self::default();
        for sample in samples.into_iter().map(Sample) {
            tally.add(sample.event_type(), sample.data().as_bytes());
        }
        tally
    }
}

/// An event of the log that is loaded before anything is timed.
pub struct Loaded {
    pub stream: String,
    pub revision: u64,
    pub sample: Sample,
}

/// A log of streams of equal length. In its first half each stream's events are next to each other, as when
/// they are appended together. In its second half they are as far apart as they can be.
#[derive(Clone, Copy)]
pub struct Log {
    pub streams: u64,
    pub length: u64,
}

impl Log {
    pub fn of(events: u64, length: u64) -> Self {
        Self { streams: events / length / 2 * 2, length }
    }

    pub fn events(self) -> u64 {
        self.streams * self.length
    }

    pub fn name(stream: u64) -> String {
        format!("order-{stream}")
    }

    pub fn event(self, n: u64) -> Loaded {
        let half = self.streams / 2;
        let (stream, revision) = match n.checked_sub(half * self.length) {
            None => (n / self.length, n % self.length),
            Some(n) => (half + n % half, n / half),
        };
        Loaded { stream: Self::name(stream), revision, sample: Sample(n) }
    }

    pub fn tally_of(self, stream: u64) -> Tally {
        let half = self.streams / 2;
        Tally::of((0..self.length).map(|revision| match stream.checked_sub(half) {
            None => stream * self.length + revision,
            Some(later) => half * self.length + revision * half + later,
        }))
    }
}
