//! Sends sagas' commands over a connection, as CloudEvents in binary mode.

use std::pin::pin;
use std::time::Duration;

use annals_store::{Timestamp, Uuid};
use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::Relay;
use crate::cloudevent::{Binding, CONTENT_TYPE, CloudEvent, JSON, Mode, uri_reference};
use crate::link::Link;
use crate::transport::{Answer, Outgoing, Unconfirmed};

/// How many commands are under way. Over HTTP each takes a connection.
const ROOM: usize = 512;
/// A quick receiver is best served by fewer at a time. A try that takes longer than this no longer counts among those.
const QUICK_WEBHOOK_ROOM: usize = 64;
const QUICK: Duration = Duration::from_millis(100);

/// A command for another system. It is the same on every try.
pub struct RemoteCommand {
    /// Also its idempotency key.
    pub id: Uuid,
    /// The saga's name.
    pub sender: String,
    /// Its type.
    pub name: String,
    /// What it is about.
    pub subject: String,
    /// JSON.
    pub data: Bytes,
    /// When it was decided on.
    pub time: Timestamp,
    /// The business transaction that it is part of.
    pub correlation: Option<String>,
    /// The event that led to it.
    pub causation: Option<Uuid>,
    /// Where its outcome is to go.
    pub reply_to: Option<String>,
}

/// One saga's use of one connection.
pub struct Courier {
    link: Link,
    room: Semaphore,
    quick_room: Semaphore,
}

/// The right to make one try.
pub struct Turn<'a> {
    link: &'a Link,
    _place: SemaphorePermit<'a>,
    quick_place: SemaphorePermit<'a>,
}

impl Relay {
    /// It connects when it is first used. The error says why nothing can be sent over that connection.
    pub fn courier(&self, connection: &str) -> Result<Courier, String> {
        let (link, binding) = self.link(connection)?;
        let quick_room = Semaphore::new(if binding == Binding::Http { QUICK_WEBHOOK_ROOM } else { ROOM });
        Ok(Courier { link, room: Semaphore::new(ROOM), quick_room })
    }

    /// The same error, with nothing made.
    pub fn check_connection(&self, connection: &str) -> Result<(), String> {
        self.link(connection).map(drop)
    }
}

impl Courier {
    /// Waits until there is room.
    pub async fn turn(&self) -> Turn<'_> {
        let open = "it is never closed";
        Turn {
            link: &self.link,
            _place: self.room.acquire().await.expect(open),
            quick_place: self.quick_room.acquire().await.expect(open),
        }
    }
}

impl Turn<'_> {
    /// Waits `patience` for the answer.
    pub async fn send(self, command: &RemoteCommand, patience: Duration) -> Result<Answer, Unconfirmed> {
        let mut message = CloudEvent { data: command.data.clone(), has_json: true, ..CloudEvent::default() };
        for (name, value) in [
            ("specversion", Some("1.0".to_owned())),
            ("id", Some(command.id.to_string())),
            ("source", Some(uri_reference(&format!("/annals/{}", command.sender)))),
            ("type", Some(command.name.clone())),
            ("subject", Some(command.subject.clone())),
            ("time", Some(command.time.to_string())),
            (CONTENT_TYPE, Some(JSON.to_owned())),
            ("correlationid", command.correlation.clone()),
            ("causationid", command.causation.map(|id| id.to_string())),
            ("replyto", command.reply_to.clone()),
        ] {
            value.into_iter().for_each(|value| message.set(name, value));
        }
        message.check().map_err(|cause| Unconfirmed::Lasting(format!("it cannot be a message: {cause}")))?;
        let outgoing = Outgoing {
            message: &message,
            mode: Mode::Binary,
            stream: &command.subject,
            key: command.id,
            run: 0,
        };
        let mut exchange = pin!(self.link.exchange(outgoing, Some(patience)));
        if let Ok(answer) = tokio::time::timeout(QUICK, &mut exchange).await {
            return answer;
        }
        drop(self.quick_place);
        exchange.await
    }
}
