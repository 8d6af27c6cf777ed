//! Commits groups to the active segment, and starts a new segment when that one is full.

use std::sync::Arc;

use super::folder::{CLOSED, Folder, NamedFile, SPARE, SegmentName};
use super::group::{End, Group};
use super::header::{Header, Kind};
use super::segments::Segments;
use crate::task::Task;
use crate::{Options, Position, StorageError};

/// Segments double from this size, so that a small store takes little room.
const FIRST_SEGMENT_BYTES: u64 = 1 << 20;
/// Keeps every offset within 32 bits, even when the largest append overruns a segment.
const LARGEST_SEGMENT_BYTES: u64 = 1 << 30;

pub(crate) struct Journal {
    folder: Folder,
    segments: Arc<Segments>,
    options: Options,
    header: Header,
    file: NamedFile,
    end: End,
    spare: Option<Task<NamedFile>>,
}

impl Journal {
    pub(super) fn new(
        folder: Folder,
        segments: Arc<Segments>,
        options: Options,
        header: Header,
        file: NamedFile,
        end: End,
    ) -> Self {
        Self { folder, segments, options, header, file, end, spare: None }
    }

    pub fn head(&self) -> Position {
        Position(self.end.next.0 - 1)
    }

    /// Makes `group` durable and then readable. After an error the journal must not be used again.
    pub fn commit(&mut self, group: &mut Group) -> Result<(), StorageError> {
        self.make_room()?;
        let bytes = group.seal(self.end, self.header.identity.salt(self.header.segment));
        self.file.write_at(bytes, self.end.offset.into())?;
        self.file.sync()?;
        self.segments.extend(&mut self.end, bytes);
        Ok(())
    }

    /// Records that the log is whole up to its head, so that damage there is never taken for a torn write.
    pub fn mark_closed(&self) -> Result<(), StorageError> {
        let mark = Header { position: self.end.next, chain: self.end.chain, ..self.header };
        self.folder.write_whole(CLOSED, &mark.encode(Kind::Closed)).map(drop)
    }

    pub fn stop_upkeep(&mut self) {
        self.spare.take().map(Task::wait);
        self.folder.remove_unfinished();
    }

    fn make_room(&mut self) -> Result<(), StorageError> {
        let used = u64::from(self.end.offset);
        let size = segment_size(self.header.segment, &self.options);
        if used < size / 2 || self.end.next == self.header.position {
            return Ok(());
        }
        let spare = self.spare.get_or_insert_with(|| {
            let (folder, size) = (self.folder.clone(), segment_size(self.header.segment + 1, &self.options));
            Task::upkeep("annals-zero", self.options.background, move || zeroed_spare(&folder, size))
        });
        // Growing the file costs less than waiting for the spare, up to a point.
        if used < size || (used < 2 * size && !spare.is_done()) {
            return Ok(());
        }

        let file = match self.spare.take().map(Task::wait) {
            Some(Ok(file)) => file,
            // There may be room for events though there is none for a whole segment of zeros.
            _ => self.folder.create(SPARE)?,
        };
        let next = Header {
            segment: self.header.segment + 1,
            position: self.end.next,
            chain: self.end.chain,
            ..self.header
        };
        let (name, file) = start_segment(&self.folder, file, &next)?;
        self.segments.roll(&self.header, name, file.clone());
        (self.header, self.file, self.end) = (next, file, End::of_empty(&next));
        Ok(())
    }
}

pub(super) fn segment_size(number: u64, options: &Options) -> u64 {
    (FIRST_SEGMENT_BYTES << number.min(10)).min(options.segment_bytes.into()).min(LARGEST_SEGMENT_BYTES)
}

/// A file whose blocks are all written already, because a sync that also has to grow a file takes twice as long.
pub(super) fn zeroed_spare(folder: &Folder, size: u64) -> Result<NamedFile, StorageError> {
    // The size of a write sets the size of the kernel's cache pages, and small commits sync faster in small pages.
    static ZEROS: [u8; 32 << 10] = [0; _];
    // Commits queue behind these syncs on the device, so each is kept short.
    const SYNC_EVERY: u64 = 512 << 10;

    let file = folder.create(SPARE)?;
    for offset in (0..size).step_by(ZEROS.len()) {
        if offset > 0 && offset.is_multiple_of(SYNC_EVERY) {
            file.sync()?;
        }
        file.write_at(&ZEROS[..ZEROS.len().min((size - offset) as usize)], offset)?;
    }
    file.sync()?;
    Ok(file)
}

pub(super) fn start_segment(
    folder: &Folder,
    spare: NamedFile,
    header: &Header,
) -> Result<(SegmentName, NamedFile), StorageError> {
    let name = SegmentName { number: header.segment, first: header.position };
    spare.write_at(&header.encode(Kind::Segment), 0)?;
    Ok((name, folder.publish(spare, SPARE, &name.log())?))
}
