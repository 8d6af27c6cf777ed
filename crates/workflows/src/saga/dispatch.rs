//! Sends a saga's commands, each in a task of its own, until they are acknowledged.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use annals_relay::{Answer, Courier, RemoteCommand, Unconfirmed};
use annals_store::{Expected, Timestamp, Uuid};
use foldhash::HashMap;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};

use super::engine::News;
use super::ids::InstanceId;
use super::instance::{Instance, Outcome, Reply, Step, StepStatus};
use super::requests::Order;
use super::{BACKOFF, Context};
use crate::draft::data_or_empty;
use crate::{Action, Command, CommandError, Decided, Key};

/// The saga takes no events while this many commands are under way. Aggregates answer quickly, so a longer queue would only
/// use up deadlines.
const LOCAL_TASKS: usize = 2000;
const TASKS: usize = 50_000;
const INSTANCE_TRIES: usize = 128;
const ERROR_CHARS: usize = 500;

/// What is to be under way for one command.
pub(super) enum Errand {
    Send(Box<Sending>),
    /// For an aggregate.
    Fence,
    /// For a connection. It is known not to be applied only if it has not left.
    Recall,
    Nothing,
}

pub(super) struct Sending {
    order: Order,
    key: String,
    correlation: Option<String>,
    cause: Option<Uuid>,
    sent: Timestamp,
    deadline: Option<Timestamp>,
    timeout: Duration,
    instance: InstanceId,
    is_new: bool,
}

/// For each command that is being retried, how often it has failed and why it last did.
#[derive(Default)]
pub(super) struct Tries(Mutex<HashMap<Uuid, (u32, String)>>);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Local,
    Remote,
    Fence,
}

/// Why a try has failed, and how long its receiver has asked to be left alone.
type Passing = (String, Option<Duration>);
/// With no outcome, its deadline has passed.
type Ended = (Uuid, Option<Outcome>);

pub(super) struct Dispatch {
    context: Arc<Context>,
    couriers: HashMap<String, Arc<Courier>>,
    tasks: JoinSet<Ended>,
    running: HashMap<Uuid, (AbortHandle, Kind)>,
    local: usize,
    /// For each command for a connection that this process has had from its start, whether that has yet to leave.
    is_here: HashMap<Uuid, Arc<AtomicBool>>,
    /// So that one instance cannot take all of a connection.
    turns: HashMap<InstanceId, Weak<Semaphore>>,
}

impl Errand {
    pub fn of(id: InstanceId, instance: &Instance, place: usize, timeout: Duration) -> Self {
        let (step, is_new) =
            (&instance.steps[place], place + instance.changes.new_steps >= instance.steps.len());
        let (head, &Step { cause, sent, deadline, .. }) = (&instance.head, step);
        match step.status {
            _ if head.is_paused => Self::Nothing,
            StepStatus::Sending => {
                let (order, key, correlation) =
                    (step.order.clone(), head.key.clone(), head.correlation.clone());
                Self::Send(Box::new(Sending {
                    order,
                    key,
                    correlation,
                    cause,
                    sent,
                    deadline,
                    timeout,
                    instance: id,
                    is_new,
                }))
            }
            StepStatus::Fencing if step.order.aggregate.is_some() => Self::Fence,
            StepStatus::Fencing => Self::Recall,
            _ => Self::Nothing,
        }
    }
}

impl Tries {
    pub fn of(&self, command: Uuid) -> Option<(u32, String)> {
        self.0.lock().get(&command).cloned()
    }

    pub fn any_error(&self) -> Option<String> {
        self.0.lock().values().next().map(|(_, error)| error.clone())
    }
}

impl Dispatch {
    pub fn new(context: Arc<Context>) -> Self {
        let (couriers, tasks, running, local, is_here, turns) = Default::default();
        Self { context, couriers, tasks, running, local, is_here, turns }
    }

