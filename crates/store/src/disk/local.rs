//! The disk of this machine: `lock`, `log/` and `index/` in one data folder.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Disk, File};
use crate::{OpenError, StorageError};

pub(crate) struct LocalDisk {
    log: PathBuf,
    index: PathBuf,
}

impl LocalDisk {
    /// Makes the folder if need be. Other processes are kept out for as long as the returned file is open.
    pub fn lock(folder: &Path) -> Result<(Self, fs::File), OpenError> {
        let failed = |cause| StorageError::io(folder, cause);
        let folder = std::path::absolute(folder).map_err(failed)?;
        let log = folder.join("log");
        if folder.join(crate::log::first_segment_name()).exists() {
            return Err(OpenError::LogMisplaced { path: folder });
        }
        create_folder(&log).map_err(failed)?;

        let lock = options().create(true).open(folder.join("lock")).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok((Self { log, index: folder.join("index") }, lock)),
            Err(TryLockError::WouldBlock) => Err(OpenError::Locked { path: folder }),
            Err(TryLockError::Error(cause)) => Err(failed(cause).into()),
        }
    }
}

/// Each new folder's name is synced: a log that a power cut can unlink is not durable.
fn create_folder(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.exists()) else { return Ok(()) };
    create_folder(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    fs::File::open(parent)?.sync_all()
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    options
}

impl Disk for LocalDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.log)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(options().open(self.path(name))?))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(options().create(true).truncate(true).open(self.path(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        fs::File::open(&self.log)?.sync_all()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.log.join(name)
    }

    fn index_folder(&self) -> Option<PathBuf> {
        Some(self.index.clone())
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
