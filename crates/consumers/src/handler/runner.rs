//! The task that feeds a [`Handler`].
//!
//! After any failure it goes back to the checkpoint and reads again, so no path has to undo anything. A batch
//! that fails is read again in smaller ones, which finds the event at fault and commits those before it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use annals_store::{Append, AppendError, Event, Position, ReadError, Store, Timestamp};
use futures_util::FutureExt;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until};

use super::{Batch, Checkpointing, Failure, Handler, Plan, WhenExhausted, blocking};
use crate::consumer::{Order, Orders, Progress, publish};
use crate::ledger::{CONSUMER_PREFIX, Checkpoint, Ledger};
use crate::source::{Feed, FeedError, Page};
use crate::{Consumer, Consumers, Control, ControlError, Mark, Parked, Source, State};

/// Keeps a plan with no backoff from spinning on a target that is down.
const SHORTEST_OUTAGE_WAIT: Duration = Duration::from_millis(100);
/// A handler that is behind gets up to this much at once, so that one commit covers many events.
const BATCH_PAGES: usize = 64;
const BATCH_BYTES: usize = 16 << 20;
/// A source with no index is read again from the checkpoint at each start, so that moves on even with no event to handle.
const SIFTED_POSITIONS: u64 = 100_000;

struct Runner<H> {
    name: String,
    store: Store,
    plan: Plan,
    handler: Arc<Mutex<H>>,
    ledger: Ledger,
    publisher: watch::Sender<Progress>,
    /// None when the next step is to go back to the checkpoint.
    feed: Option<Feed>,
    is_starting: bool,
    in_log: bool,
    mark: Mark,
    /// Read and not handled, and how far that reading went.
    unhandled: VecDeque<(u64, Event)>,
    read: (u64, Position),
    /// When that reading reached the head, if it did.
    read_as_of: Option<Timestamp>,
    /// A batch that starts below this number has at most this many events.
    narrowed: (u64, usize),
    handled: u64,
    stopped_at: Option<u64>,
    replay_until: u64,
    retries: u32,
    outages: u32,
    rest_until: Option<Instant>,
    state: State,
    error: Option<Arc<str>>,
}

/// Why a step did not finish.
enum Setback {
    Outage(String),
    Fault(String),
}

pub(crate) fn start(
    consumers: &Consumers,
    kind: &'static str,
    name: &str,
    plan: Plan,
    handler: impl Handler,
) -> Result<Consumer, ReadError> {
    let (store, ledger_name) =
        (consumers.store.clone(), format!("{CONSUMER_PREFIX}{kind}-{name}-{}", plan.run));
    let (consumer, publisher, orders) =
        Consumer::new(kind, format!("{name}{}", plan.suffix), &store, &plan.source, ledger_name);
    let ledger = consumer.ledger()?;
    let paused = ledger.is_paused().unwrap_or(plan.paused);
    let runner = Runner {
        name: format!("{kind} {name}"),
        store,
        plan,
        handler: Arc::new(Mutex::new(handler)),
        ledger,
        publisher,
        feed: None,
        is_starting: true,
        in_log: true,
        mark: Mark::default(),
        unhandled: VecDeque::new(),
        read: Default::default(),
        read_as_of: None,
        narrowed: (0, 0),
        handled: 0,
        stopped_at: None,
        replay_until: 0,
        retries: 0,
        outages: 0,
        rest_until: None,
        state: if paused { State::Paused } else { State::Running },
        error: None,
    };
    runner.publish();
    consumers.runtime.spawn(runner.run(orders));
    Ok(consumer)
}