    pub fn is_full(&self) -> bool {
        self.local >= LOCAL_TASKS || self.running.len() >= TASKS
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    /// A try that is under way is left to end, since its receiver might take a second one for a conflict.
    pub fn run(&mut self, id: Uuid, errand: Errand) {
        let kind = match &errand {
            Errand::Send(sending) if sending.order.aggregate.is_some() => Kind::Local,
            Errand::Send(_) => Kind::Remote,
            Errand::Fence => Kind::Fence,
            Errand::Recall => {
                let was_here = self.is_here.remove(&id).is_some_and(|is_here| is_here.swap(false, Relaxed));
                self.context
                    .news
                    .send(News::Outcome(id, if was_here { Outcome::Fenced } else { Outcome::Unknown }))
                    .ok();
                return self.stop(id);
            }
            Errand::Nothing => {
                self.is_here.remove(&id);
                return self.stop(id);
            }
        };
        if self.running.get(&id).is_some_and(|(_, running)| *running == kind) {
            return;
        }
        self.stop(id);
        let context = self.context.clone();
        let task = match errand {
            Errand::Send(sending) if kind == Kind::Local => self.send_locally(id, &sending),
            Errand::Send(sending) => self.send_remotely(id, *sending),
            _ => {
                let store = context.store.clone();
                let fence = move || {
                    let store = store.clone();
                    async move { outcome_of(Key(id).fence(&store).await) }
                };
                self.tasks.spawn(keep_trying(context, id, None, fence))
            }
        };
        self.local += usize::from(kind != Kind::Remote);
        self.running.insert(id, (task, kind));
    }

    fn send_locally(
        &mut self,
        id: Uuid,
        Sending { order, correlation, cause, deadline, .. }: &Sending,
    ) -> AbortHandle {
        let (aggregates, name) =
            (self.context.aggregates.clone(), order.aggregate.clone().unwrap_or_default());
        let command = Command {
            id: order.id.clone().unwrap_or_default(),
            action: Action::Named(order.command.clone(), data_or_empty(&order.data).to_owned()),
            key: Some(Key(id)),
            expected: Expected::Any,
            user: Some(format!("$saga-{}", self.context.spec.name)),
            correlation: correlation.clone(),
            causation: cause.map(|cause| cause.to_string()),
        };
        self.tasks.spawn(keep_trying(self.context.clone(), id, *deadline, move || {
            let sent = aggregates.get(&name).map(|aggregate| aggregate.send(command.clone()));
            async { outcome_of(async { sent?.await }.await) }
        }))
    }

    fn send_remotely(
        &mut self,
        id: Uuid,
        Sending { order, key, correlation, cause, sent, deadline, timeout, instance, is_new }: Sending,
    ) -> AbortHandle {
        let courier = self.courier(order.connection.as_deref().unwrap_or_default());
        let (is_here, turns) = (Arc::new(AtomicBool::new(is_new)), self.turns_of(instance));
        self.is_here.insert(id, is_here.clone());
        // Its first try and a recall each take the flag, so only one of them gets it.
        let has_left = Arc::new(AtomicBool::new(!is_new));
        let may_leave =
            move || has_left.fetch_or(is_here.swap(false, Relaxed), Relaxed) || has_left.load(Relaxed);
        let command = Arc::new(RemoteCommand {
            id,
            sender: self.context.spec.name.clone(),
            data: data_or_empty(&order.data).to_owned().into(),
            name: order.command,
            subject: key,
            time: sent,
            correlation,
            causation: cause,
            reply_to: order.replyto,
        });
        self.tasks.spawn(keep_trying(self.context.clone(), id, deadline, move || {
            let (courier, command, turns, may_leave) =
                (courier.clone(), command.clone(), turns.clone(), may_leave.clone());
            async move {
                let answer = match courier {
                    Ok(courier) => {
                        let _own = turns.acquire().await;
                        let turn = OptionFuture::from(courier.as_deref().map(Courier::turn)).await;
                        if !may_leave() {
                            return Err(("it has been recalled".to_owned(), None));
                        }
                        OptionFuture::from(turn.map(|turn| turn.send(&command, timeout)))
                            .await
                            .unwrap_or(Ok(Answer::Later))
                    }
                    Err(cause) => Err(Unconfirmed::Lasting(cause)),
                };
                match answer {
                    Ok(Answer::Later) => Ok(Outcome::Accepted),
                    Ok(Answer::Done(body)) => Ok(Outcome::Done(Reply::Json(reply(&body)))),
                    Ok(Answer::Rejected(body)) => {
                        Ok(rejection(serde_json::from_str(reply(&body).get()).unwrap_or_default()))
                    }
                    Err(Unconfirmed::Lasting(cause)) => Ok(stalled(&cause)),
                    Err(Unconfirmed::Broken(cause)) => Err((cause, None)),
                    Err(Unconfirmed::Passing(cause, rest)) => Err((cause, rest)),
                }
            }
        }))
    }

    fn turns_of(&mut self, instance: InstanceId) -> Arc<Semaphore> {
        if self.turns.len() > 2 * self.running.len() + 1000 {
            self.turns.retain(|_, turns| turns.strong_count() > 0);
        }
        let known = self.turns.entry(instance).or_default();
        let turns = known.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(INSTANCE_TRIES)));
        *known = Arc::downgrade(&turns);
        turns
    }

    /// None where there is no relay.
    fn courier(&mut self, connection: &str) -> Result<Option<Arc<Courier>>, String> {
        let Some(relay) = &self.context.relay else { return Ok(None) };
        if !self.couriers.contains_key(connection) {
            self.couriers.insert(connection.to_owned(), relay.courier(connection)?.into());
        }
        Ok(self.couriers.get(connection).cloned())
    }

    fn stop(&mut self, id: Uuid) {
        if let Some((task, kind)) = self.running.remove(&id) {
            task.abort();
            self.local -= usize::from(kind != Kind::Remote);
            self.context.tries.0.lock().remove(&id);
        }
    }

    pub fn stop_all(&mut self) {
        self.running.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.stop(id));
    }

    /// Waits for a task to end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> News {
        match self.tasks.join_next_with_id().await {
            Some(ended) => self.news_of(ended),
            None => std::future::pending().await,
        }
    }

    pub fn try_next(&mut self) -> Option<News> {
        self.tasks.try_join_next_with_id().map(|ended| self.news_of(ended))
    }

    fn news_of(&mut self, ended: Result<(Id, Ended), JoinError>) -> News {
        match ended {
            Ok((task, (id, outcome)))
                if self.running.get(&id).is_some_and(|(running, _)| running.id() == task) =>
            {
                self.stop(id);
                outcome.map_or(News::Nothing, |outcome| News::Outcome(id, outcome))
            }
            // It has been stopped.
            _ => News::Nothing,
        }
    }
}

