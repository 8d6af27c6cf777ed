//! A saga as a consumer. It gives each round to the engine, and acts on it once it is stored.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use annals_consumers::{Batch, Checkpointing, Failure, Handler};
use annals_script::{EVENT_FIELDS, ScriptError, Stuck, Worker};
use annals_store::{Append, AppendError, Invalid, StreamState, Timestamp};
use foldhash::HashMap;
use tokio::sync::mpsc;

use super::dispatch::Dispatch;
use super::engine::{Engine, Finished, News, Round, Setback, Whereabouts};
use super::{Activity, Context, script};

/// The wall clock can be set, so a long sleep is taken in pieces.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// How long it waits for room at a time, since orders wait for it.
const ROOM_WAIT: Duration = Duration::from_millis(100);
/// How long a stream that has refused an event is taken to refuse others.
const REFUSAL_HOLDS: Duration = Duration::from_secs(5);

type Thread = Worker<Round, (Result<Finished, Setback>, VecDeque<News>)>;

pub(super) struct Driver {
    context: Arc<Context>,
    dispatch: Dispatch,
    inbox: mpsc::UnboundedReceiver<News>,
    news: VecDeque<News>,
    thread: Option<(Thread, Arc<Whereabouts>)>,
    stuck: Stuck,
    /// The keys of the instances that are to be paused, because they have made it hang.
    hung: Vec<(String, ScriptError)>,
    /// A round that is on its way to the log. If it is still here at the next beginning, it did not get there.
    unstored: Option<Finished>,
    resends: bool,
    refused: HashMap<String, (String, Instant)>,
    next_due: Option<Timestamp>,
    troubled: usize,
}

impl Driver {
    pub fn new(context: Arc<Context>, dispatch: Dispatch, inbox: mpsc::UnboundedReceiver<News>) -> Self {
        let (news, thread, stuck, hung, unstored, refused, next_due, troubled) = Default::default();
        Self {
            context,
            dispatch,
            inbox,
            news,
            thread,
            stuck,
            hung,
            unstored,
            resends: true,
            refused,
            next_due,
            troubled,
        }
    }

    fn start(&self) -> Result<(Thread, Arc<Whereabouts>), ScriptError> {
        let (context, at) = (self.context.clone(), Arc::<Whereabouts>::default());
        let own = at.clone();
        let thread =
            Worker::start(&script::file(&context.spec.name), &EVENT_FIELDS, move |sandbox, requests| {
                let mut engine = Engine::load(sandbox, &context, &own);
                requests.answer(|mut round: Round| {
                    (
                        engine
                            .as_mut()
                            .map_err(|error| error.clone().into())
                            .and_then(|engine| engine.run(&mut round)),
                        round.news,
                    )
                });
            })?;
        Ok((thread, at))
    }

    /// Goes back to what the log has. Outcomes that were lost with the round are asked for again.
    fn forget(&mut self) {
        (self.thread, self.unstored, self.resends) = (None, None, true);
    }

    async fn receive(&mut self) {
        let news = tokio::select! {
            Some(news) = self.inbox.recv() => news,
            news = self.dispatch.next() => news,
        };
        self.news.push_back(news);
    }
}

impl Handler for Driver {
    fn begin(&mut self) -> Result<Checkpointing, Failure> {
        if self.unstored.is_some() {
            self.forget();
        }
        Ok(Checkpointing::InLog)
    }