impl<H: Handler> Runner<H> {
    async fn run(mut self, mut orders: Orders) {
        // Even when paused, to learn where it stands.
        let begun = self.begin().await;
        self.settle(begun);
        self.is_starting = false;
        loop {
            let is_through = self.plan.last.is_some_and(|last| self.read.0 > last) && !self.has_work();
            if self.state == State::Running && is_through {
                self.state = State::Completed;
                let released = self.begin_handler().await;
                self.settle(released.map(drop).map_err(Setback::from));
            }
            self.publish();
            let is_running = self.state == State::Running;
            let has_work = self.has_work();
            let (rest_until, feed) = (self.rest_until, self.feed.as_mut());
            let step = tokio::select! {
                biased;
                order = orders.recv() => match order {
                    Some((Order::Control(control), reply)) => {
                        let outcome = self.obey(control).await;
                        self.publish();
                        reply.send(outcome).ok();
                        continue;
                    }
                    Some((Order::Stop { .. }, reply)) => return drop(reply.send(Ok(()))),
                    None => return,
                },
                () = async { if let Some(until) = rest_until { sleep_until(until).await } }, if is_running && has_work => {
                    self.rest_until = None;
                    self.work().await
                }
                Some(page) = async { Some(feed?.next().await) }, if is_running && !has_work => {
                    self.gather_and_work(page).await
                }
                () = async { self.handler.lock().await.wants_a_turn().await }, if is_running && !has_work => self.give_a_turn().await,
            };
            self.settle(step);
        }
    }

    /// Takes `page`, and those after it that need no waiting.
    async fn gather(&mut self, page: Result<Page, FeedError>) -> Result<(), Setback> {
        let (mut page, mut bytes) = (page?, 0);
        let end = self.plan.last.map_or(u64::MAX, |last| last + 1);
        for pages in 1.. {
            self.read = (page.next.min(end), page.position);
            bytes += page.events.iter().map(|(_, event)| event.size()).sum::<usize>();
            self.unhandled.extend(page.events.into_iter().take_while(|(number, _)| *number < end));
            let has_room = pages < BATCH_PAGES && bytes < BATCH_BYTES && page.next < end;
            let Some(feed) = self.feed.as_mut().filter(|feed| has_room && !feed.is_live()) else { break };
            page = feed.next().await?;
        }
        self.read_as_of = self.feed.as_ref().is_some_and(Feed::is_live).then(|| self.store.now());
        if self.unhandled.is_empty() && self.retries == 0 {
            (self.outages, self.error) = (0, None);
        }
        Ok(())
    }

    /// A feed that always has a page must not keep a handler from its turn.
    async fn gather_and_work(&mut self, page: Result<Page, FeedError>) -> Result<(), Setback> {
        self.gather(page).await?;
        let wants_a_turn =
            self.unhandled.is_empty() && self.handler.lock().await.wants_a_turn().now_or_never().is_some();
        if wants_a_turn { self.work().await } else { Ok(()) }
    }

    /// The feed goes first and has nothing now, unless it has only given way between pages.
    async fn give_a_turn(&mut self) -> Result<(), Setback> {
        match self.feed.as_mut().filter(|feed| !feed.is_live()) {
            Some(feed) => {
                let page = feed.next().await;
                self.gather(page).await?;
            }
            None => self.read_as_of = Some(self.store.now()),
        }
        self.work().await
    }

    fn has_work(&self) -> bool {
        let is_far_ahead =
            matches!(self.plan.source, Source::Sifted(..)) && self.read.0 > self.mark.next + SIFTED_POSITIONS;
        self.feed.is_none() || !self.unhandled.is_empty() || self.is_replaying() || is_far_ahead
    }

    fn is_replaying(&self) -> bool {
        self.mark.unparked < self.replay_until
    }

    fn settle(&mut self, step: Result<(), Setback>) {
        let Err(setback) = step else { return };
        self.feed = None;
        self.error = Some(match setback {
            Setback::Outage(error) => {
                let wait = self.plan.backoff.after(self.outages).max(SHORTEST_OUTAGE_WAIT);
                (self.rest_until, self.outages) =
                    (Some(Instant::now() + wait), self.outages.saturating_add(1));
                error.into()
            }
            Setback::Fault(error) => {
                tracing::error!(consumer = self.name, error, "a consumer has stopped");
                self.state = if self.state == State::Paused { State::Paused } else { State::Faulted };
                error.into()
            }
        });
    }

