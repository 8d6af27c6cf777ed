//! Decides what ownership means for an append. The rules are those of [`Owner`].

use super::append::{Append, Part};
use crate::index::{Kind, Stage, Term};
use crate::{Invalid, Owner, StorageError, names};

/// A stream that an append's owner does not have yet.
pub(super) struct Claim {
    pub stream: String,
    /// How many events it has had so far.
    pub len: u64,
}

/// Whether `append` may write `part`, whose term is `term`, and what it has to claim for that.
pub(super) fn check(
    stage: &mut Stage,
    append: &Append,
    part: &Part,
    term: Term,
) -> Result<Result<Option<Claim>, Invalid>, StorageError> {
    let writer = append.owner.as_ref().filter(|_| part.is_owned);
    // Metadata can hide events, so an owner may set it only on its own streams. Others may, short of deleting.
    let described = names::described_by(&part.stream).filter(|_| writer.is_some() || part.soft_deletes);
    let stream = described.unwrap_or(&part.stream);
    let term = described.map_or(term, |stream| stage.term(Kind::Stream, stream));
    let list = stage.fetch(term)?;
    if list.owner.as_ref() == writer || !part.writes {
        return Ok(Ok(None));
    }
    let (holder, len) = (list.owner.clone(), list.len());
    let is_empty = len == list.floor || list.is_soft_deleted();
    if let Some(holder) = &holder
        && is_active(stage, holder)?
        && stream != holder.claims()
    {
        return Ok(Err(Invalid::ReadOnly { stream: stream.to_owned(), owner: holder.name().to_owned() }));
    }
    let Some(writer) = writer else { return Ok(Ok(None)) };
    let stream = stream.to_owned();
    Ok(if is_empty || holder.is_some_and(|holder| holder.name() == writer.name()) {
        Ok(Some(Claim { stream, len }))
    } else {
        Err(Invalid::Taken { stream, by: writer.name().to_owned() })
    })
}

fn is_active(stage: &mut Stage, owner: &Owner) -> Result<bool, StorageError> {
    let term = stage.term(Kind::Stream, owner.claims());
    Ok(stage.fetch(term)?.owner.is_some())
}
