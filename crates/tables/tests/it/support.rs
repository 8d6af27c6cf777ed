//! Writes a file, opens it, and shows its rows as text.

use std::path::PathBuf;

use annals_tables::{BadRow, Options, Row, Table, TableError};
use tempfile::TempDir;

pub struct Sample {
    pub path: PathBuf,
    pub options: Options,
    _folder: TempDir,
}

pub fn file(name: &str, content: impl AsRef<[u8]>) -> Sample {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    Sample { path, options: Options::default(), _folder: folder }
}

pub fn csv(content: impl AsRef<[u8]>) -> Sample {
    file("sample.csv", content)
}

impl Sample {
    pub fn with(mut self, change: impl FnOnce(&mut Options)) -> Sample {
        change(&mut self.options);
        self
    }

    pub fn wanting(self, names: &[&str]) -> Sample {
        self.with(|options| options.wanted = names.iter().map(|&name| name.into()).collect())
    }

    pub fn open(&self) -> Result<Table, TableError> {
        Table::open(&self.path, &self.options, &mut |done, total| assert!(done <= total))
    }

    pub fn error(&self) -> String {
        self.open().unwrap_err().to_string()
    }

    /// Each row as JSON, or as its message if it is bad.
    pub fn rows(&self) -> Vec<String> {
        shown(self.map(|_, row| {
            let mut json = Vec::new();
            row.write_json(&mut json);
            Ok(String::from_utf8(json).unwrap())
        }))
    }

    /// Each row's time in the column `at`, or its message.
    pub fn times(self) -> Vec<String> {
        shown(self.timed().map(|table, row| Ok(table.time(row, table.column("at").unwrap())?.to_string())))
    }

    pub fn timed(self) -> Sample {
        self.with(|options| options.time_columns = vec!["at".into()])
    }

    pub fn bad_rows(&self) -> Vec<BadRow> {
        self.map(|_, _| Ok(())).into_iter().filter_map(Result::err).collect()
    }

    pub fn map<T>(&self, read: impl Fn(&Table, &Row) -> Result<T, BadRow>) -> Vec<Result<T, BadRow>> {
        let (table, mut results) = (self.open().unwrap(), Vec::new());
        let visited = table.each_row(|row| {
            results.push(row.and_then(|row| read(&table, row)));
            Ok::<_, TableError>(())
        });
        visited.unwrap();
        assert_eq!(results.len() as u64, table.len());
        results
    }
}

fn shown(results: Vec<Result<String, BadRow>>) -> Vec<String> {
    results.into_iter().map(|result| result.unwrap_or_else(|bad| bad.to_string())).collect()
}

#[track_caller]
pub fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is missing from: {message}");
    }
}