/// The first try is made at once, so that commands to one aggregate are queued in the order that they were sent in.
fn keep_trying<F: Future<Output = Result<Outcome, Passing>> + Send>(
    context: Arc<Context>,
    id: Uuid,
    deadline: Option<Timestamp>,
    attempt: impl Fn() -> F + Send + Sync,
) -> impl Future<Output = Ended> + Send {
    let next = move |context: &Context| {
        deadline.is_none_or(|deadline| context.store.now() < deadline).then(&attempt)
    };
    let (mut trying, mut failures) = (next(&context).map(Box::pin), 0);
    async move {
        while let Some(one) = trying {
            let (cause, rest) = match one.await {
                Ok(outcome) => return (id, Some(outcome)),
                Err((cause, rest)) => (cause.chars().take(ERROR_CHARS).collect(), rest),
            };
            failures += 1;
            if context.tries.0.lock().insert(id, (failures, cause)).is_none() {
                context.news.send(News::Nothing).ok();
            }
            tokio::time::sleep(BACKOFF.after(failures - 1).max(rest.unwrap_or_default())).await;
            trying = next(&context).map(Box::pin);
        }
        (id, None)
    }
}

fn outcome_of(answer: Result<Decided, CommandError>) -> Result<Outcome, Passing> {
    match answer {
        Ok(Decided::Accepted(accepted)) => Ok(Outcome::Done(Reply::Accepted(accepted))),
        Ok(Decided::Rejected(reason)) => Ok(rejection(reason.into())),
        Err(CommandError::Fenced) => Ok(Outcome::Fenced),
        Err(error) if error.is_passing() => Err((error.to_string(), None)),
        Err(error) => Ok(stalled(&error.to_string())),
    }
}

fn stalled(cause: &str) -> Outcome {
    Outcome::Stalled(cause.chars().take(ERROR_CHARS).collect())
}

/// A body that is not JSON is text, and an empty one is null.
fn reply(body: &[u8]) -> Box<RawValue> {
    let text = || {
        to_raw_value(&Some(String::from_utf8_lossy(body)).filter(|text| !text.is_empty()))
            .expect("text is JSON")
    };
    let json = serde_json::from_slice(body)
        .ok()
        .filter(|_| annals_store::limits::check_depth("reply", body).is_ok());
    json.unwrap_or_else(text)
}

/// Whatever the receiver has said, a handler gets an object with a `reason`.
fn rejection(said: Value) -> Outcome {
    let mut reply = if said.is_object() { said } else { json!({"reason": said}) };
    if reply["reason"].is_null() {
        let given = ["detail", "message", "error", "title"]
            .iter()
            .map(|key| &reply[key])
            .find(|value| value.is_string());
        reply["reason"] = given.cloned().unwrap_or_else(|| "the command was rejected".into());
    }
    Outcome::Rejected(Reply::Json(to_raw_value(&reply).expect("it is JSON")))
}
