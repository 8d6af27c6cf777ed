//! Finds and reads the files of definitions.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use annals_script::limits::SCRIPT_BYTES;
use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use crate::output::printable;

/// A file of one of these kinds with another extension is sent too, so that its author is told.
const KINDS: [&str; 7] = ["aggregate", "model", "projection", "saga", "sink", "source", "upcast"];
/// Other tools' files, which are named as definitions are.
const OTHER_KINDS: [&str; 3] = ["config", "min", "spec"];

#[derive(Default)]
pub struct Found {
    /// What is named as a definition, rightly or not. The server says which.
    definitions: Vec<PathBuf>,
    /// Scripts whose names give no kind.
    left_out: Vec<PathBuf>,
    pub tests: Vec<PathBuf>,
}

impl Found {
    /// Their texts, by path. It says which scripts are left out.
    pub fn read_definitions(&self) -> Result<BTreeMap<String, String>> {
        for path in &self.left_out {
            eprintln!(
                "{} is left out; to apply it, name it NAME.KIND.js",
                printable(&path.to_string_lossy(), &[])
            );
        }
        ensure!(!self.definitions.is_empty(), "there is no definition there; name each file NAME.KIND.js");
        self.definitions.iter().map(|path| Ok((path.to_string_lossy().into_owned(), read(path)?))).collect()
    }
}

/// A file that is named is taken whatever its name. A folder is searched, with the folders in it.
pub fn find(paths: &[PathBuf]) -> Result<Found> {
    let mut found = Found::default();
    for path in paths {
        if !fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?.is_dir() {
            let is_test = path.to_string_lossy().to_lowercase().ends_with(".test.js");
            if is_test { &mut found.tests } else { &mut found.definitions }.push(path.clone());
            continue;
        }
        let is_wanted = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            entry.depth() == 0 || !name.starts_with('.') && name != "node_modules"
        };
        for entry in
            WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted)
        {
            let entry = entry?;
            match entry.file_name().to_string_lossy().to_lowercase().rsplitn(3, '.').collect::<Vec<_>>()[..] {
                _ if entry.file_type().is_dir() => {}
                ["js", "test", _] => found.tests.push(entry.into_path()),
                ["js", kind, _] if OTHER_KINDS.contains(&kind) => {}
                ["js", _, _] => found.definitions.push(entry.into_path()),
                ["mjs" | "cjs" | "ts" | "txt", kind, _] if KINDS.contains(&kind) => {
                    found.definitions.push(entry.into_path())
                }
                ["js", _] => found.left_out.push(entry.into_path()),
                _ => {}
            }
        }
    }
    Ok(found)
}

/// A script's text, from UTF-8 or from what its byte-order mark says. `-` is standard input.
pub fn read(path: &Path) -> Result<String> {
    let (mut bytes, most) = (Vec::new(), 2 * SCRIPT_BYTES as u64 + 2);
    let read = match path.to_str() {
        Some("-") => io::stdin().take(most + 1).read_to_end(&mut bytes),
        _ => File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut bytes)),
    };
    let (size, path) = (read.with_context(|| format!("cannot read {}", path.display()))?, path.display());
    ensure!(
        size as u64 <= most,
        "{path} is longer than the {SCRIPT_BYTES} bytes that a script may have; shorten it"
    );
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{path} is not UTF-8; save it in that encoding");
    Ok(text.into_owned())
}
