//! Turns an `Authorization` header into a caller.
//!
//! - A password is hashed slowly once. After that a quick hash is compared.
//! - The throttle is asked before any comparison, or the quick one would be a quick way to guess.
//! - A refusal says the same, and takes about as long, whether or not the user exists.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::directory::Account;
use crate::{Accounts, Caller, Denied, secret};

/// No refusal of a password is quicker than this, which is longer than a slow hash takes.
const REFUSAL_TAKES: Duration = Duration::from_millis(200);

impl Accounts {
    /// Takes `Basic` and `Bearer` credentials.
    pub async fn log_in(&self, authorization: &[u8], from: IpAddr) -> Result<Caller, Denied> {
        let header = str::from_utf8(authorization).ok().and_then(|header| header.trim().split_once(' '));
        match header.ok_or(Denied::NoLogin)? {
            (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => self.by_token(token.trim()),
            (scheme, encoded) if scheme.eq_ignore_ascii_case("basic") => {
                let text = BASE64_STANDARD
                    .decode(encoded.trim())
                    .ok()
                    .and_then(|bytes| String::from_utf8(bytes).ok());
                let (login, password) =
                    text.as_deref().and_then(|text| text.split_once(':')).ok_or(Denied::BadLogin)?;
                // For clients that can send only a user name and a password.
                if login == "$token" {
                    self.by_token(password)
                } else {
                    self.by_password(login, password, from).await
                }
            }
            _ => Err(Denied::NoLogin),
        }
    }

    fn by_token(&self, token: &str) -> Result<Caller, Denied> {
        let directory = self.0.directory.read();
        let (token, standing) = directory.tokens.get(&secret::hash_token(token)).ok_or(Denied::BadLogin)?;
        let account = directory
            .users
            .get(&token.user)
            .filter(|account| !account.user.disabled)
            .ok_or(Denied::BadLogin)?;
        let caller = Caller::new(
            account.user.clone(),
            Some(token.clone()),
            vec![standing.clone(), account.rights.clone()],
        );
        caller.check_standing().map(|()| caller).map_err(|_| Denied::BadLogin)
    }

    pub(crate) async fn by_password(
        &self,
        login: &str,
        password: &str,
        from: IpAddr,
    ) -> Result<Caller, Denied> {
        let started = Instant::now();
        let account =
            self.0.directory.read().users.get(login).filter(|account| !account.user.disabled).cloned();
        let is_right = match self.compare_quickly(login, account.as_ref(), password, from)? {
            Some(is_right) => is_right,
            None => {
                let account = account.clone().expect("only a user who exists needs a slow hash");
                // Its own task, so that a caller who hangs up is still counted, and still waits its turn.
                let comparing = tokio::spawn(self.clone().compare_slowly(account, password.to_owned(), from));
                comparing.await.map_err(|_| Denied::BadLogin)??
            }
        };
        let exists = account.is_some();
        match account.filter(|_| is_right) {
            Some(Account { user, rights, password, .. }) => {
                Ok(Caller::new(user, None, vec![rights, password]))
            }
            None => {
                // A name that is nobody's may be a secret in the wrong field.
                tracing::warn!(login = exists.then_some(login), %from, "a login failed");
                tokio::time::sleep(REFUSAL_TAKES.saturating_sub(started.elapsed())).await;
                Err(Denied::BadLogin)
            }
        }
    }

    /// None if only the slow hash can tell.
    fn compare_quickly(
        &self,
        login: &str,
        account: Option<&Account>,
        password: &str,
        from: IpAddr,
    ) -> Result<Option<bool>, Denied> {
        let given = secret::remember_password(password);
        // One lock over the check and the count, so that guesses sent together cannot all pass the check.
        let mut throttle = self.0.throttle.lock();
        throttle.check(from, Some(login))?;
        let is_right = match account {
            Some(account) => account.verified.get().map(|right| secret::same(right.as_ref(), given.as_ref())),
            None => Some(false),
        };
        let by_address = throttle.check(from, None);
        if is_right == Some(false) {
            throttle.count_failure(from, login);
        }
        // Those who share an address with a guesser can still log in, if they have before.
        if is_right != Some(true) {
            by_address?;
        }
        Ok(is_right)
    }

    async fn compare_slowly(self, account: Account, password: String, from: IpAddr) -> Result<bool, Denied> {
        let _waiting = self.0.waiting_to_hash.try_acquire().map_err(|_| Denied::Throttled(Duration::ZERO))?;
        let _alone = self.0.hashing.lock().await;
        let login = &account.user.login;
        if let Some(is_right) = self.compare_quickly(login, Some(&account), &password, from)? {
            return Ok(is_right);
        }
        let (hash, given) = (account.hash.clone(), secret::remember_password(&password));
        let is_right = tokio::task::spawn_blocking(move || secret::verify_password(&password, &hash)).await;
        let is_right = is_right.unwrap_or(false);
        if is_right {
            account.verified.get_or_init(|| given);
        } else {
            self.0.throttle.lock().count_failure(from, login);
        }
        Ok(is_right)
    }
}
