//! Making and changing users and tokens. A change counts only once it is durable.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use annals_store::{
    Append, AppendError, Event, Expected, NewEvent, ReadError, ReadOptions, Store, Timestamp, Uuid,
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

use crate::directory::{Directory, Record};
use crate::throttle::Throttle;
use crate::{ADMINS, CREDENTIALS, Denied, OPS, Scope, Token, User, secret};

const NAME_BYTES: usize = 256;
const PASSWORD_CHARS: std::ops::RangeInclusive<usize> = 8..=1024;
/// Roles of one user, streams in one scope, and tokens of one user.
const LIST_ITEMS: usize = 1000;
const USERS: usize = 100_000;
const WAITING_TO_HASH: usize = 10_000;

/// A store's users and tokens. Clones share them. It does not ask who is calling.
#[derive(Clone)]
pub struct Accounts(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    store: Store,
    pub directory: RwLock<Directory>,
    version: AtomicU64,
    changing: tokio::sync::Mutex<()>,
    pub throttle: Mutex<Throttle>,
    /// One slow hash at a time, so that logins cannot take the server's cores or memory.
    pub hashing: tokio::sync::Mutex<()>,
    pub waiting_to_hash: Semaphore,
}

/// What to set of a user. What is left out stays, or for a new user is empty.
#[derive(Clone, Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UserChange {
    /// A new user needs one.
    pub password: Option<String>,
    /// See [`User`].
    pub full_name: Option<String>,
    /// See [`User`].
    pub roles: Option<Vec<String>>,
    /// See [`User`].
    pub disabled: Option<bool>,
}

/// Why a user or token was not changed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum AccountError {
    #[error("user {login} exists already; update it, or choose another login")]
    UserExists { login: String },
    #[error("user {login} does not exist")]
    NoUser { login: String },
    #[error("token {id} does not exist, or is revoked already")]
    NoToken { id: String },
    #[error("user {login} is the last admin who can log in; make another first")]
    LastAdmin { login: String },
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error(transparent)]
    Append(#[from] AppendError),
}

impl Accounts {
    /// Reads them from the log.
    pub fn open(store: Store) -> Result<Self, ReadError> {
        let mut directory = Directory::default();
        for record in store.read_records(CREDENTIALS, ReadOptions::default(), Event::data)? {
            directory.apply(record?);
        }
        let (version, changing, throttle, hashing) = Default::default();
        let (directory, waiting_to_hash) = (RwLock::new(directory), Semaphore::new(WAITING_TO_HASH));
        Ok(Self(Arc::new(Inner { store, directory, version, changing, throttle, hashing, waiting_to_hash })))
    }

    /// Rises with every change. Until then, the same header gives the same caller.
    pub fn version(&self) -> u64 {
        self.0.version.load(Ordering::Acquire)
    }

    /// How many wrong passwords have been tried since it was opened.
    pub fn failed_logins(&self) -> u64 {
        self.0.throttle.lock().total
    }

    /// Whether any admin can log in.
    pub fn has_admin(&self) -> bool {
        self.0.directory.read().users.values().any(|account| account.user.is_working_admin())
    }

    /// All users, by login.
    pub fn users(&self) -> Vec<User> {
        self.0.directory.read().users.values().map(|account| account.user.clone()).collect()
    }

    /// One user.
    pub fn user(&self, login: &str) -> Result<User, AccountError> {
        self.0
            .directory
            .read()
            .users
            .get(login)
            .map(|account| account.user.clone())
            .ok_or_else(|| no_user(login))
    }

    /// All tokens that are not revoked, oldest first.
    pub fn tokens(&self) -> Vec<Token> {
        let mut tokens: Vec<_> =
            self.0.directory.read().tokens.values().map(|(token, _)| token.clone()).collect();
        tokens.sort_by_key(|token| token.created);
        tokens
    }

