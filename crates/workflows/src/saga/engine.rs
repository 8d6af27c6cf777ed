//! One round of a saga, on its script's thread: from what has come, to one append and the commands that are to follow it.
//!
//! It keeps instances as they will be once that append is stored. If it is not, the engine is dropped.

use std::collections::VecDeque;
use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;

use annals_consumers::Failure;
use annals_script::{Sandbox, ScriptError};
use annals_store::{Append, Event, Timestamp, Uuid};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use tokio::sync::oneshot;

use super::agenda::{self, Entry};
use super::dispatch::Errand;
use super::ids::InstanceId;
use super::instance::{Head, Instance, Outcome, Status, Step};
use super::progress::Turn;
use super::script::{Addressed, Script};
use super::{Activity, Context, Intervention, records};
use crate::SagaError;

const CACHE_BYTES: u64 = 32 << 20;
/// A round takes no more once it has this much to store, or has taken this many of one kind of thing.
const ROUND_BYTES: usize = 8 << 20;
const ROUND_ITEMS: usize = 1000;
/// Further events for an instance that takes none are parked.
const HELD_EVENTS: usize = 100_000;

/// The key of the instance that an engine is at, for whoever finds it hanging.
pub(super) type Whereabouts = Mutex<Option<String>>;
pub(super) type Verdict = oneshot::Sender<Result<(), SagaError>>;

/// What comes to a saga apart from events.
pub(super) enum News {
    Outcome(Uuid, Outcome),
    Intervention(String, Intervention, Verdict),
    Inquiry(oneshot::Sender<Activity>),
    /// Only what the saga shows has changed.
    Nothing,
}

pub(super) struct Round {
    pub news: VecDeque<News>,
    pub events: Arc<[Event]>,
    pub takes_events: bool,
    /// The log had no other event for it by then.
    pub as_of: Option<Timestamp>,
    /// No command is under way, so all that should be are to be sent.
    pub resends: bool,
    pub refused: HashMap<String, String>,
    /// The keys of the instances that have made earlier engines hang.
    pub hung: Vec<(String, ScriptError)>,
}

#[derive(Default)]
pub(super) struct Finished {
    pub append: Append,
    /// How many events it has taken.
    pub count: usize,
    pub errands: Vec<(Uuid, Errand)>,
    pub verdicts: Vec<(Verdict, Result<(), SagaError>)>,
    pub inquiries: Vec<oneshot::Sender<Activity>>,
    pub next_due: Option<Timestamp>,
    /// How many instances are paused or have failed.
    pub troubled: usize,
}

pub(super) enum Setback {
    /// The first event has no key. Nothing has changed.
    Unaddressed(Failure),
    Broken(String),
}

pub(super) struct Engine<'a, 'js> {
    context: &'a Context,
    script: Script<'a, 'js>,
    is_due: Box<dyn Fn(&Event) -> bool>,
    at: &'a Whereabouts,
    cache: Cache<InstanceId, Instance, BySize>,
    /// Those that this round has looked at, in that order, each with how it was.
    opened: Vec<(InstanceId, Instance, Head, Entry)>,
    places: HashMap<InstanceId, usize>,
    troubled: HashSet<InstanceId>,
    now: Timestamp,
    spent: usize,
    refused: HashMap<String, String>,
    finished: Finished,
}

#[derive(Clone)]
struct BySize;

impl Weighter<InstanceId, Instance> for BySize {
    fn weight(&self, _: &InstanceId, instance: &Instance) -> u64 {
        instance.size() as u64
    }
}

impl<E: std::error::Error> From<E> for Setback {
    fn from(error: E) -> Self {
        Self::Broken(error.to_string())
    }
}

impl<'a, 'js> Engine<'a, 'js> {
    pub fn load(
        sandbox: &'a Sandbox<'js>,
        context: &'a Context,
        at: &'a Whereabouts,
    ) -> Result<Self, ScriptError> {
        let spec = &context.spec;
        let (script, is_due) =
            (Script::load(sandbox, &spec.name, &spec.text, &spec.upcasters)?, Box::new(spec.uptake.is_due()));
        let cache = Cache::with_weighter(CACHE_BYTES, BySize);
        let (opened, places, troubled, now, spent, refused, finished) = Default::default();
        Ok(Self {
            context,
            script,
            is_due,
            at,
            cache,
            opened,
            places,
            troubled,
            now,
            spent,
            refused,
            finished,
        })
    }

