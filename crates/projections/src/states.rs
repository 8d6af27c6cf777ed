//! A run's states in the log: an unlisted stream for each partition, and one that lists the partitions.
//!
//! A record is three lines: the state as JSON, its exact form if JSON would change it, and its result if that differs.
//! A large record is compressed, most of the time against the one before it. So a state that grows by a little with
//! each event costs the log that little, and not its whole size each time.

use std::io::{self, Read, Write};

use annals_consumers::CONSUMER_PREFIX;
use annals_script::Saved;
use annals_store::{Append, Direction, Event, Invalid, NewEvent, ReadError, ReadOptions, Store};
use siphasher::sip128::SipHasher13;
use zstd::stream::{Decoder, Encoder};

const PLAIN: &str = "$ProjectionState";
const PACKED: &str = "$ProjectionStatePacked";
const PATCH: &str = "$ProjectionStatePatch";
const PLAIN_BYTES: usize = 1 << 10;
/// Reading a state goes through all the patches since it was last stored whole.
const MOST_PATCHES: u64 = 63;
/// Room for the largest record and the one before it.
const WINDOW_LOG: u32 = 27;
/// A longer partition does not fit in a stream's name, and is known by its hash.
const NAME_BYTES: usize = 900;
const PARTITIONS_PER_EVENT: usize = 1000;

/// Whose state is meant.
#[derive(Clone, Copy)]
pub(crate) enum Key<'a> {
    Partition(&'a str),
    Shared,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub state: Saved,
    /// As JSON. It is empty if it is the state itself.
    pub result: String,
}

/// A record as it is in the log.
pub(crate) struct Stored {
    pub record: Record,
    /// How many patches lead up to it.
    patches: u64,
}

#[derive(Clone)]
pub(crate) struct States {
    store: Store,
    base: String,
}

impl Record {
    pub fn state(&self) -> Option<&str> {
        Some(&*self.state.json).filter(|json| *json != "null")
    }

    pub fn result(&self) -> Option<&str> {
        if self.result.is_empty() { self.state() } else { Some(&*self.result).filter(|json| *json != "null") }
    }

    pub fn size(&self) -> usize {
        self.state.json.len() + self.state.exact.len() + self.result.len()
    }

    fn encode(&self) -> Vec<u8> {
        [&*self.state.json, &self.state.exact, &self.result].join("\n").into_bytes()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(bytes).ok()?.split('\n').map(str::to_owned);
        Some(Self { state: Saved { json: lines.next()?, exact: lines.next()? }, result: lines.next()? })
    }
}

impl From<Record> for Stored {
    fn from(record: Record) -> Self {
        Self { record, patches: 0 }
    }
}

impl States {
    pub fn new(store: Store, run: u64) -> Self {
        Self { store, base: format!("{CONSUMER_PREFIX}state-{run}") }
    }

    pub fn load(&self, key: Key<'_>) -> Result<Option<Stored>, ReadError> {
        let stream = self.stream(key);
        let newest = |before, limit| {
            let options = ReadOptions {
                direction: Direction::Backwards,
                before,
                limit: Some(limit),
                ..Default::default()
            };
            self.store.events_of(&stream, options)
        };
        let Some(last) = newest(None, 1)?.next().transpose()? else { return Ok(None) };
        let mut chain = vec![last];
        while let Some(patch) = chain.last().filter(|event| event.event_type() == PATCH) {
            let Some(earlier) = newest(Some(patch.revision()), 1)?.next().transpose()? else { break };
            chain.push(earlier);
        }
        let bytes = chain.iter().rev().try_fold(Vec::new(), |before, event| match event.event_type() {
            PLAIN => Some(event.data().to_vec()),
            PACKED | PATCH => unpack(&before, event.data()).ok(),
            _ => None,
        });
        let record = bytes.as_deref().and_then(Record::decode).ok_or_else(|| ReadError::UnknownRecord {
            stream: stream.clone(),
            revision: chain[0].revision(),
            cause: "it is no projection state".to_owned(),
        })?;
        Ok(Some(Stored { record, patches: chain.len() as u64 - 1 }))
    }

    /// Adds `record` to `out`. `old` is what is stored now.
    pub fn save(
        &self,
        key: Key<'_>,
        record: Record,
        old: Option<&Stored>,
        out: &mut Append,
    ) -> Result<Stored, Invalid> {
        let bytes = record.encode();
        let (event_type, data, patches) = match old.filter(|old| old.patches < MOST_PATCHES) {
            _ if bytes.len() <= PLAIN_BYTES => (PLAIN, bytes, 0),
            Some(old) => (PATCH, pack(&old.record.encode(), &bytes), old.patches + 1),
            None => (PACKED, pack(&[], &bytes), 0),
        };
        out.push(&self.stream(key), &NewEvent::new(event_type).bytes(data).unlisted())?;
        Ok(Stored { record, patches })
    }

    pub fn add_partitions(&self, partitions: &[&str], out: &mut Append) -> Result<(), Invalid> {
        partitions.chunks(PARTITIONS_PER_EVENT).try_for_each(|names| {
            let json = serde_json::to_string(names).expect("they are strings");
            out.push(&self.base, &NewEvent::new("$ProjectionPartitions").checked_json(&json).unlisted())
        })
    }

    /// All partitions, a list at a time, oldest first.
    pub fn partitions(
        &self,
    ) -> Result<impl Iterator<Item = Result<Vec<String>, ReadError>> + use<>, ReadError> {
        self.store.read_records(&self.base, ReadOptions::default(), Event::data)
    }

    fn stream(&self, key: Key<'_>) -> String {
        match key {
            Key::Partition(name) if name.len() <= NAME_BYTES => [&self.base, "-", name].concat(),
            Key::Partition(name) => {
                format!("{}#{:x}", self.base, SipHasher13::new().hash(name.as_bytes()).as_u128())
            }
            Key::Shared => format!("{}#shared", self.base),
        }
    }
}

fn pack(before: &[u8], bytes: &[u8]) -> Vec<u8> {
    let pack = || {
        let mut encoder = Encoder::with_ref_prefix(Vec::new(), 1, before)?;
        // The quick levels would otherwise forget the start of `before` by the time that they reach its end.
        encoder.long_distance_matching(before.len() > 16 << 10)?;
        encoder.window_log((before.len() + bytes.len()).next_power_of_two().ilog2().min(WINDOW_LOG))?;
        encoder.set_pledged_src_size(Some(bytes.len() as u64))?;
        encoder.write_all(bytes)?;
        encoder.finish()
    };
    pack().expect("compressing into memory does not fail")
}

fn unpack(before: &[u8], packed: &[u8]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(before.len());
    Decoder::with_ref_prefix(packed, before)?.read_to_end(&mut bytes).map(|_| bytes)
}
