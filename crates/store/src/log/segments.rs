//! Reads events by position, from whichever segments hold them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use quick_cache::sync::Cache;

use super::folder::{Folder, NamedFile, SegmentName};
use super::group::{self, End};
use super::header::{Header, Identity, Kind};
use super::offsets::{BLOCK_BYTES, BLOCK_EVENTS, Block, Offsets};
use crate::frame::Frame;
use crate::{Event, Position, StorageError};

/// A read stops gathering frames at this size, which stays within the processor's cache.
const PAGE_BYTES: usize = 256 << 10;
/// Reading through a gap this small is cheaper than another system call.
const SMALL_GAP: u32 = 2048;
const OPEN_FILES: usize = 256;

pub(crate) struct Segments {
    folder: Folder,
    identity: Identity,
    state: RwLock<State>,
    /// Sealed segments and their offset tables, by segment number and kind.
    files: Cache<(u64, bool), NamedFile>,
    /// Offset blocks of sealed segments, by first position.
    blocks: Cache<u64, Arc<Block>>,
    rebuilding: Mutex<()>,
}

struct State {
    /// Every segment in order. The last is the active one.
    names: Vec<SegmentName>,
    file: NamedFile,
    offsets: Offsets,
}

/// Frames that are fetched with one read.
struct Run {
    segment: SegmentName,
    bytes: Range<u32>,
}

impl Segments {
    pub(super) fn new(
        folder: Folder,
        identity: Identity,
        names: Vec<SegmentName>,
        file: NamedFile,
        offsets: Offsets,
        cache_bytes: u64,
    ) -> Self {
        Self {
            folder,
            identity,
            state: RwLock::new(State { names, file, offsets }),
            files: Cache::new(OPEN_FILES),
            blocks: Cache::new((cache_bytes as usize / BLOCK_BYTES).max(16)),
            rebuilding: Mutex::new(()),
        }
    }

    /// Makes a group that has been synced at `end` readable.
    pub(super) fn extend(&self, end: &mut End, group: &[u8]) {
        end.advance(group, &mut self.state.write().offsets);
    }

    /// Seals the active segment, whose header is `sealed`, and makes `next` the active one.
    pub(super) fn roll(&self, sealed: &Header, next: SegmentName, file: NamedFile) {
        let table = self.state.read().offsets.encode(sealed, next.first);
        self.write_offsets(SegmentName { number: sealed.segment, first: sealed.position }, &table);
        let mut state = self.state.write();
        state.names.push(next);
        state.file = file;
        state.offsets = Offsets::new(next.first);
    }

    /// Reads about a page's worth from the start of `positions`, and at least one. They must be committed,
    /// and be in rising or falling order.
    pub fn read(&self, positions: &[u64]) -> Result<Vec<Event>, StorageError> {
        let mut runs: Vec<Run> = Vec::new();
        let mut places = Vec::with_capacity(positions.len());
        let mut size = 0;
        while places.len() < positions.len() && size < PAGE_BYTES {
            let rest = &positions[places.len()..];
            self.with_block(rest[0], |segment, block| {
                for &position in rest.iter().take_while(|position| block.positions().contains(position)) {
                    let span = block.span(position);
                    size += add_to_runs(&mut runs, segment, span.clone());
                    places.push((runs.len() - 1, span.start));
                    if size >= PAGE_BYTES {
                        break;
                    }
                }
            })?;
        }

        let mut page = vec![0; size];
        let mut starts = Vec::with_capacity(runs.len());
        let (mut at, mut first_place) = (0, 0);
        for same_segment in runs.chunk_by(|a, b| a.segment == b.segment) {
            let file = self.segment_file(same_segment[0].segment)?;
            for run in same_segment {
                first_place += places[first_place..].partition_point(|(index, _)| *index < starts.len());
                let position = Position(positions[first_place]);
                file.read_at(&mut page[at..at + run.bytes.len()], run.bytes.start.into(), position)?;
                starts.push(at);
                at += run.bytes.len();
            }
        }

        let page = Bytes::from(page);
        let mut events = Vec::with_capacity(places.len());
        for (&(index, offset), &position) in places.iter().zip(positions) {
            let start = starts[index] + (offset - runs[index].bytes.start) as usize;
            match Frame::verified(&page[start..], Position(position)) {
                Some(frame) => events.push(Event::new(page.slice(start..start + frame.0.len()))),
                None if events.is_empty() => {
                    let cause = "the event fails its checksum";
                    return Err(self.folder.damaged(&runs[index].segment.log(), Position(position), cause));
                }
                // The sound events before the damage are delivered, and the next read reports it.
                None => break,
            }
        }
        Ok(events)
    }

