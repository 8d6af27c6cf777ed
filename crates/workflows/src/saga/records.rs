//! An instance in its stream.
//!
//! A record has what changed. Once those take more room than the last whole one, the next is whole. So a long saga costs
//! no more than twice what it has done, to store and to load.

use annals_script::Saved;
use annals_store::{
    Append, Direction, Event, Expected, Invalid, NewEvent, ReadError, ReadOptions, Revision, Store, Timestamp,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::instance::{Changes, Head, Input, Instance, Step, Stored};
use crate::json;

/// Further steps go in further records.
const RECORD_STEP_BYTES: usize = 4 << 20;
/// An instance is never stored whole just to save reading this little.
const SMALL_BYTES: usize = 8 << 10;
/// Nor while the append is this large.
const LARGE_APPEND_BYTES: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "H: Deserialize<'de>, S: Deserialize<'de>, I: Deserialize<'de>"))]
struct Record<H, S, I> {
    /// No earlier record is needed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    whole: bool,
    head: H,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    state: Option<State>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    steps: Vec<(usize, S)>,
    /// The queue is the last `kept` of what it was, and then those `queued`.
    kept: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    queued: Vec<I>,
}

#[derive(Serialize, Deserialize)]
struct State {
    json: Box<RawValue>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    exact: String,
}

pub(super) fn load(store: &Store, stream: &str) -> Result<Option<Instance>, ReadError> {
    let (mut records, mut stored) = (Vec::new(), Stored::default());
    for event in
        store.events_of(stream, ReadOptions { direction: Direction::Backwards, ..Default::default() })?
    {
        let event = event?;
        let record: Record<Head, Step, Input> = event.record(Event::data)?;
        if records.is_empty() {
            (stored.records, stored.updated) = (event.revision().0 + 1, event.recorded());
        }
        let is_whole = record.whole;
        records.push(record);
        *(if is_whole { &mut stored.bytes.0 } else { &mut stored.bytes.1 }) += event.data().len();
        if is_whole {
            break;
        }
    }
    if records.is_empty() {
        return Ok(None);
    }
    let mut instance = Instance { stored, ..Instance::default() };
    for Record { head, state, steps, kept, queued, .. } in records.into_iter().rev() {
        instance.head = head;
        if let Some(State { json, exact }) = state {
            instance.state = Saved { json: json.get().to_owned(), exact };
        }
        for (place, step) in steps {
            match instance.steps.get_mut(place) {
                Some(old) => *old = step,
                None => instance.steps.push(step),
            }
        }
        instance.queue.drain(..instance.queue.len().saturating_sub(kept));
        instance.queue.extend(queued);
    }
    instance.changes.kept = instance.queue.len();
    Ok(Some(instance))
}

/// Adds its changes to `append`, and forgets them.
pub(super) fn save(
    instance: &mut Instance,
    stream: &str,
    now: Timestamp,
    append: &mut Append,
) -> Result<(), Invalid> {
    let fresh = Changes { kept: instance.queue.len(), ..Changes::default() };
    let (changes, Instance { head, state, steps, queue, stored, .. }) =
        (std::mem::replace(&mut instance.changes, fresh), instance);
    let mut whole = stored.records == 0
        || stored.bytes.1 > stored.bytes.0.max(SMALL_BYTES) && append.size() < LARGE_APPEND_BYTES;
    let places: Vec<_> = if whole { (0..steps.len()).collect() } else { changes.steps.into_iter().collect() };
    let mut steps = places.into_iter().map(|place| (place, &steps[place])).peekable();
    let mut state = (whole || changes.has_state).then(|| State {
        json: RawValue::from_string(state.json.clone()).expect("a saved value is JSON"),
        exact: state.exact.clone(),
    });
    let mut kept = if whole { 0 } else { changes.kept };

    append.expect(
        stream,
        stored.records.checked_sub(1).map_or(Expected::NoStream, |last| Expected::Revision(Revision(last))),
    )?;
    loop {
        let mut bytes = 0;
        let mut fits = |(_, step): &(usize, &Step)| {
            bytes += step.size();
            bytes - step.size() < RECORD_STEP_BYTES
        };
        let some = std::iter::from_fn(|| steps.next_if(&mut fits)).collect();
        let record = json(&Record {
            whole,
            head: &*head,
            state: state.take(),
            steps: some,
            kept,
            queued: queue.range(kept..).collect(),
        });
        // As bytes, because a state may nest as deeply as an event's JSON can.
        append.push(stream, &NewEvent::new("$SagaChanged").bytes(record.as_bytes()).unlisted())?;
        stored.bytes =
            if whole { (record.len(), 0) } else { (stored.bytes.0, stored.bytes.1 + record.len()) };
        (stored.records, stored.updated, whole, kept) = (stored.records + 1, now, false, queue.len());
        if steps.peek().is_none() {
            return Ok(());
        }
    }
}
