//! What a caller may do to a stream.
//!
//! Each right is looked up in the stream's `$acl`, then in `$settings`, and is otherwise everyone's for an
//! ordinary stream and the admins' for one that starts with `$`. Admins have every right.

use std::sync::Arc;

use annals_store::{Acl, Direction, ReadError, ReadOptions, Right, Selector, StorageError, Store};
use parking_lot::RwLock;
use serde::Deserialize;

use crate::caller::Identity;
use crate::{ADMINS, CREDENTIALS, Caller, Denied, Permit};

/// The stream whose last event has the default access lists.
pub const SETTINGS: &str = "$settings";
/// In an access list, every user.
pub(crate) const EVERYONE: &str = "$all";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Defaults {
    #[serde(rename = "$userStreamAcl")]
    user: Option<Acl>,
    #[serde(rename = "$systemStreamAcl")]
    system: Option<Acl>,
}

/// A store's access lists.
pub struct Rules {
    store: Store,
    /// The defaults, and the length of `$settings` that they were read at.
    defaults: RwLock<(u64, Arc<Defaults>)>,
}

/// One caller's rights, for a short run of decisions.
pub struct Verdicts<'a> {
    store: &'a Store,
    identity: Option<&'a Identity>,
    /// None if no list applies to this caller.
    defaults: Option<Arc<Defaults>>,
}

impl Rules {
    /// Follows what `store` says now and later.
    pub fn new(store: Store) -> Self {
        Self { store, defaults: RwLock::default() }
    }

    /// Checks the data of an event for `$settings`. A misspelt list that was ignored would leave streams open.
    pub fn check_settings(data: &[u8]) -> Result<(), serde_json::Error> {
        serde_json::from_slice::<serde_json::Map<_, _>>(data)?;
        serde_json::from_slice::<Defaults>(data).map(drop)
    }

    /// The rights that `caller` has now.
    pub fn of<'a>(&'a self, caller: &'a Caller) -> Result<Verdicts<'a>, Denied> {
        let identity = caller.identity()?;
        let is_bound = identity.is_some_and(|identity| !identity.user.has_role(ADMINS));
        Ok(Verdicts {
            store: &self.store,
            identity,
            defaults: is_bound.then(|| self.defaults()).transpose()?,
        })
    }

    fn defaults(&self) -> Result<Arc<Defaults>, StorageError> {
        let len = self.store.stream_length(SETTINGS)?;
        if let (read_at, defaults) = &*self.defaults.read()
            && *read_at == len
        {
            return Ok(defaults.clone());
        }
        // Hidden events count, so that no limit on that stream's age can open the others.
        let newest = ReadOptions { direction: Direction::Backwards, limit: Some(1), ..Default::default() };
        let read = self.store.read(Selector::everything().stream(SETTINGS), newest);
        let nobody = || Some(Acl::nobody());
        let defaults = Arc::new(match read.and_then(|mut reader| reader.next().transpose()) {
            Ok(Some(event)) if let Ok(defaults) = serde_json::from_slice(event.data()) => defaults,
            Err(ReadError::Storage(error)) => return Err(error),
            // Only a program that embeds the store can have written such settings. They grant nothing.
            _ => Defaults { user: nobody(), system: nobody() },
        });
        *self.defaults.write() = (len, defaults.clone());
        Ok(defaults)
    }
}

impl Verdicts<'_> {
    /// Whether they have this right on a stream. On `$$name`, reading and writing are rights on `name`'s metadata.
    pub fn check(&self, right: Right, stream: &str) -> Result<(), Denied> {
        let (right, stream) = match (right, stream.strip_prefix("$$")) {
            (Right::Read | Right::ReadMetadata, Some(described)) => (Right::ReadMetadata, described),
            (_, Some(described)) => (Right::WriteMetadata, described),
            (right, None) => (right, stream),
        };
        if stream == CREDENTIALS {
            return Err(Denied::Internal { stream: stream.to_owned(), done: "read or written" });
        }
        let Some(identity) = self.identity else { return Ok(()) };
        let (permit, action) = match right {
            Right::Read => (Permit::Read, "read"),
            Right::Write if stream == SETTINGS => (Permit::Manage, "write"),
            Right::Write => (Permit::Write, "write"),
            Right::Delete => (Permit::Delete, "delete"),
            Right::ReadMetadata => (Permit::Read, "read the metadata of"),
            Right::WriteMetadata => (Permit::Manage, "write the metadata of"),
        };
        // `$all` holds every stream, so no pattern such as `$*` covers it, and `$settings` governs them all.
        let in_scope = identity
            .scope_allows(permit, Some(stream).filter(|stream| ![EVERYONE, SETTINGS].contains(stream)));
        identity.verdict(self.is_listed(identity, right, stream)?, in_scope, || {
            format!("{action} stream {stream}")
        })
    }

    /// Whether they may read a stream. The error is for a failure to find out.
    pub fn may_read(&self, stream: &str) -> Result<bool, StorageError> {
        match self.check(Right::Read, stream) {
            Err(Denied::Storage(error)) => Err(error),
            verdict => Ok(verdict.is_ok()),
        }
    }

    /// Whether they may search the log, by a read or a condition, and be told of the streams that they may read.
    pub fn check_search(&self) -> Result<(), Denied> {
        let Some(identity) = self.identity else { return Ok(()) };
        let in_scope = identity.token.as_ref().is_none_or(|token| token.scope.allow.contains(&Permit::Read));
        identity.verdict(true, in_scope, || "read events".to_owned())
    }

    fn is_listed(&self, identity: &Identity, right: Right, stream: &str) -> Result<bool, StorageError> {
        let Some(defaults) = &self.defaults else { return Ok(true) };
        let is_system = stream.starts_with('$');
        let (own, default) =
            (self.store.acl(stream)?, if is_system { &defaults.system } else { &defaults.user });
        let names =
            own.as_deref().and_then(|acl| acl.names(right)).or_else(|| default.as_ref()?.names(right));
        let user = &identity.user;
        Ok(names.map_or(!is_system, |names| names.iter().any(|name| user.answers_to(name))))
    }
}
