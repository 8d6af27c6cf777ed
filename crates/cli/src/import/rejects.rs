//! Bad rows: either they stop the import, or they go to a file.

use std::fmt::Write;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use annals_tables::BadRow;
use anyhow::{Context, Result, bail};

use crate::output::{Format, Printer};

/// How many bad rows a message lists.
const SHOWN: usize = 10;

pub struct Rejects {
    input: PathBuf,
    file: Option<(PathBuf, Printer<File>)>,
    count: u64,
    shown: String,
}

impl Rejects {
    pub fn new(input: &Path, file: Option<&Path>) -> Result<Self> {
        let file = file.map(|path| {
            let identity =
                |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
            if identity(path) == identity(input) {
                bail!("--errors would overwrite the file being imported; name another");
            }
            let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
            Ok((
                path.to_owned(),
                Printer::new(Format::of_file(path), &["line", "column", "reason", "input"], file)?,
            ))
        });
        Ok(Self { input: input.to_owned(), file: file.transpose()?, count: 0, shown: String::new() })
    }

    pub fn any(&self) -> bool {
        self.count > 0
    }

    pub fn is_collecting(&self) -> bool {
        self.file.is_some()
    }

    pub fn add(&mut self, bad: BadRow) -> Result<()> {
        self.count += 1;
        let Some((path, printer)) = &mut self.file else {
            if self.count <= SHOWN as u64 {
                write!(self.shown, "\n  {bad}")?;
            }
            return Ok(());
        };
        let row = serde_json::json!({"line": bad.line, "column": bad.column, "reason": bad.reason, "input": bad.input});
        printer.row(&row.to_string()).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Call once every row is checked. It fails if there are bad rows with nowhere to go.
    pub fn settle(&mut self) -> Result<()> {
        let rows = match (&mut self.file, self.count) {
            (Some((path, printer)), _) => {
                return printer.flush().with_context(|| format!("cannot write {}", path.display()));
            }
            (None, 0) => return Ok(()),
            (None, 1) => "a bad row".to_owned(),
            (None, count) => format!("{count} bad rows"),
        };
        bail!(
            "{} has {rows}, so nothing was appended; correct the file, or give --errors FILE to import the rest{}",
            self.input.display(),
            self.shown
        )
    }

    /// Returns how many rows were bad.
    pub fn finish(mut self) -> Result<u64> {
        self.settle()?;
        if let Some((path, _)) = self.file.filter(|_| self.count > 0) {
            eprintln!("Rows that were not imported are listed in {}", path.display());
        }
        Ok(self.count)
    }
}
