//! The thread that a script runs on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use crate::{Field, Sandbox, ScriptError, limits};

/// The engine polls its time limit by steps, and one step can be a long call of a built-in function.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// A script's thread, which takes requests of type `Q` and gives answers of type `A`. It ends when this is dropped.
pub struct Worker<Q, A> {
    file: String,
    requests: Sender<Q>,
    answers: Receiver<A>,
    abandoned: Arc<AtomicBool>,
}

/// A worker's end of the conversation.
pub struct Requests<Q, A> {
    requests: Receiver<Q>,
    answers: Sender<A>,
}

impl<Q: Send + 'static, A: Send + 'static> Worker<Q, A> {
    /// Runs `serve` with a new sandbox for the script named `file`, whose events have `fields`.
    pub fn start(
        file: &str,
        fields: &'static [Field],
        serve: impl for<'js> FnOnce(&Sandbox<'js>, Requests<Q, A>) + Send + 'static,
    ) -> Result<Self, ScriptError> {
        let ((requests, inbox), (outbox, answers)) = (channel(), channel());
        let worker = Self { file: file.to_owned(), requests, answers, abandoned: Arc::default() };
        let (name, abandoned) = (worker.file.clone(), worker.abandoned.clone());
        let run = move || {
            let ends = Requests { requests: inbox, answers: outbox };
            Sandbox::open(&name, fields, abandoned, |sandbox| serve(sandbox, ends))
        };
        let thread = thread::Builder::new().name("annals-script".into()).stack_size(4 * limits::STACK_BYTES);
        let started = thread.spawn(run);
        started
            .map(|_| worker)
            .map_err(|cause| ScriptError::new(file, format!("no thread can be started: {cause}")))
    }

    /// Blocks until `request` is answered. After an error the worker is of no more use.
    pub fn ask(&mut self, request: Q) -> Result<A, ScriptError> {
        self.requests.send(request).ok();
        self.answers.recv_timeout(LONGEST_SILENCE).map_err(|error| match error {
            RecvTimeoutError::Timeout => ScriptError::new(
                &self.file,
                format!("it has not come back in {} s; look for an endless loop", LONGEST_SILENCE.as_secs()),
            ),
            RecvTimeoutError::Disconnected => {
                ScriptError::new(&self.file, "its engine has stopped; see the server's log, and report it")
            }
        })
    }
}

impl<Q, A> Drop for Worker<Q, A> {
    fn drop(&mut self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }
}

impl<Q, A> Requests<Q, A> {
    /// Answers each request in turn, until the worker is dropped.
    pub fn answer(self, mut answer: impl FnMut(Q) -> A) {
        for request in self.requests {
            self.answers.send(answer(request)).ok();
        }
    }
}
