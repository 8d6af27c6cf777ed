//! One event as bytes: the same layout in an append, on disk and in a reader's hands.
//!
//! - A frame stands alone. Its checksum covers all of it, its position included, so a read from the
//!   wrong place cannot pass for the right event.
//! - The writer of an append builds the frame. The store only stamps numbers into it.
//!
//! `docs/storage.md` has the layout as a table.

use jiff::Timestamp;
use uuid::Uuid;

use crate::{Position, Revision, names};

const CHECKSUM: usize = 0;
const LENGTH: usize = 4;
const POSITION: usize = 8;
const REVISION: usize = 16;
const RECORDED: usize = 24;
const ID: usize = 32;
const METADATA_LENGTH: usize = 48;
const TEXT_LENGTHS: usize = 52;
const FLAGS: usize = 62;
const FIXED: usize = 63;
const TIME_BYTES: usize = 12;

pub(crate) const TAG_SEPARATOR: char = '\n';

pub(crate) mod flag {
    /// The writer called the data JSON.
    pub const DECLARED_JSON: u8 = 1;
    /// The data was checked to be JSON.
    pub const JSON_DATA: u8 = 1 << 1;
    pub const JSON_METADATA: u8 = 1 << 2;
    pub const HAS_TIME: u8 = 1 << 3;
    /// The first event that its append wrote to its stream.
    pub const FIRST_IN_STREAM: u8 = 1 << 4;
    pub const LAST_IN_APPEND: u8 = 1 << 5;
    /// Found only by reading its stream.
    pub const UNLISTED: u8 = 1 << 6;
    /// Written by or for the owner of its stream.
    pub const OWNED: u8 = 1 << 7;
}

/// The text fields, in stored order.
#[derive(Clone, Copy)]
pub(crate) enum Text {
    Stream,
    Type,
    Correlation,
    Causation,
    Tags,
}

const TEXTS: usize = 5;

/// What a frame holds before the store numbers it. The caller has checked it against the limits.
pub(crate) struct Contents<'a> {
    pub id: Uuid,
    pub flags: u8,
    pub time: Option<Timestamp>,
    pub texts: [&'a str; TEXTS],
    pub metadata: &'a [u8],
    pub data: &'a [u8],
}

impl Contents<'_> {
    pub fn len(&self) -> usize {
        let texts: usize = self.texts.iter().map(|text| text.len()).sum();
        FIXED + self.time.map_or(0, |_| TIME_BYTES) + texts + self.metadata.len() + self.data.len()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut fixed = [0; FIXED];
        put(&mut fixed, LENGTH, (self.len() as u32).to_le_bytes());
        put(&mut fixed, ID, self.id.into_bytes());
        put(&mut fixed, METADATA_LENGTH, (self.metadata.len() as u32).to_le_bytes());
        for (i, text) in self.texts.iter().enumerate() {
            put(&mut fixed, TEXT_LENGTHS + 2 * i, (text.len() as u16).to_le_bytes());
        }
        fixed[FLAGS] = self.flags | self.time.map_or(0, |_| flag::HAS_TIME);

        out.reserve(self.len());
        out.extend_from_slice(&fixed);
        if let Some(time) = self.time {
            out.extend_from_slice(&time.as_second().to_le_bytes());
            out.extend_from_slice(&time.subsec_nanosecond().to_le_bytes());
        }
        for text in self.texts {
            out.extend_from_slice(text.as_bytes());
        }
        out.extend_from_slice(self.metadata);
        out.extend_from_slice(self.data);
    }
}

/// What the store adds to a frame.
pub(crate) struct Stamp {
    pub position: Position,
    pub revision: Revision,
    /// Nanoseconds since the Unix epoch.
    pub recorded: i64,
    pub flags: u8,
}

impl Stamp {
    pub fn apply(&self, frame: &mut [u8]) {
        put(frame, POSITION, self.position.0.to_le_bytes());
        put(frame, REVISION, self.revision.0.to_le_bytes());
        put(frame, RECORDED, self.recorded.to_le_bytes());
        frame[FLAGS] |= self.flags;
        let checksum = crc32fast::hash(&frame[LENGTH..]);
        put(frame, CHECKSUM, checksum.to_le_bytes());
    }
}

/// Exactly one well-formed frame.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a>(pub &'a [u8]);

