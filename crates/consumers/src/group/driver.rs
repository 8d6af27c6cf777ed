//! A group's task. It does the reading, writing and waiting that the [`Window`] asks for.
//!
//! Consumers work on the window directly, under its lock, and wake the task only when it has something new to do.

use std::sync::Arc;
use std::time::Duration;

use annals_store::{Append, AppendError, ReadError, Store};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use super::items::Key;
use super::parking::Parking;
use super::seats::MemberId;
use super::settings::millis;
use super::window::{Tracking, Window};
use super::{Message, Settings};
use crate::consumer::{Order, Orders, Progress, publish};
use crate::ledger::{Checkpoint, Ledger};
use crate::source::{Feed, FeedError};
use crate::{Control, ControlError, Mark, Parked, Source, State};

/// Parked events are read this many at a time, or up to this many bytes.
const PARKED_PAGE: u64 = 256;
const PARKED_PAGE_BYTES: usize = 1 << 20;
/// A commit takes no more parked events than this, which keeps it within the limit on an append.
const PARKS_PER_COMMIT: usize = 10_000;
const SAVE_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// How long a remote consumer that is stopping waits for confirmations, so that those events are not sent again.
const DRAIN: Duration = Duration::from_secs(3);

pub(super) struct Setup {
    /// What the server's log calls it.
    pub label: String,
    pub source: Source,
    /// The number to start at, when there is no checkpoint.
    pub first: u64,
    pub settings: Settings,
}

pub(super) struct Shared {
    inner: Mutex<Inner>,
    publisher: watch::Sender<Progress>,
    wake: Notify,
    settings: Settings,
}

struct Inner {
    window: Window,
    saved: Saved,
    /// What the task is waiting for.
    agenda: Agenda,
    /// Why it cannot read. A fault of the source, such as a tombstone, does not stop a replay.
    fault: Option<Arc<str>>,
    replay_failed: bool,
    /// Why it cannot save, and when to try again.
    unsaved: Option<(Arc<str>, Instant)>,
}

/// The window as of the last checkpoint.
struct Saved {
    mark: Mark,
    finished: u64,
    at: Instant,
}

#[derive(Clone, Copy, Default)]
struct Agenda {
    read: bool,
    replay: bool,
    save_at: Option<Instant>,
    wake_at: Option<Instant>,
}

impl Shared {
    /// Changes the window, and sets off whatever follows from that.
    pub fn update<T>(&self, change: impl FnOnce(&mut Window, Instant) -> T) -> T {
        self.update_inner(|inner, now| change(&mut inner.window, now))
    }

    /// Waits for a member's events, or returns none if it has lost its seat.
    pub async fn fetch(&self, id: MemberId, bell: &Notify) -> Option<Vec<Message>> {
        loop {
            bell.notified().await;
            match self.update(|window, now| window.fetch(id, now)) {
                Some(messages) if messages.is_empty() => {}
                None => break bell.notify_one(),
                messages => return messages,
            }
        }
        None
    }

    fn update_inner<T>(&self, change: impl FnOnce(&mut Inner, Instant) -> T) -> T {
        let inner = &mut *self.inner.lock();
        let now = Instant::now();
        let outcome = change(inner, now);
        inner.window.advance(now);
        publish(&self.publisher, inner.progress());

        let (new, old) = (inner.agenda(&self.settings), inner.agenda);
        let is_sooner = new.wake_at.is_some_and(|at| old.wake_at.is_none_or(|old| at < old));
        if (new.read && !old.read) || (new.replay && !old.replay) || is_sooner {
            self.wake.notify_one();
        }
        inner.agenda = new;
        outcome
    }
}

impl Inner {
    fn has_progress(&self) -> bool {
        let Self { window, saved, .. } = self;
        window.finished > saved.finished && window.mark() != saved.mark
            || window.tracking.as_ref().is_some_and(|tracking| tracking.tallies.has_unsaved())
    }

    fn agenda(&self, settings: &Settings) -> Agenda {
        let (window, saved) = (&self.window, &self.saved);
        let (mark, finished) = (window.mark(), window.finished - saved.finished);
        let has_unparked = mark.unparked > saved.mark.unparked;
        let save_at =
            if !window.parking.unsaved().is_empty() || has_unparked && !window.parking.is_replaying() {
                Some(saved.at)
            } else if !self.has_progress() {
                None
            } else if finished >= settings.checkpoint_max.into() {
                Some(saved.at)
            } else {
                (finished >= settings.checkpoint_min.into())
                    .then(|| saved.at + millis(settings.checkpoint_after_ms))
            };
        let save_at = save_at.map(|at| self.unsaved.as_ref().map_or(at, |(_, again)| at.max(*again)));
        let is_sound = self.fault.is_none() && self.unsaved.is_none();
        Agenda {
            read: is_sound && window.wants_events(),
            replay: !self.replay_failed && self.unsaved.is_none() && window.wants_parked(),
            save_at,
            wake_at: save_at.into_iter().chain(window.wake_at()).min(),
        }
    }

