//! A caller's management of users and tokens. Admins manage everyone's, and each user their own password and tokens.

use annals_access::{AccountError, Duty, Scope, Token, User, UserChange};
use annals_store::Timestamp;

use crate::{Error, Session};

impl Session {
    /// All users.
    pub fn users(&self) -> Result<Vec<User>, Error> {
        self.caller().check(Duty::Administer)?;
        Ok(self.parts().accounts.users())
    }

    /// One user.
    pub fn user(&self, login: &str) -> Result<User, Error> {
        self.caller().check(Duty::SeeAccount(login))?;
        Ok(self.parts().accounts.user(login)?)
    }

    /// Makes a user.
    pub async fn create_user(&self, login: &str, change: UserChange) -> Result<User, Error> {
        self.caller().check(Duty::Administer)?;
        let user = self.parts().accounts.create_user(login, change).await?;
        tracing::info!(by = self.caller().login(), login, roles = ?user.roles, "a user was created");
        Ok(user)
    }

    /// Changes a user.
    pub async fn update_user(&self, login: &str, change: UserChange) -> Result<User, Error> {
        self.caller().check(Duty::Administer)?;
        let new_password = change.password.is_some();
        let user = self.parts().accounts.update_user(login, change).await?;
        tracing::info!(by = self.caller().login(), login, roles = ?user.roles, user.disabled, new_password, "a user was updated");
        Ok(user)
    }

    /// Changes a password, given the current one.
    pub async fn change_password(&self, login: &str, current: &str, new: String) -> Result<(), Error> {
        self.caller().check(Duty::MakeCredentials(login))?;
        self.parts().accounts.change_password(login, current, new, self.from().ip()).await?;
        tracing::info!(by = self.caller().login(), login, "a password was changed");
        Ok(())
    }

    /// Deletes a user and their tokens.
    pub async fn delete_user(&self, login: &str) -> Result<(), Error> {
        self.caller().check(Duty::Administer)?;
        self.parts().accounts.delete_user(login).await?;
        tracing::info!(by = self.caller().login(), login, "a user was deleted");
        Ok(())
    }

    /// The caller's tokens, or for an admin, everyone's.
    pub fn tokens(&self) -> Result<Vec<Token>, Error> {
        self.caller().check(Duty::SeeAccount(self.caller().login().unwrap_or_default()))?;
        let mut tokens = self.parts().accounts.tokens();
        tokens.retain(|token| self.caller().check(Duty::SeeAccount(&token.user)).is_ok());
        Ok(tokens)
    }

    /// Makes a token for `user`, or else for the caller. Also returns its secret.
    pub async fn create_token(
        &self,
        user: Option<&str>,
        name: &str,
        scope: Scope,
        expires: Option<Timestamp>,
    ) -> Result<(Token, String), Error> {
        let nobody =
            || Error::Invalid("this server has no logins, so say which user the token is for".to_owned());
        let user = user.or(self.caller().login()).ok_or_else(nobody)?;
        self.caller().check(Duty::MakeCredentials(user))?;
        let (token, secret) = self.parts().accounts.create_token(user, name, scope, expires).await?;
        tracing::info!(by = self.caller().login(), user, token.id, "a token was created");
        Ok((token, secret))
    }

    /// Revokes a token.
    pub async fn revoke_token(&self, id: &str) -> Result<(), Error> {
        if !self.tokens()?.iter().any(|token| token.id == id) {
            self.caller().check(Duty::Administer)?;
            return Err(AccountError::NoToken { id: id.to_owned() }.into());
        }
        self.parts().accounts.revoke_token(id).await?;
        tracing::info!(by = self.caller().login(), id, "a token was revoked");
        Ok(())
    }
}
