//! Bearer tokens, which act for a user within a scope.

use annals_store::Timestamp;
use serde::{Deserialize, Serialize};

/// What is known of a token. Its secret is shown once, when it is made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// By which it is revoked.
    pub id: String,
    /// The login that it acts for. It can never do more than that user can.
    pub user: String,
    /// What it is for.
    pub name: String,
    /// What it may do.
    #[serde(flatten)]
    pub scope: Scope,
    /// When it was made.
    pub created: Timestamp,
    /// When it stops working.
    pub expires: Option<Timestamp>,
}

/// The part of its user's rights that a token has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// What it may do.
    pub allow: Vec<Permit>,
    /// To which streams, or if this is empty, to any. A final `*` stands for any ending.
    pub streams: Vec<String>,
}

/// One kind of thing that a token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Permit {
    /// Read and follow streams, read their metadata, and consume groups.
    Read,
    /// Append.
    Write,
    /// Delete streams.
    Delete,
    /// See metrics, statistics and consumers.
    Monitor,
    /// Write stream metadata and `$settings`, and manage consumers and the server.
    Manage,
}

impl Scope {
    /// With no stream, whether it allows this of the server as a whole.
    pub(crate) fn allows(&self, permit: Permit, stream: Option<&str>) -> bool {
        let covers = |pattern: &String| match (stream, pattern.strip_suffix('*')) {
            (None, _) => false,
            (Some(stream), Some(start)) => stream.starts_with(start),
            (Some(stream), None) => stream == pattern,
        };
        self.allow.contains(&permit) && (self.streams.is_empty() || self.streams.iter().any(covers))
    }
}
