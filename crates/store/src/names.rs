//! What a stream's name says about it.

use crate::{Invalid, Owner, limits};

/// The type of a link, whose data is `<revision>@<stream>`.
pub(crate) const LINK: &str = "$>";
/// The type of a reference to a whole stream, whose data is that stream's name.
pub(crate) const STREAM_REFERENCE: &str = "$@";
pub(crate) const METADATA: &str = "$metadata";
pub(crate) const TOMBSTONE: &str = "$streamDeleted";
/// Deletions of both kinds are indexed under this type as well as their own.
pub(crate) const DELETED: &str = "$deleted";

/// The text before a stream's first hyphen. System streams and names without a hyphen have none.
pub fn category_of(stream: &str) -> Option<&str> {
    let (category, _) = stream.split_once('-')?;
    (!category.is_empty() && !is_system(stream)).then_some(category)
}

pub(crate) fn is_system(stream: &str) -> bool {
    stream.starts_with('$')
}

pub(crate) fn metadata_stream(stream: &str) -> String {
    format!("$${stream}")
}

/// The stream that a metadata stream describes.
pub(crate) fn described_by(stream: &str) -> Option<&str> {
    stream.strip_prefix("$$")
}

/// A stream of links that is answered from the index and never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BuiltIn<'a> {
    ByCategory(&'a str),
    ByType(&'a str),
    ByCorrelation(&'a str),
    Streams,
    StreamsOfCategory(&'a str),
}

impl<'a> BuiltIn<'a> {
    pub fn parse(stream: &'a str) -> Option<Self> {
        if !is_system(stream) {
            return None;
        }
        match stream.split_once('-') {
            Some(("$ce", category)) => Some(Self::ByCategory(category)),
            Some(("$et", event_type)) => Some(Self::ByType(event_type)),
            Some(("$bc", correlation)) => Some(Self::ByCorrelation(correlation)),
            Some(("$category", category)) => Some(Self::StreamsOfCategory(category)),
            None if stream == "$streams" => Some(Self::Streams),
            _ => None,
        }
    }

    /// The system projection that writes this stream in KurrentDB.
    fn owner(self) -> &'static str {
        match self {
            Self::ByCategory(_) => "$by_category",
            Self::ByType(_) => "$by_event_type",
            Self::ByCorrelation(_) => "$by_correlation_id",
            Self::Streams => "$streams",
            Self::StreamsOfCategory(_) => "$stream_by_category",
        }
    }
}

pub(crate) fn check_name(what: &'static str, name: &str, limit: usize) -> Result<(), Invalid> {
    match name.len() {
        0 => Err(Invalid::Empty { what }),
        size if size > limit => Err(Invalid::TooLong { what, size, limit }),
        _ => Ok(()),
    }
}

pub(crate) fn check_stream(stream: &str) -> Result<(), Invalid> {
    // Every valid name has a metadata stream and a built-in stream, so their prefixes do not count.
    let own = described_by(stream).unwrap_or(stream);
    let own = match BuiltIn::parse(own).and(own.split_once('-')) {
        Some((_, rest)) if !rest.is_empty() => rest,
        _ => own,
    };
    check_name("stream name", own, limits::NAME_BYTES)
}

pub(crate) fn check_writable(stream: &str) -> Result<(), Invalid> {
    check_stream(stream)?;
    let owner = match BuiltIn::parse(stream) {
        Some(built_in) => built_in.owner(),
        None if stream == "$all" || Owner::of_claims(described_by(stream).unwrap_or(stream)).is_some() => {
            "the store"
        }
        None => return Ok(()),
    };
    Err(Invalid::ReadOnly { stream: stream.to_owned(), owner: owner.to_owned() })
}
