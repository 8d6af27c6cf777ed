//! SQLite files that hold only what the log can give again.

use std::fs;
use std::path::PathBuf;

use rusqlite::{Connection, Result};

/// With no path, each database is temporary.
#[derive(Clone)]
pub(crate) struct Folder(pub Option<PathBuf>);

impl Folder {
    /// A power cut may take its last commits, and leaves it whole.
    pub fn open(&self, name: &str, schema: &str) -> Result<Connection> {
        // If the folder cannot be made, opening says so.
        self.0.iter().for_each(|folder| drop(fs::create_dir_all(folder)));
        let database = Connection::open(self.0.as_ref().map(|folder| folder.join(name)).unwrap_or_default())?;
        database
            .execute_batch(&format!("pragma journal_mode = wal; pragma synchronous = normal; {schema}"))?;
        Ok(database)
    }

    /// Removes each database whose name starts with `prefix`, apart from those `kept`.
    pub fn remove_others(&self, prefix: &str, kept: &[String]) {
        for file in self.0.iter().flat_map(fs::read_dir).flatten().flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            if name.starts_with(prefix) && !kept.iter().any(|kept| name.starts_with(kept)) {
                fs::remove_file(file.path()).ok();
            }
        }
    }
}
