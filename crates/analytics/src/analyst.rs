//! Runs analyses away from the threads that serve requests, and within limits.

use std::num::NonZero;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use crate::AnalysisError;
use crate::memory::Memory;

/// Analyses that run at once. Further ones are refused.
const RUNNING: usize = 64;
/// A query's syntax tree is walked by recursion. Only the pages that are used take memory.
const STACK_BYTES: usize = 64 << 20;
/// Planning and some joins never give way, and those must not hold up other analyses.
const SPARE_THREADS: usize = 14;

pub(crate) static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(*CORES + SPARE_THREADS)
        .thread_name("annals-analyse")
        .thread_stack_size(STACK_BYTES)
        .on_thread_start(|| {
            // Elsewhere, a priority belongs to the whole process.
            #[cfg(target_os = "linux")]
            rustix::process::nice(10).ok();
        })
        .enable_time()
        .build()
        .expect("threads can be started")
});

/// What an operator allows.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For all analyses together.
    pub memory_bytes: usize,
    /// For each, with the time that its caller takes to read the result.
    pub time: Duration,
}

/// Runs a server's analyses. Clones share its limits.
#[derive(Clone)]
pub struct Analyst {
    time: Duration,
    pub(crate) memory: Arc<Memory>,
    turns: Arc<Semaphore>,
}

/// A result that comes as it is made. Dropping it cancels the work.
pub struct Pieces<T> {
    pieces: mpsc::Receiver<T>,
    work: Option<Work>,
}

struct Work {
    task: Task<Result<(), AnalysisError>>,
    deadline: Arc<Deadline>,
}

struct Deadline {
    at: Instant,
    time: Duration,
}

/// For work that has to look by itself whether it should stop.
#[derive(Clone)]
#[cfg_attr(not(feature = "sql"), expect(dead_code, reason = "only SQL has such work"))]
pub(crate) struct Wanted(Weak<Deadline>);

#[cfg(feature = "sql")]
impl Wanted {
    pub fn check(&self) -> Result<(), AnalysisError> {
        match self.0.upgrade() {
            Some(deadline) if Instant::now() < deadline.at => Ok(()),
            // With none, nobody is there to be told.
            deadline => Err(AnalysisError::TimedOut(deadline.map_or(Duration::ZERO, |it| it.time))),
        }
    }
}

/// A task on the analysts' threads, which ends when this is dropped.
pub(crate) struct Task<T>(JoinHandle<T>);

impl Analyst {
    /// No thread is started until there is work.
    pub fn new(limits: Limits) -> Self {
        let memory = Arc::new(Memory { limit: limits.memory_bytes, used: 0.into() });
        Self { time: limits.time, memory, turns: Arc::new(Semaphore::new(RUNNING)) }
    }

    /// How many analyses are running.
    pub fn running(&self) -> usize {
        RUNNING - self.turns.available_permits()
    }

    /// `time` can only shorten the limit.
    pub(crate) fn start<T, F>(
        &self,
        time: Option<Duration>,
        work: impl FnOnce(mpsc::Sender<T>, Wanted) -> F,
    ) -> Result<Pieces<T>, AnalysisError>
    where
        F: Future<Output = Result<(), AnalysisError>> + Send + 'static,
    {
        let turn = self.turns.clone().try_acquire_owned().map_err(|_| AnalysisError::Busy(RUNNING))?;
        let (time, (sender, pieces)) = (time.map_or(self.time, |time| time.min(self.time)), mpsc::channel(2));
        let at = Instant::now() + time;
        let deadline = Arc::new(Deadline { at, time });
        let work = work(sender, Wanted(Arc::downgrade(&deadline)));
        let task = Task::spawn(async move {
            let _turn = turn;
            timeout_at(at, work).await.unwrap_or(Err(AnalysisError::TimedOut(time)))
        });
        Ok(Pieces { pieces, work: Some(Work { task, deadline }) })
    }

    /// For a result that comes whole.
    pub(crate) async fn finish<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, AnalysisError>> + Send + 'static,
    ) -> Result<T, AnalysisError> {
        let mut pieces = self.start(None, |sender, _| async move {
            sender.send(work.await?).await.ok();
            Ok(())
        })?;
        Ok(pieces.next().await?.expect("work that does not fail sends its result"))
    }
}

impl<T> Pieces<T> {
    /// None once the result is whole. It is safe to give up waiting and ask again.
    pub async fn next(&mut self) -> Result<Option<T>, AnalysisError> {
        let Some(Work { task, deadline }) = &mut self.work else { return Ok(None) };
        // The work's own timer cannot fire while it does not give way.
        let outcome = match timeout_at(deadline.at, self.pieces.recv()).await {
            Ok(Some(piece)) => return Ok(Some(piece)),
            Ok(None) => task.join().await.flatten(),
            Err(_) => Err(AnalysisError::TimedOut(deadline.time)),
        };
        self.work = None;
        outcome.map(|()| None)
    }
}

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(THREADS.spawn(work))
    }
}

impl<T> Task<T> {
    pub async fn join(&mut self) -> Result<T, AnalysisError> {
        (&mut self.0).await.map_err(|error| AnalysisError::Engine(error.to_string()))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
