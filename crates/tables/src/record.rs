//! A row as its format gives it, before columns have names or types.

use std::ops::Range;

use crate::TableError;

/// What a format knows about a value.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Null,
    /// Delimited text, which gets its type from its column.
    Untyped,
    Text,
    Number,
    Bool,
    Json,
    /// A sheet's date at midnight, written without a time of day.
    Date,
    /// A sheet's date with a time of day.
    DateTime,
}

/// A value's kind, and its place in the text of the record or row that owns it.
#[derive(Debug, Default, Clone)]
pub(crate) struct Field {
    pub kind: Kind,
    pub span: Range<usize>,
}

/// Why a record cannot become a row.
#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub position: Option<usize>,
    pub reason: String,
}

/// One row's values. Readers refill the same record, so reading allocates nothing per row.
#[derive(Debug, Default, Clone)]
pub(crate) struct Record {
    pub line: u64,
    pub input: String,
    /// The text of every field and key, end to end.
    pub text: String,
    pub fields: Vec<Field>,
    /// For JSON, each field's key.
    pub keys: Vec<Range<usize>>,
    pub fault: Option<Fault>,
}

impl Record {
    pub fn start(&mut self, line: u64) {
        self.line = line;
        self.input.clear();
        self.text.clear();
        self.fields.clear();
        self.keys.clear();
        self.fault = None;
    }

    /// Makes a field of the text that was added since `start`.
    pub fn end_field(&mut self, kind: Kind, start: usize) {
        self.fields.push(Field { kind, span: start..self.text.len() });
    }

    /// Marks the record as bad. The first reason is kept, since later ones tend to follow from it.
    pub fn fail(&mut self, position: Option<usize>, reason: impl Into<String>) {
        self.fault.get_or_insert_with(|| Fault { position, reason: reason.into() });
    }

    pub fn value(&self, field: &Field) -> &str {
        &self.text[field.span.clone()]
    }

    /// Every field's text, without the white space around it.
    pub fn trimmed(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| self.value(field).trim())
    }

    pub fn is_blank(&self) -> bool {
        self.fault.is_none() && self.trimmed().all(str::is_empty)
    }
}

/// One pass over a file's records.
pub(crate) trait Records {
    /// Fills `record` with the next one that is not blank. Returns false at the end.
    fn read(&mut self, record: &mut Record) -> Result<bool, TableError>;

    /// How much has been read, and out of how much.
    fn progress(&self) -> (u64, u64);
}
