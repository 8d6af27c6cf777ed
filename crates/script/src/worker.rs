//! The thread that a script runs on.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use annals_store::{Event, Position};

use crate::error::too_slow;
use crate::watch::Watch;
use crate::{EVENT_FIELDS, Field, Sandbox, ScriptError, limits};

/// A wait is counted in these, so that a machine that has been suspended does not seem stuck.
const TICK: Duration = Duration::from_millis(100);
const STOPPED: &str = "its engine has stopped; see the server's log, and report it";

/// Why a worker gave no answer. It is of no more use.
#[derive(Clone, Debug)]
pub struct Lost {
    /// What happened.
    pub error: ScriptError,
    /// The last event that its script was given.
    pub position: Position,
}

/// Remembers an event that a script never came back from, since each further try could cost another thread.
#[derive(Default)]
pub struct Stuck(Option<Lost>);

impl Stuck {
    /// Returns the place of that event among `events`, and the error.
    pub fn note(&mut self, lost: Lost, events: &[Event]) -> (Option<usize>, ScriptError) {
        self.0.insert(lost).among(events)
    }

    /// Fails in the same way, if that event is among `events`.
    pub fn check(&self, events: &[Event]) -> Result<(), (Option<usize>, ScriptError)> {
        self.0
            .as_ref()
            .map(|lost| lost.among(events))
            .filter(|(index, _)| index.is_some())
            .map_or(Ok(()), Err)
    }
}

impl Lost {
    /// The place of its event among `events`, and its error.
    pub fn among(&self, events: &[Event]) -> (Option<usize>, ScriptError) {
        (events.iter().position(|event| event.position() == self.position), self.error.clone())
    }
}

/// A script's thread, which takes requests of type `Q` and gives answers of type `A`. It ends when this is dropped.
pub struct Worker<Q, A> {
    file: String,
    requests: Sender<(Q, Reply<A>)>,
    watch: Arc<Watch>,
}

type Reply<A> = Box<dyn FnOnce(A) + Send>;

/// How long the call that a script is in has been waited for.
#[derive(Default)]
struct Vigil {
    call: Option<(u64, Duration)>,
    waited: Duration,
}

/// A worker's end of the conversation.
pub struct Requests<Q, A>(Receiver<(Q, Reply<A>)>);

impl<Q: Send + 'static, A: Send + 'static> Worker<Q, A> {
    /// Runs `serve` with a new sandbox for the script named `file`, whose events have `fields`.
    pub fn start(
        file: &str,
        fields: &'static [Field],
        serve: impl for<'js> FnOnce(&Sandbox<'js>, Requests<Q, A>) + Send + 'static,
    ) -> Result<Self, ScriptError> {
        let (requests, inbox) = channel();
        let worker = Self { file: file.to_owned(), requests, watch: Arc::default() };
        let (name, watch) = (worker.file.clone(), worker.watch.clone());
        let run = move || Sandbox::open(&name, fields, watch, |sandbox| serve(sandbox, Requests(inbox)));
        let thread = thread::Builder::new().name("annals-script".into()).stack_size(4 * limits::STACK_BYTES);
        let started = thread.spawn(run);
        started
            .map(|_| worker)
            .map_err(|cause| ScriptError::new(file, format!("no thread can be started: {cause}")))
    }

    /// Blocks until `request` is answered, or one call has overrun by [`limits::OVERRUN`].
    pub fn ask(&mut self, request: Q) -> Result<A, Lost> {
        let ((reply, answer), mut vigil) = (channel(), Vigil::default());
        self.requests.send((request, Box::new(move |answer| drop(reply.send(answer))))).ok();
        loop {
            match answer.recv_timeout(TICK) {
                Ok(answer) => return Ok(answer),
                Err(RecvTimeoutError::Disconnected) => return Err(self.lost(STOPPED)),
                Err(RecvTimeoutError::Timeout) => self.tick(&mut vigil)?,
            }
        }
    }

    /// The same for a task, which is spared two changes of thread.
    pub async fn ask_async(&mut self, request: Q) -> Result<A, Lost> {
        let ((reply, mut answer), mut vigil) = (tokio::sync::oneshot::channel(), Vigil::default());
        self.requests.send((request, Box::new(move |answer| drop(reply.send(answer))))).ok();
        loop {
            match tokio::time::timeout(TICK, &mut answer).await {
                Ok(answer) => return answer.map_err(|_| self.lost(STOPPED)),
                Err(_) => self.tick(&mut vigil)?,
            }
        }
    }

    fn tick(&self, vigil: &mut Vigil) -> Result<(), Lost> {
        let call = self.watch.call();
        *vigil =
            Vigil { call, waited: if vigil.call == call { vigil.waited + TICK } else { Duration::ZERO } };
        let overrun = call.filter(|(_, allowed)| vigil.waited > *allowed + limits::OVERRUN);
        overrun.map_or(Ok(()), |(_, allowed)| Err(self.lost(too_slow(allowed))))
    }

    fn lost(&self, cause: impl std::fmt::Display) -> Lost {
        Lost { error: ScriptError::new(&self.file, cause), position: self.watch.position() }
    }
}

/// Does `work` once, in a sandbox of its own for the script named `file`. This blocks.
pub fn run_once<T: Send + 'static>(
    file: &str,
    work: impl for<'js> Fn(&Sandbox<'js>) -> Result<T, ScriptError> + Send + 'static,
) -> Result<T, ScriptError> {
    let mut worker =
        Worker::start(file, &EVENT_FIELDS, move |sandbox, requests| requests.answer(|()| work(sandbox)))?;
    worker.ask(()).map_err(|lost| lost.error)?
}

impl<Q, A> Drop for Worker<Q, A> {
    fn drop(&mut self) {
        self.watch.abandon();
    }
}

impl<Q, A> Requests<Q, A> {
    /// Answers each request in turn, until the worker is dropped.
    pub fn answer(self, mut answer: impl FnMut(Q) -> A) {
        for (request, reply) in self.0 {
            reply(answer(request));
        }
    }
}
