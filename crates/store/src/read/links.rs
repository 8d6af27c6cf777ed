//! Finds the targets of stored links, and makes the links of the built-in streams.

use std::io::Write;

use bytes::Bytes;
use uuid::Uuid;

use super::StreamView;
use super::visible::Visible;
use crate::frame::{Contents, Stamp};
use crate::names::{self, BuiltIn};
use crate::store::Shared;
use crate::{Direction, Event, Revision, StorageError};

/// A page of small links to large events is cut short at this size.
const TARGET_BYTES: usize = 1 << 20;

/// Gives each link its target, if that can still be read. Links are followed one level only.
/// It may drop events from the end, to keep the page small, but keeps at least one.
pub(super) fn resolve(shared: &Shared, events: &mut Vec<Event>) -> Result<(), StorageError> {
    let mut bytes = 0;
    for i in 0..events.len() {
        if bytes >= TARGET_BYTES {
            events.truncate(i);
            break;
        }
        if let Some((stream, revision)) = events[i].link() {
            events[i].target = target(shared, stream, revision)?.map(Box::new);
            bytes += events[i].target().map_or(0, |target| target.frame().0.len());
        }
    }
    Ok(())
}

fn target(shared: &Shared, stream: &str, revision: Revision) -> Result<Option<Event>, StorageError> {
    let mut stream = StreamView::open(shared, stream.to_owned())?;
    if !(stream.first_kept()..stream.len()).contains(&revision.0) {
        return Ok(None);
    }
    let event = stream.read(shared, &mut (revision.0..revision.0 + 1), Direction::Forwards, 1, false)?.pop();
    Ok(event.filter(|event| {
        !event.is_unlisted() && stream.expiry(shared).is_none_or(|expiry| event.recorded() > expiry)
    }))
}

/// The links of a built-in stream, for events with the revisions that they have there. Like
/// [`resolve`], it may stop short.
pub(super) fn built_in(
    shared: &Shared,
    kind: BuiltIn<'_>,
    stream: &StreamView,
    events: impl ExactSizeIterator<Item = (Revision, Event)>,
    resolve_links: bool,
) -> Result<Vec<Event>, StorageError> {
    let mut frames = Vec::with_capacity(events.len() * 128);
    let mut made = Vec::with_capacity(events.len());
    let mut data = Vec::new();
    for (revision, event) in events {
        data.clear();
        let link_type = if matches!(kind, BuiltIn::StreamsOfCategory(_)) {
            data.extend_from_slice(event.stream().as_bytes());
            names::STREAM_REFERENCE
        } else {
            // A link to a link would resolve to nothing useful, so it is repeated instead.
            let (stream, revision) = event.link().unwrap_or((event.stream(), event.revision()));
            write!(data, "{revision}@{stream}").expect("a vector takes every write");
            names::LINK
        };
        let start = frames.len();
        let contents = Contents {
            id: link_id(stream, revision),
            flags: 0,
            time: event.frame().given_time(),
            texts: [&stream.name, link_type, "", "", ""],
            metadata: &[],
            data: &data,
        };
        contents.encode(&mut frames);
        let recorded = event.frame().recorded_nanos();
        Stamp { position: event.position(), revision, recorded, flags: 0 }.apply(&mut frames[start..]);
        made.push((start..frames.len(), event));
    }

    let frames = Bytes::from(frames);
    let mut visible = Visible::new(shared);
    let mut links = Vec::with_capacity(made.len());
    let mut bytes = 0;
    for (range, event) in made {
        let mut link = Event::new(frames.slice(range));
        if resolve_links && !matches!(kind, BuiltIn::StreamsOfCategory(_)) {
            link.target = match event.link() {
                Some((stream, revision)) => target(shared, stream, revision)?,
                None => visible.includes(&event)?.then_some(event),
            }
            .map(Box::new);
        }
        bytes += link.target().map_or(0, |target| target.frame().0.len());
        links.push(link);
        if bytes >= TARGET_BYTES {
            break;
        }
    }
    Ok(links)
}

/// The same on every read and after an index rebuild, and different for every link of every store.
fn link_id(stream: &StreamView, revision: Revision) -> Uuid {
    // The revision goes in the first six bytes and the last two, clear of the UUID's version and variant.
    let spread = u128::from(revision.0) << 80 | u128::from(revision.0 >> 48);
    uuid::Builder::from_custom_bytes((stream.term.0 ^ spread).to_be_bytes()).into_uuid()
}
