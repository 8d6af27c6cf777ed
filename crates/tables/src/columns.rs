//! Column names: making them unique, and finding the one that a user means.

use std::collections::{HashMap, HashSet};

use crate::TableError;

/// One of a table's columns. It means nothing to another table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ColumnId(pub(crate) usize);

impl ColumnId {
    /// The column's place in [`crate::Table::columns`].
    pub fn index(self) -> usize {
        self.0
    }
}

/// A table's names, all different.
#[derive(Debug)]
pub(crate) struct Columns {
    pub names: Vec<String>,
    /// Each name as `"name":`, escaped once instead of once per row.
    pub json_keys: Vec<String>,
}

impl Columns {
    pub fn new(names: Vec<String>) -> Columns {
        let json_keys = names.iter().map(|name| format!("{}:", serde_json::Value::from(&**name))).collect();
        Columns { names, json_keys }
    }

    pub fn find(&self, name: &str) -> Result<ColumnId, TableError> {
        if let Some(index) = self.names.iter().position(|known| known == name) {
            return Ok(ColumnId(index));
        }
        match near_matches(&self.names, name)[..] {
            [index] => Ok(ColumnId(index)),
            [] => Err(TableError::NoSuchColumn { name: name.into(), columns: self.names.clone() }),
            ref several => Err(TableError::AmbiguousColumn {
                name: name.into(),
                columns: several.iter().map(|&index| self.names[index].clone()).collect(),
            }),
        }
    }
}

/// The names that differ from `name` only in case and white space or, failing that, in how words are joined.
pub(crate) fn near_matches(names: &[String], name: &str) -> Vec<usize> {
    let mut found: Vec<_> = (0..names.len()).filter(|&index| alike(&names[index], name)).collect();
    let words = |text: &str| text.split_whitespace().map(str::to_lowercase).collect::<Vec<_>>();
    let same_words = |index: &usize| words(&names[*index]) == words(name);
    if found.iter().any(same_words) {
        found.retain(same_words);
    }
    found
}

/// Whether two spellings are one name, as `Case ID`, `case_id` and `caseId` are.
pub(crate) fn alike(left: &str, right: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|&c| !is_padding(c) && c != '_' && c != '-').flat_map(char::to_lowercase)
    }
    letters(left).eq(letters(right))
}

/// White space, and the invisible marks that pasting text or joining files leaves behind.
pub(crate) fn is_padding(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')
}

/// Gives each repeat of a name a suffix, stepping over names that the file itself uses.
pub(crate) fn make_unique(names: &mut [String]) {
    let mut taken: HashSet<String> = names.iter().cloned().collect();
    let mut last_suffix = HashMap::new();
    for name in names {
        let Some(suffix) = last_suffix.get_mut(name) else {
            last_suffix.insert(name.clone(), 1);
            continue;
        };
        *name = loop {
            *suffix += 1;
            let candidate = format!("{name}_{suffix}");
            if taken.insert(candidate.clone()) {
                break candidate;
            }
        };
    }
}
