//! Finds the end of the log, after a crash or otherwise. Only the last segment is read.
//!
//! What follows the last sound group decides the case:
//!
//! | Found | Meaning | Action |
//! |---|---|---|
//! | The log ends before a position known to be durable | Acknowledged events are gone | Refuse |
//! | A later group's header | This group was synced, then damaged | Refuse |
//! | Zeros | A clean end | Carry on |
//! | Anything else | A write that was never acknowledged | Set it aside, zero it, carry on |

use std::path::PathBuf;
use std::sync::Arc;

use super::folder::{CLOSED, Folder, NamedFile, SegmentName};
use super::group;
use super::header::{Header, Identity, Kind};
use super::journal::{self, Journal};
use super::segments::Segments;
use crate::{OpenError, Options, Position, StorageError};

/// The remains of a write that a crash interrupted. It was never acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TornTail {
    /// The last position that survived.
    pub after: Position,
    /// How many bytes were set aside.
    pub bytes: usize,
    /// The file that now holds them. The store never reads it, so it may be deleted.
    pub path: PathBuf,
}

/// A log whose last segment is yet to be checked.
pub(crate) struct Found {
    folder: Folder,
    names: Vec<SegmentName>,
    header: Header,
    file: NamedFile,
    closed_at: Position,
}

/// Finds the segments, or makes the first one if the store is new.
pub(crate) fn find(folder: Folder, options: &Options) -> Result<Found, OpenError> {
    let files = folder.list()?;
    let was_closed = files.iter().any(|name| name == CLOSED);
    let mut names: Vec<_> = files.iter().filter_map(|name| SegmentName::parse(name)).collect();
    names.sort();

    if names.is_empty() {
        let index = folder.0.index_folder().filter(|index| index.exists());
        if let Some(path) = index.or(was_closed.then(|| folder.0.path(CLOSED))) {
            return Err(OpenError::LogMissing { path });
        }
        let header = Header { identity: Identity::random(), segment: 0, position: Position(1), chain: 0 };
        let spare = journal::zeroed_spare(&folder, journal::segment_size(0, options))?;
        names.push(journal::start_segment(&folder, spare, &header)?.0);
    }
    if let Some((_, name)) = names.iter().enumerate().find(|(index, name)| name.number != *index as u64) {
        return Err(folder.damaged(&name.log(), name.first, "the segment before it is missing").into());
    }

    let last = names[names.len() - 1];
    let file = folder.open(&last.log())?;
    let header = file.read_header(Kind::Segment, last.first)?;
    if (header.segment, header.position) != (last.number, last.first) {
        return Err(file.damaged(last.first, "its name does not match its header").into());
    }
    let mut closed_at = Position(0);
    if was_closed {
        let mark =
            folder.open(CLOSED)?.read_header(Kind::Closed, last.first).map_err(|error| match error {
                StorageError::Damaged { path, .. } => OpenError::ClosedMarkDamaged { path },
                other => other.into(),
            })?;
        if mark.identity != header.identity {
            return Err(file.damaged(last.first, "it belongs to another store").into());
        }
        closed_at = Position(mark.position.0 - 1);
    }
    Ok(Found { folder, names, header, file, closed_at })
}

impl Found {
    pub fn identity(&self) -> Identity {
        self.header.identity
    }

    /// `indexed` is the last position in the stored index, which only ever holds durable events.
    pub fn recover(
        self,
        indexed: Position,
        options: &Options,
    ) -> Result<(Journal, Arc<Segments>, Option<TornTail>), StorageError> {
        let Self { folder, names, header, file, closed_at } = self;
        let segment = file.read_all(header.position)?;
        let scan = group::scan(&segment, &header);
        let end = scan.end.offset as usize;

        if scan.end.next <= closed_at.max(indexed) {
            return Err(file.damaged(scan.end.next, "events that were stored here are missing or altered"));
        }
        let mut torn = None;
        if let Some(last_byte) = last_nonzero(&segment[end..]) {
            if group::any_after(&segment, scan.end.offset, &header) {
                return Err(file.damaged(scan.end.next, "a group of events fails its checksum"));
            }
            let tail = &segment[end..=end + last_byte];
            let about = Header { position: scan.end.next, chain: scan.end.chain, ..header };
            let name = format!("{:020}-{:08x}.torn", scan.end.next.0, crc32fast::hash(tail));
            let path = folder.write_whole(&name, &[&about.encode(Kind::Torn), tail].concat())?;
            file.write_at(&vec![0; tail.len()], end as u64)?;
            torn = Some(TornTail { after: Position(scan.end.next.0 - 1), bytes: tail.len(), path });
        }

        // The last group may be only in the kernel's cache. If its sync failed, the cache even takes it
        // for written, so it is written again before anyone sees it.
        file.write_at(&segment[scan.last_group as usize..end], scan.last_group.into())?;
        file.sync()?;
        folder.remove_unfinished();
        folder.sync_names()?;

        let cache_bytes = options.cache_bytes / 4;
        let segments =
            Segments::new(folder.clone(), header.identity, names, file.clone(), scan.offsets, cache_bytes);
        let segments = Arc::new(segments);
        let journal = Journal::new(folder, segments.clone(), options.clone(), header, file, scan.end);
        Ok((journal, segments, torn))
    }
}

/// Comparing slices is many times faster than testing bytes, and this is mostly megabytes of zeros.
fn last_nonzero(bytes: &[u8]) -> Option<usize> {
    const ZEROS: [u8; 4096] = [0; _];
    let (index, chunk) =
        bytes.chunks(ZEROS.len()).enumerate().rfind(|(_, chunk)| **chunk != ZEROS[..chunk.len()])?;
    chunk.iter().rposition(|byte| *byte != 0).map(|at| index * ZEROS.len() + at)
}