    async fn work(&mut self) -> Result<(), Setback> {
        if self.feed.is_none() {
            return self.begin().await;
        }
        if self.is_replaying() {
            let revision = self.mark.unparked;
            let mark = Mark { unparked: revision + 1, ..self.mark };
            let number = self.ledger.read_parked(revision..revision + 1)?[0].number;
            let event = self.plan.source.fetch(&self.store, number, self.plan.resolve_links)?;
            return self.attempt(Batch::new(event.map(|event| (number, event)).iter(), mark)).await;
        }
        let (below, most) = self.narrowed;
        let count = if self.unhandled.front().is_some_and(|(number, _)| *number < below) {
            most
        } else {
            self.unhandled.len()
        };
        let next = self.unhandled.get(count).map_or(self.read.0, |(number, _)| *number);
        let as_of = self.read_as_of.filter(|_| count >= self.unhandled.len());
        self.attempt(Batch {
            as_of,
            ..Batch::new(self.unhandled.iter().take(count), Mark { next, ..self.mark })
        })
        .await?;
        while self.unhandled.pop_front_if(|(number, _)| *number < self.mark.next).is_some() {}
        Ok(())
    }

    /// Goes back to the checkpoint.
    async fn begin(&mut self) -> Result<(), Setback> {
        let checkpointing = self.begin_handler().await?;
        self.in_log = checkpointing == Checkpointing::InLog;
        let stored = match checkpointing {
            Checkpointing::InLog => self.ledger.checkpoint.map(|checkpoint| checkpoint.mark),
            Checkpointing::InTarget(mark) => mark,
        };
        let waiting = self.ledger.waiting.clone();
        self.mark = stored.unwrap_or(Mark { next: self.plan.first, unparked: waiting.end });
        self.mark.unparked = self.mark.unparked.clamp(waiting.start, waiting.end);
        if self.mark.unparked > waiting.start {
            self.record(Append::new(), self.mark, &[]).await?;
        }
        let last =
            self.ledger.read_parked(self.mark.unparked.max(waiting.end.saturating_sub(1))..waiting.end)?;
        if !self.in_log && last.first().is_some_and(|parked| parked.number == self.mark.next) {
            self.move_to(Mark { next: self.mark.next + 1, ..self.mark }).await?;
        }

        self.unhandled.clear();
        self.read_as_of = None;
        self.read = (self.mark.next, self.plan.source.position_before(self.mark.next));
        self.feed = Some(self.plan.source.open(&self.store, self.mark.next, self.plan.resolve_links)?);
        Ok(())
    }

    async fn attempt(&mut self, batch: Batch) -> Result<(), Setback> {
        let (index, reason) = match self.commit(batch.clone()).await {
            Ok(()) => {
                (self.retries, self.outages, self.error) = (0, 0, None);
                return Ok(());
            }
            Err(Failure::Unavailable(reason)) => return Err(Setback::Outage(reason)),
            Err(Failure::Event { index, reason }) => (index, reason),
        };
        self.feed = None;
        let Some(number) = batch.numbers.last() else { return Err(Setback::Fault(reason)) };
        let count = batch.events.len();
        let (below, most) = index.map_or((*number, count / 2), |index| (batch.numbers[index], index));
        self.narrowed = (below + 1, most.max(1));
        let [event] = &batch.events[..] else { return Ok(()) };
        let error = format!("{}: {reason}", event.place());
        if self.retries < self.plan.retries {
            self.rest_until = Some(Instant::now() + self.plan.backoff.after(self.retries));
            (self.retries, self.error) = (self.retries + 1, Some(error.into()));
            return Ok(());
        }
        if matches!(&self.plan.when_exhausted, WhenExhausted::FaultUnless(skipped) if !skipped.contains(number))
        {
            self.stopped_at = Some(*number);
            return Err(Setback::Fault(error));
        }
        // A target and the log cannot commit together. So the target's mark is first brought up to the event,
        // and `begin` moves it on once it finds that event parked, whether or not there is a crash in between.
        if !self.in_log {
            self.begin_handler().await?;
            self.move_to(Mark { next: self.mark.next.max(*number), ..self.mark }).await?;
        }
        let parked = Parked { replayed: self.is_replaying(), ..Parked::new(*number, event, &reason) };
        self.record(Append::new(), batch.end, &[parked]).await?;
        (self.retries, self.error) = (0, None);
        Ok(())
    }

