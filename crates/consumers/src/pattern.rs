//! KurrentDB's filters on the log: as much as possible as a selector, which the index answers, and the rest as a test.

use std::collections::HashMap;

use annals_store::{Event, Selector, category_of, limits};
use fancy_regex::RegexBuilder;
use serde::{Deserialize, Serialize};

const REGEX_BYTES: usize = 64 << 10;
const BACKTRACKS: usize = 100_000;
/// Names repeat, so this many of a regex's verdicts are remembered.
const REMEMBERED: usize = 4096;

/// Picks events by a rule that a selector cannot state.
pub type Filter = Box<dyn FnMut(&Event) -> Result<bool, PatternError> + Send>;

/// Picks events by their stream's name or by their type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pattern {
    /// Which name is tested.
    pub on: Subject,
    /// An unanchored search. Unless it is empty, the prefixes are ignored.
    #[serde(default)]
    pub regex: String,
    /// The name starts with any of these.
    #[serde(default)]
    pub prefixes: Vec<String>,
}

/// The name that a [`Pattern`] tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// The event's stream.
    Stream,
    /// The event's type.
    Type,
}

/// Why a pattern cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum PatternError {
    #[error("a filter is limited to a regex of {REGEX_BYTES} bytes, or {} prefixes", limits::SELECTOR_NAMES)]
    TooLarge,
    #[error("the filter's regex is not valid: {0}")]
    BadRegex(String),
    #[error("the filter's regex takes more than {BACKTRACKS} steps back on {name:?}; simplify it")]
    TooSlow { name: String },
    #[error("the index {index} cannot be combined with other prefixes")]
    IndexNotAlone { index: String },
    #[error("Index '{index}' not found.")]
    UnknownIndex { index: String },
}

impl Pattern {
    /// What to read, and the test that what is read must then pass.
    pub fn compile(&self) -> Result<(Selector, Option<Filter>), PatternError> {
        if self.regex.len() > REGEX_BYTES || self.prefixes.len() > limits::SELECTOR_NAMES {
            return Err(PatternError::TooLarge);
        }
        Ok(match self.on {
            Subject::Type => (Selector::everything(), self.test(Event::event_type)?),
            Subject::Stream => match self.secondary_index()? {
                Some(selector) => (selector, None),
                None => (self.categories(), self.test(Event::stream)?),
            },
        })
    }

    /// KurrentDB names its secondary indexes with a lone stream prefix.
    fn secondary_index(&self) -> Result<Option<Selector>, PatternError> {
        let named = self.prefixes.iter().find(|prefix| prefix.starts_with("$idx-") && self.regex.is_empty());
        let Some(index) = named.cloned() else { return Ok(None) };
        if self.prefixes.len() > 1 {
            return Err(PatternError::IndexNotAlone { index });
        }
        let users = Selector { hidden: true, ..Selector::default() };
        match (index.strip_prefix("$idx-ce-"), index.strip_prefix("$idx-et-")) {
            (Some(category), _) => Ok(Some(users.category(category))),
            (_, Some(event_type)) => Ok(Some(users.event_type(event_type))),
            _ if index == "$idx-all" => Ok(Some(users)),
            _ => Err(PatternError::UnknownIndex { index }),
        }
    }

    /// If each prefix reaches a hyphen, only those categories need reading.
    fn categories(&self) -> Selector {
        let categories = self.prefixes.iter().map(|prefix| category_of(prefix).map(str::to_owned));
        match categories.collect::<Option<Vec<_>>>() {
            Some(categories) if self.regex.is_empty() => Selector { categories, ..Selector::everything() },
            _ => Selector::everything(),
        }
    }

    fn test(&self, subject: fn(&Event) -> &str) -> Result<Option<Filter>, PatternError> {
        if self.regex.is_empty() {
            let prefixes = self.prefixes.clone();
            let test =
                move |event: &Event| Ok(prefixes.iter().any(|prefix| subject(event).starts_with(prefix)));
            return Ok((!self.prefixes.is_empty()).then(|| Box::new(test) as Filter));
        }

        let regex = RegexBuilder::new(&self.regex).backtrack_limit(BACKTRACKS).build();
        let regex = regex.map_err(|error| PatternError::BadRegex(error.to_string()))?;
        let mut verdicts = HashMap::<String, bool>::new();
        Ok(Some(Box::new(move |event| {
            let name = subject(event);
            if let Some(verdict) = verdicts.get(name) {
                return Ok(*verdict);
            }
            let verdict =
                regex.is_match(name).map_err(|_| PatternError::TooSlow { name: name.to_owned() })?;
            if verdicts.len() < REMEMBERED {
                verdicts.insert(name.to_owned(), verdict);
            }
            Ok(verdict)
        })))
    }
}
