//! Decides one command, and describes the append that makes it so. This runs on the script's thread, and stores nothing.

use annals_script::{Sandbox, ScriptError, Selection, parse, restore, to_json};
use annals_store::{
    Append, Condition, Conflict, Direction, Event, Expected, Position, ReadOptions, Revision, Selector,
    StreamState, Uuid,
};
use rquickjs::{Array, Object, Value};
use serde::Serialize;
use serde_json::value::RawValue;

use super::image::{Image, Span};
use super::script::{Said, Script};
use super::shard::{Answer, Request, Verdict};
use super::{Accepted, Action, Command, Context, Decided, Key, Moment, StateAt, keys};
use crate::draft::{self, Draft};
use crate::{CommandError, json};

const MOST_EVENTS: usize = 10_000;
const MOST_READS: usize = 100;
const MOST_READ_EVENTS: usize = 100_000;

pub(super) struct Decider<'a, 'js> {
    sandbox: &'a Sandbox<'js>,
    context: &'a Context,
    script: Script<'a, 'js>,
    image: Image<'a>,
}

/// An event as it will be, as nearly as that is known before it is stored.
#[derive(Serialize)]
struct Preview<'a> {
    stream: &'a str,
    revision: u64,
    position: u64,
    id: Uuid,
    r#type: &'a str,
    time: &'a str,
    recorded: &'a str,
    data: &'a RawValue,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<&'a RawValue>,
    tags: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    causation: Option<&'a str>,
}

impl<'a, 'js> Decider<'a, 'js> {
    pub fn load(sandbox: &'a Sandbox<'js>, context: &'a Context) -> Result<Self, ScriptError> {
        Ok(Self {
            sandbox,
            context,
            script: Script::load(sandbox, &context.spec)?,
            image: Image::new(context),
        })
    }

    pub fn answer(&mut self, stream: &str, request: &Request) -> Result<Verdict, CommandError> {
        match request {
            Request::State(moment) => {
                self.state(stream, *moment).map(|state| Verdict::Ready(Answer::State(state)))
            }
            Request::Command(command) => self.command(stream, command),
        }
    }

    fn state(&mut self, stream: &str, moment: Moment) -> Result<StateAt, CommandError> {
        let revision = self.event_at(stream, moment)?.revision();
        let span = Span::of(&self.context.store, stream)?;
        let state = self.image.state(&self.script, stream, Span { end: revision.0 + 1, ..span })?.0;
        Ok(StateAt { json: self.sandbox.work(|| to_json(&state))?, revision })
    }

    fn event_at(&self, stream: &str, Moment { revision, as_of }: Moment) -> Result<Event, CommandError> {
        let before = revision.map(|revision| Revision(revision.0.saturating_add(1)));
        let options = ReadOptions {
            before,
            as_of,
            direction: Direction::Backwards,
            limit: Some(1),
            ..Default::default()
        };
        let last = self.context.store.read_stream(stream, options)?.next().transpose()?;
        last.filter(|last| as_of.is_some() || revision.is_none_or(|revision| revision == last.revision()))
            .ok_or_else(|| CommandError::NoEvent { stream: stream.to_owned() })
    }