    async fn move_to(&mut self, mark: Mark) -> Result<(), Failure> {
        self.commit(Batch::new([].iter(), mark)).await
    }

    async fn commit(&mut self, batch: Batch) -> Result<(), Failure> {
        let (mut handler, mut out) = (self.handler.clone().lock_owned().await, Append::new());
        let count = handler.handle(&batch, &mut out).await?;
        let mark = batch.mark_after(count);
        // A turn that changes nothing writes nothing.
        let is_idle = count == 0
            && out.stream_count() == 0
            && mark.unparked == self.mark.unparked
            && mark.next <= self.mark.next + SIFTED_POSITIONS;
        if self.in_log && is_idle {
            handler.on_stored();
            return Ok(());
        }
        if self.in_log || mark.unparked > self.ledger.waiting.start {
            self.record(out, mark, &[]).await.map_err(|error| handler.on_refused(error))?;
        }
        handler.on_stored();
        (self.mark, self.handled) = (mark, self.handled + count as u64);
        Ok(())
    }

    async fn record(&mut self, out: Append, mark: Mark, parks: &[Parked]) -> Result<(), AppendError> {
        self.ledger.commit(out, Checkpoint { mark, paused: self.state == State::Paused }, parks).await
    }

    async fn begin_handler(&mut self) -> Result<Checkpointing, Failure> {
        let mut handler = self.handler.clone().lock_owned().await;
        blocking(move || handler.begin()).await
    }

    async fn obey(&mut self, control: Control) -> Result<(), ControlError> {
        let waiting = self.ledger.waiting.clone();
        match control {
            Control::Pause | Control::Resume => {
                let paused = control == Control::Pause;
                if paused != self.ledger.is_paused().unwrap_or(self.plan.paused) {
                    let fresh = Mark { next: self.plan.first, unparked: waiting.start };
                    let mark = self.ledger.checkpoint.map_or(fresh, |checkpoint| checkpoint.mark);
                    self.ledger.commit(Append::new(), Checkpoint { mark, paused }, &[]).await?;
                }
                self.state = if paused { State::Paused } else { State::Running };
                if paused {
                    self.handler.lock().await.on_paused();
                }
            }
            Control::Replay { stop_at } => {
                self.replay_until = stop_at.unwrap_or(u64::MAX).min(waiting.end).max(self.replay_until);
            }
            Control::Reset => return Err(ControlError::ResetInPlace),
        }
        if self.state == State::Running {
            (self.retries, self.outages, self.rest_until, self.error) = (0, 0, None, None);
            self.stopped_at = None;
        }
        Ok(())
    }

    fn publish(&self) {
        let oldest = self.unhandled.front().map(|(_, event)| Position(event.position().0 - 1));
        let progress = Progress {
            state: self.state,
            position: oldest.unwrap_or(self.read.1),
            next: self.read.0,
            unfinished: self.unhandled.len() as u64,
            parked: self.ledger.waiting.end - self.ledger.waiting.start,
            error: self.error.clone().or_else(|| self.handler.try_lock().ok()?.trouble().map(Arc::from)),
            handled: self.handled,
            stopped_at: self.stopped_at,
            is_starting: self.is_starting,
            complete_as_of: None,
        };
        publish(&self.publisher, progress);
    }
}

impl From<AppendError> for Failure {
    fn from(error: AppendError) -> Self {
        match error {
            AppendError::Conflict(_) | AppendError::ConditionFailed { .. } | AppendError::Invalid(_) => {
                Self::Event { index: None, reason: error.to_string() }
            }
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unavailable(reason) => Self::Outage(reason),
            Failure::Event { reason, .. } => Self::Fault(reason),
        }
    }
}

impl From<AppendError> for Setback {
    fn from(error: AppendError) -> Self {
        Failure::from(error).into()
    }
}

impl From<FeedError> for Setback {
    fn from(error: FeedError) -> Self {
        Self::Fault(error.to_string())
    }
}

impl From<ReadError> for Setback {
    fn from(error: ReadError) -> Self {
        Self::Fault(error.to_string())
    }
}
