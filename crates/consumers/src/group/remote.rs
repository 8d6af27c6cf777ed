//! Consumers whose effect is in another system: an ordered group whose one member is this server, with a record of deliveries.

use std::sync::Arc;

use annals_store::{Event, ReadError, Store};
use tokio::sync::Notify;

use super::driver::{Driver, Setup, Shared};
use super::items::Key;
use super::seats::MemberId;
use super::window::Tracking;
use super::{Joining, Message, Settings};
use crate::deliveries::{Delivery, History, Outcome, Tallies};
use crate::{CONSUMER_PREFIX, Consumer, Consumers, Source, State};

const MEMBER: MemberId = MemberId(u64::MAX);

/// What a remote consumer is given.
pub struct RemotePlan {
    /// Each run has its own checkpoint, parked events and deliveries.
    pub run: u64,
    /// What it follows, which is in the log.
    pub source: Source,
    /// Which of those events it takes. A replay does not ask.
    pub is_due: Arc<dyn Fn(&Event) -> bool + Send + Sync>,
    /// The position to start at, when there is no checkpoint.
    pub first: u64,
    /// How many events may be on their first try, each of another stream. Up to 1,000 more may be waiting for a later one.
    pub room: usize,
    /// Why it cannot run. It is then shown as faulted, and given nothing.
    pub fault: Option<String>,
}

/// A consumer that delivers elsewhere, at least once and in order within each stream. Clones share it.
#[derive(Clone)]
pub struct Remote {
    consumer: Consumer,
    shared: Arc<Shared>,
    store: Store,
    bell: Arc<Notify>,
}

/// What an event is reported on with.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(pub(super) Key);

impl Consumers {
    /// Runs one from its checkpoint. Any consumer of that kind and name must have been stopped or halted.
    pub fn start_remote(
        &self,
        kind: &'static str,
        name: &str,
        plan: RemotePlan,
    ) -> Result<Remote, ReadError> {
        let (store, base) = (self.store.clone(), format!("{CONSUMER_PREFIX}{kind}-{name}-{}", plan.run));
        let (consumer, publisher, orders) =
            Consumer::new(kind, name.to_owned(), &store, &plan.source, base.clone());
        let ledger = consumer.ledger()?;
        let tallies = Tallies::open(
            &store,
            &base,
            ledger.checkpoint.map_or(plan.first, |checkpoint| checkpoint.mark.next),
        )?;
        let done = History::of(&store, &tallies, Vec::new()).ahead(|outcome| outcome != Outcome::Parked)?;
        let fault = plan.fault.as_deref().map(Arc::from);
        let tracking = Tracking { tallies, done, is_due: plan.is_due, failing: Default::default(), fault };

        let settings =
            Settings { ordered: true, resolve_links: false, checkpoint_max: 20_000, ..Settings::default() };
        let setup =
            Setup { label: format!("{kind} {name}"), source: plan.source, first: plan.first, settings };
        let driver = Driver::new(setup, store.clone(), ledger, publisher, Some(tracking))?;
        let remote =
            Remote { consumer: consumer.clone(), shared: driver.shared.clone(), store, bell: Arc::default() };
        let joining = Joining { room: plan.room, ..Joining::default() };
        remote
            .shared
            .update(|window, _| plan.fault.is_none() && window.join(MEMBER, joining, remote.bell.clone()));
        self.insert(consumer);
        self.runtime.spawn(driver.run(orders));
        Ok(remote)
    }
}

impl Remote {
    /// Its progress and its controls.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// Waits for at least one event, or returns none once it has stopped. Dropping the future loses nothing.
    pub async fn next(&self) -> Option<Vec<Message>> {
        self.shared.fetch(MEMBER, &self.bell).await
    }

    /// Says how events have fared. Each is reported as settled once, and may be reported as pending before that.
    pub fn report(&self, deliveries: impl IntoIterator<Item = (Ticket, Delivery)>) {
        self.shared.update(|window, _| {
            deliveries.into_iter().for_each(|(ticket, delivery)| window.report(ticket.0, delivery))
        });
    }

    /// Whether it is to send nothing now.
    pub fn is_paused(&self) -> bool {
        self.consumer.state() == State::Paused
    }

    /// Waits until it is not paused.
    pub async fn unpaused(&self) {
        self.consumer.until(|state| state != State::Paused).await;
    }

    /// Its deliveries so far.
    pub fn history(&self) -> History {
        self.shared.update(|window, _| window.history(&self.store))
    }
}