    fn command(&mut self, stream: &str, command: &Command) -> Result<Verdict, CommandError> {
        let (store, key) = (&self.context.store, command.key.map(|key| (key, keys::hash(&command.action))));
        if let Some((key, asked)) = key
            && let Some((first, decided)) = key.answer(store)?
        {
            return if first == asked {
                Ok(Verdict::Ready(Answer::Decided(decided)))
            } else {
                Err(CommandError::KeyReused)
            };
        }
        let span = Span::of(store, stream)?;
        check_expected(stream, span, command.expected)?;
        let (reversal, reversing);
        let (name, data, undone) = match &command.action {
            Action::Named(name, data) => (name, &**data, None),
            Action::Reverse(revision) => {
                reversing = self.event_at(stream, Moment { revision: Some(*revision), as_of: None })?;
                if Key::reversing(&reversing).answer(store)?.is_some() {
                    return Err(CommandError::Reversed { stream: stream.to_owned(), revision: *revision });
                }
                reversal = self.script.reversal(&reversing)?;
                (&reversal.command, draft::data_or_empty(&reversal.data), Some(&reversing))
            }
        };

        let (mut state, saved) = self.image.state(&self.script, stream, span)?;
        let (now, seed, head) = (store.now(), Uuid::new_v4(), store.head());
        let (time, known, mut query) =
            (format!("{now:.6}"), self.sandbox.work(|| Object::new(self.sandbox.ctx().clone()))?, Vec::new());
        // A command has no effects, so when it asks for events that it has not been given, it is run again with them.
        let (drafts, rejection) = loop {
            self.sandbox.set_clock(now, seed);
            match self.script.decide(name, state.clone(), data, command, &time, &known)? {
                Said::Events(drafts) => break (drafts, None),
                Said::Rejection(reason) => break (Vec::new(), Some(reason)),
                Said::Wanted(_) if query.len() == MOST_READS => {
                    return Err(self
                        .sandbox
                        .refuse(format!("a command can read {MOST_READS} selectors; join some"))
                        .into());
                }
                Said::Wanted(selector) => query.push(self.read(&selector, head, &known)?),
            }
            state = self.sandbox.work(|| restore(self.sandbox.ctx(), &saved))?;
        };
        if drafts.len() > MOST_EVENTS {
            return Err(self
                .sandbox
                .refuse(format!("{name} has given more than {MOST_EVENTS} events, which is the limit"))
                .into());
        }

        let (count, is_rejected) = (drafts.len() as u64, rejection.is_some());
        let accepted = Accepted { count, revision: (span.end + count).checked_sub(1), position: head.0 };
        let decided = rejection.map_or(Decided::Accepted(accepted), Decided::Rejected);
        let reversed = undone.filter(|_| !is_rejected).map(|event| (Key::reversing(event), event.id()));
        if count == 0 && key.is_none() && reversed.is_none() {
            return Ok(Verdict::Ready(Answer::Decided(decided)));
        }
        let mut append = Append::new();
        append.expect(stream, span.last().map_or(Expected::NoStream, Expected::Revision))?;
        if !query.is_empty() {
            append.fail_if(Condition { query, after: head })?;
        }
        for (key, asked) in reversed.into_iter().chain(key) {
            key.record(asked, &decided, &mut append)?;
        }

        let undone_id = undone.map(|event| event.id().to_string());
        let correlation = command.correlation.as_deref().or(undone.and_then(Event::correlation));
        let causation = undone_id.as_deref().or(command.causation.as_deref());
        for (place, draft) in (0..).zip(&drafts) {
            let (id, Draft { event_type, data, metadata, tags, time: given }) = (Uuid::new_v4(), draft);
            let refuse = |cause: String| {
                self.sandbox.refuse(format!("{name} has given an event that cannot be stored: {cause}"))
            };
            let event =
                draft.event(correlation, causation).map_err(refuse)?.id(id).time(given.unwrap_or(now));
            append.push(stream, &event).map_err(|invalid| refuse(invalid.to_string()))?;
            let given = given.map(|given| format!("{given:.6}"));
            let preview = Preview {
                stream,
                revision: span.end + place,
                position: head.0 + place + 1,
                id,
                r#type: event_type,
                time: given.as_deref().unwrap_or(&time),
                recorded: &time,
                data: data.as_deref().unwrap_or_else(|| serde_json::from_str("{}").expect("it is JSON")),
                metadata: metadata.as_deref(),
                tags,
                correlation,
                causation,
            };
            // An event that cannot be applied would break its stream for good, so each is tried on this copy of the state.
            let object = self.sandbox.work(|| {
                parse(self.sandbox.ctx(), json(&preview).as_bytes()).and_then(|value| value.get())
            })?;
            state = self.script.apply(state, &object, event_type)?;
        }
        Ok(Verdict::After(append.into(), decided))
    }

    /// Puts a selector's events up to `head` among those `known`, and returns what is to guard them.
    fn read(&self, asked: &str, head: Position, known: &Object<'js>) -> Result<Selector, CommandError> {
        let refuse = |cause: String| self.sandbox.refuse(format!("read({asked}): {cause}"));
        let wanted = draft::read(asked).and_then(Selection::selector).map_err(refuse)?;
        if wanted == Selector::default() {
            return Err(refuse("name some streams, categories, types or tags".to_owned()).into());
        }
        let (selector, mut events) = (self.script.upcasters.narrow(&wanted, Vec::new()), Vec::<Value>::new());
        let options = ReadOptions { before: Some(Position(head.0 + 1)), ..Default::default() };
        for (count, event) in self.context.store.read(selector.clone(), options)?.enumerate() {
            if count == MOST_READ_EVENTS {
                return Err(refuse(format!("it picks more than {MOST_READ_EVENTS} events; narrow it")).into());
            }
            let event = event?;
            let (object, event_type) = self.script.upcasters.enter(self.sandbox, &event)?;
            let is_wanted =
                wanted.types.is_empty() || wanted.types.iter().any(|wanted| *wanted == event_type);
            events.extend((is_wanted && !event_type.starts_with('$')).then(|| object.into_value()));
        }
        let list = || rquickjs::IteratorJs::collect_js::<Array>(events.into_iter(), self.sandbox.ctx());
        self.sandbox.work(|| known.set(asked, list()?))?;
        Ok(selector)
    }
}

fn check_expected(stream: &str, span: Span, expected: Expected) -> Result<(), Conflict> {
    let holds = match expected {
        Expected::Revision(revision) => span.last() == Some(revision),
        Expected::NoStream => span.first == span.end,
        Expected::Exists => span.first < span.end,
        other => other == Expected::Any,
    };
    let actual = span.last().map_or(StreamState::Missing, StreamState::At);
    if holds {
        Ok(())
    } else {
        Err(Conflict { stream: stream.to_owned(), expected, actual, ids_reused: false })
    }
}
