//! Group commit: appends wait in one queue, and whoever commits takes all that are waiting.
//!
//! - Appends are decided in the order that they were submitted.
//! - Nobody waits on a timer for company. Company gathers while the previous sync runs.
//! - A caller that finds the writer idle commits on its own thread, which saves two wake-ups. Whatever
//!   arrives meanwhile is left to the writer's thread.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::writer::{Answer, Writer};
use crate::task::Task;
use crate::{Append, AppendError, Appended, StorageError, limits};

/// A group stops taking appends at this size.
const GROUP_BYTES: usize = 8 << 20;
/// With this much waiting, the writer's thread starts without being asked, so that the disk works while callers
/// prepare more.
const WORTH_A_SYNC_BYTES: usize = 16 << 10;
/// An async caller's thread has other work, so it commits only a lone append, on a disk this quick.
const QUICK_COMMIT: Duration = Duration::from_micros(750);

pub(crate) struct Queue {
    state: Mutex<State>,
    summons: Condvar,
    writer: Mutex<Writer>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Job>,
    bytes: usize,
    turn: Turn,
    /// The last group was a single append, and took little time.
    quiet: bool,
    closing: bool,
    halted: Option<StorageError>,
    statistics: Statistics,
}

/// What the writer has done since the store was opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    /// Appends that were acknowledged.
    pub appends: u64,
    /// Appends that were decided and not acknowledged, for a conflict or a failure.
    pub refusals: u64,
    /// Groups of appends, each with at most one sync.
    pub commits: u64,
    /// The time that they took.
    pub commit_time: Duration,
    /// About how many bytes of appends are waiting now.
    pub queued_bytes: usize,
}

struct Job {
    append: Append,
    sender: oneshot::Sender<Answer>,
    /// The group may not end with this job.
    needs_next: bool,
}

/// Who is committing.
#[derive(Clone, Copy, Default, PartialEq)]
enum Turn {
    #[default]
    Nobody,
    Caller,
    Thread,
}

/// How long a caller can spare its thread.
#[derive(Clone, Copy)]
enum Spare {
    Never,
    Briefly,
    Freely,
}

impl Queue {
    /// Also returns the writer's thread, which ends after [`close`](Self::close).
    pub fn start(writer: Writer) -> Result<(Arc<Self>, Task<()>), StorageError> {
        let queue =
            Arc::new(Self { state: Mutex::default(), summons: Condvar::new(), writer: Mutex::new(writer) });
        let own = queue.clone();
        match Task::spawn("annals-writer", move || own.run()) {
            Task::Done(Err(error)) => Err(error),
            thread => Ok((queue, thread)),
        }
    }

    /// Queues `appends` for one and the same group, and gives `each` their answers-to-be.
    pub fn submit(
        self: &Arc<Self>,
        appends: impl AsRef<[Append]> + IntoIterator<Item = Append>,
        mut each: impl FnMut(Pending),
    ) {
        let (count, bytes) =
            (appends.as_ref().len(), appends.as_ref().iter().map(Append::size).sum::<usize>());
        let mut state = self.state.lock();
        let busy = state.bytes + bytes > limits::QUEUED_BYTES;
        let refusal = state.closing.then_some(AppendError::Closed).or(busy.then_some(AppendError::Busy));
        for (i, append) in appends.into_iter().enumerate() {
            let (sender, answer) = oneshot::async_channel();
            match &refusal {
                Some(refusal) => drop(sender.send(Err(refusal.clone()))),
                None => {
                    state.bytes += append.size();
                    state.waiting.push_back(Job { append, sender, needs_next: i + 1 < count });
                }
            }
            // Whoever is committing now will find the append.
            each(Pending { unstarted: (state.turn == Turn::Nobody).then(|| self.clone()), answer });
        }
        if state.turn == Turn::Nobody && state.bytes >= WORTH_A_SYNC_BYTES {
            self.summon(state);
        }
    }

    pub fn statistics(&self) -> Statistics {
        let state = self.state.lock();
        Statistics { queued_bytes: state.bytes, ..state.statistics }
    }

