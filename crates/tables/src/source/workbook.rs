//! Opens a workbook and finds the sheet that holds the table.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use calamine::{Reader, SheetType, SheetVisible, Xlsx};

use super::sheet::Sheet;
use crate::columns::near_matches;
use crate::header::{self, Header};
use crate::{MAX_XLSX_BYTES, MAX_XLSX_STRING_BYTES, Options, TableError};

pub(super) type Workbook = Xlsx<BufReader<File>>;

pub(super) fn unreadable(error: impl std::error::Error + Send + Sync + 'static) -> TableError {
    TableError::Workbook(Box::new(error))
}

pub(super) fn open(path: &Path) -> Result<Workbook, TableError> {
    Xlsx::new(BufReader::new(File::open(path)?)).map_err(unreadable)
}

/// Returns the sheet's name and its header. Of several sheets that fit equally, none is taken unasked.
pub(super) fn find_table(path: &Path, options: &Options) -> Result<(String, Header), TableError> {
    check_size(path)?;
    let mut workbook = open(path)?;
    let mut tables = Vec::new();
    for name in candidates(&workbook, options)? {
        let mut sample = Vec::new();
        let mut sheet = Sheet::new(&mut workbook, &name, options.header_line.unwrap_or(1))?;
        header::read_sample(&mut sheet, &mut sample)?;
        tables.extend(Header::find(&sample, options).map(|(_, header)| (name, header)));
    }
    // A sheet with one column is most likely notes.
    let fit = |header: &Header| (header.wanted_found, header.named() > 1);
    let best = tables.iter().map(|(_, header)| fit(header)).max().ok_or_else(|| header::missing(options))?;
    tables.retain(|(_, header)| fit(header) == best);
    if tables.len() > 1 {
        return Err(TableError::AmbiguousSheet {
            sheets: tables.into_iter().map(|(name, _)| name).collect(),
        });
    }
    Ok(tables.remove(0))
}

/// The sheet that was asked for, or else every visible one.
fn candidates(workbook: &Workbook, options: &Options) -> Result<Vec<String>, TableError> {
    let sheets: Vec<_> = (workbook.sheets_metadata().iter())
        .filter(|sheet| sheet.typ == SheetType::WorkSheet)
        .filter(|sheet| options.sheet.is_some() || sheet.visible == SheetVisible::Visible)
        .map(|sheet| sheet.name.clone())
        .collect();
    match &options.sheet {
        None => Ok(sheets),
        Some(name) if sheets.contains(name) => Ok(vec![name.clone()]),
        Some(name) => match near_matches(&sheets, name)[..] {
            [index] => Ok(vec![sheets[index].clone()]),
            _ => Err(TableError::NoSuchSheet { name: name.clone(), sheets }),
        },
    }
}

/// Goes by the sizes in the zip directory, so nothing has to be unpacked.
fn check_size(path: &Path) -> Result<(), TableError> {
    let mut archive = zip::ZipArchive::new(BufReader::new(File::open(path)?)).map_err(unreadable)?;
    let mut total = 0u64;
    for index in 0..archive.len() {
        let part = archive.by_index_raw(index).map_err(unreadable)?;
        let is_strings = part.name_raw().to_ascii_lowercase().ends_with(b"sharedstrings.xml");
        if is_strings && part.size() > MAX_XLSX_STRING_BYTES {
            return Err(TableError::WorkbookTooLarge {
                part: "the workbook's text",
                limit: MAX_XLSX_STRING_BYTES,
            });
        }
        total = total.saturating_add(part.size());
    }
    if total > MAX_XLSX_BYTES {
        return Err(TableError::WorkbookTooLarge { part: "the workbook", limit: MAX_XLSX_BYTES });
    }
    Ok(())
}