    fn progress(&self) -> Progress {
        let (window, tracking) = (&self.window, self.window.tracking.as_ref());
        let crowded = || {
            window.holds_too_many().then(|| "too many streams wait behind parked events; replay them".into())
        };
        Progress {
            state: match (
                window.paused,
                self.fault.as_ref().or(tracking.and_then(|tracking| tracking.fault.as_ref())),
            ) {
                (true, _) => State::Paused,
                (_, Some(_)) => State::Faulted,
                _ => State::Running,
            },
            position: window.position(),
            next: window.next,
            unfinished: window.unfinished(),
            parked: window.parking.len(),
            error: self
                .fault
                .clone()
                .or_else(|| Some(self.unsaved.clone()?.0))
                .or_else(crowded)
                .or_else(|| tracking?.error()),
            ..Progress::default()
        }
    }
}

pub(super) struct Driver {
    pub shared: Arc<Shared>,
    setup: Setup,
    store: Store,
    ledger: Ledger,
    feed: Option<Feed>,
}

impl Driver {
    pub fn new(
        setup: Setup,
        store: Store,
        ledger: Ledger,
        publisher: watch::Sender<Progress>,
        tracking: Option<Tracking>,
    ) -> Result<Self, ReadError> {
        let mut inner = restore(&setup, &ledger)?;
        inner.window.tracking = tracking;
        let shared = Arc::new(Shared {
            inner: Mutex::new(inner),
            publisher,
            wake: Notify::new(),
            settings: setup.settings.clone(),
        });
        shared.update(|_, _| ());
        Ok(Self { shared, setup, store, ledger, feed: None })
    }

    pub async fn run(mut self, mut orders: Orders) {
        let shared = self.shared.clone();
        loop {
            shared.update(|_, _| ());
            let Agenda { read, replay, save_at, wake_at } = shared.inner.lock().agenda;
            if save_at.is_some_and(|at| at <= Instant::now()) {
                self.save(None).await.ok();
            }
            tokio::select! {
                biased;
                order = orders.recv() => match order {
                    Some((Order::Control(control), reply)) => drop(reply.send(self.obey(control).await)),
                    Some((Order::Stop { save }, reply)) => return drop(reply.send(self.stop(save).await)),
                    None => return shared.update(|window, _| window.close()),
                },
                () = tokio::task::yield_now(), if replay => {
                    let replayed = self.replay();
                    self.note_fault(replayed.map_err(FeedError::from));
                }
                outcome = self.read(), if read && !replay => self.note_fault(outcome),
                Some(()) = async { sleep_until(wake_at?).await; Some(()) }, if !replay => {}
                () = shared.wake.notified(), if !replay => {}
            }
        }
    }

    async fn read(&mut self) -> Result<(), FeedError> {
        let feed = match &mut self.feed {
            Some(feed) => feed,
            None => {
                let next = self.shared.inner.lock().window.next;
                self.feed.insert(self.setup.source.open(
                    &self.store,
                    next,
                    self.setup.settings.resolve_links,
                )?)
            }
        };
        let page = feed.next().await?;
        self.shared.update(|window, _| window.add_page(page));
        Ok(())
    }

    fn replay(&mut self) -> Result<(), ReadError> {
        let unread = self.shared.inner.lock().window.parking.unread();
        let end = unread.end.min(unread.start + PARKED_PAGE).min(self.ledger.waiting.end);
        let (mut events, mut bytes) = (Vec::new(), 0);
        let read = self.ledger.read_parked(unread.start..end).and_then(|page| {
            for parked in page {
                let event =
                    self.setup.source.fetch(&self.store, parked.number, self.setup.settings.resolve_links)?;
                if event.is_none() {
                    let (consumer, Parked { stream, revision, .. }) = (&self.setup.label, &parked);
                    tracing::warn!(
                        consumer,
                        stream,
                        revision,
                        "a parked event is deleted or expired, and cannot be replayed"
                    );
                }
                bytes += event.as_ref().map_or(0, |event| event.size());
                events.push((parked.number, event));
                if bytes >= PARKED_PAGE_BYTES {
                    break;
                }
            }
            Ok(())
        });
        self.shared.update_inner(|inner, _| {
            inner.replay_failed = read.is_err();
            for (revision, (number, event)) in (unread.start..).zip(events) {
                inner.window.parking.count_read();
                inner.window.add(Key::Parked(revision), number, event);
            }
        });
        read
    }

    fn note_fault(&mut self, outcome: Result<(), FeedError>) {
        if let Err(error) = outcome {
            tracing::error!(consumer = self.setup.label, %error, "a consumer has stopped reading");
            self.feed = None;
            self.shared.update_inner(|inner, _| inner.fault = Some(error.to_string().into()));
        }
    }

