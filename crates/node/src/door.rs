//! One connection's way in.

use std::net::SocketAddr;

use annals_access::{Caller, Denied};
use parking_lot::Mutex;

use crate::{Node, Session};

/// Turns each request's credentials into a session. It remembers the last, since a connection seldom changes them.
pub struct Door {
    node: Node,
    from: SocketAddr,
    last: Mutex<Option<Entry>>,
}

struct Entry {
    authorization: Vec<u8>,
    accounts_version: u64,
    session: Session,
}

impl Door {
    /// For a connection from this address.
    pub fn new(node: Node, from: SocketAddr) -> Self {
        Self { node, from, last: Mutex::default() }
    }

    /// Takes a request's `Authorization` header. A server with no logins ignores it.
    pub async fn enter(&self, authorization: Option<&[u8]>) -> Result<Session, Denied> {
        let parts = &*self.node.0;
        let authorization = if parts.has_logins { authorization.ok_or(Denied::NoLogin)? } else { &[] };
        let accounts_version = parts.accounts.version();
        {
            // Any other header makes it forget, or a proxy that shares connections would let guesses past the throttle.
            let mut last = self.last.lock();
            last.take_if(|last| {
                last.accounts_version != accounts_version || last.authorization != authorization
            });
            if let Some(Entry { session, .. }) = &*last {
                return session.caller().check_standing().map(|()| session.clone());
            }
        }
        let caller = match parts.has_logins {
            true => Box::pin(parts.accounts.log_in(authorization, self.from.ip())).await?,
            false => Caller::ANYONE,
        };
        let session = Session::new(self.node.clone(), caller, self.from);
        *self.last.lock() =
            Some(Entry { authorization: authorization.to_vec(), accounts_version, session: session.clone() });
        Ok(session)
    }
}
