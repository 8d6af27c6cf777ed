//! Adds events that may be there already, each judged on its own.

use annals_store::{Append, AppendError, Expected, Invalid, NewEvent, Revision, StreamWritten, Uuid};

use crate::Node;

/// One event of an import.
pub struct ImportEvent {
    append: Append,
    origin: Option<(String, Revision, Uuid)>,
}

impl ImportEvent {
    /// `revision` is the one that the event had where it was exported from. If it `repeats_id` of an earlier
    /// event there, it can only be stored at that revision, since anywhere else it would be taken for a retry.
    pub fn new(
        stream: &str,
        id: Uuid,
        event: NewEvent<'_>,
        revision: Option<Revision>,
        repeats_id: bool,
    ) -> Result<Self, Invalid> {
        let before = revision.filter(|_| repeats_id).and_then(|revision| revision.0.checked_sub(1));
        let expected = before.map_or(Expected::Any, |last| Expected::Revision(Revision(last)));
        let append = Append::to(stream, expected, [event.id(id)])?;
        Ok(Self { append, origin: revision.map(|revision| (stream.to_owned(), revision, id)) })
    }
}

/// What became of an import's events.
#[derive(Debug, Default)]
pub struct Imported {
    /// How many were new.
    pub appended: u64,
    /// How many their streams held already.
    pub known: u64,
    /// How many of those have been deleted or truncated since.
    pub hidden: u64,
    /// Those that their streams would not take, each by its place in the import, with the reason.
    pub refused: Vec<(usize, AppendError)>,
}

impl Node {
    /// Appends each event whose id its stream does not hold, in order. After an error, send them all again.
    pub async fn import(&self, events: Vec<ImportEvent>) -> Result<Imported, AppendError> {
        let mut imported = Imported::default();
        let (mut places, mut appends) = (Vec::new(), Vec::new());
        for (place, ImportEvent { append, origin }) in events.into_iter().enumerate() {
            // An old id is known as a retry only if it was first in its append. An export that comes back to
            // its own store has the others too, and they are where it says.
            let at_origin = origin.map(|(stream, revision, id)| self.store.stored_at(&stream, revision, id));
            match at_origin.transpose().map_err(AppendError::NotStored)?.flatten() {
                Some(stored) => imported.add_known(&stored),
                None => {
                    places.push(place);
                    appends.push(append);
                }
            }
        }
        for (place, pending) in places.into_iter().zip(self.store.submit_together(appends)) {
            match pending.await {
                Ok(appended) if appended.replayed => imported.add_known(&appended.streams[0]),
                Ok(_) => imported.appended += 1,
                Err(error @ AppendError::Conflict(_)) => imported.refused.push((place, error)),
                Err(error) => return Err(error),
            }
        }
        Ok(imported)
    }
}

impl Imported {
    fn add_known(&mut self, stored: &StreamWritten) {
        self.known += 1;
        self.hidden += u64::from(stored.hidden);
    }
}