    /// Writes the checkpoint and all that has been parked. With `paused`, that changes too.
    async fn save(&mut self, paused: Option<bool>) -> Result<(), AppendError> {
        let paused = paused.unwrap_or(self.ledger.is_paused().unwrap_or_default());
        let mut deliveries = Append::new();
        let (old, mark, finished, parks, saving) = {
            let Inner { window, saved, .. } = &mut *self.shared.inner.lock();
            let mark = window.mark();
            let saving =
                window.tracking.as_mut().map(|tracking| tracking.tallies.save(&mut deliveries, mark.next));
            (saved.mark, mark, window.finished, window.parking.unsaved().to_vec(), saving.transpose()?)
        };
        let mut rest = &parks[..];
        loop {
            let parks = rest.split_off(..rest.len().min(PARKS_PER_COMMIT)).expect("it is within the slice");
            let (mark, append) =
                if rest.is_empty() { (mark, std::mem::take(&mut deliveries)) } else { (old, Append::new()) };
            let committed = self.ledger.commit(append, Checkpoint { mark, paused }, parks).await;
            self.shared.update_inner(|inner, now| match &committed {
                Ok(()) => {
                    inner.window.parking.count_saved(parks.len());
                    if let (Some(tracking), Some(saving), []) = (&mut inner.window.tracking, &saving, rest) {
                        tracking.tallies.count_saved(saving);
                    }
                    (inner.saved, inner.unsaved) = (Saved { mark, finished, at: now }, None);
                }
                Err(error) => {
                    inner.unsaved = Some((
                        format!("its checkpoint cannot be saved: {error}").into(),
                        now + SAVE_AGAIN_AFTER,
                    ));
                }
            });
            if committed.is_err() || rest.is_empty() {
                return committed;
            }
        }
    }

    async fn obey(&mut self, control: Control) -> Result<(), ControlError> {
        let was_paused = self.ledger.is_paused().unwrap_or_default();
        match control {
            Control::Pause | Control::Resume => {
                let paused = control == Control::Pause;
                if paused != was_paused {
                    self.save(Some(paused)).await?;
                }
                self.shared.update_inner(|inner, _| {
                    inner.window.paused = paused;
                    inner.replay_failed &= paused;
                    inner.fault.take_if(|_| !paused);
                });
            }
            Control::Replay { stop_at } => self.shared.update(|window, _| {
                let ordered = self.setup.settings.ordered;
                if ordered && stop_at.is_some_and(|stop_at| stop_at < window.parking.end()) {
                    return Err(ControlError::PartialReplay);
                }
                window.parking.ask_replay(stop_at.filter(|_| !ordered), ordered);
                Ok(())
            })?,
            Control::Reset if self.shared.inner.lock().window.tracking.is_some() => {
                return Err(ControlError::ResetInPlace);
            }
            Control::Reset => {
                let mark = Mark { next: self.setup.first, unparked: self.ledger.waiting.end };
                self.ledger.commit(Append::new(), Checkpoint { mark, paused: was_paused }, &[]).await?;
                let fresh = restore(&self.setup, &self.ledger)?;
                self.feed = None;
                self.shared.update_inner(|inner, _| *inner = fresh);
            }
        }
        Ok(())
    }

    async fn stop(&mut self, save: bool) -> Result<(), ControlError> {
        let began = Instant::now();
        while self.shared.update(|window, _| window.drain()) && began.elapsed() < DRAIN {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let must_save = self.shared.update_inner(|inner, _| {
            inner.window.close();
            !inner.window.parking.unsaved().is_empty() || save && inner.has_progress()
        });
        if must_save {
            self.save(None).await?;
        }
        Ok(())
    }
}

/// A window as the ledger has it.
fn restore(setup: &Setup, ledger: &Ledger) -> Result<Inner, ReadError> {
    let waiting = ledger.waiting.clone();
    let next = ledger.checkpoint.map_or(setup.first, |checkpoint| checkpoint.mark.next);
    let paused = ledger.is_paused().unwrap_or_default();
    let (settings, parking) = (setup.settings.clone(), Parking::new(waiting.clone()));
    let mut window = Window::new(settings, next, setup.source.position_before(next), parking, paused);
    for first in waiting.clone().step_by(PARKED_PAGE as usize).take_while(|_| setup.settings.ordered) {
        ledger
            .read_parked(first..waiting.end.min(first + PARKED_PAGE))?
            .iter()
            .for_each(|parked| window.recall(parked));
    }
    let saved = Saved { mark: window.mark(), finished: 0, at: Instant::now() };
    Ok(Inner { window, saved, agenda: Agenda::default(), fault: None, replay_failed: false, unsaved: None })
}