    /// The news that it has not taken stays in `round`.
    pub fn run(&mut self, round: &mut Round) -> Result<Finished, Setback> {
        let Context { store, ids, agenda, .. } = self.context;
        (self.now, self.spent, self.refused) = (store.now(), 0, std::mem::take(&mut round.refused));
        let addresses = self.address(if round.takes_events { &round.events } else { &[] })?;
        if round.resends {
            self.recover()?;
        }
        for (key, error) in &round.hung {
            self.visit(ids.instance(key), Some(key), None, |turn| turn.pause(Some(error.to_string())))?;
        }
        for _ in 0..2 * ROUND_ITEMS {
            let Some(news) = round.news.pop_front_if(|_| self.spent < ROUND_BYTES) else { break };
            self.take(news)?;
        }
        for (event, address) in round.events.iter().zip(addresses) {
            if self.spent >= ROUND_BYTES {
                break;
            }
            if let Some((id, place)) = ids.answered_by(event) {
                self.visit(id, None, Some(event), |turn| turn.take_answer(place, event))?;
            }
            if let Some((id, Addressed { key, starts })) = address {
                self.visit(id, Some(&key), Some(event), |turn| turn.take(event, starts))?;
            }
            self.finished.count += 1;
        }

        // Time stands where the saga has read to, so that no timer fires ahead of an event that came before it.
        let horizon = match round.events.get(self.finished.count) {
            _ if !round.news.is_empty() => None,
            Some(next) => Some(next.recorded()),
            None => round.as_of.or(round.events.last().map(Event::recorded)),
        };
        let horizon = horizon.map(|horizon| horizon.min(self.now));
        let (keys, next_due) = agenda.lock().due(store, horizon, ROUND_ITEMS)?;
        for (key, horizon) in keys.iter().zip(horizon.into_iter().cycle()) {
            if self.spent < ROUND_BYTES {
                self.visit(ids.instance(key), None, None, |turn| turn.pass_time(horizon))?;
            }
        }
        self.finished.next_due = next_due;
        self.close()
    }

    /// For the first events that have one, the instance that each is for.
    fn address(&mut self, events: &[Event]) -> Result<Vec<Option<(InstanceId, Addressed)>>, Setback> {
        let mut addresses = Vec::new();
        for event in events.iter().take(ROUND_ITEMS) {
            let is_due = (self.is_due)(event) && self.script.selector.matches(event);
            let reason = match if is_due { self.script.address(event) } else { Ok(None) } {
                Ok(None) => {
                    addresses.push(None);
                    continue;
                }
                Ok(Some(address)) => {
                    let id = self.context.ids.instance(&address.key);
                    let place = self.open(id, Some(&address.key))?.expect("it has a key");
                    let instance = &self.opened[place].1;
                    if instance.head.key != address.key {
                        format!(
                            "the keys {} and {} have the same hash; change one",
                            address.key, instance.head.key
                        )
                    } else if instance.queue.len() < HELD_EVENTS
                        || address.starts && instance.head.phase == Status::Waiting
                    {
                        addresses.push(Some((id, address)));
                        continue;
                    } else {
                        format!("{HELD_EVENTS} events are waiting for the instance {} already", address.key)
                    }
                }
                Err(error) => error.to_string(),
            };
            if addresses.is_empty() {
                return Err(Setback::Unaddressed(Failure::Event { index: Some(0), reason }));
            }
            break;
        }
        Ok(addresses)
    }

    fn recover(&mut self) -> Result<(), Setback> {
        let Context { store, ids, agenda, .. } = self.context;
        let (sending, troubled) = agenda.lock().unfinished(store)?;
        self.troubled = troubled.iter().map(|key| ids.instance(key)).collect();
        for id in sending.iter().map(|key| ids.instance(key)) {
            let instance = records::load(store, &ids.stream(id))?.unwrap_or_default();
            self.dispatch(id, &instance, instance.places(Step::is_under_way));
        }
        Ok(())
    }

