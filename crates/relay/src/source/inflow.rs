//! A source's loop: take what is there, store or park each, and only then confirm.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use annals_connections::{Broker, Connection};
use annals_consumers::{Desk, Inflow};
use annals_store::{AppendError, Event, NewEvent, Store, limits};

use super::category;
use super::completeness::Completeness;
use crate::cloudevent::{Binding, Wire};
use crate::incoming::{Incoming, Taken, take_all};
use crate::template::Template;
use crate::transport::{self, Inbox};
use crate::{PANICKED, outbox, unless_panicking};

/// For one exchange with the other system, which a quiet inbox also has several times a second.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) enum Origin {
    Table(Connection, String),
    Broker(Arc<Broker>, Binding),
}

pub(super) struct Taking {
    pub name: String,
    pub store: Store,
    pub origin: Origin,
    pub stream: Template,
    pub categories: Option<Vec<String>>,
    pub completeness: Arc<Completeness>,
}

async fn in_time<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    tokio::time::timeout(PATIENCE, work)
        .await
        .unwrap_or_else(|_| Err(format!("there was no answer within {} s", PATIENCE.as_secs())))
}

impl Taking {
    async fn open(&self) -> Result<Box<dyn Inbox>, String> {
        match &self.origin {
            Origin::Table(connection, table) => outbox::open(connection, table).await,
            Origin::Broker(broker, _) => {
                // Two servers on one subject or topic must each get every message.
                let name: String = self
                    .name
                    .chars()
                    .map(|c| {
                        if c.is_ascii_alphanumeric() {
                            c.to_string()
                        } else {
                            format!("_{:x}_", u32::from(c))
                        }
                    })
                    .collect();
                transport::open_inbox(
                    broker,
                    &format!("annals-{}-{name}", &self.store.id().simple().to_string()[..8]),
                )
                .await
            }
        }
    }

    fn read(&self, wire: &Wire) -> Result<Vec<Incoming>, String> {
        let read = match &self.origin {
            Origin::Table(..) => vec![outbox::read(wire, &self.stream, &self.name)?],
            Origin::Broker(_, binding) => binding
                .read(wire)?
                .iter()
                .map(|message| Incoming::new(message, &self.stream, ""))
                .collect::<Result<_, _>>()?,
        };
        let is_listed = |stream: &&str| {
            self.categories
                .as_ref()
                .is_none_or(|listed| listed.iter().any(|listed| listed == category(stream)))
        };
        match read.iter().map(Incoming::stream).find(|stream| !is_listed(stream)) {
            Some(stream) => Err(format!("its stream {stream} is in none of the source's categories")),
            None => Ok(read),
        }
    }

    /// For each message, why it is of no use, if it is not stored.
    async fn store(&self, messages: &[Wire]) -> Result<Vec<Option<String>>, AppendError> {
        let (mut refusals, mut incoming, mut places) = (vec![None; messages.len()], Vec::new(), Vec::new());
        for (place, message) in messages.iter().enumerate() {
            match self.read(message) {
                Ok(read) => incoming.extend(read),
                Err(cause) => refusals[place] = Some(cause),
            }
            places.resize(incoming.len(), place);
        }
        let taken = take_all(&self.store, incoming).await;
        self.completeness.count_stored();
        for (place, taken) in places.into_iter().zip(taken?) {
            if let Taken::Refused(cause) = taken {
                refusals[place] = Some(cause);
            }
        }
        Ok(refusals)
    }

    async fn take(&self, desk: &mut Desk) -> Result<Infallible, String> {
        let (mut inbox, unstored) = (in_time(self.open()).await?, |error: AppendError| error.to_string());
        loop {
            let arrivals = in_time(inbox.next()).await?;
            if !arrivals.messages.is_empty() {
                let refusals = self.store(&arrivals.messages).await.map_err(unstored)?;
                for (message, cause) in arrivals.messages.iter().zip(refusals) {
                    let Some(cause) = cause else { continue };
                    let headers = serde_json::to_vec(message).expect("it is plain data");
                    if headers.len() + message.body.len() > limits::EVENT_BYTES - 1024 {
                        let id = ["id", "ce-id", "ce_id"].iter().find_map(|name| message.header(name));
                        return Err(format!(
                            "a message of {} bytes{} is too large even to be parked; remove it at its sender",
                            message.body.len(),
                            id.map(|id| format!(", with the id {id},")).unwrap_or_default()
                        ));
                    }
                    tracing::warn!(source = self.name, cause, "a message is parked");
                    let kept = NewEvent::new("$Unread").bytes(&message.body[..]).metadata(headers);
                    desk.park(kept, &cause).await.map_err(unstored)?;
                }
                in_time(inbox.confirm()).await?;
            }
            if let Some(time) = arrivals.complete_as_of {
                self.completeness.note(time).await.map_err(unstored)?;
            }
            desk.report(arrivals.complete_as_of);
        }
    }
}

impl Inflow for Taking {
    async fn flow(&mut self, desk: &mut Desk) -> String {
        unless_panicking(self.take(desk)).await.map_or(PANICKED.to_owned(), |Err(error)| error)
    }

    async fn retake(&mut self, parked: &Event) -> Result<Result<(), String>, AppendError> {
        let wire = Wire {
            body: parked.data().to_vec().into(),
            ..serde_json::from_slice(parked.metadata()).unwrap_or_default()
        };
        Ok(self.store(&[wire]).await?.remove(0).map_or(Ok(()), Err))
    }
}
