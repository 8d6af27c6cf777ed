//! The states that a shard has in memory.
//!
//! A state is kept as text, and each use gets a copy. So a command cannot change it, and it is the same whether it comes from
//! memory, from a snapshot or from the events. It is brought up to date from its stream whenever it is used.

use std::sync::Arc;

use annals_script::{Saved, restore, save};
use annals_store::{ReadError, ReadOptions, Revision, Store, Uuid};
use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use rquickjs::Value;

use super::Context;
use super::script::Script;
use crate::CommandError;

/// A state gets a snapshot once this many events have been folded since its last.
const SNAPSHOT_EVENTS: u64 = 100;

/// The revisions of the events that a state is made of.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Span {
    pub first: u64,
    pub end: u64,
}

#[derive(Clone)]
pub(super) struct Folded {
    pub span: Span,
    pub last_id: Uuid,
    pub state: Arc<Saved>,
    /// Where its snapshot ends, or with none, where it begins.
    pub snapshot_end: u64,
}

pub(super) struct Image<'a> {
    context: &'a Context,
    states: Cache<String, Folded, BySize>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<String, Folded> for BySize {
    fn weight(&self, stream: &String, folded: &Folded) -> u64 {
        (256 + stream.len() + folded.state.json.len() + folded.state.exact.len()) as u64
    }
}

impl Span {
    /// All that a stream shows now.
    pub fn of(store: &Store, stream: &str) -> Result<Self, ReadError> {
        let (may_hide, end) = (store.metadata(stream)?.is_some(), store.stream_length(stream)?);
        if !may_hide {
            return Ok(Self { first: 0, end });
        }
        let oldest = store
            .events_of(stream, ReadOptions { limit: Some(1), ..Default::default() })?
            .next()
            .transpose()?;
        Ok(Self { first: oldest.map_or(end, |event| event.revision().0.min(end)), end })
    }

    pub fn last(self) -> Option<Revision> {
        self.end.checked_sub(1).map(Revision)
    }
}

impl<'a> Image<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, states: Cache::with_weighter(context.image_bytes, BySize) }
    }

    /// A copy of the state that `span` gives, and what further copies can be made from.
    pub fn state<'js>(
        &mut self,
        script: &Script<'_, 'js>,
        stream: &str,
        span: Span,
    ) -> Result<(Value<'js>, Arc<Saved>), CommandError> {
        let (sandbox, Context { store, snapshots, version, .. }) = (script.sandbox, self.context);
        let leads_there = |folded: &Folded| folded.span.first == span.first && folded.span.end <= span.end;
        let snapshot = || {
            // The file may be of a log that has since been restored from a backup.
            let is_of_this_log = |it: &Folded| {
                matches!(store.stored_at(stream, Revision(it.span.end - 1), it.last_id), Ok(Some(_)))
            };
            let may_have_one = span.end >= span.first + SNAPSHOT_EVENTS;
            may_have_one.then(|| snapshots.get(*version, stream))?.filter(leads_there).filter(is_of_this_log)
        };
        let hot = self.states.get(stream).cloned();
        let mut folded = match hot.clone().filter(leads_there).or_else(snapshot) {
            Some(folded) => folded,
            None => {
                let (first, state) = (span.first, script.initial.clone());
                Folded { span: Span { first, end: first }, last_id: Uuid::nil(), state, snapshot_end: first }
            }
        };
        let mut state = sandbox.work(|| restore(sandbox.ctx(), &folded.state))?;
        if folded.span.end < span.end {
            let options = ReadOptions {
                after: folded.span.last(),
                before: Some(Revision(span.end)),
                ..Default::default()
            };
            for event in store.events_of(stream, options)? {
                let event = event?;
                if event.revision().0 != folded.span.end {
                    break;
                }
                let applied = script
                    .upcasters
                    .enter(sandbox, &event)
                    .and_then(|(object, event_type)| script.handle(state, &object, &event_type));
                state = applied.map_err(|error| CommandError::Unfoldable { place: event.place(), error })?;
                (folded.span.end, folded.last_id) = (folded.span.end + 1, event.id());
            }
            folded.state = sandbox.work(|| save(&state))?.into();
        }
        // Events have been hidden meanwhile.
        if folded.span != span {
            return Err(CommandError::Contended);
        }
        let saved = folded.state.clone();
        if span.first < span.end
            && hot.is_none_or(|hot| hot.span.first != span.first || hot.span.end < span.end)
        {
            if span.end >= folded.snapshot_end + SNAPSHOT_EVENTS {
                snapshots.put(*version, stream, &folded);
                folded.snapshot_end = span.end;
            }
            self.states.insert(stream.to_owned(), folded);
        }
        Ok((state, saved))
    }
}
