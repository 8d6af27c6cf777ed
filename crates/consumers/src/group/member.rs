//! A group as its consumers use it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use annals_store::{Event, ReadError, Store, Uuid};
use tokio::sync::Notify;

use super::driver::Shared;
use super::seats::MemberId;
use super::{Definition, GroupError, GroupInfo, Settings, Ticket};
use crate::Consumer;

/// No consumer has more unanswered events than this, whatever it asks for.
const LARGEST_ROOM: usize = 10_000;

/// Consumers that share out the events of one stream, or of the log. Clones share it.
#[derive(Clone)]
pub struct Group {
    pub(super) definition: Arc<Definition>,
    pub(super) consumer: Consumer,
    pub(super) shared: Arc<Shared>,
    pub(super) store: Store,
}

/// A consumer that asks to join a group.
#[derive(Clone, Debug, Default)]
pub struct Joining {
    /// How many unanswered events it may have.
    pub room: usize,
    /// What it calls its connection.
    pub name: String,
    /// Its login.
    pub user: String,
    /// Its address.
    pub from: String,
}

/// One delivery of an event. It is answered by the event's id, which for a resolved link is the link's.
#[derive(Clone, Debug)]
pub struct Message {
    /// The event.
    pub event: Event,
    /// How often it has been delivered before, since the group last started.
    pub retries: u32,
    /// What a [`Remote`](super::Remote) reports on it with.
    pub ticket: Ticket,
}

/// A consumer's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict<'a> {
    /// It is handled, or is to be skipped.
    Done,
    /// Deliver it again, or park it with this reason if its retries are used up.
    Retry(&'a str),
    /// Park it with this reason.
    Park(&'a str),
}

/// One consumer's place in a group. When it is dropped, what it has not answered goes to the others.
pub struct Member {
    group: Group,
    id: MemberId,
    bell: Arc<Notify>,
}

impl Group {
    /// What it has in common with consumers of other kinds. Its name there is `STREAM::GROUP`.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// How it delivers.
    pub fn settings(&self) -> &Settings {
        &self.definition.settings
    }

    /// How it stands now.
    pub fn info(&self) -> Result<GroupInfo, ReadError> {
        let Definition { stream, group, settings, .. } = Definition::clone(&self.definition);
        let source = self.definition.source();
        let end = source.end(&self.store)?;
        let before = |next: u64| next.checked_sub(1).filter(|last| *last >= source.first());
        Ok(GroupInfo {
            stream,
            group,
            settings,
            status: self.consumer.status()?,
            checkpoint: self
                .consumer
                .ledger()?
                .checkpoint
                .and_then(|checkpoint| before(checkpoint.mark.next)),
            last: before(end),
            counts: self.shared.update(|window, _| window.counts(end)),
        })
    }

    /// Adds a consumer.
    pub fn join(&self, joining: Joining) -> Result<Member, GroupError> {
        static JOINED: AtomicU64 = AtomicU64::new(0);

        let (id, bell) = (MemberId(JOINED.fetch_add(1, Ordering::Relaxed)), Arc::<Notify>::default());
        let joining = Joining { room: joining.room.clamp(1, LARGEST_ROOM), ..joining };
        self.shared.update(|window, _| match !window.closed && window.join(id, joining, bell.clone()) {
            true => Ok(()),
            false if window.closed => Err(self.dropped()),
            false => {
                Err(GroupError::Full { id: self.definition.key(), limit: self.settings().max_consumers })
            }
        })?;
        Ok(Member { group: self.clone(), id, bell })
    }

    /// Answers for a consumer that has [`left`](Member::leave_with_events).
    pub fn answer(&self, ids: &[Uuid], verdict: Verdict<'_>) {
        self.answer_by(None, ids, verdict);
    }

    fn answer_by(&self, by: Option<MemberId>, ids: &[Uuid], verdict: Verdict<'_>) {
        self.shared.update(|window, now| ids.iter().for_each(|id| window.answer(by, *id, verdict, now)));
    }

    fn dropped(&self) -> GroupError {
        GroupError::Dropped(self.definition.key())
    }
}

impl Member {
    /// Its group.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// Waits for at least one event. Dropping the future loses nothing.
    pub async fn next(&self) -> Result<Vec<Message>, GroupError> {
        self.group.shared.fetch(self.id, &self.bell).await.ok_or_else(|| self.group.dropped())
    }

    /// Answers events by their ids. Unknown ids are ignored.
    pub fn answer(&self, ids: &[Uuid], verdict: Verdict<'_>) {
        self.group.answer_by(Some(self.id), ids, verdict);
    }

    /// Leaves, for a consumer with no lasting connection. Its events stay out until they are answered or time out.
    pub fn leave_with_events(&self) {
        self.group.shared.update(|window, _| window.leave(self.id, true));
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.group.shared.update(|window, _| window.leave(self.id, false));
    }
}