    /// Makes a user.
    pub async fn create_user(&self, login: &str, change: UserChange) -> Result<User, AccountError> {
        check_name("a login", login)?;
        // `Basic` credentials end the login at a colon, and an access list could take it for a built-in role.
        if login.contains(':') || login.starts_with('$') {
            return Err(invalid("a login cannot hold a colon, or start with $"));
        }
        self.save_user(login.to_owned(), change, true).await
    }

    /// Changes a user. Losing a role, being disabled or getting a new password ends their running work.
    pub async fn update_user(&self, login: &str, change: UserChange) -> Result<User, AccountError> {
        self.save_user(login.to_owned(), change, false).await
    }

    /// Changes a password for someone who knows it.
    pub async fn change_password(
        &self,
        login: &str,
        current: &str,
        new: String,
        from: IpAddr,
    ) -> Result<(), AccountError> {
        self.user(login)?;
        self.by_password(login, current, from).await.map_err(|denied| match denied {
            Denied::BadLogin => Denied::Forbidden {
                user: login.to_owned(),
                action: "change a password without the current one".into(),
            },
            other => other,
        })?;
        self.update_user(login, UserChange { password: Some(new), ..UserChange::default() }).await.map(drop)
    }

    /// Deletes a user and their tokens.
    pub async fn delete_user(&self, login: &str) -> Result<(), AccountError> {
        let login = login.to_owned();
        self.commit(move |directory| {
            directory.users.get(&login).ok_or_else(|| no_user(&login))?;
            check_not_last_admin(directory, &login)?;
            Ok((Record::UserDeleted { login }, ()))
        })
        .await
    }

    /// Makes a token. Also returns its secret, which is not kept.
    pub async fn create_token(
        &self,
        user: &str,
        name: &str,
        scope: Scope,
        expires: Option<Timestamp>,
    ) -> Result<(Token, String), AccountError> {
        check_name("a token's name", name)?;
        check_list("a stream in a scope", &scope.streams)?;
        if scope.streams.iter().any(|pattern| pattern.strip_suffix('*').unwrap_or(pattern).contains('*')) {
            return Err(invalid("a stream in a scope can have * only at its end"));
        }
        let created = now();
        if scope.allow.is_empty()
            || scope.allow.len() > LIST_ITEMS
            || expires.is_some_and(|expires| expires <= created)
        {
            return Err(invalid("a token must be allowed something, and cannot expire in the past"));
        }
        let id = Uuid::new_v4().simple().to_string()[..12].to_owned();
        let secret = format!("annals_{}", secret::random_text::<32>());
        let token = Token { id, user: user.to_owned(), name: name.to_owned(), scope, created, expires };
        self.commit(move |directory| {
            directory.users.get(&token.user).ok_or_else(|| no_user(&token.user))?;
            if directory.tokens.values().filter(|(other, _)| other.user == token.user).count() >= LIST_ITEMS {
                return Err(invalid(format!("a user is limited to {LIST_ITEMS} tokens; revoke some")));
            }
            Ok((
                Record::TokenCreated { token: token.clone(), hash: secret::hash_token(&secret) },
                (token, secret),
            ))
        })
        .await
    }

    /// Revokes a token, which ends the work that is running on it.
    pub async fn revoke_token(&self, id: &str) -> Result<(), AccountError> {
        let id = id.to_owned();
        self.commit(move |directory| match directory.tokens.values().any(|(token, _)| token.id == id) {
            true => Ok((Record::TokenRevoked { id }, ())),
            false => Err(AccountError::NoToken { id }),
        })
        .await
    }

