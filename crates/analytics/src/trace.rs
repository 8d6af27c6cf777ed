//! One business transaction: its events in time order, and which caused which.

use annals_store::{Direction, Event, Position, ReadError, ReadOptions, Selector, Uuid};
use foldhash::HashMap;
use serde::Deserialize;

use crate::{AnalysisError, Analyst, Log};

const MOST_EVENTS: usize = 10_000;
const MOST_BYTES: usize = 64 << 20;
/// Ids have no index, so the event that a transaction is named after is looked for among this many.
const LOOK_BACK: u64 = 100_000;

/// The events of one correlation id.
pub struct Trace {
    /// By `time`, and then by position.
    pub events: Vec<Event>,
    /// These are only the first that were stored.
    pub is_truncated: bool,
}

/// An event's place in the tree of causes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    /// The place in the trace of the event that caused it.
    pub cause: Option<usize>,
    /// How many causes lie above it.
    pub depth: usize,
    /// Since its cause, or with none, since the event before. Senders' clocks can make it negative.
    pub wait_seconds: Option<f64>,
}

/// What an event keeps of the message that it came in as.
#[derive(Default, Deserialize)]
pub struct Origin {
    /// Who sent it.
    #[serde(rename = "$source")]
    pub sender: Option<String>,
    #[serde(rename = "$id")]
    id: Option<String>,
}

impl Origin {
    /// Other events have neither field.
    pub fn of(event: &Event) -> Self {
        serde_json::from_slice(event.metadata()).unwrap_or_default()
    }
}

impl Analyst {
    /// The events with this correlation id. A transaction is often named after the id of its first event, which then
    /// has no correlation id of its own, and that event is included.
    pub async fn trace(&self, log: Log, correlation: String) -> Result<Trace, AnalysisError> {
        self.finish(async move { Ok(gather(&log, &correlation)?) }).await
    }
}

fn gather(log: &Log, correlation: &str) -> Result<Trace, ReadError> {
    let (mut trace, mut bytes) = (Trace { events: Vec::new(), is_truncated: false }, 0);
    for event in log.read([Selector::default().correlation(correlation)], ReadOptions::default())? {
        let event = event?;
        bytes += event.size();
        trace.is_truncated = trace.events.len() == MOST_EVENTS || bytes > MOST_BYTES;
        if trace.is_truncated {
            break;
        }
        trace.events.push(event.detached());
    }
    let first = trace.events.first();
    if let Ok(id) = Uuid::try_parse(correlation)
        && first.is_none_or(|first| first.id() != id && first.causation().is_some())
    {
        trace.events.extend(namesake(log, id, first.map_or(Position(log.head().0 + 1), Event::position))?);
    }
    trace.events.sort_by_key(|event| (event.time(), event.position()));
    Ok(trace)
}

fn namesake(log: &Log, id: Uuid, before: Position) -> Result<Option<Event>, ReadError> {
    let near = ReadOptions::within(before.0.saturating_sub(LOOK_BACK)..before.0);
    let mut events =
        log.read([Selector::default()], ReadOptions { direction: Direction::Backwards, ..near })?;
    let found = events.find(|event| !event.as_ref().is_ok_and(|event| event.id() != id)).transpose()?;
    Ok(found.filter(|event| event.correlation().is_none()).map(|event| event.detached()))
}

impl Trace {
    /// A link for each event. `known` has its cause where something other than its `causation` tells.
    pub fn links(&self, known: &[Option<usize>]) -> Vec<Link> {
        let mut causes: Vec<_> =
            known.iter().zip(self.causes()).map(|(known, named)| known.or(named)).collect();
        let depths = untangle(&mut causes);
        let link = |(place, (cause, depth)): (usize, (Option<usize>, usize))| {
            let since = |other: usize| self.events[place].time().duration_since(self.events[other].time());
            let wait = cause.or(place.checked_sub(1)).map(since);
            Link { cause, depth, wait_seconds: wait.map(|wait| wait.as_secs_f64()) }
        };
        causes.into_iter().zip(depths).enumerate().map(link).collect()
    }

    fn causes(&self) -> Vec<Option<usize>> {
        // Backwards, so that the earliest of those with one id is kept.
        let places = || self.events.iter().enumerate().rev();
        let by_id: HashMap<_, _> = places().map(|(place, event)| (event.id(), place)).collect();
        let by_message: HashMap<_, _> =
            places().filter_map(|(place, event)| Some((Origin::of(event).id?, place))).collect();
        let cause = |event: &Event| {
            let named = event.causation()?;
            // The id of a message that a sink's handler has made starts with its event's.
            let id = named.split('.').next().and_then(|id| Uuid::try_parse(id).ok());
            id.and_then(|id| by_id.get(&id)).or(by_message.get(named)).copied()
        };
        self.events.iter().map(cause).collect()
    }
}

/// Writers name causes as they like, so those can form rings. This cuts each, and returns the depths.
fn untangle(causes: &mut [Option<usize>]) -> Vec<usize> {
    let mut depths = vec![None; causes.len()];
    let mut is_visited = vec![false; causes.len()];
    for start in 0..causes.len() {
        let (mut path, mut next) = (Vec::new(), Some(start));
        while let Some(place) = next.filter(|place| !is_visited[*place]) {
            is_visited[place] = true;
            path.push(place);
            next = causes[place];
        }
        if let Some(ring) = path.iter().position(|place| Some(*place) == next) {
            // Its earliest event becomes a root, and so the last of the path.
            let root = (ring..path.len()).min_by_key(|n| path[*n]).expect("a ring has an event");
            causes[path[root]] = None;
            path.rotate_left(root + 1);
        }
        for place in path.into_iter().rev() {
            depths[place] = Some(causes[place].and_then(|cause| depths[cause]).map_or(0, |depth| depth + 1));
        }
    }
    depths.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::untangle;

    #[test]
    fn any_causes_become_a_forest_with_one_cut_in_each_ring() {
        let mut random = fastrand::Rng::with_seed(1);
        for size in (1..12).cycle().take(2000) {
            let named: Vec<_> =
                (0..size).map(|_| Some(random.usize(..=size)).filter(|n| *n < size)).collect();
            let mut causes = named.clone();
            let depths = untangle(&mut causes);
            for place in 0..size {
                assert_eq!(depths[place], causes[place].map_or(0, |cause| depths[cause] + 1), "{named:?}");
                let above: Vec<_> = std::iter::successors(named[place], |n| named[*n]).take(size).collect();
                let is_first_of_ring = above.iter().min() == Some(&place) && above.contains(&place);
                assert_eq!(causes[place], named[place].filter(|_| !is_first_of_ring), "{named:?}");
            }
        }
    }
}
