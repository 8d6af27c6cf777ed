//! A remote consumer's place in a group.

use std::sync::Arc;
use std::time::Duration;

use annals_consumers::{Member, Message, Settings, Verdict};
use annals_store::{Right, Uuid};
use tokio::sync::watch;

use crate::lease::Lease;
use crate::session::{ALL, Reach};
use crate::{Error, Session};

/// Once deliveries have ended, answers that are on their way get this long to arrive.
const LAST_ANSWERS: Duration = Duration::from_millis(100);

/// A consumer's deliveries. It leaves its group when this and its [`Answers`] are dropped.
pub struct Membership {
    seat: Arc<Seat>,
    lease: Lease,
    present: watch::Sender<()>,
}

/// A consumer's answers, which can be given while it waits for deliveries.
pub struct Answers {
    seat: Arc<Seat>,
    present: watch::Receiver<()>,
}

struct Seat {
    session: Session,
    member: Member,
}

impl Membership {
    pub(crate) fn new(session: &Session, member: Member) -> Self {
        let lease = Lease::new(session, Reach::Stream(member.group().consumer().stream().to_owned()));
        Self {
            seat: Arc::new(Seat { session: session.clone(), member }),
            lease,
            present: watch::Sender::new(()),
        }
    }

    /// Its group's settings.
    pub fn settings(&self) -> &Settings {
        self.seat.member.group().settings()
    }

    /// The other half.
    pub fn answers(&self) -> Answers {
        Answers { seat: self.seat.clone(), present: self.present.subscribe() }
    }

    /// Waits for at least one event. Dropping the future loses nothing. It must not be called after an error.
    pub async fn next(&mut self) -> Result<Vec<Message>, Error> {
        let messages = tokio::select! {
            biased;
            error = self.lease.ended() => return Err(error),
            messages = self.seat.member.next() => messages?,
        };
        self.permitted(messages)
    }

    /// Gives back the links whose targets the consumer may not read, for another consumer or in the end to be
    /// parked. If that leaves nothing, the consumer is told why.
    fn permitted(&self, mut messages: Vec<Message>) -> Result<Vec<Message>, Error> {
        let Seat { session, member } = &*self.seat;
        let rights = session.rights()?;
        rights.check(Right::Read, member.group().consumer().stream())?;
        if rights.may_read(ALL)? {
            return Ok(messages);
        }
        let mut refusal = None;
        for message in std::mem::take(&mut messages) {
            match message.event.target().map_or(Ok(()), |target| rights.check(Right::Read, target.stream())) {
                Ok(()) => messages.push(message),
                Err(denied) => {
                    member.answer(&[message.event.id()], Verdict::Retry(&refusal.insert(denied).to_string()))
                }
            }
        }
        refusal.filter(|_| messages.is_empty()).map_or(Ok(messages), |denied| Err(denied.into()))
    }

    /// Leaves, for a consumer with no lasting connection. Its events stay out until they are answered or time out.
    pub fn leave_with_events(self) {
        self.seat.member.leave_with_events();
    }
}

impl Drop for Seat {
    /// A server that stops is no fault of the events, and must not use up their retries.
    fn drop(&mut self) {
        if self.session.node().is_stopping() {
            self.member.leave_with_events();
        }
    }
}

impl Answers {
    /// Answers events by their ids.
    pub fn answer(&self, ids: &[Uuid], verdict: Verdict<'_>) -> Result<(), Error> {
        let Seat { session, member } = &*self.seat;
        session.check_reads(member.group().consumer().stream())?;
        member.answer(ids, verdict);
        Ok(())
    }

    /// Waits for `next`, but not for long once the [`Membership`] is dropped.
    pub async fn unless_left<T>(&self, next: impl Future<Output = T>) -> Option<T> {
        let left = async {
            self.present.clone().changed().await.ok();
            tokio::time::sleep(LAST_ANSWERS).await;
        };
        tokio::select! {
            biased;
            next = next => Some(next),
            () = left => None,
        }
    }
}
