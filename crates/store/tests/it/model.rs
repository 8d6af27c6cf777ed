//! What the store should do, said as simply as possible: one vector of events, scanned for every answer.

use annals_store::{
    Direction, Event, Expected, Position, ReadOptions, Revision, Selector, StreamState, Timestamp,
};
use serde_json::{Value, json};

/// The fields that the model and the store are compared on. The store's own events get id 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub stream: String,
    pub revision: u64,
    pub position: u64,
    pub id: u128,
    pub event_type: String,
    pub data: String,
    pub tags: Vec<String>,
    pub correlation: Option<String>,
    pub time: Option<Timestamp>,
    pub recorded: Timestamp,
}

impl From<&Event> for Stored {
    fn from(event: &Event) -> Self {
        Self {
            stream: event.stream().to_owned(),
            revision: event.revision().0,
            position: event.position().0,
            id: Some(event.id().as_u128()).filter(|id| *id < 1 << 64).unwrap_or(0),
            event_type: event.event_type().to_owned(),
            data: String::from_utf8(event.data().to_vec()).unwrap(),
            tags: event.tags().map(str::to_owned).collect(),
            correlation: event.correlation().map(str::to_owned),
            time: Some(event.time()),
            recorded: event.recorded(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Request {
    Append {
        events: Vec<Stored>,
        checks: Vec<(String, Expected)>,
        fail_if: Option<(Vec<Selector>, u64)>,
    },
    /// An empty batch.
    Touch(String, Expected),
    Delete(String, Expected),
    Tombstone(String, Expected),
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Stored { position: u64, revisions: Vec<(String, Option<u64>)>, replayed: bool },
    Conflict(Vec<(String, StreamState)>),
    ConditionFailed,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    NotFound,
    Tombstoned,
}

/// An event as read, with its target if it is a link that resolved.
pub type Read = (Stored, Option<Stored>);

#[derive(Clone, Default)]
pub struct Model {
    pub log: Vec<Stored>,
    /// For each event, whether it was the first that its append wrote to its stream.
    first_of_append: Vec<bool>,
}

const DELETED: u64 = Revision::DELETED.0;

fn category(stream: &str) -> Option<&str> {
    stream.split_once('-').map(|(category, _)| category).filter(|_| !stream.starts_with('$'))
}

impl Model {
    fn events(&self, stream: &str) -> Vec<&Stored> {
        self.log.iter().filter(|event| event.stream == stream).collect()
    }

    fn metadata(&self, stream: &str) -> Option<Value> {
        self.events(&format!("$${stream}")).last().map(|event| serde_json::from_str(&event.data).unwrap())
    }

    pub fn state(&self, stream: &str) -> StreamState {
        let last = self.events(stream).last().map(|event| Revision(event.revision));
        match self.metadata(stream) {
            _ if last == Some(Revision::DELETED) => StreamState::Tombstoned,
            Some(metadata) if metadata["$tb"] == DELETED => StreamState::SoftDeleted(last),
            _ => last.map_or(StreamState::Missing, StreamState::At),
        }
    }

    fn holds(&self, stream: &str, expected: Expected, writes: bool) -> bool {
        match (self.state(stream), expected) {
            (StreamState::Tombstoned, _) => expected == Expected::Tombstoned && !writes,
            (_, Expected::Any) => true,
            (StreamState::Missing, Expected::Exists) => self.metadata(stream).is_some(),
            (StreamState::Missing, _) => expected == Expected::NoStream,
            (StreamState::At(last), _) => [Expected::Exists, Expected::Revision(last)].contains(&expected),
            (StreamState::SoftDeleted(last), Expected::Revision(revision)) => last == Some(revision),
            (StreamState::SoftDeleted(_), _) => {
                [Expected::NoStream, Expected::SoftDeleted].contains(&expected)
            }
        }
    }

    /// How many of `ids`, from the first, an earlier try has stored, and the last of those.
    fn retried(&self, stream: &str, expected: Expected, ids: &[u128]) -> (usize, Option<&Stored>) {
        let stored = self.events(stream);
        let known = |id: u128| {
            let is_remembered = |event: &Stored| {
                self.first_of_append[event.position as usize - 1]
                    || event.revision + 32 >= stored.len() as u64
            };
            stored.iter().rposition(|event| event.id == id && is_remembered(event))
        };
        let revived_at = self.metadata(stream).and_then(|metadata| metadata["$tb"].as_u64());
        let (starts, anywhere) = match (expected, self.state(stream)) {
            (_, StreamState::Tombstoned) | (Expected::Exists, StreamState::SoftDeleted(_)) => (vec![], false),
            (Expected::Tombstoned, _) => (vec![], false),
            (Expected::Revision(last), _) => (vec![last.0 as usize + 1], false),
            (Expected::Any | Expected::Exists, _) => (known(ids[0]).into_iter().collect(), true),
            (Expected::NoStream | Expected::SoftDeleted, _) => {
                (vec![revived_at.unwrap_or(0) as usize, 0], false)
            }
        };
        let matched = starts.into_iter().map(|mut next| {
            let found = ids.iter().map_while(|id| {
                let in_turn = stored.get(next).filter(|event| event.id == *id).map(|_| next);
                next = in_turn.or_else(|| known(*id).filter(|_| anywhere))? + 1;
                Some(stored[next - 1])
            });
            let found: Vec<_> = found.collect();
            (found.len(), found.last().copied())
        });
        matched.max_by_key(|(count, _)| *count).unwrap_or_default()
    }

    fn push(&mut self, mut event: Stored, is_first: bool, now: Timestamp) {
        if event.revision != DELETED {
            event.revision = self.events(&event.stream).len() as u64;
        }
        event.position = self.log.len() as u64 + 1;
        event.recorded = now;
        event.time = event.time.or(Some(now));
        self.log.push(event);
        self.first_of_append.push(is_first);
    }

    fn set_first_revision(&mut self, stream: &str, mut metadata: Value, first: u64, now: Timestamp) {
        metadata["$tb"] = first.into();
        let (stream, event_type, data) = (format!("$${stream}"), "$metadata".into(), metadata.to_string());
        self.push(Stored { stream, event_type, data, ..Stored::default() }, true, now);
    }

    pub fn apply(&mut self, request: &Request, now: Timestamp) -> Answer {
        let (stream, expected) = match request {
            Request::Append { events, checks, fail_if } => return self.append(events, checks, fail_if, now),
            Request::Touch(stream, expected)
            | Request::Delete(stream, expected)
            | Request::Tombstone(stream, expected) => (stream, *expected),
        };
        let (state, len) = (self.state(stream), self.events(stream).len() as u64);
        let nothing_to_delete =
            matches!(request, Request::Delete(..)) && len == 0 && self.metadata(stream).is_none();
        if nothing_to_delete || !self.holds(stream, expected, true) {
            return Answer::Conflict(vec![(stream.clone(), state)]);
        }
        match (request, state) {
            (Request::Delete(..), _) => self.set_first_revision(stream, json!({}), DELETED, now),
            (Request::Tombstone(..), _) => {
                let (stream, event_type) = (stream.clone(), "$streamDeleted".into());
                self.push(Stored { stream, event_type, revision: DELETED, ..Stored::default() }, true, now);
            }
            (_, StreamState::SoftDeleted(_)) => {
                self.set_first_revision(stream, self.metadata(stream).unwrap(), len, now)
            }
            _ => {}
        }
        let revisions = vec![(stream.clone(), len.checked_sub(1))];
        Answer::Stored { position: self.log.len() as u64, revisions, replayed: false }
    }

    fn append(
        &mut self,
        events: &[Stored],
        checks: &[(String, Expected)],
        fail_if: &Option<(Vec<Selector>, u64)>,
        now: Timestamp,
    ) -> Answer {
        let mut streams = checks.to_vec();
        for event in events {
            if streams.iter().all(|(stream, _)| *stream != event.stream) {
                streams.push((event.stream.clone(), Expected::Any));
            }
        }
        let (mut written, mut replays, mut conflicts) = (Vec::new(), Vec::new(), Vec::new());
        for (stream, expected) in &streams {
            let ids: Vec<_> =
                events.iter().filter(|event| event.stream == *stream).map(|event| event.id).collect();
            let (count, last) =
                if ids.is_empty() { (0, None) } else { self.retried(stream, *expected, &ids) };
            written.extend((!ids.is_empty()).then_some(stream));
            replays.extend(last.filter(|_| count == ids.len()));
            if count > 0 || !self.holds(stream, *expected, !ids.is_empty()) {
                conflicts.push((stream.clone(), self.state(stream)));
            }
        }
        if replays.len() == written.len() {
            let revisions = replays.iter().map(|last| (last.stream.clone(), Some(last.revision))).collect();
            let position = replays.iter().map(|last| last.position).max().unwrap();
            return Answer::Stored { position, revisions, replayed: true };
        }
        if !conflicts.is_empty() {
            return Answer::Conflict(conflicts);
        }
        if let Some((query, after)) = fail_if
            && self.log[*after as usize..]
                .iter()
                .any(|event| query.iter().any(|selector| matches(selector, event)))
        {
            return Answer::ConditionFailed;
        }

        let revived = written.iter().map(|stream| stream.strip_prefix("$$").unwrap_or(stream));
        let revived = revived.filter(|stream| matches!(self.state(stream), StreamState::SoftDeleted(_)));
        let revived: Vec<_> = revived.map(|stream| (stream, self.events(stream).len() as u64)).collect();
        for (i, event) in events.iter().enumerate() {
            self.push(event.clone(), events[..i].iter().all(|earlier| earlier.stream != event.stream), now);
        }
        let last = |stream: &&String| ((*stream).clone(), Some(self.events(stream).len() as u64 - 1));
        let answer = Answer::Stored {
            position: self.log.len() as u64,
            revisions: written.iter().map(last).collect(),
            replayed: false,
        };
        for (stream, first) in revived {
            self.set_first_revision(stream, self.metadata(stream).unwrap(), first, now);
        }
        answer
    }

    /// The events that a stream shows now.
    fn visible(&self, stream: &str, now: Timestamp) -> Result<Vec<&Stored>, Refusal> {
        let described = stream.strip_prefix("$$");
        match (self.state(stream), described.map(|stream| self.state(stream))) {
            (StreamState::Tombstoned, _) | (_, Some(StreamState::Tombstoned)) => {
                return Err(Refusal::Tombstoned);
            }
            (StreamState::Missing | StreamState::SoftDeleted(_), _) => return Err(Refusal::NotFound),
            _ => {}
        }
        let rules = if described.is_some() {
            json!({"$maxCount": 1})
        } else {
            self.metadata(stream).unwrap_or_default()
        };
        let mut events = self.events(stream);
        let len = events.len() as u64;
        events.retain(|event| {
            rules["$tb"].as_u64().is_none_or(|first| event.revision >= first)
                && rules["$maxCount"].as_u64().is_none_or(|count| event.revision + count >= len)
                && rules["$maxAge"]
                    .as_i64()
                    .is_none_or(|age| event.recorded.as_second() + age >= now.as_second())
        });
        Ok(events)
    }

    fn shown(&self, now: Timestamp) -> Vec<Option<&Stored>> {
        let streams: std::collections::BTreeSet<_> = self.log.iter().map(|event| &event.stream).collect();
        let mut shown = vec![None; self.log.len()];
        for event in streams.into_iter().flat_map(|stream| self.visible(stream, now).unwrap_or_default()) {
            shown[event.position as usize - 1] = Some(event);
        }
        shown
    }

    fn built_in(&self, stream: &str) -> Option<Vec<Stored>> {
        let (kind, name) = stream.split_once('-').unwrap_or((stream, ""));
        let is_deletion =
            |event: &Stored| event.revision == DELETED || event.data.contains(&DELETED.to_string());
        let picks: &dyn Fn(&Stored) -> bool = match kind {
            "$ce" => &|event| category(&event.stream) == Some(name) && event.revision != DELETED,
            "$et" => &|event| event.event_type == name || (name == "$deleted" && is_deletion(event)),
            "$bc" => &|event| event.correlation.as_deref() == Some(name),
            "$streams" => &|event| event.revision == 0 && !event.stream.starts_with('$'),
            "$category" => &|event| event.revision == 0 && category(&event.stream) == Some(name),
            _ => return None,
        };
        let links = self.log.iter().filter(|event| picks(event)).zip(0..).map(|(event, revision)| {
            let (event_type, data) = match (kind, &*event.event_type) {
                ("$category", _) => ("$@", event.stream.clone()),
                (_, "$>") => ("$>", event.data.clone()),
                _ => ("$>", format!("{}@{}", event.revision, event.stream)),
            };
            let Stored { position, time, recorded, .. } = *event;
            let (stream, event_type) = (stream.to_owned(), event_type.to_owned());
            Stored { stream, revision, position, event_type, data, time, recorded, ..Stored::default() }
        });
        Some(links.collect())
    }

    pub fn read_stream(
        &self,
        stream: &str,
        types: &[String],
        options: &ReadOptions<Revision>,
        now: Timestamp,
    ) -> Result<Vec<Read>, Refusal> {
        let events = match self.built_in(stream) {
            Some(links) if links.is_empty() => return Err(Refusal::NotFound),
            Some(links) => links,
            None => self.visible(stream, now)?.into_iter().cloned().collect(),
        };
        let wanted = |(event, target): &Read| {
            types.is_empty() || types.contains(&target.as_ref().unwrap_or(event).event_type)
        };
        Ok(self.bounded(events, options, |event| Revision(event.revision), wanted, now))
    }

    pub fn read(&self, selector: &Selector, options: &ReadOptions<Position>, now: Timestamp) -> Vec<Read> {
        let events = self.log.iter().zip(self.shown(now)).filter(|(event, shown)| {
            matches(selector, event)
                && (selector.system || !event.stream.starts_with('$'))
                && (selector.hidden || shown.is_some())
        });
        let events = events.map(|(event, _)| event.clone()).collect();
        self.bounded(events, options, |event| Position(event.position), |_| true, now)
    }

    fn bounded<N: Copy + Ord>(
        &self,
        mut events: Vec<Stored>,
        options: &ReadOptions<N>,
        number: impl Fn(&Stored) -> N,
        wanted: impl Fn(&Read) -> bool,
        now: Timestamp,
    ) -> Vec<Read> {
        events.retain(|event| {
            options.after.is_none_or(|after| number(event) > after)
                && options.before.is_none_or(|before| number(event) < before)
                && options.as_of.is_none_or(|time| event.recorded <= time)
                && options.since.is_none_or(|time| event.time.unwrap() >= time)
                && options.until.is_none_or(|time| event.time.unwrap() < time)
        });
        if options.direction == Direction::Backwards {
            events.reverse();
        }
        let shown = self.shown(now).into_iter().flatten();
        let targets: std::collections::HashMap<_, _> =
            shown.map(|event| (format!("{}@{}", event.revision, event.stream), event)).collect();
        let resolved = events.into_iter().map(|event| {
            let target =
                targets.get(&event.data).filter(|_| options.resolve_links && event.event_type == "$>");
            (event, target.map(|target| (*target).clone()))
        });
        resolved.filter(wanted).take(options.limit.map_or(usize::MAX, |limit| limit as usize)).collect()
    }
}

pub fn matches(selector: &Selector, event: &Stored) -> bool {
    let in_category = selector.categories.iter().any(|wanted| category(&event.stream) == Some(wanted));
    let any_stream = selector.streams.is_empty() && selector.categories.is_empty();
    (any_stream || in_category || selector.streams.contains(&event.stream))
        && (selector.types.is_empty() || selector.types.contains(&event.event_type))
        && selector.tags.iter().all(|tag| event.tags.contains(tag))
        && (selector.correlation.is_none() || selector.correlation == event.correlation)
}
