//! A user, as shown and as stored.

use annals_store::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ADMINS;

/// Someone who can log in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// The name to log in with. Case matters.
    pub login: String,
    /// For people to read.
    pub full_name: String,
    /// Names that access lists can give rights to. `$admins` and `$ops` have a meaning of their own.
    pub roles: Vec<String>,
    /// Neither its password nor its tokens work.
    pub disabled: bool,
    /// When it was made or last changed.
    pub updated: Timestamp,
}

impl User {
    /// Whether a name in an access list means them: their login, one of their roles, or everyone.
    pub(crate) fn answers_to(&self, name: &str) -> bool {
        name == crate::rules::EVERYONE || name == self.login || self.has_role(name)
    }

    pub(crate) fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|own| own == role)
    }

    pub(crate) fn is_working_admin(&self) -> bool {
        self.has_role(ADMINS) && !self.disabled
    }
}
