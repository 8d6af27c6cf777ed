//! The users and tokens that the log's records add up to.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use aws_lc_rs::hmac;
use serde::{Deserialize, Serialize};

use crate::caller::Standing;
use crate::{Token, User};

/// One event of the credentials stream.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    UserSaved { user: User, hash: String },
    UserDeleted { login: String },
    TokenCreated { token: Token, hash: String },
    TokenRevoked { id: String },
}

#[derive(Default)]
pub(crate) struct Directory {
    pub users: BTreeMap<String, Account>,
    /// By the hash of the secret.
    pub tokens: BTreeMap<String, (Token, Standing)>,
}

#[derive(Clone)]
pub(crate) struct Account {
    pub user: User,
    pub hash: String,
    /// A quick hash of the password, once someone has given the right one.
    pub verified: Arc<OnceLock<hmac::Tag>>,
    /// Revoked when the user loses a right, and when the password changes.
    pub rights: Standing,
    pub password: Standing,
}

impl Record {
    pub fn event_type(&self) -> &'static str {
        match self {
            Self::UserSaved { .. } => "$UserSaved",
            Self::UserDeleted { .. } => "$UserDeleted",
            Self::TokenCreated { .. } => "$TokenCreated",
            Self::TokenRevoked { .. } => "$TokenRevoked",
        }
    }
}

impl Directory {
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::UserSaved { user, hash } => self.save(user, hash),
            Record::UserDeleted { login } => {
                self.users.remove(&login).inspect(|account| account.rights.revoke());
                self.revoke(|token| token.user == login);
            }
            Record::TokenCreated { token, hash } => {
                drop(self.tokens.insert(hash, (token, Standing::default())))
            }
            Record::TokenRevoked { id } => self.revoke(|token| token.id == id),
        }
    }

    fn save(&mut self, user: User, hash: String) {
        let (verified, rights, password) = Default::default();
        let mut new = Account { user, hash, verified, rights, password };
        if let Some(old) = self.users.remove(&new.user.login) {
            if !new.user.disabled && old.user.roles.iter().all(|role| new.user.has_role(role)) {
                new.rights = old.rights;
            } else {
                old.rights.revoke();
            }
            if new.hash == old.hash {
                (new.password, new.verified) = (old.password, old.verified);
            } else {
                old.password.revoke();
            }
        }
        self.users.insert(new.user.login.clone(), new);
    }

    fn revoke(&mut self, which: impl Fn(&Token) -> bool) {
        self.tokens
            .extract_if(.., |_, (token, _)| which(token))
            .for_each(|(_, (_, standing))| standing.revoke());
    }
}