impl<'a> Frame<'a> {
    /// The frame at the start of bytes from the disk, if it is whole and is the one for `position`.
    pub fn verified(bytes: &'a [u8], position: Position) -> Option<Self> {
        let length = u32::from_le_bytes(take(bytes.get(..FIXED)?, LENGTH)) as usize;
        let frame = Self(bytes.get(..length).filter(|_| length >= FIXED)?);
        let sound = crc32fast::hash(&frame.0[LENGTH..]) == u32::from_le_bytes(take(bytes, CHECKSUM));
        (sound && frame.position() == position).then_some(frame)
    }

    /// The frames in bytes that are known to hold nothing else.
    pub fn split(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let length = u32::from_le_bytes(take(bytes.get(..FIXED)?, LENGTH));
            bytes.split_off(..length as usize).map(Self)
        })
    }

    #[inline]
    pub fn position(self) -> Position {
        Position(u64::from_le_bytes(take(self.0, POSITION)))
    }

    #[inline]
    pub fn revision(self) -> Revision {
        Revision(u64::from_le_bytes(take(self.0, REVISION)))
    }

    #[inline]
    pub fn recorded_nanos(self) -> i64 {
        i64::from_le_bytes(take(self.0, RECORDED))
    }

    #[inline]
    pub fn recorded(self) -> Timestamp {
        let nanos = self.recorded_nanos();
        timestamp(nanos / 1_000_000_000, (nanos % 1_000_000_000) as i32)
    }

    #[inline]
    pub fn given_time(self) -> Option<Timestamp> {
        self.has(flag::HAS_TIME).then(|| {
            timestamp(i64::from_le_bytes(take(self.0, FIXED)), i32::from_le_bytes(take(self.0, FIXED + 8)))
        })
    }

    #[inline]
    pub fn time(self) -> Timestamp {
        self.given_time().unwrap_or_else(|| self.recorded())
    }

    #[inline]
    pub fn id(self) -> Uuid {
        Uuid::from_bytes(take(self.0, ID))
    }

    #[inline]
    pub fn has(self, flag: u8) -> bool {
        self.0[FLAGS] & flag != 0
    }

    #[inline]
    pub fn text_bytes(self, text: Text) -> &'a [u8] {
        &self.0[self.text_start(text as usize)..self.text_start(text as usize + 1)]
    }

    #[inline]
    pub fn text(self, text: Text) -> &'a str {
        match self.text_bytes(text) {
            [] => "",
            bytes => str::from_utf8(bytes).expect("a frame's texts were written from strings"),
        }
    }

    #[inline]
    pub fn tags(self) -> impl Iterator<Item = &'a str> {
        let mut rest = self.text(Text::Tags);
        std::iter::from_fn(move || {
            let (tag, after) = Some(rest).filter(|rest| !rest.is_empty())?.split_once(TAG_SEPARATOR)?;
            rest = after;
            Some(tag)
        })
    }

    #[inline]
    pub fn metadata(self) -> &'a [u8] {
        &self.0[self.text_start(TEXTS)..self.data_start()]
    }

    #[inline]
    pub fn data(self) -> &'a [u8] {
        &self.0[self.data_start()..]
    }

    pub fn link(self) -> Option<(&'a str, Revision)> {
        if self.text_bytes(Text::Type) != names::LINK.as_bytes() {
            return None;
        }
        let (revision, stream) = str::from_utf8(self.data()).ok()?.split_once('@')?;
        Some((stream, Revision(revision.parse().ok()?)))
    }

    #[inline]
    fn text_start(self, index: usize) -> usize {
        let lengths = (0..index).map(|i| usize::from(u16::from_le_bytes(take(self.0, TEXT_LENGTHS + 2 * i))));
        FIXED + if self.has(flag::HAS_TIME) { TIME_BYTES } else { 0 } + lengths.sum::<usize>()
    }

    #[inline]
    fn data_start(self) -> usize {
        self.text_start(TEXTS) + u32::from_le_bytes(take(self.0, METADATA_LENGTH)) as usize
    }
}

#[inline]
fn timestamp(second: i64, nanosecond: i32) -> Timestamp {
    Timestamp::new(second, nanosecond).expect("a frame's times were written from timestamps")
}

/// The `N` bytes at `at`.
#[inline]
pub(crate) fn take<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N].try_into().expect("the slice has N bytes")
}

#[inline]
pub(crate) fn put<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}
