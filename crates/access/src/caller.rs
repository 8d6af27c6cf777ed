//! Who is asking, and what they may do apart from streams.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use annals_store::{StorageError, Timestamp};

use crate::{Permit, Token, User};

/// The role that may do everything.
pub const ADMINS: &str = "$admins";
/// The role that may run the server and its consumers.
pub const OPS: &str = "$ops";

/// Who is asking. Clones share it.
#[derive(Clone)]
pub struct Caller(Option<Arc<Identity>>);

/// A user as of their login. A right that is given later takes another login, and one that is taken ends this one.
pub(crate) struct Identity {
    pub user: User,
    pub token: Option<Token>,
    standings: Vec<Standing>,
}

/// Good until the logins that rest on it are revoked.
#[derive(Clone, Default)]
pub(crate) struct Standing(Arc<AtomicBool>);

/// Work that is not about one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty<'a> {
    /// See metrics, statistics and all consumers.
    Monitor,
    /// Manage the consumers of this stream, or with none, the server.
    Operate(Option<&'a str>),
    /// Store scripts, which read every stream and write new ones.
    Define,
    /// Read a model that is open to these users and roles.
    ReadModel(&'a [String]),
    /// Manage users. No token may, or it could make itself a password.
    Administer,
    /// See this user, and list or revoke their tokens.
    SeeAccount(&'a str),
    /// Change this user's password or make tokens for them. No token may, or it could outgrow its scope.
    MakeCredentials(&'a str),
}

/// Why a caller was turned away.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum Denied {
    #[error("this server needs a login; send a user name and password, or a bearer token")]
    NoLogin,
    #[error("the login is wrong, or is disabled, revoked or expired")]
    BadLogin,
    #[error("the login has been changed, revoked or has expired; log in again")]
    Revoked,
    #[error("too many logins have failed; try again in {} s", .0.as_secs() + 1)]
    Throttled(Duration),
    #[error("user {user} may not {action}; ask an admin for that right")]
    Forbidden { user: String, action: String },
    #[error("this token may not {action}; use one with a wider scope, or a password")]
    OutOfScope { action: String },
    #[error("stream {stream} belongs to the server, and cannot be {done}")]
    Internal { stream: String, done: &'static str },
    #[error("the access lists cannot be read: {0}")]
    Storage(#[from] StorageError),
}

impl Standing {
    pub fn revoke(&self) {
        self.0.store(true, Ordering::Release);
    }
}

impl Caller {
    /// Whoever reaches a server that has no logins. They may do all that an admin may.
    pub const ANYONE: Self = Self(None);

    pub(crate) fn new(user: User, token: Option<Token>, standings: Vec<Standing>) -> Self {
        Self(Some(Arc::new(Identity { user, token, standings })))
    }

    /// Their login, unless the server has none.
    pub fn login(&self) -> Option<&str> {
        Some(&self.0.as_ref()?.user.login)
    }

    /// Who they are, if their login still holds. None is [`ANYONE`](Self::ANYONE).
    pub(crate) fn identity(&self) -> Result<Option<&Identity>, Denied> {
        let Some(identity) = &self.0 else { return Ok(None) };
        let expiry = identity.token.as_ref().and_then(|token| token.expires);
        let is_over = expiry.is_some_and(|expiry| expiry <= Timestamp::now())
            || identity.standings.iter().any(|standing| standing.0.load(Ordering::Acquire));
        if is_over { Err(Denied::Revoked) } else { Ok(Some(identity)) }
    }

    /// Whether their login still holds.
    pub fn check_standing(&self) -> Result<(), Denied> {
        self.identity().map(drop)
    }

    /// Whether they may do this.
    pub fn check(&self, duty: Duty<'_>) -> Result<(), Denied> {
        let Some(identity @ Identity { user, .. }) = self.identity()? else { return Ok(()) };
        let (is_admin, is_operator) = (user.has_role(ADMINS), user.has_role(ADMINS) || user.has_role(OPS));
        let in_scope = |permit, stream| identity.scope_allows(permit, stream);
        let (by_role, by_scope, action) = match duty {
            Duty::Monitor => (
                is_operator,
                in_scope(Permit::Monitor, None) || in_scope(Permit::Manage, None),
                "monitor the server",
            ),
            Duty::Operate(None) => (is_operator, in_scope(Permit::Manage, None), "manage the server"),
            Duty::Operate(stream) => {
                (is_operator, in_scope(Permit::Manage, stream), "manage these consumers")
            }
            Duty::Define => (
                is_admin,
                [Permit::Manage, Permit::Read, Permit::Write]
                    .into_iter()
                    .all(|permit| in_scope(permit, None)),
                "store definitions",
            ),
            Duty::ReadModel(names) => (
                is_admin || names.iter().any(|name| user.answers_to(name)),
                in_scope(Permit::Read, None),
                "read that model",
            ),
            Duty::Administer => (is_admin, identity.token.is_none(), "manage users"),
            Duty::SeeAccount(login) => {
                (is_admin || login == user.login, in_scope(Permit::Manage, None), "manage that account")
            }
            Duty::MakeCredentials(login) => (
                is_admin || login == user.login,
                identity.token.is_none(),
                "make credentials for that account",
            ),
        };
        identity.verdict(by_role, by_scope, || action.to_owned())
    }
}

impl Identity {
    pub fn scope_allows(&self, permit: Permit, stream: Option<&str>) -> bool {
        self.token.as_ref().is_none_or(|token| token.scope.allows(permit, stream))
    }

    pub fn verdict(
        &self,
        by_role: bool,
        by_scope: bool,
        action: impl FnOnce() -> String,
    ) -> Result<(), Denied> {
        match (by_role, by_scope) {
            (true, true) => Ok(()),
            (_, false) => Err(Denied::OutOfScope { action: action() }),
            (false, true) => Err(Denied::Forbidden { user: self.user.login.clone(), action: action() }),
        }
    }
}
