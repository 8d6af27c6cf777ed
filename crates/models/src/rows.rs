//! The rows of an answer, as JSON, up to a limit.

use crate::target::TargetError;

/// The rows of an answer.
#[derive(Debug)]
pub struct Rows {
    json: Vec<u8>,
    columns: Vec<String>,
    room: usize,
    most_bytes: usize,
    is_truncated: bool,
}

impl Rows {
    pub(crate) fn new(most: usize, most_bytes: usize) -> Self {
        Self { json: Vec::new(), columns: Vec::new(), room: most, most_bytes, is_truncated: false }
    }

    /// The rows as JSON objects with commas between them.
    pub fn json(&self) -> &[u8] {
        &self.json
    }

    /// The names of the columns, in order, where the target tells them.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// Whether there were more rows than the limit.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    /// How many more it takes.
    pub(crate) fn room(&self) -> usize {
        self.room
    }

    pub(crate) fn set_columns(&mut self, columns: Vec<String>) -> Result<(), TargetError> {
        if let Some((_, name)) = columns.iter().enumerate().find(|(i, name)| columns[..*i].contains(name)) {
            return Err(TargetError::Refused(format!("two columns are named {name}; rename one with AS")));
        }
        self.columns = columns;
        Ok(())
    }

    /// Adds the object that `write` writes. Returns whether there was room.
    pub(crate) fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> bool {
        if self.room == 0 || self.json.len() >= self.most_bytes {
            self.is_truncated = true;
            return false;
        }
        if !self.json.is_empty() {
            self.json.push(b',');
        }
        write(&mut self.json);
        self.room -= 1;
        true
    }
}

pub(crate) fn write_json(value: &(impl serde::Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("it is plain data");
}
