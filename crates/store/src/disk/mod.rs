//! Where the log's files live. Implement [`Disk`] to run the store on storage of your own, such as one
//! that fails on purpose in a test.

mod local;
mod memory;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use local::LocalDisk;
pub use memory::MemoryDisk;

/// One flat folder of files.
///
/// The store assumes only this of a power cut: what was synced survives it, and each 512-byte sector
/// written since holds either its old or its new bytes.
pub trait Disk: Send + Sync + 'static {
    /// The names of all files, in any order.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Opens a file, or fails with [`io::ErrorKind::NotFound`].
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;

    /// Makes an empty file, in place of any with that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;

    /// Renames a file in one step, replacing any at `to`. Open handles stay valid.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes all creations, renames and removals so far survive a power cut.
    fn sync_names(&self) -> io::Result<()>;

    /// What to call a file in a message.
    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }

    /// A real folder for the index, which the store may empty. With none, the index stays in memory and
    /// is rebuilt on each open.
    fn index_folder(&self) -> Option<PathBuf> {
        None
    }
}

/// An open file of a [`Disk`].
pub trait File: Send + Sync {
    /// Its length in bytes.
    fn size(&self) -> io::Result<u64>;

    /// Fills all of `buffer` from `offset`, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Writes all of `bytes` at `offset`, growing the file as needed. On failure any part may be written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    /// Makes all writes so far survive a power cut. After a failure they may be lost for good, even
    /// though reads show them and a later sync succeeds.
    fn sync(&self) -> io::Result<()>;
}
