//! The files that commands write with `--to`.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

use crate::output::Format;

/// A file of rows.
pub enum Kind {
    Text(Format),
    #[cfg(feature = "sql")]
    Parquet,
}

impl Kind {
    pub fn of(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        #[cfg(feature = "sql")]
        if extension == "parquet" {
            return Ok(Self::Parquet);
        }
        if ["xlsx", "xls", "tsv", "parquet", "gz", "zip"].contains(&&*extension) {
            let known = if cfg!(feature = "sql") { ".jsonl, .csv or .parquet" } else { ".jsonl or .csv" };
            bail!("an export cannot be a .{extension} file; use {known}");
        }
        Ok(Self::Text(Format::of_file(path)))
    }
}

/// The file appears whole or not at all, so a broken one cannot pass for a short one or spoil an old one.
pub fn write<T>(path: &Path, fill: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let cannot_write = || format!("cannot write {}", path.display());
    let folder = path.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
    if path.exists() && !path.is_file() {
        bail!("{} is not a plain file; leave out --to to write to standard output", path.display());
    }
    let mut file = NamedTempFile::new_in(folder).with_context(cannot_write)?;
    let outcome = fill(file.as_file_mut())?;
    file.as_file().sync_all().and_then(|()| Ok(file.persist(path)?)).with_context(cannot_write)?;
    Ok(outcome)
}
