//! Where each event of a segment is, in blocks that also bound their events' times.
//!
//! The table is derived. A sealed segment's is written beside it with no sync, and is made again from
//! the segment whenever a block of it fails its checksum.

use std::ops::Range;

use super::header::{HEADER_BYTES, Header, Kind, checksum};
use crate::Position;
use crate::frame::{Frame, put, take};

pub(super) const BLOCK_EVENTS: u64 = 256;

const COUNT: usize = 4;
const EARLIEST: usize = 8;
const LATEST: usize = 16;
const BOUNDS: usize = 24;
pub(super) const BLOCK_BYTES: usize = BOUNDS + 4 * (BLOCK_EVENTS as usize + 1);

#[derive(Clone)]
pub(super) struct Block {
    pub first: Position,
    /// The earliest and latest `time` of its events, in whole seconds.
    pub earliest: i64,
    pub latest: i64,
    /// Where each frame starts, then where the last one ends.
    bounds: Vec<u32>,
}

impl Block {
    pub fn positions(&self) -> Range<u64> {
        self.first.0..self.first.0 + self.bounds.len() as u64 - 1
    }

    /// Bytes that start with the frame of `position`. The next group's header may follow it.
    pub fn span(&self, position: u64) -> Range<u32> {
        let index = (position - self.first.0) as usize;
        self.bounds[index]..self.bounds[index + 1]
    }

    fn encode(&self, salt: u32) -> [u8; BLOCK_BYTES] {
        let mut bytes = [0; BLOCK_BYTES];
        put(&mut bytes, COUNT, (self.bounds.len() as u32).to_le_bytes());
        put(&mut bytes, EARLIEST, self.earliest.to_le_bytes());
        put(&mut bytes, LATEST, self.latest.to_le_bytes());
        for (i, bound) in self.bounds.iter().enumerate() {
            put(&mut bytes, BOUNDS + 4 * i, bound.to_le_bytes());
        }
        let sum = Self::checksum(&bytes, self.first, salt);
        put(&mut bytes, 0, sum.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; BLOCK_BYTES], first: Position, salt: u32) -> Option<Self> {
        if u32::from_le_bytes(take(bytes, 0)) != Self::checksum(bytes, first, salt) {
            return None;
        }
        let bounds = bytes[BOUNDS..].as_chunks().0.iter().map(|bound| u32::from_le_bytes(*bound));
        Some(Self {
            first,
            earliest: i64::from_le_bytes(take(bytes, EARLIEST)),
            latest: i64::from_le_bytes(take(bytes, LATEST)),
            bounds: bounds.take(u32::from_le_bytes(take(bytes, COUNT)) as usize).collect(),
        })
    }

    fn checksum(bytes: &[u8; BLOCK_BYTES], first: Position, salt: u32) -> u32 {
        checksum(checksum(salt, &first.0.to_le_bytes()), &bytes[COUNT..])
    }
}

pub(super) struct Offsets {
    first: Position,
    pub blocks: Vec<Block>,
}

impl Offsets {
    pub fn new(first: Position) -> Self {
        Self { first, blocks: Vec::new() }
    }

    pub fn push(&mut self, offset: u32, frame: Frame<'_>) {
        let second = frame.time().as_second();
        if (frame.position().0 - self.first.0).is_multiple_of(BLOCK_EVENTS) {
            let bounds = Vec::with_capacity(BLOCK_EVENTS as usize + 1);
            self.blocks.push(Block { first: frame.position(), earliest: second, latest: second, bounds });
        }
        let block = self.blocks.last_mut().expect("a segment's first event starts a block");
        block.earliest = block.earliest.min(second);
        block.latest = block.latest.max(second);
        block.bounds.pop();
        block.bounds.extend([offset, offset + frame.0.len() as u32]);
    }

    /// The table's file. `next` is the position after the segment's last. It salts the checksums, so that
    /// a table from before the segment stopped growing is not believed.
    pub fn encode(&self, header: &Header, next: Position) -> Vec<u8> {
        let salt = header.identity.salt(next.0);
        let mut bytes = header.encode(Kind::Offsets).to_vec();
        for block in &self.blocks {
            bytes.extend_from_slice(&block.encode(salt));
        }
        bytes
    }

    pub fn offset_in_file(block: u64) -> u64 {
        HEADER_BYTES as u64 + block * BLOCK_BYTES as u64
    }
}
