//! Adds events that may be there already, each judged on its own.

use annals_store::{Append, AppendError, Expected, Invalid, NewEvent, ReadOptions, Revision, Uuid};

use crate::Node;

/// One event of an import.
pub struct ImportEvent {
    append: Append,
    origin: Option<(String, Revision, Uuid)>,
}

impl ImportEvent {
    /// `revision` is the one that the event had where it was exported from.
    pub fn new(
        stream: &str,
        id: Uuid,
        event: NewEvent<'_>,
        revision: Option<Revision>,
    ) -> Result<Self, Invalid> {
        let append = Append::to(stream, Expected::Any, [event.id(id)])?;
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
    /// Those whose streams take no events, each by its place in the import, with the reason.
    pub refused: Vec<(usize, AppendError)>,
}

impl Node {
    /// Appends each event whose id its stream does not hold, in order. After an error, send them all again.
    pub async fn import(&self, events: Vec<ImportEvent>) -> Result<Imported, AppendError> {
        let count = events.len();
        let new: Vec<_> =
            events.into_iter().enumerate().filter(|(_, event)| !self.is_at_origin(event)).collect();
        let mut imported = Imported { known: (count - new.len()) as u64, ..Imported::default() };

        let (places, appends): (Vec<_>, Vec<_>) =
            new.into_iter().map(|(place, event)| (place, event.append)).unzip();
        for (place, pending) in places.into_iter().zip(self.store.submit_together(appends)) {
            match pending.await {
                Ok(appended) if appended.replayed => imported.known += 1,
                Ok(_) => imported.appended += 1,
                Err(error @ AppendError::Conflict(_)) => imported.refused.push((place, error)),
                Err(error) => return Err(error),
            }
        }
        Ok(imported)
    }

    /// The store knows an old id for sure only if it was first in its append. An export that comes back
    /// to its own store has the others too, and they are where it says.
    fn is_at_origin(&self, event: &ImportEvent) -> bool {
        let Some((stream, revision, id)) = &event.origin else { return false };
        let options = ReadOptions {
            after: revision.0.checked_sub(1).map(Revision),
            limit: Some(1),
            ..Default::default()
        };
        let stored = self.read_stream(stream.into(), options).ok().and_then(|mut events| events.next()?.ok());
        stored.is_some_and(|stored| stored.id() == *id)
    }
}
