//! The log's files by name, with errors that say which file failed.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::header::{BadHeader, HEADER_BYTES, Header, Kind};
use crate::disk::{Disk, File};
use crate::{Position, StorageError};

/// The next segment, while it is being zeroed.
pub(super) const SPARE: &str = "next.tmp";
/// Says how far the log reached when the store was last closed in good order.
pub(super) const CLOSED: &str = "closed";
const UNFINISHED: &str = "write.tmp";

/// A segment's number, which has no gaps, and the position of its first event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SegmentName {
    pub number: u64,
    pub first: Position,
}

impl SegmentName {
    pub fn parse(name: &str) -> Option<Self> {
        let (number, first) = name.strip_suffix(".log")?.split_once('-')?;
        Some(Self { number: number.parse().ok()?, first: Position(first.parse().ok()?) })
    }

    pub fn log(self) -> String {
        format!("{:08}-{:020}.log", self.number, self.first.0)
    }

    pub fn offsets(self) -> String {
        format!("{:08}-{:020}.offsets", self.number, self.first.0)
    }
}

pub(crate) fn first_segment_name() -> String {
    SegmentName { number: 0, first: Position(1) }.log()
}

#[derive(Clone)]
pub(crate) struct Folder(pub Arc<dyn Disk>);

impl Folder {
    pub(super) fn list(&self) -> Result<Vec<String>, StorageError> {
        self.0.list().map_err(|cause| self.failed("", cause))
    }

    pub(super) fn open(&self, name: &str) -> Result<NamedFile, StorageError> {
        let file = self.0.open(name).map_err(|cause| self.failed(name, cause))?;
        Ok(self.named(name, file))
    }

    pub(super) fn create(&self, name: &str) -> Result<NamedFile, StorageError> {
        let file = self.0.create(name).map_err(|cause| self.failed(name, cause))?;
        Ok(self.named(name, file))
    }

    /// Gives a finished file its lasting name. It has that name with all its bytes, or not at all.
    pub(super) fn publish(&self, file: NamedFile, from: &str, to: &str) -> Result<NamedFile, StorageError> {
        file.sync()?;
        self.0.rename(from, to).map_err(|cause| self.failed(to, cause))?;
        self.sync_names()?;
        Ok(self.named(to, file.file))
    }

    pub(super) fn write_whole(&self, name: &str, bytes: &[u8]) -> Result<PathBuf, StorageError> {
        let file = self.create(UNFINISHED)?;
        file.write_at(bytes, 0)?;
        self.publish(file, UNFINISHED, name).map(|_| self.0.path(name))
    }

    /// Gives back the room that unfinished files take. They are overwritten before use, so failing to is harmless.
    pub(super) fn remove_unfinished(&self) {
        for name in [SPARE, UNFINISHED] {
            self.0.remove(name).ok();
        }
    }

    pub(super) fn sync_names(&self) -> Result<(), StorageError> {
        self.0.sync_names().map_err(|cause| self.failed("", cause))
    }

    pub(super) fn damaged(&self, name: &str, position: Position, cause: &'static str) -> StorageError {
        StorageError::Damaged { path: self.0.path(name), position, cause }
    }

    fn named(&self, name: &str, file: Arc<dyn File>) -> NamedFile {
        NamedFile { file, path: Arc::new(self.0.path(name)) }
    }

    fn failed(&self, name: &str, cause: io::Error) -> StorageError {
        StorageError::io(self.0.path(name), cause)
    }
}

#[derive(Clone)]
pub(super) struct NamedFile {
    file: Arc<dyn File>,
    path: Arc<PathBuf>,
}

impl NamedFile {
    /// Reads bytes that must be there. `position` is the first event that depends on them.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64, position: Position) -> Result<(), StorageError> {
        self.file.read_at(buffer, offset).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged(position, "the file ends too soon"),
            _ => self.failed(cause),
        })
    }

    pub fn read_all(&self, position: Position) -> Result<Vec<u8>, StorageError> {
        let mut bytes = vec![0; self.file.size().map_err(|cause| self.failed(cause))? as usize];
        self.read_at(&mut bytes, 0, position)?;
        Ok(bytes)
    }

    pub fn read_header(&self, kind: Kind, position: Position) -> Result<Header, StorageError> {
        let mut bytes = [0; HEADER_BYTES];
        self.read_at(&mut bytes, 0, position)?;
        Header::decode(&bytes, kind).map_err(|bad| match bad {
            BadHeader::Damaged => self.damaged(position, "its header fails its checksum"),
            BadHeader::Version(found) => StorageError::UnknownFormat { path: self.path.to_path_buf(), found },
        })
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<(), StorageError> {
        self.file.write_at(bytes, offset).map_err(|cause| self.failed(cause))
    }

    pub fn sync(&self) -> Result<(), StorageError> {
        self.file.sync().map_err(|cause| self.failed(cause))
    }

    pub fn damaged(&self, position: Position, cause: &'static str) -> StorageError {
        StorageError::Damaged { path: self.path.to_path_buf(), position, cause }
    }

    fn failed(&self, cause: io::Error) -> StorageError {
        StorageError::io(self.path.as_path(), cause)
    }
}
