//! Turns a file of any format into records, the same ones on every pass.

mod body;
mod delimited;
mod dialect;
mod json;
mod json_object;
mod sheet;
mod text;
mod workbook;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::header::Header;
use crate::record::Records;
use crate::{Format, MAX_COLUMNS, Options, TableError};
use body::{Body, Widths};
use delimited::Delimited;
use dialect::Dialect;
use json::Json;
use sheet::Sheet;
use text::Text;

/// A file, and where in it the table is.
#[derive(Debug)]
pub(crate) struct Source {
    path: PathBuf,
    version: Version,
    encoding: Option<String>,
    layout: Layout,
}

#[derive(Debug)]
enum Layout {
    Delimited { dialect: Dialect, header: Header, widths: Widths },
    Sheet { name: String, header: Header },
    Json(Format),
}

/// Enough to notice that a file was written to between passes.
#[derive(Debug, PartialEq, Eq)]
struct Version {
    bytes: u64,
    modified: Option<SystemTime>,
}

impl Version {
    fn of(path: &Path) -> Result<Version, TableError> {
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(TableError::NotAFile);
        }
        Ok(Version { bytes: metadata.len(), modified: metadata.modified().ok() })
    }
}

impl Source {
    /// Finds the table from the start of the file.
    pub fn open(path: &Path, options: &Options) -> Result<Source, TableError> {
        let version = Version::of(path)?;
        let format = options.format.map_or_else(|| Format::of(path), Ok)?;
        if version.bytes == 0 && format != Format::Jsonl {
            return Err(TableError::Empty);
        }
        let layout = match format {
            format @ (Format::Csv | Format::Tsv) => {
                let (dialect, header, widths) = dialect::find(path, format, options)?;
                Layout::Delimited { dialect, header, widths }
            }
            format @ (Format::Json | Format::Jsonl) => Layout::Json(format),
            Format::Xlsx => {
                let (name, header) = workbook::find_table(path, options)?;
                Layout::Sheet { name, header }
            }
        };
        let source = Source { path: path.into(), version, encoding: options.encoding.clone(), layout };
        match source.header() {
            Some(header) if header.names.len() > MAX_COLUMNS => {
                Err(TableError::TooManyColumns { line: header.line })
            }
            _ => Ok(source),
        }
    }

    pub fn header(&self) -> Option<&Header> {
        match &self.layout {
            Layout::Delimited { header, .. } | Layout::Sheet { header, .. } => Some(header),
            Layout::Json(_) => None,
        }
    }

    pub fn separator(&self) -> Option<u8> {
        if let Layout::Delimited { dialect, .. } = &self.layout { Some(dialect.separator) } else { None }
    }

    pub fn sheet(&self) -> Option<&str> {
        if let Layout::Sheet { name, .. } = &self.layout { Some(name) } else { None }
    }

    /// Lends `pass` the records below the header. They are lent because a sheet borrows from its workbook.
    pub fn read<E: From<TableError>>(
        &self,
        pass: impl FnOnce(&mut dyn Records) -> Result<(), E>,
    ) -> Result<(), E> {
        if Version::of(&self.path)? != self.version {
            return Err(TableError::Changed.into());
        }
        let text = || Text::open(&self.path, self.encoding.as_deref());
        match &self.layout {
            Layout::Delimited { dialect, header, widths } => {
                let records = Delimited::new(text()?, *dialect, header.line)?;
                pass(&mut Body::new(records, header, Some(*widths)))
            }
            Layout::Sheet { name, header } => {
                let mut workbook = workbook::open(&self.path)?;
                pass(&mut Body::new(Sheet::new(&mut workbook, name, header.line)?, header, None))
            }
            Layout::Json(format) => pass(&mut Json::new(text, *format)?),
        }
    }
}
