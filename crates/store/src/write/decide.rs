//! Decides whether an append may happen. It reads the index, as staged so far, and changes nothing.
//!
//! - An append is accepted whole, refused whole, or known whole as a retry.
//! - A retry is looked for before anything else is checked, or it would conflict with itself.

use super::append::{Append, Condition, Deletion, Part};
use super::claims::{self, Claim};
use crate::index::{Cursor, Fingerprint, Kind, List, Postings, Stage, Term, View};
use crate::{
    AppendError, Appended, BeyondHead, Conflict, Direction, Expected, Position, Revision, StorageError,
    StreamState, StreamWritten,
};

pub(super) enum Decision {
    /// Store it. Each of its streams has this term and this many events so far.
    Accept(Vec<(Term, u64)>, Vec<Claim>),
    Replay(Appended),
    Refuse(AppendError),
}

/// What the events that an append has for one stream turn out to be.
#[derive(Clone, Copy, PartialEq)]
enum Events {
    New,
    /// All are stored, the last at this revision and position.
    Stored(Revision, Position),
    PartlyStored,
}

pub(super) fn decide(stage: &mut Stage, append: &Append) -> Result<Decision, StorageError> {
    let mut ids = Ids { append, by_part: None };
    let mut streams = Vec::with_capacity(append.parts.len());
    let mut conflicts = Vec::new();
    let mut replayed = Vec::new();
    let mut last_replayed = Position(0);
    let (mut claims, mut trespass) = (Vec::new(), None);

    for (index, part) in append.parts.iter().enumerate() {
        let term = stage.term(Kind::Stream, &part.stream);
        let events = find_events(stage, term, part, |stage| ids.of(index, stage))?;
        let list = stage.fetch(term)?;
        streams.push((term, list.len()));

        if let Events::Stored(revision, position) = events {
            let hidden = revision.0 < list.first_kept();
            replayed.push(StreamWritten { stream: part.stream.clone(), revision: Some(revision), hidden });
            last_replayed = last_replayed.max(position);
        }
        let (holds, may_be_owned) =
            (holds(part, list, append.deletion), part.is_owned || part.soft_deletes || list.owner.is_some());
        if events != Events::New || !holds {
            let (stream, expected) = (part.stream.clone(), part.expected);
            conflicts.push(Conflict { stream, expected, actual: state(list), ids_reused: holds });
        }
        if may_be_owned {
            match claims::check(stage, append, part, term)? {
                Ok(claim) => claims.extend(claim),
                Err(refusal) => trespass = trespass.or(Some(refusal)),
            }
        }
    }

    if !replayed.is_empty() && replayed.len() == append.parts.iter().filter(|part| part.events > 0).count() {
        return Ok(Decision::Replay(Appended { position: last_replayed, streams: replayed, replayed: true }));
    }
    if let Some(refusal) = trespass {
        return Ok(Decision::Refuse(refusal.into()));
    }
    if !conflicts.is_empty() {
        return Ok(Decision::Refuse(AppendError::Conflict(conflicts)));
    }
    let refusal = append.condition.as_ref().map(|condition| check_condition(stage, condition)).transpose()?;
    Ok(refusal.flatten().map_or(Decision::Accept(streams, claims), Decision::Refuse))
}

fn state(list: &List) -> StreamState {
    let last = list.len().checked_sub(1).map(Revision);
    if list.tombstoned {
        StreamState::Tombstoned
    } else if list.is_soft_deleted() {
        StreamState::SoftDeleted(last)
    } else {
        last.map_or(StreamState::Missing, StreamState::At)
    }
}

fn holds(part: &Part, list: &List, deletion: Option<Deletion>) -> bool {
    let exists = list.len() > 0 || list.metadata.is_some();
    match (part.expected, state(list)) {
        (expected, StreamState::Tombstoned) => expected == Expected::Tombstoned && !part.writes,
        _ if deletion == Some(Deletion::Soft) && !exists => false,
        (Expected::Any, _) => true,
        (Expected::NoStream, StreamState::Missing | StreamState::SoftDeleted(_)) => true,
        (Expected::Exists, StreamState::Missing | StreamState::At(_)) => exists,
        (Expected::Revision(expected), StreamState::At(last) | StreamState::SoftDeleted(Some(last))) => {
            expected == last
        }
        (Expected::SoftDeleted, StreamState::SoftDeleted(_)) => true,
        _ => false,
    }
}

/// Looks for the part's events where an earlier try would have put them.
fn find_events<'a>(
    stage: &mut Stage,
    term: Term,
    part: &Part,
    ids: impl FnOnce(&Stage) -> &'a [Fingerprint],
) -> Result<Events, StorageError> {
    let list = stage.fetch(term)?;
    let len = list.len();
    if part.events == 0 || part.ignores_ids || len == 0 || list.tombstoned {
        return Ok(Events::New);
    }
    let revived_at = list.metadata.as_ref().and_then(|metadata| metadata.truncate_before);
    let (ids, starts) = match part.expected {
        // The stream's current revision is a promise that the events are new, whatever their ids.
        Expected::Revision(last) if last.0 >= len - 1 => return Ok(Events::New),
        Expected::Revision(last) => (ids(stage), [Some(last.0 + 1), None]),
        Expected::NoStream | Expected::SoftDeleted => {
            (ids(stage), [Some(0), revived_at.map(|first| first.0)])
        }
        Expected::Tombstoned => return Ok(Events::New),
        Expected::Exists if list.is_soft_deleted() => return Ok(Events::New),
        Expected::Any | Expected::Exists => {
            let ids = ids(stage);
            (ids, [stage.find(term, ids[0])?, None])
        }
    };
    let anywhere = matches!(part.expected, Expected::Any | Expected::Exists);

    let mut found = Events::New;
    for start in starts.into_iter().flatten().filter(|start| *start < len) {
        let mut cursor = Cursor::open(stage, term)?;
        let (mut next, mut matched) = (start, 0);
        for id in ids {
            let revision = if next < len && cursor.entry(stage, next)?.fingerprint() == *id {
                Some(next)
            } else if anywhere {
                stage.find(term, *id)?
            } else {
                None
            };
            let Some(revision) = revision else { break };
            (next, matched) = (revision + 1, matched + 1);
        }
        if matched == ids.len() {
            return Ok(Events::Stored(Revision(next - 1), Position(cursor.entry(stage, next - 1)?.position)));
        }
        if matched > 0 {
            found = Events::PartlyStored;
        }
    }
    Ok(found)
}

/// An append's fingerprints by part, made only if some part needs them.
struct Ids<'a> {
    append: &'a Append,
    by_part: Option<Vec<Vec<Fingerprint>>>,
}

impl Ids<'_> {
    fn of(&mut self, part: usize, stage: &Stage) -> &[Fingerprint] {
        &self.by_part.get_or_insert_with(|| {
            let mut by_part = vec![Vec::new(); self.append.parts.len()];
            for (part, id) in &self.append.events {
                by_part[*part].push(stage.hasher().fingerprint(*id));
            }
            by_part
        })[part]
    }
}

fn check_condition(stage: &Stage, condition: &Condition) -> Result<Option<AppendError>, StorageError> {
    let head = stage.head();
    if condition.after > head {
        return Ok(Some(BeyondHead { position: condition.after, head }.into()));
    }
    for selector in &condition.query {
        let found =
            Postings::exact(stage, selector)?.seek(stage, condition.after.0 + 1, Direction::Forwards)?;
        if let Some(position) = found.map(Position).filter(|position| *position <= head) {
            return Ok(Some(AppendError::ConditionFailed { position }));
        }
    }
    Ok(None)
}
