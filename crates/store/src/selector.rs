//! Which events a read, a subscription or a condition is about.

use crate::names::{self, BuiltIn};
use crate::{Event, Invalid, limits};

/// Picks events from the whole log. The default picks every visible event outside the `$` streams.
///
/// Streams and categories are alternatives, and so are types. All tags must be present. An event has to
/// satisfy each of those three groups that is not empty, and the correlation id if there is one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    /// Events of any of these streams.
    pub streams: Vec<String>,
    /// Events of any stream in these categories.
    pub categories: Vec<String>,
    /// Events of any of these types.
    pub types: Vec<String>,
    /// Events with all of these tags.
    pub tags: Vec<String>,
    /// Events with this correlation id.
    pub correlation: Option<String>,
    /// Include streams whose names start with `$`.
    pub system: bool,
    /// Include events that a deletion or stream metadata hides.
    pub hidden: bool,
}

impl Selector {
    /// Every stored event, like KurrentDB's `$all`.
    pub fn everything() -> Self {
        Self { system: true, hidden: true, ..Self::default() }
    }

    /// Every tombstone and every change of metadata, among which are the soft deletes. See [`Event::deleted_stream`].
    pub fn deletions() -> Self {
        Self::everything().event_type(names::METADATA).event_type(names::TOMBSTONE)
    }

    /// Whether it can pick any events of this stream.
    pub fn may_pick_from(&self, stream: &str) -> bool {
        (self.system || !names::is_system(stream)) && self.has_source(stream)
    }

    #[inline]
    fn has_source(&self, stream: &str) -> bool {
        (self.streams.is_empty() && self.categories.is_empty())
            || any(&self.streams, stream)
            || names::category_of(stream).is_some_and(|category| any(&self.categories, category))
    }

    /// Adds a stream.
    pub fn stream(mut self, stream: impl Into<String>) -> Self {
        self.streams.push(stream.into());
        self
    }

    /// Adds a category.
    pub fn category(mut self, category: impl Into<String>) -> Self {
        self.categories.push(category.into());
        self
    }

    /// Adds an event type.
    pub fn event_type(mut self, event_type: impl Into<String>) -> Self {
        self.types.push(event_type.into());
        self
    }

    /// Adds a required tag.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Sets the correlation id.
    pub fn correlation(mut self, correlation: impl Into<String>) -> Self {
        self.correlation = Some(correlation.into());
        self
    }

    pub(crate) fn names(&self) -> usize {
        self.streams.len() + self.categories.len() + self.types.len() + self.tags.len()
    }

    /// Whether a read would take it.
    pub fn check(&self) -> Result<(), Invalid> {
        if self.names() > limits::SELECTOR_NAMES {
            return Err(Invalid::TooMany { what: "names in the selector", limit: limits::SELECTOR_NAMES });
        }
        if let Some(category) = self.categories.iter().find(|category| category.contains('-')) {
            return Err(Invalid::HyphenInCategory { category: category.clone() });
        }
        match self.streams.iter().find(|stream| BuiltIn::parse(stream).is_some()) {
            Some(stream) => Err(Invalid::BuiltInSelected { stream: stream.clone() }),
            None => Ok(()),
        }
    }

    /// Whether the names match. `system` and `hidden` are the reader's to apply.
    pub fn matches(&self, event: &Event) -> bool {
        self.has_source(event.stream())
            && (self.types.is_empty() || any(&self.types, event.event_type()))
            && self.tags.iter().all(|tag| event.tags().any(|other| other == tag))
            && self.correlation.as_deref().is_none_or(|id| event.correlation() == Some(id))
    }
}

fn any(names: &[String], name: &str) -> bool {
    names.iter().any(|other| other == name)
}

/// Picks one stream's events. A plain name converts into it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamSelector {
    /// The stream, which may be a built-in one such as `$ce-order`.
    pub stream: String,
    /// Only events of these types, or all if it is empty. A resolved link counts as its target's type.
    pub types: Vec<String>,
}

impl<S: Into<String>> From<S> for StreamSelector {
    fn from(stream: S) -> Self {
        Self { stream: stream.into(), types: Vec::new() }
    }
}