    pub fn halted(&self) -> Option<StorageError> {
        self.state.lock().halted.clone()
    }

    /// Makes the writer's thread commit what is waiting, close the files and end.
    pub fn close(&self) {
        self.state.lock().closing = true;
        self.summons.notify_one();
    }

    fn begin(&self, spare: Spare) {
        let mut state = self.state.lock();
        if state.turn != Turn::Nobody || state.waiting.is_empty() {
            return;
        }
        let commit_here = match spare {
            Spare::Never => false,
            Spare::Briefly => state.quiet && state.waiting.len() == 1,
            Spare::Freely => true,
        };
        if commit_here {
            state.turn = Turn::Caller;
            self.commit_group(&mut state);
        }
        if state.waiting.is_empty() && !state.closing {
            state.turn = Turn::Nobody;
        } else {
            self.summon(state);
        }
    }

    fn summon(&self, mut state: MutexGuard<'_, State>) {
        state.turn = Turn::Thread;
        drop(state);
        self.summons.notify_one();
    }

    fn run(&self) -> Result<(), StorageError> {
        let mut state = self.state.lock();
        loop {
            match state.turn {
                Turn::Thread if !state.waiting.is_empty() => self.commit_group(&mut state),
                Turn::Thread if state.closing => break,
                Turn::Thread => state.turn = Turn::Nobody,
                Turn::Nobody if state.closing => state.turn = Turn::Thread,
                Turn::Nobody | Turn::Caller => self.summons.wait(&mut state),
            }
        }
        drop(state);
        self.writer.lock().close()
    }

    fn commit_group(&self, state: &mut MutexGuard<'_, State>) {
        let capacity = state.waiting.len();
        let (mut appends, mut senders, mut bytes) =
            (Vec::with_capacity(capacity), Vec::with_capacity(capacity), 0);
        while let Some(Job { append, sender, needs_next }) = state.waiting.pop_front() {
            bytes += append.size();
            appends.push(append);
            senders.push(sender);
            if bytes >= GROUP_BYTES && !needs_next {
                break;
            }
        }
        state.bytes -= bytes;

        let alone = appends.len() == 1;
        let started = Instant::now();
        // The turn is ours, so this lock is free.
        let mut writer = self.writer.lock();
        let answers = MutexGuard::unlocked(state, || writer.commit(appends));
        // Before the answers go out, so that whoever hears of a failure also finds the store halted.
        state.halted = writer.halted().cloned();
        let (took, refusals) = (started.elapsed(), answers.iter().filter(|answer| answer.is_err()).count());
        state.quiet = alone && took < QUICK_COMMIT;
        let statistics = &mut state.statistics;
        statistics.appends += (answers.len() - refusals) as u64;
        statistics.refusals += refusals as u64;
        statistics.commits += 1;
        statistics.commit_time += took;
        drop(writer);
        MutexGuard::unlocked(state, || {
            for (sender, answer) in senders.into_iter().zip(answers) {
                sender.send(answer).ok();
            }
        });
    }
}

/// An append that has its place in the queue. Await it, or [`wait`](Self::wait) for it.
///
/// Its commit begins at the latest when it is first polled, waited for or dropped. So several appends that
/// are submitted before any is awaited share one sync. Dropping it does not cancel the append.
#[must_use = "an append is acknowledged only by its answer"]
pub struct Pending {
    unstarted: Option<Arc<Queue>>,
    answer: oneshot::AsyncReceiver<Answer>,
}

impl Pending {
    /// Blocks until the append is durable or refused.
    pub fn wait(mut self) -> Result<Appended, AppendError> {
        self.begin(Spare::Freely);
        pollster::block_on(self)
    }

    fn begin(&mut self, spare: Spare) {
        if let Some(queue) = self.unstarted.take() {
            queue.begin(spare);
        }
    }
}

impl Future for Pending {
    type Output = Result<Appended, AppendError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.begin(Spare::Briefly);
        Pin::new(&mut self.answer).poll(context).map(|answer| answer.unwrap_or(Err(AppendError::Closed)))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.begin(Spare::Never);
    }
}
