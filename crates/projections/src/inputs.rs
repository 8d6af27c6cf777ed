//! Which events a projection is given.
//!
//! Every projection follows the log by position, whatever its script selects. So the events of several streams
//! come in the order that they were written, each once, and one number is a checkpoint.

use annals_store::{Event, Revision, Selector, limits};

use crate::outline::Outline;

const LINK: &str = "$>";
/// These go only to a handler that names them.
const BOOKKEEPING: [&str; 2] = ["$metadata", "$streamDeleted"];

#[derive(Clone, Debug)]
pub(crate) struct Inputs {
    /// What the script selects, of any type.
    sources: Vec<Selector>,
    /// It selects `$streams`, which is the first event of every stream.
    firsts: bool,
    outline: Outline,
}

pub(crate) enum Input<'a> {
    Event,
    Deleted { stream: &'a str, is_soft: bool },
}

impl Inputs {
    /// The error says what cannot be selected.
    pub fn new(outline: &Outline) -> Result<Self, String> {
        let (mut named, mut typed) = (Selector { system: true, ..Selector::default() }, Selector::default());
        let (mut sources, mut firsts) = (Vec::new(), false);
        for stream in &outline.streams {
            match stream.split_once('-') {
                Some(("$ce", category)) => named.categories.push(category.to_owned()),
                Some(("$et", "$deleted") | ("$category", _)) => {
                    return Err(format!(
                        "{stream} cannot be selected; use fromCategory() or fromAll() with foreachStream(), and \
                         handle $created or $deleted"
                    ));
                }
                Some(("$et", event_type)) => typed.types.push(event_type.to_owned()),
                Some(("$bc", correlation)) => sources.push(Selector::default().correlation(correlation)),
                None if stream == "$streams" => firsts = true,
                None if stream == "$all" => sources.push(Selector::default()),
                _ => named.streams.push(stream.clone()),
            }
        }
        if outline.streams.len() > limits::SELECTOR_NAMES {
            return Err(format!(
                "it selects more than {} streams; select a category",
                limits::SELECTOR_NAMES
            ));
        }
        sources.extend(outline.all.then(Selector::default));
        sources.extend(Some(named).filter(|named| named.streams.len() + named.categories.len() > 0));
        sources.extend(Some(typed).filter(|typed| !typed.types.is_empty()));
        sources.iter().try_for_each(Selector::check).map_err(|invalid| invalid.to_string())?;
        Ok(Self { sources, firsts, outline: outline.clone() })
    }

    /// Links are followed wherever the script has asked for their stream.
    pub fn resolves_links(&self) -> bool {
        !self.outline.all || self.outline.include_links
    }

    /// At least the events that it takes, narrowed as far as the index can.
    pub fn selectors(&self) -> Vec<Selector> {
        let outline = &self.outline;
        let mut selectors = self.sources.clone();
        selectors.extend(self.firsts.then(Selector::default));
        for selector in selectors.iter_mut().filter(|selector| selector.types.is_empty()) {
            let types = outline.types.iter().cloned().chain(self.resolves_links().then(|| LINK.to_owned()));
            let narrowed = Selector { types: types.collect(), ..selector.clone() };
            if !outline.takes_every_type() && narrowed.check().is_ok() {
                *selector = narrowed;
            }
        }
        if outline.handles_deleted || outline.types.iter().any(|named| BOOKKEEPING.contains(&&**named)) {
            selectors.push(Selector::deletions());
        }
        selectors
    }

    /// What an event that the selectors picked is to the script, given whether a handler names its type.
    #[inline]
    pub fn classify<'a>(&self, read: &'a Event, is_named: bool) -> Option<Input<'a>> {
        let event = read.resolved();
        let event_type = event.event_type_bytes();
        if BOOKKEEPING.iter().any(|other| other.as_bytes() == event_type) {
            return self.classify_bookkeeping(read, is_named);
        }
        let is_selected = || self.sources.iter().any(|source| source.matches(read));
        let is_taken = (is_named || self.outline.takes_every_type())
            && event_type != LINK.as_bytes()
            && (!self.firsts || read.revision() == Revision(0) || is_selected());
        if is_taken && event.is_declared_json() && !event.has_json_data() {
            if !event.data().trim_ascii().is_empty() {
                let (stream, revision) = (event.stream(), event.revision().0);
                tracing::warn!(stream, revision, "a projection passed over an event whose JSON is malformed");
            }
            return None;
        }
        is_taken.then_some(Input::Event)
    }

    fn classify_bookkeeping<'a>(&self, event: &'a Event, is_named: bool) -> Option<Input<'a>> {
        // The reset of a projection deletes streams too, and a rerun would not see that.
        let deleted = event.deleted_stream().filter(|_| self.outline.handles_deleted && !event.is_owned());
        if let Some(stream) = deleted.filter(|stream| self.covers(stream)) {
            return Some(Input::Deleted { stream, is_soft: event.revision() != Revision::DELETED });
        }
        let stream = event.stream();
        let is_asked_for = self.outline.streams.iter().any(|named| named == stream);
        let described = stream.strip_prefix("$$").unwrap_or(stream);
        (is_named && self.covers(described) || is_asked_for && (is_named || self.outline.takes_every_type()))
            .then_some(Input::Event)
    }

    /// Whether events of this stream can be selected.
    fn covers(&self, stream: &str) -> bool {
        self.sources.iter().any(|source| source.may_pick_from(stream))
            || self.firsts && !stream.starts_with('$')
    }
}
