//! Adds events that may be there already, each judged on its own.

use annals_store::{Append, AppendError, Expected, Invalid, NewEvent, Revision, StreamWritten, Uuid};

use crate::{Error, Session};

/// One event of an import.
pub struct ImportEvent {
    append: Append,
    origin: Option<(String, Revision, Uuid)>,
    target_id: Option<Uuid>,
}

impl ImportEvent {
    /// `revision` is the one that the event had where it was exported from. If it `repeats_id` of an earlier
    /// event there, it can only be stored at that revision, since anywhere else it would be taken for a retry.
    /// A link with a `target_id` is stored only if it finds that event here too.
    pub fn new(
        stream: &str,
        id: Uuid,
        event: NewEvent<'_>,
        revision: Option<Revision>,
        repeats_id: bool,
        target_id: Option<Uuid>,
    ) -> Result<Self, Invalid> {
        let before = revision.filter(|_| repeats_id).and_then(|revision| revision.0.checked_sub(1));
        let expected = before.map_or(Expected::Any, |last| Expected::Revision(Revision(last)));
        let append = Append::to(stream, expected, [event.id(id)])?;
        Ok(Self { append, origin: revision.map(|revision| (stream.to_owned(), revision, id)), target_id })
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
    pub refused: Vec<(usize, String)>,
}

impl Session {
    /// Appends each event whose id its stream does not hold, in order. After an error, send them all again.
    pub async fn import(&self, events: Vec<ImportEvent>) -> Result<Imported, Error> {
        events.iter().try_for_each(|event| self.check_append(&event.append))?;
        let (mut imported, mut waiting) = (Imported::default(), Vec::new());
        let stored = |stream: &str, revision, id| {
            self.store().stored_at(stream, revision, id).map_err(AppendError::NotStored)
        };
        for (place, ImportEvent { append, origin, target_id }) in events.into_iter().enumerate() {
            // An old id is known as a retry only if it was first in its append. An export that comes back to
            // its own store has the others too, and they are where it says.
            if let Some((stream, revision, id)) = origin
                && let Some(stored) = stored(&stream, revision, id)?
            {
                imported.add_known(&stored);
                continue;
            }
            // Revisions are given anew, so a link's number could now be another event's.
            let target = append.links().next().map(|(stream, revision)| (stream.to_owned(), revision));
            if let Some(((stream, revision), id)) = target.zip(target_id)
                && stored(&stream, revision, id)?.is_none()
            {
                self.append_each(std::mem::take(&mut waiting), &mut imported).await?;
                if stored(&stream, revision, id)?.is_none() {
                    let reason = format!(
                        "it links to revision {revision} of {stream}, which is not the same event here; export \
                         that stream whole, with --hidden, and import it into a store that lacks it"
                    );
                    imported.refused.push((place, reason));
                    continue;
                }
            }
            waiting.push((place, append));
        }
        self.append_each(waiting, &mut imported).await?;
        Ok(imported)
    }

    async fn append_each(
        &self,
        appends: Vec<(usize, Append)>,
        imported: &mut Imported,
    ) -> Result<(), AppendError> {
        let (places, appends): (Vec<_>, _) = appends.into_iter().unzip();
        for (place, pending) in places.into_iter().zip(self.store().submit_together(appends)) {
            match pending.await {
                Ok(appended) if appended.replayed => imported.add_known(&appended.streams[0]),
                Ok(_) => imported.appended += 1,
                Err(error @ (AppendError::Conflict(_) | AppendError::Invalid(_))) => {
                    imported.refused.push((place, error.to_string()))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Imported {
    fn add_known(&mut self, stored: &StreamWritten) {
        self.known += 1;
        self.hidden += u64::from(stored.hidden);
    }
}
