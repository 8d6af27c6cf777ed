//! Consumers that bring messages into the log from elsewhere. They follow nothing here, and share the runtime's pausing,
//! parking and replaying.

use std::sync::Arc;
use std::time::Duration;

use annals_store::{Append, AppendError, Event, NewEvent, ReadError, Store, Timestamp};
use tokio::sync::watch;

use crate::consumer::{Order, Orders, Progress};
use crate::ledger::{Checkpoint, Ledger};
use crate::{
    Backoff, CONSUMER_PREFIX, Consumer, Consumers, Control, ControlError, Mark, Parked, Source, State,
};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };

/// Takes messages from another system.
pub trait Inflow: Send + 'static {
    /// Takes them until something fails, and returns why. It may be dropped at any point, and is then called again, so it
    /// lets go of a message only once that is stored or parked.
    fn flow(&mut self, desk: &mut Desk) -> impl Future<Output = String> + Send;

    /// Tries a parked message again. The inner error says why it is still of no use.
    fn retake(
        &mut self,
        parked: &Event,
    ) -> impl Future<Output = Result<Result<(), String>, AppendError>> + Send;
}

/// What an inflow has of the runtime.
pub struct Desk {
    store: Store,
    base: String,
    ledger: Ledger,
    publisher: watch::Sender<Progress>,
    failures: u32,
}

impl Consumers {
    /// Runs an inflow, or shows why there is none. Any consumer of that kind and name must have been stopped or halted.
    pub fn start_intake(
        &self,
        kind: &'static str,
        name: &str,
        run: u64,
        complete_as_of: Option<Timestamp>,
        inflow: Result<impl Inflow, String>,
    ) -> Result<Consumer, ReadError> {
        let (store, base) = (self.store.clone(), format!("{CONSUMER_PREFIX}{kind}-{name}-{run}"));
        let (consumer, publisher, orders) =
            Consumer::new(kind, name.to_owned(), &store, &Source::Log(Vec::new()), base.clone());
        let desk = Desk { ledger: consumer.ledger()?, store, base, publisher, failures: 0 };
        desk.publisher.send_replace(Progress { next: u64::MAX, complete_as_of, ..Progress::default() });
        desk.show(inflow.as_ref().err());
        self.insert(consumer.clone());
        self.runtime.spawn(desk.run(inflow, orders));
        Ok(consumer)
    }
}

impl Desk {
    /// Keeps a message that is of no use, with the reason.
    pub async fn park(&mut self, message: NewEvent<'_>, reason: &str) -> Result<(), AppendError> {
        let (stream, mut append) = (self.kept(), Append::new());
        let revision = self.store.stream_length(&stream).map_err(AppendError::NotStored)?;
        append.push(&stream, &message.unlisted())?;
        self.commit(
            append,
            self.ledger.waiting.start,
            None,
            &[Parked::at(revision, &stream, revision, reason)],
        )
        .await
    }

    /// Says that all is well, and if so, that the log has all that the other system had at that time.
    pub fn report(&mut self, complete_as_of: Option<Timestamp>) {
        self.failures = 0;
        self.publisher.send_modify(|progress| {
            (progress.error, progress.complete_as_of) = (None, complete_as_of.or(progress.complete_as_of));
        });
    }

    fn kept(&self) -> String {
        format!("{}-unread", self.base)
    }

    fn is_paused(&self) -> bool {
        self.ledger.is_paused().unwrap_or_default()
    }

    fn show(&self, fault: Option<&String>) {
        self.publisher.send_modify(|progress| {
            progress.state = match fault {
                Some(_) => State::Faulted,
                None if self.is_paused() => State::Paused,
                None => State::Running,
            };
            progress.error = fault.map(|fault| Arc::from(&**fault)).or(progress.error.take());
            progress.parked = self.ledger.waiting.end - self.ledger.waiting.start;
        });
    }

    async fn commit(
        &mut self,
        append: Append,
        unparked: u64,
        paused: Option<bool>,
        parks: &[Parked],
    ) -> Result<(), AppendError> {
        let checkpoint =
            Checkpoint { mark: Mark { next: 0, unparked }, paused: paused.unwrap_or(self.is_paused()) };
        self.ledger.commit(append, checkpoint, parks).await.map(|()| self.show(None))
    }

    async fn run(mut self, mut inflow: Result<impl Inflow, String>, mut orders: Orders) {
        loop {
            let flowing = inflow.as_mut().ok().filter(|_| !self.is_paused());
            let order = tokio::select! {
                order = orders.recv() => order,
                Some(()) = async { self.flow(flowing?).await; Some(()) } => continue,
            };
            let Some((Order::Control(control), reply)) = order else {
                return drop(order.map(|(_, reply)| reply.send(Ok(()))));
            };
            let outcome = self.obey(control, inflow.as_mut().ok()).await;
            self.show(inflow.as_ref().err());
            reply.send(outcome).ok();
        }
    }

    async fn flow(&mut self, inflow: &mut impl Inflow) {
        let error = inflow.flow(self).await;
        self.publisher.send_modify(|progress| progress.error = Some(error.into()));
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(BACKOFF.after(self.failures - 1)).await;
    }

    async fn obey(&mut self, control: Control, inflow: Option<&mut impl Inflow>) -> Result<(), ControlError> {
        // The flow may have been dropped with a commit on its way.
        self.store.submit(Append::new()).await?;
        self.ledger = Ledger::open(&self.store, &self.base)?;
        let waiting = self.ledger.waiting.clone();
        match (control, inflow) {
            (Control::Pause | Control::Resume, _) => {
                self.commit(Append::new(), waiting.start, Some(control == Control::Pause), &[]).await?;
            }
            (Control::Replay { .. }, Some(inflow)) => {
                for revision in waiting {
                    let number = self.ledger.read_parked(revision..revision + 1)?[0].number;
                    let refusal = match Source::Stream(self.kept()).fetch(&self.store, number, false)? {
                        Some(message) => inflow.retake(&message).await?.err(),
                        None => None,
                    };
                    let again = refusal.map(|reason| Parked::at(number, &self.kept(), number, &reason));
                    self.commit(Append::new(), revision + 1, None, again.as_slice()).await?;
                }
            }
            (Control::Replay { .. }, None) => {}
            (Control::Reset, _) => self.commit(Append::new(), waiting.end, None, &[]).await?,
        }
        Ok(())
    }
}
