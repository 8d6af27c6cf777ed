//! A sender's one connection, which is made when it is needed and again when it breaks.

use std::sync::Arc;
use std::time::Duration;

use annals_connections::Connection;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::cloudevent::Binding;
use crate::transport::{self, Answer, Outgoing, Transport, Unconfirmed};
use crate::{PANICKED, Relay, unless_panicking};

const CONNECT_TIME: Duration = Duration::from_secs(15);
const CONFIRM_TIME: Duration = Duration::from_secs(30);
/// All that wait for a connection take one try's failure as their own for this long.
const FAILURE_HOLDS: Duration = Duration::from_millis(250);

pub(crate) struct Link {
    connection: Connection,
    open: Mutex<Option<Arc<dyn Transport>>>,
    /// Held while connecting. It has the last failure, and until when that holds.
    connecting: tokio::sync::Mutex<Option<(String, Instant)>>,
    /// Until when the receiver has asked for nothing to be sent.
    resting_until: Mutex<Option<Instant>>,
}

impl Relay {
    /// The error says why nothing can be sent over that connection.
    pub(crate) fn link(&self, name: &str) -> Result<(Link, Binding), String> {
        let connection = self.connections.get(name).map_err(|error| error.to_string())?;
        let binding =
            transport::binding(connection).map_err(|cause| format!("the connection {name} {cause}"))?;
        Ok((Link::new(connection.clone()), binding))
    }
}

impl Link {
    fn new(connection: Connection) -> Self {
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
        self.exchange(outgoing, None).await.map(drop)
    }

    /// With a `patience` it is a command, whose answer is waited for that long.
    pub async fn exchange(
        &self,
        outgoing: Outgoing<'_>,
        patience: Option<Duration>,
    ) -> Result<Answer, Unconfirmed> {
        unless_panicking(self.try_to_send(outgoing, patience)).await.unwrap_or_else(|| {
            self.open.lock().take();
            Err(Unconfirmed::Broken(PANICKED.to_owned()))
        })
    }

    async fn try_to_send(
        &self,
        outgoing: Outgoing<'_>,
        patience: Option<Duration>,
    ) -> Result<Answer, Unconfirmed> {
        let open = self.open.lock().clone();
        let transport = match open {
            Some(transport) => transport,
            None => Box::pin(self.connect()).await.map_err(Unconfirmed::Broken)?,
        };
        let time = patience.unwrap_or(CONFIRM_TIME);
        let sent = match patience {
            Some(_) => timeout(time, transport.ask(outgoing)).await,
            None => timeout(time, transport.send(outgoing)).await.map(|sent| sent.map(|()| Answer::Later)),
        };
        let sent = sent
            .unwrap_or_else(|_| Err(Unconfirmed::Broken(format!("it was not confirmed within {time:?}"))));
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