    async fn handle(&mut self, batch: &Batch, out: &mut Append) -> Result<usize, Failure> {
        let at_fault = |(index, error): (_, ScriptError)| Failure::Event { index, reason: error.to_string() };
        self.stuck.check(batch.events()).map_err(at_fault)?;
        if self.dispatch.is_full() && self.news.is_empty() && !batch.events().is_empty() {
            tokio::time::timeout(ROOM_WAIT, self.receive()).await.ok();
        }
        self.news
            .extend(std::iter::from_fn(|| self.inbox.try_recv().ok().or_else(|| self.dispatch.try_next())));
        self.refused.retain(|_, (_, since)| since.elapsed() < REFUSAL_HOLDS);
        let round = Round {
            news: std::mem::take(&mut self.news),
            events: batch.events().clone(),
            takes_events: !self.dispatch.is_full(),
            as_of: batch.as_of(),
            resends: self.resends,
            hung: self.hung.clone(),
            refused: self
                .refused
                .iter()
                .map(|(stream, (cause, _))| (stream.clone(), cause.clone()))
                .collect(),
        };

        let started = self.thread.take().map_or_else(|| self.start(), Ok);
        let (mut thread, at) = started.map_err(|error| Failure::Unavailable(error.to_string()))?;
        let (finished, news) = match thread.ask_async(round).await {
            Ok(answer) => answer,
            Err(lost) => {
                self.forget();
                let Some(key) = at.lock().take() else {
                    return Err(at_fault(self.stuck.note(lost, batch.events())));
                };
                self.hung.push((key, lost.error.clone()));
                return Err(Failure::Unavailable(lost.error.to_string()));
            }
        };
        (self.thread, self.news) = (Some((thread, at)), news);
        match finished {
            Ok(mut finished) => {
                *out = std::mem::take(&mut finished.append);
                Ok(self.unstored.insert(finished).count)
            }
            Err(Setback::Unaddressed(failure)) => Err(failure),
            Err(Setback::Broken(cause)) => {
                self.forget();
                Err(Failure::Unavailable(cause))
            }
        }
    }

    async fn wants_a_turn(&mut self) {
        while !self.resends && self.news.is_empty() {
            let left = self.next_due.map(|due| {
                Duration::try_from(self.context.store.now().duration_until(due)).unwrap_or_default()
            });
            match left {
                None => self.receive().await,
                Some(Duration::ZERO) => return,
                Some(left) => drop(tokio::time::timeout(left.min(LONGEST_SLEEP), self.receive()).await),
            }
        }
    }

    fn on_stored(&mut self) {
        let Some(Finished { errands, verdicts, inquiries, next_due, troubled, .. }) = self.unstored.take()
        else {
            return;
        };
        (self.resends, self.next_due, self.troubled) = (false, next_due, troubled);
        self.hung.clear();
        errands.into_iter().for_each(|(command, errand)| self.dispatch.run(command, errand));
        verdicts.into_iter().for_each(|(reply, verdict)| drop(reply.send(verdict)));
        let activity = Activity { is_busy: self.dispatch.is_busy() || !self.news.is_empty(), next_due };
        inquiries.into_iter().for_each(|reply| _ = reply.send(activity));
    }

    /// An emitted event has spoiled the round for all. In the next, it fails only the handler that emits it.
    fn on_refused(&mut self, error: AppendError) -> Failure {
        let refusals = match &error {
            AppendError::Invalid(Invalid::ReadOnly { stream, .. }) => {
                vec![(stream.clone(), error.to_string())]
            }
            AppendError::Conflict(conflicts) => {
                let gone = conflicts.iter().filter(|conflict| conflict.actual == StreamState::Tombstoned);
                gone.map(|conflict| (conflict.stream.clone(), conflict.to_string())).collect()
            }
            _ => Vec::new(),
        };
        self.refused.extend(refusals.into_iter().map(|(stream, cause)| (stream, (cause, Instant::now()))));
        Failure::Unavailable(error.to_string())
    }

    fn on_paused(&mut self) {
        self.dispatch.stop_all();
        self.resends = true;
    }

    fn trouble(&self) -> Option<String> {
        let listing = || format!("`annals saga list {}` shows them", self.context.spec.name);
        match self.troubled {
            0 => self.context.tries.any_error().map(|error| format!("a command is being retried: {error}")),
            count => Some(format!("instances that are paused or have failed: {count}; {}", listing())),
        }
    }
}