    async fn save_user(&self, login: String, change: UserChange, is_new: bool) -> Result<User, AccountError> {
        let UserChange { password, full_name, roles, disabled } = change;
        full_name
            .iter()
            .filter(|name| !name.is_empty())
            .try_for_each(|name| check_name("a full name", name))?;
        check_list("a role", roles.as_deref().unwrap_or_default())?;
        if let Some(role) = roles
            .iter()
            .flatten()
            .find(|role| role.starts_with('$') && ![ADMINS, OPS].contains(&role.as_str()))
        {
            return Err(invalid(format!("{role} is not a built-in role; those are {ADMINS} and {OPS}")));
        }
        let hash = match password {
            Some(password) => Some(self.hash(password).await?),
            None => None,
        };
        self.commit(move |directory| {
            let old = directory.users.get(&login);
            match old {
                Some(_) if is_new => return Err(AccountError::UserExists { login }),
                None if !is_new => return Err(no_user(&login)),
                None if directory.users.len() >= USERS => {
                    return Err(invalid(format!("there are {USERS} users, which is the limit")));
                }
                _ => {}
            }
            let hash = hash
                .or_else(|| Some(old?.hash.clone()))
                .ok_or_else(|| invalid("a new user needs a password"))?;
            let old = old.map(|account| &account.user);
            let user = User {
                full_name: full_name.or_else(|| Some(old?.full_name.clone())).unwrap_or_default(),
                roles: roles.or_else(|| Some(old?.roles.clone())).unwrap_or_default(),
                disabled: disabled.or_else(|| Some(old?.disabled)).unwrap_or_default(),
                updated: now(),
                login,
            };
            if !user.is_working_admin() {
                check_not_last_admin(directory, &user.login)?;
            }
            Ok((Record::UserSaved { user: user.clone(), hash }, user))
        })
        .await
    }

    async fn hash(&self, password: String) -> Result<String, AccountError> {
        if !PASSWORD_CHARS.contains(&password.chars().count()) {
            return Err(invalid(format!(
                "a password must have {} to {} characters",
                PASSWORD_CHARS.start(),
                PASSWORD_CHARS.end()
            )));
        }
        let accounts = self.clone();
        let hashing = tokio::spawn(async move {
            let _alone = accounts.0.hashing.lock().await;
            tokio::task::spawn_blocking(move || secret::hash_password(&password)).await
        });
        Ok(hashing.await.flatten().map_err(|_| AppendError::Closed)?)
    }

    /// Changes run one at a time, and to their end even if the caller stops waiting.
    async fn commit<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&Directory) -> Result<(Record, T), AccountError> + Send + 'static,
    ) -> Result<T, AccountError> {
        let inner = self.0.clone();
        let committing = tokio::spawn(async move {
            let _alone = inner.changing.lock().await;
            let (record, outcome) = decide(&inner.directory.read())?;
            let event = NewEvent::new(record.event_type())
                .json(serde_json::to_string(&record).expect("it is plain data"));
            inner
                .store
                .submit(
                    Append::to(CREDENTIALS, Expected::Any, [event.unlisted()]).map_err(AppendError::from)?,
                )
                .await?;
            inner.directory.write().apply(record);
            inner.version.fetch_add(1, Ordering::Release);
            Ok(outcome)
        });
        committing.await.map_err(|_| AppendError::Closed)?
    }
}

fn check_not_last_admin(directory: &Directory, login: &str) -> Result<(), AccountError> {
    let mut admins = directory.users.values().filter(|account| account.user.is_working_admin());
    match (admins.next(), admins.next()) {
        (Some(only), None) if only.user.login == login => {
            Err(AccountError::LastAdmin { login: login.to_owned() })
        }
        _ => Ok(()),
    }
}

fn check_name(what: &str, name: &str) -> Result<(), AccountError> {
    if name.is_empty() || name.len() > NAME_BYTES || name.contains(char::is_control) || name.trim() != name {
        return Err(invalid(format!(
            "{what} must have 1 to {NAME_BYTES} bytes, no control character, and no space at either end"
        )));
    }
    Ok(())
}

fn check_list(what: &str, names: &[String]) -> Result<(), AccountError> {
    if names.len() > LIST_ITEMS {
        return Err(invalid(format!("a list is limited to {LIST_ITEMS} names")));
    }
    names.iter().try_for_each(|name| check_name(what, name))
}

fn now() -> Timestamp {
    Timestamp::from_microsecond(Timestamp::now().as_microsecond()).expect("it is a time")
}

fn invalid(cause: impl Into<String>) -> AccountError {
    AccountError::Invalid(cause.into())
}

fn no_user(login: &str) -> AccountError {
    AccountError::NoUser { login: login.to_owned() }
}