    pub fn read_one(&self, position: Position) -> Result<Event, StorageError> {
        Ok(self.read(&[position.0])?.remove(0))
    }

    /// How many of `len` events had been recorded by `time`. `position` gives the place of each, in log order.
    pub fn count_recorded_by(
        &self,
        time: Timestamp,
        len: u64,
        mut position: impl FnMut(u64) -> Result<u64, StorageError>,
    ) -> Result<u64, StorageError> {
        let (mut low, mut high) = (0, len);
        while low < high {
            let middle = low.midpoint(high);
            if self.read_one(Position(position(middle)?))?.recorded() <= time {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    /// The positions of the block around `position`, and the earliest and latest second of their `time`.
    pub fn times_around(&self, position: u64) -> Result<(Range<u64>, i64, i64), StorageError> {
        self.with_block(position, |_, block| (block.positions(), block.earliest, block.latest))
    }

    fn with_block<T>(
        &self,
        position: u64,
        visit: impl FnOnce(SegmentName, &Block) -> T,
    ) -> Result<T, StorageError> {
        let state = self.state.read();
        let index = state.names.partition_point(|name| name.first.0 <= position) - 1;
        let name = state.names[index];
        let number = (position - name.first.0) / BLOCK_EVENTS;
        let Some(next) = state.names.get(index + 1).map(|next| next.first) else {
            return Ok(visit(name, &state.offsets.blocks[number as usize]));
        };
        drop(state);

        let first = name.first.0 + number * BLOCK_EVENTS;
        let block = match self.blocks.get(&first) {
            Some(block) => block,
            None => {
                let block = Arc::new(self.load_block(name, next, number)?);
                self.blocks.insert(first, block.clone());
                block
            }
        };
        Ok(visit(name, &block))
    }

    fn load_block(&self, name: SegmentName, next: Position, number: u64) -> Result<Block, StorageError> {
        let first = Position(name.first.0 + number * BLOCK_EVENTS);
        let stored = || {
            let key = (name.number, true);
            let file = self.files.get_or_insert_with(&key, || self.folder.open(&name.offsets())).ok()?;
            let mut bytes = [0; BLOCK_BYTES];
            file.read_at(&mut bytes, Offsets::offset_in_file(number), first).ok()?;
            Block::decode(&bytes, first, self.identity.salt(next.0))
        };
        if let Some(block) = stored() {
            return Ok(block);
        }
        let _alone = self.rebuilding.lock();
        if let Some(block) = stored() {
            return Ok(block);
        }

        let file = self.segment_file(name)?;
        let header = file.read_header(Kind::Segment, name.first)?;
        let mut scan = group::scan(&file.read_all(name.first)?, &header);
        if scan.end.next != next {
            return Err(file.damaged(scan.end.next, "a group of events fails its checksum"));
        }
        self.write_offsets(name, &scan.offsets.encode(&header, next));
        Ok(scan.offsets.blocks.swap_remove(number as usize))
    }

    fn write_offsets(&self, name: SegmentName, table: &[u8]) {
        if let Err(error) = self.folder.create(&name.offsets()).and_then(|file| file.write_at(table, 0)) {
            tracing::warn!("reads of a segment will be slow until its offsets can be saved: {error}");
        }
        self.files.remove(&(name.number, true));
    }

    fn segment_file(&self, name: SegmentName) -> Result<NamedFile, StorageError> {
        {
            let state = self.state.read();
            if state.names.last() == Some(&name) {
                return Ok(state.file.clone());
            }
        }
        self.files.get_or_insert_with(&(name.number, false), || {
            let file = self.folder.open(&name.log())?;
            if file.read_header(Kind::Segment, name.first)?.identity != self.identity {
                return Err(file.damaged(name.first, "it belongs to another store"));
            }
            Ok(file)
        })
    }
}

/// Adds `span` to the last run if it is near, or else as a new run. Returns how many more bytes are read.
fn add_to_runs(runs: &mut Vec<Run>, segment: SegmentName, span: Range<u32>) -> usize {
    if let Some(run) = runs.last_mut()
        && run.segment == segment
        && span.start <= run.bytes.end + SMALL_GAP
        && run.bytes.start <= span.end + SMALL_GAP
    {
        let before = run.bytes.len();
        run.bytes = run.bytes.start.min(span.start)..run.bytes.end.max(span.end);
        return run.bytes.len() - before;
    }
    let size = span.len();
    runs.push(Run { segment, bytes: span });
    size
}
