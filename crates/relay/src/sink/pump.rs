//! A sink's task: it takes events from the runtime, has them shaped, and sends each until it is confirmed or parked.

use std::hash::Hasher;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use annals_consumers::{Backoff, Delivery, Message, Outcome, Remote, Ticket};
use annals_store::{Event, Timestamp, Uuid};
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use siphasher::sip128::{Hasher128, SipHasher13};
use tokio::sync::Semaphore;
use tokio::task::coop::unconstrained;

use super::outgoing::Shaped;
use super::script::{Shaping, SinkOutline};
use crate::cloudevent::Mode;
use crate::link::Link;
use crate::transport::{Outgoing, Unconfirmed};

const FIRST_WAIT: Duration = Duration::from_millis(100);
/// A receiver that answers is spared more than one that is not there.
const REFUSED: Backoff = Backoff { first: FIRST_WAIT, longest: Duration::from_secs(60) };
const UNREACHED: Backoff = Backoff { first: FIRST_WAIT, longest: Duration::from_secs(5) };
const ERROR_CHARS: usize = 500;

pub(super) struct Pump {
    pub remote: Remote,
    pub outline: SinkOutline,
    pub link: Link,
    pub mode: Mode,
    pub run: u64,
    /// An event that waits for its next try makes room for another, so tries need a limit of their own.
    pub turns: Semaphore,
}

impl Pump {
    /// Ends when the consumer stops.
    pub async fn run(self) {
        let pump = &self;
        let mut batches = pin!(stream::unfold(None, |mut shaping| async move {
            let taken = pump.remote.next().await?;
            Some((pump.shape(&mut shaping, taken).await, shaping))
        }));
        let (mut sending, mut warned) = (FuturesUnordered::new(), None);
        loop {
            tokio::select! {
                batch = batches.next() => {
                    let Some(batch) = batch else { return };
                    let warning = batch.iter().find_map(|(_, shaped)| shaped.as_ref().ok()?.warning.as_ref());
                    if let Some(warning) = warning.filter(|_| warned.is_none()) {
                        tracing::warn!(sink = pump.outline.name, warning, "an event was not sent as it is");
                        warned = Some(());
                    }
                    // They would share one task's budget, and once that was spent, each would be polled again and again for nothing.
                    sending.extend(batch.into_iter().map(|(taken, shaped)| unconstrained(pump.deliver(taken, shaped))));
                }
                Some(first) = sending.next() => {
                    let settled: Vec<_> = [first].into_iter().chain(std::iter::from_fn(|| sending.next().now_or_never()?)).collect();
                    pump.remote.report(settled);
                }
            }
        }
    }

    async fn shape(
        &self,
        shaping: &mut Option<Shaping>,
        taken: Vec<Message>,
    ) -> Vec<(Message, Result<Shaped, String>)> {
        let (mut shaped, mut scripted) = (Vec::with_capacity(taken.len()), Vec::new());
        for message in taken {
            match self.outline.shape_plainly(&message.event) {
                Some(plain) => shaped.push((message, plain)),
                None => scripted.push(message),
            }
        }
        while !scripted.is_empty() {
            let events: Arc<[Event]> = scripted.iter().map(|message| message.event.clone()).collect();
            let (index, error) = match shaping.take().map_or_else(|| self.outline.start(), Ok) {
                Ok(mut worker) => match worker.ask_async(events.clone()).await {
                    Ok(answers) => {
                        *shaping = Some(worker);
                        shaped.extend(scripted.into_iter().zip(answers));
                        break;
                    }
                    Err(lost) => lost.among(&events),
                },
                Err(error) => (None, error),
            };
            shaped.push((scripted.remove(index.unwrap_or_default()), Err(error.to_string())));
        }
        shaped
    }

    fn key(&self, event: &Event, place: usize) -> Uuid {
        let mut hasher = SipHasher13::new_with_key(event.id().as_bytes());
        [self.outline.name.as_bytes(), &event.position().0.to_le_bytes(), &(place as u64).to_le_bytes()]
            .into_iter()
            .for_each(|part| hasher.write(part));
        uuid::Builder::from_custom_bytes(hasher.finish128().as_bytes()).into_uuid()
    }

    async fn deliver(
        &self,
        Message { event, ticket, .. }: Message,
        shaped: Result<Shaped, String>,
    ) -> (Ticket, Delivery) {
        let short = |text: String| Some(Arc::from(text.chars().take(ERROR_CHARS).collect::<String>()));
        let settled =
            |outcome, delivery| (ticket, Delivery { outcome, time: Some(Timestamp::now()), ..delivery });
        let Shaped { messages, warning } = match shaped {
            Ok(Shaped { messages, warning }) if messages.is_empty() => {
                return settled(
                    Outcome::Skipped,
                    Delivery { warning: warning.and_then(short), ..Delivery::default() },
                );
            }
            Ok(shaped) => shaped,
            Err(cause) => {
                return settled(Outcome::Parked, Delivery { error: short(cause), ..Delivery::default() });
            }
        };
        let (mut delivery, mut place) =
            (Delivery { warning: warning.and_then(short), ..Delivery::default() }, 0);
        loop {
            let turn = self.turns.acquire().await;
            self.link.rested().await;
            if self.remote.is_paused() {
                drop(turn);
                Box::pin(self.remote.unpaused()).await;
                continue;
            }
            delivery.attempts = delivery.attempts.saturating_add(1);
            let unconfirmed = loop {
                let Some(message) = messages.get(place) else { return settled(Outcome::Delivered, delivery) };
                let (stream, key) = (event.stream(), self.key(&event, place));
                match self.link.send(Outgoing { message, mode: self.mode, stream, key, run: self.run }).await
                {
                    Ok(()) => place += 1,
                    Err(unconfirmed) => break unconfirmed,
                }
            };
            drop(turn);
            let (cause, backoff) = match unconfirmed {
                Unconfirmed::Broken(cause) => (cause, Some(UNREACHED)),
                Unconfirmed::Passing(cause, rest) => {
                    (cause, Some(if rest.is_some() { UNREACHED } else { REFUSED }))
                }
                Unconfirmed::Lasting(cause) => (cause, None),
            };
            let now = Some(Timestamp::now());
            delivery = Delivery {
                first_failure: delivery.first_failure.or(now),
                time: now,
                error: short(cause),
                ..delivery
            };
            let Some(backoff) =
                backoff.filter(|_| self.outline.retries.is_none_or(|retries| delivery.attempts <= retries))
            else {
                return settled(Outcome::Parked, delivery);
            };
            self.remote.report([(ticket, delivery.clone())]);
            Box::pin(tokio::time::sleep(backoff.after(delivery.attempts - 1))).await;
        }
    }
}
