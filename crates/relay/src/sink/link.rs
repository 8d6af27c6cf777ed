//! A sink's one connection, which is made when it is needed and again when it breaks.

use std::sync::Arc;
use std::time::Duration;

use annals_connections::Connection;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::transport::{self, Outgoing, Transport, Unconfirmed};
use crate::{PANICKED, unless_panicking};

const CONNECT_TIME: Duration = Duration::from_secs(15);
const CONFIRM_TIME: Duration = Duration::from_secs(30);
/// All that wait for a connection take one try's failure as their own for this long.
const FAILURE_HOLDS: Duration = Duration::from_millis(250);

pub(super) struct Link {
    connection: Connection,
    open: Mutex<Option<Arc<dyn Transport>>>,
    /// Held while connecting. It has the last failure, and until when that holds.
    connecting: tokio::sync::Mutex<Option<(String, Instant)>>,
    /// Until when the receiver has asked for nothing to be sent.
    resting_until: Mutex<Option<Instant>>,
}

impl Link {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            open: Mutex::default(),
            connecting: Default::default(),
            resting_until: Mutex::default(),
        }
    }

    /// Waits for as long as the receiver has asked.
    pub async fn rested(&self) {
        while let Some(until) = { *self.resting_until.lock() }.filter(|until| *until > Instant::now()) {
            Box::pin(sleep_until(until)).await;
        }
    }

    pub async fn send(&self, outgoing: Outgoing<'_>) -> Result<(), Unconfirmed> {
        unless_panicking(self.try_to_send(outgoing)).await.unwrap_or_else(|| {
            self.open.lock().take();
            Err(Unconfirmed::Broken(PANICKED.to_owned()))
        })
    }

    async fn try_to_send(&self, outgoing: Outgoing<'_>) -> Result<(), Unconfirmed> {
        let open = self.open.lock().clone();
        let transport = match open {
            Some(transport) => transport,
            None => Box::pin(self.connect()).await.map_err(Unconfirmed::Broken)?,
        };
        let late =
            |_| Err(Unconfirmed::Broken(format!("it was not confirmed within {} s", CONFIRM_TIME.as_secs())));
        let sent = timeout(CONFIRM_TIME, transport.send(outgoing)).await.unwrap_or_else(late);
        match &sent {
            Err(Unconfirmed::Broken(_)) => {
                drop(self.open.lock().take_if(|open| Arc::ptr_eq(open, &transport)))
            }
            Err(Unconfirmed::Passing(_, Some(rest))) => {
                let mut until = self.resting_until.lock();
                *until = Some(Instant::now() + *rest).max(*until);
            }
            _ => {}
        }
        sent
    }

    async fn connect(&self) -> Result<Arc<dyn Transport>, String> {
        let mut failure = self.connecting.lock().await;
        if let Some(transport) = self.open.lock().clone() {
            return Ok(transport);
        }
        if let Some((cause, _)) = failure.as_ref().filter(|(_, until)| *until > Instant::now()) {
            return Err(cause.clone());
        }
        let late = |_| Err(format!("no connection was made within {} s", CONNECT_TIME.as_secs()));
        let connected =
            timeout(CONNECT_TIME, transport::connect(&self.connection)).await.unwrap_or_else(late);
        *failure = connected.as_ref().err().map(|cause| (cause.clone(), Instant::now() + FAILURE_HOLDS));
        *self.open.lock() = connected.clone().ok();
        connected
    }
}
