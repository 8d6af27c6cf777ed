//! A group: the frames of one commit, behind a header that lets recovery tell a torn write from damage.
//!
//! The header says how much of the segment was synced when the group was written, which is everything
//! before it. A sound header anywhere therefore proves that all earlier bytes were once durable.

use super::header::{HEADER_BYTES, Header, checksum};
use super::offsets::Offsets;
use crate::Position;
use crate::frame::{Frame, Stamp, put, take};

const SYNCED: usize = 0;
const LENGTH: usize = 4;
const CHAIN: usize = 8;
const CHECKSUM: usize = 12;
const GROUP_HEADER_BYTES: usize = 16;

/// A buffer that one huge append has stretched is not kept.
const KEPT_CAPACITY: usize = 16 << 20;

/// Where a segment's sound groups end.
#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    pub offset: u32,
    pub chain: u32,
    pub next: Position,
}

impl End {
    pub fn of_empty(header: &Header) -> Self {
        Self { offset: HEADER_BYTES as u32, chain: header.chain, next: header.position }
    }

    /// Moves past the group at this end, noting where its frames are.
    pub fn advance(&mut self, group: &[u8], offsets: &mut Offsets) {
        self.chain = u32::from_le_bytes(take(group, CHAIN));
        self.offset += GROUP_HEADER_BYTES as u32;
        for frame in Frame::split(&group[GROUP_HEADER_BYTES..]) {
            offsets.push(self.offset, frame);
            self.offset += frame.0.len() as u32;
            self.next.0 += 1;
        }
    }
}

/// The frames of the next commit.
pub(crate) struct Group(Vec<u8>);

impl Group {
    pub fn new() -> Self {
        Self(vec![0; GROUP_HEADER_BYTES])
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == GROUP_HEADER_BYTES
    }

    pub fn clear(&mut self) {
        self.0.truncate(GROUP_HEADER_BYTES);
        self.0.shrink_to(KEPT_CAPACITY);
    }

    pub fn push(&mut self, frame: Frame<'_>, stamp: &Stamp) -> Frame<'_> {
        let start = self.0.len();
        self.0.extend_from_slice(frame.0);
        stamp.apply(&mut self.0[start..]);
        Frame(&self.0[start..])
    }

    /// The bytes to write at `end`.
    pub(super) fn seal(&mut self, end: End, salt: u32) -> &[u8] {
        let (header, frames) = self.0.split_at_mut(GROUP_HEADER_BYTES);
        put(header, SYNCED, end.offset.to_le_bytes());
        put(header, LENGTH, (frames.len() as u32).to_le_bytes());
        put(header, CHAIN, checksum(end.chain, frames).to_le_bytes());
        let own = checksum(salt, &header[..CHECKSUM]);
        put(header, CHECKSUM, own.to_le_bytes());
        &self.0
    }
}

/// The length of the frames of a group that starts at `offset`, if a sound header is there.
fn header_at(segment: &[u8], offset: usize, salt: u32) -> Option<usize> {
    let header = segment.get(offset..offset + GROUP_HEADER_BYTES)?;
    let field = |at| u32::from_le_bytes(take(header, at));
    let sound = field(SYNCED) as usize == offset && field(CHECKSUM) == checksum(salt, &header[..CHECKSUM]);
    sound.then(|| field(LENGTH) as usize)
}

/// Whether any group was begun after `offset`.
pub(super) fn any_after(segment: &[u8], offset: u32, header: &Header) -> bool {
    let salt = header.identity.salt(header.segment);
    (offset as usize + 1..segment.len()).any(|offset| header_at(segment, offset, salt).is_some())
}

pub(super) struct Scan {
    pub offsets: Offsets,
    pub end: End,
    /// Where the last sound group starts, or the end if there is none.
    pub last_group: u32,
}

/// Follows a segment's groups for as long as they are sound.
pub(super) fn scan(segment: &[u8], header: &Header) -> Scan {
    let salt = header.identity.salt(header.segment);
    let mut end = End::of_empty(header);
    let mut offsets = Offsets::new(header.position);
    let mut last_group = end.offset;
    while let Some(length) = header_at(segment, end.offset as usize, salt)
        && let Some(group) = segment[end.offset as usize..].get(..GROUP_HEADER_BYTES + length)
        && checksum(end.chain, &group[GROUP_HEADER_BYTES..]) == u32::from_le_bytes(take(group, CHAIN))
    {
        last_group = end.offset;
        end.advance(group, &mut offsets);
    }
    Scan { offsets, end, last_group }
}
