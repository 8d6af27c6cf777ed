//! The events that the store itself adds to an accepted append.

use super::append::{Append, Deletion};
use super::claims::Claim;
use crate::frame::flag;
use crate::index::{Kind, List, Stage, Term};
use crate::{NewEvent, Owner, Revision, StorageError, StreamMetadata, names, owner};

pub(super) struct Own {
    stream: String,
    change: Change,
}

enum Change {
    SoftDelete,
    Tombstone,
    /// Sets `$tb` to the first revision of the stream's new life.
    Revive(Revision),
    /// Soft-deletes an owner's events, and keeps the stream's other metadata.
    Clear,
    /// From this revision on.
    Claim(Owner, u64),
}

/// A deletion; or an owner's claims and clearings, and the revival of each soft-deleted stream that `append` writes
/// or gives metadata. `streams` has the terms of its parts.
pub(super) fn events(
    stage: &mut Stage,
    append: &Append,
    streams: &[(Term, u64)],
    claims: Vec<Claim>,
) -> Result<Vec<Own>, StorageError> {
    if let Some(deletion) = append.deletion {
        let change = if deletion == Deletion::Soft { Change::SoftDelete } else { Change::Tombstone };
        return Ok(vec![Own { stream: append.parts[0].stream.clone(), change }]);
    }
    let mut own = Vec::new();
    for (part, (term, _)) in append.parts.iter().zip(streams) {
        if !part.writes || part.soft_deletes {
            continue;
        }
        let described = names::described_by(&part.stream).filter(|_| part.events > 0);
        let term = described.map_or(*term, |stream| stage.term(Kind::Stream, stream));
        let list = stage.fetch(term)?;
        if list.is_soft_deleted() && !list.tombstoned {
            let stream = described.unwrap_or(&part.stream).to_owned();
            own.push(Own { stream, change: Change::Revive(Revision(list.len())) });
        }
    }
    let Some(owner) = &append.owner else { return Ok(own) };
    let claimed = |Claim { stream, len }| Own { stream, change: Change::Claim(owner.clone(), len) };
    own.extend(claims.into_iter().map(claimed));
    for stream in &append.cleared {
        let list = list_of(stage, stream)?;
        if list.owner.as_ref() == Some(owner) && list.len() > list.floor {
            own.push(Own { stream: stream.clone(), change: Change::Clear });
        }
    }
    Ok(own)
}

impl Own {
    /// Its frame and revision, once all that comes before it has been staged.
    pub fn frame(&self, stage: &mut Stage) -> Result<(Vec<u8>, Revision), StorageError> {
        let old = list_of(stage, &self.stream)?.metadata.as_deref();
        let metadata =
            |json| (names::metadata_stream(&self.stream), NewEvent::new(names::METADATA).json(json));
        let (stream, event) = match &self.change {
            Change::Tombstone => (self.stream.clone(), NewEvent::new(names::TOMBSTONE)),
            Change::SoftDelete => metadata(StreamMetadata::json_once_deleted(old)),
            Change::Revive(first) => metadata(StreamMetadata::json_truncated_before(old, *first)),
            Change::Clear => metadata(StreamMetadata::json_truncated_before(old, Revision::DELETED)),
            Change::Claim(owner, first) => (
                owner.claims().to_owned(),
                NewEvent::new(owner::CLAIMED)
                    .bytes(format!("{first}@{}", self.stream).into_bytes())
                    .unlisted(),
            ),
        };
        let (revision, flags) = match self.change {
            Change::Tombstone => (Revision::DELETED, flag::FIRST_IN_STREAM),
            Change::Clear | Change::Claim(..) => (Revision(list_of(stage, &stream)?.len()), flag::OWNED),
            _ => (Revision(list_of(stage, &stream)?.len()), flag::FIRST_IN_STREAM),
        };
        let mut frame = Vec::new();
        event.encode(&stream, flags, &mut frame).expect("the store's own events are valid");
        Ok((frame, revision))
    }
}

fn list_of<'a>(stage: &'a mut Stage, stream: &str) -> Result<&'a List, StorageError> {
    let term = stage.term(Kind::Stream, stream);
    stage.fetch(term)
}