    fn take(&mut self, news: News) -> Result<(), Setback> {
        let ids = &self.context.ids;
        match news {
            News::Outcome(command, outcome) => {
                let Some((id, place)) = ids.step_of(command) else { return Ok(()) };
                self.visit(id, None, None, |turn| turn.learn(place, outcome))?;
            }
            News::Intervention(.., verdict) if verdict.is_closed() => {}
            News::Intervention(key, intervention, verdict) => {
                let done = self.visit(ids.instance(&key), None, None, |turn| turn.intervene(intervention))?;
                self.finished.verdicts.push((verdict, done.unwrap_or(Err(SagaError::NoInstance { key }))));
            }
            News::Inquiry(reply) => self.finished.inquiries.push(reply),
            News::Nothing => {}
        }
        Ok(())
    }

    /// Its place among those opened. With a `key`, it is made if there is none.
    fn open(&mut self, id: InstanceId, key: Option<&str>) -> Result<Option<usize>, Setback> {
        let slot = match self.places.entry(id) {
            Slot::Occupied(known) => return Ok(Some(*known.get())),
            Slot::Vacant(slot) => slot,
        };
        let stored = match self.cache.remove(&id) {
            Some((_, instance)) => Some(instance),
            None => records::load(&self.context.store, &self.context.ids.stream(id))?,
        };
        let Some(instance) = stored.or_else(|| key.map(Instance::new)) else { return Ok(None) };
        let (head, entry) = (instance.head.clone(), Entry::of(&instance));
        self.opened.push((id, instance, head, entry));
        Ok(Some(*slot.insert(self.opened.len() - 1)))
    }

    fn visit<T>(
        &mut self,
        id: InstanceId,
        key: Option<&str>,
        at_hand: Option<&Event>,
        work: impl FnOnce(&mut Turn<'_, 'js>) -> T,
    ) -> Result<Option<T>, Setback> {
        let Some(place) = self.open(id, key)? else { return Ok(None) };
        let Self { script, now, spent, refused, .. } = self;
        let (instance, context, append) =
            (&mut self.opened[place].1, self.context, &mut self.finished.append);
        *self.at.lock() = Some(instance.head.key.clone());
        let outcome =
            work(&mut Turn { instance, script, context, now: *now, append, spent, refused, at_hand });
        *self.at.lock() = None;
        Ok(Some(outcome))
    }

    fn dispatch(&mut self, id: InstanceId, instance: &Instance, places: impl IntoIterator<Item = usize>) {
        for place in places {
            let step = &instance.steps[place];
            self.finished.errands.push((
                self.context.ids.command(id, place),
                Errand::of(id, instance, place, self.script.rules(&step.name).timeout()),
            ));
        }
    }

    fn close(&mut self) -> Result<Finished, Setback> {
        let (ids, mut entries) = (&self.context.ids, Vec::new());
        self.places.clear();
        for (id, mut instance, head, before) in std::mem::take(&mut self.opened) {
            let (changes, is_new) = (&instance.changes, instance.stored.records == 0);
            if changes.has_state || changes.has_queue || !changes.steps.is_empty() || instance.head != head {
                self.dispatch(id, &instance, changes.steps.iter().copied());
                records::save(&mut instance, &ids.stream(id), self.now, &mut self.finished.append)?;
                let (entry, status, due) = (Entry::of(&instance), instance.status(), instance.due());
                self.finished.next_due = self.finished.next_due.into_iter().chain(due).min();
                match status {
                    Status::Paused | Status::Failed => self.troubled.insert(id),
                    _ => self.troubled.remove(&id),
                };
                entries.extend((is_new || entry != before).then_some(entry));
            }
            if instance.stored.records > 0
                && (instance.steps.iter().any(Step::is_open) || !instance.has_ended())
            {
                self.cache.insert(id, instance);
            }
        }
        agenda::record(&entries, &ids.journal(), &mut self.finished.append)?;
        Ok(Finished { troubled: self.troubled.len(), ..std::mem::take(&mut self.finished) })
    }
}
