//! A task with a script's thread, for a share of an aggregate's ids.
//!
//! The thread decides a round of commands, each for another stream, and their appends share a commit. A stream's next command
//! waits for that commit, so it is always decided on what is durable.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use annals_script::{EVENT_FIELDS, Worker};
use annals_store::{Append, AppendError, Appended, Pending};
use foldhash::HashMap;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::decide::Decider;
use super::{Command, Context, Decided, Moment, StateAt, script};
use crate::CommandError;

const ROUND: usize = 256;
/// How long a command goes on being decided anew, after its first conflict.
const CONTENTION: Duration = Duration::from_secs(10);

pub(super) enum Request {
    Command(Command),
    State(Moment),
}

pub(super) enum Answer {
    Decided(Decided),
    State(StateAt),
}

pub(super) enum Verdict {
    Ready(Answer),
    /// It holds once this is stored.
    After(Box<Append>, Decided),
}

type Asked = Arc<(String, Request)>;
type Reply = oneshot::Sender<Result<Answer, CommandError>>;
type Thread = Worker<Vec<Asked>, Vec<Result<Verdict, CommandError>>>;
type Committed = Vec<(Job, Decided, Result<Appended, AppendError>)>;

pub(super) struct Job {
    asked: Asked,
    reply: Reply,
    first_conflict: Option<Instant>,
    _room: OwnedSemaphorePermit,
}

struct Shard {
    context: Arc<Context>,
    /// With the place in its round of the request that it is at.
    thread: Option<(Thread, Arc<AtomicUsize>)>,
    ready: VecDeque<Job>,
    /// For each stream that has a job under way, those that wait behind it.
    behind: HashMap<String, VecDeque<Job>>,
}

impl Job {
    pub fn new(stream: String, request: Request, reply: Reply, room: OwnedSemaphorePermit) -> Self {
        Self { asked: Arc::new((stream, request)), reply, first_conflict: None, _room: room }
    }
}

pub(super) async fn run(context: Arc<Context>, mut inbox: mpsc::UnboundedReceiver<Job>) {
    let mut shard = Shard { context, thread: None, ready: VecDeque::new(), behind: HashMap::default() };
    let (mut commits, mut arrived) = (FuturesUnordered::new(), Vec::new());
    loop {
        tokio::select! {
            biased;
            Some(committed) = commits.next() => shard.settle(committed),
            1.. = inbox.recv_many(&mut arrived, usize::MAX) => arrived.drain(..).for_each(|job| shard.admit(job)),
            () = async {}, if !shard.ready.is_empty() => {
                let (jobs, appends): (Vec<_>, Vec<_>) = shard.decide().await.into_iter().unzip();
                commits.push(committed(jobs, appends.into_iter().map(|append| shard.context.store.submit(append)).collect()));
            }
            else => return,
        }
    }
}

async fn committed(jobs: Vec<(Job, Decided)>, pending: Vec<Pending>) -> Committed {
    let mut outcomes = Vec::with_capacity(jobs.len());
    for ((job, decided), pending) in jobs.into_iter().zip(pending) {
        outcomes.push((job, decided, pending.await));
    }
    outcomes
}

impl Shard {
    fn admit(&mut self, job: Job) {
        match self.behind.entry(job.asked.0.clone()) {
            Entry::Occupied(behind) => behind.into_mut().push_back(job),
            Entry::Vacant(free) => {
                free.insert(VecDeque::new());
                self.ready.push_back(job);
            }
        }
    }

    fn finish(&mut self, job: Job, answer: Result<Answer, CommandError>) {
        match self.behind.get_mut(&job.asked.0).and_then(VecDeque::pop_front) {
            Some(next) => self.ready.push_back(next),
            None => drop(self.behind.remove(&job.asked.0)),
        }
        job.reply.send(answer).ok();
    }

    /// Answers those of the next round that store nothing, and returns the others.
    async fn decide(&mut self) -> Vec<((Job, Decided), Append)> {
        let mut round: Vec<_> = self.ready.drain(..self.ready.len().min(ROUND)).collect();
        let verdicts = match self.ask(round.iter().map(|job| job.asked.clone()).collect()).await {
            Ok(verdicts) => verdicts,
            Err((place, error)) => {
                self.finish(round.remove(place), Err(error));
                round.into_iter().rev().for_each(|job| self.ready.push_front(job));
                return Vec::new();
            }
        };
        let mut storing = Vec::with_capacity(round.len());
        for (job, verdict) in round.into_iter().zip(verdicts) {
            match verdict {
                Ok(Verdict::After(append, decided)) => storing.push(((job, decided), *append)),
                Ok(Verdict::Ready(answer)) => self.finish(job, Ok(answer)),
                Err(error) => self.finish(job, Err(error)),
            }
        }
        storing
    }

    /// The error has the place of the request that the thread never came back from.
    async fn ask(
        &mut self,
        round: Vec<Asked>,
    ) -> Result<Vec<Result<Verdict, CommandError>>, (usize, CommandError)> {
        let (mut thread, place) =
            self.thread.take().map_or_else(|| self.start().map_err(|error| (0, error)), Ok)?;
        place.store(0, Relaxed);
        let verdicts =
            thread.ask_async(round).await.map_err(|lost| (place.load(Relaxed), lost.error.into()))?;
        self.thread = Some((thread, place));
        Ok(verdicts)
    }

    fn start(&self) -> Result<(Thread, Arc<AtomicUsize>), CommandError> {
        let (context, place) = (self.context.clone(), Arc::<AtomicUsize>::default());
        let own = place.clone();
        let thread =
            Worker::start(&script::file(&context.spec.name), &EVENT_FIELDS, move |sandbox, requests| {
                let mut decider = Decider::load(sandbox, &context);
                requests.answer(|round: Vec<Asked>| {
                    let decide = |(place, asked): (usize, &Asked)| {
                        own.store(place, Relaxed);
                        decider.as_mut().map_err(|error| error.clone())?.answer(&asked.0, &asked.1)
                    };
                    round.iter().enumerate().map(decide).collect()
                });
            })?;
        Ok((thread, place))
    }

    fn settle(&mut self, committed: Committed) {
        for (mut job, decided, outcome) in committed {
            match outcome {
                Ok(appended) => self.finish(job, Ok(Answer::Decided(decided.stored_at(appended.position)))),
                Err(AppendError::Conflict(_) | AppendError::ConditionFailed { .. }) => {
                    match job.first_conflict.get_or_insert_with(Instant::now).elapsed() < CONTENTION {
                        true => self.ready.push_back(job),
                        false => self.finish(job, Err(CommandError::Contended)),
                    }
                }
                Err(error) => self.finish(job, Err(error.into())),
            }
        }
    }
}
