//! Who may do what.
//!
//! - [`Accounts`] holds users and tokens, and turns an `Authorization` header into a [`Caller`].
//! - [`Rules`] decides what a caller may do to a stream, and [`Caller::check`] all else.
//! - Credentials are unlisted events in a stream that nobody can read, and hold only hashes.

mod accounts;
mod caller;
mod directory;
mod login;
mod rules;
mod secret;
mod throttle;
mod token;
mod user;

pub use accounts::{AccountError, Accounts, UserChange};
pub use caller::{ADMINS, Caller, Denied, Duty, OPS};
pub use rules::{Rules, SETTINGS, Verdicts};
pub use secret::random_password;
pub use token::{Permit, Scope, Token};
pub use user::User;

/// The stream of every user and token.
pub const CREDENTIALS: &str = "$credentials";
